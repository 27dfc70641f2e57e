//! How far each value can saturate before any reader could tell.
//!
//! What lies beyond needs no levels. This is what keeps an attention mask from stretching a range: a score far below
//! the top of its row gives a weight of zero, however far below it is.

use xconv_ir::op::{Binary, Unary};
use xconv_ir::{Node, Op, ValueId};

use crate::facts::Facts;
use crate::format::{Precision, Range, grid_range};
use crate::role::{Role, activation, clamp_bounds, role};

/// For each value, the interval that it may be clamped to. `seen` has the values' own ranges.
pub(crate) fn find(facts: &Facts<'_>, seen: &[Option<Range>], precision: Precision) -> Vec<Range> {
    let mut bounds = vec![Range::EMPTY; seen.len()];
    facts.graph.outputs.iter().for_each(|id| bounds[id.0] = Range::ALL);
    for node in facts.graph.nodes.iter().rev() {
        let of_result = |id: &ValueId| match (role(node), seen[id.0]) {
            (Role::Selects, Some(own)) if !bounds[id.0].is_empty() => own.with_zero().clamped(bounds[id.0]),
            _ => bounds[id.0],
        };
        let result = node.outputs.iter().map(of_result).fold(Range::EMPTY, Range::hull);
        let result = if result.is_empty() { Range::ALL } else { result }.clamped(activation(&node.op).bounds().into());
        for (position, id) in node.inputs.iter().enumerate() {
            let own = of_operand(facts, node, position, result, seen, precision).unwrap_or(Range::ALL);
            bounds[id.0] = bounds[id.0].hull(own);
        }
    }
    bounds
}

fn of_operand(
    facts: &Facts<'_>,
    node: &Node,
    position: usize,
    result: Range,
    seen: &[Option<Range>],
    precision: Precision,
) -> Option<Range> {
    // `exp(-reach)` is half a step of a fixed-point result between 0 and 1, or the least float.
    let reach = match precision {
        _ if facts.settings.keeps_float(&node.location) => f32::MAX,
        Precision::Int8 => 512.0,
        _ => 65536.0,
    }
    .ln();
    let other = || seen[node.inputs[1 - position].0];
    let above = |low: f32| Range::new(low, f32::INFINITY);
    let bounds = match node.op {
        Op::FakeQuant(ref grid) => grid_range(grid, 0),
        Op::Shape { .. } => Range::EMPTY,
        Op::Unary(Unary::Logistic) => Range::new(-reach, reach).times(1.1),
        Op::Unary(Unary::Tanh) => Range::new(-reach, reach).times(0.55),
        Op::Unary(Unary::HardSwish) => above(-3.0),
        Op::Unary(Unary::Gelu | Unary::GeluTanh) => above(-0.6 * reach),
        Op::Unary(Unary::Elu) => above(-reach),
        Op::Softmax { beta } if beta > 0.0 => {
            let statistics = facts.statistics(node.outputs[0])?;
            let length = facts.graph[node.inputs[0]].ty.shape.last()?.fixed().unwrap_or(512);
            above(statistics.rows.range().low - (reach + (length as f32).ln()) / beta)
        }
        Op::Binary(Binary::Add, _) => Range::new(result.low - other()?.high, result.high - other()?.low),
        Op::Binary(Binary::Sub, _) if position == 0 => {
            Range::new(result.low + other()?.low, result.high + other()?.high)
        }
        Op::Binary(Binary::Sub, _) => Range::new(other()?.low - result.high, other()?.high - result.low),
        Op::Binary(Binary::Mul, _) if is_gated(facts, node, position) => above(-1.3 * reach),
        Op::Binary(Binary::Mul, _) => {
            let factor = facts.graph[node.inputs[1 - position]].constant.as_ref()?.splat()? as f32;
            // A mask's huge factor is lowered instead, when the product is written.
            (factor.is_normal() && factor.abs() < 1e3).then(|| result.times(factor.recip()))?
        }
        _ if role(node) == Role::Selects => result,
        ref op => result.clamped(clamp_bounds(op)?),
    };
    // A sum's bounds count on the other operand staying within its range, so neither may be pushed out of its own.
    let own = seen[node.inputs[position].0].filter(|_| matches!(node.op, Op::Binary(Binary::Add | Binary::Sub, _)));
    let bounds = Some(bounds).filter(|bounds| !bounds.low.is_nan() && !bounds.high.is_nan())?;
    Some(own.map_or(bounds, |own| Range::new(bounds.low.min(own.high), bounds.high.max(own.low))))
}

/// Whether the operand is the `x` of `x * logistic(x)`.
fn is_gated(facts: &Facts<'_>, product: &Node, position: usize) -> bool {
    let gate = facts.producers[product.inputs[1 - position].0].map(|index| &facts.graph.nodes[index]);
    gate.is_some_and(|gate| gate.op == Op::Unary(Unary::Logistic) && gate.inputs[0] == product.inputs[position])
}
