//! Kernels on f32. Every instruction set adds in the same order, so all give the same bits.

mod convolution;
mod depthwise;
mod dynamic;
mod elementwise;
mod fold;
mod gemm;
mod math;
mod matmul;
mod panels;
mod reduce;
pub(crate) mod rows;
mod tiles;
mod transposed;
mod winograd;

use std::borrow::Cow;

use bytemuck::cast_slice;
use half::f16;
use half::slice::HalfFloatSliceExt;
use xconv_ir::op::{Blockwise, PoolKind, Reduction};
use xconv_ir::traits::Role;
use xconv_ir::{DType, Op, Tensor};

use self::convolution::Convolution;
use self::depthwise::Depthwise;
use self::elementwise::Arithmetic;
pub(crate) use self::elementwise::Function;
pub(super) use self::elementwise::Mapping;
use self::matmul::MatMul;
use self::reduce::{Fold, Pool, Softmax};
use self::transposed::Transposed;
use self::winograd::{Winograd, patch_side};
use super::batch::Batch;
use super::broadcast::Broadcast;
use super::epilogue::{Epilogue, Step};
use super::geometry::Geometry;
use super::vector::{compiled, vectorized};
use super::{Border, Choice, Fusion, Map, Residual, Shapes, Target, boxed};
use crate::kernel::Call;

const UNBOUNDED: (f32, f32) = (f32::NEG_INFINITY, f32::INFINITY);

/// A convolution or a dense layer with constant weights.
struct FloatParameters<'a> {
    target: Target<'a>,
    geometry: Geometry,
    /// In f32 or float16.
    weights: &'a Tensor,
    /// Empty if there is none.
    bias: &'a [f32],
    outputs: usize,
    bounds: (f32, f32),
    epilogue: Epilogue<f32>,
}

pub(super) fn prepare(call: Call<'_>, shapes: &Shapes, fusion: &Fusion, target: Target<'_>) -> Choice {
    let isa = target.isa;
    match *call.op {
        Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::FullyConnected { .. } | Op::BatchMatMul { .. }
            if call.inputs[1].ty.dtype == DType::I8 =>
        {
            dynamic::prepare(call, shapes, fusion.border, epilogue(fusion, target)?, target)
        }
        Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::FullyConnected { .. } => layer(call, shapes, fusion, target),
        Op::Blockwise(Blockwise::Dense { .. }) => {
            dynamic::Int4::blockwise(call, epilogue(fusion, target)?, target).map(boxed)
        }
        Op::TransposeConv2D(ref layer) => {
            let taps = [shapes.inputs[1][1], shapes.inputs[1][2]];
            let geometry = Geometry::new(layer, taps, &shapes.out, shapes.x(), Border::default())?;
            Transposed::new(FloatParameters::new(call, shapes, geometry, Epilogue::default(), target)?).map(boxed)
        }
        Op::BatchMatMul { transpose_x, transpose_y, .. } if call.inputs[1].ty.dtype == DType::F32 => {
            MatMul::new(isa, Batch::new(shapes.operands(), &shapes.out, [transpose_x, transpose_y])?).map(boxed)
        }
        Op::Binary(kind, activation) => {
            let operator = Box::new(Arithmetic::new(isa, kind, activation)?);
            Some(boxed(Broadcast::<f32>::new(operator, shapes.operands(), &shapes.out)))
        }
        Op::Pool2D(ref pooling) => Some(boxed(Pool {
            isa,
            kind: if pooling.kind == PoolKind::Max { Reduction::Max } else { Reduction::Mean },
            geometry: Geometry::of_pool(pooling, shapes.x(), &shapes.out, fusion.border)?,
            zero_border: fusion.border != Border::default(),
            bounds: pooling.activation.bounds(),
        })),
        Op::Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean | Reduction::Max), ref axes, .. } => {
            let geometry = Geometry::of_reduction(shapes.x(), axes)?;
            Some(match geometry.channels {
                1 => boxed(Fold { isa, kind, length: geometry.taps() }),
                _ => boxed(Pool { isa, kind, geometry, zero_border: false, bounds: UNBOUNDED }),
            })
        }
        Op::Softmax { beta } if beta > 0.0 => Some(boxed(Softmax { isa, beta, length: shapes.channels() })),
        ref op => Some(boxed(Mapping { isa, function: Function::of(op)? })),
    }
}

fn epilogue(fusion: &Fusion, Target { isa, .. }: Target<'_>) -> Option<Epilogue<f32>> {
    let mut steps = Vec::new();
    match fusion.map {
        Some(Map::Function(function)) => steps.push(Step::Map(Box::new(move |values| function.apply(isa, values)))),
        Some(Map::Table(_)) => return None,
        None => {}
    }
    if let Some(sum) = &fusion.residual {
        steps.push(Step::Residual(Box::new(Arithmetic::new(isa, Residual::KIND, sum.activation)?)));
    }
    Some(Epilogue(steps))
}

fn layer(call: Call<'_>, shapes: &Shapes, fusion: &Fusion, target: Target<'_>) -> Choice {
    let geometry = shapes.geometry(call.op, fusion.border)?;
    let layer = FloatParameters::new(call, shapes, geometry, epilogue(fusion, target)?, target)?;
    match (call.op, patch_side(&layer)) {
        (Op::DepthwiseConv2D(_), _) if layer.outputs == geometry.channels => Depthwise::new(layer).map(boxed),
        (Op::DepthwiseConv2D(_), _) => Convolution::new(layer, true).map(boxed),
        (_, Some(6)) => Winograd::<6, 4>::new(layer).map(boxed),
        (_, Some(_)) => Winograd::<4, 2>::new(layer).map(boxed),
        (_, None) => Convolution::new(layer, false).map(boxed),
    }
}

/// Empty if the layer has none, and `None` if it is no f32 constant.
fn bias(call: Call<'_>) -> Option<&[f32]> {
    call.operand(Role::Bias).map_or(Some(&[]), |bias| bias.constant?.values::<f32>().ok())
}

impl<'a> FloatParameters<'a> {
    fn new(
        call: Call<'a>,
        shapes: &Shapes,
        geometry: Geometry,
        epilogue: Epilogue<f32>,
        target: Target<'a>,
    ) -> Option<Self> {
        let weights = call
            .operand(Role::Weights)?
            .constant
            .filter(|weights| [DType::F32, DType::F16].contains(&weights.dtype()))?;
        let bias = bias(call)?;
        let outputs = shapes.channels();
        let bounds = call.op.activation().bounds();
        let layer = Self { target, geometry, weights, bias, outputs, bounds, epilogue };
        (bias.is_empty() || bias.len() == outputs).then_some(layer)
    }
}

fn widened(weights: &Tensor) -> Cow<'_, [f32]> {
    match weights.dtype() {
        DType::F16 => cast_slice::<u8, f16>(weights.bytes()).to_f32_vec().into(),
        _ => cast_slice(weights.bytes()).into(),
    }
}
