//! What TFLite's integer kernels ask of each operator.

use xconv_ir::op::{Binary, Interpolation, PoolKind, Reduction, Unary};
use xconv_ir::{DType, Graph, Node, Op, ValueId};

use crate::format::{Format, Precision, Range};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Weights and a bias: a convolution or a dense layer.
    Layer,
    /// Operands and result have any scales.
    Free,
    /// The result has the format that the kernel fixes: this one, or 1/32768 at 16 bits.
    Fixed { scale: f32, zero_point: i32 },
    /// Each result is one of the operands' elements, in their format. Saturating those only saturates the results.
    Selects,
    /// Each result lies between the operands' elements, in their format.
    Averages,
    /// The result is no real number. The kernel takes its operands as they come.
    Inspects,
    /// A `FakeQuant`.
    Trained,
    /// There is no integer kernel.
    Float,
}

impl Role {
    /// The operator's role, and whether it has an int16 kernel as well.
    pub fn of(op: &Op) -> (Self, bool) {
        use Unary::*;
        let fixed = |steps: f32, zero_point| Self::Fixed { scale: steps.recip(), zero_point };
        match op {
            Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::TransposeConv2D(_) | Op::FullyConnected { .. } => {
                (Self::Layer, true)
            }
            Op::Conv3D(_) => (Self::Layer, false),
            Op::Unary(Abs | Exp | Gelu | GeluTanh | Log | Relu | Relu6 | Rsqrt)
            | Op::LeakyRelu { .. }
            | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _)
            | Op::BatchMatMul { .. }
            | Op::Reduce { kind: Reduction::Mean | Reduction::Sum, .. } => (Self::Free, true),
            Op::Unary(Elu | HardSwish | Relu0To1 | ReluN1To1 | Sqrt)
            | Op::Binary(Binary::Div | Binary::Prelu | Binary::SquaredDifference, _) => (Self::Free, false),
            Op::Unary(Logistic) | Op::Softmax { .. } => (fixed(256.0, -128), true),
            Op::Unary(Tanh) => (fixed(128.0, 0), true),
            Op::L2Normalize => (fixed(128.0, 0), false),
            Op::LogSoftmax => (fixed(16.0, 127), false),
            Op::Pool2D(pooling) if pooling.kind == PoolKind::Average => (Self::Averages, true),
            Op::Resize { method: Interpolation::Bilinear, .. } => (Self::Averages, true),
            Op::Binary(Binary::Maximum | Binary::Minimum, _)
            | Op::Reduce { kind: Reduction::Max | Reduction::Min, .. }
            | Op::Pool2D(_)
            | Op::Resize { .. }
            | Op::Select
            | Op::Reshape
            | Op::Transpose { .. }
            | Op::Concat { .. }
            | Op::Pack { .. }
            | Op::Unpack { .. }
            | Op::Split { .. }
            | Op::SplitSizes { .. }
            | Op::Slice
            | Op::StridedSlice { .. }
            | Op::Pad
            | Op::MirrorPad { .. }
            | Op::Reverse { .. }
            | Op::BroadcastTo
            | Op::SpaceToBatch
            | Op::BatchToSpace
            | Op::Gather { .. }
            | Op::GatherNd
            | Op::Fill => (Self::Selects, true),
            Op::DepthToSpace { .. } | Op::SpaceToDepth { .. } | Op::Tile => (Self::Selects, false),
            // Its indices depend on values that it does not return, so none of them may saturate.
            Op::TopK => (Self::Averages, false),
            Op::Compare(_) | Op::ArgReduce { .. } => (Self::Inspects, false),
            Op::Shape { .. } => (Self::Inspects, true),
            Op::FakeQuant(_) => (Self::Trained, true),
            _ => (Self::Float, false),
        }
    }

    pub fn shares_format(self) -> bool {
        matches!(self, Self::Selects | Self::Averages)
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

pub(crate) fn role(node: &Node) -> Role {
    Role::of(&node.op).0
}

/// Whether a value holds real numbers that could be stored as integers.
pub(crate) fn is_real(graph: &Graph, id: ValueId) -> bool {
    graph[id].ty.dtype == DType::F32
}

/// The real operands of a node, but for a layer's weights and bias.
pub(crate) fn real_inputs<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = ValueId> + Clone + 'a {
    let count = if role(node) == Role::Layer { 1 } else { node.inputs.len() };
    node.inputs[..count].iter().copied().filter(|&id| is_real(graph, id))
}

pub(crate) fn real_outputs<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = ValueId> + Clone + 'a {
    node.outputs.iter().copied().filter(|&id| is_real(graph, id))
}

/// The bounds of an operator that does nothing but clamp.
pub(crate) fn clamp_bounds(op: &Op) -> Option<Range> {
    match op {
        Op::Unary(Unary::Relu) => Some(Range::new(0.0, f32::INFINITY)),
        Op::Unary(Unary::Relu6) => Some(Range::new(0.0, 6.0)),
        Op::Unary(Unary::Relu0To1) => Some(Range::new(0.0, 1.0)),
        Op::Unary(Unary::ReluN1To1) => Some(Range::new(-1.0, 1.0)),
        _ => None,
    }
}

pub(crate) fn activation(op: &Op) -> xconv_ir::op::Activation {
    op.clone().activation_mut().map(|activation| *activation).unwrap_or_default()
}

/// The place of a layer's bias among its operands, whether or not it has one.
pub(crate) fn bias_position(op: &Op) -> usize {
    if matches!(op, Op::TransposeConv2D(_) | Op::TransposeConv3D(_)) { 3 } else { 2 }
}

/// The axis of a layer's weights that runs over its output channels.
pub(crate) fn channel_axis(op: &Op) -> usize {
    match op {
        Op::DepthwiseConv2D(_) | Op::TransposeConv3D(_) => 3,
        Op::Conv3D(_) => 4,
        _ => 0,
    }
}

/// The elements of a float constant.
pub(crate) fn constant(graph: &Graph, id: ValueId) -> Option<&[f32]> {
    graph[id].constant.as_ref()?.values().ok()
}
