//! Kernels on int8. With the reference rounding, each gives the bytes of its reference kernel.

mod arithmetic;
mod convert;
mod convolution;
mod depthwise;
mod int16;
mod int16_layer;
mod matmul;
mod parameters;
mod pool;
mod requantize;
mod rescale;
mod softmax;
mod table;

use xconv_ir::op::Reduction;
use xconv_ir::{DType, Op, Type};

use self::convolution::Convolution;
use self::depthwise::Depthwise;
use self::matmul::MatMul;
use self::parameters::Int8Parameters;
use self::pool::{Pool, RowSums};
use self::rescale::Method;
use self::softmax::Softmax;
pub(super) use self::table::Table;
use super::batch::Batch;
use super::broadcast::Broadcast;
use super::epilogue::{Epilogue, Step};
use super::geometry::Geometry;
use super::product::{Filter, Product};
use super::vector::{Simd, with_simd};
use super::{Choice, Fusion, Map, Residual, Shapes, Target, boxed};
use crate::Rounding;
use crate::kernel::Call;
use crate::reference::quantized::Affine;
use crate::reference::quantized::layer::Requantization;

/// The scale of an int8 tensor whose zero point is among its values.
fn affine(ty: &Type) -> Option<Affine> {
    Affine::of(ty).ok().filter(|affine| {
        ty.dtype == DType::I8
            && i8::try_from(affine.zero_point).is_ok()
            && affine.scale.is_normal()
            && affine.scale > 0.0
    })
}

pub(super) fn prepare(call: Call<'_>, shapes: &Shapes, fusion: &Fusion, target: Target<'_>) -> Choice {
    with_simd!(target.isa, s => choose(s, call, shapes, fusion, target))
}

fn choose<S: Simd>(s: S, call: Call<'_>, shapes: &Shapes, fusion: &Fusion, target: Target<'_>) -> Choice {
    let from = call.inputs[0].ty;
    let to = &call.outputs[0];
    match call.op {
        _ if [from.dtype, to.dtype].contains(&DType::I16) => return int16::choose(s, call, shapes, fusion, target),
        Op::Quantize { .. } if from.dtype == DType::F32 => return Some(convert::quantize(s, affine(to)?)),
        Op::Dequantize => return Some(convert::dequantize(s, affine(from)?)),
        _ => {}
    }
    let x = affine(from)?;
    let out = affine(to)?;
    match *call.op {
        Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::FullyConnected { .. } => layer(s, call, shapes, fusion, target),
        Op::BatchMatMul { transpose_x, transpose_y, .. } => {
            let batch = Batch::new(shapes.operands(), &shapes.out, [transpose_x, transpose_y])?;
            let scales = [x, affine(call.inputs[1].ty)?, out];
            let factor = Requantization::new(call).ok()?.factors[0];
            let method = match target.rounding {
                Rounding::Reference => Method::Fixed,
                Rounding::Fast => Method::Float,
            };
            MatMul::new(s, target.isa, batch, scales, factor, method).map(boxed)
        }
        Op::Binary(kind, activation) => {
            let scales = [x, affine(call.inputs[1].ty)?, out.within(activation.bounds())];
            let operator = arithmetic::operator(s, kind, scales, target.rounding)?;
            Some(boxed(Broadcast::new(operator, shapes.operands(), &shapes.out)))
        }
        Op::Pool2D(ref pooling) => {
            let geometry = Geometry::of_pool(pooling, shapes.x(), &shapes.out, fusion.border)?;
            let border = (fusion.border != super::Border::default()).then_some(x.zero_point);
            Pool::window(s, geometry, pooling.kind, border, out.within(pooling.activation.bounds())).map(boxed)
        }
        Op::Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean), ref axes, .. } => {
            let geometry = Geometry::of_reduction(shapes.x(), axes)?;
            let divisor = if kind == Reduction::Mean { geometry.taps() } else { 1 };
            Some(match geometry.channels {
                1 => boxed(RowSums::new(s, geometry.taps(), [x, out], divisor)),
                _ => boxed(Pool::sum(s, geometry, [x, out], divisor)),
            })
        }
        Op::Softmax { beta } if beta >= 0.0 => Some(boxed(Softmax::new(s, beta, x.scale, shapes.channels()))),
        _ => None,
    }
}

fn layer<S: Simd>(s: S, call: Call<'_>, shapes: &Shapes, fusion: &Fusion, target: Target<'_>) -> Choice {
    let geometry = shapes.geometry(call.op, fusion.border)?;
    let rounding = target.rounding;
    let mut steps = Vec::new();
    match &fusion.map {
        Some(Map::Table(entries)) => {
            let table = Table { isa: target.isa, entries: **entries };
            steps.push(Step::Map(Box::new(move |bytes| table.apply(bytes))));
        }
        Some(Map::Function(_)) => return None,
        None => {}
    }
    if let Some(Residual { activation, types: [x, y, out] }) = &fusion.residual {
        let scales = [affine(x)?, affine(y)?, affine(out)?.within(activation.bounds())];
        steps.push(Step::Residual(arithmetic::operator(s, Residual::KIND, scales, rounding)?));
    }
    let epilogue = Epilogue(steps);
    let layer = Int8Parameters::new(call)?;
    let method = match (rounding, call.op) {
        (Rounding::Fast, _) => Method::Float,
        (Rounding::Reference, Op::FullyConnected { .. }) => Method::Double,
        (Rounding::Reference, _) if layer.is_rectified() => Method::Rectified,
        (Rounding::Reference, _) => Method::Fixed,
    };
    if matches!(call.op, Op::DepthwiseConv2D(_)) && layer.columns() == geometry.channels {
        return Some(boxed(Depthwise::new(target.isa, geometry, &layer, method, epilogue)));
    }
    let product = Product::new(target, geometry, &Filter::of(call)?)?;
    Some(boxed(Convolution::new(s, product, &layer, method, epilogue)))
}
