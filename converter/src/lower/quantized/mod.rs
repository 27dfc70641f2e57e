//! The quantization that a TensorFlow graph carries. All of it becomes floats on `Op::FakeQuant` grids, from which the
//! quantizer takes its formats.

mod eight_bit;
mod fake;
mod grid;
mod levels;
mod uniform;

pub(super) use grid::{on_grid, real_values};

use crate::lower::walk::{Row, Rule, Table};

pub(super) const TABLES: &[Table] = &[("tf", ROWS), ("tf", eight_bit::ROWS)];

const ROWS: &[Row] = &[
    ("FakeQuantWithMinMaxArgs", Rule::One(fake::with_attributes)),
    ("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", Rule::One(fake::with_operands)),
    ("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", Rule::One(fake::there_and_back)),
    ("UniformQuantize", Rule::One(uniform::quantize)),
    ("UniformDequantize", Rule::One(uniform::dequantize)),
    ("UniformRequantize", Rule::One(uniform::requantize)),
    ("UniformQuantizedDot", Rule::One(uniform::dot)),
    ("UniformQuantizedConvolution", Rule::One(uniform::convolve)),
    ("UniformQuantizedAdd", Rule::One(uniform::add)),
    ("UniformQuantizedClipByValue", Rule::One(uniform::clip)),
];
