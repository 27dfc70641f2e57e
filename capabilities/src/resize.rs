//! Which pixels a nearest-neighbour resize picks, where it has neither corners nor centres.

use xconv_ir::op::Interpolation;
use xconv_ir::{Op, Type};

const PLAIN_NEAREST: Op =
    Op::Resize { method: Interpolation::Nearest, align_corners: false, half_pixel_centers: false };

/// For each place along an axis of size `to`, the place along one of size `from` that the operator means.
pub fn nearest_places(from: usize, to: usize) -> impl Iterator<Item = usize> {
    let step = from as f32 / to as f32;
    (0..to).map(move |place| ((place as f32 * step) as usize).min(from.saturating_sub(1)))
}

fn fixed_point_places(from: usize, to: usize) -> impl Iterator<Item = usize> {
    let step = ((from as u64) << 16) / to.max(1) as u64 + 1;
    (0..to as u64).map(move |place| (((place * step) >> 16) as usize).min(from.saturating_sub(1)))
}

/// Whether a kernel that steps in fixed point may pick other pixels than the operator means.
pub(crate) fn strays_in_fixed_point(op: &Op, image: &Type, result: &Type) -> bool {
    let agrees = |axis: usize| match (image.shape[axis].fixed(), result.shape[axis].fixed()) {
        (Some(from), Some(to)) => nearest_places(from, to).eq(fixed_point_places(from, to)),
        _ => false,
    };
    *op == PLAIN_NEAREST && !(agrees(1) && agrees(2))
}
