//! Rules for convolutions, matrix products, and operators on images and signals.

use super::dims::{divide, unify};
use super::operand::WithOptional;
use super::operand::require_defined;
use super::{Operand, broadcast, convolved_size, window_span};
use crate::op::{Blockwise, Convolution, Pooling};
use crate::{DType, Dim, Result, Type, invalid, require};

/// The operands of a product are plain numbers of one type, all quantized, or hybrid: float32 with 8-bit weights.
fn check_product(x: Operand<'_>, weights: Operand<'_>, bias: Option<Operand<'_>>, channels: Dim) -> Result<()> {
    use DType::*;
    let (accepted, bias_types): (bool, &[DType]) = match (x.is_quantized(), weights.is_quantized(), x.dtype()) {
        (false, false, dtype) => (dtype == weights.dtype() && dtype != Bool, &[x.dtype()]),
        (false, true, F32) => (matches!(weights.dtype(), I8 | U8), &[F32]),
        (true, true, I8 | U8) => (x.dtype() == weights.dtype(), &[I32]),
        (true, true, I16) => (matches!(weights.dtype(), I8 | I16), &[I32, I64]),
        _ => (false, &[]),
    };
    require!(accepted, "the input and the weights differ in type or in being quantized");
    if let Some(bias) = bias {
        require!(bias_types.contains(&bias.dtype()), "the bias cannot be {}", bias.dtype());
        unify(bias.dims::<1>("bias")?[0], channels, "sizes of the bias and the output channels")?;
    }
    Ok(())
}

/// The shape of a convolution's output.
fn slide<const N: usize>(conv: &Convolution<N>, x: Operand<'_>, taps: &[Dim], channels: Dim) -> Result<Type> {
    let mut shape = vec![x.dim(0)?];
    for (axis, taps) in taps.iter().enumerate() {
        require!(*taps != Dim::Fixed(0) && conv.dilations[axis] > 0, "a filter size or dilation is zero");
        let span = window_span(taps.fixed().unwrap_or(1), conv.dilations[axis]);
        let size = convolved_size(x.dim(axis + 1)?, span, conv.strides[axis], conv.padding)?;
        shape.push(if taps.is_open() { Dim::open() } else { size });
    }
    shape.push(channels);
    Ok(x.shaped(shape))
}

pub(super) fn conv_2d(conv: &Convolution<2>, [x, filter, bias]: [Operand<'_>; 3]) -> Result<Type> {
    let [.., depth] = x.dims::<4>("input")?;
    let [channels, height, width, group_depth] = filter.dims("filter")?;
    check_product(x, filter, Some(bias), channels)?;
    let groups = divide(&[depth], &[group_depth]).map_err(|error| error.at("input channels"))?;
    divide(&[channels], &[groups]).map_err(|error| error.at("output channels"))?;
    slide(conv, x, &[height, width], channels)
}

pub(super) fn depthwise_conv_2d(conv: &Convolution<2>, [x, filter, bias]: [Operand<'_>; 3]) -> Result<Type> {
    let [.., depth] = x.dims::<4>("input")?;
    let [one, height, width, channels] = filter.dims("filter")?;
    require!(one.may_equal(1.into()), "the filter's first size must be 1");
    check_product(x, filter, Some(bias), channels)?;
    divide(&[channels], &[depth]).map_err(|error| error.at("output channels"))?;
    slide(conv, x, &[height, width], channels)
}

pub(super) fn conv_3d(conv: &Convolution<3>, ([x, filter], bias): WithOptional<'_, 2>) -> Result<Type> {
    let [.., depth] = x.dims::<5>("input")?;
    let [taps @ .., filter_depth, channels] = filter.dims::<5>("filter")?;
    check_product(x, filter, bias, channels)?;
    unify(depth, filter_depth, "channels of the input and the filter")?;
    slide(conv, x, &taps, channels)
}

pub(super) fn transpose_conv<const N: usize>(
    conv: &Convolution<N>,
    ([x, filter, output_shape], bias): WithOptional<'_, 3>,
) -> Result<Type> {
    let mut shape = output_shape.sizes("output shape")?;
    require!([x.rank(), filter.rank(), shape.len()] == [N + 2; 3], "input, filter and output must have rank {}", N + 2);
    require!(N == 3 || conv.dilations == [1; N], "the dilations must be 1");
    let (taps, channels) =
        if N == 2 { (&filter.shape()[1..=N], filter.dim(0)?) } else { (&filter.shape()[..N], filter.dim(N)?) };
    check_product(x, filter, bias, channels)?;
    unify(x.dim(N + 1)?, filter.dim(N + 1)?, "channels of the input and the filter")?;
    for (axis, taps) in taps.iter().enumerate() {
        require!(*taps != Dim::Fixed(0) && conv.dilations[axis] > 0, "a filter size or dilation is zero");
        let span = window_span(taps.fixed().unwrap_or(1), conv.dilations[axis]);
        convolved_size(shape[axis + 1], span, conv.strides[axis], conv.padding)?;
    }
    shape[0] = unify(x.dim(0)?, shape[0], "batch sizes")?;
    shape[N + 1] = unify(channels, shape[N + 1], "channels of the filter and the output")?;
    Ok(x.shaped(shape))
}

pub(super) fn fully_connected(keep_dims: bool, ([x, weights], bias): WithOptional<'_, 2>) -> Result<Type> {
    let [channels, depth] = weights.dims("weights")?;
    check_product(x, weights, bias, channels)?;
    let (last, leading) = x.split_last("input")?;
    let rows = if keep_dims {
        unify(last, depth, "depths of the input and the weights")?;
        leading.to_vec()
    } else if last == depth {
        vec![Dim::product(leading)]
    } else {
        vec![divide(x.shape(), &[depth])?]
    };
    Ok(x.shaped([&rows[..], &[channels]].concat()))
}

pub(super) fn blockwise(kind: Blockwise, ([x, levels, scales], bias): WithOptional<'_, 3>) -> Result<Type> {
    levels.require_dtype(DType::U8, "levels")?;
    scales.require_dtype(DType::F16, "scales")?;
    let (Some(&[rows, bytes]), Some(&[scaled_rows, blocks])) =
        (levels.ty.fixed_shape().as_deref(), scales.ty.fixed_shape().as_deref())
    else {
        return Err(invalid!("the levels and the scales must be matrices of known sizes"));
    };
    require!(rows == scaled_rows && bytes > 0 && bytes.is_multiple_of(blocks), "the scales must part each row evenly");
    let weights = Type::fixed(DType::F32, &[rows, 2 * bytes]);
    match kind {
        Blockwise::Dense { keep_dims, .. } => {
            x.require_dtype(DType::F32, "input")?;
            fully_connected(keep_dims, ([x, Operand { ty: &weights, constant: None, partial: None }], bias))
        }
        Blockwise::Lookup => {
            require!(bias.is_none(), "a lookup takes no bias");
            x.require_dtype(DType::I32, "rows")?;
            let [count] = x.dims("rows")?;
            Ok(Type::new(DType::F32, vec![count, weights.shape[1]]))
        }
    }
}

pub(super) fn batch_matmul(transposed: [bool; 2], [x, y]: [Operand<'_>; 2]) -> Result<Type> {
    fn matrix(shape: &[Dim], transposed: bool) -> Result<(&[Dim], Dim, Dim)> {
        let (batch, &[a, b]) =
            shape.split_last_chunk().ok_or_else(|| invalid!("the operands need two axes or more"))?;
        Ok(if transposed { (batch, b, a) } else { (batch, a, b) })
    }
    let (x_batch, rows, x_depth) = matrix(x.shape(), transposed[0])?;
    let (y_batch, y_depth, columns) = matrix(y.shape(), transposed[1])?;
    check_product(x, y, None, columns)?;
    unify(x_depth, y_depth, "contracted sizes")?;
    Ok(x.shaped([&broadcast(x_batch, y_batch)?[..], &[rows, columns]].concat()))
}

pub(super) fn pool(pooling: &Pooling, x: Operand<'_>) -> Result<Type> {
    require_defined(x.dtype().is_float() || x.dtype().is_integer(), x.dtype())?;
    let [batch, height, width, depth] = x.dims("input")?;
    let along = |size, axis: usize| convolved_size(size, pooling.window[axis], pooling.strides[axis], pooling.padding);
    Ok(x.shaped(vec![batch, along(height, 0)?, along(width, 1)?, depth]))
}

fn two_sizes(operand: Operand<'_>, role: &str) -> Result<[Dim; 2]> {
    operand.sizes(role)?.try_into().map_err(|_| invalid!("the {role} must have 2 elements"))
}

pub(super) fn resize([x, size]: [Operand<'_>; 2]) -> Result<Type> {
    let [batch, old_height, old_width, depth] = x.dims("input")?;
    let [height, width] = two_sizes(size, "new size")?;
    require!(![old_height, old_width, height, width].contains(&Dim::Fixed(0)), "an image cannot be empty");
    Ok(x.shaped(vec![batch, height, width, depth]))
}

pub(super) fn rfft_2d([x, lengths]: [Operand<'_>; 2]) -> Result<Type> {
    x.require_dtype(DType::F32, "input")?;
    require!(x.rank() >= 2, "the input needs two axes or more");
    let [rows, columns] = two_sizes(lengths, "lengths")?;
    let is_power = |length: Dim| length.fixed().is_none_or(usize::is_power_of_two);
    require!(is_power(rows) && is_power(columns), "the lengths {rows} and {columns} must be powers of two");
    let bins = columns.fixed().map_or_else(Dim::open, |columns| Dim::Fixed(columns / 2 + 1));
    Ok(Type::new(DType::C64, [&x.shape()[..x.rank() - 2], &[rows, bins]].concat()))
}

pub(super) fn non_max_suppression(soft: bool, (operands, sigma): WithOptional<'_, 5>) -> Result<Vec<Type>> {
    let [boxes, scores, max_count, overlap, least_score] = operands;
    require!(soft == sigma.is_some(), "only the soft form takes a sigma, and it needs one");
    boxes.require_dtype(DType::F32, "boxes")?;
    scores.require_dtype(DType::F32, "scores")?;
    max_count.require_dtype(DType::I32, "count")?;
    let ([count, corners], [score_count]) = (boxes.dims("boxes")?, scores.dims("scores")?);
    require!(corners.may_equal(4.into()), "a box must have 4 coordinates");
    unify(count, score_count, "counts of boxes and scores")?;
    [overlap, least_score].into_iter().chain(sigma).try_for_each(|x| x.require_single(DType::F32, "threshold"))?;

    let padded = vec![max_count.size("count")?];
    let mut types = vec![Type::new(DType::I32, padded.clone())];
    types.extend(soft.then(|| Type::new(DType::F32, padded)));
    types.push(Type::fixed(DType::I32, &[]));
    Ok(types)
}
