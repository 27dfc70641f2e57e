//! Finds the arithmetic that brings the columns of an input to one size, which must come before any rounding.
//!
//! A table's columns have units of their own. With one scale for them all, the narrow ones would get less than a level.

use xconv_ir::op::Binary;
use xconv_ir::{Node, Op, ValueId};

use crate::IoType;
use crate::facts::Facts;
use crate::flow::approximate_values;
use crate::format::Precision;

/// Channels that deviate by fewer steps have a signal-to-noise ratio under 35 dB.
const ENOUGH_STEPS: f32 = 16.0;
/// The float operators must gain 12 dB.
const LEAST_GAIN: f32 = 4.0;

/// For each node, whether it is such a step or leads to one.
pub(super) fn of_inputs(facts: &Facts<'_>) -> Vec<bool> {
    let graph = facts.graph;
    let mut marked = vec![false; graph.nodes.len()];
    let arrives_in_float = facts.settings.input_type == IoType::Float32 && !facts.is_region;
    if !arrives_in_float || facts.settings.strict {
        return marked;
    }
    let approximate = approximate_values(graph);
    // For each value, the finest that the constant steps after it make it.
    let mut finest_after = vec![0.0f32; graph.values.len()];
    let mut is_needed_unrounded = vec![false; graph.values.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        marked[index] = node.outputs.iter().any(|id| is_needed_unrounded[id.0]);
        if let Some(x) = scaled_or_shifted(facts, node).filter(|x| !approximate[x.0]) {
            let result = node.outputs[0];
            let after = steps_of_deviation(facts, node, result).unwrap_or(0.0).max(finest_after[result.0]);
            finest_after[x.0] = finest_after[x.0].max(after);
            let is_coarse = |before: f32| before < ENOUGH_STEPS && after >= LEAST_GAIN * before;
            marked[index] |= steps_of_deviation(facts, node, x).is_some_and(is_coarse);
        }
        node.inputs.iter().for_each(|id| is_needed_unrounded[id.0] |= marked[index]);
    }
    marked
}

/// The operand that the node scales or shifts by a constant.
fn scaled_or_shifted(facts: &Facts<'_>, node: &Node) -> Option<ValueId> {
    let Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, _) = node.op else { return None };
    match node.inputs[..] {
        [x, y] if facts.is_constant(y) => Some(x),
        [x, y] if facts.is_constant(x) => Some(y),
        _ => None,
    }
}

/// How many steps of its format the value's channels deviate by. The coarse ones count most, as their noise does.
fn steps_of_deviation(facts: &Facts<'_>, node: &Node, id: ValueId) -> Option<f32> {
    let levels = if facts.scheme(node).activations == Precision::Int16 { 32767.0 } else { 255.0 };
    let step = facts.observed(id)?.span() / levels;
    Some(facts.statistics(id)?.harmonic_deviation()? / step)
}
