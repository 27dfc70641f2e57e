//! A list of NodeDefs, and the source region that computes some of its tensors.

use std::collections::{BTreeMap, HashMap};

use xconv_ir::{Location, Result, invalid, require};

use super::library::Library;
use super::proto::NodeDef;
use super::proto::attr_value::Value;
use super::{assertions, inlining, ops, order, types};
use crate::read::source::{Attribute, Attributes, Definition, Id, Node, Region, Type};

/// The most tensors in one graph or function.
const MAX_TENSORS: usize = 1 << 22;

/// One output of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Port {
    pub node: usize,
    pub index: usize,
}

/// What a region is given, and what it must compute and run.
#[derive(Default)]
pub(super) struct Cut {
    pub feeds: Vec<(Port, Option<Type>)>,
    pub fetches: Vec<Port>,
    pub targets: Vec<usize>,
}

pub(super) struct Graph<'a> {
    pub nodes: &'a [NodeDef],
    by_name: HashMap<&'a str, usize>,
    library: &'a Library,
    has_branches: bool,
}

/// A needed node with its inputs.
struct Step {
    node: usize,
    operands: Vec<Port>,
    controls: Vec<usize>,
}

impl<'a> Graph<'a> {
    pub fn new(nodes: &'a [NodeDef], library: &'a Library) -> Result<Self> {
        let mut by_name = HashMap::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            require!(by_name.insert(node.name.as_str(), index).is_none(), "two nodes are named '{}'", node.name);
        }
        let has_branches = nodes.iter().any(|node| node.op.ends_with("Switch"));
        Ok(Self { nodes, by_name, library, has_branches })
    }

    /// Finds `node`, `node:1` or, as a function spells it, `node:output:1`.
    pub fn port(&self, name: &str) -> Option<Port> {
        let mut port = self.named_port(name)?;
        // What needs one result of an inlined call need not compute the others.
        for _ in 0..inlining::MOST_DEPTH {
            let node = &self.nodes[port.node];
            match node.input.get(port.index) {
                Some(result) if inlining::forwards(node) && !name.starts_with('^') => port = self.named_port(result)?,
                _ => break,
            }
        }
        Some(port)
    }

    fn named_port(&self, name: &str) -> Option<Port> {
        let mut parts = name.trim_start_matches('^').splitn(3, ':');
        let node = *self.by_name.get(parts.next()?)?;
        let index = match (parts.next(), parts.next()) {
            (None, _) => 0,
            (Some(index), None) => index.parse::<u32>().ok()? as usize,
            (Some(output), Some(index)) => {
                self.library.output_position(&self.nodes[node].op, output)? + index.parse::<u32>().ok()? as usize
            }
        };
        Some(Port { node, index })
    }

    /// The nodes that no other node takes as an input.
    pub fn unused(&self) -> impl Iterator<Item = &'a NodeDef> {
        let mut used = vec![false; self.nodes.len()];
        for port in self.nodes.iter().flat_map(|node| &node.input).filter_map(|name| self.port(name)) {
            used[port.node] = true;
        }
        self.nodes.iter().zip(used).filter(|(_, used)| !used).map(|(node, _)| node)
    }

    /// The placeholders that the cut needs and does not feed.
    pub fn unfed(&self, cut: &Cut) -> Result<Vec<usize>> {
        Ok(self.needed(cut)?.into_iter().filter(|&node| ops::is_placeholder(&self.nodes[node].op)).collect())
    }

    pub fn needed(&self, cut: &Cut) -> Result<Vec<usize>> {
        Ok(self.order(cut)?.into_iter().map(|step| step.node).collect())
    }

    pub fn region(&self, cut: &Cut) -> Result<Region> {
        let steps = self.order(cut)?;
        let fed = fed_ports(cut);
        let mut counts = vec![1; self.nodes.len()];
        for port in steps.iter().flat_map(|step| &step.operands).chain(&cut.fetches) {
            counts[port.node] = counts[port.node].max(port.index + 1);
        }
        let mut first_ids = vec![0; self.nodes.len()];
        let mut next = cut.feeds.len();
        for step in &steps {
            first_ids[step.node] = next;
            next += counts[step.node];
            require!(next <= MAX_TENSORS, "the graph is over the limit of {MAX_TENSORS} tensors");
        }
        let id = |port: &Port| fed.get(port).copied().unwrap_or(first_ids[port.node] + port.index);
        let is_fed = |node| fed.contains_key(&Port { node, index: 0 });
        let assertion = assertions::first_on_data(self, steps.iter().map(|step| step.node), is_fed);
        let nodes = steps.iter().map(|step| {
            let (def, first) = (&self.nodes[step.node], first_ids[step.node]);
            let (op, attributes) = self.operator(def).map_err(|error| error.at(format_args!("node '{}'", def.name)))?;
            let mut node = Node {
                op,
                operands: step.operands.iter().map(id).collect(),
                controls: step.controls.iter().map(|&node| first_ids[node]).collect(),
                results: (first..first + counts[step.node]).map(|id| Definition { id, ty: None }).collect(),
                attributes,
                regions: Vec::new(),
                location: Location::new(&def.name),
            };
            if assertion == Some(step.node) {
                node.add_caveat(assertions::CAVEAT.to_owned());
            }
            Ok(node)
        });
        Ok(Region {
            arguments: cut.feeds.iter().enumerate().map(|(id, (_, ty))| Definition { id, ty: ty.clone() }).collect(),
            nodes: nodes.collect::<Result<_>>()?,
            results: cut.fetches.iter().map(id).collect(),
        })
    }

    /// The needed nodes, each after its inputs. Only a loop's Merge comes before an input: its NextIteration.
    fn order(&self, cut: &Cut) -> Result<Vec<Step>> {
        let fed = fed_ports(cut);
        let computed = |port: &&Port| !fed.contains_key(port);
        let roots = cut.fetches.iter().filter(computed).map(|port| port.node).chain(cut.targets.iter().copied());
        let mut steps = HashMap::new();
        let inputs = |node, back_edges: &mut Vec<usize>| {
            let step = self.step(node, &fed)?;
            let mut inputs: Vec<usize> = step.operands.iter().filter(computed).map(|port| port.node).collect();
            inputs.extend(&step.controls);
            back_edges.extend(inputs.extract_if(.., |input| self.nodes[*input].op.ends_with("NextIteration")));
            steps.insert(node, step);
            Ok(inputs)
        };
        let cycle = |node: usize| invalid!("node '{}' depends on itself", self.nodes[node].name);
        let order = order::inputs_first(self.nodes.len(), roots.collect(), inputs, cycle)?;
        Ok(order.iter().filter_map(|node| steps.remove(node)).collect())
    }

    fn step(&self, node: usize, fed: &HashMap<Port, Id>) -> Result<Step> {
        let def = &self.nodes[node];
        let mut step = Step { node, operands: Vec::new(), controls: Vec::new() };
        for (position, name) in def.input.iter().enumerate() {
            let missing = || invalid!("node '{}' takes '{name}', which the graph does not have", def.name);
            let port = self.port(name).ok_or_else(missing)?;
            // An assertion's condition still tells which branch the assertion is on.
            let marks_branch = ops::is_diagnostic(&def.op) && position == 0 && self.has_branches;
            if name.starts_with('^') || marks_branch {
                step.controls.extend((!fed.contains_key(&port)).then_some(port.node));
            } else if !(ops::is_diagnostic(&def.op) || (def.op == "Print" && position > 0)) {
                step.operands.push(port);
            }
        }
        Ok(step)
    }

    fn operator(&self, def: &NodeDef) -> Result<(String, Attributes)> {
        let mut attributes = BTreeMap::new();
        for (name, value) in def.attr.iter().filter(|(name, _)| !name.starts_with('_')) {
            attributes.insert(name.clone(), types::attribute(value)?);
        }
        let op = match def.op.as_str() {
            op if ops::is_variable(op) => {
                attributes.insert("name".to_owned(), Attribute::Text(variable_name(def)));
                return Ok(("xconv.variable".to_owned(), attributes));
            }
            op if self.library.has(op) => {
                attributes.insert("f".to_owned(), Attribute::Function(op.to_owned()));
                "PartitionedCall"
            }
            op if ops::is_diagnostic(op) => "NoOp",
            "Print" => "Identity",
            op => op,
        };
        Ok((format!("tf.{op}"), attributes))
    }
}

fn fed_ports(cut: &Cut) -> HashMap<Port, Id> {
    cut.feeds.iter().enumerate().map(|(id, (port, _))| (*port, id)).collect()
}

/// Nodes with the same container and shared name are one variable.
fn variable_name(def: &NodeDef) -> String {
    /// The shared name that asks for a variable of the node's own.
    const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
    let text = |name| match ops::attribute(def, name) {
        Some(Value::S(bytes)) => str::from_utf8(bytes).ok().filter(|&text| !text.is_empty() && text != ANONYMOUS),
        _ => None,
    };
    let name = text("shared_name").unwrap_or(&def.name);
    text("container").map_or_else(|| name.to_owned(), |container| format!("{container}/{name}"))
}
