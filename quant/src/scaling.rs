//! How an integer kernel ties the formats of its operands and its result.

use xconv_ir::op::Unary;
use xconv_ir::traits::{Origin, Role};
use xconv_ir::{DType, Graph, Node, Op, ValueId};

use crate::format::{Format, Precision};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Scaling {
    /// Weights and a bias: a convolution or a dense layer.
    Layer,
    /// Operands and result have any scales.
    Free,
    /// The result has the format that the kernel fixes: this one, or 1/32768 at 16 bits.
    Fixed { scale: f32, zero_point: i32 },
    /// Each result is one of the operands' elements, in their format. Saturating those only saturates the results.
    Selects,
    /// The results have the operands' format, and depend on elements that they do not return, so none may saturate.
    Shares,
    /// The result is no real number. The kernel takes its operands as they come.
    Inspects,
    /// A `FakeQuant`.
    Trained,
}

impl Scaling {
    pub fn of(node: &Node) -> Self {
        let fixed = |steps: f32, zero_point| Self::Fixed { scale: steps.recip(), zero_point };
        let traits = node.op.traits();
        match (&node.op, traits.origin) {
            (Op::FakeQuant(_), _) => Self::Trained,
            (Op::Unary(Unary::Logistic) | Op::Softmax { .. }, _) => fixed(256.0, -128),
            (Op::Unary(Unary::Tanh) | Op::L2Normalize, _) => fixed(128.0, 0),
            (Op::LogSoftmax, _) => fixed(16.0, 127),
            // `MEAN` alone among the averages rescales its result.
            (Op::Reduce { .. }, Origin::Averaged) => Self::Free,
            (_, Origin::Averaged) => Self::Shares,
            // The second result holds the places of the picked elements.
            (_, Origin::Picked) if node.outputs.len() > 1 => Self::Shares,
            (_, Origin::Copied | Origin::Picked) => Self::Selects,
            (_, Origin::Described) => Self::Inspects,
            (_, Origin::Computed) if traits.is_layer() => Self::Layer,
            (_, Origin::Computed) => Self::Free,
        }
    }

    pub fn shares_format(self) -> bool {
        matches!(self, Self::Selects | Self::Shares)
    }

    /// The format that the kernel fixes for its result.
    pub fn fixed_format(self, precision: Precision) -> Option<Format> {
        let Self::Fixed { scale, zero_point } = self else { return None };
        Some(match precision.storage()? {
            DType::I8 => Format { dtype: DType::I8, scale, zero_point },
            dtype => Format { dtype, scale: 1.0 / 32768.0, zero_point: 0 },
        })
    }
}

/// Whether a value holds real numbers that could be stored as integers.
pub(crate) fn is_real(graph: &Graph, id: ValueId) -> bool {
    graph[id].ty.dtype == DType::F32
}

/// The real operands of a node, but for a layer's weights and bias.
pub(crate) fn real_inputs<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = ValueId> + Clone + 'a {
    node.operands(Role::Data).filter(|&id| is_real(graph, id))
}

pub(crate) fn real_outputs<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = ValueId> + Clone + 'a {
    node.outputs.iter().copied().filter(|&id| is_real(graph, id))
}

/// The elements of a float constant.
pub(crate) fn constant(graph: &Graph, id: ValueId) -> Option<&[f32]> {
    graph[id].constant.as_ref()?.values().ok()
}

/// The one number that fills a constant.
pub(crate) fn number(graph: &Graph, id: ValueId) -> Option<f32> {
    Some(graph[id].constant.as_ref()?.splat()? as f32)
}
