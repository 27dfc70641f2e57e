//! The range that each real value must hold: from training, from the user, from calibration, or from its neighbours.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::{Node, Op, ValueId};

use crate::bounds;
use crate::facts::Facts;
use crate::format::{Precision, Range, grid_range};
use crate::precision::MOST_JOINED_RATIO;
use crate::report::{NoteKind, Notes};
use crate::role::{Role, activation, clamp_bounds, constant, is_real, real_inputs, real_outputs, role};

/// A result's step is at least this share of one step of its operands. Runtimes refuse a factor of 256 between them.
const LEAST_STEP_SHARE: f32 = 1.0 / 32.0;
/// A softmax cannot tell finer scores apart, and its kernels abort on a step under 2⁻²⁶.
const LEAST_SCORE_SPAN: f32 = 1e-3;
/// A range that its readers cut to under this share held a mask.
const MASKED_SHARE: f32 = 1e-2;

/// For each precision and value.
pub(crate) struct Ranges([Vec<Option<Range>>; 2]);

impl Ranges {
    pub fn new(facts: &Facts<'_>, notes: &mut Notes) -> Self {
        Self([needed(facts, Precision::Int8, notes), needed(facts, Precision::Int16, &mut Notes::default())])
    }

    pub fn get(&self, id: ValueId, precision: Precision) -> Option<Range> {
        self.0[usize::from(precision == Precision::Int16)][id.0]
    }
}

fn needed(facts: &Facts<'_>, precision: Precision, notes: &mut Notes) -> Vec<Option<Range>> {
    let seen = seen(facts, precision);
    let bounds = bounds::find(facts, &seen, precision);
    let fallback = facts.settings.default_range.map(|[low, high]| Range::new(low, high));
    let need = |(id, (seen, &bounds)): (usize, (&Option<Range>, &Range))| match seen {
        Some(seen) => Some(seen.clamped(bounds)),
        None if !is_real(facts.graph, ValueId(id)) => None,
        None => Some(bounds).filter(|bounds| bounds.is_finite() && !bounds.is_empty()).or(fallback),
    };
    let mut needed: Vec<Option<Range>> = seen.iter().zip(&bounds).enumerate().map(need).collect();
    for node in &facts.graph.nodes {
        let least = least_span(facts, node, &needed).unwrap_or(0.0);
        for id in real_outputs(facts.graph, node) {
            let Some(range) = &mut needed[id.0] else { continue };
            let seen = seen[id.0].unwrap_or(*range);
            let feeds_softmax =
                facts.readers(id).any(|reader| matches!(reader.op, Op::Softmax { .. } | Op::LogSoftmax));
            if feeds_softmax && range.span() < MASKED_SHARE * seen.span() {
                notes.add(NoteKind::Mask, "kept an attention mask out of the range", &node.location);
            } else if seen.span() == 0.0 && facts.statistics(id).is_some() {
                notes.add(NoteKind::ZeroRange, "zero in every sample, so given a safe scale", &node.location);
            }
            let least = if feeds_softmax { least.max(LEAST_SCORE_SPAN) } else { least };
            if range.span() < least {
                *range = if range.span() > 0.0 { range.times(least / range.span()) } else { Range::new(0.0, least) };
            }
        }
    }
    needed
}

/// The values that a run can give, as far as they are known.
fn seen(facts: &Facts<'_>, precision: Precision) -> Vec<Option<Range>> {
    let graph = facts.graph;
    // With 16 bits, room for values that calibration missed costs next to nothing.
    let measured = |id: ValueId| match facts.statistics(id)? {
        statistics if facts.settings.min_max || precision == Precision::Int8 => statistics.range(),
        statistics => statistics.likely_range(),
    };
    // In that mode a table counts as weights, which are symmetric.
    let is_dynamic = facts.settings.mode == Some(crate::Mode::Dynamic);
    let mut seen = vec![None; graph.values.len()];
    for id in graph.nodes.iter().flat_map(|node| real_inputs(graph, node)).chain(graph.outputs.iter().copied()) {
        seen[id.0] = seen[id.0]
            .or_else(|| constant(graph, id).map(Range::of).map(|own| if is_dynamic { own.symmetric() } else { own }));
    }
    graph.inputs.iter().for_each(|&id| seen[id.0] = facts.given.get(&id).copied().or_else(|| measured(id)));
    for node in &graph.nodes {
        let operands = real_inputs(graph, node);
        // Calibration need not have met every row of a table.
        let picks = role(node) == Role::Selects && !matches!(node.op, Op::Binary(..));
        let tables = operands.clone().filter(|&id| picks && facts.is_constant(id));
        let tables = tables.filter_map(|id| seen[id.0]).fold(Range::EMPTY, Range::hull);
        let varying = operands.clone().filter(|&id| !facts.is_constant(id)).filter_map(|id| seen[id.0]);
        let finest = varying.map(Range::span).filter(|&span| span > 0.0).fold(f32::INFINITY, f32::min);
        // Without samples, nothing tells a mask or a far bound from a value that needs its levels.
        let joined = operands.map(|id| seen[id.0]).try_fold(Range::EMPTY, |all, own| Some(all.hull(own?)));
        let joined = joined.filter(|all| all.span() <= MOST_JOINED_RATIO * finest);
        let limits = clamp_bounds(&node.op).unwrap_or(activation(&node.op).bounds().into());
        let implied = match (&node.op, role(node)) {
            (_, Role::Selects | Role::Averages) | (Op::Reduce { kind: Reduction::Mean, .. }, _) => joined,
            (op, _) if clamp_bounds(op).is_some() => joined,
            (_, role) => role.fixed_format(precision).map(|format| format.range()),
        };
        for id in real_outputs(graph, node) {
            let own = match &node.op {
                Op::FakeQuant(grid) => Some(grid_range(grid, 0)),
                _ => measured(id).map(|own| own.hull(tables)).or(implied.filter(|range| !range.is_empty())),
            };
            seen[id.0] = own.or(Some(limits).filter(|limits| limits.is_finite())).map(|own| own.clamped(limits));
        }
    }
    seen
}

/// The narrowest range for a node's result that leaves its rescaling factor within what runtimes take.
fn least_span(facts: &Facts<'_>, node: &Node, needed: &[Option<Range>]) -> Option<f32> {
    let span = |position: usize| needed[node.inputs[position].0].map(Range::span);
    let is_scalar = |id: &ValueId| facts.graph[*id].constant.as_ref().is_some_and(|tensor| tensor.splat().is_some());
    let operands = match (&node.op, role(node)) {
        (Op::Binary(Binary::Div, _), _) => return None,
        (Op::Binary(Binary::Mul, _), _) if node.inputs.iter().any(is_scalar) => return None,
        (Op::Binary(Binary::Mul | Binary::SquaredDifference, _) | Op::BatchMatMul { .. }, _) => {
            span(0)? * span(1)? / 255.0
        }
        (Op::Binary(..), Role::Free) => span(0)?.max(span(1)?),
        (Op::Reduce { .. }, Role::Free) => span(0)? / 512.0,
        (Op::Unary(Unary::HardSwish), _) => span(0)? / 2.0,
        (_, Role::Layer) if needed[node.outputs[0].0]?.span() < 1e-3 * span(0)? => {
            span(0)? * Range::of(constant(facts.graph, node.inputs[1])?).magnitude() / 127.0
        }
        _ => return None,
    };
    Some(operands * LEAST_STEP_SHARE).filter(|span| span.is_finite())
}
