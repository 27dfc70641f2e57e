//! What a search may widen, with an estimate of the noise that its rounding adds to the outputs.

use std::collections::{HashMap, HashSet};

use xconv_ir::{Location, Node, Op, ValueId};

use super::gains::Gains;
use crate::Mode;
use crate::blocks::{BLOCK, Selection};
use crate::calibrate::Statistics;
use crate::facts::Facts;
use crate::format::Range;
use crate::job::{Job, Rounded};
use crate::recipe::WeightFormat;
use crate::scaling::{Scaling, is_real};
use crate::sharing::Identity;
use crate::weights::Filter;

/// A row that a layer rounds as it goes spans about this many times the root mean square of its strongest channel.
const ROW_SPAN: f32 = 4.0;
/// The largest element of a table's row, over the root mean square.
const TABLE_PEAK: f32 = 3.0;

/// The layers that are widened together.
#[derive(Clone, Default)]
pub(super) struct Candidate {
    pub layers: Vec<Location>,
    /// Over the signal's power.
    pub noise: f64,
    /// What widening them costs, beside other candidates.
    pub cost: f64,
}

/// The power of the error that rounding to this step makes.
fn rounding_noise(step: f32) -> f64 {
    f64::from(step).powi(2) / 12.0
}

/// The layers around each 8-bit activation, in the order of the graphs.
pub(super) fn activations(job: &Job<'_>, rounded: &[Rounded]) -> Vec<Candidate> {
    let facts = job.all_facts();
    let gains: Vec<Gains<'_>> = facts.iter().map(Gains::of).collect();
    let candidate = |&Rounded { scope, id, format }: &Rounded| {
        let noise = gains[scope].total(id) * rounding_noise(format.scale);
        Candidate { layers: around(&facts[scope], id), noise, cost: 1.0 }
    };
    rounded.iter().map(candidate).collect()
}

/// The layers that write or read a value, and those beyond that only pass it on.
fn around(facts: &Facts<'_>, id: ValueId) -> Vec<Location> {
    let mut layers: Vec<Location> = facts.producer(id).map(|node| node.location.clone()).into_iter().collect();
    let mut passed = HashSet::new();
    let mut pending = vec![id];
    while let Some(id) = pending.pop() {
        for reader in facts.readers(id) {
            layers.push(reader.location.clone());
            if Scaling::of(reader).shares_format() {
                pending.extend(reader.outputs.iter().filter(|&&result| passed.insert(result)));
            }
        }
    }
    layers
}

/// The readers of each matrix of weights, in the order of the graphs. `mode` is what they have now.
pub(super) fn weights(job: &Job<'_>, mode: Mode) -> Vec<Candidate> {
    let mut candidates: Vec<Candidate> = Vec::new();
    let mut places: HashMap<Identity, usize> = HashMap::new();
    for facts in &job.all_facts() {
        let gains = Gains::of(facts);
        let selection = Selection::new(facts);
        for node in facts.graph.nodes.iter().filter(|node| !facts.recipe.has_rule(&node.location)) {
            let Some(matrix) = matrix(facts, node).filter(|_| takes(&selection, node, mode)) else { continue };
            let Some(identity) = Identity::of(facts.graph, matrix) else { continue };
            let place = *places.entry(identity).or_insert(candidates.len());
            candidates.resize(candidates.len().max(place + 1), Default::default());
            let noise = layer_noise(facts, &gains, node, mode).or_else(|| table_noise(facts, &gains, node, mode));
            let candidate = &mut candidates[place];
            candidate.layers.push(node.location.clone());
            candidate.noise += noise.filter(|noise| noise.is_finite()).unwrap_or(0.0);
            candidate.cost = facts.graph[matrix].ty.element_count().unwrap_or(0).max(1) as f64;
        }
    }
    candidates
}

/// A layer's weights, or a lookup's table.
fn matrix(facts: &Facts<'_>, node: &Node) -> Option<ValueId> {
    let table = || matches!(node.op, Op::Gather { .. }).then(|| node.inputs[0]);
    node.weights().or_else(table).filter(|&id| is_real(facts.graph, id) && Identity::of(facts.graph, id).is_some())
}

/// Whether the node's matrix has the mode's format. Some keep 8 bits where 4 are asked for.
fn takes(selection: &Selection<'_>, node: &Node, mode: Mode) -> bool {
    let objection = || match node.weights() {
        Some(_) => selection.layer_objection(node),
        None => selection.table_objection(node.inputs[0]),
    };
    mode != Mode::Int4 || objection().is_none()
}

/// The level that the largest weight of a row, or of a block, is given.
fn top_level(mode: Mode) -> f32 {
    if mode.scheme().weights == WeightFormat::Int4 { 7.5 } else { 127.0 }
}

fn layer_noise(facts: &Facts<'_>, gains: &Gains<'_>, node: &Node, mode: Mode) -> Option<f64> {
    let filter = Filter::of(facts.graph, node)?;
    let input = facts.statistics(node.inputs[0])?;
    let has_blocks = mode.scheme().weights == WeightFormat::Int4;
    let block = if has_blocks { BLOCK } else { filter.depth() };
    let powers = input_powers(input, &filter);
    let block_powers: Vec<f64> = powers.chunks(block).map(|powers| powers.iter().sum()).collect();
    let of_row = |_, row: &[f32]| {
        let steps = row.chunks(block).map(|weights| Range::of(weights).magnitude() / top_level(mode));
        steps.zip(&block_powers).map(|(step, power)| rounding_noise(step) * power).sum::<f64>()
    };
    let by_channel = gains.spread(node.outputs[0], filter.channels());
    let of_weights: f64 = filter.each_channel(of_row).iter().zip(by_channel).map(|(noise, gain)| noise * gain).sum();
    if mode != Mode::Dynamic {
        return Some(of_weights);
    }
    // A wider layer no longer rounds its input either.
    let strongest = powers.iter().copied().fold(0.0, f64::max).sqrt() as f32;
    let input_gain: f64 = gains.through(node, node.inputs[0]).iter().sum();
    Some(of_weights + input_gain * rounding_noise(ROW_SPAN * strongest / 255.0))
}

/// The mean square of what each weight of an output channel multiplies.
fn input_powers(input: &Statistics, filter: &Filter<'_>) -> Vec<f64> {
    let channels = input.channels.len();
    let lines_up = filter.axis == 0 && filter.shape.last() == Some(&channels);
    let power = |place: usize| if lines_up { input.mean_square(place % channels).into() } else { input.power() };
    (0..filter.depth()).map(power).collect()
}

fn table_noise(facts: &Facts<'_>, gains: &Gains<'_>, node: &Node, mode: Mode) -> Option<f64> {
    let rows = node.outputs[0];
    let magnitude = facts.statistics(rows)?.power().sqrt() as f32;
    Some(gains.total(rows) * rounding_noise(TABLE_PEAK * magnitude / top_level(mode)))
}
