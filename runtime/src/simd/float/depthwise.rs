//! Depthwise convolution, on a run of pixels at a time so that neighbours share their loads.

#![allow(unsafe_code)]

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::FloatParameters;
use crate::Isa;
use crate::aligned::Aligned;
use crate::kernel::{Buffers, Kernel};
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::Geometry;
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{Simd, unroll, with_simd};

/// The pixels of a run. It divides the widths of the usual image networks.
const RUN: usize = 7;

/// Unrolls over the pixels of a run.
macro_rules! each_pixel {
    ($pixel:ident => $body:block) => {
        unroll!(@each $pixel, RUN, $body, 0 1 2 3 4 5 6)
    };
}

pub(super) struct Depthwise {
    taps: Taps,
    epilogue: Epilogue<f32>,
}

/// A packed filter.
pub(super) struct Taps {
    isa: Isa,
    geometry: Geometry,
    /// For each vector of channels, its biases and then each of its taps.
    packed: Aligned,
    bounds: (f32, f32),
}

fn lanes<S: Simd>(_: S) -> usize {
    S::LANES
}

impl Depthwise {
    pub fn new(
        FloatParameters { target, geometry, weights, bias, bounds, epilogue, .. }: FloatParameters<'_>,
    ) -> Option<Self> {
        Some(Self { taps: Taps::new(target.isa, geometry, &super::widened(weights), bias, bounds)?, epilogue })
    }
}

impl Taps {
    pub fn new(isa: Isa, geometry: Geometry, weights: &[f32], bias: &[f32], bounds: (f32, f32)) -> Option<Self> {
        let channels = geometry.channels;
        let rows = geometry.taps() + 1;
        let lanes = with_simd!(isa, s => lanes(s));
        let mut packed = Aligned::try_zeroed(channels.next_multiple_of(lanes) * rows * size_of::<f32>()).ok()?;
        let slots: &mut [f32] = cast_slice_mut(&mut packed);
        for (row, values) in std::iter::once(bias).chain(weights.chunks(channels)).enumerate() {
            for (vector, values) in values.chunks(lanes).enumerate() {
                slots[(vector * rows + row) * lanes..][..values.len()].copy_from_slice(values);
            }
        }
        Some(Self { isa, geometry, packed, bounds })
    }

    /// Fills line `y` of the result.
    pub fn line(&self, image: &[f32], y: usize, line: &mut [f32]) {
        with_simd!(self.isa, s => self.line_on(s, image, y, line));
    }

    fn line_on<S: FloatSimd>(&self, s: S, image: &[f32], y: usize, line: &mut [f32]) {
        let width = self.geometry.width;
        match (width.taps, width.stride, width.dilation) {
            (3, 1, 1) => super::compiled!(s, self.runs::<S, 3, 1>(s, image, y, line)),
            (3, 2, 1) => super::compiled!(s, self.runs::<S, 3, 2>(s, image, y, line)),
            (5, 1, 1) => super::compiled!(s, self.runs::<S, 5, 1>(s, image, y, line)),
            (5, 2, 1) => super::compiled!(s, self.runs::<S, 5, 2>(s, image, y, line)),
            _ => super::compiled!(s, self.runs::<S, 0, 0>(s, image, y, line)),
        }
    }

    /// Fills line `y` of the result. `TAPS` and `STRIDE` are those along it, or 0 for any.
    #[inline(always)]
    fn runs<S: FloatSimd, const TAPS: usize, const STRIDE: usize>(
        &self,
        s: S,
        image: &[f32],
        y: usize,
        line: &mut [f32],
    ) {
        let Geometry { height, width, channels, .. } = self.geometry;
        assert!(image.len() == height.input * width.input * channels && line.len() == width.output * channels);
        let packed: &[S::Floats] = cast_slice(&self.packed);
        let low = s.broadcast(self.bounds.0);
        let high = s.broadcast(self.bounds.1);
        for left in (0..width.output).step_by(RUN) {
            // It wraps where it is padding, and so fails the same test as a column past the end.
            let first = (left * width.stride).wrapping_sub(width.before);
            for (vector, weights) in packed.chunks_exact(self.geometry.taps() + 1).enumerate() {
                let channel = vector * S::LANES;
                let count = S::LANES.min(channels - channel);
                let mut sums = [weights[0]; RUN];
                for tap_y in 0..height.taps {
                    let Some(row) = height.source(y, tap_y) else { continue };
                    let start = image.as_ptr().wrapping_add(row * width.input * channels + channel);
                    let pixels = Pixels { start, width: width.input, channels, count };
                    let weights = &weights[1 + tap_y * width.taps..][..if TAPS > 0 { TAPS } else { width.taps }];
                    if TAPS > 0 {
                        slide::<S, TAPS, STRIDE>(s, &pixels, first, weights, &mut sums);
                        continue;
                    }
                    for (tap, &weight) in weights.iter().enumerate() {
                        each_pixel!(x => {
                            let column = first.wrapping_add(x * width.stride + tap * width.dilation);
                            sums[x] = s.fma(pixels.at(s, column), weight, sums[x]);
                        });
                    }
                }
                each_pixel!(x => {
                    if left + x < width.output {
                        let at = (left + x) * channels + channel;
                        let result = s.within(sums[x], low, high);
                        // SAFETY: the pixel lies in the line, and has `count` channels from `channel` on.
                        unsafe { s.write(line.as_mut_ptr().add(at), count, result) };
                    }
                });
            }
        }
    }
}

/// `count` channels of each pixel in one line of an image. They must all be readable.
struct Pixels {
    start: *const f32,
    width: usize,
    channels: usize,
    count: usize,
}

impl Pixels {
    #[inline(always)]
    fn at<S: FloatSimd>(&self, s: S, column: usize) -> S::Floats {
        if column >= self.width {
            return Zeroable::zeroed();
        }
        // SAFETY: the pixel lies in the line.
        unsafe { s.read(self.start.add(column * self.channels), self.count) }
    }
}

/// Adds one row of taps to a run, loading each pixel once.
#[inline(always)]
fn slide<S: FloatSimd, const TAPS: usize, const STRIDE: usize>(
    s: S,
    pixels: &Pixels,
    first: usize,
    weights: &[S::Floats],
    sums: &mut [S::Floats; RUN],
) {
    let mut window = [S::Floats::zeroed(); TAPS];
    each_pixel!(x => {
        unroll!(for tap in 0..TAPS {
            let loaded = x > 0 && tap + STRIDE < TAPS;
            window[tap] = if loaded { window[tap + STRIDE] } else { pixels.at(s, first.wrapping_add(x * STRIDE + tap)) };
            sums[x] = s.fma(window[tap], weights[tap], sums[x]);
        });
    });
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "f32 depthwise"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let Geometry { images, height, width, channels } = self.taps.geometry;
        let input: &[f32] = cast_slice(inputs[0]);
        let output: &mut [f32] = cast_slice_mut(outputs[0]);
        let image_len = input.len() / images;
        let line_len = width.output * channels;
        threads.bands(
            output,
            line_len,
            output.len().saturating_mul(self.taps.geometry.taps()) / 8,
            &|rows, band, _| {
                for (row, line) in rows.zip(band.chunks_exact_mut(line_len)) {
                    let image = &input[row / height.output * image_len..][..image_len];
                    self.taps.line(image, row % height.output, line);
                    self.epilogue.finish(line, row * line_len, inputs);
                }
            },
        );
        Ok(())
    }
}
