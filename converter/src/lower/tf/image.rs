//! Resizing and patches.

use xconv_ir::op::{Comparison, Interpolation, Padding, Reduction};
use xconv_ir::shape::{convolved_size, window_span};
use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid, require};

use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("ResizeBilinear", Rule::One(|c| resize(c, c.cast(c.input(0)?, DType::F32)?, Interpolation::Bilinear))),
    ("ResizeNearestNeighbor", Rule::One(|c| resize(c, c.input(0)?, Interpolation::Nearest))),
    ("ExtractImagePatches", Rule::One(|c| patches(c, c.input(0)?, c.get("ksizes")?, 0.0))),
    ("Dilation2D", Rule::One(dilate)),
    ("MaxPoolWithArgmax", Rule::Many(pool_with_places)),
];

fn resize(c: &Call<'_>, x: ValueId, method: Interpolation) -> Result<ValueId> {
    let (align_corners, half_pixel_centers) = (c.flag("align_corners")?, c.flag("half_pixel_centers")?);
    require!(!(align_corners && half_pixel_centers), "it cannot both align the corners and use half-pixel centres");
    c.op(Op::Resize { method, align_corners, half_pixel_centers }, &[x, c.int32_input(1)?])
}

/// `[batch, rows, columns, window elements * channels]`, with `fill` outside the image.
fn patches(c: &Call<'_>, mut x: ValueId, window: [usize; 4], fill: f64) -> Result<ValueId> {
    let (strides, rates): ([usize; 4], [usize; 4]) = (c.get("strides")?, c.get_or("rates", [1; 4])?);
    let is_spatial = |steps: &[usize; 4]| steps[0] == 1 && steps[3] == 1 && !steps.contains(&0);
    require!(c.rank(x) == 4 && [window, strides, rates].iter().all(is_spatial), "its window does not fit {}", c.ty(x));
    let padding = match c.get("padding")? {
        "SAME" => Padding::Same,
        "VALID" => Padding::Valid,
        other => return Err(invalid!("{other} is not a padding")),
    };
    let (mut amounts, mut counts) = ([[0, 0]; 4], [0; 3]);
    for axis in [1, 2] {
        let (size, span) = (c.fixed_size(x, axis)?, window_span(window[axis], rates[axis]));
        counts[axis] = convolved_size(size.into(), span, strides[axis], padding)?.fixed().unwrap_or(0);
        amounts[axis] = padding.amounts(size, span, strides[axis]);
    }
    x = c.pad(x, &amounts, Some(c.scalar(c.dtype(x), fill)))?;
    // Once each window's rows and columns lie side by side, the patches are blocks.
    for axis in [1, 2] {
        let steps = |count: usize, step: usize| c.mul(c.iota(count.into())?, step as f64);
        let starts = c.expand_dims(steps(counts[axis], strides[axis])?, &[1])?;
        let picked = c.add(starts, steps(window[axis], rates[axis])?)?;
        let length = counts[axis] * window[axis];
        if strides[axis] != window[axis] || rates[axis] != 1 || c.fixed_size(x, axis)? != length {
            x = c.op(Op::Gather { axis, batch_dims: 0 }, &[x, c.materialized(c.reshape_fixed(picked, &[length])?)])?;
        }
    }
    if window[1] == window[2] {
        return c.op(Op::SpaceToDepth { block: window[1] }, &[x]);
    }
    let (batch, line) = (c.shape(x)[0], c.shape(x)[3].times(window[2].into()));
    let [rows, columns, height] = [counts[1], counts[2], window[1]].map(Dim::Fixed);
    let blocks = c.transpose(c.reshape(x, &[batch.times(rows), height, columns, line])?, &[0, 2, 1, 3])?;
    c.reshape(blocks, &[batch, rows, columns, line.times(height)])
}

fn dilate(c: &Call<'_>) -> Result<ValueId> {
    let [x, filter] = c.operands()?;
    let [height, width, depth] = [c.fixed_size(filter, 0)?, c.fixed_size(filter, 1)?, c.fixed_size(filter, 2)?];
    let windows = patches(c, x, [1, height, width, 1], f64::NEG_INFINITY)?;
    let taps = [Dim::Fixed(height * width), depth.into()];
    let windows = c.reshape(windows, &[&c.shape(windows)[..3], &taps].concat())?;
    c.reduce(Reduction::Max, c.add(windows, c.reshape(filter, &taps)?)?, &[3], false)
}

/// Each window's greatest element, and its place in the flattened image.
fn pool_with_places(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let ([x], window): (_, [usize; 4]) = (c.operands()?, c.get("ksize")?);
    let by_tap = |image, fill| {
        let (windows, depth) = (patches(c, image, window, fill)?, c.shape(image)[3]);
        c.reshape(windows, &[&c.shape(windows)[..3], &[(window[1] * window[2]).into(), depth]].concat())
    };
    let windows = by_tap(x, f64::NEG_INFINITY)?;
    let mut counted = c.shape(x);
    counted[0] = if c.flag("include_batch_in_index")? { counted[0] } else { 1.into() };
    let places = by_tap(c.reshape(c.iota(c.product(&counted)?)?, &counted)?, f64::from(i32::MAX))?;
    let best = c.reduce(Reduction::Max, windows, &[3], true)?;
    let candidates = c.select(c.binary(Comparison::Less, windows, best)?, f64::from(i32::MAX), places)?;
    let first = c.reduce(Reduction::Min, candidates, &[3], false)?;
    Ok(vec![c.squeeze(best, &[3])?, c.cast(first, c.type_or("Targmax", DType::I64)?)?])
}
