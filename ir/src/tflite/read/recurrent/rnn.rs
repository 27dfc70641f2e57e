//! The plain recurrent layer: `state = activation(x · weightsᵀ + bias + state · recurrentᵀ)`.

use super::scan::{Cell, Scan, once};
use super::{bind_both, both_ways};
use crate::tflite::read::options::required;
use crate::tflite::read::subgraph::{Operator, SubgraphReader};
use crate::tflite::schema::ActivationFunctionType;
use crate::{Result, ValueId};

/// The place of a bidirectional operator's second input. The weights of each pass for it follow.
const SECOND_INPUT: usize = 9;

struct Rnn<'o> {
    operator: &'o Operator<'o>,
    /// 0, or 1 for the backward pass.
    pass: usize,
    activation: ActivationFunctionType,
    asymmetric: bool,
}

impl Rnn<'_> {
    /// Those of the input's weights, the recurrent weights, the bias and the state.
    fn places(&self) -> [usize; 4] {
        [1, 2, 3, 4].map(|place| place + 4 * self.pass)
    }
}

impl Cell for Rnn<'_> {
    fn states(&self) -> Vec<[usize; 2]> {
        let [_, recurrent, _, state] = self.places();
        vec![[state, recurrent]]
    }

    fn step(&self, reader: &mut SubgraphReader<'_, '_>, rows: &[ValueId], states: &[ValueId]) -> Result<Vec<ValueId>> {
        let [weights, recurrent, bias, _] = self.places().map(|place| reader.operand(self.operator, place));
        let mut terms = vec![reader.dense(rows[0], weights?, Some(bias?), self.asymmetric)?];
        if let Some(&second) = rows.get(1) {
            let weights = reader.operand(self.operator, SECOND_INPUT + 1 + self.pass)?;
            terms.push(reader.dense(second, weights, None, self.asymmetric)?);
        }
        terms.push(reader.dense(states[0], recurrent?, None, self.asymmetric)?);
        let sum = reader.sum(&terms)?;
        Ok(vec![reader.activated(sum, self.activation)?])
    }
}

pub(super) fn single(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<()> {
    let table = required(operator.table.builtin_options_as_rnnoptions())?;
    let (activation, asymmetric) = (table.fused_activation_function(), table.asymmetric_quantize_inputs());
    let output = once(reader, operator, &Rnn { operator, pass: 0, activation, asymmetric })?;
    reader.bind(&operator.outputs, &[output])
}

pub(super) fn sequence(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<()> {
    let table = required(operator.table.builtin_options_as_sequence_rnnoptions())?;
    let (activation, asymmetric) = (table.fused_activation_function(), table.asymmetric_quantize_inputs());
    let scan = Scan::forward(vec![reader.operand(operator, 0)?], table.time_major());
    let outputs = scan.run(reader, operator, &Rnn { operator, pass: 0, activation, asymmetric })?;
    reader.bind(&operator.outputs, &[outputs])
}

pub(super) fn bidirectional(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<()> {
    let table = required(operator.table.builtin_options_as_bidirectional_sequence_rnnoptions())?;
    let (activation, asymmetric) = (table.fused_activation_function(), table.asymmetric_quantize_inputs());
    let (x, second) = (reader.operand(operator, 0)?, reader.optional(operator, SECOND_INPUT)?);
    // With the batch first, LiteRT's backward pass reads the first input even where the second is meant for it.
    let second = second.filter(|_| table.time_major() || operator.has(SECOND_INPUT + 1));
    let scans = both_ways(x, second, operator.has(SECOND_INPUT + 1), table.time_major());
    let run = |pass: usize| scans[pass].run(reader, operator, &Rnn { operator, pass, activation, asymmetric });
    let [forward, backward] = [0, 1].map(run);
    bind_both(reader, operator, &[forward?, backward?], table.merge_outputs())
}
