//! Four-bit weights. A file holds two in each byte, the earlier in the low bits, and a graph holds them as int8.

use super::Builtin;
use crate::op::Blockwise;
use crate::{Bytes, DType, Graph, Node, Result, Tensor, require};

pub(super) fn unpack(data: &[u8], shape: &[usize]) -> Result<Tensor> {
    let count = Tensor::allowed_len(DType::I8, shape)?;
    require!(count.div_ceil(2) == data.len(), "{} bytes do not fill an int4{shape:?} tensor", data.len());
    let halves = data.iter().flat_map(|&byte| Blockwise::unpack(byte));
    Tensor::int4(shape, halves.take(count).collect())
}

/// Unsigned levels, as uint8.
pub(super) fn unpack_unsigned(data: &[u8], shape: &[usize]) -> Result<Tensor> {
    let count = Tensor::allowed_len(DType::U8, shape)?;
    require!(count.div_ceil(2) == data.len(), "{} bytes do not fill a uint4{shape:?} tensor", data.len());
    Ok(Tensor::new(shape, data.iter().flat_map(|&byte| [byte & 0xf, byte >> 4]).take(count).collect()))
}

/// Two-bit weights, four in each byte from its low bits up, as the four-bit ones of the same values.
pub(super) fn widen_int2(data: &[u8], shape: &[usize]) -> Result<Tensor> {
    let count = Tensor::allowed_len(DType::I8, shape)?;
    require!(count.div_ceil(4) == data.len(), "{} bytes do not fill an int2{shape:?} tensor", data.len());
    let quarters = data.iter().flat_map(|&byte| [6, 4, 2, 0].map(|shift| (byte << shift).cast_signed() >> 6));
    Tensor::int4(shape, quarters.take(count).collect())
}

pub(super) fn pack(tensor: &Tensor) -> Bytes {
    let packed = |pair: &[u8]| Blockwise::pack([pair[0], pair.get(1).copied().unwrap_or(0)].map(u8::cast_signed));
    Bytes::new(tensor.bytes().chunks(2).map(packed).collect::<Vec<u8>>())
}

/// The least version of a node's builtin that takes int4 at `position`, if any does.
pub(super) fn version(graph: &Graph, node: &Node, position: usize) -> Option<i32> {
    match (node.op.builtin(), position) {
        (Builtin::CONV_2D | Builtin::DEPTHWISE_CONV_2D, 1) | (Builtin::GATHER, 0) => Some(7),
        (Builtin::FULLY_CONNECTED, 1) if graph[node.inputs[0]].ty.dtype == DType::I16 => Some(13),
        (Builtin::FULLY_CONNECTED, 1) => Some(10),
        (Builtin::DEQUANTIZE, 0) => Some(6),
        (Builtin::EMBEDDING_LOOKUP, 0) if graph[node.outputs[0]].ty.dtype == DType::F32 => Some(4),
        (Builtin::TRANSPOSE_CONV, 1) | (Builtin::CUSTOM, _) => Some(1),
        _ => None,
    }
}

/// For each value, whether it is written in four bits: it holds such weights, and every reader takes them.
pub(super) fn packed_values(graph: &Graph) -> Vec<bool> {
    let is_int4 =
        |value: &crate::Value| value.ty.quantization.is_some() && value.constant.as_ref().is_some_and(Tensor::is_int4);
    let mut packed: Vec<bool> = graph.values.iter().map(is_int4).collect();
    for node in &graph.nodes {
        for (position, id) in node.inputs.iter().enumerate() {
            packed[id.0] = packed[id.0] && version(graph, node, position).is_some();
        }
    }
    graph.outputs.iter().for_each(|id| packed[id.0] = false);
    packed
}
