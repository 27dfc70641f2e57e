//! `RNN`, `GRU` and `LSTM`. The inputs of all steps are multiplied at once, and a loop does the rest.

use xconv_ir::op::Comparison;
use xconv_ir::{DType, Op, Result, ValueId, invalid, require};

use super::control::{Scan, reversed_if};
use super::elementwise::activation;
use super::operands::{biased, clamp, on_axis, unknown_choice};
use crate::lower::builder::{Builder, Span};
use crate::lower::compose::contraction::matmul;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("RNN", Rule::Many(|c| layer(c, Kind::Plain))),
    ("GRU", Rule::Many(|c| layer(c, Kind::Gru { resets_last: c.is_set("linear_before_reset", false)? }))),
    ("LSTM", Rule::Many(|c| layer(c, Kind::Lstm { couples_gates: c.is_set("input_forget", false)? }))),
];

#[derive(Clone, Copy)]
enum Kind {
    Plain,
    Gru { resets_last: bool },
    Lstm { couples_gates: bool },
}

impl Kind {
    fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["Tanh"],
            Self::Gru { .. } => &["Sigmoid", "Tanh"],
            Self::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        }
    }

    fn state_count(self) -> usize {
        if let Self::Lstm { .. } = self { 2 } else { 1 }
    }
}

/// One direction of a layer.
struct Cell<'a> {
    kind: Kind,
    units: usize,
    activations: &'a [&'a str],
    clip: Option<f64>,
}

/// What a step reads beside its states.
struct Operands {
    /// The step's input, times its weights, plus their bias.
    input: ValueId,
    weights: ValueId,
    bias: ValueId,
    peepholes: Option<ValueId>,
}

impl Cell<'_> {
    fn activated(&self, b: &Call<'_>, number: usize, x: ValueId) -> Result<ValueId> {
        activation(b, self.activations[number], x, &mut |_, default| Ok(default))
    }

    fn gate(&self, b: &Call<'_>, number: usize, sum: ValueId) -> Result<ValueId> {
        self.activated(b, number, self.clip.map_or(Ok(sum), |clip| clamp(b, sum, -clip, clip))?)
    }

    /// The entries of the gates `first` to `end`, along `axis`.
    fn part(&self, b: &Builder, x: ValueId, axis: usize, first: usize, end: usize) -> Result<ValueId> {
        b.slice_axis(x, axis, Span::range(first * self.units, end * self.units))
    }

    /// The next states, of which the first is also the output.
    fn step(&self, b: &Call<'_>, states: &[ValueId], operands: &Operands) -> Result<Vec<ValueId>> {
        let Operands { input, weights, bias, peepholes } = *operands;
        let hidden = states[0];
        let recurred = |x, first, end| {
            let product = matmul(b, x, self.part(b, weights, 0, first, end)?, false, true)?;
            b.add(product, self.part(b, bias, 0, first, end)?)
        };
        let sums = |count| {
            let all = b.add(self.part(b, input, 1, 0, count)?, recurred(hidden, 0, count)?)?;
            b.node(Op::Split { axis: 1, count }, &[all], Vec::new())
        };
        match self.kind {
            Kind::Plain => Ok(vec![self.gate(b, 0, sums(1)?[0])?]),
            Kind::Gru { resets_last } => {
                let sums = sums(2)?;
                let update = self.gate(b, 0, sums[0])?;
                let reset = self.gate(b, 0, sums[1])?;
                let memory = match resets_last {
                    true => b.mul(recurred(hidden, 2, 3)?, reset)?,
                    false => recurred(b.mul(hidden, reset)?, 2, 3)?,
                };
                let candidate = self.gate(b, 1, b.add(self.part(b, input, 1, 2, 3)?, memory)?)?;
                Ok(vec![b.add(b.mul(update, b.sub(hidden, candidate)?)?, candidate)?])
            }
            // The gates are ordered input, output, forget and cell.
            Kind::Lstm { couples_gates } => {
                let sums = sums(4)?;
                let gate = |number: usize, cell| {
                    let peep = |peepholes| b.mul(cell, self.part(b, peepholes, 0, number, number + 1)?);
                    self.gate(b, 0, biased(b, sums[number], peepholes.map(peep).transpose()?)?)
                };
                let admitted = gate(0, states[1])?;
                let kept = if couples_gates { b.sub(1.0, admitted)? } else { gate(2, states[1])? };
                let cell = b.add(b.mul(kept, states[1])?, b.mul(admitted, self.gate(b, 1, sums[3])?)?)?;
                Ok(vec![b.mul(gate(1, cell)?, self.activated(b, 2, cell)?)?, cell])
            }
        }
    }
}

fn layer(c: &Call<'_>, kind: Kind) -> Result<Vec<ValueId>> {
    let directions: &[bool] = match c.get_or("direction", "forward")? {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => return Err(unknown_choice("direction", other)),
    };
    let defaults = kind.default_activations();
    let activations = c.get_or("activations", defaults.repeat(directions.len()))?;
    require!(activations.len() >= defaults.len() * directions.len(), "it has too few activations");
    let units = c.fixed_size(c.input(2)?, 2)?;
    require!(c.get_or("hidden_size", units)? == units, "its hidden_size is not that of its weights");
    let clip = c.optional("clip")?;
    let is_batch_first = c.is_set("layout", false)?;

    let mut passes = Vec::new();
    for (number, &is_reversed) in directions.iter().enumerate() {
        let cell = Cell { kind, units, activations: &activations[number * defaults.len()..], clip };
        passes.push(pass(c, &cell, number as i64, is_reversed, is_batch_first)?);
    }
    let joined = |result: usize, axis| c.pack(&passes.iter().map(|pass| pass[result]).collect::<Vec<_>>(), axis);
    let outputs = joined(kind.state_count(), 1)?;
    let mut results = vec![if is_batch_first { c.move_axis(outputs, 2, 0)? } else { outputs }];
    for state in 0..kind.state_count() {
        results.push(joined(state, usize::from(is_batch_first))?);
    }
    Ok(results)
}

/// The last states of one direction, and then its outputs `[steps, batch, units]`.
fn pass(c: &Call<'_>, cell: &Cell<'_>, number: i64, is_reversed: bool, is_batch_first: bool) -> Result<Vec<ValueId>> {
    let batch_first = usize::from(is_batch_first);
    let x = c.move_axis(c.input(0)?, batch_first, 0)?;
    let [steps, batch, _] = c.dims_of(x)?;
    let own = |index, axis| c.given(index)?.map(|all| c.index(all, axis, number)).transpose();
    let required = |index| own(index, 0)?.ok_or_else(|| invalid!("its weights are missing"));
    let weights = required(2)?;
    let zeros = |shape: &[_]| c.filled(c.dtype(x), shape, 0.0);
    let biases = match own(3, 0)? {
        Some(both) => c.node(Op::Split { axis: 0, count: 2 }, &[both], Vec::new())?,
        None => vec![zeros(&c.shape(weights)[..1])?; 2],
    };
    let inputs = c.add(matmul(c, x, required(1)?, false, true)?, biases[0])?;
    let state = |index| own(index, batch_first)?.map_or_else(|| zeros(&[batch, cell.units.into()]), Ok);
    let states = (5..5 + cell.kind.state_count()).map(state).collect::<Result<Vec<_>>>()?;

    // A step past the end of its sample leaves the states as they are, and gives zeros.
    let is_whole = |lengths| c.splat(lengths).is_some_and(|length| steps.fixed() == Some(length as usize));
    let mut sequences = vec![reversed_if(c, is_reversed, inputs)?];
    if let Some(lengths) = c.given(4)?.filter(|&lengths| !is_whole(lengths)) {
        let lengths = on_axis(c, c.cast(lengths, DType::I32)?, 1, 3)?;
        let is_inside = c.binary(Comparison::Less, on_axis(c, c.iota(steps)?, 0, 3)?, lengths)?;
        sequences.push(reversed_if(c, is_reversed, is_inside)?);
    }
    let shared: Vec<ValueId> = [weights, biases[1]].into_iter().chain(own(7, 0)?).collect();
    let scan = Scan { states: &states, sequences: &sequences, shared: &shared };
    let mut results = scan.compute(c, |b, values| {
        let (states, rest) = values.split_at(states.len());
        let (rows, shared) = rest.split_at(sequences.len());
        let operands =
            Operands { input: rows[0], weights: shared[0], bias: shared[1], peepholes: shared.get(2).copied() };
        let mut next = cell.step(b, states, &operands)?;
        let mut output = next[0];
        if let Some(&is_inside) = rows.get(1) {
            output = b.select(is_inside, output, 0.0)?;
            for (new, &old) in next.iter_mut().zip(states) {
                *new = b.select(is_inside, *new, old)?;
            }
        }
        // Broadcasting hides that an open batch is still the same one.
        next.push(output);
        next.into_iter().map(|value| b.reshape(value, &b.shape(states[0]))).collect()
    })?;
    results[states.len()] = reversed_if(c, is_reversed, results[states.len()])?;
    Ok(results)
}
