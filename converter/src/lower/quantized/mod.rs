//! The quantization that a TensorFlow graph carries. All of it becomes floats on [`Op::FakeQuant`] grids, from which the
//! quantizer takes its formats.

mod fake;
mod uniform;

use xconv_ir::op::Grid;
use xconv_ir::{Op, Result, ValueId, require};

use super::rules::{Rule, Table};
use crate::builder::Builder;

pub(super) const TABLES: &[Table] = &[(
    "tf",
    &[
        ("FakeQuantWithMinMaxArgs", Rule::One(fake::with_attributes)),
        ("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", Rule::One(fake::with_operands)),
        ("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", Rule::One(fake::there_and_back)),
        ("UniformQuantize", Rule::One(uniform::quantize)),
        ("UniformDequantize", Rule::One(uniform::dequantize)),
        ("UniformRequantize", Rule::One(uniform::requantize)),
        ("UniformQuantizedDot", Rule::One(uniform::dot)),
        ("UniformQuantizedConvolution", Rule::One(uniform::convolve)),
        ("UniformQuantizedDotHybrid", Rule::One(uniform::hybrid_dot)),
        ("UniformQuantizedAdd", Rule::One(uniform::add)),
        ("UniformQuantizedClipByValue", Rule::One(uniform::clip)),
    ],
)];

/// `x`, rounded to a grid whose scales are usable and match its axis.
pub(super) fn on_grid(b: &Builder, x: ValueId, grid: Grid) -> Result<ValueId> {
    let quantization = &grid.quantization;
    require!(quantization.scales.iter().all(|scale| scale.is_normal() && *scale > 0.0), "its scales must be positive and finite");
    require!(!quantization.scales.is_empty() && quantization.scales.len() == quantization.zero_points.len(), "it needs a zero point for each scale");
    if quantization.is_per_axis() {
        let size = b.shape(x).get(quantization.axis).and_then(|dim| dim.fixed());
        require!(size == Some(quantization.scales.len()), "its {} ranges do not match axis {}", quantization.scales.len(), quantization.axis);
    }
    b.op(Op::FakeQuant(grid), &[x])
}
