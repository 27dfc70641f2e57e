//! Quantized operators that no function stands for: dequantize, compute in float, and quantize.

use xconv_ir::op::Activation;
use xconv_ir::{DType, Graph, Node, Op, Type, ValueId};

use super::body::{Body, stored_type};
use super::family::{Families, is_int8};
use super::levels::{from_levels, level_range, to_levels};
use super::plain;
use super::scope::Scope;
use crate::Result;
use crate::read::source::{ElementType, Id};

/// Whether the node cannot work on its operands' stored values.
pub(super) fn is_needed(graph: &Graph, node: &Node) -> bool {
    let values = node.inputs.iter().chain(&node.outputs);
    let mut quantizations = values.filter_map(|&id| graph[id].ty.quantization.as_ref());
    let Some(first) = quantizations.next() else { return false };
    let share_one_scale = !first.is_per_axis() && quantizations.all(|other| other == first);
    !(share_one_scale && ignores_scale(&node.op))
}

/// Whether the operator does to stored values what it does to real ones.
fn ignores_scale(op: &Op) -> bool {
    // A stored zero is not a real one.
    let adds_zeros = matches!(op, Op::Pad | Op::SpaceToBatch);
    let only_moves = op.traits().moves_data() && op.activation() == Activation::None && !adds_zeros;
    only_moves || matches!(op, Op::Shape { .. } | Op::ArgReduce { .. })
}

pub(super) fn in_float(families: &mut Families<'_>, scope: &mut Scope<'_>, node: &Node) -> Result<Vec<Id>> {
    let graph = scope.graph;
    let mut operands = Vec::new();
    for &id in &node.inputs {
        let value = scope.value(id);
        operands.push(dequantize(families, &scope.body, value, &graph[id].ty)?);
    }
    let real_type = |&id: &ValueId| match &graph[id].ty {
        Type { shape, quantization: Some(_), .. } => stored_type(&Type::new(DType::F32, shape.clone())),
        plain => stored_type(plain),
    };
    let results = plain::operator(&scope.body, &node.op, &operands, node.outputs.iter().map(real_type).collect())?;
    results
        .into_iter()
        .zip(&node.outputs)
        .map(|(real, &id)| quantize(families, &scope.body, real, &graph[id].ty))
        .collect()
}

fn dequantize(families: &mut Families<'_>, body: &Body, x: Id, ty: &Type) -> Result<Id> {
    match &ty.quantization {
        None => Ok(x),
        Some(quantization) if is_int8(ty, false) => families.convert(body, "dequantize_i8", x, quantization),
        Some(quantization) => {
            let levels = body.cast(body.viewed(x, ElementType::Plain(ty.dtype)), DType::F32);
            Ok(from_levels(body, levels, quantization))
        }
    }
}

fn quantize(families: &mut Families<'_>, body: &Body, real: Id, ty: &Type) -> Result<Id> {
    match &ty.quantization {
        None => Ok(real),
        Some(quantization) if is_int8(ty, false) => families.convert(body, "quantize_i8", real, quantization),
        Some(quantization) => Ok(body.cast(to_levels(body, real, quantization, level_range(ty.dtype)), ty.dtype)),
    }
}
