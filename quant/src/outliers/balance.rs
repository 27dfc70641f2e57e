//! Finds the factors that move outliers from the operands and results of dense layers into their weights.
//!
//! An input channel is divided by a factor before it is rounded, and its column of the weights is multiplied by it. That
//! is SmoothQuant, and the weights pay for it, so the factors go only part of the way. An output channel is divided in
//! the weights, which have a scale for each, and multiplied again once it is a float: that costs nothing. The float
//! product joins the gain of a norm where there is one, and is an operator of its own after a gate or an attention.

use std::collections::{BTreeSet, HashMap};
use std::iter::zip;

use rayon::prelude::*;
use xconv_ir::op::Activation;
use xconv_ir::{Node, Op, ValueId};

use super::edit::{Edit, Layer};
use super::streams::{Treatment, treatments};
use crate::calibrate::Statistics;
use crate::facts::Facts;
use crate::format::{Precision, Range, greater};
use crate::ranges::Ranges;
use crate::recipe::WeightFormat;
use crate::report::Notes;
use crate::scaling::constant;
use crate::sharing::Identity;
use crate::weights::{Filter, LEAST_COMPRESSED, WEIGHTS};

/// How far the input factors may go toward making all channels alike.
const STRENGTHS: [f32; 7] = [0.0, 0.25, 0.5, 0.625, 0.75, 0.875, 1.0];
/// Where each row is rounded to its own range, the extremes cannot tell which strength is best. Half shares the burden.
const STRENGTH_FOR_ROWS: f32 = 0.5;
/// Four-bit weights can bear less.
const STRENGTH_FOR_INT4: f32 = 0.25;
/// A channel is an outlier if it reaches this many times as far as the median one.
const LEAST_OUTLIER: f32 = 3.0;

pub(crate) fn plan(all: &[Facts<'_>]) -> Vec<Edit> {
    if all.iter().any(|facts| facts.recipe.min_max || facts.statistics.is_empty()) {
        return Vec::new();
    }
    let treatments: Vec<Vec<Treatment>> = all.iter().map(treatments).collect();
    let matrices = adjustable_matrices(all, &treatments);
    let of_inputs = |layers: Vec<Layer>| Some(Edit::Inputs { factors: input_factors(all, &layers)?, layers });
    let mut edits: Vec<Edit> = joined_by_inputs(all, &matrices).into_par_iter().filter_map(of_inputs).collect();

    let is_rounded = |layer: &Layer| treatments[layer.scope][layer.index] == Treatment::Balanced;
    let rounded: Vec<Vec<Layer>> = matrices.into_iter().filter(|readers| readers.iter().all(is_rounded)).collect();
    if !rounded.is_empty() && !all[0].recipe.per_tensor {
        let ranges: Vec<Ranges> = all.iter().map(|facts| Ranges::new(facts, &mut Notes::default())).collect();
        edits.extend(rounded.into_iter().filter_map(|readers| output_edit(all, &ranges, readers)));
    }
    edits
}

fn node<'a>(all: &[Facts<'a>], layer: Layer) -> &'a Node {
    &all[layer.scope].graph.nodes[layer.index]
}

/// The readers of each matrix that may be scaled. Signatures may share one, and it stays shared if they all scale alike.
/// Within a graph, as in an unrolled loop, each reader would need an operator more.
fn adjustable_matrices(all: &[Facts<'_>], treatments: &[Vec<Treatment>]) -> Vec<Vec<Layer>> {
    let mut by_matrix: HashMap<Option<Identity>, Vec<Layer>> = HashMap::new();
    for (scope, facts) in all.iter().enumerate() {
        for (index, node) in facts.graph.nodes.iter().enumerate() {
            let gains = treatments[scope][index] == Treatment::Balanced || facts.scheme(node).is_hybrid();
            if gains && is_adjustable(facts, node) {
                by_matrix
                    .entry(Identity::of(facts.graph, node.inputs[WEIGHTS]))
                    .or_default()
                    .push(Layer { scope, index });
            }
        }
    }
    let is_free = |readers: &Vec<Layer>| {
        let facts = &all[readers[0].scope];
        let has_no_other =
            facts.sharing.reader_count(facts.graph, node(all, readers[0]).inputs[WEIGHTS]) == readers.len();
        has_no_other && readers.is_sorted_by(|a, b| a.scope < b.scope)
    };
    let mut matrices: Vec<Vec<Layer>> = by_matrix.into_values().filter(is_free).collect();
    matrices.sort();
    matrices
}

/// The sets of layers that need the same factors, since they share an input or a matrix.
fn joined_by_inputs(all: &[Facts<'_>], matrices: &[Vec<Layer>]) -> Vec<Vec<Layer>> {
    let input = |layer: Layer| (layer.scope, node(all, layer).inputs[0]);
    let mut by_input: HashMap<(usize, ValueId), Vec<usize>> = HashMap::new();
    for (matrix, readers) in matrices.iter().enumerate() {
        readers.iter().for_each(|&layer| by_input.entry(input(layer)).or_default().push(matrix));
    }
    let mut is_taken = vec![false; matrices.len()];
    let mut sets = Vec::new();
    for first in 0..matrices.len() {
        let mut layers: Vec<Layer> = Vec::new();
        let mut pending = vec![first];
        while let Some(matrix) = pending.pop() {
            if !std::mem::replace(&mut is_taken[matrix], true) {
                layers.extend(&matrices[matrix]);
                pending.extend(matrices[matrix].iter().flat_map(|&layer| &by_input[&input(layer)]));
            }
        }
        layers.sort();
        sets.extend((!layers.is_empty()).then_some(layers));
    }
    sets
}

/// Whether the node is a dense layer over the last axis, with weights that may change.
fn is_adjustable(facts: &Facts<'_>, node: &Node) -> bool {
    let Op::FullyConnected { .. } = node.op else { return false };
    let weights = node.inputs[WEIGHTS];
    constant(facts.graph, weights).is_some_and(|values| values.len() >= LEAST_COMPRESSED)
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

fn input_factors(all: &[Facts<'_>], layers: &[Layer]) -> Option<Vec<f32>> {
    let mut filters: Vec<Filter<'_>> = Vec::new();
    for filter in layers.iter().filter_map(|&layer| Filter::of(all[layer.scope].graph, node(all, layer))) {
        if !filters.iter().any(|seen| std::ptr::eq(seen.values, filter.values)) {
            filters.push(filter);
        }
    }
    let inputs: BTreeSet<_> = layers.iter().map(|&layer| (layer.scope, node(all, layer).inputs[0])).collect();
    let pooled = Statistics::pooled(inputs.into_iter().map(|(scope, id)| all[scope].statistics(id)))?;
    let statistics = Some(&pooled).filter(|own| own.channels.len() == filters[0].depth())?;
    let excesses = excesses(statistics.channels.iter().map(|channel| channel.range()))?;
    let at = |strength: f32| excesses.iter().map(|excess| excess.powf(strength)).collect::<Vec<f32>>();
    let scheme = all[layers[0].scope].scheme(node(all, layers[0]));
    if scheme.is_hybrid() {
        let shared = at(if scheme.weights == WeightFormat::Int4 { STRENGTH_FOR_INT4 } else { STRENGTH_FOR_ROWS });
        let free = zip(&excesses, column_room(&filters, excesses.len())).map(|(&own, room)| own.min(room));
        return Some(zip(shared, free).map(|(shared, free)| shared.max(free)).collect());
    }
    let noise = |strength: f32| filters.iter().map(|filter| noise(filter, statistics, &at(strength))).sum::<f32>();
    let (best, _) =
        STRENGTHS.map(|strength| (strength, noise(strength))).into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
    (best > 0.0).then(|| at(best))
}

/// The factor that brings each column of the layers' weights up to the median one, which they bear at no cost.
fn column_room(filters: &[Filter<'_>], depth: usize) -> Vec<f32> {
    let mut room = vec![f32::INFINITY; depth];
    for filter in filters {
        let mut largest = vec![0.0; depth];
        for row in filter.values.chunks_exact(depth) {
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

/// `layers` share their weights. `ranges` has those of each scope.
fn output_edit(all: &[Facts<'_>], ranges: &[Ranges], layers: Vec<Layer>) -> Option<Edit> {
    let result = |layer: Layer| node(all, layer).outputs[0];
    let scales_freely =
        |&layer: &Layer| matches!(node(all, layer).op.activation(), Activation::None | Activation::Relu);
    let channels = Filter::of(all[layers[0].scope].graph, node(all, layers[0]))?.channels();
    let statistics = Statistics::pooled(layers.iter().map(|&layer| all[layer.scope].statistics(result(layer))))?;
    if statistics.channels.len() != channels || !layers.iter().all(scales_freely) {
        return None;
    }
    let mut needs = layers.iter().map(|&layer| ranges[layer.scope].get(result(layer), Precision::Int8));
    let needed = needs.try_fold(Range::EMPTY, |so_far, own| Some(so_far.hull(own?)))?;
    let factors = excesses(statistics.channels.iter().map(|channel| channel.range().clamped(needed)))?;
    Some(Edit::Outputs { layers, needed, factors })
}
