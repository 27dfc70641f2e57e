//! Cutting, padding and rearranging, from plain slices, joins and transposes.

use xconv_capabilities::{Fault, IMAGE_AXES};
use xconv_ir::shape::AxisSlice;
use xconv_ir::{DType, Op, Result, Tensor, ValueId};

use super::super::ranks::{along, blocks};
use super::super::{Site, one};
use super::{fixed_shape, known_ints};
use crate::lower::builder::{Builder, Span};

pub(super) fn respell(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    let (b, x) = (site.builder, site.inputs[0]);
    let result = match (site.op, fault) {
        (&Op::StridedSlice { begin_mask, end_mask, shrink_mask }, Fault::Form(_) | Fault::Type(_)) => {
            strided(site, [begin_mask, end_mask, shrink_mask])?
        }
        (&Op::Reverse { axis }, Fault::Form(_)) => reversed(b, x, axis)?,
        (&(Op::Split { axis, .. } | Op::SplitSizes { axis, .. } | Op::Unpack { axis, .. }), Fault::Type(_)) => {
            return parts(site, axis).map(Some);
        }
        (Op::Pad | Op::MirrorPad { .. } | Op::DynamicUpdateSlice, Fault::FewAxes) => as_image(site)?,
        (Op::Pad | Op::MirrorPad { .. }, _) => padded_by_joins(site)?,
        (Op::DynamicUpdateSlice, _) => {
            let starts = known_ints(b, site.inputs[2])?;
            updated_by_joins(b, x, site.inputs[1], &starts, 0)?
        }
        (Op::SpaceToBatch | Op::BatchToSpace, Fault::Operator | Fault::Type(_)) => blocks(site)?,
        (&Op::DepthToSpace { block }, Fault::Operator | Fault::Type(_)) => {
            let shape = fixed_shape(b, x)?;
            swap_middle(b, x, [shape[0] * shape[1], shape[2], block, shape[3] / block])?
        }
        (&Op::SpaceToDepth { block }, Fault::Operator | Fault::Type(_)) => {
            let shape = fixed_shape(b, x)?;
            swap_middle(b, x, [shape[0] * shape[1] / block, block, shape[2] / block, block * shape[3]])?
        }
        _ => return Ok(None),
    };
    one(site.restored(result))
}

fn swap_middle(b: &Builder, x: ValueId, shape: [usize; 4]) -> Result<ValueId> {
    b.transpose(b.reshape_fixed(x, &shape)?, &[0, 2, 1, 3])
}

fn reversed(b: &Builder, x: ValueId, axis: usize) -> Result<ValueId> {
    along(b, x, axis, |x| b.op(Op::Reverse { axis: 1 }, &[x]))
}

/// The elements from `start` up to `end` along one axis, as a `SLICE`.
pub(super) fn part(b: &Builder, x: ValueId, axis: usize, start: usize, end: usize) -> Result<ValueId> {
    let mut sizes = fixed_shape(b, x)?;
    let mut starts = vec![0; sizes.len()];
    starts[axis] = start;
    sizes[axis] = end - start;
    b.op(Op::Slice, &[x, b.ints(&starts)?, b.ints(&sizes)?])
}

/// The box that holds the elements, and then each axis that steps by another amount than one.
fn strided(site: &Site<'_>, masks: [u32; 3]) -> Result<ValueId> {
    let (b, x) = (site.builder, site.inputs[0]);
    let bound = |position: usize| known_ints(b, site.inputs[position]);
    let (begin, end, strides) = (bound(1)?, bound(2)?, bound(3)?);
    let of_axis = |(axis, size)| AxisSlice::of_axis(size, axis, masks, [begin[axis], end[axis], strides[axis]]);
    let axes = fixed_shape(b, x)?.into_iter().enumerate().map(of_axis).collect::<Result<Vec<_>>>()?;

    let reach = |own: &AxisSlice| own.length.saturating_sub(1) * own.step.unsigned_abs() as usize;
    let starts: Vec<usize> = axes.iter().map(|own| own.start - if own.step < 0 { reach(own) } else { 0 }).collect();
    let sizes: Vec<usize> = axes.iter().map(|own| reach(own) + 1).collect();
    let mut y = b.op(Op::Slice, &[x, b.ints(&starts)?, b.ints(&sizes)?])?;
    for (axis, own) in axes.iter().enumerate() {
        let step = own.step.abs();
        if step > 1 && b.dtype(x) == DType::F32 {
            y = along(b, y, axis, |y| b.slice_axis(y, 1, Span { step, ..Span::ALL }))?;
        } else if step > 1 {
            let places: Vec<i64> = (0..own.length as i64).map(|place| place * step).collect();
            y = b.op(Op::Gather { axis, batch_dims: 0 }, &[y, b.ints(&places)?])?;
        }
        if own.step < 0 {
            y = reversed(b, y, axis)?;
        }
    }
    Ok(y)
}

fn parts(site: &Site<'_>, axis: usize) -> Result<Vec<ValueId>> {
    let mut end = 0;
    let next = |like: ValueId| {
        let start = end;
        end += if matches!(site.op, Op::Unpack { .. }) { 1 } else { fixed_shape(site, like)?[axis] };
        site.reshape(part(site, site.inputs[0], axis, start, end)?, &site.shape(like))
    };
    site.again(site.inputs)?.into_iter().map(next).collect()
}

/// The same padding or update with axes of size one in front, which it leaves alone.
fn as_image(site: &Site<'_>) -> Result<ValueId> {
    let b = site.builder;
    let added = IMAGE_AXES - b.rank(site.inputs[0]);
    let zeros_first = |list: ValueId, row: &[usize]| {
        b.concat(&[b.constant(Tensor::filled(DType::I32, &[&[added], row].concat(), 0.0)?), list], 0)
    };
    let mut inputs = site.inputs.to_vec();
    inputs[0] = b.with_rank(inputs[0], IMAGE_AXES)?;
    if *site.op == Op::DynamicUpdateSlice {
        inputs[1] = b.with_rank(inputs[1], IMAGE_AXES)?;
        inputs[2] = zeros_first(inputs[2], &[])?;
    } else {
        inputs[1] = zeros_first(inputs[1], &[2])?;
    }
    Ok(site.again(&inputs)?[0])
}

fn padded_by_joins(site: &Site<'_>) -> Result<ValueId> {
    let b = site.builder;
    let mut x = site.inputs[0];
    for (axis, &[before, after]) in known_ints(b, site.inputs[1])?.as_chunks().0.iter().enumerate() {
        let size = fixed_shape(b, x)?[axis];
        let margin = |width: usize, is_after: bool| match *site.op {
            Op::MirrorPad { symmetric } => {
                let edge = usize::from(!symmetric);
                let start = if is_after { size - edge - width } else { edge };
                let mirrored = part(b, x, axis, start, start + width)?;
                if width == 1 { Ok(mirrored) } else { reversed(b, mirrored, axis) }
            }
            _ => {
                let mut shape = b.shape(x);
                shape[axis] = width.into();
                b.broadcast_to(site.inputs.get(2).copied().unwrap_or_else(|| b.scalar(b.dtype(x), 0.0)), &shape)
            }
        };
        let first = (before > 0).then(|| margin(before as usize, false)).transpose()?;
        let last = (after > 0).then(|| margin(after as usize, true)).transpose()?;
        x = b.concat(&first.into_iter().chain([x]).chain(last).collect::<Vec<_>>(), axis)?;
    }
    Ok(x)
}

/// `x` with `update` in it, where the two have the same sizes before `axis`.
fn updated_by_joins(b: &Builder, x: ValueId, update: ValueId, starts: &[i64], axis: usize) -> Result<ValueId> {
    let Some(&start) = starts.get(axis) else { return Ok(update) };
    let (size, width) = (fixed_shape(b, x)?[axis], fixed_shape(b, update)?[axis]);
    let start = start.clamp(0, (size - width) as i64) as usize;
    let end = start + width;
    let middle = updated_by_joins(b, part(b, x, axis, start, end)?, update, starts, axis + 1)?;
    let first = (start > 0).then(|| part(b, x, axis, 0, start)).transpose()?;
    let last = (end < size).then(|| part(b, x, axis, end, size)).transpose()?;
    b.concat(&first.into_iter().chain([middle]).chain(last).collect::<Vec<_>>(), axis)
}
