//! Abilities that no operator version tells of.

use xconv_ir::tflite::{Builtin, Release, first_release};
use xconv_ir::{DType, Graph, Node, Op, Quantization};

/// The oldest release that was seen to have what 2.14 lacks without a new operator version.
pub(crate) const RECENT: Release = Release { major: 2, minor: 22 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    /// Sizes that only a run tells.
    OpenSizes,
    /// int64 operands of sizes or indices, where the operator has them.
    Int64Indices,
    /// Broadcasts, slices and norms over more than four or five axes.
    HighRanks,
    /// `STABLEHLO_COMPOSITE`.
    Composites,
    /// XNNPACK runs the graph, and hands each operator that it lacks back to a slower kernel.
    Xnnpack,
    /// A scale for each output channel of a dense layer with int8 activations.
    DenseChannelScales,
    /// The same with int16 activations. TFLite 2.14 loads that, and gives wrong results.
    Int16DenseChannelScales,
    /// The same with float activations.
    HybridDenseChannelScales,
    /// 4-bit weights with a scale for each block of a row.
    BlockwiseWeights,
    /// An `EMBEDDING_LOOKUP` with a scale for each row.
    RowScaledLookup,
    /// Float operators that are no slower than 16-bit ones.
    FastFloat,
    /// `QUANTIZE` from 8 to 16 bits.
    Int8ToInt16,
    /// A `BATCH_MATMUL` that transposes its first operand. TFLite 2.14 is wrong where it must broadcast too.
    TransposedFirstFactor,
    /// A `SPACE_TO_BATCH_ND` that pads with zeros, and not with whatever its arena held.
    SpaceToBatchPadding,
    /// A segment's minimum or maximum that passes over NaN.
    SegmentsSkipNan,
    /// An infinite `RSQRT` of zero. XNNPACK's is NaN.
    RsqrtOfZero,
    /// A `LEAKY_RELU` with a slope outside 0 to 1. The GPU computes `max(x, min(slope * x, 0))`.
    AnyLeakySlope,
    /// A `SELECT_V2` whose condition has fewer axes than its result, and is no scalar. The GPU fails to load it.
    LowerRankCondition,
    /// A nearest-neighbour resize of bytes that picks the pixels that float arithmetic does. Without corners or
    /// centres, LiteRT's optimized kernel steps in 16.16 fixed point, rounded up.
    ExactByteResize,
    /// `WHILE` and `IF` run where the other operators do. A GPU or an NPU hands them to the CPU.
    ControlFlow,
    /// The integer operators are compiled for a neural processor, and the rest is left to a slow CPU.
    Npu,
    /// All tensors share one small block of memory, which the order of the operators decides the size of.
    FixedArena,
    /// A `DYNAMIC_UPDATE_SLICE` that moves its start so that the update fits.
    ClampedUpdateStart,
    /// Operators give together what they give apart. A GPU's compiler joins some wrongly.
    SoundFusion,
    /// A float16 constant, behind its `DEQUANTIZE`, as an operand of any operator. A GPU is sure of it in layers only.
    AnyHalfOperand,
}

impl Feature {
    /// The first release of TFLite that has it, if an older one lacks it.
    pub(crate) fn first_release(self) -> Option<Release> {
        match self {
            Self::DenseChannelScales => Some(Release { major: 2, minor: 14 }),
            Self::HybridDenseChannelScales => Some(Release { major: 2, minor: 17 }),
            Self::RowScaledLookup => first_release(Builtin::EMBEDDING_LOOKUP, 4),
            Self::Composites => first_release(Builtin::STABLEHLO_COMPOSITE, 1),
            Self::HighRanks
            | Self::Xnnpack
            | Self::BlockwiseWeights
            | Self::Int16DenseChannelScales
            | Self::Int8ToInt16
            | Self::TransposedFirstFactor
            | Self::SegmentsSkipNan => Some(RECENT),
            Self::OpenSizes
            | Self::Int64Indices
            | Self::FastFloat
            | Self::SpaceToBatchPadding
            | Self::RsqrtOfZero
            | Self::AnyLeakySlope
            | Self::LowerRankCondition
            | Self::ExactByteResize
            | Self::ControlFlow
            | Self::Npu
            | Self::FixedArena
            | Self::ClampedUpdateStart
            | Self::SoundFusion
            | Self::AnyHalfOperand => None,
        }
    }

    /// A scale for each output channel of a dense layer whose activations are `dtype`.
    pub fn dense_channel_scales(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::HybridDenseChannelScales,
            DType::I16 => Self::Int16DenseChannelScales,
            _ => Self::DenseChannelScales,
        }
    }

    /// What a quantized node needs, and the fault where that is lacking. A file from elsewhere may hold such a node.
    pub(crate) fn needed_by(graph: &Graph, node: &Node) -> Option<(Self, &'static str)> {
        let x = &graph[*node.inputs.first()?].ty;
        let has_channel_scales =
            || graph[node.inputs[1]].ty.quantization.as_ref().is_some_and(Quantization::is_per_axis);
        match node.op {
            Op::Quantize { to: DType::I16 } if x.dtype.size() == 1 => {
                Some((Self::Int8ToInt16, "has no kernel from 8 to 16 bits"))
            }
            Op::Blockwise(_) => Some((Self::BlockwiseWeights, "has no kernel for 4-bit weights in blocks")),
            Op::FullyConnected { .. } if has_channel_scales() => {
                Some((Self::dense_channel_scales(x.dtype), "takes no scale for each channel"))
            }
            _ => None,
        }
    }
}
