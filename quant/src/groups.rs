//! Gives each value its format. Values that an operator needs in one format share it wherever that costs little, and
//! are requantized where it does not.

use xconv_ir::{Op, ValueId};

use crate::facts::Facts;
use crate::format::{Format, Precision, Range};
use crate::ranges::Ranges;
use crate::role::{Role, real_inputs, real_outputs, role};

/// Sharing may coarsen a value by this much for the operators that compute with it.
const MOST_COARSENING: f32 = 1.25;

#[derive(Debug, Clone, Copy)]
struct Group {
    range: Range,
    /// The format that training or a kernel dictates.
    pinned: Option<Format>,
    /// The narrowest span among the members that some operator computes with.
    finest: f32,
}

impl Group {
    fn span(&self) -> f32 {
        self.pinned.map_or(self.range, Format::range).span()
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
}

/// A forest over each value in each precision.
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
        let alone = |(id, precision)| {
            let range = ranges.get(id, precision).unwrap_or(Range::EMPTY);
            let only_moved = |node| role(node).shares_format() || role(node) == Role::Trained;
            let divides = |index: usize| matches!(graph.nodes[index].op, Op::Binary(xconv_ir::op::Binary::Div, _));
            let is_final = facts.is_output(id) || facts.producers[id.0].is_some_and(divides);
            let matters = range.span() > 0.0 && (is_final || !facts.readers(id).all(only_moved));
            let pinned = facts
                .trained
                .get(&id)
                .filter(|grid| !grid.quantization.is_per_axis())
                .map(|grid| Format::of_grid(grid).0);
            let pinned = pinned.or_else(|| Some(Format::covering(*facts.given.get(&id)?, precision.storage()?)));
            let pinned = pinned.filter(|format| format.precision() == precision);
            Group { range, pinned, finest: if matters { range.span() } else { f32::INFINITY } }
        };
        let keys =
            (0..graph.values.len()).flat_map(|id| [(ValueId(id), Precision::Int8), (ValueId(id), Precision::Int16)]);
        let mut forest = Self { parents: (0..2 * graph.values.len()).collect(), groups: keys.map(alone).collect() };
        let integer = || graph.nodes.iter().zip(precisions.iter().copied()).filter(|(_, own)| *own != Precision::Float);
        for (node, precision) in integer() {
            let pinned = match &node.op {
                Op::FakeQuant(grid) => Some(Format::of_grid(grid).0),
                _ => role(node).fixed_format(precision),
            };
            node.outputs.iter().for_each(|&id| forest.groups[key(id, precision)].pinned = pinned);
        }
        // Operators with one operand go first, since they never need a requantization.
        for is_single in [true, false] {
            for (node, precision) in
                integer().filter(|(node, _)| role(node).shares_format() || role(node) == Role::Trained)
            {
                let (operands, mut results) = (real_inputs(graph, node), real_outputs(graph, node));
                let Some(result) = results.next().map(|id| key(id, precision)) else { continue };
                if is_single != (operands.clone().count() == 1 && role(node) != Role::Trained) {
                    continue;
                }
                results.for_each(|id| forest.join(result, key(id, precision)));
                for id in operands.filter(|&id| is_single || !facts.is_constant(id)) {
                    let [own, other] = [result, key(id, precision)].map(|key| forest.groups[forest.root(key)]);
                    let all = own.joined(other);
                    let is_cheap =
                        all.span() <= MOST_COARSENING * all.finest || all.span() <= own.span().min(other.span());
                    if is_single
                        || ranges.get(id, precision).is_some()
                            && own.is_compatible(&other)
                            && (is_cheap || other.finest.is_infinite() && own.span() >= all.span())
                    {
                        forest.join(key(id, precision), result);
                    }
                }
            }
        }
        forest
    }

    fn root(&self, mut key: usize) -> usize {
        while self.parents[key] != key {
            key = self.parents[key];
        }
        key
    }

    /// The earlier value is the root, so that chains of operators leave flat trees.
    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.groups[a.min(b)] = self.groups[a].joined(self.groups[b]);
        self.parents[a.max(b)] = a.min(b);
    }

    /// `None` for float, and for a value without a usable range.
    pub fn format(&self, id: ValueId, precision: Precision) -> Option<Format> {
        let (dtype, group) = (precision.storage()?, self.groups[self.root(key(id, precision))]);
        let is_usable = group.range.is_finite() && !group.range.is_empty();
        group.pinned.or_else(|| is_usable.then(|| Format::covering(group.range, dtype)))
    }
}
