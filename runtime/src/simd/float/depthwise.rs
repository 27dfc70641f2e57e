//! Depthwise convolution, on a run of pixels at a time so that neighbours share their loads.
//!
//! Every path adds the taps line by line. Another order would move calibrated scales, and so users' golden files.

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
use crate::simd::prefetch;
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{Simd, compiled, quad, unroll, with_simd};

/// The lines of the result that are computed together, since their windows overlap.
pub(super) const LINES: usize = 2;

/// The pixels of a run. The first divides the widths of the usual image networks, and the second takes what is left.
const RUN: usize = 7;
const SHORT_RUN: usize = 5;

/// The most lines of a window that slides, and the most columns under a run of such windows.
const MAX_HEIGHT: usize = 5;
const MAX_COLUMNS: usize = 2 * (RUN - 1) + 5;

/// The channels of each pixel under a run, in one input line. Those of padding are zeros.
type Sources = [*const f32; MAX_COLUMNS];

/// The sums of a run, and the weights that one input line has in them.
type Run<'a, V, const PIXELS: usize, const TAPS: usize> = (&'a mut [V; PIXELS], &'a [V; TAPS]);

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

    /// Fills one line of the result or [`LINES`] of them, from the line `top` on.
    pub fn lines(&self, image: &[f32], top: usize, results: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.geometry;
        assert!(image.len() == height.input * width.input * channels);
        with_simd!(self.isa, s => Work { simd: s, taps: self, image }.fill(top, results));
    }
}

/// A line of the input. One that is padding has no width.
#[derive(Clone, Copy)]
struct Line {
    start: *const f32,
    width: usize,
    channels: usize,
    padding: *const f32,
}

impl Line {
    /// The channels of a pixel, or zeros if the `column` is padding. One on the left has wrapped.
    #[inline(always)]
    fn pixel(self, column: usize) -> *const f32 {
        let inside = self.start.wrapping_add(column.wrapping_mul(self.channels));
        if column < self.width { inside } else { self.padding }
    }
}

/// The work on an image. Only [`Taps::lines`] makes one, after checking its size.
struct Work<'a, S> {
    simd: S,
    taps: &'a Taps,
    image: &'a [f32],
}

impl<S: FloatSimd> Work<'_, S> {
    fn fill(&self, top: usize, results: &mut [f32]) {
        let s = self.simd;
        let Geometry { height, width, channels, .. } = self.taps.geometry;
        let line_len = width.output * channels;
        let slides = height.taps <= MAX_HEIGHT && width.dilation == 1 && channels >= S::LANES;
        let is_square = (height.taps, height.stride, height.dilation) == (width.taps, width.stride, 1);
        if const { S::REGISTERS >= 32 } && slides && is_square && results.len() == LINES * line_len {
            match (width.taps, width.stride) {
                (3, 1) => return compiled!(s, self.roll(top, results)),
                (5, 1) => return compiled!(s, self.slide::<LINES, 5, 1>(top, results)),
                _ => {}
            }
        }
        for (y, line) in zip(top.., results.chunks_exact_mut(line_len)) {
            match (slides, width.taps, width.stride) {
                (true, 3, 1) => compiled!(s, self.slide::<1, 3, 1>(y, line)),
                (true, 3, 2) => compiled!(s, self.slide::<1, 3, 2>(y, line)),
                (true, 5, 1) => compiled!(s, self.slide::<1, 5, 1>(y, line)),
                (true, 5, 2) => compiled!(s, self.slide::<1, 5, 2>(y, line)),
                _ => compiled!(s, self.gather(y, line)),
            }
        }
    }

    /// The input line under a tap of the windows of line `y`.
    #[inline(always)]
    fn line(&self, y: usize, tap: usize) -> Line {
        let Geometry { height, width, channels, .. } = self.taps.geometry;
        let (row, width) = height.source(y, tap).map_or((0, 0), |row| (row, width.input));
        let start = self.image.as_ptr().wrapping_add(row * width * channels);
        Line { start, width, channels, padding: self.taps.padding.as_ptr() }
    }

    /// Two lines of 3x3 windows with a stride of 1. Their weights and the pixels under them stay in 32 registers, so
    /// each step along the line loads one column. The channels fill a vector.
    #[inline(always)]
    fn roll(&self, top: usize, results: &mut [f32]) {
        const SIZE: usize = 3;
        let s = self.simd;
        let Taps { geometry: Geometry { width, channels, .. }, ref packed, bounds, .. } = *self.taps;
        let line_len = width.output * channels;
        assert!(results.len() == LINES * line_len && channels >= S::LANES);
        let lines = quad!(|tap| self.line(top, tap));
        // A line of padding repeats its one pixel.
        let pitches = quad!(|tap| if lines[tap].width == 0 { 0 } else { channels });
        let starts = quad!(|tap| lines[tap].pixel(0));
        let [low, high] = [s.broadcast(bounds.0), s.broadcast(bounds.1)];
        for (vector, &filter) in
            cast_slice::<u8, S::Floats>(packed).as_chunks::<{ SIZE * SIZE + 1 }>().0.iter().enumerate()
        {
            let channel = first_channel(vector, S::LANES, channels);
            let mut window = [[S::Floats::zeroed(); 4]; SIZE];
            for step in 0..width.output + SIZE - 1 {
                window = [window[1], window[2], Zeroable::zeroed()];
                let column = step.wrapping_sub(width.before);
                if column < width.input {
                    let places = quad!(|tap| starts[tap].wrapping_add(column * pitches[tap] + channel));
                    // The windows above have been to the first two lines.
                    prefetch::next_line(places[2]);
                    prefetch::next_line(places[3]);
                    // SAFETY: each is a pixel of its line or of zeros, with a whole vector of channels from `channel` on.
                    window[2] = quad!(|tap| unsafe { s.read(places[tap], S::LANES) });
                }
                let Some(x) = step.checked_sub(SIZE - 1) else { continue };
                unroll!(for line in 0..LINES {
                    let mut sum = filter[0];
                    for tap in 0..SIZE * SIZE {
                        sum = s.fma(window[tap % SIZE][line + tap / SIZE], filter[1 + tap], sum);
                    }
                    let place = results.as_mut_ptr().wrapping_add(line * line_len + x * channels + channel);
                    prefetch::next_line(place);
                    // SAFETY: `results` has such a line, whose pixels have a whole vector of channels from `channel` on.
                    unsafe { s.write(place, S::LANES, s.within(sum, low, high)) };
                });
            }
        }
    }

    /// For the common windows, whose `TAPS` and `STRIDE` are those along the line. The channels fill a vector. Two
    /// lines at once need a square window and a stride of 1.
    #[inline(always)]
    fn slide<const N: usize, const TAPS: usize, const STRIDE: usize>(&self, top: usize, results: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.taps.geometry;
        assert!(results.len() == N * width.output * channels && channels >= S::LANES);
        let mut sources = [[std::ptr::null(); MAX_COLUMNS]; MAX_HEIGHT + 1];
        let sources = &mut sources[..if N == 1 { height.taps } else { TAPS + 1 }];
        for left in (0..width.output).step_by(RUN) {
            let first = (left * STRIDE).wrapping_sub(width.before);
            for (tap, sources) in sources.iter_mut().enumerate() {
                let line = self.line(top, tap);
                for (column, source) in sources[..(RUN - 1) * STRIDE + TAPS].iter_mut().enumerate() {
                    *source = line.pixel(first.wrapping_add(column));
                }
            }
            if width.output - left > SHORT_RUN {
                self.run::<N, RUN, TAPS, STRIDE>(sources, left, results);
            } else {
                self.run::<N, SHORT_RUN, TAPS, STRIDE>(sources, left, results);
            }
        }
    }

    /// Fills at most `PIXELS` from the column `left` on, in the `N` lines of `results`.
    #[inline(always)]
    fn run<const N: usize, const PIXELS: usize, const TAPS: usize, const STRIDE: usize>(
        &self,
        sources: &[Sources],
        left: usize,
        results: &mut [f32],
    ) {
        let Taps { geometry, ref packed, bounds, .. } = *self.taps;
        let channels = geometry.channels;
        let line_len = results.len() / N;
        let filter_len = if N == 1 { geometry.taps() } else { TAPS * TAPS } + 1;
        for (vector, filter) in cast_slice::<u8, S::Floats>(packed).chunks_exact(filter_len).enumerate() {
            let channel = first_channel(vector, S::LANES, channels);
            let weights = filter[1..].as_chunks::<TAPS>().0;
            let [mut upper, mut lower] = [[filter[0]; PIXELS]; 2];
            if N == 1 {
                for (sources, weights) in zip(sources, weights) {
                    self.add::<1, PIXELS, TAPS, STRIDE>(sources, channel, [(&mut upper, weights)]);
                }
            } else {
                self.add::<1, PIXELS, TAPS, STRIDE>(&sources[0], channel, [(&mut upper, &weights[0])]);
                for tap in 1..TAPS {
                    let both = [(&mut upper, &weights[tap]), (&mut lower, &weights[tap - 1])];
                    self.add::<2, PIXELS, TAPS, STRIDE>(&sources[tap], channel, both);
                }
                self.add::<1, PIXELS, TAPS, STRIDE>(&sources[TAPS], channel, [(&mut lower, &weights[TAPS - 1])]);
                self.store(lower, bounds, [channels, channel, S::LANES], &mut results[line_len + left * channels..]);
            }
            self.store(upper, bounds, [channels, channel, S::LANES], &mut results[left * channels..line_len]);
        }
    }

    /// Adds an input line to the sums of some runs, each with its own weights. A pixel is loaded once for all.
    #[inline(always)]
    fn add<const N: usize, const PIXELS: usize, const TAPS: usize, const STRIDE: usize>(
        &self,
        sources: &Sources,
        channel: usize,
        runs: [Run<'_, S::Floats, PIXELS, TAPS>; N],
    ) {
        let s = self.simd;
        let mut window = [S::Floats::zeroed(); TAPS];
        each_pixel!(x in PIXELS => {
            unroll!(for tap in 0..TAPS {
                window[tap] = if x > 0 && tap + STRIDE < TAPS {
                    window[tap + STRIDE]
                } else {
                    // SAFETY: a pixel has a whole vector of channels from `channel` on.
                    unsafe { s.read(sources[x * STRIDE + tap].add(channel), S::LANES) }
                };
                runs[0].0[x] = s.fma(window[tap], runs[0].1[tap], runs[0].0[x]);
                if N == 2 {
                    runs[N - 1].0[x] = s.fma(window[tap], runs[N - 1].1[tap], runs[N - 1].0[x]);
                }
            });
        });
    }

    /// Fills line `y` for any window: each pixel is loaded for each of its taps.
    #[inline(always)]
    fn gather(&self, y: usize, line: &mut [f32]) {
        let s = self.simd;
        let Taps { geometry, ref packed, bounds, .. } = *self.taps;
        let Geometry { width, channels, .. } = geometry;
        let count = S::LANES.min(channels);
        for (run, results) in line.chunks_mut(RUN * channels).enumerate() {
            let first = (run * RUN * width.stride).wrapping_sub(width.before);
            for (vector, weights) in cast_slice::<u8, S::Floats>(packed).chunks_exact(geometry.taps() + 1).enumerate() {
                let channel = first_channel(vector, S::LANES, channels);
                let mut sums = [weights[0]; RUN];
                for (tap_y, weights) in weights[1..].chunks(width.taps).enumerate() {
                    let line = self.line(y, tap_y);
                    for (tap, &weight) in weights.iter().enumerate() {
                        each_pixel!(x in RUN => {
                            let pixel = line.pixel(first.wrapping_add(x * width.stride + tap * width.dilation));
                            // SAFETY: a pixel has `count` channels from `channel` on.
                            sums[x] = s.fma(unsafe { s.read(pixel.add(channel), count) }, weight, sums[x]);
                        });
                    }
                }
                self.store(sums, bounds, [channels, channel, count], results);
            }
        }
    }

    /// Writes `count` of the `channels` from `channel` on, in each of the pixels that `results` has.
    #[inline(always)]
    fn store<const PIXELS: usize>(
        &self,
        sums: [S::Floats; PIXELS],
        (low, high): (f32, f32),
        [channels, channel, count]: [usize; 3],
        results: &mut [f32],
    ) {
        let s = self.simd;
        let last = results.len().checked_sub(channels).expect("a run has a pixel");
        // Spare sums are written to the last pixel before its own. Behind a test, the compiler would spill all of them.
        each_pixel!(back in PIXELS => {
            let x = PIXELS - 1 - back;
            let result = s.within(sums[x], s.broadcast(low), s.broadcast(high));
            // SAFETY: `results` holds whole pixels, each of which has `count` channels from `channel` on.
            unsafe { s.write(results.as_mut_ptr().add(last.min(x * channels) + channel), count, result) };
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
        let cycles = output.len().saturating_mul(self.taps.geometry.taps()) / 8;
        threads.bands(output, line_len, cycles, &|rows, band, _| {
            let mut row = rows.start;
            while row < rows.end {
                let image = &input[row / height.output * image_len..][..image_len];
                let top = row % height.output;
                let count = LINES.min(rows.end - row).min(height.output - top);
                let lines = &mut band[(row - rows.start) * line_len..][..count * line_len];
                self.taps.lines(image, top, lines);
                self.epilogue.finish(lines, row * line_len, inputs);
                row += count;
            }
        });
        Ok(())
    }
}
