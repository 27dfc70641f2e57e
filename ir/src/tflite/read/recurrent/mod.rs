//! The fused recurrent operators.
//!
//! With float activations each is read as ordinary operators, which have SIMD kernels and can be quantized. An integer
//! LSTM has an arithmetic of its own, and stays one operator.

mod integer_lstm;
mod lstm;
mod rnn;
mod scan;
mod svdf;

use self::scan::Scan;
use super::subgraph::{Operator, SubgraphReader};
use crate::op::{Activation, Binary, Unary};
use crate::tflite::schema::ActivationFunctionType;
use crate::tflite::{ABSENT, Builtin};
use crate::{Op, Result, ValueId};

type Rule = fn(&mut SubgraphReader<'_, '_>, &Operator<'_>) -> Result<()>;

pub(super) fn rule(builtin: Builtin) -> Option<Rule> {
    Some(match builtin {
        Builtin::LSTM => lstm::single,
        Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM => lstm::sequence,
        Builtin::BIDIRECTIONAL_SEQUENCE_LSTM => lstm::bidirectional,
        Builtin::RNN => rnn::single,
        Builtin::UNIDIRECTIONAL_SEQUENCE_RNN => rnn::sequence,
        Builtin::BIDIRECTIONAL_SEQUENCE_RNN => rnn::bidirectional,
        Builtin::SVDF => svdf::read,
        _ => return None,
    })
}

impl Operator<'_> {
    fn has(&self, place: usize) -> bool {
        self.inputs.get(place).is_some_and(|&index| index != ABSENT)
    }
}

impl SubgraphReader<'_, '_> {
    fn optional(&mut self, operator: &Operator<'_>, place: usize) -> Result<Option<ValueId>> {
        operator.has(place).then(|| self.operand(operator, place)).transpose()
    }

    /// `x · weightsᵀ + bias`. With 8-bit weights, each row of `x` is rounded as it comes.
    fn dense(&mut self, x: ValueId, weights: ValueId, bias: Option<ValueId>, asymmetric: bool) -> Result<ValueId> {
        let op = Op::FullyConnected { activation: Activation::None, keep_dims: false, asymmetric_inputs: asymmetric };
        let weights = self.signed_weights(weights)?;
        self.step(op, &[x, weights].into_iter().chain(bias).collect::<Vec<_>>())
    }

    /// Weights as floats.
    fn real(&mut self, weights: ValueId) -> Result<ValueId> {
        let weights = self.signed_weights(weights)?;
        if self.graph[weights].ty.quantization.is_some() { self.step(Op::Dequantize, &[weights]) } else { Ok(weights) }
    }

    fn sum(&mut self, terms: &[ValueId]) -> Result<ValueId> {
        terms[1..].iter().try_fold(terms[0], |sum, &term| self.step(Binary::Add, &[sum, term]))
    }

    fn activated(&mut self, x: ValueId, function: ActivationFunctionType) -> Result<ValueId> {
        let kind = match function {
            ActivationFunctionType::TANH => Some(Unary::Tanh),
            clamp => Activation::try_from(clamp)?.unfused(),
        };
        kind.map_or(Ok(x), |kind| self.step(kind, &[x]))
    }
}

/// What the forward and the backward pass of a bidirectional operator read.
///
/// Where the second input has weights of its own, both passes read both. Otherwise it is the backward pass's input.
fn both_ways(x: ValueId, second: Option<ValueId>, has_second_weights: bool, time_major: bool) -> [Scan; 2] {
    let sequences = match second {
        Some(second) if has_second_weights => [vec![x, second], vec![x, second]],
        _ => [vec![x], vec![second.unwrap_or(x)]],
    };
    let [forward, backward] = sequences.map(|sequences| Scan::forward(sequences, time_major));
    [forward, Scan { is_reversed: true, ..backward }]
}

/// Binds the results of the two passes, side by side if they are `merged`.
fn bind_both(
    reader: &mut SubgraphReader<'_, '_>,
    operator: &Operator<'_>,
    passes: &[ValueId],
    merged: bool,
) -> Result<()> {
    let results = if merged { vec![reader.step(Op::Concat { axis: 2 }, passes)?] } else { passes.to_vec() };
    reader.bind(&operator.outputs, &results)
}
