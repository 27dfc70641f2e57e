//! The weights and the bias of a layer, as integers.

use std::iter::zip;

use rayon::prelude::*;
use xconv_capabilities::Feature;
use xconv_ir::op::{Grid, Padding};
use xconv_ir::{DType, Graph, Node, Op, Quantization, Tensor, ValueId};
use xconv_templates::{Operand, Output};

use crate::facts::Facts;
use crate::format::{Format, Range, TASK_ELEMENTS, greater, lesser, nearest};
use crate::report::{NoteKind, Notes};
use crate::scaling::constant;

/// The place of the weights among any layer's operands.
pub(crate) const WEIGHTS: usize = 1;
/// Smaller weights stay in float beside float activations: their scales would take what they save.
pub const LEAST_COMPRESSED: usize = 1024;
const MOST_LEVEL: f32 = 127.0;
/// Runtimes refuse a smaller factor from the sums to the result.
const LEAST_FACTOR: f32 = 1.0 / (1u32 << 31) as f32;
/// The most products of an int16 and an int8 that 32 bits can sum.
const MOST_TERMS_IN_32_BITS: usize = (1 << 31) / (32768 * 127);

pub(crate) struct Stored {
    pub tensor: Tensor,
    pub quantization: Quantization,
}

pub(crate) struct Parameters {
    pub weights: Stored,
    /// Beside float activations, the bias stays as it is.
    pub bias: Option<Stored>,
}

/// The formats of an integer layer's activations.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Formats {
    pub input: Format,
    pub result: Format,
}

impl Formats {
    /// What the sum of products and the bias may each reach, so that both together fit the accumulator.
    fn accumulator_limit(self) -> f32 {
        if self.input.dtype == DType::I16 { 2f32.powi(46) } else { 2f32.powi(30) }
    }

    /// How far a level of the input can be from its zero point.
    fn farthest_level(self) -> f32 {
        if self.input.dtype == DType::I16 { 32768.0 } else { 255.0 }
    }
}

/// A layer's weights, read as `[outer, channels, inner]`, where one of `outer` and `inner` is 1.
pub(crate) struct Filter<'a> {
    pub values: &'a [f32],
    pub shape: Vec<usize>,
    pub axis: usize,
}

impl<'a> Filter<'a> {
    pub fn of(graph: &'a Graph, node: &Node) -> Option<Self> {
        let weights = node.weights()?;
        let values = constant(graph, weights).filter(|values| !values.is_empty())?;
        Some(Self { values, shape: graph[weights].ty.fixed_shape()?, axis: node.op.traits().channel_axis()? })
    }

    pub fn channels(&self) -> usize {
        self.shape[self.axis]
    }

    /// The weights of one output channel.
    pub fn depth(&self) -> usize {
        self.values.len() / self.channels()
    }

    /// `summary` of each channel's weights.
    pub fn each_channel<T: Send>(&self, summary: impl Fn(usize, &[f32]) -> T + Sync) -> Vec<T> {
        let channels = self.channels();
        let depth = self.depth();
        let one = |channel: usize| match self.axis {
            0 => summary(channel, &self.values[channel * depth..][..depth]),
            _ => summary(channel, &self.values[channel..].iter().step_by(channels).copied().collect::<Vec<_>>()),
        };
        (0..channels).into_par_iter().with_min_len(TASK_ELEMENTS.div_ceil(depth)).map(one).collect()
    }

    fn levels(&self, scales: &[f32]) -> Vec<i8> {
        let mut levels = vec![0; self.values.len()];
        let row = if self.axis == 0 { self.depth() } else { self.channels() };
        let rows =
            levels.par_chunks_mut(row).zip(self.values.par_chunks(row)).with_min_len(TASK_ELEMENTS.div_ceil(row));
        rows.enumerate().for_each(|(index, (levels, values))| match self.axis {
            0 => zip(levels, values).for_each(|(level, &x)| *level = level_of(x, scales[index]) as i8),
            _ => zip(zip(levels, values), scales).for_each(|((level, &x), &scale)| *level = level_of(x, scale) as i8),
        });
        levels
    }
}

#[inline]
fn level_of(x: f32, scale: f32) -> f32 {
    nearest(lesser(greater(x / scale, -MOST_LEVEL), MOST_LEVEL))
}

/// Whether a layer beside float activations gains by integer weights, and a template function allows them.
pub(crate) fn is_worth_compressing(facts: &Facts<'_>, node: &Node) -> bool {
    let Some(values) = node.weights().and_then(|id| constant(facts.graph, id)) else { return false };
    let has_function = facts.families.function(facts.graph, node, Output::Float32).is_some();
    values.len() >= LEAST_COMPRESSED && has_function && Range::of(values).is_finite() && facts.delicacy(node).is_none()
}

/// A constant matrix as int8, with a scale for each row.
pub(crate) fn by_rows(graph: &Graph, matrix: ValueId) -> Option<Stored> {
    let filter = Filter { values: constant(graph, matrix)?, shape: graph[matrix].ty.fixed_shape()?, axis: 0 };
    let scales = filter.each_channel(|_, row| usable(Range::of(row).magnitude() / MOST_LEVEL));
    let tensor = Tensor::new(&filter.shape, filter.levels(&scales));
    Some(Stored { tensor, quantization: Quantization { zero_points: vec![0; scales.len()], scales, axis: 0 } })
}

/// Weights that are all zero get a scale that no product with it can underflow.
fn usable(scale: f32) -> f32 {
    if scale.is_normal() { scale } else { f32::MIN_POSITIVE.sqrt() }
}

/// `formats` is `None` for a layer that computes in float.
pub(crate) fn quantize(
    facts: &Facts<'_>,
    node: &Node,
    formats: Option<Formats>,
    notes: &mut Notes,
) -> Option<Parameters> {
    let filter = Filter::of(facts.graph, node)?;
    let bias = real_bias(facts.graph, node, &filter, formats);
    let magnitudes = filter.each_channel(|_, weights| Range::of(weights).magnitude());
    let needs_distinct_scales =
        formats.is_none() && facts.settings.capabilities.needs_hybrid_channel_scales(facts.graph, node);
    let is_per_channel = needs_distinct_scales
        || has_channel_scales(facts, node, formats.map_or(DType::F32, |formats| formats.input.dtype));

    let grid = facts.trained.get(&node.inputs[WEIGHTS]);
    let trained = grid.and_then(|grid| trained_scales(grid, &filter, &magnitudes, is_per_channel));
    let is_trained = trained.is_some();
    if grid.is_some() && !is_trained {
        let message = "moved trained weights to the symmetric 8-bit grid that TFLite needs";
        notes.add(NoteKind::Regridded, message, &node.location);
    }
    let mut scales = trained.unwrap_or_else(|| magnitudes.iter().map(|magnitude| magnitude / MOST_LEVEL).collect());
    scales.iter_mut().for_each(|scale| *scale = usable(*scale));
    if formats
        .is_some_and(|formats| fit_accumulator(&mut scales, &magnitudes, filter.depth(), bias.as_deref(), formats))
    {
        notes.add(NoteKind::BiasOverflow, "raised a weight scale so that the bias fits", &node.location);
    }
    if !is_per_channel {
        let coarsest = scales.iter().copied().fold(0.0, f32::max);
        scales.fill(coarsest);
    }
    if needs_distinct_scales && scales.iter().all(|&scale| scale == scales[0]) {
        scales[0] = scales[0].next_up();
    }

    let has_one_scale = (is_trained || !is_per_channel) && scales.iter().all(|&scale| scale == scales[0]);
    let listed = |scales: &[f32], axis| match has_one_scale {
        true => Quantization::per_tensor(scales[0], 0),
        false => Quantization { scales: scales.to_vec(), zero_points: vec![0; scales.len()], axis },
    };
    let bias = bias.zip(formats).map(|(mut bias, formats)| {
        let errors = (!is_trained && !facts.recipe.min_max).then(|| mean_errors(facts, node, &filter, &scales));
        zip(&mut bias, errors.flatten().unwrap_or_default()).for_each(|(bias, error)| *bias -= error);
        let steps: Vec<f32> = scales.iter().map(|scale| scale * formats.input.scale).collect();
        Stored { tensor: bias_levels(&bias, &steps, formats.input.dtype), quantization: listed(&steps, 0) }
    });
    let tensor = Tensor::new(&filter.shape, filter.levels(&scales));
    Some(Parameters { weights: Stored { tensor, quantization: listed(&scales, filter.axis) }, bias })
}

/// The bias of each channel. LiteRT sums a 16-bit layer in 64 bits only if it has one, so a deep layer gets zeros.
fn real_bias(graph: &Graph, node: &Node, filter: &Filter<'_>, formats: Option<Formats>) -> Option<Vec<f32>> {
    let is_wide = formats.is_some_and(|formats| formats.input.dtype == DType::I16);
    let zeros = (is_wide && filter.depth() > MOST_TERMS_IN_32_BITS).then_some(&[0.0][..]);
    let bias = node.bias().and_then(|id| constant(graph, id)).or(zeros)?;
    Some(bias.iter().copied().cycle().take(filter.channels()).collect())
}

/// Raises the scales until no input can overflow a sum, and says whether a bias was what needed that.
pub(crate) fn fit_accumulator(
    scales: &mut [f32],
    magnitudes: &[f32],
    depth: usize,
    bias: Option<&[f32]>,
    formats: Formats,
) -> bool {
    let limit = formats.accumulator_limit();
    let for_factor = LEAST_FACTOR * formats.result.scale / formats.input.scale;
    let mut is_for_bias = false;
    for (channel, scale) in scales.iter_mut().enumerate() {
        let for_bias = bias.map_or(0.0, |bias| bias[channel].abs() / formats.input.scale / limit);
        let for_sums = magnitudes[channel] * depth as f32 * formats.farthest_level() / (0.99 * limit);
        is_for_bias |= for_bias > *scale && magnitudes[channel] > 0.0;
        *scale = scale.max(for_bias).max(for_sums).max(for_factor);
    }
    is_for_bias
}

pub(crate) fn bias_levels(bias: &[f32], steps: &[f32], input: DType) -> Tensor {
    let levels = zip(bias, steps).map(|(&bias, &step)| (f64::from(bias) / f64::from(step)).round());
    match input {
        DType::I16 => Tensor::vector(levels.map(|level| level as i64).collect()),
        _ => Tensor::vector(levels.map(|level| level as i32).collect()),
    }
}

/// `input` is the type of the activations.
pub(crate) fn has_channel_scales(facts: &Facts<'_>, node: &Node, input: DType) -> bool {
    let pattern = facts.families.function(facts.graph, node, Output::Int8).and_then(|function| function.pattern());
    let template_asks = pattern.is_none_or(|pattern| pattern.operands[WEIGHTS] == Operand::PerChannel);
    let is_dense = matches!(node.op, Op::FullyConnected { .. });
    let runtime_takes = !is_dense || facts.settings.capabilities.has(Feature::dense_channel_scales(input));
    template_asks && runtime_takes && !facts.recipe.per_tensor
}

/// The scale of each channel, if the trained weights are whole steps of it that fit in 8 symmetric bits.
fn trained_scales(grid: &Grid, filter: &Filter<'_>, magnitudes: &[f32], is_per_channel: bool) -> Option<Vec<f32>> {
    let Quantization { scales, axis, .. } = &grid.quantization;
    let follows = !grid.quantization.is_per_axis() || *axis == filter.axis && is_per_channel;
    let scales: Vec<f32> = scales.iter().copied().cycle().take(magnitudes.len()).collect();
    let fits = zip(&scales, magnitudes).all(|(scale, magnitude)| *magnitude <= (MOST_LEVEL + 0.5) * scale);
    (follows && fits).then_some(scales)
}

/// Bias correction: the mean error that rounding the weights adds to each channel, from the mean of each input channel.
fn mean_errors(facts: &Facts<'_>, node: &Node, filter: &Filter<'_>, scales: &[f32]) -> Option<Vec<f32>> {
    let statistics = facts.statistics(node.inputs[0])?;
    let means: Vec<f32> = (0..statistics.channels.len()).map(|channel| statistics.mean(channel)).collect();
    let is_depthwise = matches!(node.op, Op::DepthwiseConv2D(_));
    let lines_up = match node.op {
        Op::Conv2D(_) | Op::FullyConnected { .. } => filter.shape.last() == Some(&means.len()),
        _ => is_depthwise && filter.channels().is_multiple_of(means.len()),
    };
    if !lines_up || is_mostly_padded(facts.graph, node, filter) || !means.iter().all(|mean| mean.is_finite()) {
        return None;
    }
    Some(filter.each_channel(|channel, weights| {
        let error = |x: f32| level_of(x, scales[channel]) * scales[channel] - x;
        if is_depthwise {
            let multiplier = filter.channels() / means.len();
            return weights.iter().map(|&x| error(x)).sum::<f32>() * means[channel / multiplier];
        }
        let mut sums = vec![0.0; means.len()];
        weights.chunks(means.len()).for_each(|tap| zip(&mut sums, tap).for_each(|(sum, &x)| *sum += error(x)));
        zip(sums, &means).map(|(sum, mean)| sum * mean).sum()
    }))
}

/// On a small image, many taps lie on the padding most of the time.
fn is_mostly_padded(graph: &Graph, node: &Node, filter: &Filter<'_>) -> bool {
    let (Op::Conv2D(layer) | Op::DepthwiseConv2D(layer)) = &node.op else { return false };
    let outgrows_image = |axis: usize| {
        let extent = (filter.shape[axis + 1] - 1) * layer.dilations[axis];
        graph[node.inputs[0]].ty.shape[axis + 1].fixed().is_some_and(|size| extent > size)
    };
    layer.padding == Padding::Same && (0..2).any(outgrows_image)
}
