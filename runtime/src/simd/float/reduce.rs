//! Pooling, reductions and softmax.

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;
use xconv_ir::op::Reduction;

use super::elementwise::greatest;
use super::fold::{peak, sum};
use super::{math, vectorized};
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::geometry::Geometry;
use crate::simd::vector::floats::within;
use crate::simd::vector::reals::map;
use crate::simd::vector::{compiled, with_simd};

/// Reduces a window of pixels, channel by channel.
pub(super) struct Pool {
    pub isa: Isa,
    /// `Sum`, `Mean` or `Max`.
    pub kind: Reduction,
    pub geometry: Geometry,
    /// Whether what lies outside the image is zeros, which count, rather than nothing.
    pub zero_border: bool,
    pub bounds: (f32, f32),
}

impl Pool {
    #[inline(always)]
    fn line(&self, image: &[f32], y: usize, line: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.geometry;
        let rows = height.covered(y);
        for (x, results) in line.chunks_exact_mut(channels).enumerate() {
            let columns = width.covered(x);
            let inside = rows.len() * columns.len();
            let count = if self.zero_border { self.geometry.taps() } else { inside };
            results.fill(if self.kind == Reduction::Max && count == inside { f32::NEG_INFINITY } else { 0.0 });
            for row in rows.clone() {
                let pixels = &image[(row * width.input + columns.start) * channels..][..columns.len() * channels];
                if self.kind == Reduction::Max {
                    accumulate(results, pixels, greatest);
                } else {
                    accumulate(results, pixels, std::ops::Add::add);
                }
            }
            if self.kind == Reduction::Mean {
                for result in results {
                    *result /= count as f32;
                }
            }
        }
        for result in line {
            *result = within(*result, self.bounds);
        }
    }
}

/// Combines each of `pixels` into `results`, which stay in registers a block at a time.
#[inline(always)]
fn accumulate(results: &mut [f32], pixels: &[f32], combine: impl Fn(f32, f32) -> f32 + Copy) {
    #[inline(always)]
    fn blocks<const N: usize>(
        results: &mut [f32],
        done: usize,
        pixels: &[f32],
        combine: impl Fn(f32, f32) -> f32,
    ) -> usize {
        let channels = results.len();
        let mut channel = done;
        for block in results[done..].as_chunks_mut::<N>().0 {
            let mut partial = *block;
            let mut at = channel;
            while let Some(values) = pixels.get(at..at + N) {
                for lane in 0..N {
                    partial[lane] = combine(partial[lane], values[lane]);
                }
                at += channels;
            }
            *block = partial;
            channel += N;
        }
        channel
    }
    let done = blocks::<32>(results, 0, pixels, combine);
    let done = blocks::<8>(results, done, pixels, combine);
    blocks::<1>(results, done, pixels, combine);
}

impl Kernel for Pool {
    fn name(&self) -> &'static str {
        "f32 pool"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let Geometry { images, height, width, channels } = self.geometry;
        let input: &[f32] = cast_slice(inputs[0]);
        let output: &mut [f32] = cast_slice_mut(outputs[0]);
        let image_len = input.len() / images;
        let line_len = width.output * channels;
        threads.bands(output, line_len, output.len().saturating_mul(self.geometry.taps()) / 4, &|rows, band, _| {
            for (row, line) in rows.zip(band.chunks_exact_mut(line_len)) {
                let image = &input[row / height.output * image_len..][..image_len];
                vectorized!(self.isa, self.line(image, row % height.output, line));
            }
        });
        Ok(())
    }
}

/// Reduces each row of the last axes.
pub(super) struct Fold {
    pub isa: Isa,
    /// `Sum`, `Mean` or `Max`.
    pub kind: Reduction,
    pub length: usize,
}

impl Fold {
    /// There is a row of `values` for each of `results`.
    pub fn rows(&self, values: &[f32], results: &mut [f32]) {
        let divisor = if self.kind == Reduction::Mean { self.length as f32 } else { 1.0 };
        with_simd!(self.isa, s => compiled!(s, {
            for (result, row) in zip(results, values.chunks(self.length)) {
                *result = match self.kind {
                    Reduction::Max if row.iter().fold(false, |found, x| found | x.is_nan()) => f32::NAN,
                    Reduction::Max => peak(s, row),
                    _ => sum(s, row) / divisor,
                };
            }
        }));
    }
}

impl Kernel for Fold {
    fn name(&self) -> &'static str {
        "f32 reduction"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[f32] = cast_slice(inputs[0]);
        threads.bands(cast_slice_mut::<u8, f32>(outputs[0]), 1, input.len() / 4, &|rows, band, _| {
            self.rows(&input[rows.start * self.length..], band);
        });
        Ok(())
    }
}

pub(super) struct Softmax {
    pub isa: Isa,
    /// Not negative.
    pub beta: f32,
    pub length: usize,
}

impl Softmax {
    /// Each pass takes all the rows, so that the CPU works on one while it waits for the peak or the sum of another.
    pub fn rows(&self, values: &[f32], results: &mut [f32]) {
        let Self { isa, beta, length } = *self;
        with_simd!(isa, s => compiled!(s, {
            for (results, row) in zip(results.chunks_mut(length), values.chunks(length)) {
                let peak = peak(s, row);
                for (result, x) in zip(results, row) {
                    *result = (x - peak) * beta;
                }
            }
        }));
        map!(isa, results, math::exp_nonpositive);
        with_simd!(isa, s => compiled!(s, {
            for row in results.chunks_mut(length) {
                let inverse = 1.0 / sum(s, row);
                for result in row {
                    *result *= inverse;
                }
            }
        }));
    }
}

impl Kernel for Softmax {
    fn name(&self) -> &'static str {
        "f32 softmax"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[f32] = cast_slice(inputs[0]);
        let block = 1024usize.next_multiple_of(self.length);
        threads.bands(cast_slice_mut(outputs[0]), self.length, 2 * input.len(), &|rows, band, _| {
            for (results, values) in zip(band.chunks_mut(block), input[rows.start * self.length..].chunks(block)) {
                self.rows(values, results);
            }
        });
        Ok(())
    }
}
