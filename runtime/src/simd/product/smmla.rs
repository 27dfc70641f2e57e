//! The micro-kernel on NEON's `smmla`, which multiplies eight activations of two rows by eight weights of two columns.

#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::{Zeroable, cast, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::matrix::Matrix;
use super::micro::{MicroKernel, ROW_STEP, Sizes};
use super::rows::Rows;
use crate::isa::{Isa, IsaKind};
use crate::simd::vector::unroll;

const STEP: usize = 8;
const LANES: usize = 4;

/// A value is the proof that the CPU has the instruction.
pub(super) struct Smmla(());

impl Smmla {
    pub fn new(isa: Isa) -> Self {
        assert_eq!(isa.kind(), IsaKind::NeonI8mm);
        Self(())
    }
}

impl MicroKernel for Smmla {
    fn sizes(&self) -> Sizes {
        Sizes { strip: 4 * LANES, lanes: LANES, step: STEP, activation_bytes: 1, weight_bytes: 1, shift: 0 }
    }

    fn stage(&self, activations: &[u8], staged: &mut [u8]) {
        staged[..activations.len()].copy_from_slice(activations);
    }

    fn pad(&self, activation: i8, staged: &mut [u8]) {
        staged.fill(activation as u8);
    }

    fn pack(&self, weights: &Matrix<'_>, packed: &mut [u8]) {
        let steps = weights.depth / weights.run * weights.run.div_ceil(STEP);
        let packed = &mut packed[..self.sizes().packed_bytes(steps, weights.columns)];
        weights.interleave::<STEP>(weights.columns.next_multiple_of(LANES), STEP, packed);
    }

    fn multiply(&self, rows: &Rows<'_>, packed: &[u8], columns: usize, starts: &[i32], sums: &mut [i32]) {
        let sweep = match columns.div_ceil(LANES) {
            1 => sweep::<1>,
            2 => sweep::<2>,
            3 => sweep::<3>,
            _ => sweep::<4>,
        };
        let packed = &packed[..self.sizes().packed_bytes(rows.steps().len(), columns)];
        // SAFETY: `self` proves the feature.
        unsafe { sweep(rows, packed, cast_slice(starts), cast_slice_mut(sums)) }
    }
}

/// The intrinsic is not stable. The sums are those of the first row with both columns, and then those of the second.
#[inline]
#[target_feature(enable = "neon,i8mm")]
fn smmla(mut sums: int32x4_t, rows: int8x16_t, columns: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction reads and writes only the registers named, and the function requires its feature.
    unsafe {
        asm!(
            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) rows, in(vreg) columns,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Multiplies by a strip that is `VECTORS` wide. The rows of `sums` are four vectors apart.
#[target_feature(enable = "neon,i8mm")]
fn sweep<const VECTORS: usize>(rows: &Rows<'_>, packed: &[u8], starts: &[int32x4_t], sums: &mut [int32x4_t]) {
    let whole = rows.len() / ROW_STEP * ROW_STEP;
    for top in (0..whole).step_by(ROW_STEP) {
        tile::<{ ROW_STEP / 2 }, VECTORS>(rows, top, packed, starts, sums);
    }
    for top in (whole..rows.len()).step_by(2) {
        tile::<1, VECTORS>(rows, top, packed, starts, sums);
    }
}

/// `PAIRS` of rows from `top` on. A last row that is alone is paired with itself.
#[inline]
#[target_feature(enable = "neon,i8mm")]
fn tile<const PAIRS: usize, const VECTORS: usize>(
    rows: &Rows<'_>,
    top: usize,
    packed: &[u8],
    starts: &[int32x4_t],
    sums: &mut [int32x4_t],
) {
    let mut pairs = [[0; 2]; PAIRS];
    let mut pointers = [[std::ptr::null(); 2]; PAIRS];
    unroll!(for pair in 0..PAIRS {
        pairs[pair] = [top + 2 * pair, (top + 2 * pair + 1).min(rows.len() - 1)];
        pointers[pair] = pairs[pair].map(|row| rows.pointers::<1>(row, STEP)[0]);
    });
    // For each vector of columns, the sums of its first two and of its last two.
    let mut squares = [[[int32x4_t::zeroed(); 2]; VECTORS]; PAIRS];
    for (&step, line) in rows.steps().iter().zip(packed.chunks_exact(VECTORS * LANES * STEP)) {
        let mut activations = [int8x16_t::zeroed(); PAIRS];
        unroll!(for pair in 0..PAIRS {
            let [upper, lower] = pointers[pair];
            // SAFETY: `Rows::pointers` vouches for eight bytes at each step.
            activations[pair] = unsafe {
                vcombine_s8(vld1_s8(upper.add(step as usize).cast()), vld1_s8(lower.add(step as usize).cast()))
            };
        });
        unroll!(for vector in 0..VECTORS {
            unroll!(for half in 0..2 {
                let weights = pod_read_unaligned(&line[(2 * vector + half) * 2 * STEP..][..2 * STEP]);
                unroll!(for pair in 0..PAIRS {
                    squares[pair][vector][half] = smmla(squares[pair][vector][half], activations[pair], weights);
                });
            });
        });
    }
    unroll!(for pair in 0..PAIRS {
        let [upper, lower] = pairs[pair];
        unroll!(for vector in 0..VECTORS {
            let [left, right]: [int64x2_t; 2] = cast(squares[pair][vector]);
            sums[4 * upper + vector] = vaddq_s32(starts[vector], cast(vzip1q_s64(left, right)));
            sums[4 * lower + vector] = vaddq_s32(starts[vector], cast(vzip2q_s64(left, right)));
        });
    });
}
