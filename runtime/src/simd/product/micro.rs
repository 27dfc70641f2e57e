//! The micro-kernels: each multiplies a few rows by a strip of columns, and owns its tile sizes and its packing.
//!
//! Those here keep a tile of sums in vector registers. Each step broadcasts four activations of a row, and takes their
//! dot products with four weights of every column.

#![allow(unsafe_code)]

use bytemuck::{Zeroable, cast_slice_mut};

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
        let bytes = |columns| self.sizes().packed_bytes(rows.steps().len(), columns);
        for first in (0..columns).step_by(Self::PANEL) {
            let mut job = Job {
                dot: self.0,
                rows,
                panel: &packed[bytes(first)..],
                next: packed.get(bytes(columns) + bytes(first)..).unwrap_or_default(),
                starts: bytemuck::cast_slice(&starts[first..]),
                sums: cast_slice_mut(&mut sums[first..]),
                done: 0,
            };
            match Self::PANEL.min(columns - first).div_ceil(Self::LANES) {
                1 => job.sweep::<1>(),
                2 => job.sweep::<2>(),
                3 if const { D::Simd::REGISTERS >= 32 } => job.sweep::<3>(),
                4 if const { D::Simd::REGISTERS >= 32 } => job.sweep::<4>(),
                vectors => unreachable!("no panel has {vectors} vectors"),
            }
        }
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
    /// Its rows are four vectors apart.
    sums: &'a mut [Vector<D>],
    /// The rows that have their sums.
    done: usize,
}

impl<D: Dot> Job<'_, D> {
    fn sweep<const VECTORS: usize>(&mut self) {
        if const { D::ROWS == ROW_STEP } {
            self.tiles::<ROW_STEP, VECTORS>();
        }
        self.tiles::<3, VECTORS>();
        self.tiles::<1, VECTORS>();
    }

    /// Computes as many more whole tiles as fit.
    fn tiles<const ROWS: usize, const VECTORS: usize>(&mut self) {
        let Self { dot, rows, panel, next, starts, done, .. } = *self;
        let count = (rows.len() - done) / ROWS;
        if count == 0 {
            return;
        }
        self.done += count * ROWS;
        let sums = &mut self.sums[4 * done..];
        dot.simd().vectorize(
            #[inline(always)]
            move || {
                let rows = *rows;
                let starts = starts.first_chunk().expect("there is a start for each column");
                let line_bytes = VECTORS * D::Simd::LANES * STEP * D::WEIGHT_BYTES;
                let weights = Weights { panel: &panel[..rows.steps().len() * line_bytes], all: panel };
                let mut ahead = Ahead::new(next, line_bytes, rows.band / ROWS);
                ahead.skip((rows.first + done) / ROWS * rows.steps().len());
                for tile in 0..count {
                    let results =
                        accumulate::<D, ROWS, VECTORS>(dot, &rows, done + tile * ROWS, weights, &mut ahead, starts);
                    let sums = &mut sums[4 * tile * ROWS..][..4 * (ROWS - 1) + VECTORS];
                    unroll!(for row in 0..ROWS {
                        unroll!(for vector in 0..VECTORS {
                            sums[4 * row + vector] = results[row][vector];
                        });
                    });
                }
            },
        );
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
    let mut activations = [std::ptr::null(); ROWS];
    unroll!(for row in 0..ROWS {
        activations[row] = rows.pointer(first + row, STEP * D::ACTIVATION_BYTES);
    });
    let mut sums = [*starts; ROWS];
    for (&step, packed) in rows.steps().iter().zip(panel.chunks_exact(D::ACTIVATION_BYTES * VECTORS * vector_bytes)) {
        if const { ROWS > 1 } {
            ahead.fetch(s);
        } else if rows.band < 3 {
            prefetch::next_window(s, packed, all);
        }
        unroll!(for part in 0..(D::ACTIVATION_BYTES) {
            let mut weights = [D::Weights::zeroed(); VECTORS];
            unroll!(for vector in 0..VECTORS {
                weights[vector] = dot.weights(&packed[(part * VECTORS + vector) * vector_bytes..][..vector_bytes]);
            });
            unroll!(for row in 0..ROWS {
                // SAFETY: `Rows::pointer` vouches for all the parts of each step.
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
