//! How far each value can saturate before any reader could tell.
//!
//! What lies beyond needs no levels. This is what keeps an attention mask from stretching a range: a score far below
//! the top of its row gives a weight of zero, however far below it is.

use xconv_ir::op::{Binary, Unary};
use xconv_ir::{Node, Op, ValueId};

use crate::facts::Facts;
use crate::format::{Precision, Range, grid_range};
use crate::scaling::{Scaling, number};

/// A larger factor is a mask's. It is lowered instead, when the product is written.
const LARGEST_FACTOR: f32 = 1e3;
/// The length of a softmax's rows, where only a run tells it.
const LIKELY_ROW_LENGTH: usize = 512;

/// For each value, the interval that it may be clamped to. `possible` has the values' own ranges.
pub(crate) fn find(facts: &Facts<'_>, possible: &[Option<Range>], precision: Precision) -> Vec<Range> {
    let mut bounds = vec![Range::EMPTY; possible.len()];
    facts.graph.outputs.iter().for_each(|id| bounds[id.0] = Range::ALL);
    for node in facts.graph.nodes.iter().rev() {
        // Each step reads the results of the one before, whichever of them other nodes read.
        if let Op::Lstm(_) = node.op {
            node.outputs.iter().for_each(|id| bounds[id.0] = Range::ALL);
        }
        let result = of_results(node, &bounds, possible);
        let reader = Reader { facts, node, result, possible, cutoff: cutoff(facts, node, precision) };
        for (position, id) in node.inputs.iter().enumerate() {
            let own = reader.operand(position).filter(|own| !own.low.is_nan() && !own.high.is_nan());
            bounds[id.0] = bounds[id.0].hull(own.unwrap_or(Range::ALL));
        }
    }
    bounds
}

/// The interval that all of a node's results may be clamped to.
fn of_results(node: &Node, bounds: &[Range], possible: &[Option<Range>]) -> Range {
    let of_one = |id: &ValueId| match possible[id.0] {
        // What is selected from an operand stays within the result's own range, so the operand may saturate there.
        Some(own) if Scaling::of(node) == Scaling::Selects && !bounds[id.0].is_empty() => {
            own.with_zero().clamped(bounds[id.0])
        }
        _ => bounds[id.0],
    };
    let joined = node.outputs.iter().map(of_one).fold(Range::EMPTY, Range::hull);
    let read = if joined.is_empty() { Range::ALL } else { joined };
    read.clamped(node.op.activation().bounds().into())
}

/// `exp(-cutoff)` is half a step of a fixed-point result between 0 and 1, or the least float.
fn cutoff(facts: &Facts<'_>, node: &Node, precision: Precision) -> f32 {
    let half_steps = match precision {
        _ if facts.recipe.keeps_float(&node.location) || facts.delicacy(node).is_some() => f32::MAX,
        Precision::Int8 => 512.0,
        Precision::Int16 | Precision::Float => 65536.0,
    };
    half_steps.ln()
}

fn above(low: f32) -> Range {
    Range::new(low, f32::INFINITY)
}

/// A node, as the reader of its operands.
struct Reader<'a> {
    facts: &'a Facts<'a>,
    node: &'a Node,
    /// The bounds of its results.
    result: Range,
    possible: &'a [Option<Range>],
    cutoff: f32,
}

impl Reader<'_> {
    /// The bounds that the node sets to one operand, if it sets any.
    fn operand(&self, position: usize) -> Option<Range> {
        let cutoff = self.cutoff;
        match self.node.op {
            Op::FakeQuant(ref grid) => Some(grid_range(grid, 0)),
            Op::Shape { .. } => Some(Range::EMPTY),
            Op::Unary(Unary::Logistic) => Some(Range::new(-cutoff, cutoff).times(1.1)),
            Op::Unary(Unary::Tanh) => Some(Range::new(-cutoff, cutoff).times(0.55)),
            Op::Unary(Unary::HardSwish) => Some(above(-3.0)),
            Op::Unary(Unary::Gelu | Unary::GeluTanh) => Some(above(-0.6 * cutoff)),
            Op::Unary(Unary::Elu) => Some(above(-cutoff)),
            Op::Softmax { beta } if beta > 0.0 => self.scores(beta),
            Op::Binary(kind @ (Binary::Add | Binary::Sub), _) => self.term(kind, position),
            Op::Binary(Binary::Mul, _) if self.is_gated(position) => Some(above(-1.3 * cutoff)),
            Op::Binary(Binary::Mul, _) => self.scaled(position),
            _ if Scaling::of(self.node) == Scaling::Selects => Some(self.result),
            ref op => Some(self.result.clamped(op.clamp_bounds()?.into())),
        }
    }

    /// A whole row of scores this far under the lowest row's top still sums to less than half a step.
    fn scores(&self, beta: f32) -> Option<Range> {
        let lowest_top = self.facts.statistics(self.node.outputs[0])?.rows.range().low;
        let length = self.facts.graph[self.node.inputs[0]].ty.shape.last()?.fixed().unwrap_or(LIKELY_ROW_LENGTH);
        Some(above(lowest_top - (self.cutoff + (length as f32).ln()) / beta))
    }

    /// Past these bounds the sum or difference is past its own, whatever the other operand is.
    fn term(&self, kind: Binary, position: usize) -> Option<Range> {
        let result = self.result;
        let other = self.possible[self.node.inputs[1 - position].0]?;
        let bounds = match (kind, position) {
            (Binary::Add, _) => Range::new(result.low - other.high, result.high - other.low),
            (_, 0) => Range::new(result.low + other.low, result.high + other.high),
            _ => Range::new(other.low - result.high, other.high - result.low),
        };
        if bounds.low.is_nan() || bounds.high.is_nan() {
            return None;
        }
        // The other operand's bounds count on this one staying within its range, so it may not be pushed out of that.
        let own = self.possible[self.node.inputs[position].0];
        Some(own.map_or(bounds, |own| Range::new(bounds.low.min(own.high), bounds.high.max(own.low))))
    }

    fn scaled(&self, position: usize) -> Option<Range> {
        let factor = number(self.facts.graph, self.node.inputs[1 - position])?;
        (factor.is_normal() && factor.abs() < LARGEST_FACTOR).then(|| self.result.times(factor.recip()))
    }

    /// Whether the operand is the `x` of `x * logistic(x)`.
    fn is_gated(&self, position: usize) -> bool {
        let gate = self.facts.producer(self.node.inputs[1 - position]);
        gate.is_some_and(|gate| gate.op == Unary::Logistic.into() && gate.inputs[0] == self.node.inputs[position])
    }
}
