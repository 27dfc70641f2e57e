//! The operators of the core graph. Each means what the TFLite builtin of the same name means.
//!
//! Axes and permutations are attributes, counted from zero and never negative. Sizes, paddings and slice bounds are
//! operands, since they may depend on an open dimension. Images are NHWC. `[x]` marks an optional last operand.

use std::sync::Arc;

pub use crate::custom::{Composite, Custom, Detection};
pub use crate::fed_axes::FedAxes;
use crate::lstm::Lstm;
pub use crate::random::{Distribution, Random};
use crate::{DType, Quantization, Type};

#[derive(Debug, Clone, PartialEq)]
pub enum Op {
    /// `(x)`
    Unary(Unary),
    /// `(x)`
    LeakyRelu { alpha: f32 },
    /// `(x, y)`, broadcast. Only `Add`, `Sub`, `Mul` and `Div` take an activation.
    Binary(Binary, Activation),
    /// `(x, y)`, broadcast.
    Compare(Comparison),
    /// `(condition, x, y)`, all broadcast: TFLite's `SELECT_V2`.
    Select,
    /// `(x)`
    Cast { to: DType },
    /// `(x)`: the same bits as another type. A last axis appears or vanishes if the sizes differ.
    Bitcast { to: DType },

    /// `(x)`, float or quantized, to the quantization of the output's type.
    Quantize { to: DType },
    /// `(x)`, quantized or float16, to float32.
    Dequantize,
    /// `(x)`: float32 rounded to a trained grid. The quantizer replaces it; a file never holds it.
    FakeQuant(Grid),

    /// `(x, filter [out, height, width, in / groups], bias)`
    Conv2D(Convolution<2>),
    /// `(x, filter [1, height, width, in * multiplier], bias)`
    DepthwiseConv2D(Convolution<2>),
    /// `(x, filter [depth, height, width, in, out], [bias])`
    Conv3D(Convolution<3>),
    /// `(x, filter [out, height, width, in], output shape, [bias])`. The dilations are 1.
    TransposeConv2D(Convolution<2>),
    /// `(x, filter [depth, height, width, out, in], output shape, [bias])`
    TransposeConv3D(Convolution<3>),
    /// `(x, weights [out, in], [bias])`. Without `keep_dims`, `x` is read as `[size / in, in]`.
    FullyConnected { activation: Activation, keep_dims: bool, asymmetric_inputs: bool },
    /// `(x, uint8 levels [rows, depth / 2], float16 scales [rows, blocks], [bias])`: an operator whose weights have four
    /// bits, and a scale for each block of a row. It gives float32.
    Blockwise(Blockwise),
    /// `(x, y)`, with the leading axes broadcast.
    BatchMatMul { transpose_x: bool, transpose_y: bool, asymmetric_inputs: bool },
    /// `(x)`
    Pool2D(Pooling),
    /// `(x, first output, first cell, parameter...) -> (outputs, cells)`, each for every step: TFLite's
    /// `UNIDIRECTIONAL_SEQUENCE_LSTM`. In a file it starts from where its last run ended, until its state is reset.
    Lstm(Arc<Lstm>),

    /// `(x)`, along the last axis.
    Softmax { beta: f32 },
    /// `(x)`, along the last axis.
    LogSoftmax,
    /// `(x)`, along the last axis: `x / max(norm, 1e-6)`.
    L2Normalize,
    /// `(x)`
    LocalResponseNorm { radius: usize, bias: f32, alpha: f32, beta: f32 },

    /// `(x)`. The axes ascend.
    Reduce { kind: Reduction, axes: Vec<usize>, keep_dims: bool },
    /// `(x)`: the first index of the extreme value.
    ArgReduce { extreme: Extreme, axis: usize, to: DType },
    /// `(x)`
    Cumsum { axis: usize, exclusive: bool, reverse: bool },
    /// `(x, k) -> (values, int32 indices)`, along the last axis; ties keep their order.
    TopK,
    /// `(x, axes)`: another operator, along axes that only a run tells.
    FedAxes(FedAxes),

    /// `(x, int32 shape)`. One size may be -1.
    Reshape,
    /// `(x)`
    Transpose { permutation: Vec<usize> },
    /// `(x...)`
    Concat { axis: usize },
    /// `(x...)`
    Pack { axis: usize },
    /// `(x) -> (part...)`
    Unpack { axis: usize, count: usize },
    /// `(x) -> (part...)`, of equal sizes.
    Split { axis: usize, count: usize },
    /// `(x) -> (part...)`
    SplitSizes { axis: usize, sizes: Vec<usize> },
    /// `(x, begin, size)`. A size of -1 reaches the end.
    Slice,
    /// `(x, begin, end, strides)`, with one entry and one bit of each mask for each axis of `x`.
    StridedSlice { begin_mask: u32, end_mask: u32, shrink_mask: u32 },
    /// `(x, update, start)`. The start is clamped so that the update fits.
    DynamicUpdateSlice,
    /// `(matrices, entries)`: TFLite's `MATRIX_SET_DIAG`. The entries are as many as the shorter side is long.
    SetDiagonal,
    /// `(x, paddings [rank, 2], [scalar value])`
    Pad,
    /// `(x, paddings [rank, 2])`. `symmetric` repeats the edge element.
    MirrorPad { symmetric: bool },
    /// `(x)`
    Reverse { axis: usize },
    /// `(x, lengths)`
    ReverseSequence { sequence_axis: usize, batch_axis: usize },
    /// `(x, multiples)`
    Tile,
    /// `(x, shape)`
    BroadcastTo,
    /// `(x)`
    DepthToSpace { block: usize },
    /// `(x)`
    SpaceToDepth { block: usize },
    /// `(x, block shape, paddings)`
    SpaceToBatch,
    /// `(x, block shape, crops)`
    BatchToSpace,
    /// `(x, [height, width])`
    Resize { method: Interpolation, align_corners: bool, half_pixel_centers: bool },

    /// `(x, indices)`
    Gather { axis: usize, batch_dims: usize },
    /// `(x, indices)`
    GatherNd,
    /// `(table, int32 vector of rows)`. If it `dequantizes`, the table is int8 with one scale or one for each row, and
    /// the rows come out as float32.
    EmbeddingLookup { dequantizes: bool },
    /// `(indices, updates, shape)`: sums the updates into zeros.
    ScatterNd,
    /// `(indices, depth, on, off)`
    OneHot { axis: usize },
    /// `(x, segment ids, segment count)`: TFLite's `UNSORTED_SEGMENT_*`, for `Sum`, `Prod`, `Max` and `Min`.
    SegmentReduce(Reduction),
    /// `(condition)`: the int64 coordinates of the true elements.
    Where,
    /// `(vector) -> (distinct values, indices)`
    Unique { index: DType },

    /// `(x)`
    Shape { to: DType },
    /// `(shape, scalar value)`
    Fill,
    /// `(start, limit, delta)`
    Range,
    /// Other numbers in each run. The distribution tells the operands.
    Random(Random),

    /// `(x, [rows, columns])`: the complex64 transform of the last two axes. The lengths are powers of two.
    Rfft2D,
    /// `(boxes, scores, max count, IoU threshold, score threshold) -> (padded indices, count)`. `soft` takes a sigma
    /// as well, and gives the padded scores before the count.
    NonMaxSuppression { soft: bool },
    /// `(box offsets [1, boxes, 4], scores [1, boxes, classes], anchors [boxes, 4]) -> (corners, classes, scores,
    /// count)`: the custom operator `TFLite_Detection_PostProcess`.
    Detection(Arc<Detection>),
    /// Any other custom operator.
    Custom(Arc<Custom>),

    /// `(condition, operand...)`, with the regions `[then, else]`.
    If,
    /// `(carried...)`, with the regions `[condition, body]`.
    While,
    /// `(operand...)`, with one region, its decomposition, which computes it from other operators.
    Composite(Arc<Composite>),
    /// `() -> (value)`
    ReadVariable { name: String, ty: Type },
    /// `(value) -> ()`
    AssignVariable { name: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Blockwise {
    /// `FULLY_CONNECTED`. It rounds each row of `x` to int8, with a zero point.
    Dense { activation: Activation, keep_dims: bool },
    /// `EMBEDDING_LOOKUP`, where `x` is an int32 vector of rows.
    Lookup,
}

impl Blockwise {
    /// Two levels from -8 to 7 in one byte, the earlier in its low bits.
    #[inline]
    pub fn pack([earlier, later]: [i8; 2]) -> u8 {
        earlier.cast_unsigned() & 0xf | later.cast_unsigned() << 4
    }

    #[inline]
    pub fn unpack(byte: u8) -> [i8; 2] {
        [(byte << 4).cast_signed() >> 4, byte.cast_signed() >> 4]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unary {
    Abs,
    Ceil,
    ComplexAbs,
    Cos,
    Elu,
    Exp,
    Floor,
    Gelu,
    /// GELU's tanh approximation.
    GeluTanh,
    HardSwish,
    Imag,
    Log,
    LogicalNot,
    Logistic,
    Neg,
    Real,
    Relu,
    Relu0To1,
    Relu6,
    ReluN1To1,
    /// Halves go to the even neighbour.
    Round,
    Rsqrt,
    Sign,
    Sin,
    Sqrt,
    Square,
    Tanh,
    ZerosLike,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Atan2,
    BitwiseXor,
    /// Integers round toward zero.
    Div,
    FloorDiv,
    FloorMod,
    LogicalAnd,
    LogicalOr,
    Maximum,
    Minimum,
    Mul,
    Pow,
    /// `y` is the slope below zero.
    Prelu,
    RightShift,
    SquaredDifference,
    Sub,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
    Mean,
    Any,
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Extreme {
    Max,
    Min,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Interpolation {
    Bilinear,
    Nearest,
}

/// A clamp that an operator applies to its own result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Activation {
    #[default]
    None,
    Relu,
    Relu6,
    ReluN1To1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Padding {
    Same,
    Valid,
}

impl Padding {
    /// The zeros before and after an axis of `size`, for a window that spans `span` elements.
    pub fn amounts(self, size: usize, span: usize, stride: usize) -> [usize; 2] {
        let total = match self {
            Self::Same => (size.div_ceil(stride).saturating_sub(1) * stride + span).saturating_sub(size),
            Self::Valid => 0,
        };
        [total / 2, total - total / 2]
    }
}

/// The attributes of a convolution over `N` spatial axes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Convolution<const N: usize> {
    pub padding: Padding,
    pub strides: [usize; N],
    pub dilations: [usize; N],
    pub activation: Activation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pooling {
    pub kind: PoolKind,
    pub padding: Padding,
    pub window: [usize; 2],
    pub strides: [usize; 2],
    pub activation: Activation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum PoolKind {
    Max,
    /// Padding does not count toward the divisor.
    Average,
}

/// The values `scale * (level - zero_point)` for the signed levels from `lowest` to `highest`.
#[derive(Debug, Clone, PartialEq)]
pub struct Grid {
    pub quantization: Quantization,
    pub lowest: i32,
    pub highest: i32,
}

impl From<Unary> for Op {
    fn from(kind: Unary) -> Self {
        Self::Unary(kind)
    }
}

impl From<Binary> for Op {
    fn from(kind: Binary) -> Self {
        Self::Binary(kind, Activation::None)
    }
}

impl From<Comparison> for Op {
    fn from(kind: Comparison) -> Self {
        Self::Compare(kind)
    }
}
