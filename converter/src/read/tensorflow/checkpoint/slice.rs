//! Boxes within a tensor, in which partitioned variables are saved and restored.

use std::ops::Range;

use xconv_ir::{Result, invalid};

use crate::read::tensorflow::proto::{Extent, TensorSlice};

/// The indices that a box covers on each axis.
pub(super) type Bounds = Vec<Range<usize>>;

pub(super) fn sizes(bounds: &Bounds) -> Vec<usize> {
    bounds.iter().map(ExactSizeIterator::len).collect()
}

pub(super) fn bounds(slice: &TensorSlice, shape: &[usize]) -> Result<Bounds> {
    let range = |(extent, &size): (&Extent, &usize)| {
        let start = usize::try_from(extent.start).ok()?;
        let end = extent.length.map_or(Some(size), |length| start.checked_add(length.try_into().ok()?))?;
        (start <= end && end <= size).then_some(start..end)
    };
    let bounds = (slice.extent.len() == shape.len()).then(|| slice.extent.iter().zip(shape).map(range).collect());
    bounds.flatten().ok_or_else(|| invalid!("a slice does not fit the shape {shape:?}"))
}

/// Parses the part that a restore operator asks for: nothing for all, or `10 4 0,5:-` for five rows of a 10x4 tensor.
pub(super) fn parse(text: &str, shape: &[usize]) -> Result<Bounds> {
    let Some((whole, extents)) = text.rsplit_once(' ') else { return Ok(shape.iter().map(|&size| 0..size).collect()) };
    let extent = |text: &str| match text.split_once(',') {
        Some((start, length)) => Some(Extent { start: start.parse().ok()?, length: Some(length.parse().ok()?) }),
        None => (text == "-").then(Extent::default),
    };
    let fits = whole.split(' ').map(|size| size.parse().ok()).eq(shape.iter().copied().map(Some));
    let extent = extents.split(':').map(extent).collect::<Option<_>>().filter(|_| fits);
    bounds(
        &TensorSlice { extent: extent.ok_or_else(|| invalid!("'{text}' is no slice of the shape {shape:?}"))? },
        shape,
    )
}

/// The index key of one slice of a tensor. It is made so that keys sort as their parts do.
pub(super) fn key(name: &str, slice: &TensorSlice) -> Vec<u8> {
    let mut key = vec![0];
    for byte in name.bytes() {
        key.push(byte);
        key.extend((byte == 0).then_some(0xff));
    }
    key.extend([0, 1]);
    let rank = slice.extent.len().to_be_bytes();
    let rank = &rank[rank.iter().take_while(|&&byte| byte == 0).count()..];
    key.push(rank.len() as u8);
    key.extend(rank);
    for value in slice.extent.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // Each byte carries seven bits of the value and one of a leading run that counts the bytes.
        let length = (65 - value.max(!value).leading_zeros() as usize).div_ceil(7);
        let marked = i128::from(value) ^ (((1 << length) - 1) << (7 * length));
        key.extend(&marked.to_be_bytes()[16 - length..]);
    }
    key
}

pub(super) fn overlap(a: &Bounds, b: &Bounds) -> Bounds {
    a.iter().zip(b).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect()
}

/// Copies the elements that two boxes share.
pub(super) fn copy_overlap(from: (&Bounds, &[u8]), to: (&Bounds, &mut [u8]), element_bytes: usize) {
    let shared = overlap(from.0, to.0);
    let count: usize = sizes(&shared).iter().product();
    let row = shared.last().map_or(1, |axis| axis.len().max(1));
    for first in (0..count).step_by(row) {
        let place = |within: &Bounds| {
            let (mut rest, mut stride, mut offset) = (first, element_bytes, 0);
            for (shared, within) in shared.iter().zip(within).rev() {
                offset += (shared.start - within.start + rest % shared.len()) * stride;
                (rest, stride) = (rest / shared.len(), stride * within.len());
            }
            offset..offset + row * element_bytes
        };
        to.1[place(to.0)].copy_from_slice(&from.1[place(from.0)]);
    }
}
