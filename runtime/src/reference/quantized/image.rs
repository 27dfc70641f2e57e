//! Quantized pooling and resizing. The result has the operand's scale.

use xconv_ir::DType;
use xconv_ir::op::Pooling;

use super::affine::ACTIVATIONS;
use crate::reference::cast::widened;
use crate::reference::image::{Sampling, bilinear, blend, pool_with};
use crate::reference::site::{Prepared, Site};

/// With halves away from zero.
fn rounded_quotient(sum: i64, count: i64) -> i64 {
    (sum + sum.signum() * (count / 2)) / count.max(1)
}

pub(in crate::reference) fn pool(site: &Site<'_>, pooling: &Pooling) -> Prepared {
    let [_, out] = site.affines(ACTIVATIONS)?;
    let (low, high) = out.range(pooling.activation);
    widened(site, |wide| pool_with(wide, pooling, (low.into(), high.into()), rounded_quotient))
}

/// Positions are counted in this many parts of a pixel.
const PARTS: i64 = 1024;

/// [`Sampling::linear`] in fixed point.
fn linear(sampling: Sampling, input: usize, output: usize) -> Vec<([usize; 2], i64)> {
    let corners = i64::from(sampling.align_corners && output > 1);
    let input = input as i64;
    let output = output as i64;
    let scale = rounded_quotient(PARTS * (input - corners), output - corners);
    let offset = if sampling.half_pixel_centers { scale / 2 - PARTS / 2 } else { 0 };
    let neighbours = |position: i64| {
        let source = position * scale + offset;
        let [low, high] = [source, source + PARTS - 1].map(|side| (side / PARTS).clamp(0, input - 1));
        ([low as usize, high as usize], source - low * PARTS)
    };
    (0..output).map(neighbours).collect()
}

pub(in crate::reference) fn resize_bilinear(site: &Site<'_>, sampling: Sampling) -> Prepared {
    site.affines(ACTIVATIONS)?;
    if site.x().dtype == DType::U8 {
        let mix = |corners: [u8; 4], down, across| (blend(corners.map(f32::from), down, across) + 0.5) as u8;
        return bilinear(site, |input, output| sampling.linear(input, output), mix);
    }
    let mix = |[a, b, c, d]: [i64; 4], down: i64, across: i64| {
        let between = |first: i64, second: i64, share: i64| first * (PARTS - share) + second * share;
        rounded_quotient(between(between(a, b, down), between(c, d, down), across), PARTS * PARTS)
    };
    widened(site, |wide| bilinear(wide, |input, output| linear(sampling, input, output), mix))
}
