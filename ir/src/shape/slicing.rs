//! Rules for operators that cut a tensor.

use super::dims::{difference, divide, may_fit, sum, unify, unify_shapes};
use super::operand::to_size;
use super::{MAX_PARTS, Operand};
use crate::{Dim, PartialInt, Result, Type, invalid, require};

/// The indices `start + i * step`, for `i` below `length`, that a strided slice takes from one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AxisSlice {
    pub start: usize,
    pub step: i64,
    pub length: usize,
}

impl AxisSlice {
    /// Python's `[begin:end:stride]` on an axis of `size`. `None` is a masked bound.
    pub fn new(size: usize, begin: Option<i64>, end: Option<i64>, stride: i64) -> Result<Self> {
        require!(stride != 0, "a stride is zero");
        let size = size as i128;
        let (lowest, highest) = if stride > 0 { (0, size) } else { (-1, size - 1) };
        let place = |bound: i64| (i128::from(bound) + if bound < 0 { size } else { 0 }).clamp(lowest, highest);
        let (first, past) = if stride > 0 { (lowest, highest) } else { (highest, lowest) };
        let (start, stop) = (begin.map_or(first, place), end.map_or(past, place));
        let distance = ((stop - start) * i128::from(stride.signum())).max(0).unsigned_abs();
        let length = distance.div_ceil(stride.unsigned_abs().into()) as usize;
        Ok(Self {
            start: if length == 0 { 0 } else { start as usize },
            step: if length > 1 { stride } else { 1 },
            length,
        })
    }

    /// Python's `[index]`, for an axis in the shrink mask.
    pub fn index(size: usize, index: i64) -> Result<Self> {
        let start = if index < 0 { size.checked_sub(index.unsigned_abs() as usize) } else { Some(index as usize) };
        let start = start.filter(|&start| start < size);
        let start = start.ok_or_else(|| invalid!("the index {index} is outside a size of {size}"))?;
        Ok(Self { start, step: 1, length: 1 })
    }

    /// One axis of a `StridedSlice`, from its `[begin, end, shrink]` masks and its `[begin, end, stride]`.
    pub fn of_axis(size: usize, axis: usize, masks: [u32; 3], [begin, end, stride]: [i64; 3]) -> Result<Self> {
        let [from_edge, to_edge, shrinks] = mask_bits(masks, axis);
        if shrinks {
            Self::index(size, if from_edge { 0 } else { begin })
        } else {
            Self::new(size, (!from_edge).then_some(begin), (!to_edge).then_some(end), stride)
        }
    }
}

fn mask_bits(masks: [u32; 3], axis: usize) -> [bool; 3] {
    masks.map(|mask| axis < 32 && mask >> axis & 1 == 1)
}

pub(super) fn strided_slice(masks: [u32; 3], [x, begin, end, strides]: [Operand<'_>; 4]) -> Result<Type> {
    let rank = [x.rank()];
    let (begin, end, strides) = (begin.ints(&rank, "begin")?, end.ints(&rank, "end")?, strides.ints(&rank, "strides")?);
    let mut shape = Vec::new();
    for (axis, &dim) in x.shape().iter().enumerate() {
        require!(strides[axis] != PartialInt::Known(0), "a stride is zero");
        let [from_edge, to_edge, shrinks] = mask_bits(masks, axis);
        let (begin, end) = ((!from_edge).then_some(begin[axis]), (!to_edge).then_some(end[axis]));
        if !shrinks {
            shape.push(sliced_size(dim, begin, end, strides[axis])?);
        } else if let (Some(size), Some(index)) = (dim.fixed(), begin.map_or(Some(0), PartialInt::known)) {
            AxisSlice::index(size, index)?;
        }
    }
    Ok(x.shaped(shape))
}

fn sliced_size(dim: Dim, begin: Option<PartialInt>, end: Option<PartialInt>, stride: PartialInt) -> Result<Dim> {
    let known = |bound: Option<PartialInt>| bound.map_or(Some(None), |bound| bound.known().map(Some));
    if let (Some(size), Some(begin), Some(end), Some(stride)) = (dim.fixed(), known(begin), known(end), stride.known())
    {
        return Ok(AxisSlice::new(size, begin, end, stride)?.length.into());
    }
    let reaches_end = |end: PartialInt| end == dim.into() || end.known().is_some_and(|end| end >= i32::MAX.into());
    let is_whole = match stride.known() {
        Some(1) => begin.is_none_or(|begin| begin.known() == Some(0)) && end.is_none_or(reaches_end),
        Some(-1) => begin.is_none_or(|begin| begin.known() == Some(-1)) && end.is_none(),
        _ => false,
    };
    Ok(if is_whole { dim } else { Dim::open() })
}

pub(super) fn slice([x, begin, size]: [Operand<'_>; 3]) -> Result<Type> {
    let (begin, size) = (begin.ints(&[x.rank()], "begin")?, size.ints(&[x.rank()], "size")?);
    let sizes = x.shape().iter().zip(begin).zip(size).map(|((&dim, begin), size)| {
        let rest = difference(dim, to_size(begin, "begin")?)?;
        let size = if size == PartialInt::Known(-1) { rest } else { to_size(size, "size")? };
        require!(may_fit(size, rest) && may_fit(size, dim), "{size} elements reach past a size of {dim}");
        Ok(size)
    });
    Ok(x.shaped(sizes.collect::<Result<_>>()?))
}

pub(super) fn dynamic_update([x, update, start]: [Operand<'_>; 3]) -> Result<Type> {
    update.require_dtype(x.dtype(), "update")?;
    start.ints(&[x.rank()], "start")?;
    let fits = update.shape().iter().zip(x.shape()).all(|(&part, &whole)| may_fit(part, whole));
    require!(update.rank() == x.rank() && fits, "the update does not fit");
    Ok(x.plain_type())
}

pub(super) fn set_diagonal([x, entries]: [Operand<'_>; 2]) -> Result<Type> {
    entries.require_dtype(x.dtype(), "diagonal")?;
    let (batch, sides) = x.shape().split_last_chunk::<2>().ok_or_else(|| invalid!("expected a matrix"))?;
    let length = sides[0].fixed().zip(sides[1].fixed()).map(|(rows, columns)| rows.min(columns));
    let expected = [batch, &[length.map_or_else(Dim::open, Dim::Fixed)]].concat();
    unify_shapes(&expected, entries.shape(), "shapes of the diagonal and its entries")?;
    Ok(x.plain_type())
}

fn check_part_count(count: usize) -> Result<()> {
    require!((1..=MAX_PARTS).contains(&count), "{count} parts; the limits are 1 and {MAX_PARTS}");
    Ok(())
}

fn resized(x: Operand<'_>, axis: usize, size: Dim) -> Type {
    let mut ty = x.plain_type();
    ty.shape[axis] = size;
    ty
}

pub(super) fn unpack(axis: usize, count: usize, x: Operand<'_>) -> Result<Vec<Type>> {
    check_part_count(count)?;
    unify(x.dim(axis)?, count.into(), "size and the number of parts")?;
    let mut part = x.plain_type();
    part.shape.remove(axis);
    Ok(vec![part; count])
}

pub(super) fn split(axis: usize, count: usize, x: Operand<'_>) -> Result<Vec<Type>> {
    check_part_count(count)?;
    let size = divide(&[x.dim(axis)?], &[count.into()])?;
    Ok(vec![resized(x, axis, size); count])
}

pub(super) fn split_sizes(axis: usize, sizes: &[usize], x: Operand<'_>) -> Result<Vec<Type>> {
    check_part_count(sizes.len())?;
    let total = sizes.iter().fold(Dim::Fixed(0), |total, &size| sum(total, size.into()));
    unify(x.dim(axis)?, total, "size and the sum of the parts")?;
    Ok(sizes.iter().map(|&size| resized(x, axis, size.into())).collect())
}
