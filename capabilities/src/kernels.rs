//! The types and ranks that LiteRT's builtin kernels compute rightly.
//!
//! Narrow integers are mostly left out of the plain types on purpose: the arithmetic kernels read them as quantized,
//! and silently give other results.

use xconv_ir::DType::{self, *};
use xconv_ir::op::{Binary, Comparison, FedAxes, Interpolation, Reduction, Unary};
use xconv_ir::tflite::Release;
use xconv_ir::{Op, Type};

use crate::feature::RECENT;

/// What the elements of an operator's data are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Plain(DType),
    Quantized(DType),
}

impl Storage {
    pub fn of(ty: &Type) -> Self {
        if ty.quantization.is_some() { Self::Quantized(ty.dtype) } else { Self::Plain(ty.dtype) }
    }
}

/// The first release with a usable integer kernel. Operator versions may ask for a later one.
type Since = Option<Release>;

const NEVER: Since = None;
const ALWAYS: Since = Some(Release { major: 0, minor: 0 });
const LATELY: Since = Some(RECENT);

pub(crate) struct Kernels {
    pub plain: Option<&'static [DType]>,
    int8: Since,
    int16: Since,
}

impl Kernels {
    pub fn integer(&self, dtype: DType) -> Since {
        if dtype == I16 { self.int16 } else { self.int8 }
    }
}

const FLOAT: &[DType] = &[F32];
const NARROW: &[DType] = &[F32, I32];
const WIDE: &[DType] = &[F32, I32, I64];
const BYTES: &[DType] = &[F32, I32, I64, I8, U8];
const NUMBERS: &[DType] = &[F32, I32, I64, I8, U8, I16];
const ALL_PLAIN: &[DType] = &[F32, I32, I64, I8, U8, I16, Bool];

pub(crate) fn of(op: &Op) -> Kernels {
    use Binary::*;
    use Unary::*;
    let row = |plain, int8, int16| Kernels { plain: Some(plain), int8, int16 };
    let any_type = |int8, int16| Kernels { plain: None, int8, int16 };
    match op {
        Op::Unary(LogicalNot | Real | Imag | ComplexAbs) | Op::Binary(LogicalAnd | LogicalOr, _) => {
            any_type(NEVER, NEVER)
        }
        Op::Unary(Neg | ZerosLike) => row(WIDE, NEVER, NEVER),
        Op::Unary(Abs) => row(NARROW, ALWAYS, ALWAYS),
        Op::Unary(Sign) => row(NARROW, NEVER, NEVER),
        Op::Unary(Ceil | Cos | Floor | Round | Sin | Square) | Op::Binary(Atan2, _) => row(FLOAT, NEVER, NEVER),
        Op::Unary(Exp | Log | Logistic | Relu | Relu6 | Rsqrt | Tanh) | Op::LeakyRelu { .. } => {
            row(FLOAT, ALWAYS, ALWAYS)
        }
        Op::Unary(Gelu | GeluTanh) => row(FLOAT, ALWAYS, LATELY),
        Op::Unary(Elu | HardSwish | Relu0To1 | ReluN1To1) | Op::Binary(Prelu, _) => row(FLOAT, ALWAYS, NEVER),
        Op::Unary(Sqrt) => row(FLOAT, LATELY, NEVER),
        Op::Binary(Add | Sub | Mul | Maximum | Minimum, _) => row(WIDE, ALWAYS, ALWAYS),
        Op::Binary(FloorMod, _) | Op::Cumsum { .. } | Op::Range => row(WIDE, NEVER, NEVER),
        Op::Binary(Div, _) => row(NARROW, LATELY, NEVER),
        Op::Binary(SquaredDifference, _) => row(NARROW, ALWAYS, NEVER),
        Op::Binary(FloorDiv | Pow, _) | Op::SegmentReduce(_) => row(NARROW, NEVER, NEVER),
        Op::Binary(BitwiseXor | RightShift, _) => row(&[I8, U8, I16, U16, I32, U32], NEVER, NEVER),
        Op::Compare(Comparison::Equal | Comparison::NotEqual) => row(&[F32, I32, I64, Bool], ALWAYS, NEVER),
        Op::Compare(_) => row(WIDE, ALWAYS, NEVER),

        Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::TransposeConv2D(_) | Op::FullyConnected { .. } => {
            row(FLOAT, ALWAYS, ALWAYS)
        }
        Op::BatchMatMul { .. } | Op::Pool2D(_) | Op::Softmax { .. } => row(FLOAT, ALWAYS, ALWAYS),
        Op::Conv3D(_) | Op::TransposeConv3D(_) | Op::LocalResponseNorm { .. } => row(FLOAT, NEVER, NEVER),
        // Only TFLite Micro takes int16, and only its files get the operator.
        Op::Lstm(_) => row(FLOAT, ALWAYS, ALWAYS),
        Op::LogSoftmax | Op::L2Normalize => row(FLOAT, ALWAYS, NEVER),

        Op::Reduce { kind, .. } => match kind {
            Reduction::Any | Reduction::All => any_type(NEVER, NEVER),
            Reduction::Max | Reduction::Min | Reduction::Mean => row(WIDE, ALWAYS, ALWAYS),
            Reduction::Sum => row(WIDE, ALWAYS, LATELY),
            Reduction::Prod => row(WIDE, NEVER, NEVER),
        },
        Op::ArgReduce { .. } => row(&[F32, I32, I8, U8, Bool], ALWAYS, NEVER),
        Op::TopK | Op::DepthToSpace { .. } | Op::SpaceToDepth { .. } => row(BYTES, ALWAYS, NEVER),

        Op::Reshape | Op::BroadcastTo | Op::Shape { .. } => any_type(ALWAYS, ALWAYS),
        Op::Select | Op::Concat { .. } | Op::Transpose { .. } | Op::Reverse { .. } => row(ALL_PLAIN, ALWAYS, ALWAYS),
        Op::Slice | Op::StridedSlice { .. } | Op::Gather { .. } | Op::GatherNd => row(ALL_PLAIN, ALWAYS, ALWAYS),
        Op::Pack { .. } | Op::SplitSizes { .. } | Op::Pad | Op::MirrorPad { .. } => row(NUMBERS, ALWAYS, ALWAYS),
        Op::Unpack { .. } => row(&[F32, I32, I8, U8, I16, Bool], ALWAYS, ALWAYS),
        Op::Split { .. } => row(&[F32, I32, I8, U8, I16], ALWAYS, ALWAYS),
        Op::SpaceToBatch | Op::BatchToSpace => row(BYTES, ALWAYS, ALWAYS),
        Op::Resize { method: Interpolation::Nearest, .. } => row(&[F32, I8, U8, I16], ALWAYS, ALWAYS),
        Op::Resize { method: Interpolation::Bilinear, .. } => row(FLOAT, ALWAYS, ALWAYS),
        Op::Fill => row(&[F32, I32, I64, I8, I16, Bool], ALWAYS, ALWAYS),
        Op::Tile => row(&[F32, I32, I64, I8, U8, Bool], ALWAYS, NEVER),
        Op::DynamicUpdateSlice => row(&[F32, I32, I64, I8, Bool], NEVER, NEVER),
        Op::ReverseSequence { .. } => row(&[F32, I32, I64, U8, I16], NEVER, NEVER),
        Op::OneHot { .. } => row(&[F32, I32, I64, I8, U8, Bool], NEVER, NEVER),
        Op::ScatterNd => row(&[F32, I32, I64, Bool], NEVER, NEVER),
        Op::FedAxes(FedAxes::ExpandDims) | Op::Random(_) => any_type(NEVER, NEVER),
        Op::FedAxes(op) => Kernels { int8: NEVER, int16: NEVER, ..of(&op.ordinary()) },
        Op::SetDiagonal => row(NUMBERS, NEVER, NEVER),
        Op::Where => row(&[Bool, F32, I32, I64], NEVER, NEVER),
        Op::Unique { .. } => row(NUMBERS, NEVER, NEVER),

        Op::Cast { .. } | Op::Bitcast { .. } | Op::Quantize { .. } | Op::Dequantize | Op::FakeQuant(_) => {
            any_type(NEVER, NEVER)
        }
        Op::Blockwise(_) | Op::EmbeddingLookup { .. } | Op::Detection(_) | Op::Custom(_) => any_type(NEVER, NEVER),
        Op::Rfft2D | Op::NonMaxSuppression { .. } => any_type(NEVER, NEVER),
        Op::Composite(_) => any_type(NEVER, NEVER),
        Op::If | Op::While | Op::ReadVariable { .. } | Op::AssignVariable { .. } => any_type(NEVER, NEVER),
    }
}

pub(crate) fn takes_int64_index(op: &Op, position: usize) -> bool {
    match op {
        Op::Gather { .. } | Op::GatherNd | Op::Tile | Op::BroadcastTo | Op::ReverseSequence { .. } | Op::Fill => true,
        Op::OneHot { .. } => position == 0,
        _ => false,
    }
}

/// The most axes of any operand or result.
pub(crate) struct Axes {
    pub recent: usize,
    pub old: usize,
}

/// Most kernels take any rank. XNNPACK refuses a whole model over one of its operators with seven axes.
pub(crate) fn most_axes(op: &Op, broadcasts: bool) -> Option<Axes> {
    let axes = |recent, old| Some(Axes { recent, old });
    match op {
        Op::Binary(..) | Op::Compare(_) | Op::Select if broadcasts => axes(6, 4),
        Op::Binary(..) | Op::Concat { .. } | Op::Split { .. } | Op::Reduce { .. } => axes(6, 6),
        Op::FullyConnected { .. } | Op::Softmax { .. } | Op::Transpose { .. } => axes(6, 6),
        Op::Slice | Op::StridedSlice { .. } => axes(6, 5),
        Op::Pad | Op::BatchMatMul { .. } => axes(5, 5),
        Op::FedAxes(op) => most_axes(&op.ordinary(), broadcasts),
        Op::L2Normalize => axes(6, 4),
        Op::Reverse { .. } | Op::DynamicUpdateSlice | Op::BroadcastTo => axes(8, 8),
        Op::SpaceToBatch | Op::BatchToSpace => axes(4, 4),
        _ => None,
    }
}
