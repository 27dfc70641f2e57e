//! Evens out the channels of an activation, which all share one scale, without changing what the model computes.
//!
//! The layers that write a narrow channel multiply it up, and those that read it divide again. Weights have a scale for
//! each output channel, so the writers lose nothing. A factor is only a root of the channel's shortfall: the
//! rest is room for values that calibration missed, and spares the readers' weights, which only in a depthwise layer
//! have a scale for each of these channels.

use xconv_ir::op::{Activation, Binary, Reduction, Unary};
use xconv_ir::{Graph, Node, Op, Tensor, ValueId};

use crate::Settings;
use crate::calibrate::{Statistics, channel_count};
use crate::facts::readers;
use crate::format::Range;
use crate::prepare::TrainedWeights;
use crate::role::{activation, bias_position, constant, real_inputs};
use crate::weights::Filter;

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

pub(crate) fn equalize(
    graph: &mut Graph,
    statistics: &mut [Statistics],
    trained: &TrainedWeights,
    settings: &Settings<'_>,
) {
    let (readers, producers) = (readers(graph), graph.producers());
    let is_open = |graph: &Graph, node: &Node| {
        let mut parameters = node.inputs.iter().skip(1);
        is_layer(node)
            && !settings.keeps_float(&node.location)
            && parameters.all(|id| {
                let is_own = readers[id.0].len() == 1 && !graph.outputs.contains(id);
                graph[*id].constant.is_some() && is_own && !trained.contains_key(id)
            })
    };
    let mut visited = vec![false; graph.values.len()];
    for index in 0..graph.nodes.len() {
        let Some(&start) = graph.nodes[index].outputs.first().filter(|id| !visited[id.0]) else { continue };
        let (mut region, mut pending, mut is_closed) = (Region::default(), vec![start], true);
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut visited[id.0], true) {
                continue;
            }
            region.values.push(id);
            is_closed &= producers[id.0].is_some() && !graph.outputs.contains(&id);
            for &index in producers[id.0].iter().chain(&readers[id.0]) {
                let node = &graph.nodes[index];
                if passes_factors(graph, node) {
                    pending.extend(real_inputs(graph, node).chain(node.outputs.iter().copied()));
                } else if !is_open(graph, node) {
                    is_closed = false;
                } else if node.outputs[0] == id {
                    is_closed &= activation(&node.op) != Activation::ReluN1To1;
                    region.writers.push(index);
                } else {
                    is_closed &= reads_channels(graph, node);
                    region.readers.push(index);
                }
            }
        }
        if let Some(factors) = is_closed.then(|| factors(graph, &region, statistics)).flatten() {
            region.values.iter().for_each(|id| statistics[id.0].scale(&factors));
            region.writers.iter().for_each(|&index| scale_outputs(graph, index, &factors));
            region.readers.iter().for_each(|&index| divide_inputs(graph, index, &factors));
        }
    }
}

fn is_layer(node: &Node) -> bool {
    matches!(node.op, Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::FullyConnected { .. })
}

/// Whether the last axis of a layer's weights runs over the channels of its input.
fn reads_channels(graph: &Graph, node: &Node) -> bool {
    graph[node.inputs[0]].ty.shape.last() == graph[node.inputs[1]].ty.shape.last()
}

/// Whether a positive factor for each channel of the operands is the same factor on the result.
fn passes_factors(graph: &Graph, node: &Node) -> bool {
    let [result] = node.outputs[..] else { return false };
    let last = |id: ValueId| graph[id].ty.shape.last().and_then(|dim| dim.fixed());
    let is_linear = match &node.op {
        Op::Binary(Binary::Add | Binary::Sub, _) | Op::Pool2D(_) => {
            matches!(activation(&node.op), Activation::None | Activation::Relu)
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
            // Under a ReLU6, a channel that reaches 6 has no room and stays, and the others stay under the widest.
            let room =
                [all.high / high, all.low / low].into_iter().filter(|room| *room >= 1.0).fold(f32::INFINITY, f32::min);
            *factor = factor.min(if is_free { room.sqrt() } else { room.sqrt().sqrt() });
        }
    }
    // A channel that calibration never woke says nothing of its size.
    let is_dead =
        |channel: usize| region.values.iter().all(|id| statistics[id.0].channels[channel].range().span() == 0.0);
    Some(factors.iter().enumerate().map(|(channel, &factor)| if is_dead(channel) { 1.0 } else { factor }).collect())
}

/// Multiplies a constant by factors that repeat along it, each for a run of `run` elements.
fn multiply(graph: &mut Graph, id: ValueId, factors: &[f32], run: usize) {
    let (Some(values), Some(shape)) = (constant(graph, id), graph[id].ty.fixed_shape()) else { return };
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
    multiply(graph, node.inputs[1], factors, run);
    node.inputs.get(bias_position(&node.op)).into_iter().for_each(|&bias| multiply(graph, bias, factors, 1));
}

fn divide_inputs(graph: &mut Graph, index: usize, factors: &[f32]) {
    multiply(graph, graph.nodes[index].inputs[1], &factors.iter().map(|factor| factor.recip()).collect::<Vec<_>>(), 1);
}
