//! The fused LSTM on integers: 8-bit weights, 8- or 16-bit inputs and outputs, and 16-bit gates and cells.

mod gate;
mod short;

use std::iter::zip;

use xconv_ir::lstm::{Gate, Lstm, Parameter, Rounding};
use xconv_ir::{DType, Result, require};

use self::gate::{Parameters, Reads, Stored, Sums};
use self::short::{ONE, saturated, times};
use super::fixed::shift_right;
use super::table::{Function, sigmoid_of_int16};
use super::{Affine, Multiplier};
use crate::reference::lstm::Sizes;
use crate::reference::site::{Prepared, Site, general, scratch_size, take_scratch, view_mut};

/// The basic kernel takes its input and output as Q0.7 and its cell as Q4.11, whatever they state.
const BASIC_BYTES: Affine = Affine { scale: 1.0 / 128.0, zero_point: 128, low: 0, high: 255 };
const BASIC_CELL_EXPONENT: i32 = -11;

/// What a kernel does between the gates' sums and the output. Gates are Q0.15.
struct Arithmetic {
    logistic: Function,
    gate_tanh: Function,
    cell_tanh: Function,
    /// The next cell, from the forget gate, the cell, the input gate and the candidate.
    update: Box<dyn Fn([i32; 4]) -> i32 + Send + Sync>,
    /// Steps of the output, from its gate and the cell's tanh.
    gated: Box<dyn Fn(i32, i32) -> i32 + Send + Sync>,
}

impl Arithmetic {
    /// The cell's scale is `2^exponent`.
    fn new(rounding: Rounding, exponent: i32, hidden_scale: f32) -> Self {
        let to_hidden = 2f64.powi(-30) / f64::from(hidden_scale);
        let gated = |factor: Multiplier| Box::new(move |gate: i32, squashed: i32| factor.apply(gate * squashed));
        let litert = Self {
            logistic: Box::new(short::logistic),
            gate_tanh: Box::new(|sum| short::tanh(sum, 3)),
            cell_tanh: Box::new(move |cell| short::tanh(cell, 15 + exponent)),
            update: Box::new(move |[forget, cell, input, candidate]| {
                shift_right(forget * cell, 15) + shift_right(input * candidate, 30 + exponent)
            }),
            gated: gated(Multiplier::new(f64::from(to_hidden as f32))),
        };
        match rounding {
            Rounding::LiteRt => litert,
            Rounding::Micro => {
                let [kept, admitted] = [-15, -30 - exponent].map(|power| Multiplier::new(2f64.powi(power)));
                Self {
                    logistic: sigmoid_of_int16(Lstm::GATE_SCALE, false),
                    gate_tanh: sigmoid_of_int16(Lstm::GATE_SCALE, true),
                    cell_tanh: sigmoid_of_int16(2f32.powi(exponent), true),
                    update: Box::new(move |[forget, cell, input, candidate]| {
                        kept.apply(forget * cell) + admitted.apply(input * candidate)
                    }),
                    gated: gated(Multiplier::new(to_hidden)),
                }
            }
            Rounding::Basic => Self {
                cell_tanh: Box::new(|cell| short::tanh(saturated(2 * cell), 3)),
                update: Box::new(|[forget, cell, input, candidate]| {
                    times(forget, cell) + shift_right(times(input, candidate), 4)
                }),
                gated: Box::new(|gate, squashed| shift_right(times(gate, squashed), 8)),
                ..litert
            },
        }
    }
}

struct Projection {
    weights: Stored,
    bias: Option<Stored>,
    factor: Multiplier,
    /// The largest magnitude of a stored value, zero point and all.
    clip: i32,
}

struct Layer {
    sizes: Sizes,
    /// The input, the first output and the first cell.
    operands: [Stored; 3],
    hidden: Affine,
    gates: Vec<Option<Sums>>,
    arithmetic: Arithmetic,
    cell_clip: i32,
    projection: Option<Projection>,
}

/// The values of one sequence, in steps from their zero points.
struct State<'s> {
    x: &'s mut [i32],
    output: &'s mut [i32],
    cell: &'s mut [i32],
    gates: [&'s mut [i32]; 4],
}

pub(in crate::reference) fn prepare(site: &Site<'_>, lstm: &Lstm) -> Prepared {
    let layer = Layer::new(site, lstm)?;
    let sizes @ Sizes { features, outputs, cells, .. } = layer.sizes;
    let lengths = [features, outputs, cells, cells, cells, cells, cells];
    let is_wide = site.x().dtype == DType::I16;
    general(lengths.map(scratch_size::<i32>).iter().sum(), move |mut buffers| {
        let [x, output, cell, gates @ ..] = lengths.map(|length| take_scratch::<i32>(&mut buffers.scratch, length));
        let mut state = State { x, output, cell, gates };
        let [input, first_output, first_cell] = layer.operands;
        let load = |operand: Stored, row: usize, steps: &mut [i32]| {
            for (index, steps) in zip(row * steps.len().., steps) {
                *steps = operand.affine.centred(operand.get(buffers.inputs, index) as i32);
            }
        };
        for sequence in 0..sizes.batch {
            load(first_output, sequence, state.output);
            load(first_cell, sequence, state.cell);
            for row in sizes.rows(sequence) {
                load(input, row, state.x);
                layer.step(buffers.inputs, &mut state);
                let levels = state.output.iter().map(|&steps| first_output.affine.store(steps));
                store(levels, buffers.outputs[0], row * outputs, is_wide);
                store(state.cell.iter().copied(), buffers.outputs[1], row * cells, true);
            }
        }
        Ok(())
    })
}

fn store(levels: impl Iterator<Item = i32>, bytes: &mut [u8], start: usize, is_wide: bool) {
    match is_wide {
        true => zip(&mut view_mut::<i16>(bytes)[start..], levels).for_each(|(out, level)| *out = level as i16),
        false => zip(&mut bytes[start..], levels).for_each(|(out, level)| *out = level as u8),
    }
}

/// A clip in whole steps. None is as good as one that no value reaches.
fn clip_steps(clip: f32, affine: Affine) -> i32 {
    Some(((clip / affine.scale) as i32).min(affine.high)).filter(|&steps| steps > 0).unwrap_or(i32::MAX)
}

impl Layer {
    fn new(site: &Site<'_>, lstm: &Lstm) -> Result<Self> {
        let dtypes: &[DType] = match lstm.rounding {
            Rounding::LiteRt => &[DType::I8],
            Rounding::Micro if lstm.is_plain() => &[DType::I8, DType::I16],
            Rounding::Micro => &[],
            Rounding::Basic => &[DType::U8],
        };
        if !dtypes.contains(&site.x().dtype) || site.outputs[1].dtype != DType::I16 {
            return Err(site.no_kernel());
        }
        let mut x = Stored::at(site, 0)?;
        let mut output = Stored::at(site, Lstm::STATES[0])?;
        let mut cell = Stored::at(site, Lstm::STATES[1])?;
        cell.affine.zero_point = 0;
        let power = cell.affine.scale.log2();
        let exponent = power.round() as i32;
        let is_power = (power - power.round()).abs() < 1e-3 && Lstm::CELL_EXPONENTS.contains(&exponent);
        require!(is_power, "the scale of an LSTM's cell must be a power of two from 2^-15 to 2^-9");
        if lstm.rounding == Rounding::Basic {
            require!(exponent == BASIC_CELL_EXPONENT, "the scale of a basic LSTM's cell must be 2^-11");
            (x.affine, output.affine) = (BASIC_BYTES, BASIC_BYTES);
        }
        let stated = lstm.hidden.as_ref().filter(|_| lstm.rounding == Rounding::LiteRt);
        let hidden = stated.map_or(output.affine, |levels| Affine {
            scale: levels.scales[0],
            zero_point: levels.zero_points.first().map_or(0, |&point| point as i8).into(),
            ..output.affine
        });

        let parameters = Parameters { site, lstm };
        let scales = [x.affine.scale, output.affine.scale, 2f32.powi(exponent)];
        let bias = parameters.given(Parameter::ProjectionBias)?;
        let projection = parameters.given(Parameter::Projection)?.map(|weights| Projection {
            weights,
            bias,
            factor: Multiplier::new((weights.affine.scale * hidden.scale / output.affine.scale).into()),
            clip: clip_steps(lstm.projection_clip, output.affine),
        });
        Ok(Self {
            sizes: Sizes::new(site, lstm),
            operands: [x, output, cell],
            hidden,
            gates: Gate::ALL.into_iter().map(|gate| Sums::new(parameters, gate, scales)).collect::<Result<_>>()?,
            arithmetic: Arithmetic::new(lstm.rounding, exponent, hidden.scale),
            cell_clip: clip_steps(lstm.cell_clip, cell.affine),
            projection,
        })
    }

    fn gate(&self, gate: Gate, inputs: &[&[u8]], state: &mut State<'_>) {
        let Some(sums) = &self.gates[gate as usize] else { return };
        let values = &mut *state.gates[gate as usize];
        sums.compute(inputs, Reads { x: state.x, output: state.output, cell: state.cell }, values);
        let function = if gate == Gate::Cell { &self.arithmetic.gate_tanh } else { &self.arithmetic.logistic };
        values.iter_mut().for_each(|value| *value = function(*value));
    }

    fn step(&self, inputs: &[&[u8]], state: &mut State<'_>) {
        let Arithmetic { cell_tanh, update, gated, .. } = &self.arithmetic;
        [Gate::Input, Gate::Forget, Gate::Cell].into_iter().for_each(|gate| self.gate(gate, inputs, state));
        let [input_gate, forget_gate, candidate, _] = &state.gates;
        let is_coupled = self.gates[Gate::Input as usize].is_none();
        for (unit, cell) in state.cell.iter_mut().enumerate() {
            let admits = if is_coupled { ONE - forget_gate[unit] } else { input_gate[unit] };
            let updated = saturated(update([forget_gate[unit], *cell, admits, candidate[unit]]));
            *cell = updated.clamp(-self.cell_clip, self.cell_clip);
        }

        // A peephole of the output gate sees the new cell.
        self.gate(Gate::Output, inputs, state);
        let hidden = &mut *state.gates[Gate::Output as usize];
        zip(&mut *hidden, &*state.cell).for_each(|(gate, &cell)| *gate = gated(*gate, cell_tanh(cell)));
        let output = self.operands[1].affine;
        let Some(Projection { weights, bias, factor, clip }) = self.projection else {
            zip(&mut *state.output, hidden).for_each(|(out, steps)| *out = output.centred(self.hidden.store(*steps)));
            return;
        };
        // Before a projection, LiteRT stores the values with the opposite zero point.
        let mirrored = Affine { zero_point: -self.hidden.zero_point, ..self.hidden };
        hidden.iter_mut().for_each(|steps| *steps = mirrored.centred(mirrored.store(*steps)));
        for (unit, out) in state.output.iter_mut().enumerate() {
            let sum = weights.dot(inputs, unit, hidden).wrapping_add(bias.map_or(0, |bias| bias.get(inputs, unit)));
            *out = output.centred(output.store(factor.apply(sum as i32)).clamp(-clip, clip));
        }
    }
}
