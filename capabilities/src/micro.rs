//! TensorFlow Lite for Microcontrollers.

use xconv_ir::op::Binary;
use xconv_ir::tflite::Builtin;
use xconv_ir::traits::Role;
use xconv_ir::{DType, Graph, Node, Op, Tensor, Type};

use crate::device::Device;
use crate::{Feature, Storage};

const F32: Storage = Storage::Plain(DType::F32);
const I32: Storage = Storage::Plain(DType::I32);
const I64: Storage = Storage::Plain(DType::I64);
const BOOL: Storage = Storage::Plain(DType::Bool);
const Q8: Storage = Storage::Quantized(DType::I8);
const Q16: Storage = Storage::Quantized(DType::I16);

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
        )
    }

    fn storages(&self, op: &Op) -> Option<&'static [Storage]> {
        use Builtin as B;
        Some(match op.builtin() {
            B::CEIL | B::COS | B::FLOOR | B::FLOOR_DIV | B::FLOOR_MOD | B::LOG | B::NEG | B::ROUND | B::SIN => &[F32],
            B::SQRT | B::SQUARE | B::EXP | B::CUMSUM | B::DIV => &[F32],
            B::ARG_MAX | B::ARG_MIN | B::BATCH_TO_SPACE_ND | B::DEPTH_TO_SPACE | B::ELU | B::GATHER => &[F32, Q8],
            B::GATHER_ND | B::HARD_SWISH | B::L2_NORMALIZATION | B::LOG_SOFTMAX | B::MIRROR_PAD | B::PRELU => {
                &[F32, Q8]
            }
            B::REDUCE_MAX | B::REDUCE_MIN | B::RESIZE_BILINEAR | B::SPACE_TO_BATCH_ND | B::SPACE_TO_DEPTH => &[F32, Q8],
            B::ABS | B::AVERAGE_POOL_2D | B::BATCH_MATMUL | B::CONV_2D | B::DEPTHWISE_CONV_2D => &[F32, Q8, Q16],
            B::FULLY_CONNECTED | B::LEAKY_RELU | B::LOGISTIC | B::MAX_POOL_2D | B::MEAN | B::RELU => &[F32, Q8, Q16],
            B::RELU6 | B::RESIZE_NEAREST_NEIGHBOR | B::RSQRT | B::SELECT_V2 | B::SOFTMAX | B::SUM => &[F32, Q8, Q16],
            B::TANH | B::TRANSPOSE | B::TRANSPOSE_CONV | B::UNIDIRECTIONAL_SEQUENCE_LSTM => &[F32, Q8, Q16],
            B::ADD | B::SUB | B::FILL | B::MUL | B::PAD | B::SLICE | B::SPLIT | B::SPLIT_V => &[F32, I32, Q8, Q16],
            B::SQUARED_DIFFERENCE | B::UNPACK | B::REVERSE_V2 | B::DYNAMIC_UPDATE_SLICE => &[F32, I32, Q8, Q16],
            B::GREATER | B::GREATER_EQUAL | B::LESS | B::LESS_EQUAL | B::ZEROS_LIKE => &[F32, I32, I64, Q8],
            B::MAXIMUM | B::MINIMUM | B::PACK => &[F32, I32, I64, Q8, Q16],
            B::EQUAL | B::NOT_EQUAL => &[F32, I32, I64, BOOL, Q8],
            B::STRIDED_SLICE => &[F32, I32, BOOL, Q8, Q16],
            B::BROADCAST_TO | B::CONCATENATION | B::RESHAPE | B::SHAPE => &[F32, I32, I64, BOOL, Q8, Q16],
            B::LOGICAL_AND | B::LOGICAL_NOT | B::LOGICAL_OR | B::REDUCE_ALL => &[BOOL],
            B::EMBEDDING_LOOKUP => &[F32, Q8],
            B::CUSTOM if matches!(op, Op::Detection(_)) => &[F32],
            // The user registers a kernel of their own.
            B::CUSTOM => return None,
            // Conversions are judged by both of their types, in `fault`. The quantizer replaces a `FakeQuant`.
            B::CAST | B::QUANTIZE | B::DEQUANTIZE | B::FAKE_QUANT => return None,
            B::IF | B::WHILE | B::READ_VARIABLE | B::ASSIGN_VARIABLE => return None,
            _ => &[],
        })
    }

    fn fault(&self, graph: &Graph, node: &Node) -> Option<String> {
        let name = node.op.name();
        if self.storages(&node.op).is_some_and(<[Storage]>::is_empty) {
            return Some(format!("there is no {name}"));
        }
        let data = &graph[node.operands(Role::Data).next()?].ty;
        let has_kernel = self.storages(&node.op).is_none_or(|storages| storages.contains(&Storage::of(data)));
        shape_fault(graph, node)
            .or_else(|| operand_fault(graph, node, data))
            .or_else(|| (!has_kernel).then(|| format!("has no kernel for {}", data.dtype)))
            .map(|fault| format!("{name} {fault}"))
    }
}

fn shape_fault(graph: &Graph, node: &Node) -> Option<String> {
    let most_axes = if matches!(node.op, Op::Binary(Binary::Prelu, _) | Op::StridedSlice { .. }) { 4 } else { 5 };
    let mut types = node.inputs.iter().chain(&node.outputs).map(|&id| &graph[id].ty);
    if node.outputs.iter().any(|&id| graph[id].ty.fixed_shape().is_none()) {
        Some("has a result whose size depends on data".into())
    } else if types.clone().any(|ty| ty.element_count() == Some(0)) {
        Some("takes no empty tensor".into())
    } else if types.any(|ty| ty.rank() > most_axes) {
        Some(format!("takes at most {most_axes} axes"))
    } else {
        None
    }
}

fn operand_fault(graph: &Graph, node: &Node, data: &Type) -> Option<String> {
    let operand = |position: usize| &graph[node.inputs[position]];
    let is_hybrid = data.dtype == DType::F32 && node.inputs.iter().any(|&id| graph[id].ty.quantization.is_some());
    let casts = |dtype| matches!(dtype, DType::F32 | DType::I8 | DType::I16 | DType::I32);
    let no_conversion = |to: DType| Some(format!("has no kernel from {} to {to}", data.dtype));
    match node.op {
        Op::Gather { .. } | Op::GatherNd if operand(1).ty.dtype == DType::I64 => {
            Some("has no kernel for int64 indices".into())
        }
        Op::EmbeddingLookup { .. } if data.quantization.as_ref().is_some_and(|levels| levels.is_per_axis()) => {
            Some("takes no scale for each row".into())
        }
        Op::SpaceToBatch if operand(2).constant.as_ref().and_then(Tensor::splat) != Some(0.0) => {
            Some("leaves its padding undefined".into())
        }
        // The kernel reads its bounds once, when the arena is planned.
        Op::StridedSlice { .. } if node.operands(Role::Index).any(|id| graph[id].constant.is_none()) => {
            Some("takes no bounds that a run supplies".into())
        }
        // uint8 is only ever a shifted int8.
        Op::Quantize { to } if [to, data.dtype].contains(&DType::U8) && ![to, data.dtype].contains(&DType::I8) => {
            no_conversion(to)
        }
        Op::Dequantize if data.dtype == DType::F16 => no_conversion(DType::F32),
        Op::Cast { to } if !(casts(data.dtype) || data.dtype == DType::Bool) || !casts(to) => no_conversion(to),
        Op::ArgReduce { to: DType::I64, .. } => Some("has no kernel for an int64 result".into()),
        Op::Concat { .. } if node.inputs.len() > MOST_JOINED => Some(format!("takes at most {MOST_JOINED} operands")),
        _ if is_hybrid && node.op.traits().is_product() => {
            Some("has no kernel for int8 weights beside float activations".into())
        }
        _ => None,
    }
}
