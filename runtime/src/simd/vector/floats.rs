//! The vector operations on f32 beyond those of [`Simd`].

#![allow(unsafe_code)]

use std::ptr;

use bytemuck::{Zeroable, pod_read_unaligned};
use half::f16;

use crate::simd::vector::portable::Portable;
use crate::simd::vector::{Simd, quad};

/// Each operation gives the same bits on every instruction set, NaN payloads aside.
pub(in crate::simd) trait FloatSimd: Simd {
    fn broadcast(self, value: f32) -> Self::Floats;
    fn sub_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Rounds towards zero. The result must fit.
    fn truncate(self, a: Self::Floats) -> Self::Vector;
    /// `a * b + sum`, rounded once.
    fn fma(self, a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats;
    /// Clamps, and keeps a NaN.
    fn within(self, x: Self::Floats, low: Self::Floats, high: Self::Floats) -> Self::Floats;
    /// `then` where `a < b`, and elsewhere `otherwise`.
    fn if_less(self, a: Self::Floats, b: Self::Floats, then: Self::Floats, otherwise: Self::Floats) -> Self::Floats;
    /// `a` where it is greater than `b`, and elsewhere `b`. So a NaN in `a` is passed over.
    #[inline(always)]
    fn greater(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        self.if_less(b, a, a, b)
    }
    /// Exchanges each lane with the one that is `distance` away, which is a constant power of two under [`Simd::LANES`].
    fn exchange(self, x: Self::Floats, distance: usize) -> Self::Floats;
    /// Widens the float16 numbers in `bytes`, which has one for each lane.
    fn halves(self, bytes: &[u8]) -> Self::Floats;

    /// The first `count` lanes from memory, then zeros.
    ///
    /// # Safety
    /// `count` is at most [`Simd::LANES`], and so many floats can be read at `from`.
    #[inline(always)]
    unsafe fn read(self, from: *const f32, count: usize) -> Self::Floats {
        // SAFETY: the caller vouches for `from`, and `count` floats fit in a vector.
        unsafe {
            if count == Self::LANES {
                return from.cast::<Self::Floats>().read_unaligned();
            }
            let mut vector = Self::Floats::zeroed();
            copy_under_four(from, ptr::from_mut(&mut vector).cast(), count);
            vector
        }
    }

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    /// `count` is at most [`Simd::LANES`], and so many floats can be written at `to`.
    #[inline(always)]
    unsafe fn write(self, to: *mut f32, count: usize, vector: Self::Floats) {
        // SAFETY: the caller vouches for `to`, and a vector holds `count` floats.
        unsafe {
            if count == Self::LANES {
                to.cast::<Self::Floats>().write_unaligned(vector);
            } else {
                copy_under_four(ptr::from_ref(&vector).cast(), to, count);
            }
        }
    }
}

/// A part of a vector of four lanes; wider ones have masks. A call to `memcpy` would spill the registers.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy_under_four(from: *const f32, to: *mut f32, count: usize) {
    for lane in [0, 1, 2] {
        if lane < count {
            // SAFETY: the lane is among the `count`.
            unsafe { *to.add(lane) = *from.add(lane) };
        }
    }
}

/// [`FloatSimd::within`] for one value.
#[inline(always)]
pub(in crate::simd) fn within(x: f32, (low, high): (f32, f32)) -> f32 {
    let raised = if low > x { low } else { x };
    if high < raised { high } else { raised }
}

/// The lowest 16 bits are those of `whole`, a small whole number. The compiler would not vectorize a cast.
#[inline(always)]
pub(in crate::simd) fn low_bits(whole: f32) -> u32 {
    (whole + (3 << 22) as f32).to_bits()
}

impl FloatSimd for Portable {
    #[inline(always)]
    fn halves(self, bytes: &[u8]) -> [f32; 4] {
        pod_read_unaligned::<[f16; 4]>(bytes).map(f16::to_f32_const)
    }

    #[inline(always)]
    fn broadcast(self, value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn sub_floats(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        quad!(|lane| a[lane] - b[lane])
    }

    #[inline(always)]
    fn truncate(self, a: [f32; 4]) -> [i32; 4] {
        quad!(|lane| a[lane] as i32)
    }

    #[inline(always)]
    fn fma(self, a: [f32; 4], b: [f32; 4], sum: [f32; 4]) -> [f32; 4] {
        quad!(|lane| a[lane].mul_add(b[lane], sum[lane]))
    }

    #[inline(always)]
    fn exchange(self, x: [f32; 4], distance: usize) -> [f32; 4] {
        quad!(|lane| x[lane ^ distance])
    }

    #[inline(always)]
    fn if_less(self, a: [f32; 4], b: [f32; 4], then: [f32; 4], otherwise: [f32; 4]) -> [f32; 4] {
        quad!(|lane| if a[lane] < b[lane] { then[lane] } else { otherwise[lane] })
    }

    #[inline(always)]
    fn within(self, x: [f32; 4], low: [f32; 4], high: [f32; 4]) -> [f32; 4] {
        quad!(|lane| within(x[lane], (low[lane], high[lane])))
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::pod_read_unaligned;

    use super::FloatSimd;
    use crate::simd::vector::avx2::{self, Avx2};
    use crate::simd::vector::avx512::{self, Avx512};

    impl<E: avx512::Extension> FloatSimd for Avx512<E> {
        intrinsics! {
            fn halves(bytes: &[u8]) -> __m512 { _mm512_cvtph_ps(pod_read_unaligned(bytes)) }
            fn broadcast(value: f32) -> __m512 { _mm512_set1_ps(value) }
            fn sub_floats(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
            fn truncate(a: __m512) -> __m512i { _mm512_cvttps_epi32(a) }
            fn fma(a: __m512, b: __m512, sum: __m512) -> __m512 { _mm512_fmadd_ps(a, b, sum) }
            fn exchange(x: __m512, distance: usize) -> __m512 {
                let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
                _mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(distance as i32)), x)
            }
            fn if_less(a: __m512, b: __m512, then: __m512, otherwise: __m512) -> __m512 {
                _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), otherwise, then)
            }
            fn greater(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
            fn within(x: __m512, low: __m512, high: __m512) -> __m512 { _mm512_min_ps(high, _mm512_max_ps(low, x)) }
        }

        #[inline(always)]
        unsafe fn read(self, from: *const f32, count: usize) -> __m512 {
            // SAFETY: `self` proves the instruction, which touches only the `count` floats of its mask.
            unsafe { _mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, from) }
        }

        #[inline(always)]
        unsafe fn write(self, to: *mut f32, count: usize, vector: __m512) {
            // SAFETY: as in `read`.
            unsafe { _mm512_mask_storeu_ps(to, ((1u32 << count) - 1) as u16, vector) }
        }
    }

    impl<E: avx2::Extension> Avx2<E> {
        intrinsics! {
            fn first_lanes(count: usize) -> __m256i {
                _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
            }
        }
    }

    impl<E: avx2::Extension> FloatSimd for Avx2<E> {
        intrinsics! {
            fn halves(bytes: &[u8]) -> __m256 { _mm256_cvtph_ps(pod_read_unaligned(bytes)) }
            fn broadcast(value: f32) -> __m256 { _mm256_set1_ps(value) }
            fn sub_floats(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
            fn truncate(a: __m256) -> __m256i { _mm256_cvttps_epi32(a) }
            fn fma(a: __m256, b: __m256, sum: __m256) -> __m256 { _mm256_fmadd_ps(a, b, sum) }
            fn exchange(x: __m256, distance: usize) -> __m256 {
                let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
                _mm256_permutevar8x32_ps(x, _mm256_xor_si256(lanes, _mm256_set1_epi32(distance as i32)))
            }
            fn if_less(a: __m256, b: __m256, then: __m256, otherwise: __m256) -> __m256 {
                _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b))
            }
            fn greater(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
            fn within(x: __m256, low: __m256, high: __m256) -> __m256 { _mm256_min_ps(high, _mm256_max_ps(low, x)) }
        }

        #[inline(always)]
        unsafe fn read(self, from: *const f32, count: usize) -> __m256 {
            // SAFETY: `self` proves the instructions, and each touches only `count` floats.
            unsafe {
                if count == 8 { _mm256_loadu_ps(from) } else { _mm256_maskload_ps(from, self.first_lanes(count)) }
            }
        }

        #[inline(always)]
        unsafe fn write(self, to: *mut f32, count: usize, vector: __m256) {
            // SAFETY: as in `read`.
            unsafe {
                if count == 8 {
                    _mm256_storeu_ps(to, vector);
                } else {
                    _mm256_maskstore_ps(to, self.first_lanes(count), vector);
                }
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use bytemuck::pod_read_unaligned;

    use super::FloatSimd;
    use crate::simd::vector::neon::Neon;

    impl<const DOT: bool> FloatSimd for Neon<DOT> {
        intrinsics! {
            fn halves(bytes: &[u8]) -> float32x4_t {
                // The intrinsic takes a type of float that is not stable.
                let halves: uint16x4_t = pod_read_unaligned(bytes);
                let floats;
                std::arch::asm!(
                    "fcvtl {0:v}.4s, {1:v}.4h",
                    lateout(vreg) floats, in(vreg) halves,
                    options(pure, nomem, nostack, preserves_flags),
                );
                floats
            }
            fn broadcast(value: f32) -> float32x4_t { vdupq_n_f32(value) }
            fn sub_floats(a: float32x4_t, b: float32x4_t) -> float32x4_t { vsubq_f32(a, b) }
            fn truncate(a: float32x4_t) -> int32x4_t { vcvtq_s32_f32(a) }
            fn fma(a: float32x4_t, b: float32x4_t, sum: float32x4_t) -> float32x4_t { vfmaq_f32(sum, a, b) }
            fn exchange(x: float32x4_t, distance: usize) -> float32x4_t {
                if distance == 1 { vrev64q_f32(x) } else { vextq_f32::<2>(x, x) }
            }
            fn if_less(a: float32x4_t, b: float32x4_t, then: float32x4_t, otherwise: float32x4_t) -> float32x4_t {
                vbslq_f32(vcltq_f32(a, b), then, otherwise)
            }
            fn within(x: float32x4_t, low: float32x4_t, high: float32x4_t) -> float32x4_t {
                // `fmax` would turn -0 into 0, unlike the others.
                let raised = vbslq_f32(vcgtq_f32(low, x), low, x);
                vbslq_f32(vcltq_f32(high, raised), high, raised)
            }
        }
    }
}
