//! 3x3 convolutions by Winograd's F(2x2, 3x3) in integers: 16 products for four results, in place of 36.
//!
//! With the filter's transform doubled along each axis, every factor is whole, and the sums come out exactly four times
//! too large. The transformed values need 16 bits, so it pays only where those multiply as fast as bytes do.

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};

use super::instructions::word_kernel;
use super::matrix::{Matrix, Order};
use super::micro::{MicroKernel, STEP, Sizes};
use super::rows::Rows;
use super::weights::{Filter, Packed, Strips};
use super::{Band, MAX_STAGED_BYTES, Sink, ZEROS};
use crate::Isa;
use crate::aligned::ALIGNMENT;
use crate::simd::Target;
use crate::simd::geometry::Geometry;
use crate::simd::offsets::Offsets;
use crate::simd::vector::vectorized;

/// The side of a patch's results, and that of the patch.
pub(super) const RESULTS: usize = 2;
const SIDE: usize = 4;
const POINTS: usize = SIDE * SIDE;

/// The channels or columns that a transform takes at once.
const CHUNK: usize = 16;

/// With fewer channels, the transforms cost more than they save. With more, four times a sum may not fit.
const CHANNELS: std::ops::Range<usize> = 32..(1 << 15) / 9;

/// The transformed weights are 32/9 times the size, and each must be used this often to be worth its fetch.
const MIN_PATCHES: usize = 16;

/// Every band reads all the weights, so it has at least this many patches.
const BAND_PATCHES: usize = 48;

/// The patches whose products wait in the cache for their transform.
const BLOCK_PATCHES: usize = 12;

pub(super) struct Winograd {
    isa: Isa,
    kernel: Box<dyn MicroKernel>,
    sizes: Sizes,
    channels: usize,
    /// The results in a line.
    width: usize,
    /// The patches in a line, and the most lines of them in a band.
    across: usize,
    down: usize,
    row_offsets: Offsets,
    offsets: Offsets,
}

/// Applies a transform along both axes of a square of values, each of which is a [`CHUNK`] of lanes.
macro_rules! both_axes {
    ($transform:ident, $square:expr, $from:tt => $to:tt) => {{
        let mut results = [[[0; CHUNK]; $to]; $to];
        for lane in 0..CHUNK {
            let mut columns = [[0; $from]; $to];
            for y in 0..$from {
                let mut line = [0; $from];
                for x in 0..$from {
                    line[x] = $square[y][x][lane].into();
                }
                let line = $transform(line);
                for x in 0..$to {
                    columns[x][y] = line[x];
                }
            }
            for x in 0..$to {
                let column = $transform(columns[x]);
                for y in 0..$to {
                    results[y][x][lane] = column[y];
                }
            }
        }
        results
    }};
}

#[inline(always)]
fn input_transform([a, b, c, d]: [i16; 4]) -> [i16; 4] {
    [a.wrapping_sub(c), b.wrapping_add(c), c.wrapping_sub(b), b.wrapping_sub(d)]
}

#[inline(always)]
fn filter_transform([a, b, c]: [i16; 3]) -> [i16; 4] {
    let ends = a.wrapping_add(c);
    [a.wrapping_add(a), ends.wrapping_add(b), ends.wrapping_sub(b), c.wrapping_add(c)]
}

#[inline(always)]
fn output_transform([a, b, c, d]: [i32; 4]) -> [i32; 2] {
    [a.wrapping_add(b).wrapping_add(c), b.wrapping_sub(c).wrapping_sub(d)]
}

/// The first values of a slice.
#[inline(always)]
fn chunk<T: Copy>(values: &[T]) -> [T; CHUNK] {
    *values.first_chunk().expect("a transform reads whole chunks")
}

impl Winograd {
    /// The method and its weights, if it suits the layer.
    pub fn new(target: Target<'_>, geometry: &Geometry, filter: &Filter) -> Option<(Self, Packed)> {
        let Geometry { height, width, channels, .. } = *geometry;
        let is_plain = [height, width].iter().all(|axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1));
        let is_wide = CHANNELS.contains(&channels) && channels.is_multiple_of(CHUNK) && filter.columns >= CHUNK;
        let across = width.output.div_ceil(RESULTS);
        let all_down = height.output.div_ceil(RESULTS);
        if !is_plain || !is_wide || filter.depth() != 9 * channels || across * all_down < MIN_PATCHES {
            return None;
        }
        let kernel = word_kernel(target.isa)?;
        let down = all_down.div_ceil((all_down / BAND_PATCHES.div_ceil(across)).max(1));
        let patch_bytes = channels * size_of::<i16>();
        (POINTS * across * down).checked_mul(patch_bytes).filter(|&bytes| bytes <= MAX_STAGED_BYTES)?;
        let winograd = Self {
            isa: target.isa,
            sizes: kernel.sizes(),
            kernel,
            channels,
            width: width.output,
            across,
            down,
            row_offsets: Offsets::spaced(across * down, patch_bytes)?,
            offsets: Offsets::new((0..patch_bytes).step_by(STEP * size_of::<i16>()))?,
        };
        let layout = ("integer Winograd", [filter.columns, 0, 0, 0]);
        let size = |columns| POINTS * winograd.point_bytes(columns);
        let pack = |strip: &Matrix<'_>, packed: &mut [u8]| winograd.pack(strip, packed);
        let weights = filter.strips(target, layout, [1, winograd.sizes.strip, channels], &size, &pack)?;
        Some((winograd, weights))
    }

    /// The most output lines in a band, and the activations in a staged line.
    pub fn band(&self) -> [usize; 2] {
        [self.down * RESULTS, (self.across * RESULTS + 2) * self.channels]
    }

    /// The packed weights of a strip at one point of the patch.
    fn point_bytes(&self, columns: usize) -> usize {
        self.sizes.packed_bytes(self.offsets.len(), columns)
    }

    fn pack(&self, strip: &Matrix<'_>, packed: &mut [u8]) {
        let channels = self.channels;
        let point_len = strip.columns * channels;
        let mut points = vec![0i16; POINTS * point_len];
        let filters = cast_slice::<u8, i8>(strip.bytes).chunks(strip.depth).take(strip.columns);
        vectorized!(self.isa, {
            for (column, filter) in filters.enumerate() {
                for channel in (0..channels).step_by(CHUNK) {
                    let mut taps = [[[0; CHUNK]; 3]; 3];
                    for (tap, values) in taps.as_flattened_mut().iter_mut().enumerate() {
                        *values = chunk(&filter[tap * channels + channel..]);
                    }
                    let transformed = both_axes!(filter_transform, taps, 3 => SIDE);
                    for (point, values) in transformed.as_flattened().iter().enumerate() {
                        points[point * point_len + column * channels + channel..][..CHUNK].copy_from_slice(values);
                    }
                }
            }
        });
        let depth = channels * size_of::<i16>();
        for (point, packed) in zip(points.chunks(point_len), packed.chunks_mut(self.point_bytes(strip.columns))) {
            let bytes = cast_slice(point);
            self.kernel
                .pack(&Matrix { bytes, order: Order::Columns, depth, columns: strip.columns, run: depth }, packed);
        }
    }

    /// The bytes from one point's transformed inputs to the next's. The spare line keeps them in different cache sets.
    fn input_bytes(&self) -> usize {
        (self.across * self.down * self.channels * size_of::<i16>()).next_multiple_of(2 * ALIGNMENT) + ALIGNMENT
    }

    /// The bytes of the transformed inputs, the products of a block, and the sums of a strip.
    fn scratch_parts(&self) -> [usize; 3] {
        let row_bytes = self.sizes.strip * size_of::<i32>();
        [POINTS * self.input_bytes(), POINTS * BLOCK_PATCHES * row_bytes, self.down * RESULTS * self.width * row_bytes]
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_parts().iter().sum()
    }

    pub fn compute(&self, band: &Band<'_>, weights: &Strips, staged: &[u8], scratch: &mut [u8], sink: &mut dyn Sink) {
        let [inputs_bytes, products_bytes, _] = self.scratch_parts();
        let (inputs, rest) = scratch.split_at_mut(inputs_bytes);
        let (products, sums) = cast_slice_mut(rest).split_at_mut(products_bytes / size_of::<i32>());
        let patches = (band.pixels.len() / self.width).div_ceil(RESULTS) * self.across;
        vectorized!(self.isa, self.transform_inputs(cast_slice(staged), patches, cast_slice_mut(inputs)));
        for (index, strip) in band.strips(&weights.strips) {
            let columns = strip.columns.len();
            for first in (0..patches).step_by(BLOCK_PATCHES) {
                let block = first..patches.min(first + BLOCK_PATCHES);
                for (point, products) in products.chunks_mut(BLOCK_PATCHES * self.sizes.strip).enumerate() {
                    let bytes = &inputs[point * self.input_bytes()..];
                    let rows = Rows::new(bytes, &self.row_offsets, block.clone(), &self.offsets);
                    let packed = &weights.bytes[strip.start + point * self.point_bytes(columns)..];
                    self.kernel.multiply(&rows, packed, columns, &ZEROS.0, products);
                }
                vectorized!(self.isa, self.transform_products(products, block, band.starts(index), sums));
            }
            sink.take(band.block(band.pixels.clone(), (index, strip), sums));
        }
    }

    #[inline(always)]
    fn transform_inputs(&self, staged: &[i16], patches: usize, inputs: &mut [i16]) {
        let channels = self.channels;
        let [_, pitch] = self.band();
        let point_len = self.input_bytes() / size_of::<i16>();
        for patch in 0..patches {
            let corner = RESULTS * (patch / self.across * pitch + patch % self.across * channels);
            for channel in (0..channels).step_by(CHUNK) {
                let mut square = [[[0; CHUNK]; SIDE]; SIDE];
                for (point, values) in square.as_flattened_mut().iter_mut().enumerate() {
                    *values = chunk(&staged[corner + channel + point / SIDE * pitch + point % SIDE * channels..]);
                }
                let transformed = both_axes!(input_transform, square, SIDE => SIDE);
                for (point, values) in transformed.as_flattened().iter().enumerate() {
                    inputs[point * point_len + patch * channels + channel..][..CHUNK].copy_from_slice(values);
                }
            }
        }
    }

    #[inline(always)]
    fn transform_products(&self, products: &[i32], patches: std::ops::Range<usize>, starts: &[i32], sums: &mut [i32]) {
        let strip = self.sizes.strip;
        for (row, patch) in patches.enumerate() {
            let top = patch / self.across * RESULTS;
            let left = patch % self.across * RESULTS;
            for column in (0..strip).step_by(CHUNK) {
                let mut square = [[[0; CHUNK]; SIDE]; SIDE];
                for (point, values) in square.as_flattened_mut().iter_mut().enumerate() {
                    *values = chunk(&products[(point * BLOCK_PATCHES + row) * strip + column..]);
                }
                let starts = chunk(&starts[column..]);
                let results = both_axes!(output_transform, square, SIDE => RESULTS);
                for (place, fourfold) in results.as_flattened().iter().enumerate() {
                    let x = left + place % RESULTS;
                    if x < self.width {
                        let pixel = (top + place / RESULTS) * self.width + x;
                        let sums = &mut sums[pixel * strip + column..][..CHUNK];
                        for lane in 0..CHUNK {
                            sums[lane] = starts[lane].wrapping_add(fourfold[lane] >> 2);
                        }
                    }
                }
            }
        }
    }
}
