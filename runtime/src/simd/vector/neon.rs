//! The vector operations on aarch64 NEON, with or without the dot product extension.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::{cast, pod_read_unaligned};

use super::{Quad, SATURATING, Simd};
use crate::isa::{Isa, IsaKind};

#[derive(Clone, Copy)]
pub(in crate::simd) struct Neon<const DOT: bool>(());

impl Neon<false> {
    /// Every aarch64 CPU has it.
    pub const BASE: Self = Self(());
}

impl Neon<true> {
    pub fn with_dot(isa: Isa) -> Self {
        assert!(matches!(isa.kind(), IsaKind::Neon | IsaKind::NeonI8mm));
        Self(())
    }
}

impl<const DOT: bool> Neon<DOT> {
    intrinsics! {
        fn entries(table: &[uint8x16x4_t; 4], index: uint8x16_t) -> uint8x16_t {
            // Each look-up reads 64 entries, and leaves the bytes whose index lies beyond them.
            let mut found = vqtbl4q_u8(table[0], index);
            for quarter in 1..4 {
                found = vqtbx4q_u8(found, table[usize::from(quarter)], vsubq_u8(index, vdupq_n_u8(64 * quarter)));
            }
            found
        }
    }
}

/// The intrinsic for `sdot` is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn signed_dot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction reads and writes only the registers named, and the function requires its feature.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl<const DOT: bool> Simd for Neon<DOT> {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const HAS_DOT: bool = DOT;
    const UNSIGNED: bool = false;

    type Vector = int32x4_t;
    type Floats = float32x4_t;
    type Doubles = [float64x2_t; 2];
    type Weights = int32x4_t;

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn compiled<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        #[inline(never)]
        fn plain<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        if const { !DOT } {
            return plain(code);
        }
        // SAFETY: `self` proves that the CPU has this feature.
        unsafe { compiled(code) }
    }

    #[inline(always)]
    fn weights(self, bytes: int32x4_t) -> int32x4_t {
        bytes
    }

    #[inline(always)]
    fn unspread(self, bytes: int32x4_t) -> int32x4_t {
        bytes
    }

    fn look_up(self, table: &[u8; 256], bytes: &mut [u8]) {
        let table = pod_read_unaligned(table);
        for chunk in bytes.chunks_mut(Self::BYTES) {
            self.store(chunk, cast(self.entries(&table, cast(self.load(chunk)))));
        }
    }

    intrinsics! {
        fn splat(value: i32) -> int32x4_t { vdupq_n_s32(value) }
        fn and(a: int32x4_t, b: int32x4_t) -> int32x4_t { vandq_s32(a, b) }
        fn xor(a: int32x4_t, b: int32x4_t) -> int32x4_t { veorq_s32(a, b) }
        fn add(a: int32x4_t, b: int32x4_t) -> int32x4_t { vaddq_s32(a, b) }
        fn sub(a: int32x4_t, b: int32x4_t) -> int32x4_t { vsubq_s32(a, b) }
        fn mul(a: int32x4_t, b: int32x4_t) -> int32x4_t { vmulq_s32(a, b) }
        fn sum(a: int32x4_t) -> i32 { vaddvq_s32(a) }
        fn shift_left(a: int32x4_t, bits: int32x4_t) -> int32x4_t { vshlq_s32(a, bits) }
        fn shift_right(a: int32x4_t, bits: int32x4_t) -> int32x4_t { vshlq_s32(a, vnegq_s32(bits)) }
        fn shift_right_rounding(a: int32x4_t, bits: int32x4_t, _half: int32x4_t) -> int32x4_t {
            // `srshl` rounds halves up, so a negative number loses one first, unless nothing is shifted.
            let left = vnegq_s32(bits);
            vrshlq_s32(vqaddq_s32(a, vshrq_n_s32::<31>(vandq_s32(a, left))), left)
        }
        fn mul_high(a: int32x4_t, b: int32x4_t) -> int32x4_t { vqrdmulhq_s32(a, b) }
        fn mul_upper(a: int32x4_t, b: int32x4_t) -> int32x4_t { vshrq_n_s32::<1>(vqrdmulhq_s32(a, b)) }

        fn to_floats(a: int32x4_t) -> float32x4_t { vcvtq_f32_s32(a) }
        fn add_floats(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn mul_floats(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn div_floats(a: float32x4_t, b: float32x4_t) -> float32x4_t { vdivq_f32(a, b) }
        fn round_even(a: float32x4_t) -> int32x4_t { vcvtnq_s32_f32(a) }
        fn round_away(a: float32x4_t) -> int32x4_t {
            vcvtaq_s32_f32(vminq_f32(vmaxq_f32(a, vdupq_n_f32(-SATURATING)), vdupq_n_f32(SATURATING)))
        }
        fn mul_doubles(a: int32x4_t, b: [float64x2_t; 2]) -> int32x4_t {
            let low = vcvtaq_s64_f64(vmulq_f64(vcvtq_f64_s64(vmovl_s32(vget_low_s32(a))), b[0]));
            vmovn_high_s64(vmovn_s64(low), vcvtaq_s64_f64(vmulq_f64(vcvtq_f64_s64(vmovl_high_s32(a)), b[1])))
        }

        fn max_bytes(a: int32x4_t, b: int32x4_t) -> int32x4_t { cast(vmaxq_s8(cast(a), cast(b))) }
        fn min_bytes(a: int32x4_t, b: int32x4_t) -> int32x4_t { cast(vminq_s8(cast(a), cast(b))) }
        fn interleave(rows: Quad<Self>) -> Quad<Self> {
            let [a, b, c, d]: [int8x16_t; 4] = cast(rows);
            let upper = vzipq_s8(a, b);
            let lower = vzipq_s8(c, d);
            cast([vzipq_s16(cast(upper.0), cast(lower.0)), vzipq_s16(cast(upper.1), cast(lower.1))])
        }
        fn widen(bytes: int32x4_t, zero_point: i32) -> Quad<Self> {
            let bytes = cast(bytes);
            let zero_point = vdupq_n_s8(zero_point as i8);
            let low = vsubl_s8(vget_low_s8(bytes), vget_low_s8(zero_point));
            let high = vsubl_high_s8(bytes, zero_point);
            [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)]
        }
        fn saturate(quad: Quad<Self>, zero_point: int32x4_t) -> int32x4_t {
            let low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(quad[0]), quad[1]), cast(zero_point));
            let high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(quad[2]), quad[3]), cast(zero_point));
            cast(vqmovn_high_s16(vqmovn_s16(low), high))
        }

        fn dot(sums: int32x4_t, activations: int32x4_t, weights: int32x4_t) -> int32x4_t {
            if const { DOT } {
                return signed_dot(sums, activations, weights);
            }
            // Two products of -128 would overflow 16 bits, so each pair is widened as it is added.
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(cast(activations)), vget_low_s8(cast(weights))));
            let high = vpaddlq_s16(vmull_high_s8(cast(activations), cast(weights)));
            vaddq_s32(sums, vpaddq_s32(low, high))
        }
    }
}
