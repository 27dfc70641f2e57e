//! Recognises an LSTM cell in a loop's body:
//!
//! ```text
//! cell′   = clip(logistic(f) · cell + logistic(i) · tanh(g))
//! output′ = logistic(o) · tanh(cell′)
//! ```
//!
//! Each of `i`, `f`, `g` and `o` must be an affine function of the last output and of one other value.

use xconv_ir::op::{Binary, Unary};
use xconv_ir::{DType, Op, ValueId};
use xconv_runtime::ndarray::{Array1, Array2};

use super::affine::Affine;
use super::body::Body;

/// Finding the weights takes memory for each pair of units.
const MOST_UNITS: usize = 2048;

pub(super) struct Cell {
    /// The places of the output and of the cell among the loop's values.
    pub states: [usize; 2],
    pub batch: usize,
    /// What it reads in a trip, and what it gives.
    pub input: ValueId,
    pub output: ValueId,
    /// In the order of `Gate::ALL`.
    pub gates: Vec<Weights>,
    /// 0 for none.
    pub clip: f32,
}

pub(super) struct Weights {
    pub input: Array2<f32>,
    pub recurrent: Array2<f32>,
    pub bias: Array1<f32>,
}

/// The body's cells, each after those that it may read.
pub(super) fn cells(body: &Body<'_>) -> Vec<Cell> {
    let mut cells: Vec<Cell> = (0..body.graph.inputs.len()).filter_map(|slot| Matcher(body).cell(slot)).collect();
    cells.sort_by_key(|cell| body.graph.nodes.iter().position(|node| node.outputs.contains(&cell.output)));
    cells
}

#[derive(Clone, Copy)]
struct Matcher<'a>(&'a Body<'a>);

impl Matcher<'_> {
    /// The cell whose output the loop carries in `slot`.
    fn cell(self, slot: usize) -> Option<Cell> {
        let Self(body) = self;
        let last_output = body.graph.inputs[slot];
        let ty = &body.graph[last_output].ty;
        let units = ty.shape.last()?.fixed().filter(|units| (1..=MOST_UNITS).contains(units))?;
        let batch = Some(ty.element_count()? / units).filter(|&batch| batch > 0 && ty.dtype == DType::F32)?;

        let output = body.origin(body.graph.outputs[slot]);
        let (output_gate, next_cell) = self.gated_tanh(output)?;
        let (sum, clip) = self.clipped(next_cell).unwrap_or((next_cell, 0.0));
        let (cell_slot, forget_gate, admitted) = self.operands(sum, Binary::Add, |kept, admitted| {
            let (forget_gate, cell) = self.kept(kept)?;
            (body.origin(body.graph.outputs[cell]) == next_cell).then_some((cell, forget_gate, admitted))
        })?;
        let affine = |sums| Affine::of(body, sums, batch, units);
        let (input_gate, candidate) = self.operands(admitted, Binary::Mul, |gate, candidate| {
            let candidate = self.operand(candidate, Unary::Tanh)?;
            match self.operand(gate, Unary::Logistic) {
                Some(sums) => Some((affine(sums)?, candidate)),
                // 1 - logistic(f) is logistic(-f).
                None => Some((affine(self.complemented(gate).filter(|&f| f == forget_gate)?)?.negated(), candidate)),
            }
        })?;

        let gates = [input_gate, affine(forget_gate)?, affine(candidate)?, affine(output_gate)?];
        // Keras also carries a copy of the output, which no gate reads.
        gates.iter().find(|gate| gate.terms.contains_key(&last_output))?;
        let mut terms = gates.iter().flat_map(|gate| &gate.terms).filter(|&(&id, _)| id != last_output);
        let (input, features) = terms.next().map(|(&id, weights)| (id, weights.ncols()))?;
        if terms.any(|(&id, _)| id != input) {
            return None;
        }
        let weights = |mut gate: Affine| {
            let mut take = |id, width| gate.terms.remove(&id).unwrap_or_else(|| Array2::zeros((units, width)));
            Weights { input: take(input, features), recurrent: take(last_output, units), bias: gate.bias }
        };
        Some(Cell { states: [slot, cell_slot], batch, input, output, gates: gates.map(weights).into(), clip })
    }

    fn operand(self, id: ValueId, kind: Unary) -> Option<ValueId> {
        let node = self.0.producer(self.0.origin(id)).filter(|node| node.op == Op::from(kind))?;
        Some(self.0.origin(node.inputs[0]))
    }

    /// What `find` makes of the two operands, in either order. Neither may be broadcast.
    fn operands<T>(self, id: ValueId, kind: Binary, find: impl Fn(ValueId, ValueId) -> Option<T>) -> Option<T> {
        let Self(body) = self;
        let node = body.producer(body.origin(id)).filter(|node| node.op == Op::from(kind))?;
        let count = |id: ValueId| body.graph[id].ty.element_count();
        if node.inputs.iter().any(|&operand| count(operand) != count(id)) {
            return None;
        }
        let [x, y] = [0, 1].map(|position| body.origin(node.inputs[position]));
        find(x, y).or_else(|| find(y, x))
    }

    /// The `a` and `b` of `logistic(a) · tanh(b)`.
    fn gated_tanh(self, id: ValueId) -> Option<(ValueId, ValueId)> {
        self.operands(id, Binary::Mul, |x, y| self.operand(x, Unary::Logistic).zip(self.operand(y, Unary::Tanh)))
    }

    /// The `f` of `logistic(f) · cell`, and the cell's slot.
    fn kept(self, id: ValueId) -> Option<(ValueId, usize)> {
        self.operands(id, Binary::Mul, |gate, cell| self.operand(gate, Unary::Logistic).zip(self.0.slot(cell)))
    }

    /// The `f` of `1 - logistic(f)`.
    fn complemented(self, id: ValueId) -> Option<ValueId> {
        let node = self.0.producer(id).filter(|node| node.op == Binary::Sub.into())?;
        let is_same_size = self.0.graph[node.inputs[1]].ty.element_count() == self.0.graph[id].ty.element_count();
        self.operand(node.inputs[1], Unary::Logistic)
            .filter(|_| is_same_size && self.number(node.inputs[0]) == Some(1.0))
    }

    fn number(self, id: ValueId) -> Option<f32> {
        Some(self.0.invariant(id).filter(|tensor| tensor.len() == 1)?.splat()? as f32)
    }

    /// The value that is clamped, and the bound, if that is the same on both sides.
    fn clipped(self, id: ValueId) -> Option<(ValueId, f32)> {
        let bounded = |id: ValueId, kind: Binary| {
            let node = self.0.producer(id).filter(|node| node.op == kind.into())?;
            let by = |bound: usize| Some((self.0.origin(node.inputs[1 - bound]), self.number(node.inputs[bound])?));
            by(1).or_else(|| by(0))
        };
        let in_order = |outer: Binary, inner: Binary, sign: f32| {
            let (half, first) = bounded(id, outer)?;
            let (value, second) = bounded(half, inner)?;
            (first == -second && sign * first > 0.0).then_some((value, first.abs()))
        };
        in_order(Binary::Minimum, Binary::Maximum, 1.0).or_else(|| in_order(Binary::Maximum, Binary::Minimum, -1.0))
    }
}
