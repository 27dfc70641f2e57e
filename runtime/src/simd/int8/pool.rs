//! Pooling, sums and means.

use std::ops::Range;

use bytemuck::Zeroable;
use xconv_ir::Result;
use xconv_ir::op::PoolKind;

use super::rescale::{Fixed, Rescale};
use crate::kernel::{Buffers, Kernel};
use crate::reference::quantized::{Affine, Multiplier, reduce};
use crate::simd::geometry::Geometry;
use crate::simd::vector::{Clamp, Quad, Simd, compiled, quad};

/// Up to this many values, a quotient in f32 rounds as the exact one does.
const MAX_AVERAGED: usize = 1 << 14;

enum Kind<S: Simd> {
    Max,
    Average,
    Sum { zero_point: i32, rescale: Fixed<S> },
}

/// Reduces a window of pixels, channel by channel.
pub(super) struct Pool<S: Simd> {
    simd: S,
    geometry: Geometry,
    kind: Kind<S>,
    /// The value outside the image, if that counts.
    border: Option<i32>,
    clamp: Clamp<S>,
}

impl<S: Simd> Pool<S> {
    pub fn window(simd: S, geometry: Geometry, kind: PoolKind, border: Option<i32>, out: Affine) -> Option<Self> {
        let kind = match kind {
            PoolKind::Max => Kind::Max,
            PoolKind::Average if geometry.taps() <= MAX_AVERAGED => Kind::Average,
            PoolKind::Average => return None,
        };
        Some(Self { simd, geometry, kind, border, clamp: Clamp::new(Affine { zero_point: 0, ..out }) })
    }

    pub fn sum(simd: S, geometry: Geometry, [x, out]: [Affine; 2], divisor: usize) -> Self {
        let rescale = Fixed::uniform(reduce::multiplier(x, out, divisor));
        Self {
            simd,
            geometry,
            kind: Kind::Sum { zero_point: x.zero_point, rescale },
            border: None,
            clamp: Clamp::new(out),
        }
    }

    /// Calls `take` on one vector of channels from each pixel of a window. `image` starts at those channels.
    #[inline(always)]
    fn visit(&self, image: &[u8], [rows, columns]: &[Range<usize>; 2], mut take: impl FnMut(S::Vector)) {
        let Geometry { width, channels, .. } = self.geometry;
        for row in rows.clone() {
            for column in columns.clone() {
                take(self.simd.load(&image[(row * width.input + column) * channels..]));
            }
        }
    }

    #[inline(always)]
    fn total(&self, image: &[u8], window: &[Range<usize>; 2], start: i32) -> Quad<S> {
        let s = self.simd;
        let mut sums = [s.splat(start); 4];
        self.visit(
            image,
            window,
            #[inline(always)]
            |bytes| {
                let values = s.widen(bytes, 0);
                sums = quad!(|part| s.add(sums[part], values[part]));
            },
        );
        sums
    }

    #[inline(always)]
    fn reduce(&self, image: &[u8], window: &[Range<usize>; 2]) -> S::Vector {
        let s = self.simd;
        let inside = window[0].len() * window[1].len();
        let outside = if self.border.is_some() { self.geometry.taps() - inside } else { 0 };
        let border = self.border.unwrap_or(0);
        match &self.kind {
            Kind::Max => {
                let mut peak = s.splat(i32::from_ne_bytes([if outside > 0 { border as u8 } else { 0x80 }; 4]));
                self.visit(
                    image,
                    window,
                    #[inline(always)]
                    |bytes| peak = s.max_bytes(peak, bytes),
                );
                s.clamp(peak, &self.clamp)
            }
            Kind::Average => {
                let sums = self.total(image, window, border * outside as i32);
                let count = s.to_floats(s.splat((inside + outside) as i32));
                s.narrow(quad!(|part| s.round_away(s.div_floats(s.to_floats(sums[part]), count))), &self.clamp)
            }
            Kind::Sum { zero_point, rescale } => {
                let sums = self.total(image, window, zero_point.wrapping_mul(inside as i32).wrapping_neg());
                s.narrow(quad!(|part| rescale.apply(s, sums[part])), &self.clamp)
            }
        }
    }

    #[inline(always)]
    fn line(&self, image: &[u8], y: usize, line: &mut [u8]) {
        let Geometry { height, width, channels, .. } = self.geometry;
        for (x, pixel) in line.chunks_exact_mut(channels).enumerate() {
            let window = [height.covered(y), width.covered(x)];
            for first in (0..channels).step_by(S::BYTES) {
                self.simd.store(&mut pixel[first..], self.reduce(&image[first..], &window));
            }
        }
    }
}

impl<S: Simd> Kernel for Pool<S> {
    fn name(&self) -> &'static str {
        "int8 pool"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let Geometry { height, width, channels, .. } = self.geometry;
        let line_bytes = width.output * channels;
        let cycles = outputs[0].len().saturating_mul(self.geometry.taps()) / 16;
        threads.bands(outputs[0], line_bytes, cycles, &|rows, band, _| {
            for (row, line) in rows.zip(band.chunks_exact_mut(line_bytes)) {
                let image = &inputs[0][row / height.output * self.geometry.image_bytes()..];
                compiled!(self.simd, self.line(image, row % height.output, line));
            }
        });
        Ok(())
    }
}

/// Sums each row of the last axes.
pub(super) struct RowSums<S> {
    simd: S,
    length: usize,
    zero_point: i32,
    rescale: Multiplier,
    out: Affine,
}

impl<S: Simd> RowSums<S> {
    pub fn new(simd: S, length: usize, [x, out]: [Affine; 2], divisor: usize) -> Self {
        Self { simd, length, zero_point: x.zero_point, rescale: reduce::multiplier(x, out, divisor), out }
    }
}

/// The sum of signed bytes, in steps from `zero_point`.
#[inline(always)]
pub(super) fn row_sum<S: Simd>(s: S, row: &[u8], zero_point: i32) -> i32 {
    let mut sums = S::Vector::zeroed();
    for bytes in row.chunks(S::BYTES) {
        sums = s.dot(sums, s.splat(i32::from_ne_bytes([1; 4])), s.weights(s.load(bytes)));
    }
    s.sum(sums).wrapping_sub(zero_point.wrapping_mul(row.len() as i32))
}

impl<S: Simd> Kernel for RowSums<S> {
    fn name(&self) -> &'static str {
        "int8 reduction"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        threads.bands(outputs[0], 1, inputs[0].len() / 16, &|rows, band, _| {
            compiled!(
                self.simd,
                for (result, row) in band.iter_mut().zip(inputs[0][rows.start * self.length..].chunks(self.length)) {
                    *result = self.out.store(self.rescale.apply(row_sum(self.simd, row, self.zero_point))) as u8;
                }
            );
        });
        Ok(())
    }
}
