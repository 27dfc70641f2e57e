//! Slices and indices.

use xconv_ir::DType;

use super::site::Site;
use crate::read::source::Id;
use crate::write::tf::body::{Body, int, tensor_type};

/// Indices in a type that every TensorFlow kernel takes.
pub(super) fn as_index(body: &Body, indices: Id) -> Id {
    if body.dtype(indices) == DType::I32 { indices } else { body.cast(indices, DType::I64) }
}

pub(super) fn strided_slice(site: &Site<'_>, [begin_mask, end_mask, shrink_mask]: [u32; 3]) -> Id {
    let (body, x) = (site.body, site.operands[0]);
    let dtype = body.dtype(site.operands[1]);
    let [mut begin, end, strides] = [1, 2, 3].map(|index| body.cast(site.operands[index], dtype));
    // On an axis that shrinks, TensorFlow does not look at the begin mask.
    if let from_edge @ 1.. = begin_mask & shrink_mask {
        let is_kept = |axis: usize| usize::from(from_edge.unbounded_shr(axis as u32) & 1 == 0);
        let factors = body.indices(&(0..body.shape(x).len()).map(is_kept).collect::<Vec<_>>());
        begin = body.alike("Mul", &[begin, body.cast(factors, dtype)]);
    }
    let masks = [("begin_mask", begin_mask), ("end_mask", end_mask), ("shrink_axis_mask", shrink_mask)];
    let masks: Vec<_> =
        masks.iter().filter(|mask| mask.1 != 0).map(|&(name, mask)| (name, int(mask as usize))).collect();
    site.give("StridedSlice", &[x, begin, end, strides], &masks)
}

pub(super) fn dynamic_update_slice(site: &Site<'_>) -> Id {
    let (body, x, update) = (site.body, site.operands[0], site.operands[1]);
    let (start, rank) = (as_index(body, site.operands[2]), body.shape(x).len());
    let dtype = body.dtype(start);
    let [whole, part] = [x, update].map(|id| body.one("Shape", &[id], &[], tensor_type(dtype, vec![Some(rank)])));
    let begin = body.alike("Minimum", &[body.with_number("Maximum", start, 0.0), body.alike("Sub", &[whole, part])]);
    let (end, strides) = (body.alike("AddV2", &[begin, part]), body.cast(body.indices(&vec![1; rank]), dtype));
    site.give("TensorStridedSliceUpdate", &[x, begin, end, strides, update], &[])
}
