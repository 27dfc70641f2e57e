//! Evens out the channels of an activation, which all share one scale, without changing what the model computes.
//!
//! The layers that write a narrow channel multiply it up, and those that read it divide again. Weights have a scale for
//! each output channel, so the writers lose nothing. A factor is only a root of the channel's shortfall: the
//! rest is headroom for values that calibration missed, and spares the readers' weights, which only in a depthwise layer
//! have a scale for each of these channels.

use xconv_capabilities::Feature;
use xconv_ir::op::{Activation, Binary, Reduction, Unary};
use xconv_ir::{DType, Graph, Model, Node, Op, Tensor, ValueId};

use crate::calibrate::{Calibrated, Statistics, channel_count};
use crate::facts::readers;
use crate::format::Range;
use crate::prepare::TrainedWeights;
use crate::scaling::{constant, real_inputs};
use crate::scope::Scopes;
use crate::weights::{Filter, WEIGHTS};
use crate::{Recipe, Settings};

const MOST_FACTOR: f32 = 16.0;
/// A channel that showed fewer values, as a dense layer's usually does, has not shown its range.
const LEAST_VALUES: u64 = 2048;

/// Values whose channels must all be scaled alike, with the layers around them.
#[derive(Default)]
struct Region {
    values: Vec<ValueId>,
    writers: Vec<usize>,
    readers: Vec<usize>,
}

/// `trained` has the grids of each scope.
pub(crate) fn equalize(
    model: &mut Model,
    scopes: &Scopes,
    calibrated: &mut Calibrated,
    trained: &[TrainedWeights],
    settings: &Settings<'_>,
) {
    let recipe = &settings.recipe;
    let has_channel_scales = !recipe.per_tensor && settings.capabilities.has(Feature::dense_channel_scales(DType::I8));
    if !recipe.refines_int8() || !has_channel_scales {
        return;
    }
    for (place, scope) in scopes.list.iter().enumerate() {
        let graph = scope.graph_mut(model);
        for region in Finder::new(graph, &trained[place], recipe).regions() {
            let Some(factors) = factors(graph, &region, &calibrated.statistics[place]) else { continue };
            for id in &region.values {
                calibrated.statistics[place][id.0].scale(&factors);
                calibrated.trial_statistics[place][id.0].scale(&factors);
            }
            region.writers.iter().for_each(|&index| scale_outputs(graph, index, &factors));
            region.readers.iter().for_each(|&index| divide_inputs(graph, index, &factors));
        }
    }
}

struct Finder<'a> {
    graph: &'a Graph,
    trained: &'a TrainedWeights,
    recipe: &'a Recipe,
    readers: Vec<Vec<usize>>,
    producers: Vec<Option<usize>>,
    visited: Vec<bool>,
}

impl<'a> Finder<'a> {
    fn new(graph: &'a Graph, trained: &'a TrainedWeights, recipe: &'a Recipe) -> Self {
        let visited = vec![false; graph.values.len()];
        Self { graph, trained, recipe, readers: readers(graph), producers: graph.producers(), visited }
    }

    fn regions(mut self) -> Vec<Region> {
        let results = self.graph.nodes.iter().filter_map(|node| node.outputs.first());
        results.filter_map(|&start| self.region(start)).collect()
    }

    /// The region around a value that is in none yet, if adjustable layers enclose it.
    fn region(&mut self, start: ValueId) -> Option<Region> {
        let graph = self.graph;
        let mut region = Region::default();
        let mut pending = vec![start];
        let mut is_enclosed = !self.visited[start.0];
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut self.visited[id.0], true) {
                continue;
            }
            region.values.push(id);
            is_enclosed &= self.producers[id.0].is_some() && !graph.outputs.contains(&id);
            for &index in self.producers[id.0].iter().chain(&self.readers[id.0]) {
                let node = &graph.nodes[index];
                if passes_factors(graph, node) {
                    pending.extend(real_inputs(graph, node).chain(node.outputs.iter().copied()));
                } else if !self.is_adjustable(node) {
                    is_enclosed = false;
                } else if node.outputs[0] == id {
                    is_enclosed &= node.op.activation() != Activation::ReluN1To1;
                    region.writers.push(index);
                } else {
                    is_enclosed &= reads_channels(graph, node);
                    region.readers.push(index);
                }
            }
        }
        is_enclosed.then_some(region)
    }

    /// Whether the node is a layer whose weights and bias may be scaled, since nothing else depends on them.
    fn is_adjustable(&self, node: &Node) -> bool {
        let is_own = |id: ValueId| self.readers[id.0].len() == 1 && !self.graph.outputs.contains(&id);
        let is_free = |id: ValueId| self.graph[id].constant.is_some() && is_own(id) && !self.trained.contains_key(&id);
        matches!(node.op, Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::FullyConnected { .. })
            && !self.recipe.keeps_float(&node.location)
            && node.weights().into_iter().chain(node.bias()).all(is_free)
    }
}

/// Whether the last axis of a layer's weights runs over the channels of its input.
fn reads_channels(graph: &Graph, node: &Node) -> bool {
    graph[node.inputs[0]].ty.shape.last() == graph[node.inputs[WEIGHTS]].ty.shape.last()
}

/// Whether a positive factor for each channel of the operands is the same factor on the result.
fn passes_factors(graph: &Graph, node: &Node) -> bool {
    let [result] = node.outputs[..] else { return false };
    let last = |id: ValueId| graph[id].ty.shape.last().and_then(|dim| dim.fixed());
    let is_linear = match &node.op {
        Op::Binary(Binary::Add | Binary::Sub, _) | Op::Pool2D(_) => {
            matches!(node.op.activation(), Activation::None | Activation::Relu)
        }
        Op::Reduce { kind: Reduction::Mean | Reduction::Max | Reduction::Sum, axes, .. } => {
            !axes.contains(&(graph[node.inputs[0]].ty.rank() - 1))
        }
        Op::Pad => node.inputs.len() == 2,
        op => matches!(op, Op::Unary(Unary::Relu) | Op::LeakyRelu { .. } | Op::Reshape | Op::Resize { .. }),
    };
    is_linear && last(result).is_some() && real_inputs(graph, node).all(|id| last(id) == last(result))
}

fn factors(graph: &Graph, region: &Region, statistics: &[Statistics]) -> Option<Vec<f32>> {
    let channels = graph[region.values[0]].ty.shape.last()?.fixed()?;
    let is_depthwise = |&index: &usize| matches!(graph.nodes[index].op, Op::DepthwiseConv2D(_));
    let is_free = region.readers.iter().all(is_depthwise);
    if statistics[region.values[0].0].count < LEAST_VALUES {
        return None;
    }
    let mut factors = vec![MOST_FACTOR; channels];
    for &id in &region.values {
        let own = &statistics[id.0];
        let all =
            own.range().filter(|range| range.is_finite() && channel_count(&graph[id].ty) == channels)?.with_zero();
        for (factor, channel) in factors.iter_mut().zip(&own.channels) {
            let Range { low, high } = channel.likely_range().with_zero().clamped(all);
            // Under a ReLU6, a channel that reaches 6 has no shortfall and stays, and the others stay under the widest.
            let ratios = [all.high / high, all.low / low];
            let shortfall = ratios.into_iter().filter(|ratio| *ratio >= 1.0).fold(f32::INFINITY, f32::min);
            *factor = factor.min(if is_free { shortfall.sqrt() } else { shortfall.sqrt().sqrt() });
        }
    }
    // A channel that calibration never woke says nothing of its size.
    let is_dead =
        |channel: usize| region.values.iter().all(|id| statistics[id.0].channels[channel].range().span() == 0.0);
    Some(factors.iter().enumerate().map(|(channel, &factor)| if is_dead(channel) { 1.0 } else { factor }).collect())
}

/// Multiplies a constant by factors that repeat along it, each for a run of `run` elements.
fn multiply(graph: &mut Graph, id: ValueId, factors: &[f32], run: usize) {
    let Some((values, shape)) = constant(graph, id).zip(graph[id].ty.fixed_shape()) else { return };
    let mut values = values.to_vec();
    match run {
        1 => values
            .chunks_mut(factors.len())
            .for_each(|row| row.iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor)),
        _ => values.chunks_mut(run).zip(factors).for_each(|(row, factor)| row.iter_mut().for_each(|x| *x *= factor)),
    }
    graph[id].constant = Some(Tensor::new(&shape, values));
}

fn scale_outputs(graph: &mut Graph, index: usize, factors: &[f32]) {
    let node = graph.nodes[index].clone();
    let run = Filter::of(graph, &node)
        .filter(|filter| filter.axis == 0)
        .map_or(1, |filter| filter.values.len() / factors.len());
    multiply(graph, node.inputs[WEIGHTS], factors, run);
    node.bias().into_iter().for_each(|bias| multiply(graph, bias, factors, 1));
}

fn divide_inputs(graph: &mut Graph, index: usize, factors: &[f32]) {
    multiply(
        graph,
        graph.nodes[index].inputs[WEIGHTS],
        &factors.iter().map(|factor| factor.recip()).collect::<Vec<_>>(),
        1,
    );
}
