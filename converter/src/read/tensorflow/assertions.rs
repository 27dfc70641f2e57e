//! Finds an assertion on a model's data. A converted model has none, so it accepts what its source would refuse.
//!
//! Assertions on shapes are left unmentioned: libraries add them everywhere, and kernels check shapes themselves.

use std::collections::HashSet;

use super::graph::Graph;
use super::ops;
use crate::read::source::reads_only_shapes;

pub(super) const CAVEAT: &str = "an assertion on the data is dropped, so the file accepts what the source refuses";

/// The first of `nodes` that asserts something of the elements of an input. `is_fed` tells where the graph is cut.
pub(super) fn first_on_data(
    graph: &Graph<'_>,
    mut nodes: impl Iterator<Item = usize>,
    is_fed: impl Fn(usize) -> bool,
) -> Option<usize> {
    let operands = |node: usize| {
        let names = graph.nodes[node].input.iter().filter(|name| !name.starts_with('^'));
        names.filter_map(|name| Some(graph.port(name)?.node))
    };
    let copied = |node: usize| operands(node).next().filter(|_| graph.nodes[node].op == "Identity").unwrap_or(node);
    let mut seen = HashSet::new();
    nodes.find(|&node| {
        let def = &graph.nodes[node];
        // `tf.Assert` moves itself into a branch, which gets the finished condition as an argument.
        let is_guard = def.op.ends_with("If") && def.name.contains("AssertGuard");
        let condition = match def.op.as_str() {
            "Assert" => operands(node).next().filter(|&condition| !is_fed(copied(condition))),
            _ if is_guard => operands(node).next(),
            _ => None,
        };
        let mut pending = Vec::from_iter(condition);
        while let Some(next) = pending.pop() {
            let op = &graph.nodes[next].op;
            if is_fed(next) || ops::is_placeholder(op) {
                return true;
            }
            if !reads_only_shapes(op) && seen.insert(next) {
                pending.extend(operands(next));
            }
        }
        false
    })
}
