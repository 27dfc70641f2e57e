//! Gives each value its format. Values that an operator needs in one format share it wherever that costs little, and
//! are requantized where it does not.

use xconv_ir::op::Binary;
use xconv_ir::{Graph, Node, Op, ValueId};

use crate::facts::Facts;
use crate::format::{Format, Precision, Range};
use crate::ranges::Ranges;
use crate::rescaling::least_span;
use crate::scaling::{Scaling, real_inputs, real_outputs};

/// Sharing may coarsen a value by this much for the operators that compute with it.
const MOST_COARSENING: f32 = 1.25;

/// Values that have one format.
#[derive(Debug, Clone, Copy)]
struct Group {
    range: Range,
    /// The format that training, the user or a kernel dictates.
    pinned: Option<Format>,
    /// The narrowest span among the members that some operator computes with.
    finest: f32,
}

impl Group {
    fn alone(facts: &Facts<'_>, ranges: &Ranges, id: ValueId, precision: Precision) -> Self {
        let range = ranges.get(id, precision).unwrap_or(Range::EMPTY);
        let needs_levels = range.span() > 0.0 && is_computed_with(facts, id);
        let finest = if needs_levels { range.span() } else { f32::INFINITY };
        Self { range, pinned: dictated_format(facts, id, precision), finest }
    }

    fn span(&self) -> f32 {
        self.pinned.map_or(self.range, Format::range).span()
    }

    fn is_usable(&self) -> bool {
        self.pinned.is_some() || self.range.is_finite() && !self.range.is_empty()
    }

    fn joined(self, other: Self) -> Self {
        Self {
            range: self.range.hull(other.range),
            pinned: self.pinned.or(other.pinned),
            finest: self.finest.min(other.finest),
        }
    }

    /// Whether one format can serve both without clipping either.
    fn is_compatible(&self, other: &Self) -> bool {
        match (self.pinned, other.pinned) {
            (Some(own), Some(others)) => own == others,
            (Some(pinned), None) => pinned.holds(other.range),
            (None, Some(pinned)) => pinned.holds(self.range),
            (None, None) => true,
        }
    }

    /// Whether sharing a format with `operand` is better than requantizing that.
    fn gladly_takes(&self, operand: &Self) -> bool {
        let all = self.joined(*operand);
        let coarsens_little = all.span() <= MOST_COARSENING * all.finest;
        let coarsens_neither = all.span() <= self.span().min(operand.span());
        let coarsens_only_what_moves = operand.finest.is_infinite() && all.span() <= self.span();
        self.is_compatible(operand) && (coarsens_little || coarsens_neither || coarsens_only_what_moves)
    }
}

/// Whether the operator's kernel needs its operands in the format of its result.
fn ties_formats(node: &Node) -> bool {
    Scaling::of(node).shares_format() || Scaling::of(node) == Scaling::Trained
}

/// Whether a coarser format of the value would show anywhere but in the results that it is moved to.
fn is_computed_with(facts: &Facts<'_>, id: ValueId) -> bool {
    // A coarser quotient lowers the kernel's rescaling factor, which it cannot bear.
    let is_quotient = facts.producer(id).is_some_and(|node| matches!(node.op, Op::Binary(Binary::Div, _)));
    facts.is_output(id) || is_quotient || !facts.readers(id).all(ties_formats)
}

/// The format of a trained constant, or of an input whose range the user gave.
fn dictated_format(facts: &Facts<'_>, id: ValueId, precision: Precision) -> Option<Format> {
    let grid = facts.trained.get(&id).filter(|grid| !grid.quantization.is_per_axis());
    let given = || Some(Format::covering(*facts.given.get(&id)?, precision.storage()?));
    grid.map(|grid| Format::of_grid(grid).0).or_else(given).filter(|format| format.precision() == precision)
}

/// A union-find forest over each value in each precision.
pub(crate) struct Groups {
    parents: Vec<usize>,
    groups: Vec<Group>,
}

fn key(id: ValueId, precision: Precision) -> usize {
    2 * id.0 + usize::from(precision == Precision::Int16)
}

impl Groups {
    pub fn new(facts: &Facts<'_>, ranges: &Ranges, precisions: &[Precision]) -> Self {
        let graph = facts.graph;
        let both = |id| [Precision::Int8, Precision::Int16].map(|precision| Group::alone(facts, ranges, id, precision));
        let groups: Vec<Group> = (0..graph.values.len()).map(ValueId).flat_map(both).collect();
        let mut forest = Self { parents: (0..groups.len()).collect(), groups };

        let integer = graph.nodes.iter().zip(precisions.iter().copied()).filter(|&(_, own)| own != Precision::Float);
        integer.clone().for_each(|(node, precision)| forest.pin_results(node, precision));
        let has_one_operand =
            |node: &Node| Scaling::of(node) != Scaling::Trained && real_inputs(graph, node).count() == 1;
        let (single, several): (Vec<_>, Vec<_>) =
            integer.clone().filter(|(node, _)| ties_formats(node)).partition(|(node, _)| has_one_operand(node));
        // These go first, since they never need a requantization.
        for (node, precision) in single {
            forest.join_all(real_inputs(graph, node).chain(real_outputs(graph, node)), precision);
        }
        for (node, precision) in several {
            forest.join_all(real_outputs(graph, node), precision);
            let Some(result) = real_outputs(graph, node).next() else { continue };
            let operands = real_inputs(graph, node).filter(|&id| !facts.is_constant(id));
            for operand in operands.filter(|&id| ranges.get(id, precision).is_some()) {
                if forest.group(result, precision).gladly_takes(forest.group(operand, precision)) {
                    forest.join_all([operand, result].into_iter(), precision);
                }
            }
        }
        if facts.carries_integers {
            forest.join_carried(facts.graph);
        }
        // A widened result may share its format with the operand of an earlier node, so there is a second round.
        for (node, precision) in integer.clone().chain(integer) {
            forest.fit_kernel(facts, node, precision);
        }
        forest
    }

    /// What one trip of a loop gives, the next one takes as it is.
    fn join_carried(&mut self, body: &Graph) {
        for (&input, &output) in body.inputs.iter().zip(&body.outputs) {
            for precision in [Precision::Int8, Precision::Int16] {
                if self.group(input, precision).is_compatible(self.group(output, precision)) {
                    self.join_all([input, output].into_iter(), precision);
                }
            }
        }
    }

    /// Widens a node's result as far as its kernel's rescaling needs.
    fn fit_kernel(&mut self, facts: &Facts<'_>, node: &Node, precision: Precision) {
        let span_of = |id| Some(self.group(id, precision)).filter(|group| group.is_usable()).map(Group::span);
        let Some(least) = least_span(facts.graph, node, precision, span_of) else { return };
        for id in real_outputs(facts.graph, node) {
            let root = self.root(key(id, precision));
            self.groups[root].range = self.groups[root].range.at_least(least);
        }
    }

    fn pin_results(&mut self, node: &Node, precision: Precision) {
        let pinned = match &node.op {
            Op::FakeQuant(grid) => Some(Format::of_grid(grid).0),
            _ => Scaling::of(node).fixed_format(precision),
        };
        node.outputs.iter().for_each(|&id| self.groups[key(id, precision)].pinned = pinned);
    }

    fn root(&self, mut key: usize) -> usize {
        while self.parents[key] != key {
            key = self.parents[key];
        }
        key
    }

    fn group(&self, id: ValueId, precision: Precision) -> &Group {
        &self.groups[self.root(key(id, precision))]
    }

    fn join_all(&mut self, mut values: impl Iterator<Item = ValueId>, precision: Precision) {
        let Some(first) = values.next() else { return };
        for other in values {
            let [a, b] = [first, other].map(|id| self.root(key(id, precision)));
            // The earlier value is the root, so that chains of operators leave flat trees.
            self.groups[a.min(b)] = self.groups[a].joined(self.groups[b]);
            self.parents[a.max(b)] = a.min(b);
        }
    }

    /// `None` for float, and for a value without a usable range.
    pub fn format(&self, id: ValueId, precision: Precision) -> Option<Format> {
        let dtype = precision.storage()?;
        let group = self.group(id, precision);
        group.is_usable().then(|| group.pinned.unwrap_or_else(|| Format::covering(group.range, dtype)))
    }
}
