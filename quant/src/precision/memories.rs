//! Finds the arithmetic on a loop's memory, such as an LSTM's cell, which gets 16 bits as it has in the fused operator.
//!
//! A memory is scaled and added to in every trip, with no layer in between. Its rounding errors add up, and its range
//! grows far past the part where the next function bends.

use xconv_ir::op::Binary;
use xconv_ir::{DType, Graph, Node, Op, ValueId};

use crate::facts::Facts;
use crate::scaling::is_real;

/// For each node, whether it computes with a memory, or with what such nodes make of one.
pub(super) fn of_loop(facts: &Facts<'_>) -> Vec<bool> {
    let graph = facts.graph;
    let mut is_wide = vec![false; graph.nodes.len()];
    let slots =
        graph.inputs.iter().zip(&graph.outputs).filter(|&(&id, _)| facts.carries_integers && is_real(graph, id));
    for (&input, &output) in slots {
        let is_reached = reached(graph, input);
        let reads_it = |node: &Node| node.outputs.iter().any(|id| is_reached[id.0]);
        let is_added_to =
            graph.nodes.iter().any(|node| matches!(node.op, Op::Binary(Binary::Add, _)) && reads_it(node));
        if is_reached[output.0] && is_added_to {
            let has_kernel = |node| facts.settings.capabilities.has_integer_kernel(graph, node, DType::I16);
            is_wide.iter_mut().zip(&graph.nodes).for_each(|(wide, node)| *wide |= reads_it(node) && has_kernel(node));
        }
    }
    is_wide
}

/// For each value, whether elementwise operators lead to it from `start`.
fn reached(graph: &Graph, start: ValueId) -> Vec<bool> {
    let mut is_reached = vec![false; graph.values.len()];
    is_reached[start.0] = true;
    for node in graph.nodes.iter().filter(|node| node.op.traits().is_elementwise) {
        is_reached[node.outputs[0].0] = node.inputs.iter().any(|id| is_reached[id.0]);
    }
    is_reached
}
