//! The vector operations on 256 bits, with or without VNNI.

use std::arch::x86_64::*;

use bytemuck::{Pod, cast};

use super::{Quad, SATURATING, Simd, UNDER_HALF, quad, row_differences};
use crate::isa::{Isa, IsaKind};

/// The shuffle that copies each odd 32-bit lane over the even one before it.
pub(super) const ODD_LANES: i32 = 0b11_11_01_01;

/// The operations that 256-bit vectors do differently when the CPU has a dot product.
///
/// # Safety
/// A value must exist only on a CPU that has AVX2, FMA and F16C.
pub(in crate::simd) unsafe trait Extension: Copy + Send + Sync + 'static {
    const HAS_DOT: bool;

    type Weights: Pod + Send + Sync;

    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R;
    fn weights(self, bytes: __m256i) -> Self::Weights;
    fn dot(self, sums: __m256i, activations: __m256i, weights: Self::Weights) -> __m256i;

    #[inline(always)]
    fn dot_first(self, sums: __m256i, activations: __m256i, weights: Self::Weights) -> __m256i {
        self.dot(sums, activations, weights)
    }
}

#[derive(Clone, Copy)]
pub(in crate::simd) struct Avx2<E = Plain>(E);

/// AVX2 and nothing later.
#[derive(Clone, Copy)]
pub(in crate::simd) struct Plain(());

/// The dot product of CPUs that lack AVX-512.
#[derive(Clone, Copy)]
pub(in crate::simd) struct AvxVnni(());

impl Avx2 {
    pub fn new(isa: Isa) -> Self {
        assert_ne!(isa.kind(), IsaKind::Portable);
        Self(Plain(()))
    }
}

impl Avx2<AvxVnni> {
    pub fn with_vnni(isa: Isa) -> Self {
        assert_eq!(isa.kind(), IsaKind::AvxVnni);
        Self(AvxVnni(()))
    }
}

// SAFETY: only `Avx2::with_vnni` makes a value, from an `Isa` that was detected.
unsafe impl Extension for AvxVnni {
    const HAS_DOT: bool = true;

    type Weights = __m256i;

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn compiled<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { compiled(code) }
    }

    #[inline(always)]
    fn weights(self, bytes: __m256i) -> __m256i {
        bytes
    }

    intrinsics! {
        fn dot(sums: __m256i, activations: __m256i, weights: __m256i) -> __m256i {
            _mm256_dpbusd_avx_epi32(sums, activations, weights)
        }
    }
}

// SAFETY: a value comes from an `Isa` that was detected, and each of x86's includes these features.
unsafe impl Extension for Plain {
    const HAS_DOT: bool = false;

    /// The even and the odd bytes as 16-bit numbers: `vpmaddubsw` would saturate, so `vpmaddwd` does the work.
    type Weights = [__m256i; 2];

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn compiled<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { compiled(code) }
    }

    intrinsics! {
        fn weights(bytes: __m256i) -> [__m256i; 2] {
            [_mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(bytes)), _mm256_srai_epi16::<8>(bytes)]
        }
        fn dot(sums: __m256i, activations: __m256i, weights: [__m256i; 2]) -> __m256i {
            let even = _mm256_madd_epi16(_mm256_and_si256(activations, _mm256_set1_epi16(0xff)), weights[0]);
            let odd = _mm256_madd_epi16(_mm256_srli_epi16::<8>(activations), weights[1]);
            _mm256_add_epi32(sums, _mm256_add_epi32(even, odd))
        }
        fn dot_first(sums: __m256i, activations: __m256i, weights: [__m256i; 2]) -> __m256i {
            _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_and_si256(activations, _mm256_set1_epi16(0xff)), weights[0]))
        }
    }
}

impl<E: Extension> Avx2<E> {
    intrinsics! {
        fn round_doubles(a: __m256d) -> __m128i {
            let half = _mm256_or_pd(_mm256_and_pd(a, _mm256_set1_pd(-0.0)), _mm256_set1_pd(UNDER_HALF.1));
            _mm256_cvttpd_epi32(_mm256_add_pd(a, half))
        }

        fn entries(differences: &[[[u8; 16]; 8]; 2], bytes: __m256i) -> __m256i {
            let mut found = [_mm256_setzero_si256(); 2];
            let mut index = _mm256_and_si256(bytes, _mm256_set1_epi8(i8::MAX));
            for (low, high) in differences[0].iter().zip(&differences[1]) {
                for (half, row) in [low, high].into_iter().enumerate() {
                    let row = _mm256_broadcastsi128_si256(cast(*row));
                    found[half] = _mm256_xor_si256(found[half], _mm256_shuffle_epi8(row, index));
                }
                index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
            }
            _mm256_blendv_epi8(found[0], found[1], bytes)
        }
    }
}

impl<E: Extension> Simd for Avx2<E> {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const HAS_DOT: bool = E::HAS_DOT;
    const UNSIGNED: bool = true;

    type Vector = __m256i;
    type Floats = __m256;
    type Doubles = [__m256d; 2];
    type Weights = E::Weights;

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        self.0.vectorize(code)
    }

    #[inline(always)]
    fn weights(self, bytes: __m256i) -> E::Weights {
        self.0.weights(bytes)
    }

    #[inline(always)]
    fn dot(self, sums: __m256i, activations: __m256i, weights: E::Weights) -> __m256i {
        self.0.dot(sums, activations, weights)
    }

    #[inline(always)]
    fn dot_first(self, sums: __m256i, activations: __m256i, weights: E::Weights) -> __m256i {
        self.0.dot_first(sums, activations, weights)
    }

    #[inline(always)]
    fn sum(self, a: __m256i) -> i32 {
        cast::<_, [i32; 8]>(a).into_iter().fold(0, i32::wrapping_add)
    }

    #[inline(always)]
    fn mul_doubles(self, a: __m256i, b: [__m256d; 2]) -> __m256i {
        let halves: [__m128i; 2] = cast(a);
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let low = self.round_doubles(_mm256_mul_pd(_mm256_cvtepi32_pd(halves[0]), b[0]));
            _mm256_set_m128i(self.round_doubles(_mm256_mul_pd(_mm256_cvtepi32_pd(halves[1]), b[1])), low)
        }
    }

    fn look_up(self, table: &[u8; 256], bytes: &mut [u8]) {
        self.vectorize(
            #[inline(always)]
            || {
                let differences = row_differences(table);
                for chunk in bytes.chunks_mut(Self::BYTES) {
                    self.store(chunk, self.entries(&differences, self.load(chunk)));
                }
            },
        );
    }

    intrinsics! {
        fn splat(value: i32) -> __m256i { _mm256_set1_epi32(value) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn add(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn sub(a: __m256i, b: __m256i) -> __m256i { _mm256_sub_epi32(a, b) }
        fn mul(a: __m256i, b: __m256i) -> __m256i { _mm256_mullo_epi32(a, b) }
        fn shift_left(a: __m256i, bits: __m256i) -> __m256i { _mm256_sllv_epi32(a, bits) }
        fn shift_right(a: __m256i, bits: __m256i) -> __m256i { _mm256_srav_epi32(a, bits) }
        fn shift_right_rounding(a: __m256i, bits: __m256i, half: __m256i) -> __m256i {
            _mm256_sign_epi32(_mm256_srlv_epi32(_mm256_add_epi32(_mm256_abs_epi32(a), half), bits), a)
        }
        fn mul_high(a: __m256i, b: __m256i) -> __m256i {
            let half = _mm256_set1_epi64x(1 << 30);
            let even = _mm256_add_epi64(_mm256_mul_epi32(a, b), half);
            let odd = _mm256_add_epi64(_mm256_mul_epi32(_mm256_srli_epi64::<32>(a), _mm256_srli_epi64::<32>(b)), half);
            _mm256_blend_epi32::<0xaa>(_mm256_srli_epi64::<31>(even), _mm256_add_epi64(odd, odd))
        }
        fn mul_upper(a: __m256i, b: __m256i) -> __m256i {
            let half = _mm256_set1_epi64x(1 << 30);
            let even = _mm256_add_epi64(_mm256_mul_epi32(a, b), half);
            let odd = _mm256_mul_epi32(_mm256_shuffle_epi32::<ODD_LANES>(a), _mm256_shuffle_epi32::<ODD_LANES>(b));
            _mm256_blend_epi32::<0xaa>(_mm256_shuffle_epi32::<ODD_LANES>(even), _mm256_add_epi64(odd, half))
        }

        fn to_floats(a: __m256i) -> __m256 { _mm256_cvtepi32_ps(a) }
        fn add_floats(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn mul_floats(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div_floats(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn round_even(a: __m256) -> __m256i { _mm256_cvtps_epi32(a) }
        fn round_away(a: __m256) -> __m256i {
            let number = _mm256_and_ps(a, _mm256_cmp_ps::<_CMP_ORD_Q>(a, a));
            let a = _mm256_min_ps(_mm256_max_ps(number, _mm256_set1_ps(-SATURATING)), _mm256_set1_ps(SATURATING));
            let half = _mm256_or_ps(_mm256_and_ps(a, _mm256_set1_ps(-0.0)), _mm256_set1_ps(UNDER_HALF.0));
            _mm256_cvttps_epi32(_mm256_add_ps(a, half))
        }

        fn max_bytes(a: __m256i, b: __m256i) -> __m256i { _mm256_max_epi8(a, b) }
        fn min_bytes(a: __m256i, b: __m256i) -> __m256i { _mm256_min_epi8(a, b) }
        fn interleave(rows: Quad<Self>) -> Quad<Self> {
            let [a, b, c, d] = rows;
            let low = [_mm256_unpacklo_epi8(a, b), _mm256_unpacklo_epi8(c, d)];
            let high = [_mm256_unpackhi_epi8(a, b), _mm256_unpackhi_epi8(c, d)];
            [
                _mm256_unpacklo_epi16(low[0], low[1]),
                _mm256_unpackhi_epi16(low[0], low[1]),
                _mm256_unpacklo_epi16(high[0], high[1]),
                _mm256_unpackhi_epi16(high[0], high[1]),
            ]
        }
        fn widen(bytes: __m256i, zero_point: i32) -> Quad<Self> {
            let unsigned = _mm256_xor_si256(bytes, _mm256_set1_epi8(i8::MIN));
            quad!(|part| {
                // Each lane takes one byte, and zeros from the three indices that have their top bit set.
                let first = _mm256_set1_epi32(!0xff | (4 * part as i32));
                let places = _mm256_add_epi32(first, _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3));
                _mm256_sub_epi32(_mm256_shuffle_epi8(unsigned, places), _mm256_set1_epi32(zero_point + 128))
            })
        }
        fn saturate(quad: Quad<Self>, zero_point: __m256i) -> __m256i {
            let low = _mm256_adds_epi16(_mm256_packs_epi32(quad[0], quad[1]), zero_point);
            _mm256_packs_epi16(low, _mm256_adds_epi16(_mm256_packs_epi32(quad[2], quad[3]), zero_point))
        }
        fn unspread(bytes: __m256i) -> __m256i {
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        }
    }
}
