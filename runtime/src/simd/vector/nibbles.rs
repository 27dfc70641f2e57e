//! The vector operations on 4-bit weights.

use super::floats::FloatSimd;
use super::portable::Portable;

const LOW_NIBBLES: i32 = 0x0f0f_0f0f;

pub(in crate::simd) trait NibbleSimd: FloatSimd {
    /// The low and the high nibble of each byte, from 0 to 15.
    #[inline(always)]
    fn nibbles(self, bytes: Self::Vector) -> [Self::Vector; 2] {
        let mask = self.splat(LOW_NIBBLES);
        [self.and(bytes, mask), self.and(self.shift_right(bytes, self.splat(4)), mask)]
    }

    /// Adds the products of `nibbles` and signed `bytes` to sums that start as zeros, and hold up to eight calls.
    #[inline(always)]
    fn nibble_dot(self, partial: Self::Vector, nibbles: Self::Vector, bytes: Self::Vector) -> Self::Vector {
        self.dot(partial, nibbles, self.weights(bytes))
    }

    /// Such sums as 32-bit lanes.
    #[inline(always)]
    fn nibble_sums(self, partial: Self::Vector) -> Self::Vector {
        partial
    }
}

impl NibbleSimd for Portable {}

/// Without a dot product, the partial sums have 16 bits: 8 calls of 2 products of 15 and 128 fit.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::NibbleSimd;
    use crate::simd::vector::avx2::{Avx2, AvxVnni};
    use crate::simd::vector::avx512::{Avx512, Vnni};

    impl NibbleSimd for Avx512<Vnni> {}

    impl NibbleSimd for Avx2<AvxVnni> {}

    impl NibbleSimd for Avx512 {
        intrinsics! {
            fn nibble_dot(partial: __m512i, nibbles: __m512i, bytes: __m512i) -> __m512i {
                _mm512_add_epi16(partial, _mm512_maddubs_epi16(nibbles, bytes))
            }
            fn nibble_sums(partial: __m512i) -> __m512i { _mm512_madd_epi16(partial, _mm512_set1_epi16(1)) }
        }
    }

    impl NibbleSimd for Avx2 {
        intrinsics! {
            fn nibble_dot(partial: __m256i, nibbles: __m256i, bytes: __m256i) -> __m256i {
                _mm256_add_epi16(partial, _mm256_maddubs_epi16(nibbles, bytes))
            }
            fn nibble_sums(partial: __m256i) -> __m256i { _mm256_madd_epi16(partial, _mm256_set1_epi16(1)) }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use super::{LOW_NIBBLES, NibbleSimd};
    use crate::simd::vector::neon::Neon;

    impl<const DOT: bool> NibbleSimd for Neon<DOT> {
        intrinsics! {
            fn nibbles(bytes: int32x4_t) -> [int32x4_t; 2] {
                let high = vreinterpretq_s32_u8(vshrq_n_u8::<4>(vreinterpretq_u8_s32(bytes)));
                [vandq_s32(bytes, vdupq_n_s32(LOW_NIBBLES)), high]
            }
        }
    }
}
