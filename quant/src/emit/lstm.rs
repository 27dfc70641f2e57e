//! The fused LSTM on integers. Each matrix has one scale, and the gates and the cell have 16 bits.

use xconv_ir::lstm::{Gate, Lstm, Parameter, Rounding};
use xconv_ir::{DType, Node, Op, Quantization, ValueId};

use super::Emitter;
use super::values::Values;
use crate::format::{Format, Range};
use crate::report::NoteKind;
use crate::scaling::constant;
use crate::weights::{Formats, Stored, bias_levels, fit_accumulator};

/// How far past the samples' largest cell its range reaches at least. 16 bits have that to spare.
const CELL_HEADROOM: f32 = 2.0;
const SUMS: Format = Format { dtype: DType::I16, scale: Lstm::GATE_SCALE, zero_point: 0 };

const STATE_NOTE: &str = "the fused LSTM keeps its state from one call to the next, unlike the source. Reset it before \
     each sequence, with interpreter.Reset() in TFLite Micro or reset_all_variables() in LiteRT";

impl Emitter<'_> {
    /// `formats` are those of the input and of the output.
    pub(super) fn lstm(&mut self, node: &Node, lstm: &Lstm, formats: Formats) {
        let graph = self.facts.graph;
        let Formats { input, result: output } = formats;
        let cell = cell_format(self.facts.observed(node.outputs[1]));
        let forms = [input, output, cell];
        let fetch = |(&id, format)| self.values.fetch(id, Some(format), &node.location);
        let mut inputs: Vec<ValueId> = node.inputs.iter().zip(forms).map(fetch).collect();

        let operand = |parameter| node.inputs[lstm.position(parameter).expect("a float LSTM is a plain one")];
        let bias = |gate| constant(graph, operand(Parameter::Bias(gate))).unwrap_or_default();
        let mut matrix = |parameter, input, bias| {
            let weights = graph[operand(parameter)].constant.as_ref().expect("its weights were found as constants");
            stored(&mut self.values, weights.shape(), weights.values().unwrap_or_default(), input, bias)
        };
        let input_weights = Gate::ALL.map(|gate| matrix(Parameter::InputWeights(gate), input, bias(gate)));
        let recurrent_weights = Gate::ALL.map(|gate| matrix(Parameter::RecurrentWeights(gate), output, &[]));
        inputs.extend(input_weights.iter().chain(&recurrent_weights).map(|&(id, _)| id));
        for (gate, (_, scale)) in Gate::ALL.into_iter().zip(input_weights) {
            let step = scale * input.scale;
            let tensor = bias_levels(bias(gate), &vec![step; bias(gate).len()], input.dtype);
            inputs.push(self.values.store(Stored { tensor, quantization: Quantization::per_tensor(step, 0) }));
        }

        let define = |(&id, format)| self.values.define(id, Some(format));
        let outputs = node.outputs.iter().zip([output, cell]).map(define).collect();
        let lstm = Lstm { hidden: Some(output.quantization()), rounding: Rounding::Micro, ..lstm.clone() };
        let location = node.location.clone();
        self.push(node, Node { op: Op::Lstm(lstm.into()), inputs, outputs, regions: Vec::new(), location });
    }

    pub(super) fn note_state(&mut self, node: &Node) {
        if let Op::Lstm(_) = node.op {
            self.values.notes.add(NoteKind::State, STATE_NOTE, &node.location);
        }
    }
}

/// The kernels take only powers of two. Without samples, it is the widest.
fn cell_format(observed: Option<Range>) -> Format {
    let exponents = Lstm::CELL_EXPONENTS;
    let needed = observed.map_or(f32::INFINITY, |range| CELL_HEADROOM * range.magnitude() / 32768.0);
    let exponent = (needed.log2().ceil() as i32).clamp(*exponents.start(), *exponents.end());
    Format { dtype: DType::I16, scale: 2f32.powi(exponent), zero_point: 0 }
}

/// A matrix that multiplies values of the format `input`, and its scale.
fn stored(values: &mut Values<'_>, shape: &[usize], weights: &[f32], input: Format, bias: &[f32]) -> (ValueId, f32) {
    let magnitude = Range::of(weights).magnitude();
    let mut scales = [magnitude / 127.0];
    let largest_bias = [Range::of(bias).magnitude()];
    fit_accumulator(&mut scales, &[magnitude], shape[1], Some(&largest_bias), Formats { input, result: SUMS });
    let format = Format { dtype: DType::I8, scale: scales[0], zero_point: 0 };
    (values.store_rounded(format, shape, weights), format.scale)
}
