//! The common windows interleave each input column once, and add it to every window that it lies in.

#![allow(unsafe_code)]

use std::iter::zip;
use std::slice;

use bytemuck::{Zeroable, bytes_of_mut};

use super::channels::{Channels, OutputStage, Taps};
use super::{Block, Image, Input, dot};
use crate::simd::geometry::{Axis, Geometry};
use crate::simd::int8::rescale::Rescale;
use crate::simd::prefetch;
use crate::simd::vector::{Quad, Simd, compiled, quad, unroll};
use crate::threads::Tile;

/// A square window of `SIZE` taps that moves along each line by `STRIDE`.
pub(super) struct Sliding<S: Simd, R, const SIZE: usize, const STRIDE: usize> {
    simd: S,
    /// For each column of the window, its first four lines and the rest.
    weights: [[Taps<S>; 2]; SIZE],
    /// Columns of padding are skipped, so windows at the sides have other folded biases.
    biases: Vec<Quad<S>>,
    /// For each step, the index in `biases` of the window that it opens.
    opened: Vec<u8>,
    output_stage: OutputStage<S, R>,
    is_paired: bool,
}

impl<S: Simd, R: Rescale<S>, const SIZE: usize, const STRIDE: usize> Sliding<S, R, SIZE, STRIDE> {
    /// How many windows one input column can lie in.
    const OPEN: usize = SIZE.div_ceil(STRIDE);

    #[inline(never)]
    pub fn new(channels: &Channels<'_, S>, width: &Axis) -> Self {
        let mut weights = [[Taps::<S>::zeroed(); 2]; SIZE];
        channels.window_columns(&mut weights);
        let (biases, opened) = channels.window_biases(width);
        Self {
            simd: channels.simd,
            weights,
            biases,
            opened,
            output_stage: channels.output_stage(),
            is_paired: channels.is_paired,
        }
    }

    /// Adds a `column` to the open windows. It is the tap `phase` of the newest.
    #[inline(always)]
    fn add(s: S, sums: &mut [Quad<S>; SIZE], column: &[S::Vector; SIZE], phase: usize, weights: &[[Taps<S>; 2]; SIZE]) {
        for group in 0..SIZE.div_ceil(4) {
            let activations = s.interleave(quad!(|line| column[(4 * group + line).min(SIZE - 1)]));
            unroll!(for age in 0..SIZE {
                if let Some(weights) = weights.get(age * STRIDE + phase) {
                    let taps = &weights[group];
                    sums[age] = if 4 * group + 1 == SIZE {
                        quad!(|part| s.dot_first(sums[age][part], activations[part], taps[part]))
                    } else {
                        dot(s, sums[age], activations, taps)
                    };
                }
            });
        }
    }

    /// The input lines under an output line, and under the one that it is paired with.
    #[inline(always)]
    fn sources(&self, image: &Image, input: Input<'_>, places: [[usize; 2]; 2]) -> [[*const u8; SIZE]; 2] {
        let Geometry { width, channels, .. } = image.geometry;
        let reach = (width.input - 1) * channels + if self.is_paired { S::BYTES / 2 } else { S::BYTES };
        let mut sources = [[std::ptr::null(); SIZE]; 2];
        for (place, sources) in zip(places, &mut sources).take(1 + usize::from(self.is_paired)) {
            unroll!(for tap in 0..SIZE {
                sources[tap] = image.line(input, place, tap)[self.output_stage.first..][..reach].as_ptr();
            });
        }
        sources
    }

    #[inline(always)]
    fn slide(&self, image: &Image, input: Input<'_>, output: &mut Tile<'_, u8>) {
        // Local copies, which no store to the output can be suspected of changing. Larger windows fit no registers.
        let Self { simd: s, weights: copied, output_stage, is_paired, .. } = *self;
        let weights = if SIZE == 3 { &copied } else { &self.weights };
        let biases = &self.biases[..];
        let opened = &self.opened[..];
        let Geometry { width, channels, .. } = image.geometry;
        let OutputStage { first, count, .. } = output_stage;
        let half = S::BYTES / 2;
        let mut places = image.places(output.rows());
        while let Some(upper) = places.next() {
            // A last line is paired with itself.
            let lower = if is_paired { places.next().unwrap_or(upper) } else { upper };
            let sources = self.sources(image, input, [upper.1, lower.1]);
            assert!(output.columns().len() >= (opened.len() - Self::OPEN) * channels + first + count);
            let top = output.rows().start;
            let corner = output.as_mut_ptr().wrapping_add(first);
            let targets = [upper.0, lower.0].map(|row| corner.wrapping_add((row - top) * output.stride()));
            let mut sums = [[S::Vector::zeroed(); 4]; SIZE];
            for (step, &opened) in opened.iter().enumerate() {
                for age in (1..Self::OPEN).rev() {
                    sums[age] = sums[age - 1];
                }
                sums[0] = biases[usize::from(opened)];
                unroll!(for phase in 0..STRIDE {
                    let column = (step * STRIDE + phase).wrapping_sub(width.before);
                    if column < width.input {
                        unroll!(for newest in 0..STRIDE {
                            prefetch::next_line(sources[0][SIZE - 1 - newest].wrapping_add(column * channels));
                        });
                        // SAFETY: the column is in the image, and `sources` has checked that its lines reach so far.
                        let column = unsafe { load(s, &sources, column * channels, is_paired) };
                        Self::add(s, &mut sums, &column, phase, weights);
                    }
                });
                let Some(done) = step.checked_sub(Self::OPEN - 1) else { continue };
                let bytes = output_stage.bytes(s, sums[Self::OPEN - 1]);
                // SAFETY: the lines are the tile's and were checked to reach so far. One slice is in use at a time.
                let pixel =
                    |line: usize| unsafe { slice::from_raw_parts_mut(targets[line].add(done * channels), count) };
                if is_paired {
                    s.store_part(pixel(0), bytes, 0..half);
                    s.store_part(pixel(1), bytes, half..2 * half);
                } else {
                    s.store(pixel(0), bytes);
                }
            }
        }
    }
}

/// A flipped vector from each line of a window, or half of one from each line of two windows.
///
/// # Safety
/// So much can be read at `offset` in each of those lines.
#[inline(always)]
unsafe fn load<S: Simd, const SIZE: usize>(
    s: S,
    sources: &[[*const u8; SIZE]; 2],
    offset: usize,
    is_paired: bool,
) -> [S::Vector; SIZE] {
    let half = S::BYTES / 2;
    let mut column = [S::Vector::zeroed(); SIZE];
    // SAFETY: the caller vouches for the reads.
    unsafe {
        if is_paired {
            unroll!(for line in 0..SIZE {
                let (low, high) = bytes_of_mut(&mut column[line]).split_at_mut(half);
                low.copy_from_slice(slice::from_raw_parts(sources[0][line].add(offset), half));
                high.copy_from_slice(slice::from_raw_parts(sources[1][line].add(offset), half));
            });
        } else {
            unroll!(for line in 0..SIZE {
                column[line] = sources[0][line].add(offset).cast::<S::Vector>().read_unaligned();
            });
        }
    }
    unroll!(for line in 0..SIZE {
        column[line] = s.flip(column[line]);
    });
    column
}

impl<S: Simd, R: Rescale<S>, const SIZE: usize, const STRIDE: usize> Block for Sliding<S, R, SIZE, STRIDE> {
    fn run(&self, image: &Image, input: Input<'_>, output: &mut Tile<'_, u8>) {
        compiled!(self.simd, self.slide(image, input, output));
    }

    fn prefetch(&self) {
        self.weights.iter().for_each(|column| prefetch::whole(&column[..SIZE.div_ceil(4)]));
        prefetch::whole(&self.output_stage);
        prefetch::whole(&self.biases[..]);
    }
}
