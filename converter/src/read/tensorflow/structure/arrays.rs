//! Makes every use of a TensorFlow 1 `TensorArray` take the flow of the latest write.
//!
//! The array lives behind its handle, so TensorFlow shows a write to any later use, even one that only a control edge
//! orders and that names an older flow. The lowering keeps the elements in the flow, and would lose that write.

use std::collections::{BTreeMap, HashMap, HashSet};

use xconv_ir::{Error, Result, unsupported};

use super::kind;
use crate::read::source::{Attribute, Id, Module, Node, Region};

pub(super) fn order_writes(module: &mut Module) -> Result<()> {
    let regions = || module.entries.iter().map(|entry| &entry.body).chain(module.functions.values());
    if !regions().flat_map(|region| &region.nodes).any(is_write) {
        return Ok(());
    }
    let writers = module.functions.iter().map(|(name, body)| (name.clone(), written_arguments(body))).collect();
    module.entries.iter_mut().try_for_each(|entry| follow_writes(&mut entry.body, &writers))?;
    module.functions.values_mut().try_for_each(|body| {
        follow_writes(body, &writers)?;
        require_returned_writes(body)
    })
}

fn is_write(node: &Node) -> bool {
    matches!(kind(node), "TensorArrayWriteV3" | "TensorArrayScatterV3" | "TensorArraySplitV3")
}

/// Whether the node has an array's handle as its first operand and a flow as its last.
fn takes_flow(node: &Node) -> bool {
    kind(node).starts_with("TensorArray") && node.operands.len() > 1
}

fn unordered(node: &Node) -> Error {
    unsupported!(
        "node '{}': only a control edge orders a TensorArray write across a loop or a branch; pass on the array that \
         `write` returns",
        node.location
    )
}

/// For each value that an `Identity` gives, the value that it is a copy of.
#[derive(Default)]
struct Originals(HashMap<Id, Id>);

impl Originals {
    fn of_region(region: &Region) -> Self {
        let mut originals = Self::default();
        for node in region.nodes.iter().filter(|node| matches!(kind(node), "Identity" | "IdentityN")) {
            for (result, &operand) in node.results.iter().zip(&node.operands) {
                originals.0.insert(result.id, originals.of(operand));
            }
        }
        originals
    }

    fn of(&self, id: Id) -> Id {
        self.0.get(&id).copied().unwrap_or(id)
    }
}

/// The positions of the arguments that a function takes as the flow of a write.
fn written_arguments(body: &Region) -> Vec<usize> {
    let originals = Originals::of_region(body);
    let flows = body.nodes.iter().filter(|node| is_write(node)).filter_map(|node| node.operands.last());
    let flows: HashSet<Id> = flows.map(|&flow| originals.of(flow)).collect();
    (0..body.arguments.len()).filter(|&position| flows.contains(&body.arguments[position].id)).collect()
}

fn follow_writes(region: &mut Region, writers: &BTreeMap<String, Vec<usize>>) -> Result<()> {
    let originals = Originals::of_region(region);
    // The flow that took over from each one that was written to. A branch does not say which of its results that is.
    let mut successors: HashMap<Id, Option<Id>> = HashMap::new();
    for node in &mut region.nodes {
        let flows = match takes_flow(node) {
            true => vec![node.operands.len() - 1],
            false => written_operands(node, writers),
        };
        for position in flows {
            let Some(&given) = node.operands.get(position) else { continue };
            let mut flow = originals.of(given);
            while let Some(&later) = successors.get(&flow) {
                flow = later.ok_or_else(|| unordered(node))?;
                node.operands[position] = flow;
            }
            let successor = match kind(node) {
                _ if is_write(node) => node.results.first(),
                _ if takes_flow(node) => continue,
                "While" | "StatelessWhile" => node.results.get(position),
                _ => None,
            };
            successors.insert(flow, successor.map(|result| result.id));
        }
    }
    Ok(())
}

/// The positions of the operands that a loop, a branch or a call writes to as flows.
fn written_operands(node: &Node, writers: &BTreeMap<String, Vec<usize>>) -> Vec<usize> {
    let skipped = usize::from(kind(node).ends_with("If"));
    let callees = node.attributes.values().filter_map(|attribute| match attribute {
        Attribute::Function(name) => writers.get(name),
        _ => None,
    });
    let mut positions: Vec<usize> = callees.flatten().map(|position| position + skipped).collect();
    positions.sort_unstable();
    positions.dedup();
    positions
}

/// Refuses a function that writes to its caller's array, and keeps the flow to itself.
fn require_returned_writes(body: &Region) -> Result<()> {
    let originals = Originals::of_region(body);
    let arguments: HashSet<Id> = body.arguments.iter().map(|argument| argument.id).collect();
    let mut returned: HashSet<Id> = body.results.iter().copied().collect();
    for node in body.nodes.iter().rev() {
        let is_returned = node.results.iter().any(|result| returned.contains(&result.id));
        let is_callers = node.operands.first().is_some_and(|&handle| arguments.contains(&originals.of(handle)));
        if is_write(node) && is_callers && !is_returned {
            return Err(unordered(node));
        }
        if is_returned && (is_write(node) || !takes_flow(node)) {
            returned.extend(&node.operands);
        }
    }
    Ok(())
}
