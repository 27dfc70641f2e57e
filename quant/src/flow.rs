//! Where each value goes, which tells how much rounding it can bear.

use xconv_ir::op::{Reduction, Unary};
use xconv_ir::{Graph, Node, Op};

use crate::role::{Role, clamp_bounds, role};

/// For each value, whether `holds` is true of all its readers. That is given the answer for the reader's results.
fn of_all_readers(graph: &Graph, at_outputs: bool, holds: impl Fn(&Node, bool) -> bool) -> Vec<bool> {
    let mut answers = vec![true; graph.values.len()];
    graph.outputs.iter().for_each(|id| answers[id.0] = at_outputs);
    for node in graph.nodes.iter().rev() {
        let answer = holds(node, node.outputs.iter().all(|id| answers[id.0]));
        node.inputs.iter().for_each(|id| answers[id.0] &= answer);
    }
    answers
}

/// Whether the results are operands or bounds, and so lie on the operands' grid.
pub(crate) fn keeps_grid(node: &Node) -> bool {
    role(node) == Role::Selects || clamp_bounds(&node.op).is_some()
}

pub(crate) fn averages(node: &Node) -> bool {
    role(node) == Role::Averages || matches!(node.op, Op::Reduce { kind: Reduction::Mean, .. })
}

/// The values that are only rearranged on their way to the outputs.
pub(crate) fn final_values(graph: &Graph) -> Vec<bool> {
    of_all_readers(graph, true, |node, onward| role(node) == Role::Selects && onward)
}

/// The values that the graph itself rounds to a trained grid, before anything computes with them.
pub(crate) fn trained_values(graph: &Graph) -> Vec<bool> {
    of_all_readers(graph, false, |node, onward| match node.op {
        Op::FakeQuant(_) | Op::Shape { .. } => true,
        _ => keeps_grid(node) && onward,
    })
}

/// The values that no operator reads in float, if only `trained` ones are to be integers.
pub(crate) fn values_for_integers(graph: &Graph, trained: &[bool]) -> Vec<bool> {
    of_all_readers(graph, true, |node, onward| match role(node) {
        Role::Trained | Role::Inspects => true,
        Role::Fixed { .. } if onward => true,
        _ => node.outputs.iter().all(|id| trained[id.0]) || (keeps_grid(node) || averages(node)) && onward,
    })
}

/// The values that float16 can hold: they become no angle, index or whole number before a layer has blurred them.
pub(crate) fn halvable_values(graph: &Graph) -> Vec<bool> {
    of_all_readers(graph, true, |node, onward| match node.op {
        Op::Unary(Unary::Sin | Unary::Cos | Unary::Floor | Unary::Ceil | Unary::Round) => false,
        Op::Cast { to } if !to.is_float() => false,
        Op::BatchMatMul { .. } | Op::ArgReduce { .. } | Op::TopK | Op::Shape { .. } => true,
        _ => role(node) == Role::Layer || onward,
    })
}
