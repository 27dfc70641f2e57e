//! The fused LSTM on floats, in the plain form that the converter calibrates. A file's is read as ordinary operators.

use std::iter::zip;

use xconv_ir::DType;
use xconv_ir::lstm::{Gate, Lstm, Parameter};

use super::site::{Prepared, Site, general, scratch_size, take_scratch, view, view_mut};

/// The sizes of a call, and where a step lies in the input and in the results.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub batch: usize,
    pub steps: usize,
    pub features: usize,
    pub outputs: usize,
    pub cells: usize,
    time_major: bool,
}

impl Sizes {
    pub fn new(site: &Site<'_>, lstm: &Lstm) -> Self {
        let (x, axis) = (site.x(), lstm.time_axis());
        Self {
            batch: x.shape[1 - axis],
            steps: x.shape[axis],
            features: x.depth(),
            outputs: site.outputs[0].depth(),
            cells: site.outputs[1].depth(),
            time_major: lstm.time_major,
        }
    }

    /// The rows of one sequence of the batch, in their order.
    pub fn rows(self, sequence: usize) -> impl Iterator<Item = usize> {
        let row = move |step| if self.time_major { step * self.batch + sequence } else { sequence * self.steps + step };
        (0..self.steps).map(row)
    }
}

fn logistic(x: f32) -> f32 {
    1.0 / (1.0 + libm::expf(-x))
}

fn dot(weights: &[f32], unit: usize, x: &[f32]) -> f32 {
    zip(&weights[unit * x.len()..], x).map(|(weight, x)| weight * x).sum()
}

pub(super) fn float(site: &Site<'_>, lstm: &Lstm) -> Prepared {
    if !lstm.is_plain() || site.inputs.iter().any(|operand| operand.dtype != DType::F32) {
        return Err(site.no_kernel());
    }
    let sizes @ Sizes { features, cells: units, .. } = Sizes::new(site, lstm);
    let clip = if lstm.cell_clip > 0.0 { lstm.cell_clip } else { f32::INFINITY };
    let positions = Gate::ALL.map(|gate| {
        let parameters = [Parameter::InputWeights(gate), Parameter::RecurrentWeights(gate), Parameter::Bias(gate)];
        parameters.map(|parameter| lstm.position(parameter).expect("a plain LSTM has them all"))
    });
    general(2 * scratch_size::<f32>(units), move |mut buffers| {
        let [output, cell] = [(); 2].map(|()| take_scratch::<f32>(&mut buffers.scratch, units));
        let operand = |position: usize| view::<f32>(buffers.inputs[position]);
        let gates = positions.map(|own| own.map(operand));
        for sequence in 0..sizes.batch {
            output.copy_from_slice(&operand(Lstm::STATES[0])[sequence * units..][..units]);
            cell.copy_from_slice(&operand(Lstm::STATES[1])[sequence * units..][..units]);
            for row in sizes.rows(sequence) {
                let x = &operand(0)[row * features..][..features];
                let next = &mut view_mut::<f32>(buffers.outputs[0])[row * units..][..units];
                for (unit, (next, cell)) in zip(&mut *next, &mut *cell).enumerate() {
                    let sum = |[weights, recurrent, bias]: [&[f32]; 3]| {
                        bias[unit] + dot(weights, unit, x) + dot(recurrent, unit, output)
                    };
                    let [input_gate, forget_gate, candidate, output_gate] = gates.map(sum);
                    let updated = logistic(forget_gate) * *cell + logistic(input_gate) * libm::tanhf(candidate);
                    *cell = updated.clamp(-clip, clip);
                    *next = logistic(output_gate) * libm::tanhf(*cell);
                }
                output.copy_from_slice(next);
                view_mut::<f32>(buffers.outputs[1])[row * units..][..units].copy_from_slice(cell);
            }
        }
        Ok(())
    })
}
