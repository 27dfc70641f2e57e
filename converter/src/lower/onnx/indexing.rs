//! Operators that take or give indices. An index may count from the end, which TFLite's may not.

use xconv_ir::op::{Binary, Comparison, Reduction};
use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid, require};

use super::operands::{from_start, gather, known_number, on_axis, unknown_choice};
use crate::lower::builder::Builder;
use crate::lower::compose::scatter::{Combine, scatter_rows};
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("Gather", Rule::One(gather_slices)),
    ("GatherElements", Rule::One(gather_elements)),
    ("GatherND", Rule::One(gather_at)),
    ("Scatter ScatterElements", Rule::One(scatter_elements)),
    ("ScatterND", Rule::One(scatter_at)),
    ("TensorScatter", Rule::One(write_cache)),
    ("Compress", Rule::One(compress)),
    ("NonZero", Rule::One(non_zero)),
];

fn gather_slices(c: &Call<'_>) -> Result<ValueId> {
    let [x, indices] = c.operands()?;
    let axis = c.axis_or(0, c.rank(x))?;
    match known_number(c, indices).filter(|_| c.rank(indices) == 0) {
        Some(position) => c.index(x, axis, position),
        None => gather(c, x, axis, from_start(c, indices, c.size(c.shape(x)[axis])?)?),
    }
}

/// `x` with its first `count` axes merged, so that a position names a row.
fn as_rows(b: &Builder, x: ValueId, count: usize) -> Result<ValueId> {
    let shape = b.shape(x);
    b.reshape(x, &[&[b.product(&shape[..count])?], &shape[count..]].concat())
}

/// Where each index points among the merged axes `sizes`. It gives the coordinate along `axis`, and its own place
/// gives the others.
fn element_positions(b: &Builder, sizes: &[Dim], axis: usize, indices: ValueId) -> Result<ValueId> {
    let shape = b.shape(indices);
    require!(shape.len() == sizes.len(), "{} cannot index {} axes", b.ty(indices), sizes.len());
    let stride = |axis: usize| b.size(b.product(&sizes[axis + 1..])?);
    let mut others = b.int(0)?;
    for other in (0..sizes.len()).filter(|&other| other != axis) {
        let steps = b.mul(b.iota(shape[other])?, stride(other)?)?;
        others = b.add(others, on_axis(b, steps, other, sizes.len())?)?;
    }
    let positions = b.add(b.mul(indices, stride(axis)?)?, others)?;
    // Broadcasting against open sizes hides that the shape is still that of the indices.
    b.reshape(positions, &shape)
}

/// The operand, and the flat position of each element that the indices name.
fn named_elements(c: &Call<'_>) -> Result<[ValueId; 2]> {
    let x = c.input(0)?;
    let axis = c.axis_or(0, c.rank(x))?;
    let indices = from_start(c, c.input(1)?, c.size(c.shape(x)[axis])?)?;
    Ok([x, element_positions(c, &c.shape(x), axis, indices)?])
}

fn gather_elements(c: &Call<'_>) -> Result<ValueId> {
    let [x, positions] = named_elements(c)?;
    gather(c, as_rows(c, x, c.rank(x))?, 0, positions)
}

/// The number of axes of `x` that `coordinates [batch…, …, depth]` address, and the row that each names among those.
fn named_rows(c: &Call<'_>, x: ValueId, coordinates: ValueId, batch_axes: usize) -> Result<(usize, ValueId)> {
    let last = resolve_axis(-1, c.rank(coordinates))?;
    let count = batch_axes.saturating_add(c.fixed_size(coordinates, last)?);
    require!(count <= c.rank(x) && batch_axes <= last, "{} cannot index {}", c.ty(coordinates), c.ty(x));
    let sizes = &c.shape(x)[batch_axes..count];
    let strides = (1..=sizes.len()).map(|axis| c.product(&sizes[axis..])).collect::<Result<Vec<_>>>()?;
    let offsets = c.mul(from_start(c, coordinates, c.sizes(sizes)?)?, c.sizes(&strides)?)?;
    let mut positions = c.reduce(Reduction::Sum, offsets, &[last], false)?;
    if batch_axes > 0 {
        let mut batch = c.shape(x)[..batch_axes].to_vec();
        let starts = c.mul(c.iota(c.product(&batch)?)?, c.size(c.product(sizes)?)?)?;
        batch.resize(last, 1.into());
        positions = c.add(positions, c.reshape(starts, &batch)?)?;
    }
    Ok((count, positions))
}

fn gather_at(c: &Call<'_>) -> Result<ValueId> {
    let [x, coordinates] = c.operands()?;
    let (count, positions) = named_rows(c, x, coordinates, c.get_or("batch_dims", 0)?)?;
    gather(c, as_rows(c, x, count)?, 0, positions)
}

fn reduction(c: &Call<'_>) -> Result<Combine> {
    Ok(match c.get_or("reduction", "none")? {
        "none" => Combine::Replace,
        "add" => Combine::With(Reduction::Sum),
        "mul" => Combine::With(Reduction::Prod),
        "max" => Combine::With(Reduction::Max),
        "min" => Combine::With(Reduction::Min),
        other => return Err(unknown_choice("reduction", other)),
    })
}

/// Writes the updates at `positions` among the first `count` axes of `x`.
pub(super) fn scatter(
    b: &Builder,
    how: Combine,
    x: ValueId,
    count: usize,
    positions: ValueId,
    updates: ValueId,
) -> Result<ValueId> {
    let listed = as_rows(b, positions, b.rank(positions))?;
    let updates = b.reshape(updates, &[&b.shape(listed), &b.shape(x)[count..]].concat())?;
    b.reshape(scatter_rows(b, how, as_rows(b, x, count)?, listed, updates)?, &b.shape(x))
}

fn scatter_elements(c: &Call<'_>) -> Result<ValueId> {
    let [x, positions] = named_elements(c)?;
    scatter(c, reduction(c)?, x, c.rank(x), positions, c.input(2)?)
}

fn scatter_at(c: &Call<'_>) -> Result<ValueId> {
    let [x, coordinates, updates] = c.operands()?;
    let (count, positions) = named_rows(c, x, coordinates, 0)?;
    scatter(c, reduction(c)?, x, count, positions, updates)
}

/// Each sample's new steps go into its cache, from a start of its own.
fn write_cache(c: &Call<'_>) -> Result<ValueId> {
    let cache = c.input(0)?;
    let update = c.input(1)?;
    let axis = c.axis_or(-2, c.rank(cache))?;
    require!(axis > 0 && c.rank(update) == c.rank(cache), "{} cannot update {}", c.ty(update), c.ty(cache));
    let sizes = &c.shape(cache)[..=axis];
    let mut steps = c.iota(c.shape(update)[axis])?;
    if let Some(starts) = c.given(2)? {
        steps = c.add(steps, on_axis(c, c.cast(starts, DType::I32)?, 0, axis + 1)?)?;
    }
    match c.get_or("mode", "linear")? {
        "linear" => {}
        "circular" => steps = c.binary(Binary::FloorMod, steps, c.size(sizes[axis])?)?,
        other => return Err(unknown_choice("mode", other)),
    }
    let positions = element_positions(c, sizes, axis, c.broadcast_to(steps, &c.shape(update)[..=axis])?)?;
    scatter(c, Combine::Replace, cache, axis + 1, positions, update)
}

/// The places where a vector of booleans is true.
pub(super) fn true_places(b: &Builder, condition: ValueId) -> Result<ValueId> {
    require!(b.rank(condition) == 1, "{} is no vector", b.ty(condition));
    b.squeeze(b.op(Op::Where, &[condition])?, &[1])
}

fn compress(c: &Call<'_>) -> Result<ValueId> {
    let [x, condition] = c.operands()?;
    let kept = true_places(c, condition)?;
    match c.optional("axis")? {
        Some(axis) => gather(c, x, resolve_axis(axis, c.rank(x))?, kept),
        None => gather(c, as_rows(c, x, c.rank(x))?, 0, kept),
    }
}

fn non_zero(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    if c.rank(x) == 0 {
        return Err(invalid!("a scalar has no coordinates"));
    }
    let holds = if c.dtype(x) == DType::Bool { x } else { c.binary(Comparison::NotEqual, x, 0.0)? };
    c.transpose(c.op(Op::Where, &[holds])?, &[1, 0])
}
