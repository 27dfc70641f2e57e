//! Quantized operators that no function stands for: dequantize, compute in float, and quantize.

use xconv_ir::op::{Interpolation, PoolKind, Pooling, Reduction};
use xconv_ir::{DType, Graph, Node, Op, Quantization, Tensor, Type, ValueId};

use super::body::{Body, stored_type};
use super::family::{Families, is_int8};
use super::plain;
use super::translate::Scope;
use crate::Result;
use crate::read::source::{ElementType, Id};

/// Whether the node cannot work on its operands' stored values.
pub(super) fn is_needed(graph: &Graph, node: &Node) -> bool {
    let values = node.inputs.iter().chain(&node.outputs);
    let mut quantizations = values.filter_map(|&id| graph[id].ty.quantization.as_ref());
    quantizations
        .next()
        .is_some_and(|first| !only_moves(&node.op) || first.is_per_axis() || quantizations.any(|other| other != first))
}

/// Whether the operator copies elements, or chooses them by order, and makes up none.
fn only_moves(op: &Op) -> bool {
    matches!(
        op,
        Op::Reshape
            | Op::Transpose { .. }
            | Op::Concat { .. }
            | Op::Pack { .. }
            | Op::Unpack { .. }
            | Op::Split { .. }
            | Op::SplitSizes { .. }
            | Op::Slice
            | Op::StridedSlice { .. }
            | Op::Gather { .. }
            | Op::GatherNd
            | Op::Shape { .. }
            | Op::ArgReduce { .. }
            | Op::Reduce { kind: Reduction::Max | Reduction::Min, .. }
            | Op::Resize { method: Interpolation::Nearest, .. }
            | Op::Pool2D(Pooling { kind: PoolKind::Max, activation: xconv_ir::op::Activation::None, .. })
    )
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

/// The scales and the zero points, shaped to broadcast against `x`.
fn parameters(body: &Body, x: Id, quantization: &Quantization) -> [Id; 2] {
    let mut shape = Vec::new();
    if quantization.is_per_axis() {
        shape = vec![1; body.shape(x).len() - quantization.axis];
        shape[0] = quantization.scales.len();
    }
    let zeros = quantization.zero_points.iter().map(|&zero| zero as f32).collect();
    [quantization.scales.clone(), zeros].map(|values| body.constant(Tensor::new(&shape, values)))
}

/// The nearest levels within `[low, high]`, as floats.
pub(super) fn to_levels(body: &Body, real: Id, quantization: &Quantization, [low, high]: [f64; 2]) -> Id {
    let [scale, zero] = parameters(body, real, quantization);
    let steps = body.alike("Round", &[body.alike("RealDiv", &[real, scale])]);
    body.clamp(if body.is_zero(zero) { steps } else { body.alike("AddV2", &[steps, zero]) }, low, high)
}

pub(super) fn from_levels(body: &Body, levels: Id, quantization: &Quantization) -> Id {
    let [scale, zero] = parameters(body, levels, quantization);
    body.alike("Mul", &[if body.is_zero(zero) { levels } else { body.alike("Sub", &[levels, zero]) }, scale])
}

/// The least and the greatest level that both `dtype` and float32 hold.
fn level_range(dtype: DType) -> [f64; 2] {
    let count = (8.0 * dtype.size() as f32).exp2();
    let (low, past) = if dtype.is_unsigned() { (0.0, count) } else { (-count / 2.0, count / 2.0) };
    [low.into(), past.next_down().floor().into()]
}

/// The least and the greatest real value of a type that is quantized per tensor.
pub(super) fn real_range(ty: &Type) -> Option<[f64; 2]> {
    let Quantization { scales, zero_points, .. } = ty.quantization.as_ref()?;
    Some(level_range(ty.dtype).map(|level| f64::from(scales[0]) * (level - zero_points[0] as f64)))
}
