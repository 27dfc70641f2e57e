//! Depthwise convolution. The common windows load each input column once, and add it to every window that it lies in.

#![allow(unsafe_code)]

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::FloatParameters;
use crate::Isa;
use crate::aligned::Aligned;
use crate::kernel::{Buffers, Kernel};
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::{Axis, Geometry};
use crate::simd::prefetch;
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{Simd, compiled, unroll, with_simd};

/// The lines of the result that are computed together, since their windows overlap.
pub(super) const LINES: usize = 2;

/// The most input lines under those.
const MAX_SOURCES: usize = 7;

/// The pixels whose taps are gathered together.
const RUN: usize = 6;

/// Unrolls over at most [`MAX_SOURCES`].
macro_rules! each_source {
    ($source:ident in $count:tt => $body:block) => {
        unroll!(@each $source, $count, $body, 0 1 2 3 4 5 6)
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
    /// An input line of zeros.
    padding: Aligned,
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
        let padding = Aligned::try_zeroed(geometry.line_bytes() * size_of::<f32>()).ok()?;
        Some(Self { isa, geometry, packed, padding, bounds })
    }

    /// Fills one line of the result or [`LINES`] of them, from the line `top` on.
    pub fn lines(&self, image: &[f32], top: usize, results: &mut [f32]) {
        with_simd!(self.isa, s => self.fill(s, image, top, results));
    }

    fn fill<S: FloatSimd>(&self, s: S, image: &[f32], top: usize, results: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.geometry;
        let line_len = width.output * channels;
        let shape = |axis: Axis| (axis.dilation == 1).then_some((axis.taps, axis.stride));
        match (shape(height), shape(width)) {
            (Some((3, 1)), Some((3, 1))) => self.square::<S, 3, 1>(s, image, top, results),
            (Some((3, 2)), Some((3, 2))) => self.square::<S, 3, 2>(s, image, top, results),
            (Some((5, 1)), Some((5, 1))) => self.square::<S, 5, 1>(s, image, top, results),
            (Some((5, 2)), Some((5, 2))) => self.square::<S, 5, 2>(s, image, top, results),
            _ => {
                for (y, line) in zip(top.., results.chunks_exact_mut(line_len)) {
                    compiled!(s, self.gather(s, image, y, line));
                }
            }
        }
    }

    fn square<S: FloatSimd, const SIZE: usize, const STRIDE: usize>(
        &self,
        s: S,
        image: &[f32],
        top: usize,
        results: &mut [f32],
    ) {
        let Geometry { height, width, channels, .. } = self.geometry;
        let sources = std::array::from_fn(|line| self.source(image, height.unpadded(top * STRIDE + line)));
        if results.len() == width.output * channels {
            compiled!(s, self.slide::<S, SIZE, STRIDE, 1>(s, sources, results));
        } else {
            compiled!(s, self.slide::<S, SIZE, STRIDE, LINES>(s, sources, results));
        }
    }

    /// The start of a whole input line, which is zeros if there is no `row`.
    #[inline(always)]
    fn source(&self, image: &[f32], row: Option<usize>) -> *const f32 {
        let len = self.geometry.line_bytes();
        row.map_or(self.padding.as_ptr().cast(), |row| image[row * len..][..len].as_ptr())
    }

    /// Moves `N` windows, one above another, along the lines of [`Self::source`].
    #[inline(always)]
    fn slide<S: FloatSimd, const SIZE: usize, const STRIDE: usize, const N: usize>(
        &self,
        s: S,
        sources: [*const f32; MAX_SOURCES],
        results: &mut [f32],
    ) {
        let Geometry { width, channels, .. } = self.geometry;
        let line_len = width.output * channels;
        assert!(results.len() == N * line_len);
        // How many windows of a line one input column can lie in.
        let open = const { SIZE.div_ceil(STRIDE) };
        let count = S::LANES.min(channels);
        let low = s.broadcast(self.bounds.0);
        let high = s.broadcast(self.bounds.1);
        for (vector, packed) in cast_slice::<u8, S::Floats>(&self.packed).chunks_exact(SIZE * SIZE + 1).enumerate() {
            let channel = first_channel(vector, S::LANES, channels);
            // Local copies, which no store to the output can be suspected of changing.
            let bias = packed[0];
            let weights: [[S::Floats; SIZE]; SIZE] = *packed[1..].as_chunks().0.first_chunk().expect("it is square");
            // For each age of a window, its sum in each line.
            let mut sums = [[bias; N]; SIZE];
            for step in 0..width.output + open - 1 {
                for age in (1..open).rev() {
                    sums[age] = sums[age - 1];
                }
                sums[0] = [bias; N];
                unroll!(for phase in 0..STRIDE {
                    let column = (step * STRIDE + phase).wrapping_sub(width.before);
                    if column < width.input {
                        each_source!(source in ((N - 1) * STRIDE + SIZE) => {
                            let place = sources[source].wrapping_add(column * channels + channel);
                            // The windows above have been to the first lines.
                            if source >= SIZE - STRIDE {
                                prefetch::next_line(place);
                            }
                            // SAFETY: the column lies in the line, and has `count` channels from `channel` on.
                            let pixel = unsafe { s.read(place, count) };
                            add::<S, SIZE, STRIDE, N>(s, &mut sums, pixel, [source, phase], &weights);
                        });
                    }
                });
                if let Some(x) = step.checked_sub(open - 1) {
                    unroll!(for line in 0..N {
                        let place = results.as_mut_ptr().wrapping_add(line * line_len + x * channels + channel);
                        prefetch::next_line(place);
                        // SAFETY: `results` has `N` lines, whose pixels have `count` channels from `channel` on.
                        unsafe { s.write(place, count, s.within(sums[open - 1][line], low, high)) };
                    });
                }
            }
        }
    }

    /// Fills line `y` for any window: each pixel is loaded for each of its taps.
    #[inline(always)]
    fn gather<S: FloatSimd>(&self, s: S, image: &[f32], y: usize, line: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.geometry;
        let count = S::LANES.min(channels);
        let low = s.broadcast(self.bounds.0);
        let high = s.broadcast(self.bounds.1);
        let padding = self.source(image, None);
        let filters = cast_slice::<u8, S::Floats>(&self.packed).chunks_exact(self.geometry.taps() + 1);
        for (run, results) in line.chunks_mut(RUN * channels).enumerate() {
            let first = (run * RUN * width.stride).wrapping_sub(width.before);
            for (vector, weights) in filters.clone().enumerate() {
                let channel = first_channel(vector, S::LANES, channels);
                let mut sums = [weights[0]; RUN];
                for (tap_y, weights) in weights[1..].chunks(width.taps).enumerate() {
                    let Some(row) = height.source(y, tap_y) else { continue };
                    let source = self.source(image, Some(row));
                    for (tap, &weight) in weights.iter().enumerate() {
                        unroll!(for x in 0..RUN {
                            let column = first.wrapping_add(x * width.stride + tap * width.dilation);
                            let inside = source.wrapping_add(column.wrapping_mul(channels));
                            let pixel = if column < width.input { inside } else { padding };
                            // SAFETY: the pixel lies in a line, and has `count` channels from `channel` on.
                            sums[x] = s.fma(unsafe { s.read(pixel.add(channel), count) }, weight, sums[x]);
                        });
                    }
                }
                unroll!(for x in 0..RUN {
                    if let Some(pixel) = results.get_mut(x * channels + channel..x * channels + channel + count) {
                        // SAFETY: the slice has `count` floats.
                        unsafe { s.write(pixel.as_mut_ptr(), count, s.within(sums[x], low, high)) };
                    }
                });
            }
        }
    }
}

/// Adds a pixel of the line `source` to the open windows that it lies in. It is in the column `phase` of the newest.
#[inline(always)]
fn add<S: FloatSimd, const SIZE: usize, const STRIDE: usize, const N: usize>(
    s: S,
    sums: &mut [[S::Floats; N]; SIZE],
    pixel: S::Floats,
    [source, phase]: [usize; 2],
    weights: &[[S::Floats; SIZE]; SIZE],
) {
    unroll!(for line in 0..N {
        if let Some(weights) = weights.get(source.wrapping_sub(line * STRIDE)) {
            unroll!(for age in 0..SIZE {
                if let Some(&weight) = weights.get(age * STRIDE + phase) {
                    sums[age][line] = s.fma(pixel, weight, sums[age][line]);
                }
            });
        }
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
