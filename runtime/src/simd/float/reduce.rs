//! Pooling, reductions and softmax. Sums run in an order that does not depend on the width of a vector.

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;
use xconv_ir::op::Reduction;

use super::elementwise::greatest;
use super::{math, vectorized};
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::geometry::Geometry;
use crate::simd::vector::floats::within;

/// Folds a row into 16 partial results, and those in halves.
macro_rules! fold {
    ($row:expr, $start:expr, |$a:ident, $b:ident| $result:expr) => {{
        let mut partial = [$start; 16];
        let (blocks, rest) = $row.as_chunks::<16>();
        for block in blocks {
            for lane in 0..16 {
                let $a = partial[lane];
                let $b = block[lane];
                partial[lane] = $result;
            }
        }
        // Without it, the scalar steps below keep the loop above from using whole vectors.
        let mut partial = std::hint::black_box(partial);
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                let $a = partial[lane];
                let $b = partial[lane + half];
                partial[lane] = $result;
            }
        }
        let mut $a = partial[0];
        for &$b in rest {
            $a = $result;
        }
        $a
    }};
}

#[inline(always)]
fn sum(row: &[f32]) -> f32 {
    fold!(row, 0.0f32, |a, b| a + b)
}

#[inline(always)]
fn peak(row: &[f32]) -> f32 {
    fold!(row, f32::NEG_INFINITY, |a, b| greatest(a, b))
}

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

impl Kernel for Fold {
    fn name(&self) -> &'static str {
        "f32 reduction"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[f32] = cast_slice(inputs[0]);
        let divisor = if self.kind == Reduction::Mean { self.length as f32 } else { 1.0 };
        threads.bands(cast_slice_mut::<u8, f32>(outputs[0]), 1, input.len() / 4, &|rows, band, _| {
            vectorized!(
                self.isa,
                for (result, row) in band.iter_mut().zip(input[rows.start * self.length..].chunks(self.length)) {
                    *result = if self.kind == Reduction::Max { peak(row) } else { sum(row) / divisor };
                }
            );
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
    #[inline(always)]
    fn row(&self, row: &[f32], results: &mut [f32]) {
        let peak = peak(row);
        let beta = self.beta;
        for (result, x) in results.iter_mut().zip(row) {
            *result = math::exp_nonpositive((x - peak) * beta);
        }
        let total = sum(results);
        for result in results {
            *result /= total;
        }
    }
}

impl Kernel for Softmax {
    fn name(&self) -> &'static str {
        "f32 softmax"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[f32] = cast_slice(inputs[0]);
        threads.bands(cast_slice_mut(outputs[0]), self.length, 2 * input.len(), &|rows, band, _| {
            for (results, row) in
                band.chunks_mut(self.length).zip(input[rows.start * self.length..].chunks(self.length))
            {
                vectorized!(self.isa, self.row(row, results));
            }
        });
        Ok(())
    }
}
