//! The micro-kernels: each multiplies a few rows by a strip of columns, and owns its tile sizes and its packing.
//!
//! Those here keep a tile of sums in vector registers. Each step broadcasts four activations of a row, and takes their
//! dot products with four weights of every column.

use bytemuck::{Zeroable, cast_slice_mut, pod_read_unaligned};

use super::matrix::Matrix;
use crate::simd::prefetch::{self, CACHE_LINE};
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{Simd, compiled, unroll};

/// The activations that a step takes from a row.
pub(in crate::simd) const STEP: usize = 4;

/// Row counts that are a multiple of this fill whole tiles of every micro-kernel.
pub(in crate::simd) const ROW_STEP: usize = 6;

/// How far ahead of their use the weights are asked for, which hides the wait for memory at the start of a page.
const PREFETCH_BYTES: usize = 2048;

/// The left operand. Its rows may overlap and have gaps, so a convolution needs no copy of its patches.
#[derive(Clone, Copy)]
pub(in crate::simd) struct Rows<'a> {
    /// [Staged](MicroKernel::stage) activations.
    pub bytes: &'a [u8],
    /// Where each row starts in `bytes`.
    pub row_offsets: &'a [u32],
    /// Where each step starts in a row, ascending.
    pub offsets: &'a [u32],
}

#[derive(Debug, Clone, Copy)]
pub(in crate::simd) struct Sizes {
    /// The most columns that are packed and multiplied together.
    pub strip: usize,
    /// A strip takes the room of a multiple of this many columns.
    pub lanes: usize,
    pub activation_bytes: usize,
    pub weight_bytes: usize,
    /// What staging adds to each activation.
    pub shift: i32,
}

impl Sizes {
    pub fn packed_bytes(&self, steps: usize, columns: usize) -> usize {
        steps * STEP * columns.next_multiple_of(self.lanes) * self.weight_bytes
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

    /// Sets a row of `sums`, which is a whole strip wide, for each of `rows`: to `starts` plus its products with the
    /// `columns` that are `packed`. `starts` is a whole strip too. Both are aligned to 64.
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
        for first in (0..columns).step_by(Self::PANEL) {
            let mut job = Job {
                dot: self.0,
                rows: *rows,
                panel: &packed[self.sizes().packed_bytes(rows.offsets.len(), first)..],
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
    rows: Rows<'a>,
    /// The later panels follow it.
    panel: &'a [u8],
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
        let Self { dot, rows, panel, starts, done, .. } = *self;
        let count = (rows.row_offsets.len() - done) / ROWS;
        if count == 0 {
            return;
        }
        self.done += count * ROWS;
        let sums = &mut *self.sums;
        dot.simd().vectorize(
            #[inline(always)]
            move || {
                for tile in 0..count {
                    let first = done + tile * ROWS;
                    let results = accumulate::<D, ROWS, VECTORS>(dot, &rows, first, panel, &starts[..VECTORS]);
                    let sums = &mut sums[4 * first..][..4 * (ROWS - 1) + VECTORS];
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

#[inline(always)]
fn accumulate<D: Dot, const ROWS: usize, const VECTORS: usize>(
    dot: D,
    rows: &Rows<'_>,
    first: usize,
    panel: &[u8],
    starts: &[Vector<D>],
) -> [[Vector<D>; VECTORS]; ROWS] {
    let s = dot.simd();
    let step_bytes = STEP * D::ACTIVATION_BYTES;
    let vector_bytes = Tiled::<D>::GROUP * D::Simd::LANES;
    // Rows of one length share one bounds check in the loop.
    let length = rows.offsets.last().map_or(0, |&last| last as usize + step_bytes);
    let row_offsets = &rows.row_offsets[first..][..ROWS];
    let mut activations = [&[][..]; ROWS];
    let mut sums = [[Vector::<D>::zeroed(); VECTORS]; ROWS];
    unroll!(for row in 0..ROWS {
        activations[row] = &rows.bytes[row_offsets[row] as usize..row_offsets[row] as usize + length];
        sums[row].copy_from_slice(starts);
    });
    for (&offset, packed) in rows.offsets.iter().zip(panel.chunks_exact(D::ACTIVATION_BYTES * VECTORS * vector_bytes)) {
        let step = offset as usize..offset as usize + step_bytes;
        if const { ROWS == 1 } {
            prefetch::next_window(s, packed, panel);
        } else if const { D::ACTIVATION_BYTES > 1 } {
            // A tile of byte products has no instruction to spare for this.
            for line in 0..packed.len().div_ceil(CACHE_LINE) {
                s.prefetch(packed.as_ptr().wrapping_add(PREFETCH_BYTES + line * CACHE_LINE).cast());
            }
        }
        unroll!(for part in 0..(D::ACTIVATION_BYTES) {
            let mut weights = [D::Weights::zeroed(); VECTORS];
            unroll!(for vector in 0..VECTORS {
                weights[vector] = dot.weights(&packed[(part * VECTORS + vector) * vector_bytes..][..vector_bytes]);
            });
            unroll!(for row in 0..ROWS {
                let four = s.splat(pod_read_unaligned(&activations[row][step.clone()][4 * part..][..4]));
                unroll!(for vector in 0..VECTORS {
                    sums[row][vector] = dot.dot(sums[row][vector], four, weights[vector]);
                });
            });
        });
    }
    sums
}
