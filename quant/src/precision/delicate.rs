//! Finds the steps whose results a rounding would ruin, although they have integer kernels.

use std::collections::HashSet;

use xconv_ir::op::{Binary, Unary};
use xconv_ir::traits::Origin;
use xconv_ir::{DType, Graph, Location, Node, Op, ValueId};

use crate::facts::Facts;
use crate::flow::approximate_values;
use crate::format::Precision;
use crate::scaling::{constant, real_inputs};

/// A logarithm's typical operand needs this many levels. With fewer, many are rounded by a large factor, or to zero.
const ENOUGH_LEVELS: f32 = 8.0;

/// Why a node must compute in float.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delicacy {
    /// It leads to a logarithm, which needs its least values as precisely as its greatest.
    BeforeLogarithm,
    /// It is a step of one source operator that TFLite computes in float, such as a transform or an elimination.
    Composed,
}

/// For each value, why the node that computes it must do so in float.
pub(crate) fn find(facts: &Facts<'_>) -> Vec<Option<Delicacy>> {
    let graph = facts.graph;
    let mut found = vec![None; graph.values.len()];
    if facts.settings.strict || facts.recipe.mode().is_none() {
        return found;
    }
    let composed = composed_operators(graph);
    for node in graph.nodes.iter().filter(|node| composed.contains(&node.location) && !node.op.traits().is_layer()) {
        node.outputs.iter().for_each(|id| found[id.0] = Some(Delicacy::Composed));
    }
    let logarithms: Vec<&Node> = graph.nodes.iter().filter(|node| node.op == Unary::Log.into()).collect();
    let approximate = if logarithms.is_empty() { Vec::new() } else { approximate_values(graph) };
    for logarithm in logarithms {
        let lead = Lead::to(facts, logarithm, &approximate);
        if lead.has_spectrum || spans_decades(facts, logarithm) {
            lead.steps.iter().for_each(|id| found[id.0] = Some(Delicacy::BeforeLogarithm));
        }
    }
    found
}

/// The source operators that hold a transform, a suppression or a draw, or that divide one quotient by another.
fn composed_operators(graph: &Graph) -> HashSet<&Location> {
    let mut composed = HashSet::new();
    // For each value, the source operator within which a quotient has led to it.
    let mut after_division: Vec<Option<&Location>> = vec![None; graph.values.len()];
    for node in graph.nodes.iter().filter(|node| !node.location.as_str().is_empty()) {
        let divides = node.op == Binary::Div.into() && graph[node.inputs[1]].constant.is_none();
        let follows_division = node.inputs.iter().any(|id| after_division[id.0] == Some(&node.location));
        if divides && follows_division || matches!(node.op, Op::Rfft2D | Op::NonMaxSuppression { .. } | Op::Random(_)) {
            composed.insert(&node.location);
        }
        if divides || follows_division {
            node.outputs.iter().for_each(|id| after_division[id.0] = Some(&node.location));
        }
    }
    composed
}

/// Whether calibration saw the geometric mean of the operand within the first few levels of its range.
fn spans_decades(facts: &Facts<'_>, logarithm: &Node) -> bool {
    let Some(results) = facts.statistics(logarithm.outputs[0]) else { return false };
    let channels = results.channels.len();
    let mean = (0..channels).map(|channel| results.mean(channel)).sum::<f32>() / channels as f32;
    let levels = if facts.scheme(logarithm).activations == Precision::Int16 { 32767.0 } else { 255.0 };
    results.range().is_some_and(|range| range.high - mean > (levels / ENOUGH_LEVELS).ln())
}

/// The steps on the way to a logarithm whose errors reach it as they are, however small its operand is.
#[derive(Default)]
struct Lead {
    /// Their results.
    steps: HashSet<ValueId>,
    /// Whether they take the size of a signal's transform. Spectra span decades, even where the samples do not show it.
    has_spectrum: bool,
}

impl Lead {
    fn to(facts: &Facts<'_>, logarithm: &Node, approximate: &[bool]) -> Self {
        let graph = facts.graph;
        let mut lead = Self::default();
        // Each value, and whether a step after it takes its size.
        let mut pending = vec![(logarithm.outputs[0], false)];
        while let Some((id, is_sized)) = pending.pop() {
            let Some(node) = facts.producer(id) else { continue };
            let factor = constant_factor(graph, node);
            let is_first_layer = factor.is_some() && real_inputs(graph, node).all(|x| !approximate[x.0]);
            let transforms = node.op == Op::Rfft2D || is_first_layer && is_sized;
            // Weights that are never negative only mix sizes, as the bands of a mel spectrum do.
            let is_filter_bank = factor.is_some_and(|weights| weights.iter().all(|&weight| weight >= 0.0));
            let is_network =
                node.op.traits().is_product() && !transforms && !is_filter_bank || !node.regions.is_empty();
            if is_network || matches!(node.op, Op::FakeQuant(_)) || !lead.steps.insert(id) {
                continue;
            }
            lead.has_spectrum |= transforms;
            if !makes_errors_relative(&node.op) {
                let is_sized = is_sized || takes_size(node);
                let complex = node.inputs.iter().copied().filter(|&x| graph[x].ty.dtype == DType::C64);
                pending.extend(real_inputs(graph, node).chain(complex).map(|x| (x, is_sized)));
            }
        }
        lead
    }
}

/// A layer's weights, or the constant side of a matrix product.
fn constant_factor<'g>(graph: &'g Graph, node: &Node) -> Option<&'g [f32]> {
    let factors = node.inputs.get(..2).filter(|_| node.op.traits().is_product())?;
    factors.iter().find_map(|&id| constant(graph, id))
}

fn takes_size(node: &Node) -> bool {
    match node.op {
        Op::Unary(Unary::Square | Unary::ComplexAbs) => true,
        Op::Binary(Binary::Mul, _) => node.inputs[0] == node.inputs[1],
        _ => false,
    }
}

/// Whether an error in the operand changes a small result by no larger a share than a great one.
fn makes_errors_relative(op: &Op) -> bool {
    let is_exponential = matches!(op, Op::Unary(Unary::Exp | Unary::Logistic) | Op::Softmax { .. });
    is_exponential || op.traits().origin == Origin::Described
}
