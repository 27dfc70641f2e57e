//! How much finer than its operands an integer kernel can make its result. Past that, runtimes refuse the file, abort,
//! or overflow.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::{Graph, Node, Op, ValueId};

use crate::format::{Precision, Range};
use crate::scaling::{Scaling, constant, number};

/// A result's step is at least this share of one step of its operands. Runtimes refuse a factor of 256 between them.
const LEAST_STEP_SHARE: f32 = 1.0 / 32.0;

/// The narrowest span for an integer node's result. `span_of` gives that of a value's format.
pub(crate) fn least_span(
    graph: &Graph,
    node: &Node,
    precision: Precision,
    span_of: impl Fn(ValueId) -> Option<f32>,
) -> Option<f32> {
    let span = |position: usize| span_of(node.inputs[position]);
    // The span of a result whose step is one step of what the kernel computes before it rescales.
    let unit_span = match (&node.op, Scaling::of(node)) {
        (Op::Binary(Binary::Div, _), _) => return None,
        (Op::Binary(Binary::Mul, _), _) if node.inputs.iter().any(|&id| number(graph, id).is_some()) => return None,
        (Op::Binary(Binary::Mul, _) | Op::BatchMatMul { .. }, _) => span(0)? * span(1)? / 255.0,
        (Op::Binary(Binary::SquaredDifference, _), _) => span(0)?.max(span(1)?).powi(2) / 255.0,
        (Op::Binary(..), Scaling::Free) => span(0)?.max(span(1)?),
        (Op::Reduce { kind, .. }, Scaling::Free) => {
            // The kernel shifts the whole sum up in 32 bits, before it rounds.
            let terms = if *kind == Reduction::Sum { node.accumulated_terms(graph).fixed().unwrap_or(1) } else { 1 };
            let most_level = if precision == Precision::Int16 { 32768.0 } else { 255.0 };
            span(0)? * (terms as f32 * most_level / 2f32.powi(30) / LEAST_STEP_SHARE).max(1.0 / 512.0)
        }
        (Op::Unary(Unary::HardSwish), _) => span(0)? / 2.0,
        // Reading the weights takes time, and only a result that is far narrower than the input can be too narrow.
        (_, Scaling::Layer) if span_of(node.outputs[0])? < 1e-3 * span(0)? => {
            span(0)? * Range::of(constant(graph, node.weights()?)?).magnitude() / 127.0
        }
        _ => return None,
    };
    Some(unit_span * LEAST_STEP_SHARE).filter(|span| span.is_finite())
}
