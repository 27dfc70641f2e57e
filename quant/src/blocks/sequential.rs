//! Rounds a model's layers in their order, each on the inputs that the rounded layers before it give.
//!
//! All samples advance together, from one layer to the next. So only one layer's moments exist at a time, beside the
//! activations that are live at that point. Signatures that share a layer reach it together, and all count toward it.
//!
//! Samples that advance together cannot hand state to each other, so each runs as a first call would. Where that gives
//! a layer other inputs than calibration saw, its weights are left to be rounded to the nearest level.

use std::collections::HashSet;

use xconv_ir::{Graph, Node, Result, Tensor, ValueId};

use super::frontier::Frontier;
use super::moments::moments;
use super::round::Feedback;
use super::{Rounded, Selection};
use crate::calibrate::Statistics;
use crate::check::Example;
use crate::facts::Facts;
use crate::job::Job;
use crate::recipe::WeightFormat;
use crate::scaling::constant;
use crate::sharing::Identity;
use crate::weights::{WEIGHTS, is_worth_compressing};
use crate::{Progress, state};

/// First calls miss an input channel if they give it under this share of its usual power.
const LEAST_POWER_SHARE: f32 = 0.25;
/// The missed channels may hold this share of the input's power.
const MOST_MISSED_SHARE: f32 = 0.1;

/// The 4-bit weights of the signatures' own graphs, where the recipe asks for them and samples were kept.
pub(crate) fn round_with_feedback(job: &Job<'_>) -> Result<Rounded> {
    let mut subjects = Vec::new();
    for samples in job.calibrated.examples.for_rounding.chunk_by(|a, b| a.signature == b.signature) {
        let signature = samples[0].signature;
        let facts = job.facts(job.scopes.place(signature, &[]), &job.settings.recipe, &job.calibrated.statistics);
        let graph = state::first_call(&job.model.signatures[signature], &job.model.variables, &job.settings.carried);
        subjects.extend(graph.map(|graph| (facts, graph, samples)));
    }
    let mut walks: Vec<Walk<'_>> = subjects.iter().map(|(facts, graph, own)| Walk::new(facts, graph, own)).collect();
    let layer_count = |walks: &[Walk<'_>]| walks.iter().map(|walk| walk.waiting.len()).sum::<usize>();
    let of = layer_count(&walks);
    let mut rounded = Rounded::new();
    while let Some(leader) = walks.iter().position(|walk| !walk.waiting.is_empty()) {
        let shared: HashSet<Identity> = walks[leader].next_layers().iter().map(|layer| layer.identity).collect();
        let is_there = |walk: &&mut Walk<'_>| walk.next_layers().iter().any(|layer| shared.contains(&layer.identity));
        let done = round_next(walks.iter_mut().filter(is_there).collect(), job.has_state(), &mut rounded)?;
        walks.iter_mut().for_each(|walk| walk.waiting.retain(|layer| !done.contains(&layer.identity)));
        job.settings.tell(Progress::Rounded { count: of - layer_count(&walks), of });
    }
    Ok(rounded)
}

/// Rounds the layers that the walks come to next, which multiply inputs of one kind. Returns their weights.
fn round_next(mut walks: Vec<&mut Walk<'_>>, has_state: bool, rounded: &mut Rounded) -> Result<HashSet<Identity>> {
    walks.iter_mut().try_for_each(|walk| walk.frontier.advance(walk.waiting[0].index, rounded))?;
    let inputs: Vec<&Tensor> = walks.iter().flat_map(|walk| walk.frontier.all_of(walk.waiting[0].input)).collect();
    let depth = walks[0].waiting[0].depth;
    let moments = moments(&inputs, depth)?;
    let is_usual = || {
        let rows = inputs.iter().map(|tensor| tensor.len() / depth).sum();
        let usual = Statistics::pooled(walks.iter().map(|walk| walk.facts.statistics(walk.waiting[0].input)));
        usual.is_some_and(|usual| usual.channels.len() == depth && covers(&moments, rows, &usual))
    };
    let feedback = (!has_state || is_usual()).then(|| Feedback::new(&moments, depth)).flatten();
    let mut done = HashSet::new();
    for layer in walks.iter().flat_map(|walk| walk.next_layers()).filter(|layer| done.insert(layer.identity)) {
        rounded.extend(feedback.as_ref().map(|feedback| (layer.identity, feedback.round(layer.weights))));
    }
    Ok(done)
}

/// Whether the rows that the moments sum are about as strong as `usual`, in the channels that matter.
fn covers(moments: &[f32], rows: usize, usual: &Statistics) -> bool {
    let depth = usual.channels.len();
    let power = |channel: usize| usual.mean_square(channel);
    let is_missed =
        |&channel: &usize| moments[channel * depth + channel] < LEAST_POWER_SHARE * power(channel) * rows as f32;
    (0..depth).filter(is_missed).map(power).sum::<f32>() <= MOST_MISSED_SHARE * (0..depth).map(power).sum::<f32>()
}

/// One signature's samples on their way through its graph.
struct Walk<'a> {
    facts: &'a Facts<'a>,
    frontier: Frontier<'a>,
    /// The layers whose weights are still to be rounded, in order.
    waiting: Vec<Layer<'a>>,
}

struct Layer<'a> {
    /// Its place among the graph's nodes.
    index: usize,
    input: ValueId,
    weights: &'a [f32],
    identity: Identity,
    depth: usize,
}

impl<'a> Walk<'a> {
    /// `graph` is the first call of the one that `facts` has.
    fn new(facts: &'a Facts<'a>, graph: &'a Graph, samples: &[Example]) -> Self {
        let selection = Selection::new(facts);
        let takes_blocks = |node: &Node| {
            let is_asked = facts.scheme(node).weights == WeightFormat::Int4 && is_worth_compressing(facts, node);
            is_asked && selection.layer_objection(node).is_none() && !facts.is_constant(node.inputs[0])
        };
        let layer = |(index, node): (usize, &Node)| {
            let weights = node.inputs[WEIGHTS];
            Some(Layer {
                index,
                input: node.inputs[0],
                weights: constant(facts.graph, weights)?,
                identity: Identity::of(facts.graph, weights)?,
                depth: facts.graph[weights].ty.shape[1].fixed()?,
            })
        };
        let layers = facts.graph.nodes.iter().enumerate().filter(|(_, node)| takes_blocks(node));
        let frontier = Frontier::new(graph, samples.iter().map(|sample| sample.inputs.clone()).collect());
        Self { facts, frontier, waiting: layers.filter_map(layer).collect() }
    }

    /// The first layer that waits, and the others that multiply the same input.
    fn next_layers(&self) -> Vec<&Layer<'a>> {
        let is_sibling = |layer: &&Layer<'_>| {
            let first = &self.waiting[0];
            layer.input == first.input && layer.depth == first.depth
        };
        self.waiting.iter().filter(is_sibling).collect()
    }
}
