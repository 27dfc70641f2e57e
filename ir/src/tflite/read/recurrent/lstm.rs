//! The three LSTM builtins, and their cell on float activations.

use super::scan::{Cell, Scan, once};
use super::{bind_both, both_ways, integer_lstm};
use crate::lstm::{Gate, Lstm, Parameter};
use crate::op::{Binary, Reduction, Unary};
use crate::tflite::read::options::required;
use crate::tflite::read::subgraph::{Operator, SubgraphReader};
use crate::tflite::schema::{ActivationFunctionType, LSTMKernelType};
use crate::{DType, Op, Result, Tensor, ValueId, invalid};

/// A bidirectional operator has these operands for each pass, then the states of both, then its second input.
const PASS_PARAMETERS: usize = 17;
const PASS_STATES: usize = 35;
const SECOND_INPUT: usize = 39;
const NORM_EPSILON: f64 = 1e-8;

/// The options that the three builtins share.
#[derive(Clone, Copy)]
pub(super) struct Options {
    pub activation: ActivationFunctionType,
    pub cell_clip: f32,
    pub projection_clip: f32,
    asymmetric: bool,
}

macro_rules! options {
    ($table:expr) => {
        Options {
            activation: $table.fused_activation_function(),
            cell_clip: $table.cell_clip(),
            projection_clip: $table.proj_clip(),
            asymmetric: $table.asymmetric_quantize_inputs(),
        }
    };
}

fn is_float(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<bool> {
    let x = reader.operand(operator, 0)?;
    Ok(reader.graph[x].ty.dtype == DType::F32)
}

pub(super) fn single(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<()> {
    let table = required(operator.table.builtin_options_as_lstmoptions())?;
    let options = options!(table);
    if table.kernel_type() == LSTMKernelType::BASIC {
        return basic(reader, operator);
    }
    let output = match is_float(reader, operator)? {
        true => once(reader, operator, &FloatLstm { operator, options, pass: None })?,
        false => integer_lstm::single(reader, operator, options)?,
    };
    reader.bind(&operator.outputs, &[output])
}

pub(super) fn sequence(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<()> {
    let table = required(operator.table.builtin_options_as_unidirectional_sequence_lstmoptions())?;
    let options = options!(table);
    let x = reader.operand(operator, 0)?;
    let cell = FloatLstm { operator, options, pass: None };
    let outputs = match is_float(reader, operator)? {
        true => Scan::forward(vec![x], table.time_major()).run(reader, operator, &cell)?,
        false => integer_lstm::sequence(reader, operator, options, x, table.time_major())?,
    };
    reader.bind(&operator.outputs, &[outputs])
}

pub(super) fn bidirectional(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<()> {
    let table = required(operator.table.builtin_options_as_bidirectional_sequence_lstmoptions())?;
    let options = options!(table);
    let (x, second) = (reader.operand(operator, 0)?, reader.optional(operator, SECOND_INPUT)?);
    let scans = both_ways(x, second, operator.has(second_weights(0, Gate::Forget)), table.time_major());
    let run = |pass: usize| scans[pass].run(reader, operator, &FloatLstm { operator, options, pass: Some(pass) });
    let [forward, backward] = [0, 1].map(run);
    bind_both(reader, operator, &[forward?, backward?], table.merge_outputs())
}

/// The place of a gate's weights for a bidirectional operator's second input.
fn second_weights(pass: usize, gate: Gate) -> usize {
    SECOND_INPUT + 1 + 4 * pass + gate as usize
}

/// The basic kernel takes `(x, output, weights, bias, cell)`. Its first two results also overwrite those states, and
/// the others are scratch memory.
fn basic(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<()> {
    let operands = reader.values(&operator.inputs)?.try_into().map_err(|_| invalid!("expected five operands"))?;
    let results = match is_float(reader, operator)? {
        true => basic_float(reader, operands)?,
        false => integer_lstm::basic(reader, operands)?,
    };
    reader.bind(&[operator.output(0)?, operator.output(1)?], &results)?;
    reader.overwrite(operator.input(1)?, results[0])?;
    reader.overwrite(operator.input(4)?, results[1])
}

/// The order of the gates in the basic kernel's one matrix.
pub(super) const BASIC_GATES: [Gate; 4] = [Gate::Input, Gate::Cell, Gate::Forget, Gate::Output];

fn basic_float(reader: &mut SubgraphReader<'_, '_>, operands: [ValueId; 5]) -> Result<[ValueId; 2]> {
    let [x, output, weights, bias, cell] = operands;
    let joined = reader.step(Op::Concat { axis: 1 }, &[x, output])?;
    let sums = reader.dense(joined, weights, Some(bias), false)?;
    let mut gates = [sums; 4];
    for (gate, sum) in BASIC_GATES.into_iter().zip(reader.node(Op::Split { axis: 1, count: 4 }, &[sums], Vec::new())?) {
        gates[gate as usize] = reader.step(if gate == Gate::Cell { Unary::Tanh } else { Unary::Logistic }, &[sum])?;
    }
    let [input_gate, forget_gate, candidate, output_gate] = gates;
    let terms = [reader.step(Binary::Mul, &[input_gate, candidate])?, reader.step(Binary::Mul, &[forget_gate, cell])?];
    let cell = reader.sum(&terms)?;
    let squashed = reader.step(Unary::Tanh, &[cell])?;
    Ok([reader.step(Binary::Mul, &[output_gate, squashed])?, cell])
}

/// Its weights are floats or 8-bit.
struct FloatLstm<'o> {
    operator: &'o Operator<'o>,
    options: Options,
    /// 0 or 1, in a bidirectional operator.
    pass: Option<usize>,
}

impl FloatLstm<'_> {
    fn place(&self, parameter: Parameter) -> usize {
        parameter.place() + PASS_PARAMETERS * self.pass.unwrap_or(0)
    }

    fn needed(&self, reader: &mut SubgraphReader<'_, '_>, parameter: Parameter) -> Result<ValueId> {
        self.given(reader, parameter)?.ok_or_else(|| invalid!("{parameter:?} is missing"))
    }

    fn given(&self, reader: &mut SubgraphReader<'_, '_>, parameter: Parameter) -> Result<Option<ValueId>> {
        match parameter {
            Parameter::Peephole(Gate::Cell) => Ok(None),
            Parameter::Norm(_) if self.pass.is_some() => Ok(None),
            _ => reader.optional(self.operator, self.place(parameter)),
        }
    }

    fn gate(
        &self,
        reader: &mut SubgraphReader<'_, '_>,
        gate: Gate,
        rows: &[ValueId],
        [output, cell]: [ValueId; 2],
    ) -> Result<ValueId> {
        let asymmetric = self.options.asymmetric;
        let weights = self.needed(reader, Parameter::InputWeights(gate))?;
        let recurrent = self.needed(reader, Parameter::RecurrentWeights(gate))?;
        let bias = self.needed(reader, Parameter::Bias(gate))?;
        let gain = self.given(reader, Parameter::Norm(gate))?;

        let mut terms = vec![reader.dense(rows[0], weights, gain.is_none().then_some(bias), asymmetric)?];
        if let (Some(&second), Some(pass)) = (rows.get(1), self.pass) {
            let weights = reader.operand(self.operator, second_weights(pass, gate))?;
            terms.push(reader.dense(second, weights, None, asymmetric)?);
        }
        let is_diagonal = reader.graph[recurrent].ty.rank() == 1;
        terms.push(match is_diagonal {
            true => weighted(reader, output, recurrent)?,
            false => reader.dense(output, recurrent, None, asymmetric)?,
        });
        if let Some(peephole) = self.given(reader, Parameter::Peephole(gate))? {
            terms.push(weighted(reader, cell, peephole)?);
        }
        let mut sum = reader.sum(&terms)?;
        if let Some(gain) = gain {
            let normal = normalized(reader, sum)?;
            let gained = weighted(reader, normal, gain)?;
            sum = reader.sum(&[gained, bias])?;
        }
        match gate {
            Gate::Cell => reader.activated(sum, self.options.activation),
            _ => reader.step(Unary::Logistic, &[sum]),
        }
    }

    fn projected(&self, reader: &mut SubgraphReader<'_, '_>, hidden: ValueId) -> Result<ValueId> {
        let Some(weights) = self.given(reader, Parameter::Projection)? else { return Ok(hidden) };
        let bias = self.given(reader, Parameter::ProjectionBias)?;
        let output = reader.dense(hidden, weights, bias, self.options.asymmetric)?;
        clipped(reader, output, self.options.projection_clip)
    }
}

impl Cell for FloatLstm<'_> {
    fn states(&self) -> Vec<[usize; 2]> {
        let [output, cell] =
            self.pass.map_or(Lstm::STATE_PLACES, |pass| [0, 1].map(|own| PASS_STATES + 2 * pass + own));
        let sized_by = [Parameter::RecurrentWeights(Gate::Output), Parameter::Bias(Gate::Output)];
        vec![[output, self.place(sized_by[0])], [cell, self.place(sized_by[1])]]
    }

    fn step(&self, reader: &mut SubgraphReader<'_, '_>, rows: &[ValueId], states: &[ValueId]) -> Result<Vec<ValueId>> {
        let before @ [output, cell] = [states[0], states[1]];
        let forget_gate = self.gate(reader, Gate::Forget, rows, before)?;
        let input_gate = if self.operator.has(self.place(Parameter::InputWeights(Gate::Input))) {
            self.gate(reader, Gate::Input, rows, before)?
        } else {
            let one = reader.graph.add_constant(Tensor::scalar(1f32));
            reader.step(Binary::Sub, &[one, forget_gate])?
        };
        let candidate = self.gate(reader, Gate::Cell, rows, before)?;
        let kept = reader.step(Binary::Mul, &[forget_gate, cell])?;
        let admitted = reader.step(Binary::Mul, &[input_gate, candidate])?;
        let cell = reader.sum(&[kept, admitted])?;
        let cell = clipped(reader, cell, self.options.cell_clip)?;

        let output_gate = self.gate(reader, Gate::Output, rows, [output, cell])?;
        let squashed = reader.activated(cell, self.options.activation)?;
        let hidden = reader.step(Binary::Mul, &[output_gate, squashed])?;
        Ok(vec![self.projected(reader, hidden)?, cell])
    }
}

fn weighted(reader: &mut SubgraphReader<'_, '_>, x: ValueId, weights: ValueId) -> Result<ValueId> {
    let weights = reader.real(weights)?;
    reader.step(Binary::Mul, &[x, weights])
}

fn clipped(reader: &mut SubgraphReader<'_, '_>, x: ValueId, clip: f32) -> Result<ValueId> {
    if clip > 0.0 { reader.clamped(x, [-clip, clip].map(f64::from)) } else { Ok(x) }
}

/// Each row with a mean of 0 and a variance of 1.
fn normalized(reader: &mut SubgraphReader<'_, '_>, x: ValueId) -> Result<ValueId> {
    let mean_of_rows = Op::Reduce { kind: Reduction::Mean, axes: vec![1], keep_dims: true };
    let mean = reader.step(mean_of_rows.clone(), &[x])?;
    let centred = reader.step(Binary::Sub, &[x, mean])?;
    let squares = reader.step(Binary::Mul, &[centred, centred])?;
    let variance = reader.step(mean_of_rows, &[squares])?;
    let positive = reader.with_number(Binary::Add, variance, NORM_EPSILON)?;
    let factor = reader.step(Unary::Rsqrt, &[positive])?;
    reader.step(Binary::Mul, &[centred, factor])
}
