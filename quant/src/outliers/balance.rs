//! Moves outliers from the operands and results of dense layers into their weights.
//!
//! An input channel is divided by a factor before it is rounded, and its column of the weights is multiplied by it. That
//! is SmoothQuant, and the weights pay for it, so the factors go only part of the way. An output channel is divided in
//! the weights, which have a scale for each, and multiplied again once it is a float: that costs nothing. The float
//! product joins the gain of a norm where there is one, and is an operator of its own after a gate or an attention.

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;

use rayon::prelude::*;
use xconv_ir::op::{Activation, Binary};
use xconv_ir::{Graph, Node, Op, Tensor, ValueId};

use super::streams::{Treatment, treatments};
use crate::calibrate::Statistics;
use crate::facts::{Facts, readers};
use crate::format::{Precision, Range, greater};
use crate::ranges::Ranges;
use crate::recipe::WeightFormat;
use crate::report::Notes;
use crate::scaling::constant;
use crate::weights::{Filter, LEAST_COMPRESSED, WEIGHTS};

/// How far the input factors may go toward making all channels alike.
const STRENGTHS: [f32; 7] = [0.0, 0.25, 0.5, 0.625, 0.75, 0.875, 1.0];
/// Where each row is rounded to its own range, the extremes cannot tell which strength is best. Half shares the burden.
const STRENGTH_FOR_ROWS: f32 = 0.5;
/// Four-bit weights can bear less.
const STRENGTH_FOR_INT4: f32 = 0.25;
/// A channel is an outlier if it reaches this many times as far as the median one.
const LEAST_OUTLIER: f32 = 3.0;
/// Every balanced channel fills the range, so each will pass it on other data unless the range is this much wider.
const HEADROOM: f32 = 1.25;

/// Divides each channel of an activation by its factor.
pub(crate) enum Edit {
    /// Before the layers of these indices read it.
    Input { value: ValueId, layers: Vec<usize>, factors: Vec<f32> },
    /// While the layer of this index writes it. Its readers need nothing past `needed`.
    Output { layer: usize, needed: Range, factors: Vec<f32> },
}

pub(crate) fn plan(facts: &Facts<'_>) -> Vec<Edit> {
    let graph = facts.graph;
    if facts.recipe.min_max || facts.statistics.is_empty() {
        return Vec::new();
    }
    let treatments = treatments(facts);
    let is_balanced = |&index: &usize| {
        let node = &graph.nodes[index];
        (treatments[index] == Treatment::Balanced || facts.scheme(node).is_hybrid()) && is_adjustable(facts, node)
    };
    let layers: Vec<usize> = (0..graph.nodes.len()).filter(is_balanced).collect();
    let mut by_input: BTreeMap<ValueId, Vec<usize>> = Default::default();
    for &index in &layers {
        by_input.entry(graph.nodes[index].inputs[0]).or_default().push(index);
    }
    let of_input = |(value, layers): (ValueId, Vec<usize>)| {
        Some(Edit::Input { factors: input_factors(facts, value, &layers)?, value, layers })
    };
    let mut edits: Vec<Edit> = by_input.into_par_iter().filter_map(of_input).collect();

    let rounded: Vec<usize> = layers.into_iter().filter(|&index| treatments[index] == Treatment::Balanced).collect();
    if !rounded.is_empty() && !facts.recipe.per_tensor {
        let ranges = Ranges::new(facts, &mut Notes::default());
        edits.extend(rounded.into_iter().filter_map(|layer| output_edit(facts, &ranges, layer)));
    }
    edits
}

/// Whether the node is a dense layer over the last axis, with weights that nothing else depends on.
fn is_adjustable(facts: &Facts<'_>, node: &Node) -> bool {
    let Op::FullyConnected { .. } = node.op else { return false };
    let weights = node.inputs[WEIGHTS];
    constant(facts.graph, weights).is_some_and(|values| values.len() >= LEAST_COMPRESSED)
        && !facts.sharing.is_shared(facts.graph, weights)
        && !facts.trained.contains_key(&weights)
        && !facts.recipe.keeps_float(&node.location)
        && node.bias().is_none_or(|bias| facts.is_constant(bias))
        && facts.graph[node.inputs[0]].ty.shape.last() == facts.graph[weights].ty.shape.last()
}

/// How many times as far as the median channel each one reaches, or 1 if less. `None` where there is no outlier.
fn excesses(ranges: impl Iterator<Item = Range>) -> Option<Vec<f32>> {
    let magnitudes: Vec<f32> = ranges.map(Range::magnitude).collect();
    let mut sorted = magnitudes.clone();
    sorted.retain(|&magnitude| magnitude > 0.0);
    sorted.sort_unstable_by(f32::total_cmp);
    let median = *sorted.get(sorted.len() / 2)?;
    let has_outlier = sorted.last().is_some_and(|&most| most.is_finite() && most >= LEAST_OUTLIER * median);
    has_outlier.then(|| magnitudes.iter().map(|magnitude| (magnitude / median).max(1.0)).collect())
}

fn input_factors(facts: &Facts<'_>, value: ValueId, layers: &[usize]) -> Option<Vec<f32>> {
    let nodes = layers.iter().map(|&index| &facts.graph.nodes[index]);
    let filters: Vec<Filter<'_>> = nodes.filter_map(|node| Filter::of(facts.graph, node)).collect();
    let statistics = facts.statistics(value).filter(|own| own.channels.len() == filters[0].depth())?;
    let excesses = excesses(statistics.channels.iter().map(|channel| channel.range()))?;
    let at = |strength: f32| excesses.iter().map(|excess| excess.powf(strength)).collect::<Vec<f32>>();
    let scheme = facts.scheme(&facts.graph.nodes[layers[0]]);
    if scheme.is_hybrid() {
        let shared = at(if scheme.weights == WeightFormat::Int4 { STRENGTH_FOR_INT4 } else { STRENGTH_FOR_ROWS });
        let free = zip(&excesses, column_room(facts.graph, layers, excesses.len())).map(|(&own, room)| own.min(room));
        return Some(zip(shared, free).map(|(shared, free)| shared.max(free)).collect());
    }
    let noise = |strength: f32| filters.iter().map(|filter| noise(filter, statistics, &at(strength))).sum::<f32>();
    let (best, _) =
        STRENGTHS.map(|strength| (strength, noise(strength))).into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
    (best > 0.0).then(|| at(best))
}

/// The factor that brings each column of the layers' weights up to the median one, which they bear at no cost.
fn column_room(graph: &Graph, layers: &[usize], depth: usize) -> Vec<f32> {
    let mut room = vec![f32::INFINITY; depth];
    for weights in layers.iter().filter_map(|&index| constant(graph, graph.nodes[index].inputs[WEIGHTS])) {
        let mut largest = vec![0.0; depth];
        for row in weights.chunks_exact(depth) {
            zip(&mut largest, row).for_each(|(most, weight)| *most = greater(*most, weight.abs()));
        }
        let median = *largest.clone().select_nth_unstable_by(depth / 2, f32::total_cmp).1;
        zip(&mut room, largest).for_each(|(room, own)| *room = room.min(median / own));
    }
    room
}

/// Twelve times the noise that rounding the balanced input and weights adds to one row of the layer's results.
fn noise(filter: &Filter<'_>, statistics: &Statistics, factors: &[f32]) -> f32 {
    let balanced = zip(&statistics.channels, factors).map(|(channel, factor)| channel.range().times(factor.recip()));
    let input_step = balanced.fold(Range::EMPTY, Range::hull).span() / 255.0;
    // The bias makes up for the error that the input's mean meets.
    let input_energy: f32 =
        (0..factors.len()).map(|channel| (statistics.deviation(channel) / factors[channel]).powi(2)).sum();
    let of_row = |_, row: &[f32]| {
        let weights = zip(row, factors).map(|(weight, factor)| (weight * factor).abs());
        let weight_step = weights.clone().fold(0.0, greater) / 127.0;
        input_step.powi(2) * weights.map(|weight| weight * weight).sum::<f32>() + weight_step.powi(2) * input_energy
    };
    filter.each_channel(of_row).into_iter().sum()
}

fn output_edit(facts: &Facts<'_>, ranges: &Ranges, layer: usize) -> Option<Edit> {
    let node = &facts.graph.nodes[layer];
    let result = node.outputs[0];
    let scales_freely = matches!(node.op.activation(), Activation::None | Activation::Relu);
    let channels = Filter::of(facts.graph, node)?.channels();
    let statistics = facts.statistics(result).filter(|own| scales_freely && own.channels.len() == channels)?;
    let needed = ranges.get(result, Precision::Int8)?;
    let factors = excesses(statistics.channels.iter().map(|channel| channel.range().clamped(needed)))?;
    Some(Edit::Output { layer, needed, factors })
}

/// `statistics` has each set of the graph's statistics, which follow the edits.
pub(crate) fn apply(graph: &mut Graph, statistics: [&mut Vec<Statistics>; 2], edits: Vec<Edit>) {
    let mut editor =
        Editor { readers: readers(graph), producers: graph.producers(), graph, statistics, added: HashMap::new() };
    for edit in edits {
        match edit {
            Edit::Input { value, layers, factors } => editor.divide_input(value, &layers, &factors),
            Edit::Output { layer, needed, factors } => editor.divide_output(layer, needed, &factors),
        }
    }
    let Editor { graph, statistics, mut added, .. } = editor;
    let nodes = std::mem::take(&mut graph.nodes).into_iter().enumerate();
    let with_added = |(index, node): (usize, Node)| {
        let Neighbours { before, after } = added.remove(&index).unwrap_or_default();
        before.into_iter().chain([node]).chain(after)
    };
    graph.nodes = nodes.flat_map(with_added).collect();
    statistics.into_iter().for_each(|own| own.resize(graph.values.len(), Statistics::default()));
}

/// The products that go around a layer.
#[derive(Default)]
struct Neighbours {
    before: Option<Node>,
    after: Option<Node>,
}

struct Editor<'a> {
    graph: &'a mut Graph,
    statistics: [&'a mut Vec<Statistics>; 2],
    /// These two are of the graph as it was.
    readers: Vec<Vec<usize>>,
    producers: Vec<Option<usize>>,
    /// By the layer's index.
    added: HashMap<usize, Neighbours>,
}

impl Editor<'_> {
    fn divide_input(&mut self, value: ValueId, layers: &[usize], factors: &[f32]) {
        let inverses: Vec<f32> = factors.iter().map(|factor| factor.recip()).collect();
        let has_no_other_reader = self.readers[value.0].len() == layers.len();
        let balanced = if has_no_other_reader && self.fold_into_norm(value, &inverses) {
            value
        } else {
            let balanced = self.copy_of(value);
            self.added.entry(layers[0]).or_default().before = Some(self.product(layers[0], value, &inverses, balanced));
            balanced
        };
        self.each_statistics(balanced, |statistics| statistics.scale(&inverses));
        for &layer in layers {
            self.graph.nodes[layer].inputs[0] = balanced;
            let weights = self.graph.nodes[layer].inputs[WEIGHTS];
            self.graph[weights].constant =
                self.scaled(weights, |_, row| zip(row, factors).for_each(|(x, by)| *x *= by));
        }
    }

    fn divide_output(&mut self, layer: usize, needed: Range, factors: &[f32]) {
        let inverses: Vec<f32> = factors.iter().map(|factor| factor.recip()).collect();
        let node = self.graph.nodes[layer].clone();
        let weights = node.inputs[WEIGHTS];
        self.graph[weights].constant =
            self.scaled(weights, |index, row| row.iter_mut().for_each(|x| *x *= inverses[index]));
        if let Some(bias) = node.bias() {
            self.graph.nodes[layer].inputs[WEIGHTS + 1] = self.times_channels(bias, &inverses);
        }
        let balanced = self.copy_of(node.outputs[0]);
        self.each_statistics(balanced, |statistics| {
            statistics.clamp(needed);
            statistics.scale(&inverses);
            statistics.add_headroom(HEADROOM);
        });
        self.graph.nodes[layer].outputs[0] = balanced;
        self.added.entry(layer).or_default().after = Some(self.product(layer, balanced, factors, node.outputs[0]));
    }

    /// Multiplies the gain and the offset that a value comes from, if it comes from nothing else.
    fn fold_into_norm(&mut self, value: ValueId, factors: &[f32]) -> bool {
        let offset = self.step_by_channel(value, Binary::Add, factors.len());
        let scaled = offset.map_or(value, |(index, position)| self.graph.nodes[index].inputs[1 - position]);
        let is_own = offset.is_none() || self.readers[scaled.0].len() == 1;
        let Some(gain) = self.step_by_channel(scaled, Binary::Mul, factors.len()).filter(|_| is_own) else {
            return false;
        };
        for (index, position) in offset.into_iter().chain([gain]) {
            self.graph.nodes[index].inputs[position] =
                self.times_channels(self.graph.nodes[index].inputs[position], factors);
        }
        if offset.is_some() {
            self.each_statistics(scaled, |statistics| statistics.scale(factors));
        }
        true
    }

    /// The node that computes a value with a constant vector, and the vector's place among its operands.
    fn step_by_channel(&self, value: ValueId, kind: Binary, channels: usize) -> Option<(usize, usize)> {
        let index = self.producers[value.0].filter(|_| !self.graph.outputs.contains(&value))?;
        let node = Some(&self.graph.nodes[index]).filter(|node| node.op == kind.into())?;
        let is_vector = |&id: &ValueId| {
            let tensor = self.graph[id].constant.as_ref();
            tensor.is_some_and(|tensor| tensor.len() == channels && tensor.shape().last() == Some(&channels))
        };
        Some((index, node.inputs.iter().position(is_vector)?))
    }

    /// A new value with the type and the statistics of `like`.
    fn copy_of(&mut self, like: ValueId) -> ValueId {
        let id = self.graph.add_value(self.graph[like].ty.clone());
        for statistics in &mut self.statistics {
            statistics.resize(id.0, Statistics::default());
            statistics.push(statistics[like.0].clone());
        }
        id
    }

    fn each_statistics(&mut self, id: ValueId, change: impl Fn(&mut Statistics)) {
        self.statistics.iter_mut().for_each(|statistics| change(&mut statistics[id.0]));
    }

    /// `result = x * factors`, under the name of the layer of that index.
    fn product(&mut self, layer: usize, x: ValueId, factors: &[f32], result: ValueId) -> Node {
        let inputs = vec![x, self.graph.add_constant(Tensor::vector(factors.to_vec()))];
        let location = self.graph.nodes[layer].location.clone();
        Node { op: Binary::Mul.into(), inputs, outputs: vec![result], regions: Vec::new(), location }
    }

    /// A new constant, since small ones are shared.
    fn times_channels(&mut self, vector: ValueId, factors: &[f32]) -> ValueId {
        let scaled = self.scaled(vector, |_, row| zip(row, factors).for_each(|(x, by)| *x *= by));
        scaled.map_or(vector, |tensor| self.graph.add_constant(tensor))
    }

    /// A float constant with each row changed.
    fn scaled(&self, id: ValueId, change: impl Fn(usize, &mut [f32]) + Sync) -> Option<Tensor> {
        let tensor = self.graph[id].constant.as_ref()?;
        let mut values = tensor.values::<f32>().ok()?.to_vec();
        values.par_chunks_mut(*tensor.shape().last()?).enumerate().for_each(|(index, row)| change(index, row));
        Some(Tensor::new(tensor.shape(), values))
    }
}
