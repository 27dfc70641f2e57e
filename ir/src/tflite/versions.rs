//! Operator versions. A runtime refuses a version that it does not know, so each use states the least that it needs.

use super::{Builtin, int4};
use crate::DType::{self, *};
use crate::op::Activation;
use crate::{Graph, Node, Op, Quantization, Type};

/// The least version of its builtin that runs a node. `is_packed` tells which values are written in four bits.
pub(super) fn version(graph: &Graph, node: &Node, is_packed: &[bool]) -> i32 {
    if let Op::Custom(custom) = &node.op {
        return custom.version;
    }
    let inputs: Vec<&Type> = node.inputs.iter().map(|&id| &graph[id].ty).collect();
    let least = node.outputs.first().map_or(1, |&output| least_version(&node.op, &inputs, &graph[output].ty));
    let packed = (0..inputs.len()).filter(|&position| is_packed[node.inputs[position].0]);
    packed.filter_map(|position| int4::version(graph, node, position)).fold(least, i32::max)
}

/// The least version of its builtin that runs an operator on these types. `output` is that of its first result.
pub fn least_version(op: &Op, inputs: &[&Type], output: &Type) -> i32 {
    let Some(&first) = inputs.first() else { return 1 };
    let builtin = op.builtin();
    let deciding = match op {
        Op::Select | Op::Fill => [inputs[1].dtype; 2],
        Op::Quantize { .. } => [output.dtype; 2],
        Op::Cast { .. } => [first.dtype, output.dtype],
        _ => [first.dtype; 2],
    };
    let for_types = by_type(builtin).iter().filter(|(dtype, _)| deciding.contains(dtype)).map(|&(_, version)| version);
    for_types.fold(by_feature(op, inputs, output), i32::max)
}

/// The element types that came after an operator's first version.
fn by_type(builtin: Builtin) -> &'static [(DType, i32)] {
    use Builtin as B;
    match builtin {
        B::AVERAGE_POOL_2D | B::MAX_POOL_2D | B::TANH | B::LOGISTIC | B::RELU6 | B::RSQRT => &[(I8, 2), (I16, 3)],
        B::MEAN | B::REDUCE_MAX | B::REDUCE_MIN | B::MIRROR_PAD | B::BATCH_MATMUL => &[(I8, 2), (I16, 3)],
        B::LESS | B::GREATER_EQUAL | B::TOPK_V2 => &[(I8, 2), (I16, 3)],
        B::MAXIMUM | B::MINIMUM | B::SPACE_TO_BATCH_ND | B::BATCH_TO_SPACE_ND => &[(I8, 2), (I16, 4)],
        B::RESIZE_BILINEAR | B::RESIZE_NEAREST_NEIGHBOR | B::NOT_EQUAL => &[(I8, 2), (I16, 4)],
        B::SPACE_TO_DEPTH | B::DEPTH_TO_SPACE | B::SUM | B::LOG_SOFTMAX | B::GREATER | B::LESS_EQUAL => &[(I8, 2)],
        B::SQUARED_DIFFERENCE | B::SPLIT_V | B::L2_NORMALIZATION | B::TRANSPOSE_CONV => &[(I8, 2)],
        B::EXP | B::LOG | B::SQRT | B::REDUCE_PROD | B::FLOOR_MOD => &[(I8, 2), (I16, 2)],
        B::ARG_MAX | B::ARG_MIN => &[(I8, 2), (Bool, 3)],
        B::SIN | B::COS => &[(F16, 2)],
        B::LEAKY_RELU | B::QUANTIZE => &[(I16, 2)],
        B::ABS => &[(I8, 2), (U8, 2), (I16, 3), (I32, 5)],
        B::ADD => &[(I8, 2), (I16, 3), (I64, 4), (F16, 6)],
        B::BROADCAST_TO => &[(I8, 3), (I16, 3)],
        B::CAST => &[(U32, 2), (I8, 3), (U16, 4), (F16, 5), (F64, 5), (BF16, 7)],
        B::CONCATENATION => &[(I8, 2), (I16, 3), (U32, 4), (F16, 6)],
        B::CONV_2D => &[(I8, 3), (I16, 4)],
        B::DEPTHWISE_CONV_2D => &[(I8, 3), (I16, 5)],
        B::DEQUANTIZE => &[(I8, 2), (I16, 3), (F16, 3)],
        B::DYNAMIC_UPDATE_SLICE => &[(F16, 3), (I16, 4), (BF16, 6)],
        B::EQUAL => &[(I8, 2), (I16, 5)],
        B::FILL => &[(Bool, 2), (I8, 3), (I16, 3), (F16, 4)],
        B::FLOOR_DIV => &[(F32, 2), (I8, 3), (I16, 3)],
        B::FULLY_CONNECTED => &[(I8, 4), (I16, 7)],
        B::GATHER => &[(I8, 2), (Bool, 3), (I16, 4)],
        B::GATHER_ND => &[(I16, 3), (Bool, 5)],
        B::GELU => &[(I8, 2), (U8, 2), (F16, 3)],
        B::MUL => &[(I8, 2), (I16, 4), (I64, 5), (C64, 6), (U32, 7), (F16, 8)],
        B::PACK => &[(I8, 2), (I16, 3), (U32, 4)],
        B::PAD => &[(I8, 2), (I16, 3), (Bool, 5)],
        B::RANGE => &[(I64, 2)],
        B::RELU => &[(I8, 2), (U8, 2), (I16, 3)],
        B::REVERSE_V2 => &[(Bool, 2), (I8, 3)],
        B::SELECT_V2 => &[(U32, 2)],
        B::SIGN => &[(I32, 2)],
        B::SLICE => &[(I8, 2), (I16, 4), (U32, 6), (F16, 8)],
        B::SOFTMAX => &[(I8, 2), (I16, 3), (F16, 4)],
        B::SPLIT => &[(I8, 2), (I32, 3), (I16, 4)],
        B::STRIDED_SLICE => &[(I8, 2), (Bool, 3), (U32, 7)],
        B::SUB => &[(I8, 2), (I64, 4), (I16, 5)],
        B::TILE => &[(I8, 3)],
        B::TRANSPOSE => &[(I8, 2), (Bool, 3), (I16, 5), (BF16, 8), (F16, 9)],
        B::UNIDIRECTIONAL_SEQUENCE_LSTM => &[(I16, 5)],
        B::UNPACK => &[(I8, 2), (U8, 2), (Bool, 3), (I16, 4), (F16, 5), (BF16, 5)],
        _ => &[],
    }
}

fn is_per_axis(ty: &Type) -> bool {
    ty.quantization.as_ref().is_some_and(Quantization::is_per_axis)
}

/// The version that an operator's attributes, ranks and quantization need.
fn by_feature(op: &Op, inputs: &[&Type], output: &Type) -> i32 {
    use Builtin as B;
    let (x, y) = (inputs[0], inputs[inputs.len().min(2) - 1]);
    let hybrid = x.dtype == F32 && y.dtype == I8;
    let plain_int16 = x.dtype == I16 && x.quantization.is_none();
    let scale = |ty: &Type| ty.quantization.as_ref().map(|quantization| quantization.scales[0]);
    let needs: &[(bool, i32)] = match (op, op.builtin()) {
        (Op::Conv2D(_), _) => &[(hybrid, 2), (hybrid && is_per_axis(y), 5), (!x.shape[3].may_equal(y.shape[3]), 6)],
        (Op::DepthwiseConv2D(conv), _) => &[(conv.dilations != [1, 1], 2), (hybrid, 4), (hybrid && is_per_axis(y), 6)],
        (Op::TransposeConv2D(conv), _) => {
            &[(hybrid, 2), (inputs.len() == 4, 3), (conv.activation != Activation::None, 4)]
        }
        (&Op::FullyConnected { keep_dims, asymmetric_inputs, .. }, _) => {
            &[(hybrid, 3), (keep_dims, 5), (hybrid && asymmetric_inputs, 9), (hybrid && is_per_axis(y), 12)]
        }
        (Op::Blockwise(_), B::FULLY_CONNECTED) => &[(true, 12)],
        (Op::Blockwise(_), _) => &[(true, 4)],
        (&Op::BatchMatMul { asymmetric_inputs, .. }, _) => &[(hybrid && asymmetric_inputs, 4)],
        (&Op::Gather { batch_dims, .. }, _) => &[(batch_dims > 0, 5), (y.dtype == I16, 6)],
        (&Op::Resize { half_pixel_centers, .. }, B::RESIZE_BILINEAR) => &[(half_pixel_centers, 3)],
        (&Op::Resize { half_pixel_centers, align_corners, .. }, _) => &[(half_pixel_centers || align_corners, 3)],
        (_, B::ABS) => &[(plain_int16, 4)],
        (_, B::ADD) => &[(plain_int16, 5)],
        (_, B::MUL) => {
            let amplifies = scale(x).zip(scale(y)).zip(scale(output)).is_some_and(|((x, y), output)| x * y >= output);
            &[(amplifies, 3), (plain_int16, 7)]
        }
        (_, B::SUB | B::MAXIMUM | B::MINIMUM) => &[(x.shape != y.shape && output.rank() > 4, 3)],
        (_, B::DIV) => &[(x.shape != y.shape && output.rank() > 4, 2)],
        (_, B::BROADCAST_TO) => &[(true, 2)],
        (_, B::DEQUANTIZE) => &[(is_per_axis(x), 5)],
        (_, B::EMBEDDING_LOOKUP) => &[(is_per_axis(x), 4)],
        (_, B::QUANTIZE) => &[(is_per_axis(output), 3)],
        (_, B::DYNAMIC_UPDATE_SLICE) => &[(inputs[2].dtype == I64, 2)],
        (_, B::GATHER_ND) => &[(y.dtype == I16, 4)],
        (_, B::PAD | B::STRIDED_SLICE) => &[(x.rank() > 4, 4)],
        (_, B::SLICE) => &[(x.rank() > 4, 5)],
        (_, B::SPACE_TO_BATCH_ND | B::BATCH_TO_SPACE_ND) => &[(x.rank() != 4, 3)],
        (_, B::TRANSPOSE) => &[(x.rank() > 4, 4), (x.rank() > 5, 6), (x.rank() > 6, 8)],
        (_, B::WHERE) => &[(x.dtype != Bool, 2)],
        _ => &[],
    };
    needs.iter().filter(|(applies, _)| *applies).fold(1, |highest, &(_, version)| highest.max(version))
}
