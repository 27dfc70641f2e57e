//! Softmax and the norms.

use xconv_ir::op::{Binary, Comparison, Reduction, Unary};
use xconv_ir::{Dim, Op, Result, ValueId, invalid, require};

use super::layout::as_matrix;
use super::operands::{along_last, biased, on_axis, unknown_choice};
use super::pooling::taps_along;
use super::reduction::hardmax;
use crate::lower::builder::Builder;
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("Softmax", Rule::One(|c| over_axis(c, |b, x| b.op(Op::Softmax { beta: 1.0 }, &[x])))),
    ("LogSoftmax", Rule::One(|c| over_axis(c, |b, x| b.op(Op::LogSoftmax, &[x])))),
    ("Hardmax", Rule::One(|c| over_axis(c, hardmax))),
    ("BatchNormalization", Rule::Many(batch_norm)),
    ("InstanceNormalization", Rule::One(instance_norm)),
    ("GroupNormalization", Rule::One(group_norm)),
    ("LayerNormalization", Rule::Many(layer_norm)),
    ("RMSNormalization", Rule::One(rms_norm)),
    ("MeanVarianceNormalization", Rule::One(standard_score)),
    ("LpNormalization", Rule::One(unit_length)),
    ("LRN", Rule::One(local_response_norm)),
];

/// Before opset 13, `axis` and all the axes after it count as one.
fn over_axis(c: &Call<'_>, function: fn(&Builder, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let is_old = c.opset()? < 13;
    let axis = c.axis_or(if is_old { 1 } else { -1 }, c.rank(x))?;
    if is_old && axis + 1 < c.rank(x) {
        return c.reshape(function(c, as_matrix(c, x, axis)?)?, &c.shape(x));
    }
    along_last(c, x, axis, |x| function(c, x))
}

/// The mean and the variance, with the rank of `x`.
fn moments(b: &Builder, x: ValueId, axes: &[usize]) -> Result<[ValueId; 2]> {
    let mean = b.reduce(Reduction::Mean, x, axes, true)?;
    Ok([mean, b.reduce(Reduction::Mean, b.binary(Binary::SquaredDifference, x, mean)?, axes, true)?])
}

fn inverse_deviation(c: &Call<'_>, variance: ValueId) -> Result<ValueId> {
    // The statistics are float32 whatever type is asked for them.
    c.ignore(&["stash_type"]);
    c.op(Unary::Rsqrt, &[c.add(variance, c.get_or("epsilon", 1e-5)?)?])
}

fn standardized(c: &Call<'_>, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let [mean, variance] = moments(c, x, axes)?;
    c.mul(c.sub(x, mean)?, inverse_deviation(c, variance)?)
}

/// `x * scale + shift`, with one of each for every index of axis 1.
fn by_channel(b: &Builder, x: ValueId, scale: ValueId, shift: ValueId) -> Result<ValueId> {
    let spread = |vector| on_axis(b, vector, 1, b.rank(x));
    b.add(b.mul(x, spread(scale)?)?, spread(shift)?)
}

fn batch_norm(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let [x, scale, offset, mean, variance] = c.operands()?;
    c.require_opset(7)?;
    let momentum = c.get_or("momentum", 0.9)?;
    if !c.is_set("spatial", true)? {
        return Err(unknown_choice("spatial", 0));
    }
    if !c.is_set("training_mode", false)? {
        require!(c.node.results.len() == 1, "it gives statistics; was the model exported in training mode?");
        // One product and one sum, which fold into the layer before.
        let factor = c.mul(scale, inverse_deviation(c, variance)?)?;
        return Ok(vec![by_channel(c, x, factor, c.sub(offset, c.mul(mean, factor)?)?)?]);
    }
    let others: Vec<usize> = (0..c.rank(x)).filter(|&axis| axis != 1).collect();
    let mut results = vec![by_channel(c, standardized(c, x, &others)?, scale, offset)?];
    for (running, own) in [mean, variance].into_iter().zip(moments(c, x, &others)?) {
        results.push(c.add(c.mul(running, momentum)?, c.mul(c.squeeze(own, &others)?, 1.0 - momentum)?)?);
    }
    Ok(results)
}

fn instance_norm(c: &Call<'_>) -> Result<ValueId> {
    let [x, scale, offset] = c.operands()?;
    c.spatial_rank(x)?;
    match grouped_image(c, x) {
        Some((image, groups)) => c.reshape(by_groups(c, image, groups, [scale, offset], true)?, &c.shape(x)),
        None => by_channel(c, standardized(c, x, &(2..c.rank(x)).collect::<Vec<_>>())?, scale, offset),
    }
}

/// PyTorch spells a group norm as an instance norm of an image that is reshaped to `[batch, groups, rest]`.
fn grouped_image(b: &Builder, x: ValueId) -> Option<(ValueId, usize)> {
    let image = b.producer_if(x, |op| *op == Op::Reshape)?.inputs[0];
    let [batch, Dim::Fixed(groups @ 1..), _] = b.shape(x)[..] else { return None };
    let [own_batch, Dim::Fixed(channels), _, ..] = b.shape(image)[..] else { return None };
    (own_batch == batch && channels.is_multiple_of(groups)).then_some((image, groups))
}

/// Before opset 21 there is a scale and an offset for each group, and from then on for each channel.
fn group_norm(c: &Call<'_>) -> Result<ValueId> {
    let [x, scale, offset] = c.operands()?;
    by_groups(c, x, c.get("num_groups")?, [scale, offset], c.opset()? < 21)
}

fn by_groups(c: &Call<'_>, x: ValueId, groups: usize, mut affine: [ValueId; 2], is_per_group: bool) -> Result<ValueId> {
    let channels = c.fixed_size(x, 1)?;
    require!(groups > 0 && channels.is_multiple_of(groups), "{channels} channels do not make {groups} groups");
    let members = [groups, channels / groups].map(Dim::Fixed);
    for vector in affine.iter_mut().filter(|_| is_per_group) {
        *vector = c.reshape_fixed(c.broadcast_to(on_axis(c, *vector, 0, 2)?, &members)?, &[channels])?;
    }
    // With the channels last, the convolutions around it need no transposes.
    let normal = along_last(c, x, 1, |x| {
        let shape = c.shape(x);
        let grouped = c.reshape(x, &[shape[0], c.product(&shape[1..shape.len() - 1])?, members[0], members[1]])?;
        c.reshape(standardized(c, grouped, &[1, 3])?, &shape)
    })?;
    by_channel(c, normal, affine[0], affine[1])
}

fn trailing_axes(c: &Call<'_>, x: ValueId) -> Result<Vec<usize>> {
    Ok((c.axis_or(-1, c.rank(x))?..c.rank(x)).collect())
}

fn layer_norm(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let x = c.input(0)?;
    let axes = trailing_axes(c, x)?;
    let scaled = c.mul(standardized(c, x, &axes)?, c.input(1)?)?;
    let [mean, variance] = moments(c, x, &axes)?;
    Ok(vec![biased(c, scaled, c.given(2)?)?, mean, inverse_deviation(c, variance)?])
}

fn rms_norm(c: &Call<'_>) -> Result<ValueId> {
    let [x, scale] = c.operands()?;
    let mean_square = c.reduce(Reduction::Mean, c.mul(x, x)?, &trailing_axes(c, x)?, true)?;
    c.mul(c.mul(x, inverse_deviation(c, mean_square)?)?, scale)
}

fn standard_score(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let named = c.get_or("axes", vec![0, 2, 3])?.into_iter().map(|axis| resolve_axis(axis, c.rank(x)));
    let named = named.collect::<Result<Vec<_>>>()?;
    let axes = if named.is_empty() { (0..c.rank(x)).collect() } else { named };
    let [mean, variance] = moments(c, x, &axes)?;
    c.div(c.sub(x, mean)?, c.add(c.op(Unary::Sqrt, &[variance])?, c.get_or("epsilon", 1e-9)?)?)
}

/// A vector of zeros stays one.
fn unit_length(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let axis = [c.axis_or(-1, c.rank(x))?];
    let divided = |x, by| c.div(x, c.select(c.binary(Comparison::Equal, by, 0.0)?, 1.0, by)?);
    // Scaling by the largest element keeps the sum from overflowing or vanishing.
    let x = divided(x, c.reduce(Reduction::Max, c.op(Unary::Abs, &[x])?, &axis, true)?)?;
    let sum_of = |function: Unary| c.reduce(Reduction::Sum, c.op(function, &[x])?, &axis, true);
    match c.get_or("p", 2i64)? {
        1 => divided(x, sum_of(Unary::Abs)?),
        2 => divided(x, c.op(Unary::Sqrt, &[sum_of(Unary::Square)?])?),
        other => Err(unknown_choice("p", other)),
    }
}

fn local_response_norm(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let size: usize = c.get("size")?;
    require!((1..1 << 12).contains(&size), "its size cannot be {size}");
    let alpha = c.get_or("alpha", 1e-4f32)? / size as f32;
    let beta = c.get_or("beta", 0.75)?;
    let bias = c.get_or("bias", 1.0)?;
    if c.spatial_rank(x)? == 2 && size % 2 == 1 {
        return along_last(c, x, 1, |x| c.op(Op::LocalResponseNorm { radius: size / 2, bias, alpha, beta }, &[x]));
    }
    let mut amounts = vec![[0, 0]; c.rank(x)];
    amounts[1] = [(size - 1) / 2, size / 2];
    let neighbours = taps_along(c, c.pad(c.mul(x, x)?, &amounts, None)?, 1, [size, 1, 1])?;
    let (&first, rest) = neighbours.split_first().ok_or_else(|| invalid!("its window is empty"))?;
    let total = rest.iter().try_fold(first, |total, &next| c.add(total, next))?;
    c.div(x, c.binary(Binary::Pow, c.add(c.mul(total, f64::from(alpha))?, f64::from(bias))?, f64::from(beta))?)
}
