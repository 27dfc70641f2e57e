//! The micro-kernels: each multiplies a few rows by a strip of columns, and owns its tile sizes and its packing.
//!
//! Those here keep a tile of sums in vector registers. Each step broadcasts four activations of a row, and takes their
//! dot products with four weights of every column.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Zeroable;

use super::finish::{Finish, Fused, Place};
use super::matrix::Matrix;
use super::rows::Rows;
use crate::simd::prefetch::{self, Ahead};
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{Simd, compiled, unroll};

/// The activations that a step of a [`Dot`] takes from a row.
pub(super) const STEP: usize = 4;

/// Row counts that are a multiple of this fill whole tiles of registers.
pub(super) const ROW_STEP: usize = 6;

#[derive(Debug, Clone, Copy)]
pub(in crate::simd) struct Sizes {
    /// The most columns that are packed and multiplied together.
    pub strip: usize,
    /// A strip takes the room of a multiple of this many columns.
    pub lanes: usize,
    /// The activations that a step takes from a row.
    pub step: usize,
    pub activation_bytes: usize,
    pub weight_bytes: usize,
    /// What staging adds to each activation.
    pub shift: i32,
}

impl Sizes {
    pub fn packed_bytes(&self, steps: usize, columns: usize) -> usize {
        steps * self.step * columns.next_multiple_of(self.lanes) * self.weight_bytes
    }
}

/// Sums of products of integers, which wrap at 32 bits.
pub(in crate::simd) trait MicroKernel: Send + Sync {
    fn sizes(&self) -> Sizes;

    /// Fills `staged` with int8 `activations`, in the form that the kernel reads.
    fn stage(&self, activations: &[u8], staged: &mut [u8]);

    /// Fills `staged` with one activation.
    fn pad(&self, activation: i8, staged: &mut [u8]);

    /// Packs a strip. Each run of a column is filled up with zeros to whole steps.
    fn pack(&self, weights: &Matrix<'_>, packed: &mut [u8]);

    /// A band of rows of so many steps should have a multiple of this many.
    fn tile_rows(&self, _steps: usize) -> usize {
        ROW_STEP
    }

    /// The room that [`Self::gather`] needs for a band. It is a multiple of 64.
    fn gathered_bytes(&self, _rows: usize, _steps: usize) -> usize {
        0
    }

    /// Makes a band ready for all its strips. Most kernels read the rows where they lie.
    fn gather<'a>(&self, rows: Rows<'a>, _room: &'a mut [u8]) -> Rows<'a> {
        rows
    }

    /// Sets a row of `sums`, which is a whole strip wide, for each row of a block: to `starts` plus its products with
    /// the `columns` that are `packed`. `starts` is a whole strip too. Both are aligned to 64. The sums of a gathered
    /// block must have room for [`BLOCK_ROWS`](super::BLOCK_ROWS).
    fn multiply(&self, rows: &Rows<'_>, packed: &[u8], columns: usize, starts: &[i32], sums: &mut [i32]);

    /// [`Self::multiply`] for the first rows of a band, whose sums it finishes by itself. It returns how many those
    /// are, which may be none. `columns` are counted from the left of the task's tile.
    fn multiply_fused(
        &self,
        _rows: &Rows<'_>,
        _packed: &[u8],
        _columns: Range<usize>,
        _starts: &[i32],
        _fused: Fused<'_>,
    ) -> usize {
        0
    }
}

/// An instruction that adds to each lane the products of four bytes of activations and their weights.
pub(super) trait Dot: Copy + Send + Sync + 'static {
    type Simd: FloatSimd;
    type Weights: Zeroable + Copy;

    const ACTIVATION_BYTES: usize;
    const WEIGHT_BYTES: usize;
    const SHIFT: i32;
    /// The rows of a whole tile, which is an eighth of the registers wide.
    const ROWS: usize;

    fn simd(self) -> Self::Simd;
    fn stage(self, activations: &[u8], staged: &mut [u8]);
    fn pad(self, activation: i8, staged: &mut [u8]);
    /// `packed` holds the weights for one instruction.
    fn weights(self, packed: &[u8]) -> Self::Weights;
    fn dot(self, sums: Vector<Self>, activations: Vector<Self>, weights: Self::Weights) -> Vector<Self>;

    /// [`Self::dot`] for two vectors of columns.
    #[inline(always)]
    fn dot_twice(
        self,
        sums: [Vector<Self>; 2],
        activations: Vector<Self>,
        weights: [Self::Weights; 2],
    ) -> [Vector<Self>; 2] {
        [self.dot(sums[0], activations, weights[0]), self.dot(sums[1], activations, weights[1])]
    }
}

pub(super) type Vector<D> = <<D as Dot>::Simd as Simd>::Vector;

/// The micro-kernel of a [`Dot`]. A strip is four vectors wide, and is packed as panels that are as wide as a tile.
pub(super) struct Tiled<D>(pub D);

impl<D: Dot> Tiled<D> {
    const LANES: usize = D::Simd::LANES;
    const PANEL: usize = D::Simd::REGISTERS / 8 * Self::LANES;
    /// The bytes of weights that a lane takes in one instruction.
    const GROUP: usize = 4 / D::ACTIVATION_BYTES * D::WEIGHT_BYTES;

    /// One for each panel of a strip.
    #[inline(always)]
    fn jobs<'a>(
        &'a self,
        rows: &'a Rows<'a>,
        packed: &'a [u8],
        columns: Range<usize>,
        starts: &'a [i32],
    ) -> impl Iterator<Item = Job<'a, D>> {
        let bytes = |columns| self.sizes().packed_bytes(rows.steps().len(), columns);
        let Range { start: left, end } = columns;
        (0..columns.len()).step_by(Self::PANEL).map(move |first| Job {
            dot: self.0,
            rows,
            panel: &packed[bytes(first)..],
            next: packed.get(bytes(end - left) + bytes(first)..).unwrap_or_default(),
            starts: bytemuck::cast_slice(&starts[first..]),
            place: Place {
                row: 0,
                vector: first / Self::LANES,
                left: left + first,
                columns: Self::PANEL.min(end - left - first),
            },
        })
    }
}

impl<D: Dot> MicroKernel for Tiled<D> {
    fn sizes(&self) -> Sizes {
        Sizes {
            strip: 4 * Self::LANES,
            lanes: Self::LANES,
            step: STEP,
            activation_bytes: D::ACTIVATION_BYTES,
            weight_bytes: D::WEIGHT_BYTES,
            shift: D::SHIFT,
        }
    }

    fn stage(&self, activations: &[u8], staged: &mut [u8]) {
        compiled!(self.0.simd(), self.0.stage(activations, staged));
    }

    fn pad(&self, activation: i8, staged: &mut [u8]) {
        compiled!(self.0.simd(), self.0.pad(activation, staged));
    }

    fn pack(&self, weights: &Matrix<'_>, packed: &mut [u8]) {
        let step_bytes = STEP * D::WEIGHT_BYTES;
        let column_bytes = weights.depth / weights.run * weights.run.next_multiple_of(step_bytes);
        let panels = packed.chunks_mut(column_bytes * Self::PANEL);
        for (first, panel) in (0..weights.columns).step_by(Self::PANEL).zip(panels) {
            let part = weights.part(first..weights.columns.min(first + Self::PANEL));
            let width = part.columns.next_multiple_of(Self::LANES);
            let panel = &mut panel[..column_bytes * width];
            if const { Self::GROUP == 2 } {
                compiled!(self.0.simd(), part.interleave::<2>(width, step_bytes, panel));
            } else {
                compiled!(self.0.simd(), part.interleave::<4>(width, step_bytes, panel));
            }
        }
    }

    fn multiply(&self, rows: &Rows<'_>, packed: &[u8], columns: usize, starts: &[i32], sums: &mut [i32]) {
        for mut job in self.jobs(rows, packed, 0..columns, starts) {
            if const { D::ROWS == ROW_STEP } {
                job.sweep::<ROW_STEP, _>(sums);
            }
            job.sweep::<3, _>(sums);
            job.sweep::<1, _>(sums);
        }
    }

    fn multiply_fused(
        &self,
        rows: &Rows<'_>,
        packed: &[u8],
        columns: Range<usize>,
        starts: &[i32],
        mut fused: Fused<'_>,
    ) -> usize {
        // Without a dot product, finishing is too small a part of the work to repay the code.
        if const { !D::Simd::HAS_DOT } {
            return 0;
        }
        for mut job in self.jobs(rows, packed, columns, starts) {
            match &mut fused {
                Fused::Bytes(finish) => job.sweep::<ROW_STEP, _>(finish),
                Fused::Reals(finish) => job.sweep::<ROW_STEP, _>(finish),
            }
        }
        rows.len() / ROW_STEP * ROW_STEP
    }
}

/// The product of some rows with one panel.
struct Job<'a, D: Dot> {
    dot: D,
    rows: &'a Rows<'a>,
    /// The later panels follow it.
    panel: &'a [u8],
    /// The panel in its place in the next strip, if there is one.
    next: &'a [u8],
    starts: &'a [Vector<D>],
    /// Of the first tile that is still to do.
    place: Place,
}

impl<D: Dot> Job<'_, D> {
    /// Computes as many more whole tiles as fit.
    #[inline(always)]
    fn sweep<const ROWS: usize, F: Finish + ?Sized>(&mut self, finish: &mut F) {
        let count = (self.rows.len() - self.place.row) / ROWS;
        if count == 0 {
            return;
        }
        match self.place.columns.div_ceil(D::Simd::LANES) {
            1 => self.tiles::<ROWS, 1, F>(count, finish),
            2 => self.tiles::<ROWS, 2, F>(count, finish),
            3 if const { D::Simd::REGISTERS >= 32 } => self.tiles::<ROWS, 3, F>(count, finish),
            4 if const { D::Simd::REGISTERS >= 32 } => self.tiles::<ROWS, 4, F>(count, finish),
            vectors => unreachable!("no panel has {vectors} vectors"),
        }
        self.place.row += count * ROWS;
    }

    #[inline(always)]
    fn tiles<const ROWS: usize, const VECTORS: usize, F: Finish + ?Sized>(&self, count: usize, finish: &mut F) {
        compiled!(self.dot.simd(), {
            let Self { dot, rows: &rows, panel, next, starts, mut place } = *self;
            let starts = starts.first_chunk().expect("there is a start for each column");
            let line_bytes = VECTORS * D::Simd::LANES * STEP * D::WEIGHT_BYTES;
            let weights = Weights { panel: &panel[..rows.steps().len() * line_bytes], all: panel };
            let mut ahead = Ahead::new(next, line_bytes, rows.band / ROWS);
            ahead.skip((rows.first + place.row) / ROWS * rows.steps().len());
            for _ in 0..count {
                let sums = accumulate::<D, ROWS, VECTORS>(dot, &rows, place.row, weights, &mut ahead, starts);
                finish.tile(dot.simd(), place, sums);
                place.row += ROWS;
            }
        });
    }
}

#[derive(Clone, Copy)]
struct Weights<'a> {
    panel: &'a [u8],
    /// The panel and those after it.
    all: &'a [u8],
}

#[inline(always)]
fn accumulate<D: Dot, const ROWS: usize, const VECTORS: usize>(
    dot: D,
    rows: &Rows<'_>,
    first: usize,
    Weights { panel, all }: Weights<'_>,
    ahead: &mut Ahead,
    starts: &[Vector<D>; VECTORS],
) -> [[Vector<D>; VECTORS]; ROWS] {
    let s = dot.simd();
    let vector_bytes = Tiled::<D>::GROUP * D::Simd::LANES;
    let activations = rows.pointers::<ROWS>(first, STEP * D::ACTIVATION_BYTES);
    let mut sums = [*starts; ROWS];
    for (&step, packed) in rows.steps().iter().zip(panel.chunks_exact(D::ACTIVATION_BYTES * VECTORS * vector_bytes)) {
        if const { ROWS > 1 } {
            ahead.fetch();
        } else if rows.band < 3 {
            prefetch::stream(s, packed, all);
        }
        unroll!(for part in 0..(D::ACTIVATION_BYTES) {
            let mut weights = [D::Weights::zeroed(); VECTORS];
            unroll!(for vector in 0..VECTORS {
                weights[vector] = dot.weights(&packed[(part * VECTORS + vector) * vector_bytes..][..vector_bytes]);
            });
            unroll!(for row in 0..ROWS {
                // SAFETY: `Rows::pointers` vouches for all the parts of each step.
                let four =
                    s.splat(unsafe { activations[row].add(step as usize + 4 * part).cast::<i32>().read_unaligned() });
                let sums = &mut sums[row];
                unroll!(for pair in 0..(VECTORS / 2) {
                    let [left, right] = [2 * pair, 2 * pair + 1];
                    [sums[left], sums[right]] =
                        dot.dot_twice([sums[left], sums[right]], four, [weights[left], weights[right]]);
                });
                if const { VECTORS % 2 == 1 } {
                    sums[VECTORS - 1] = dot.dot(sums[VECTORS - 1], four, weights[VECTORS - 1]);
                }
            });
        });
    }
    sums
}
