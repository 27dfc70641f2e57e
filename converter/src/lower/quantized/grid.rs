//! Values on a grid of scales and zero points.

use xconv_ir::op::Grid;
use xconv_ir::{DType, Op, Quantization, Result, Tensor, ValueId, require};

use crate::lower::builder::Builder;

/// `x`, rounded to a grid whose scales are usable and match its axis.
pub(in crate::lower) fn on_grid(b: &Builder, x: ValueId, grid: Grid) -> Result<ValueId> {
    let quantization = &grid.quantization;
    require!(
        quantization.scales.iter().all(|scale| scale.is_normal() && *scale > 0.0),
        "its scales must be positive and finite"
    );
    require!(
        !quantization.scales.is_empty() && quantization.scales.len() == quantization.zero_points.len(),
        "it needs a zero point for each scale"
    );
    if quantization.is_per_axis() {
        let size = b.shape(x).get(quantization.axis).and_then(|dim| dim.fixed());
        require!(
            size == Some(quantization.scales.len()),
            "its {} ranges do not match axis {}",
            quantization.scales.len(),
            quantization.axis
        );
    }
    b.op(Op::FakeQuant(grid), &[x])
}

/// The scales and the zero points as floats that broadcast against a tensor of `rank`.
pub(super) fn parameters(b: &Builder, quantization: &Quantization, rank: usize) -> [ValueId; 2] {
    let Quantization { scales, zero_points, axis } = quantization;
    let shape: Vec<usize> = match quantization.is_per_axis() {
        true => [scales.len()].into_iter().chain((axis + 1..rank).map(|_| 1)).collect(),
        false => Vec::new(),
    };
    [scales.clone(), zero_points.iter().map(|&point| point as f32).collect()]
        .map(|values| b.constant(Tensor::new(&shape, values)))
}

/// The real values that stored integers stand for.
pub(in crate::lower) fn real_values(b: &Builder, stored: ValueId, quantization: &Quantization) -> Result<ValueId> {
    let [scales, zero_points] = parameters(b, quantization, b.rank(stored));
    b.mul(b.sub(b.cast(stored, DType::F32)?, zero_points)?, scales)
}
