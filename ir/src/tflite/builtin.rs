//! Which TFLite builtin each operator is.

use super::Builtin;
use crate::Op;
use crate::op::{
    Binary, Blockwise, Comparison, Detection, Distribution, Extreme, FedAxes, Interpolation, PoolKind, Pooling,
    Reduction, Unary,
};

/// Declares a one-to-one table as a function in each direction.
macro_rules! table {
    ($kind:ident, $to:ident, $from:ident: $($variant:ident $(| $alias:ident)? = $builtin:ident),* $(,)?) => {
        fn $to(kind: $kind) -> Builtin {
            match kind {
                $($kind::$variant $(| $kind::$alias)? => Builtin::$builtin,)*
            }
        }

        pub(super) fn $from(builtin: Builtin) -> Option<$kind> {
            match builtin {
                $(Builtin::$builtin => Some($kind::$variant),)*
                _ => None,
            }
        }
    };
}

table! { Unary, from_unary, to_unary:
    Abs = ABS, Ceil = CEIL, ComplexAbs = COMPLEX_ABS, Cos = COS, Elu = ELU, Exp = EXP, Floor = FLOOR,
    Gelu | GeluTanh = GELU, HardSwish = HARD_SWISH, Imag = IMAG, Log = LOG, LogicalNot = LOGICAL_NOT,
    Logistic = LOGISTIC, Neg = NEG, Real = REAL, Relu = RELU, Relu0To1 = RELU_0_TO_1, Relu6 = RELU6,
    ReluN1To1 = RELU_N1_TO_1, Round = ROUND, Rsqrt = RSQRT, Sign = SIGN, Sin = SIN, Sqrt = SQRT, Square = SQUARE,
    Tanh = TANH, ZerosLike = ZEROS_LIKE,
}

table! { Binary, from_binary, to_binary:
    Add = ADD, Atan2 = ATAN2, BitwiseXor = BITWISE_XOR, Div = DIV, FloorDiv = FLOOR_DIV, FloorMod = FLOOR_MOD,
    LogicalAnd = LOGICAL_AND, LogicalOr = LOGICAL_OR, Maximum = MAXIMUM, Minimum = MINIMUM, Mul = MUL, Pow = POW,
    Prelu = PRELU, RightShift = RIGHT_SHIFT, SquaredDifference = SQUARED_DIFFERENCE, Sub = SUB,
}

table! { Comparison, from_comparison, to_comparison:
    Equal = EQUAL, NotEqual = NOT_EQUAL, Less = LESS, LessEqual = LESS_EQUAL, Greater = GREATER,
    GreaterEqual = GREATER_EQUAL,
}

table! { Reduction, from_reduction, to_reduction:
    Sum = SUM, Prod = REDUCE_PROD, Max = REDUCE_MAX, Min = REDUCE_MIN, Mean = MEAN, Any = REDUCE_ANY, All = REDUCE_ALL,
}

impl Builtin {
    /// The name in TFLite's schema, such as `CONV_2D`.
    pub fn name(self) -> &'static str {
        self.variant_name().unwrap_or("UNKNOWN")
    }
}

impl Op {
    /// The name of the TFLite builtin, such as `CONV_2D`, or of a custom operator that xconv knows.
    pub fn name(&self) -> &'static str {
        if let Self::Detection(_) = self { Detection::NAME } else { self.builtin().name() }
    }

    /// The TFLite builtin. A `Pad` is written as `PADV2` where it has a value.
    pub fn builtin(&self) -> Builtin {
        match self {
            Self::Unary(kind) => from_unary(*kind),
            Self::LeakyRelu { .. } => Builtin::LEAKY_RELU,
            Self::Binary(kind, _) => from_binary(*kind),
            Self::Compare(kind) => from_comparison(*kind),
            Self::Select => Builtin::SELECT_V2,
            Self::Cast { .. } => Builtin::CAST,
            Self::Bitcast { .. } => Builtin::BITCAST,
            Self::Quantize { .. } => Builtin::QUANTIZE,
            Self::Dequantize => Builtin::DEQUANTIZE,
            Self::FakeQuant(_) => Builtin::FAKE_QUANT,
            Self::Conv2D(_) => Builtin::CONV_2D,
            Self::DepthwiseConv2D(_) => Builtin::DEPTHWISE_CONV_2D,
            Self::Conv3D(_) => Builtin::CONV_3D,
            Self::TransposeConv2D(_) => Builtin::TRANSPOSE_CONV,
            Self::TransposeConv3D(_) => Builtin::CONV_3D_TRANSPOSE,
            Self::FullyConnected { .. } | Self::Blockwise(Blockwise::Dense { .. }) => Builtin::FULLY_CONNECTED,
            Self::BatchMatMul { .. } => Builtin::BATCH_MATMUL,
            Self::Pool2D(Pooling { kind: PoolKind::Max, .. }) => Builtin::MAX_POOL_2D,
            Self::Pool2D(Pooling { kind: PoolKind::Average, .. }) => Builtin::AVERAGE_POOL_2D,
            Self::Softmax { .. } => Builtin::SOFTMAX,
            Self::LogSoftmax => Builtin::LOG_SOFTMAX,
            Self::L2Normalize => Builtin::L2_NORMALIZATION,
            Self::LocalResponseNorm { .. } => Builtin::LOCAL_RESPONSE_NORMALIZATION,
            Self::Reduce { kind, .. } => from_reduction(*kind),
            Self::ArgReduce { extreme: Extreme::Max, .. } => Builtin::ARG_MAX,
            Self::ArgReduce { extreme: Extreme::Min, .. } => Builtin::ARG_MIN,
            Self::Cumsum { .. } => Builtin::CUMSUM,
            Self::FedAxes(FedAxes::ExpandDims) => Builtin::EXPAND_DIMS,
            Self::FedAxes(op) => op.ordinary().builtin(),
            Self::SetDiagonal => Builtin::MATRIX_SET_DIAG,
            Self::Random(random) => match random.distribution {
                Distribution::Uniform => Builtin::RANDOM_UNIFORM,
                Distribution::Normal => Builtin::RANDOM_STANDARD_NORMAL,
                Distribution::Categorical { .. } => Builtin::MULTINOMIAL,
            },
            Self::TopK => Builtin::TOPK_V2,
            Self::Reshape => Builtin::RESHAPE,
            Self::Transpose { .. } => Builtin::TRANSPOSE,
            Self::Concat { .. } => Builtin::CONCATENATION,
            Self::Pack { .. } => Builtin::PACK,
            Self::Unpack { .. } => Builtin::UNPACK,
            Self::Split { .. } => Builtin::SPLIT,
            Self::SplitSizes { .. } => Builtin::SPLIT_V,
            Self::Slice => Builtin::SLICE,
            Self::StridedSlice { .. } => Builtin::STRIDED_SLICE,
            Self::DynamicUpdateSlice => Builtin::DYNAMIC_UPDATE_SLICE,
            Self::Pad => Builtin::PAD,
            Self::MirrorPad { .. } => Builtin::MIRROR_PAD,
            Self::Reverse { .. } => Builtin::REVERSE_V2,
            Self::ReverseSequence { .. } => Builtin::REVERSE_SEQUENCE,
            Self::Tile => Builtin::TILE,
            Self::BroadcastTo => Builtin::BROADCAST_TO,
            Self::DepthToSpace { .. } => Builtin::DEPTH_TO_SPACE,
            Self::SpaceToDepth { .. } => Builtin::SPACE_TO_DEPTH,
            Self::SpaceToBatch => Builtin::SPACE_TO_BATCH_ND,
            Self::BatchToSpace => Builtin::BATCH_TO_SPACE_ND,
            Self::Resize { method: Interpolation::Bilinear, .. } => Builtin::RESIZE_BILINEAR,
            Self::Resize { method: Interpolation::Nearest, .. } => Builtin::RESIZE_NEAREST_NEIGHBOR,
            Self::Gather { .. } => Builtin::GATHER,
            Self::GatherNd => Builtin::GATHER_ND,
            Self::EmbeddingLookup { .. } | Self::Blockwise(Blockwise::Lookup) => Builtin::EMBEDDING_LOOKUP,
            Self::ScatterNd => Builtin::SCATTER_ND,
            Self::OneHot { .. } => Builtin::ONE_HOT,
            Self::SegmentReduce(Reduction::Prod) => Builtin::UNSORTED_SEGMENT_PROD,
            Self::SegmentReduce(Reduction::Max) => Builtin::UNSORTED_SEGMENT_MAX,
            Self::SegmentReduce(Reduction::Min) => Builtin::UNSORTED_SEGMENT_MIN,
            Self::SegmentReduce(_) => Builtin::UNSORTED_SEGMENT_SUM,
            Self::Lstm(_) => Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM,
            Self::Where => Builtin::WHERE,
            Self::Unique { .. } => Builtin::UNIQUE,
            Self::Shape { .. } => Builtin::SHAPE,
            Self::Fill => Builtin::FILL,
            Self::Range => Builtin::RANGE,
            Self::Rfft2D => Builtin::RFFT2D,
            Self::NonMaxSuppression { soft: false } => Builtin::NON_MAX_SUPPRESSION_V4,
            Self::NonMaxSuppression { soft: true } => Builtin::NON_MAX_SUPPRESSION_V5,
            Self::Detection(_) | Self::Custom(_) => Builtin::CUSTOM,
            Self::If => Builtin::IF,
            Self::While => Builtin::WHILE,
            Self::Composite(_) => Builtin::STABLEHLO_COMPOSITE,
            Self::ReadVariable { .. } => Builtin::READ_VARIABLE,
            Self::AssignVariable { .. } => Builtin::ASSIGN_VARIABLE,
        }
    }
}
