//! The range that each real value must hold: from training, from the user, from calibration, or from its neighbours.

use xconv_ir::{Node, Op, ValueId};

use crate::bounds;
use crate::facts::Facts;
use crate::flow;
use crate::format::{Precision, Range, grid_range};
use crate::report::{NoteKind, Notes};
use crate::scaling::{Scaling, constant, is_real, real_inputs, real_outputs};

/// Joining ranges that differ this much would leave the narrower one four bits.
pub(crate) const MOST_JOINED_RATIO: f32 = 16.0;
/// A softmax cannot tell finer scores apart, and its kernels abort on a step under 2⁻²⁶.
const LEAST_SCORE_SPAN: f32 = 1e-3;
/// A range that its readers cut to under this share held a mask.
const MASKED_SHARE: f32 = 1e-2;

/// For each value, at 8 and at 16 bits.
pub(crate) struct Ranges {
    int8: Vec<Option<Range>>,
    int16: Vec<Option<Range>>,
}

impl Ranges {
    pub fn new(facts: &Facts<'_>, notes: &mut Notes) -> Self {
        // The two tell the same story, so only one is noted.
        Self {
            int8: needed(facts, Precision::Int8, notes),
            int16: needed(facts, Precision::Int16, &mut Notes::default()),
        }
    }

    pub fn get(&self, id: ValueId, precision: Precision) -> Option<Range> {
        if precision == Precision::Int16 { self.int16[id.0] } else { self.int8[id.0] }
    }
}

fn needed(facts: &Facts<'_>, precision: Precision, notes: &mut Notes) -> Vec<Option<Range>> {
    let possible = possible(facts, precision);
    let bounds = bounds::find(facts, &possible, precision);
    let default = facts.settings.default_range.map(|[low, high]| Range::new(low, high));
    let need = |id: usize| match possible[id] {
        Some(range) => Some(range.clamped(bounds[id])),
        None if !is_real(facts.graph, ValueId(id)) => None,
        None => Some(bounds[id]).filter(|bounds| bounds.is_finite() && !bounds.is_empty()).or(default),
    };
    let mut needed: Vec<Option<Range>> = (0..possible.len()).map(need).collect();
    for node in &facts.graph.nodes {
        for id in real_outputs(facts.graph, node) {
            let Some(range) = &mut needed[id.0] else { continue };
            let whole = possible[id.0].unwrap_or(*range);
            let is_scores = facts.readers(id).any(|reader| matches!(reader.op, Op::Softmax { .. } | Op::LogSoftmax));
            if is_scores && !facts.recipe.usual().is_hybrid() && range.span() < MASKED_SHARE * whole.span() {
                notes.add(NoteKind::Mask, "kept an attention mask out of the range", &node.location);
            } else if whole.span() == 0.0 && facts.statistics(id).is_some() {
                notes.add(NoteKind::ZeroRange, "zero in every sample, so given a safe scale", &node.location);
            }
            if is_scores {
                *range = range.at_least(LEAST_SCORE_SPAN);
            }
        }
    }
    needed
}

/// The values that a run can give, as far as they are known.
fn possible(facts: &Facts<'_>, precision: Precision) -> Vec<Option<Range>> {
    let graph = facts.graph;
    // With 16 bits, headroom for values that calibration missed costs next to nothing.
    let measured = |id: ValueId| match facts.statistics(id)? {
        statistics if facts.recipe.min_max || precision == Precision::Int8 => statistics.range(),
        statistics => statistics.likely_range(),
    };
    // Beside float activations a table counts as weights, which are symmetric.
    let is_hybrid = facts.recipe.usual().is_hybrid();
    let of_constant = |id| constant(graph, id).map(Range::of).map(|own| if is_hybrid { own.symmetric() } else { own });

    let mut possible = vec![None; graph.values.len()];
    for id in graph.nodes.iter().flat_map(|node| real_inputs(graph, node)).chain(graph.outputs.iter().copied()) {
        possible[id.0] = possible[id.0].or_else(|| of_constant(id));
    }
    graph.inputs.iter().for_each(|&id| possible[id.0] = facts.given.get(&id).copied().or_else(|| measured(id)));
    for node in &graph.nodes {
        let tables = looked_up_tables(facts, node, &possible);
        let implied = implied(facts, node, precision, &possible);
        let limits = Range::from(node.op.clamp_bounds().unwrap_or(node.op.activation().bounds()));
        for id in real_outputs(graph, node) {
            let own = match &node.op {
                Op::FakeQuant(grid) => Some(grid_range(grid, 0)),
                _ => measured(id).map(|own| own.hull(tables)).or(implied),
            };
            possible[id.0] = own.or(Some(limits).filter(|limits| limits.is_finite())).map(|own| own.clamped(limits));
        }
    }
    possible
}

/// The range of the constants that a node picks its results from. Calibration need not have met every row of a table.
fn looked_up_tables(facts: &Facts<'_>, node: &Node, possible: &[Option<Range>]) -> Range {
    // A far bound of a maximum or a minimum is no result.
    let picks = Scaling::of(node) == Scaling::Selects && !matches!(node.op, Op::Binary(..));
    let tables = real_inputs(facts.graph, node).filter(|&id| picks && facts.is_constant(id));
    tables.filter_map(|id| possible[id.0]).fold(Range::EMPTY, Range::hull)
}

/// What the operator and its operands say of a result that no sample has shown.
fn implied(facts: &Facts<'_>, node: &Node, precision: Precision, possible: &[Option<Range>]) -> Option<Range> {
    if !flow::keeps_grid(node) && !flow::averages(node) {
        return Scaling::of(node).fixed_format(precision).map(|format| format.range());
    }
    let operands = real_inputs(facts.graph, node);
    let joined = operands.clone().try_fold(Range::EMPTY, |all, id| Some(all.hull(possible[id.0]?)))?;
    let varying = operands.filter(|&id| !facts.is_constant(id)).filter_map(|id| possible[id.0]);
    let finest = varying.map(Range::span).filter(|&span| span > 0.0).fold(f32::INFINITY, f32::min);
    // Without samples, nothing tells a mask or a far bound from a value that needs its levels.
    (!joined.is_empty() && joined.span() <= MOST_JOINED_RATIO * finest).then_some(joined)
}
