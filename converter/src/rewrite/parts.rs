//! Tensors that are joined from parts, or cut into them.

use xconv_ir::shape::AxisSlice;
use xconv_ir::{Op, ValueId};

use super::site::{Root, Site};
use crate::lower::builder::Span;

/// A slice of neighbouring elements along one axis.
struct Cut {
    whole: ValueId,
    axis: usize,
    start: usize,
    length: usize,
}

fn cut(site: &Site<'_>, value: ValueId) -> Option<Cut> {
    let slice = site.producer_if(value, |op| matches!(op, Op::StridedSlice { shrink_mask: 0, .. }))?;
    let (Op::StridedSlice { begin_mask, end_mask, .. }, &[whole, begin, end, strides]) = (slice.op, &slice.inputs[..])
    else {
        return None;
    };
    let (before, after) = (site.shape(whole), site.shape(value));
    let mut changed = (0..before.len()).filter(|&axis| before[axis] != after[axis]);
    let axis = changed.next().filter(|_| changed.next().is_none() && site.splat(strides) == Some(1.0))?;
    let bounds = [site.tensor(begin)?.to_i64s()[axis], site.tensor(end)?.to_i64s()[axis], 1];
    let AxisSlice { start, length, .. } =
        AxisSlice::of_axis(before[axis].fixed()?, axis, [begin_mask, end_mask, 0], bounds).ok()?;
    Some(Cut { whole, axis, start, length })
}

/// A slice that lies within one part of a concatenation needs only that part.
pub(super) fn slice_of_joined(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let Cut { whole, axis, mut start, length } = cut(site, root.value)?;
    for part in site.producer_if(whole, |op| *op == Op::Concat { axis })?.inputs {
        let size = site.shape(part)[axis].fixed()?;
        if start < size {
            return (start + length <= size)
                .then(|| site.slice_axis(part, axis, Span::range(start, start + length)).ok())?;
        }
        start -= size;
    }
    None
}

/// Longer ones stay nested, which keeps a long chain's rewriting linear.
const MOST_PARTS: usize = 256;

pub(super) fn merge_joins(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let Op::Concat { axis } = root.op else { return None };
    let inner = |&part: &ValueId| site.producer_if(site.sole(part)?, |op| *op == root.op).map(|join| join.inputs);
    let parts: Vec<ValueId> = root.inputs.iter().flat_map(|part| inner(part).unwrap_or(vec![*part])).collect();
    (root.inputs.len() < parts.len() && parts.len() <= MOST_PARTS).then(|| site.concat(&parts, axis).ok())?
}

/// An unrolled scan fills its result row by row. Once every row is written, the result is their concatenation.
pub(super) fn updates_as_join(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let shape = site.producer_if(root.value, |op| *op == Op::DynamicUpdateSlice).map(|_| site.shape(root.value))?;
    let axis = site.shape(root.inputs[1]).iter().zip(&shape).position(|(part, whole)| part != whole)?;
    let (size, mut rest) = (shape[axis].fixed()?, root.value);
    let mut parts: Vec<(usize, usize, ValueId)> = Vec::new();
    while parts.iter().map(|(_, length, _)| length).sum::<usize>() < size && parts.len() < MOST_PARTS {
        let [earlier, part, start] = site.operands(rest, Op::DynamicUpdateSlice)?;
        let mut sizes = site.shape(part);
        let length = std::mem::replace(&mut sizes[axis], shape[axis]).fixed().filter(|&length| length > 0)?;
        let start = site.tensor(start).filter(|_| sizes == shape)?.to_i64s()[axis];
        parts.push((start.clamp(0, (size - length) as i64) as usize, length, part));
        rest = earlier;
    }
    parts.sort_unstable();
    let end = parts.iter().try_fold(0, |end, &(start, length, _)| (start == end).then_some(end + length))?;
    (end == size).then(|| site.concat(&parts.iter().map(|&(.., part)| part).collect::<Vec<_>>(), axis).ok())?
}
