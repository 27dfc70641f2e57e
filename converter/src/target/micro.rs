//! TensorFlow Lite for Microcontrollers: its operators.

use xconv_ir::{DType, Graph, Node, Op, Tensor};

/// Operators, and the types of their data: `f` for float32, `i`, `l` and `b` for int32, int64 and bool, and `8` and `6`
/// for quantized int8 and int16. `.ci/kernels.py` holds them against the real runtime.
const KERNELS: &[(&str, &str)] = &[
    ("CEIL COS FLOOR FLOOR_DIV FLOOR_MOD LOG NEG ROUND SIN SQRT SQUARE EXP CUMSUM DIV", "f"),
    ("ARG_MAX ARG_MIN BATCH_TO_SPACE_ND DEPTH_TO_SPACE ELU GATHER GATHER_ND HARD_SWISH L2_NORMALIZATION", "f8"),
    ("LOG_SOFTMAX MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH", "f8"),
    (
        "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU LOGISTIC MAX_POOL_2D",
        "f86",
    ),
    ("MEAN RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUB SUM TANH TRANSPOSE TRANSPOSE_CONV", "f86"),
    ("ADD FILL MUL PAD PADV2 SLICE SPLIT SPLIT_V SQUARED_DIFFERENCE UNPACK REVERSE_V2 DYNAMIC_UPDATE_SLICE", "fi86"),
    ("GREATER GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE", "fil8"),
    ("MAXIMUM MINIMUM PACK", "fil86"),
    ("EQUAL NOT_EQUAL", "filb8"),
    ("STRIDED_SLICE", "fib86"),
    ("BROADCAST_TO CONCATENATION RESHAPE SHAPE", "filb86"),
    ("LOGICAL_AND LOGICAL_NOT LOGICAL_OR", "b"),
];

const MOST_JOINED: usize = 10;

/// Why the runtime cannot run a node, if it cannot.
pub(crate) fn fault(graph: &Graph, node: &Node) -> Option<String> {
    let (name, ty) = (node.op.name(), |id: &xconv_ir::ValueId| &graph[*id].ty);
    let data = node.inputs.get(usize::from(matches!(node.op, Op::Select | Op::Fill))).map(ty)?;
    let code = match (data.dtype, data.quantization.is_some()) {
        (DType::F32, _) => 'f',
        (DType::I32, false) => 'i',
        (DType::I64, false) => 'l',
        (DType::Bool, _) => 'b',
        (DType::I8, true) => '8',
        (DType::I16, true) => '6',
        _ => '-',
    };
    let is_cast_type = |dtype| matches!(dtype, DType::F32 | DType::I8 | DType::I16 | DType::I32);
    let row = KERNELS.iter().find(|(names, _)| names.split(' ').any(|own| own == name));
    let all = || node.inputs.iter().chain(&node.outputs).map(ty);
    let most_axes = if matches!(name, "PRELU" | "STRIDED_SLICE") { 4 } else { 5 };
    let has_kernel = match node.op {
        _ if node.outputs.iter().any(|id| ty(id).fixed_shape().is_none()) => {
            return Some(format!("the size of {name}'s result depends on data"));
        }
        _ if all().any(|ty| ty.element_count() == Some(0)) => return Some(format!("{name} takes no empty tensor")),
        _ if all().any(|ty| ty.rank() > most_axes) => return Some(format!("{name} takes at most {most_axes} axes")),
        Op::Gather { .. } | Op::GatherNd if ty(&node.inputs[1]).dtype == DType::I64 => {
            return Some(format!("{name} has no kernel for int64 indices"));
        }
        Op::SpaceToBatch if graph[node.inputs[2]].constant.as_ref().and_then(Tensor::splat) != Some(0.0) => {
            return Some(format!("{name} leaves its padding undefined"));
        }
        Op::Quantize { to } if [to, data.dtype].contains(&DType::U8) => {
            let is_shift = [to, data.dtype].contains(&DType::I8);
            return (!is_shift).then(|| format!("{name} has no kernel from {} to {to}", data.dtype));
        }
        Op::If | Op::While | Op::AssignVariable { .. } | Op::Quantize { .. } => true,
        Op::Dequantize => data.dtype != DType::F16,
        Op::Cast { to } => is_cast_type(data.dtype) && is_cast_type(to),
        Op::ArgReduce { to: DType::I64, .. } => return Some(format!("{name} has no kernel for an int64 result")),
        Op::Concat { .. } if node.inputs.len() > MOST_JOINED => {
            return Some(format!("{name} takes at most {MOST_JOINED} operands"));
        }
        _ if code == 'f' && node.inputs.iter().any(|id| ty(id).quantization.is_some()) => {
            return Some(format!("{name} has no kernel for int8 weights beside float activations"));
        }
        _ if row.is_none() => return Some(format!("there is no {name}")),
        _ => row.is_some_and(|(_, types)| types.contains(code)),
    };
    (!has_kernel).then(|| format!("{name} has no kernel for {}", data.dtype))
}
