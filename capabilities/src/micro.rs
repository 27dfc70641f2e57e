//! TensorFlow Lite for Microcontrollers.

use xconv_ir::op::Binary;
use xconv_ir::tflite::Builtin;
use xconv_ir::traits::Origin;
use xconv_ir::{DType, Graph, Node, Op, Tensor, Type};

use crate::device::{BOOL, Device, F32, I32, I64, Q8, Q16, data_type, has_constant_indices, shape_fault};
use crate::{Fault, Feature, Storage};

/// The most operands of a `CONCATENATION` in TFLite Micro.
pub const MOST_JOINED: usize = 10;

pub(crate) struct Micro;

impl Device for Micro {
    fn name(&self) -> &'static str {
        "micro"
    }

    fn has(&self, feature: Feature) -> bool {
        use Feature::*;
        matches!(
            feature,
            DenseChannelScales
                | HybridDenseChannelScales
                | Int8ToInt16
                | RsqrtOfZero
                | AnyLeakySlope
                | LowerRankCondition
                | ExactByteResize
                | ControlFlow
                | ClampedUpdateStart
                | FixedArena
                | SoundFusion
                | AnyHalfOperand
        )
    }

    fn storages(&self, op: &Op) -> Option<&'static [Storage]> {
        use Builtin as B;
        Some(match op.builtin() {
            B::CEIL | B::COS | B::FLOOR | B::FLOOR_DIV | B::FLOOR_MOD | B::LOG | B::NEG | B::ROUND | B::SIN => &[F32],
            B::SQRT | B::SQUARE | B::EXP | B::CUMSUM => &[F32],
            B::DIV => &[F32, I32],
            B::ARG_MAX | B::ARG_MIN | B::BATCH_TO_SPACE_ND | B::DEPTH_TO_SPACE | B::ELU | B::GATHER => &[F32, Q8],
            B::GATHER_ND | B::HARD_SWISH | B::L2_NORMALIZATION | B::LOG_SOFTMAX | B::MIRROR_PAD | B::PRELU => {
                &[F32, Q8]
            }
            B::REDUCE_MAX | B::REDUCE_MIN | B::RESIZE_BILINEAR | B::SPACE_TO_BATCH_ND | B::SPACE_TO_DEPTH => &[F32, Q8],
            B::ABS | B::AVERAGE_POOL_2D | B::BATCH_MATMUL | B::CONV_2D | B::DEPTHWISE_CONV_2D => &[F32, Q8, Q16],
            B::FULLY_CONNECTED | B::LEAKY_RELU | B::LOGISTIC | B::MAX_POOL_2D | B::MEAN | B::RELU => &[F32, Q8, Q16],
            B::RELU6 | B::RESIZE_NEAREST_NEIGHBOR | B::RSQRT | B::SELECT_V2 | B::SOFTMAX | B::SUM => &[F32, Q8, Q16],
            B::TANH | B::TRANSPOSE | B::TRANSPOSE_CONV | B::UNIDIRECTIONAL_SEQUENCE_LSTM => &[F32, Q8, Q16],
            B::ADD | B::SUB | B::MUL | B::PAD | B::SPLIT | B::SPLIT_V => &[F32, I32, Q8, Q16],
            B::SQUARED_DIFFERENCE | B::UNPACK | B::DYNAMIC_UPDATE_SLICE => &[F32, I32, Q8, Q16],
            B::GREATER | B::GREATER_EQUAL | B::LESS | B::LESS_EQUAL | B::ZEROS_LIKE => &[F32, I32, I64, Q8],
            B::MAXIMUM | B::MINIMUM | B::PACK => &[F32, I32, I64, Q8, Q16],
            B::EQUAL | B::NOT_EQUAL => &[F32, I32, I64, BOOL, Q8],
            B::SLICE | B::STRIDED_SLICE => &[F32, I32, BOOL, Q8, Q16],
            B::BROADCAST_TO | B::CONCATENATION | B::SHAPE => &[F32, I32, I64, BOOL, Q8, Q16],
            B::REVERSE_V2 => &[F32, I32, I64, BOOL, Q8, Q16],
            B::FILL => &[F32, I32, Q8],
            B::LOGICAL_AND | B::LOGICAL_NOT | B::LOGICAL_OR | B::REDUCE_ALL => &[BOOL],
            B::EMBEDDING_LOOKUP => &[F32, Q8],
            B::CUSTOM if matches!(op, Op::Detection(_)) => &[F32],
            // It copies bytes.
            B::RESHAPE => return None,
            // The user registers a kernel of their own.
            B::CUSTOM => return None,
            // Conversions are judged by both of their types, in `fault`. The quantizer replaces a `FakeQuant`.
            B::CAST | B::QUANTIZE | B::DEQUANTIZE | B::FAKE_QUANT => return None,
            B::IF | B::WHILE | B::READ_VARIABLE | B::ASSIGN_VARIABLE => return None,
            _ => &[],
        })
    }

    fn most_axes(&self, op: &Op) -> Option<usize> {
        match op {
            Op::Binary(Binary::Prelu, _) | Op::StridedSlice { .. } => Some(4),
            Op::Reshape => None,
            _ => Some(5),
        }
    }

    fn fault(&self, graph: &Graph, node: &Node) -> Option<Fault> {
        let data = data_type(graph, node)?;
        // A kernel that only copies levels copies plain integers of their size too.
        let copies = node.op.traits().origin == Origin::Copied && node.op != Op::Pad;
        let has_kernel = self.storages(&node.op).is_none_or(|storages| {
            storages.contains(&Storage::of(data)) || copies && storages.contains(&Storage::Quantized(data.dtype))
        });
        shape_fault(graph, node, self.most_axes(&node.op))
            .or_else(|| operand_fault(graph, node, data))
            .or((!has_kernel).then_some(Fault::Type(data.dtype)))
    }
}

fn operand_fault(graph: &Graph, node: &Node, data: &Type) -> Option<Fault> {
    let operand = |position: usize| &graph[node.inputs[position]];
    let is_hybrid = data.dtype == DType::F32 && node.inputs.iter().any(|&id| graph[id].ty.quantization.is_some());
    let casts = |dtype| matches!(dtype, DType::Bool | DType::F32 | DType::I8 | DType::I16 | DType::I32 | DType::U32);
    let no_conversion = |to: DType| Some(Fault::Conversion { from: data.dtype, to });
    match node.op {
        Op::Gather { .. } | Op::GatherNd => Fault::unless(operand(1).ty.dtype != DType::I64, "takes no int64 indices"),
        Op::EmbeddingLookup { .. } if data.quantization.as_ref().is_some_and(|levels| levels.is_per_axis()) => {
            Some(Fault::Form("takes no scale for each row"))
        }
        Op::SpaceToBatch if operand(2).constant.as_ref().and_then(Tensor::splat) != Some(0.0) => {
            Some(Fault::Form("leaves its padding undefined"))
        }
        // The kernel reads its bounds once, when the arena is planned.
        Op::StridedSlice { .. } => {
            Fault::unless(has_constant_indices(graph, node), "takes no bounds that a run supplies")
        }
        Op::FedAxes(_) => Some(Fault::Form("takes no axes that a run supplies")),
        // uint8 is only ever a shifted int8.
        Op::Quantize { to } if [to, data.dtype].contains(&DType::U8) && ![to, data.dtype].contains(&DType::I8) => {
            no_conversion(to)
        }
        Op::Dequantize if data.dtype == DType::F16 => no_conversion(DType::F32),
        Op::Cast { to } if !casts(data.dtype) || !casts(to) => no_conversion(to),
        Op::ArgReduce { to: DType::I64, .. } => Some(Fault::Type(DType::I64)),
        Op::Concat { .. } if node.inputs.len() > MOST_JOINED => Some(Fault::ManyOperands(MOST_JOINED)),
        _ if is_hybrid && node.op.traits().is_product() => {
            Some(Fault::Form("has no kernel for int8 weights beside float activations"))
        }
        _ => None,
    }
}
