//! Recovers `tf.While` and `tf.If` from the dataflow operators that TensorFlow 1 builds loops and branches of.

mod arrays;
mod branches;
mod loops;

use std::collections::{BTreeMap, HashMap};

use xconv_ir::{Location, MAX_NESTING, Result, invalid, require};

use super::order;
use crate::read::source::{Attribute, Definition, Id, Module, Node, Region};

pub(super) fn recover(module: &mut Module) -> Result<()> {
    let mut outlined = Outlined::default();
    for region in module.entries.iter_mut().map(|entry| &mut entry.body).chain(module.functions.values_mut()) {
        if region.nodes.iter().any(|node| matches!(kind(node), "Enter" | "Switch")) {
            let ids = region.nodes.iter().flat_map(|node| &node.results).map(|result| result.id);
            outlined.next_id = ids.max().map_or(0, |id| id + 1);
            loops::recover(region, &mut outlined)?;
            branches::recover(region, &mut outlined, 0)?;
        }
    }
    module.functions.append(&mut outlined.functions);
    arrays::order_writes(module)
}

/// The operator's name, the same for a reference as for a tensor.
fn kind(node: &Node) -> &str {
    let op = node.op.trim_start_matches("tf.");
    op.strip_prefix("Ref").unwrap_or(op)
}

fn inputs(node: &Node) -> impl Iterator<Item = Id> {
    node.operands.iter().chain(&node.controls).copied()
}

fn definitions(ids: impl IntoIterator<Item = Id>) -> Vec<Definition> {
    ids.into_iter().map(|id| Definition { id, ty: None }).collect()
}

/// For each value, the index of the node that defines it.
fn producers(nodes: &[Node]) -> HashMap<Id, usize> {
    nodes.iter().enumerate().flat_map(|(index, node)| node.results.iter().map(move |r| (r.id, index))).collect()
}

/// The nodes that the values need, each after its inputs.
fn needed(nodes: &[Node], values: impl IntoIterator<Item = Id>) -> Result<Vec<Node>> {
    let producers = producers(nodes);
    let producer = |id| producers.get(&id).copied();
    let order = order::inputs_first(
        nodes.len(),
        values.into_iter().filter_map(producer).collect(),
        |node, _| Ok(inputs(&nodes[node]).filter_map(producer).collect()),
        |node| invalid!("node '{}' depends on itself", nodes[node].location),
    )?;
    Ok(order.into_iter().map(|node| nodes[node].clone()).collect())
}

/// All the nodes, each after its inputs.
fn sorted(nodes: &[Node]) -> Result<Vec<Node>> {
    needed(nodes, nodes.iter().map(|node| node.results[0].id))
}

/// The functions that loop bodies and branches have become.
#[derive(Default)]
struct Outlined {
    functions: BTreeMap<String, Region>,
    next_id: Id,
}

impl Outlined {
    fn fresh_id(&mut self) -> Id {
        self.next_id += 1;
        self.next_id - 1
    }

    fn add(&mut self, owner: &Location, mut body: Region, depth: usize) -> Result<Attribute> {
        require!(depth < MAX_NESTING, "node '{owner}': loops and branches nest more than {MAX_NESTING} deep");
        branches::recover(&mut body, self, depth + 1)?;
        // No function of TensorFlow's has a space in its name.
        let name = format!("{owner} {}", self.functions.len());
        self.functions.insert(name.clone(), body);
        Ok(Attribute::Function(name))
    }
}
