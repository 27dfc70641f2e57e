//! The weights and the bias of a layer, as integers.

use std::iter::zip;

use rayon::prelude::*;
use xconv_ir::op::{Grid, Padding};
use xconv_ir::{DType, Node, Op, Quantization, Tensor};
use xconv_templates::{Operand, Output};

use crate::facts::Facts;
use crate::format::{Format, Range, TASK_ELEMENTS, greater, lesser, nearest};
use crate::report::{NoteKind, Notes};
use crate::role::{bias_position, channel_axis, constant};

/// Smaller weights stay in float beside float activations: their scales would take what they save.
pub(crate) const LEAST_COMPRESSED: usize = 1024;
const MOST_LEVEL: f32 = 127.0;
/// Runtimes refuse a smaller factor from the sums to the result.
const LEAST_FACTOR: f32 = 1.0 / (1u32 << 31) as f32;

pub(crate) struct Stored {
    pub tensor: Tensor,
    pub quantization: Quantization,
}

/// A layer's weights, read as `[outer, channels, inner]`, where one of `outer` and `inner` is 1.
pub(crate) struct Filter<'a> {
    pub values: &'a [f32],
    pub shape: Vec<usize>,
    pub axis: usize,
}

impl<'a> Filter<'a> {
    pub fn of(graph: &'a xconv_ir::Graph, node: &Node) -> Option<Self> {
        let (values, shape) = (constant(graph, node.inputs[1])?, graph[node.inputs[1]].ty.fixed_shape()?);
        (!values.is_empty()).then(|| Self { values, shape, axis: channel_axis(&node.op) })
    }

    pub fn channels(&self) -> usize {
        self.shape[self.axis]
    }

    fn depth(&self) -> usize {
        self.values.len() / self.channels()
    }

    /// `summary` of each channel's weights.
    fn each_channel<T: Send>(&self, summary: impl Fn(usize, &[f32]) -> T + Sync) -> Vec<T> {
        let (channels, depth) = (self.channels(), self.depth());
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

/// `formats` are those of the input and the result, unless the layer computes in float.
pub(crate) fn quantize(
    facts: &Facts<'_>,
    node: &Node,
    formats: Option<[Format; 2]>,
    notes: &mut Notes,
) -> Option<(Stored, Option<Stored>)> {
    let filter = Filter::of(facts.graph, node)?;
    let bias = node.inputs.get(bias_position(&node.op)).and_then(|&id| constant(facts.graph, id));
    let reaches = filter.each_channel(|_, weights| Range::of(weights).magnitude());
    let grid = facts.trained.get(&node.inputs[1]);
    let is_per_channel = has_channel_scales(facts, node, formats.map(|[x, _]| x.dtype));
    let trained = grid.and_then(|grid| trained_scales(grid, &filter, &reaches, is_per_channel));
    if grid.is_some() && trained.is_none() {
        notes.add(
            NoteKind::Regridded,
            "moved trained weights to the symmetric 8-bit grid that TFLite needs",
            &node.location,
        );
    }
    let (is_trained, free) = (trained.is_some(), || reaches.iter().map(|reach| reach / MOST_LEVEL).collect());
    let mut scales: Vec<f32> = trained.unwrap_or_else(free);
    for (channel, scale) in scales.iter_mut().enumerate() {
        *scale = Some(*scale).filter(|scale| scale.is_normal()).unwrap_or(f32::MIN_POSITIVE.sqrt());
        let Some([x, out]) = formats else { continue };
        let (room, widest) = if x.dtype == DType::I16 { (2f32.powi(46), 32768.0) } else { (2f32.powi(30), 255.0) };
        let for_bias = bias.map_or(0.0, |bias| bias[channel % bias.len()].abs() / x.scale / room);
        if for_bias > *scale && reaches[channel] > 0.0 {
            notes.add(NoteKind::BiasOverflow, "raised a weight scale so that the bias fits", &node.location);
        }
        let for_sums = reaches[channel] * filter.depth() as f32 * widest / (0.99 * room);
        *scale = scale.max(for_bias).max(for_sums).max(LEAST_FACTOR * out.scale / x.scale);
    }
    if !is_per_channel {
        let coarsest = scales.iter().copied().fold(0.0, f32::max);
        scales.fill(coarsest);
    }
    let tensor = Tensor::new(&filter.shape, filter.levels(&scales));
    let drift = (!is_trained && !facts.settings.min_max).then(|| drift(facts, node, &filter, &scales)).flatten();
    let is_uniform = (is_trained || !is_per_channel) && scales.iter().all(|&scale| scale == scales[0]);
    let listed = |scales: &[f32], axis| match is_uniform {
        true => Quantization::per_tensor(scales[0], 0),
        false => Quantization { scales: scales.to_vec(), zero_points: vec![0; scales.len()], axis },
    };
    let bias = bias.zip(formats).map(|(bias, [x, _])| {
        let steps: Vec<f32> = scales.iter().map(|scale| scale * x.scale).collect();
        let real = |channel: usize| bias[channel % bias.len()] - drift.as_ref().map_or(0.0, |drift| drift[channel]);
        let levels =
            steps.iter().enumerate().map(|(channel, &step)| (f64::from(real(channel)) / f64::from(step)).round());
        let tensor = match x.dtype {
            DType::I16 => Tensor::vector(levels.map(|level| level as i64).collect()),
            _ => Tensor::vector(levels.map(|level| level as i32).collect()),
        };
        Stored { tensor, quantization: listed(&steps, 0) }
    });
    Some((Stored { tensor, quantization: listed(&scales, filter.axis) }, bias))
}

/// `input` is the integer type of the activations, if they have one.
fn has_channel_scales(facts: &Facts<'_>, node: &Node, input: Option<DType>) -> bool {
    let function = facts.families.function(facts.graph, node, Output::Int8);
    let asks = function
        .and_then(|function| function.pattern())
        .is_none_or(|pattern| pattern.operands[1] == Operand::PerChannel);
    let is_dense = matches!(node.op, Op::FullyConnected { .. });
    // TFLite's hybrid depthwise kernel has no other form.
    let needs = input.is_none() && matches!(node.op, Op::DepthwiseConv2D(_));
    // TFLite 2.14 takes a 16-bit dense layer with a scale for each channel, and gives wrong results.
    let lacks = facts.settings.dense_per_tensor || input == Some(DType::I16) && !facts.settings.is_recent;
    needs || asks && !facts.settings.per_tensor && !(is_dense && lacks)
}

/// The scale of each channel, if the trained weights are whole steps of it that fit in 8 symmetric bits.
fn trained_scales(grid: &Grid, filter: &Filter<'_>, reaches: &[f32], is_per_channel: bool) -> Option<Vec<f32>> {
    let Quantization { scales, axis, .. } = &grid.quantization;
    let follows = !grid.quantization.is_per_axis() || *axis == filter.axis && is_per_channel;
    let scales: Vec<f32> = scales.iter().copied().cycle().take(reaches.len()).collect();
    (follows && zip(&scales, reaches).all(|(scale, reach)| *reach <= (MOST_LEVEL + 0.5) * scale)).then_some(scales)
}

/// The mean error that rounding the weights adds to each channel, from the mean of each input channel.
fn drift(facts: &Facts<'_>, node: &Node, filter: &Filter<'_>, scales: &[f32]) -> Option<Vec<f32>> {
    let statistics = facts.statistics(node.inputs[0])?;
    let means: Vec<f32> = (0..statistics.channels.len()).map(|channel| statistics.mean(channel)).collect();
    let is_depthwise = matches!(node.op, Op::DepthwiseConv2D(_));
    let fits = match node.op {
        Op::Conv2D(_) | Op::FullyConnected { .. } => filter.shape.last() == Some(&means.len()),
        _ => is_depthwise && filter.channels().is_multiple_of(means.len()),
    };
    let of_channel = |channel: usize, weights: &[f32]| {
        let error = |x: f32| level_of(x, scales[channel]) * scales[channel] - x;
        if is_depthwise {
            return weights.iter().map(|&x| error(x)).sum::<f32>() * means[channel / (filter.channels() / means.len())];
        }
        let mut sums = vec![0.0; means.len()];
        weights.chunks(means.len()).for_each(|tap| zip(&mut sums, tap).for_each(|(sum, &x)| *sum += error(x)));
        zip(sums, &means).map(|(sum, mean)| sum * mean).sum()
    };
    // On a small image, many taps lie on the padding most of the time.
    let is_mostly_padded = match &node.op {
        Op::Conv2D(layer) | Op::DepthwiseConv2D(layer) if layer.padding == Padding::Same => (0..2).any(|axis| {
            let reach = (filter.shape[axis + 1] - 1) * layer.dilations[axis];
            facts.graph[node.inputs[0]].ty.shape[axis + 1].fixed().is_some_and(|size| reach > size)
        }),
        _ => false,
    };
    (fits && !is_mostly_padded && means.iter().all(|mean| mean.is_finite())).then(|| filter.each_channel(of_channel))
}
