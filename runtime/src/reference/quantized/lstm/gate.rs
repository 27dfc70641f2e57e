//! The sums of one gate of an integer LSTM, in steps of `Lstm::GATE_SCALE`.

use std::iter::zip;

use xconv_ir::lstm::{Gate, Lstm, Parameter, Rounding};
use xconv_ir::{DType, Result, invalid, unsupported};

use super::short::saturated;
use crate::reference::quantized::{Affine, Multiplier};
use crate::reference::site::{Site, view};

/// An operand with one scale, and how to read it.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    position: usize,
    dtype: DType,
    read: fn(&[u8], usize) -> i64,
    pub affine: Affine,
}

impl Stored {
    pub fn at(site: &Site<'_>, position: usize) -> Result<Self> {
        let operand = &site.inputs[position];
        Ok(Self { position, dtype: operand.dtype, read: operand.integer_reader(), affine: operand.affine()? })
    }

    pub fn get(self, inputs: &[&[u8]], index: usize) -> i64 {
        (self.read)(inputs[self.position], index)
    }

    /// One row of a matrix, times a vector.
    pub fn dot(self, inputs: &[&[u8]], row: usize, x: &[i32]) -> i64 {
        let bytes = &inputs[self.position][row * x.len()..][..x.len()];
        let product = |weight: i32, x: i32| i64::from(weight) * i64::from(x);
        match self.dtype {
            DType::U8 => zip(bytes, x).map(|(&level, &x)| product(self.affine.centred(level.into()), x)).sum(),
            _ => zip(view::<i8>(bytes), x).map(|(&level, &x)| product(level.into(), x)).sum(),
        }
    }
}

/// The parameters of a call.
#[derive(Clone, Copy)]
pub(super) struct Parameters<'a> {
    pub site: &'a Site<'a>,
    pub lstm: &'a Lstm,
}

impl Parameters<'_> {
    pub fn given(self, parameter: Parameter) -> Result<Option<Stored>> {
        let Some(position) = self.lstm.position(parameter) else { return Ok(None) };
        let operand = &self.site.inputs[position];
        let dtypes: &[DType] = match parameter {
            Parameter::InputWeights(_) | Parameter::RecurrentWeights(_) | Parameter::Projection => {
                if self.lstm.rounding == Rounding::Basic { &[DType::U8] } else { &[DType::I8] }
            }
            Parameter::Peephole(_) | Parameter::Norm(_) => &[DType::I16],
            Parameter::Bias(_) | Parameter::ProjectionBias => &[DType::I32, DType::I64],
        };
        if !dtypes.contains(&operand.dtype) {
            return Err(unsupported!("{parameter:?} of an integer LSTM must be {}, not {}", dtypes[0], operand.dtype));
        }
        // The full kernels take a bias as it is, so it need not state a scale.
        let unscaled = Affine { scale: 1.0, zero_point: 0, low: i32::MIN, high: i32::MAX };
        let is_unscaled = operand.dtype.size() > 2 && self.lstm.rounding != Rounding::Basic;
        let affine = if is_unscaled { unscaled } else { operand.affine()? };
        Ok(Some(Stored { position, dtype: operand.dtype, read: operand.integer_reader(), affine }))
    }

    fn needed(self, parameter: Parameter) -> Result<Stored> {
        self.given(parameter)?.ok_or_else(|| invalid!("{parameter:?} is missing"))
    }
}

/// What a gate reads, in steps from the zero points.
#[derive(Clone, Copy)]
pub(super) struct Reads<'a> {
    pub x: &'a [i32],
    pub output: &'a [i32],
    pub cell: &'a [i32],
}

/// The basic kernel has no reference form. On x86, its matrix library rounds the halves of its shift up.
fn with_halves_up(factor: Multiplier, sum: i32) -> i32 {
    let bits = (-factor.shift).max(0);
    ((i64::from(factor.shifted(bits).apply(sum)) + (1 << bits >> 1)) >> bits) as i32
}

pub(super) struct Sums {
    rounding: Rounding,
    is_wide: bool,
    weights: [(Stored, Multiplier); 2],
    bias: Stored,
    peephole: Option<(Stored, Multiplier)>,
    gain: Option<Stored>,
}

impl Sums {
    /// `None` for an input gate that follows from the forget gate. `scales` are those of what it [`Reads`].
    pub fn new(parameters: Parameters<'_>, gate: Gate, scales: [f32; 3]) -> Result<Option<Self>> {
        let Some(input_weights) = parameters.given(Parameter::InputWeights(gate))? else { return Ok(None) };
        let lstm = parameters.lstm;
        let bias = parameters.needed(Parameter::Bias(gate))?;
        let own_scale = lstm.norm_input_scales[gate as usize];
        let scaled = |weights: Stored, scale: f32| {
            let step = if lstm.rounding == Rounding::Basic { bias.affine.scale } else { weights.affine.scale * scale };
            (weights, Multiplier::new((step / own_scale).into()))
        };
        Ok(Some(Self {
            rounding: lstm.rounding,
            is_wide: parameters.site.x().dtype == DType::I16,
            weights: [
                scaled(input_weights, scales[0]),
                scaled(parameters.needed(Parameter::RecurrentWeights(gate))?, scales[1]),
            ],
            bias,
            peephole: parameters.given(Parameter::Peephole(gate))?.map(|weights| scaled(weights, scales[2])),
            gain: parameters.given(Parameter::Norm(gate))?,
        }))
    }

    pub fn compute(&self, inputs: &[&[u8]], reads: Reads<'_>, sums: &mut [i32]) {
        let [(input_weights, of_input), (recurrent_weights, of_output)] = self.weights;
        let rescaled = |factor: Multiplier, sum: i64| match self.is_wide {
            true => factor.apply_wide(sum),
            false => factor.apply(sum as i32),
        };
        for (unit, sum) in sums.iter_mut().enumerate() {
            let bias = if self.gain.is_some() { 0 } else { self.bias.get(inputs, unit) };
            let fresh = input_weights.dot(inputs, unit, reads.x).wrapping_add(bias);
            let recurrent = recurrent_weights.dot(inputs, unit, reads.output);
            let terms = match self.rounding {
                Rounding::LiteRt => [saturated(rescaled(of_input, fresh)), rescaled(of_output, recurrent)],
                Rounding::Micro => [rescaled(of_input, fresh), rescaled(of_output, recurrent)].map(saturated),
                Rounding::Basic => [with_halves_up(of_input, fresh.wrapping_add(recurrent) as i32), 0],
            };
            *sum = saturated(terms[0].saturating_add(terms[1]));
            if let Some((weights, factor)) = self.peephole {
                let seen = factor.apply(weights.get(inputs, unit) as i32 * reads.cell[unit]);
                *sum = saturated(sum.saturating_add(seen));
            }
        }
        if let Some(gain) = self.gain {
            self.normalize(inputs, gain, sums);
        }
    }

    /// The mean and the normalized values have ten more bits than the sums.
    fn normalize(&self, inputs: &[&[u8]], gain: Stored, sums: &mut [i32]) {
        let count = sums.len() as i64;
        let mean = sums.iter().map(|&sum| i64::from(sum)).sum::<i64>() * 1024 / count;
        let squares: i64 = sums.iter().map(|&sum| i64::from(sum * sum)).sum();
        let variance = ((squares * ((1 << 20) / count) - mean * mean) / (1 << 20)) as i32;
        let least_variance = ((10_000.0 * gain.affine.scale) as i32).max(1);
        let inverse_deviation = Multiplier::inverse_sqrt(if variance < 1 { least_variance } else { variance });
        let to_gate = Multiplier::new(gain.affine.scale.into()).shifted(12);
        for (unit, sum) in sums.iter_mut().enumerate() {
            let normal = inverse_deviation.apply(1024 * *sum - mean as i32);
            let gained = normal.wrapping_mul(gain.get(inputs, unit) as i32);
            let shifted = i64::from(gained.wrapping_add(self.bias.get(inputs, unit) as i32));
            let rounded = (shifted + if shifted > 0 { 512 } else { -512 }) / 1024;
            *sum = saturated(to_gate.apply(rounded as i32));
        }
    }
}
