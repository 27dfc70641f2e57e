//! Depthwise convolution, on a run of pixels at a time so that neighbours share their loads.

#![allow(unsafe_code)]

use std::iter::zip;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::FloatParameters;
use crate::Isa;
use crate::aligned::Aligned;
use crate::kernel::{Buffers, Kernel};
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::Geometry;
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{Simd, compiled, unroll, with_simd};

/// The pixels of a run. The first divides the widths of the usual image networks, and the second takes what is left.
const RUN: usize = 7;
const SHORT_RUN: usize = 4;

/// The most lines of a window that slides, and the most columns under a run of such windows.
const MAX_LINES: usize = 5;
const MAX_COLUMNS: usize = 2 * (RUN - 1) + 5;

/// Unrolls over the pixels of a run.
macro_rules! each_pixel {
    ($pixel:ident in $count:tt => $body:block) => {
        unroll!(@each $pixel, $count, $body, 0 1 2 3 4 5 6)
    };
}

pub(super) struct Depthwise {
    pub taps: Taps,
    pub epilogue: Epilogue<f32>,
}

/// A packed filter.
pub(super) struct Taps {
    isa: Isa,
    geometry: Geometry,
    /// For each vector of channels, its biases and then each of its taps.
    packed: Aligned,
    /// A pixel of zeros.
    padding: Vec<f32>,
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

/// The first channel of a vector. The last vector overlaps its neighbour rather than be partial, if it has one.
#[inline(always)]
fn first_channel(vector: usize, lanes: usize, channels: usize) -> usize {
    (vector * lanes).min(channels.saturating_sub(lanes))
}

impl Taps {
    pub fn new(isa: Isa, geometry: Geometry, weights: &[f32], bias: &[f32], bounds: (f32, f32)) -> Option<Self> {
        let channels = geometry.channels;
        let rows = geometry.taps() + 1;
        let lanes = with_simd!(isa, s => lanes(s));
        let mut packed = Aligned::try_zeroed(channels.next_multiple_of(lanes) * rows * size_of::<f32>()).ok()?;
        let slots: &mut [f32] = cast_slice_mut(&mut packed);
        let count = lanes.min(channels);
        for (row, values) in std::iter::once(bias).chain(weights.chunks(channels)).enumerate() {
            for vector in 0..values.len().div_ceil(lanes) {
                let values = &values[first_channel(vector, lanes, channels)..][..count];
                slots[(vector * rows + row) * lanes..][..count].copy_from_slice(values);
            }
        }
        Some(Self { isa, geometry, packed, padding: vec![0.0; channels], bounds })
    }

    /// Fills line `y` of the result.
    pub fn line(&self, image: &[f32], y: usize, line: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.geometry;
        assert!(image.len() == height.input * width.input * channels && line.len() == width.output * channels);
        with_simd!(self.isa, s => Line { simd: s, taps: self, image, y }.fill(line));
    }
}

/// The work on a line of the result. Only [`Taps::line`] makes one, after checking the sizes of the image and the line.
struct Line<'a, S> {
    simd: S,
    taps: &'a Taps,
    image: &'a [f32],
    y: usize,
}

impl<S: FloatSimd> Line<'_, S> {
    fn fill(&self, line: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.taps.geometry;
        let slides = height.taps <= MAX_LINES && width.dilation == 1 && channels >= S::LANES;
        match (slides, width.taps, width.stride) {
            (true, 3, 1) => compiled!(self.simd, self.slide::<3, 1>(line)),
            (true, 3, 2) => compiled!(self.simd, self.slide::<3, 2>(line)),
            (true, 5, 1) => compiled!(self.simd, self.slide::<5, 1>(line)),
            (true, 5, 2) => compiled!(self.simd, self.slide::<5, 2>(line)),
            _ => compiled!(self.simd, self.gather(line)),
        }
    }

    /// The channels of a pixel in an input line, or zeros if the `column` is padding. One on the left has wrapped.
    #[inline(always)]
    fn pixel(&self, row: usize, column: usize) -> *const f32 {
        let Geometry { width, channels, .. } = self.taps.geometry;
        let inside = self.image.as_ptr().wrapping_add((row * width.input).wrapping_add(column).wrapping_mul(channels));
        if column < width.input { inside } else { self.taps.padding.as_ptr() }
    }

    /// For the common windows, whose `TAPS` and `STRIDE` are those along the line. The channels fill a vector.
    #[inline(always)]
    fn slide<const TAPS: usize, const STRIDE: usize>(&self, line: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.taps.geometry;
        let mut pixels = [[std::ptr::null(); MAX_COLUMNS]; MAX_LINES];
        // The lines of the window that are no padding adjoin.
        let first_tap = (0..height.taps).take_while(|&tap| height.source(self.y, tap).is_none()).count();
        for (run, results) in line.chunks_mut(RUN * channels).enumerate() {
            let first = (run * RUN * STRIDE).wrapping_sub(width.before);
            let mut lines = 0;
            for tap in first_tap..height.taps {
                let Some(row) = height.source(self.y, tap) else { break };
                for (column, pixel) in pixels[lines][..(RUN - 1) * STRIDE + TAPS].iter_mut().enumerate() {
                    *pixel = self.pixel(row, first.wrapping_add(column));
                }
                lines += 1;
            }
            if results.len() > SHORT_RUN * channels {
                self.run::<RUN, TAPS, STRIDE>(&pixels[..lines], first_tap, results);
            } else {
                self.run::<SHORT_RUN, TAPS, STRIDE>(&pixels[..lines], first_tap, results);
            }
        }
    }

    /// Fills `results`, of at most `PIXELS`. `pixels` are those under them, from the window's line `first_tap` on.
    #[inline(always)]
    fn run<const PIXELS: usize, const TAPS: usize, const STRIDE: usize>(
        &self,
        pixels: &[[*const f32; MAX_COLUMNS]],
        first_tap: usize,
        results: &mut [f32],
    ) {
        let s = self.simd;
        let Taps { geometry, ref packed, bounds, .. } = *self.taps;
        let channels = geometry.channels;
        for (vector, weights) in cast_slice::<u8, S::Floats>(packed).chunks_exact(geometry.taps() + 1).enumerate() {
            let channel = first_channel(vector, S::LANES, channels);
            let mut sums = [weights[0]; PIXELS];
            for (pixels, weights) in zip(pixels, &weights[1..].as_chunks::<TAPS>().0[first_tap..]) {
                // Each pixel is loaded once, for all the windows that it lies in.
                let mut window = [S::Floats::zeroed(); TAPS];
                each_pixel!(x in PIXELS => {
                    unroll!(for tap in 0..TAPS {
                        window[tap] = if x > 0 && tap + STRIDE < TAPS {
                            window[tap + STRIDE]
                        } else {
                            // SAFETY: a pixel has a whole vector of channels from `channel` on.
                            unsafe { s.read(pixels[x * STRIDE + tap].add(channel), S::LANES) }
                        };
                        sums[x] = s.fma(window[tap], weights[tap], sums[x]);
                    });
                });
            }
            self.store(sums, bounds, [channel, S::LANES], results);
        }
    }

    /// For any window: each pixel is loaded for each of its taps.
    #[inline(always)]
    fn gather(&self, line: &mut [f32]) {
        let s = self.simd;
        let Taps { geometry, ref packed, bounds, .. } = *self.taps;
        let Geometry { height, width, channels, .. } = geometry;
        let count = S::LANES.min(channels);
        for (run, results) in line.chunks_mut(RUN * channels).enumerate() {
            let first = (run * RUN * width.stride).wrapping_sub(width.before);
            for (vector, weights) in cast_slice::<u8, S::Floats>(packed).chunks_exact(geometry.taps() + 1).enumerate() {
                let channel = first_channel(vector, S::LANES, channels);
                let mut sums = [weights[0]; RUN];
                for (tap_y, weights) in weights[1..].chunks(width.taps).enumerate() {
                    let Some(row) = height.source(self.y, tap_y) else { continue };
                    for (tap, &weight) in weights.iter().enumerate() {
                        each_pixel!(x in RUN => {
                            let pixel = self.pixel(row, first.wrapping_add(x * width.stride + tap * width.dilation));
                            // SAFETY: a pixel has `count` channels from `channel` on.
                            sums[x] = s.fma(unsafe { s.read(pixel.add(channel), count) }, weight, sums[x]);
                        });
                    }
                }
                self.store(sums, bounds, [channel, count], results);
            }
        }
    }

    /// Writes `count` channels from `channel` on, in each of the pixels that `results` has.
    #[inline(always)]
    fn store<const PIXELS: usize>(
        &self,
        sums: [S::Floats; PIXELS],
        (low, high): (f32, f32),
        [channel, count]: [usize; 2],
        results: &mut [f32],
    ) {
        let s = self.simd;
        let channels = self.taps.geometry.channels;
        each_pixel!(x in PIXELS => {
            if x * channels < results.len() {
                let result = s.within(sums[x], s.broadcast(low), s.broadcast(high));
                // SAFETY: `results` holds whole pixels, each of which has `count` channels from `channel` on.
                unsafe { s.write(results.as_mut_ptr().add(x * channels + channel), count, result) };
            }
        });
    }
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
