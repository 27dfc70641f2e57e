//! Decides for each operator whether it runs on int8, on int16 or in float. The guards are here.

use xconv_ir::op::{Binary, Comparison, Reduction, Unary};
use xconv_ir::{Node, Op, ValueId};
use xconv_templates::Output;

use crate::Mode;
use crate::facts::Facts;
use crate::family::Chain;
use crate::flow;
use crate::format::{Format, Precision, Range};
use crate::outliers::coarse_streams;
use crate::ranges::Ranges;
use crate::report::{NoteKind, Notes};
use crate::role::{Role, bias_position, is_real, real_inputs, real_outputs, role};
use crate::weights::LEAST_COMPRESSED;

/// Joining ranges that differ this much would leave the narrower one four bits.
pub(crate) const MOST_JOINED_RATIO: f32 = 16.0;

/// Why an operator stays in float.
type Reason = (NoteKind, String);

struct Chooser<'a> {
    facts: &'a Facts<'a>,
    ranges: &'a Ranges,
    /// For each node so far.
    chosen: Vec<Precision>,
    /// For each value, whether rounding it would change a size, an index or a whole number.
    exact: Vec<bool>,
    /// For each value, whether it is only rearranged on its way to the outputs.
    is_final: Vec<bool>,
    is_trained: Vec<bool>,
    is_for_integers: Vec<bool>,
    /// For each value, why a guard or the user kept it in float.
    guarded: Vec<Option<Reason>>,
}

/// `widened` marks the nodes that are to have more than 8 bits.
pub(crate) fn choose(facts: &Facts<'_>, ranges: &Ranges, widened: &[bool], notes: &mut Notes) -> Vec<Precision> {
    let graph = facts.graph;
    let (exact, is_final, guarded) = (exact_values(facts), flow::final_values(graph), vec![None; graph.values.len()]);
    let is_trained = flow::trained_values(graph);
    let is_for_integers = flow::values_for_integers(graph, &is_trained);
    let mut chooser =
        Chooser { facts, ranges, chosen: Vec::new(), exact, is_final, is_trained, is_for_integers, guarded };
    let coarse = coarse_streams(facts);
    for (index, node) in graph.nodes.iter().enumerate() {
        let is_widened = widened[index] || coarse[index] && facts.settings.opset.is_none();
        let precision = match chooser.node(node, is_widened) {
            Ok(precision) => {
                if is_widened && precision == Precision::Int16 && !role(node).shares_format() {
                    let reason =
                        if coarse[index] { "around layer norms whose input has outliers" } else { "for --min-sqnr" };
                    notes.add(NoteKind::Widened, format!("widened to 16 bits {reason}"), &node.location);
                }
                if precision != Precision::Float && chooser.is_untrained(node) {
                    let message = "rounded where training did not, to the range of its kernel or its operand";
                    notes.add(NoteKind::Implied, message, &node.location);
                }
                precision
            }
            Err((kind, message)) => {
                notes.add(kind, format!("left in float, {message}"), &node.location);
                if !matches!(kind, NoteKind::NoKernel | NoteKind::NoFamily) {
                    node.outputs.iter().for_each(|id| chooser.guarded[id.0] = Some((kind, message.clone())));
                }
                Precision::Float
            }
        };
        chooser.chosen.push(precision);
    }
    chooser.chosen
}

impl Chooser<'_> {
    /// How a value arrives, unless it is a constant or an input.
    fn arriving(&self, id: ValueId) -> Option<Precision> {
        self.facts.producers[id.0].map(|index| self.chosen[index])
    }

    fn node(&self, node: &Node, is_widened: bool) -> Result<Precision, Reason> {
        let (facts, (role, has_int16)) = (self.facts, Role::of(&node.op));
        let is_plain = !node.inputs.iter().chain(&node.outputs).any(|&id| is_real(facts.graph, id));
        match &node.op {
            Op::FakeQuant(grid) => return Ok(Format::of_grid(grid).0.precision()),
            Op::If | Op::While | Op::Quantize { .. } | Op::Dequantize => return Ok(Precision::Float),
            _ if is_plain => return Ok(Precision::Float),
            _ if role == Role::Inspects => return self.inspecting(node, has_int16),
            _ => {}
        }
        let Some(wanted) = self.wanted(node, is_widened) else { return Ok(Precision::Float) };
        let name = node.op.name();
        if facts.settings.keeps_float(&node.location) {
            return Err((NoteKind::KeptFloat, "as --keep-float asks".into()));
        }
        if node.outputs.iter().chain(&node.inputs).any(|id| self.exact[id.0]) && role != Role::Layer {
            return Err((NoteKind::ExactValues, "since sizes, indices or whole numbers depend on it".into()));
        }
        let first_parameter = if role == Role::Layer { 1 } else { node.inputs.len() };
        let varies = |position: usize| node.inputs.get(position).is_some_and(|&id| !facts.is_constant(id));
        if role == Role::Float
            || self.is_fragile(node)
            || matches!(node.op, Op::Conv3D(_)) && facts.settings.opset.is_none()
        {
            return Err((NoteKind::NoKernel, format!("since TFLite has no usable integer {name}")));
        } else if role == Role::Layer && (varies(first_parameter) || varies(bias_position(&node.op))) {
            return Err((NoteKind::NoKernel, format!("since the weights of {name} are not constant")));
        } else if wanted == Precision::Int16 && (!has_int16 || self.is_new_in_int16(node)) {
            return Err((NoteKind::NoKernel, format!("since TFLite has no usable 16-bit {name}")));
        } else if (is_widened || wanted == Precision::Int16 && node.op == Unary::Log.into())
            && !facts.settings.strict
            && self.bends_sharply(node)
        {
            return Err((NoteKind::NoKernel, "since 16 bits are too few for a logarithm or an inverse root".into()));
        }
        if let Some(chain) = Chain::of(node)
            && facts.families.for_node(facts.graph, node, chain, Output::Int8).is_none()
        {
            return Err((NoteKind::NoFamily, format!("since no template function replaces `{chain}`")));
        }
        self.guard(node, wanted).map(|()| wanted)
    }

    /// The precision that the mode or training asks for, if either asks for integers.
    fn wanted(&self, node: &Node, is_widened: bool) -> Option<Precision> {
        let (facts, graph) = (self.facts, self.facts.graph);
        if facts.settings.opset.is_some() && Chain::of(node).is_none() {
            return None;
        }
        let table = graph[*node.inputs.first()?].constant.as_ref().filter(|_| matches!(node.op, Op::Gather { .. }));
        let compresses = facts.settings.mode.is_some_and(|mode| mode != Mode::Float16);
        if table.is_some_and(|table| compresses && table.len() >= LEAST_COMPRESSED) {
            return Some(Precision::Int8);
        }
        let grid_precision = |id: ValueId| facts.trained.get(&id).map(|grid| Format::of_grid(grid).0.precision());
        let before = real_inputs(graph, node).filter_map(|id| self.arriving(id).or(grid_precision(id)));
        let before = before.filter(|&precision| precision != Precision::Float).max();
        let after = real_outputs(graph, node).flat_map(|id| facts.readers(id)).filter_map(|reader| match &reader.op {
            Op::FakeQuant(grid) => Some(Format::of_grid(grid).0.precision()),
            _ => None,
        });
        let after = after.max();
        let follows_training =
            |id: ValueId| facts.producers[id.0].is_some_and(|index| role(&graph.nodes[index]) == Role::Trained);
        match facts.settings.mode {
            Some(Mode::Int16x8) => Some(Precision::Int16),
            Some(Mode::Int8) if is_widened => Some(Precision::Int16),
            Some(Mode::Int8) => {
                before.filter(|_| real_inputs(graph, node).any(follows_training)).max(after).or(Some(Precision::Int8))
            }
            Some(Mode::Dynamic) if after.is_none() && !real_inputs(graph, node).any(follows_training) => None,
            _ if before.is_some() || role(node) == Role::Selects => before.max(after),
            _ => None,
        }
    }

    /// Comparisons and the like take their operands as they come.
    fn inspecting(&self, node: &Node, has_int16: bool) -> Result<Precision, Reason> {
        let operands = real_inputs(self.facts.graph, node);
        let arriving = operands.clone().filter(|&id| !self.facts.is_constant(id));
        let precision =
            arriving.map(|id| self.arriving(id).unwrap_or(Precision::Float)).max().unwrap_or(Precision::Float);
        // The integer kernel compares in steps of 1/256, and needs scales under one.
        let suits = |id| self.ranges.get(id, precision).is_some_and(|range| range.span() < 250.0);
        let has_steps =
            |id| self.facts.is_constant(id) || self.ranges.get(id, precision).is_some_and(|range| range.span() >= 1.0);
        let compares_well = !matches!(node.op, Op::Compare(_)) || operands.clone().all(|id| suits(id) && has_steps(id));
        match precision {
            Precision::Int8 if compares_well && self.facts.settings.opset.is_none() => Ok(precision),
            Precision::Int16 if has_int16 => Ok(precision),
            _ if !self.facts.quantizes_all() || self.facts.settings.opset.is_some() || has_int16 => {
                Ok(Precision::Float)
            }
            _ => Err((
                NoteKind::NoKernel,
                format!("since TFLite's integer {} cannot take these operands", node.op.name()),
            )),
        }
    }

    fn is_new_in_int16(&self, node: &Node) -> bool {
        !self.facts.settings.is_recent
            && match node.op {
                Op::Unary(Unary::Gelu | Unary::GeluTanh) | Op::Reduce { kind: Reduction::Sum, .. } => true,
                Op::Softmax { .. } => self.facts.graph[node.inputs[0]].ty.rank() > 4,
                _ => false,
            }
    }

    /// The integer `DIV` stops the run on a zero, and overflows if its factor is under 64. `SQRT` stops it on a negative.
    fn is_fragile(&self, node: &Node) -> bool {
        let measured =
            |id: &ValueId| self.ranges.get(*id, Precision::Int8).filter(|_| self.facts.statistics(*id).is_some());
        let is_safe = || match node.op {
            Op::Binary(Binary::Div, _) => {
                let [x, y, out] = [&node.inputs[0], &node.inputs[1], &node.outputs[0]].map(measured);
                let least = self.facts.statistics(node.inputs[1])?.range()?.low;
                // Sharing may coarsen the divisor and the result, which lowers the factor by up to a half.
                Some(least >= y?.high / 8.0 && 255.0 * x?.span() >= 128.0 * y?.span() * out?.span())
            }
            _ => Some(measured(&node.inputs[0])?.low >= 0.0),
        };
        matches!(node.op, Op::Binary(Binary::Div, _) | Op::Unary(Unary::Sqrt))
            && !(self.facts.settings.is_recent && is_safe() == Some(true))
    }

    /// The 16-bit kernels of these functions draw straight lines through 513 points, too few near zero. The variance
    /// that leads to one needs its small values just as much.
    fn bends_sharply<'n>(&'n self, mut node: &'n Node) -> bool {
        for _ in 0..3 {
            let is_variance = match node.op {
                Op::Binary(Binary::Mul, _) => node.inputs[0] == node.inputs[1],
                Op::Binary(Binary::Add, _) => node.inputs.iter().any(|&id| self.facts.is_constant(id)),
                _ => matches!(node.op, Op::Reduce { .. }),
            };
            if let (true, &[reader]) = (is_variance, &self.facts.readers[node.outputs[0].0][..]) {
                node = &self.facts.graph.nodes[reader];
            }
        }
        let range = self.ranges.get(node.inputs[0], Precision::Int8);
        matches!(node.op, Op::Unary(Unary::Rsqrt | Unary::Log))
            && range.is_some_and(|range| range.low < range.high / 16.0)
    }

    /// Whether integers would round a result that the graph leaves exact, with no mode that asks for that.
    fn is_untrained(&self, node: &Node) -> bool {
        !(self.facts.quantizes_all() || flow::keeps_grid(node) || role(node) == Role::Trained)
            && real_outputs(self.facts.graph, node).any(|id| !self.is_trained[id.0])
    }

    fn guard(&self, node: &Node, precision: Precision) -> Result<(), Reason> {
        let (facts, graph) = (self.facts, self.facts.graph);
        let varying = real_inputs(graph, node).filter(|&id| !facts.is_constant(id));
        if role(node) == Role::Selects
            && node.outputs.iter().all(|id| self.is_final[id.0])
            && let Some(reason) = varying.clone().find_map(|id| self.guarded[id.0].clone())
        {
            return Err(reason);
        }
        let untrained = || Err((NoteKind::NoRange, "since training gave it no range; --calibration would".into()));
        // Training tools leave these two kinds out, and count on the converter to keep them between integer layers.
        let is_implied = flow::averages(node) || matches!(role(node), Role::Fixed { .. });
        if self.is_untrained(node) && !(is_implied && node.outputs.iter().all(|id| self.is_for_integers[id.0])) {
            return untrained();
        }
        for id in real_inputs(graph, node).chain(real_outputs(graph, node)) {
            match self.ranges.get(id, precision) {
                None if facts.statistics.is_empty() => return untrained(),
                None => return Err((NoteKind::NoRange, "since no calibration sample reached it".into())),
                Some(range) if !range.is_finite() => {
                    return Err((NoteKind::NotFinite, "since it meets infinity or NaN".into()));
                }
                Some(_) => {}
            }
        }
        let is_bad =
            |&id: &ValueId| crate::role::constant(graph, id).is_some_and(|values| !Range::of(values).is_finite());
        if role(node) == Role::Layer && node.inputs[1..].iter().any(is_bad) {
            return Err((NoteKind::NotFinite, "since its weights hold infinity or NaN".into()));
        }
        if node.op == Op::LogSoftmax {
            let fixed = role(node).fixed_format(precision);
            let seen = facts.statistics(node.outputs[0]).and_then(|statistics| statistics.range());
            let possible = self.ranges.get(node.inputs[0], precision).map(|range| Range::new(-range.span(), 0.0));
            if !fixed.zip(seen.or(possible)).is_some_and(|(fixed, range)| fixed.holds(range)) {
                return Err((NoteKind::FixedRange, "since the integer LOG_SOFTMAX would clip at -16".into()));
            }
        }
        if matches!(node.op, Op::Concat { .. } | Op::Pack { .. }) && self.is_final[node.outputs[0].0] {
            let seen = |id| facts.statistics(id)?.range();
            let spans = varying.filter_map(seen).map(Range::span).filter(|&span| span > 0.0);
            let most = if precision == Precision::Int8 { MOST_JOINED_RATIO } else { MOST_JOINED_RATIO * 128.0 };
            if spans.clone().fold(0.0, f32::max) > most * spans.fold(f32::INFINITY, f32::min) {
                return Err((NoteKind::JoinedRanges, "since the output joins very different ranges".into()));
            }
        }
        Ok(())
    }
}

/// The real values that come from sizes alone, and those that are rounded or tested for equality before any layer has
/// made them approximate.
fn exact_values(facts: &Facts<'_>) -> Vec<bool> {
    let graph = facts.graph;
    let (mut from_sizes, mut approximate) = (vec![false; graph.values.len()], vec![false; graph.values.len()]);
    for node in &graph.nodes {
        let varying = || node.inputs.iter().filter(|&&id| !facts.is_constant(id));
        let fills = matches!(node.op, Op::Fill | Op::BroadcastTo | Op::Tile | Op::Reshape)
            && facts.is_constant(*node.inputs.iter().find(|&&id| is_real(graph, id)).unwrap_or(&node.inputs[0]));
        let is_size = matches!(node.op, Op::Shape { .. })
            || !fills && varying().count() > 0 && varying().all(|id| from_sizes[id.0]);
        let is_learnt = Chain::of(node).is_some_and(|_| !matches!(node.op, Op::Gather { .. }));
        let is_approximate = is_learnt || !node.regions.is_empty() || varying().any(|id| approximate[id.0]);
        node.outputs.iter().for_each(|id| (from_sizes[id.0], approximate[id.0]) = (is_size, is_approximate));
    }
    let mut rounded = vec![false; graph.values.len()];
    for node in graph.nodes.iter().rev() {
        let rounds = match node.op {
            Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round)
            | Op::Binary(Binary::FloorDiv | Binary::FloorMod, _) => true,
            Op::Compare(Comparison::Equal | Comparison::NotEqual)
            | Op::Range
            | Op::Bitcast { .. }
            | Op::Unique { .. } => true,
            Op::Cast { to } => !to.is_float(),
            Op::FakeQuant(_) => false,
            _ => node.outputs.iter().any(|id| rounded[id.0]),
        };
        for id in real_inputs(graph, node).filter(|&id| !approximate[id.0] && !facts.is_constant(id)) {
            rounded[id.0] |= rounds;
        }
    }
    let is_exact =
        |id: usize| from_sizes[id] && is_real(graph, ValueId(id)) || rounded[id] && facts.producers[id].is_some();
    (0..graph.values.len()).map(is_exact).collect()
}
