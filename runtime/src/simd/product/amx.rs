//! The micro-kernel on Intel's tiles. One instruction multiplies 16 rows of 16 steps by those steps of 16 columns.
//!
//! VNNI's panels are already what a tile of weights reads, so both share their packed weights, and VNNI takes the bands
//! that have too few rows or steps for a tile. The rows of a tile must be evenly spaced, which the windows of an image
//! are not, so a band is gathered once for all its strips.

use std::iter::zip;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::finish::Fused;
use super::matrix::Matrix;
use super::micro::{MicroKernel, STEP, Sizes};
use super::rows::Rows;
use crate::simd::vector::{Simd, compiled};

/// The rows, the steps and the columns of a tile.
pub(super) const SIDE: usize = 16;
pub(super) const ROW_BYTES: usize = SIDE * STEP;
const TILE_BYTES: usize = SIDE * ROW_BYTES;

/// A tile takes as long for one row as VNNI for two, and its rows must be gathered first.
const MIN_ROWS: usize = 8;
const MAX_GATHERED_BYTES: usize = 64 << 20;

/// Eight tiles of [`SIDE`] rows of [`ROW_BYTES`]. The tests have a model of them, for CPUs without.
pub(super) trait TileUnit: Copy + Send + Sync + 'static {
    /// The proof that this thread's tiles have that shape.
    type Tiles;

    fn configure(self) -> Self::Tiles;
    /// `tileloadd`. The rows of `bytes` are `stride` apart.
    fn load<const TILE: usize>(tiles: &mut Self::Tiles, bytes: &[u8], stride: usize);
    /// `tilestored`.
    fn store<const TILE: usize>(tiles: &mut Self::Tiles, bytes: &mut [u8], stride: usize);
    /// `tdpbusd`: the activations are unsigned and the weights signed.
    fn dot<const SUMS: usize, const ACTIVATIONS: usize, const WEIGHTS: usize>(tiles: &mut Self::Tiles);
}

pub(super) struct Amx<S, U> {
    pub simd: S,
    pub unit: U,
    /// It stages unsigned bytes, and packs a strip as one panel of lanes of 16 columns.
    pub vectors: Box<dyn MicroKernel>,
}

/// For each tile along the depth, the first of its steps, and those that are its own. The last tile reaches back into
/// its neighbour, so that it reads no weights past the panel. Its activations are zero there.
fn depth_tiles(steps: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (0..steps).step_by(SIDE).map(move |own| (own.min(steps - SIDE), own..steps.min(own + SIDE)))
}

impl<S: Simd, U: TileUnit> Amx<S, U> {
    /// Fills `tiles` with those of the rows from `top` on. What lies under the last row stays stale.
    #[inline(always)]
    fn gather_tiles(&self, rows: &Rows<'_>, top: usize, tiles: &mut [u8]) {
        let s = self.simd;
        let mut sources = [&[][..]; SIDE];
        let sources = &mut sources[..SIDE.min(rows.len() - top)];
        for (row, source) in sources.iter_mut().enumerate() {
            *source = rows.row(top + row);
        }
        for ((first, own), tile) in zip(depth_tiles(rows.steps().len()), tiles.as_chunks_mut::<TILE_BYTES>().0) {
            if own.start > first {
                tile.fill(0);
            }
            let mut place = (own.start - first) * STEP;
            for run in rows.steps()[own].chunk_by(|&step, &next| next as usize == step as usize + STEP) {
                let start = run[0] as usize;
                let length = run.len() * STEP;
                let lines = zip(&*sources, tile.as_chunks_mut::<ROW_BYTES>().0);
                if length == ROW_BYTES {
                    for (source, line) in lines {
                        line.copy_from_slice(&source[start..start + ROW_BYTES]);
                    }
                } else {
                    for (source, line) in lines {
                        for at in (0..length).step_by(S::BYTES) {
                            s.store(&mut line[place + at..place + length], s.load(&source[start + at..]));
                        }
                    }
                }
                place += length;
            }
        }
    }
}

impl<S: Simd, U: TileUnit> MicroKernel for Amx<S, U> {
    fn sizes(&self) -> Sizes {
        self.vectors.sizes()
    }

    fn stage(&self, activations: &[u8], staged: &mut [u8]) {
        self.vectors.stage(activations, staged);
    }

    fn pad(&self, activation: i8, staged: &mut [u8]) {
        self.vectors.pad(activation, staged);
    }

    fn pack(&self, weights: &Matrix<'_>, packed: &mut [u8]) {
        self.vectors.pack(weights, packed);
    }

    fn tile_rows(&self, steps: usize) -> usize {
        if steps >= SIDE { SIDE } else { self.vectors.tile_rows(steps) }
    }

    fn gathered_bytes(&self, rows: usize, steps: usize) -> usize {
        let bytes = rows.div_ceil(SIDE).saturating_mul(steps.div_ceil(SIDE) * TILE_BYTES);
        if rows >= MIN_ROWS && steps >= SIDE && bytes <= MAX_GATHERED_BYTES { bytes } else { 0 }
    }

    fn gather<'a>(&self, mut rows: Rows<'a>, room: &'a mut [u8]) -> Rows<'a> {
        let steps = rows.steps().len();
        // A short band may be within the limit when the longest, for which room is made, is not.
        if let Some(room) = room.get_mut(..self.gathered_bytes(rows.len(), steps)) {
            compiled!(self.simd, {
                for (index, tiles) in room.chunks_mut(steps.div_ceil(SIDE) * TILE_BYTES).enumerate() {
                    self.gather_tiles(&rows, index * SIDE, tiles);
                }
            });
            rows.gathered = room;
        }
        rows
    }

    fn multiply_fused(
        &self,
        rows: &Rows<'_>,
        packed: &[u8],
        columns: Range<usize>,
        starts: &[i32],
        fused: Fused<'_>,
    ) -> usize {
        if rows.gathered.is_empty() { self.vectors.multiply_fused(rows, packed, columns, starts, fused) } else { 0 }
    }

    fn multiply(&self, rows: &Rows<'_>, packed: &[u8], columns: usize, starts: &[i32], sums: &mut [i32]) {
        if rows.gathered.is_empty() {
            return self.vectors.multiply(rows, packed, columns, starts, sums);
        }
        assert!(rows.first.is_multiple_of(SIDE) && rows.len() <= 2 * SIDE);
        let steps = rows.steps().len();
        let depth_bytes = steps.div_ceil(SIDE) * TILE_BYTES;
        let line_bytes = columns.next_multiple_of(SIDE) * STEP;
        let mut tiles = self.unit.configure();
        for left in (0..columns).step_by(2 * SIDE) {
            let square = Square {
                steps,
                activations: &rows.gathered[rows.first / SIDE * depth_bytes..],
                depth_bytes,
                weights: &packed[left * STEP..steps * line_bytes],
                line_bytes,
                starts: cast_slice(&starts[left..]),
                is_tall: rows.len() > SIDE,
                is_wide: columns - left > SIDE,
            };
            square.multiply::<U>(&mut tiles, cast_slice_mut(&mut sums[left..]), self.sizes().strip * size_of::<i32>());
        }
    }
}

/// Up to two tiles of rows by two of columns. Their sums are the tiles 0 to 3, and their operands 4 to 7.
struct Square<'a> {
    steps: usize,
    activations: &'a [u8],
    /// From the upper rows' tiles to the lower ones'.
    depth_bytes: usize,
    weights: &'a [u8],
    /// From one step of the weights to the next.
    line_bytes: usize,
    starts: &'a [u8],
    is_tall: bool,
    is_wide: bool,
}

impl Square<'_> {
    /// The rows of `sums` are `stride` apart.
    #[inline]
    fn multiply<U: TileUnit>(&self, tiles: &mut U::Tiles, sums: &mut [u8], stride: usize) {
        let Self { activations, depth_bytes, line_bytes, starts, is_tall, is_wide, .. } = *self;
        // A stride of zero gives every row the same starts.
        U::load::<0>(tiles, starts, 0);
        U::load::<1>(tiles, &starts[ROW_BYTES..], 0);
        U::load::<2>(tiles, starts, 0);
        U::load::<3>(tiles, &starts[ROW_BYTES..], 0);
        for (index, (first, _)) in depth_tiles(self.steps).enumerate() {
            let weights = &self.weights[first * line_bytes..];
            U::load::<6>(tiles, weights, line_bytes);
            U::load::<4>(tiles, &activations[index * TILE_BYTES..], ROW_BYTES);
            U::dot::<0, 4, 6>(tiles);
            if is_tall {
                U::load::<5>(tiles, &activations[depth_bytes + index * TILE_BYTES..], ROW_BYTES);
                U::dot::<2, 5, 6>(tiles);
            }
            if is_wide {
                U::load::<7>(tiles, &weights[ROW_BYTES..], line_bytes);
                U::dot::<1, 4, 7>(tiles);
            }
            if is_tall && is_wide {
                U::dot::<3, 5, 7>(tiles);
            }
        }
        U::store::<0>(tiles, sums, stride);
        if is_tall {
            U::store::<2>(tiles, &mut sums[SIDE * stride..], stride);
        }
        if is_wide {
            U::store::<1>(tiles, &mut sums[ROW_BYTES..], stride);
        }
        if is_tall && is_wide {
            U::store::<3>(tiles, &mut sums[SIDE * stride + ROW_BYTES..], stride);
        }
    }
}
