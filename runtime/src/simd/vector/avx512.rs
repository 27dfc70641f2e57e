//! The vector operations on 512 bits, with or without VNNI.

use std::arch::x86_64::*;

use bytemuck::{Pod, cast, pod_read_unaligned};

use super::avx2::ODD_LANES;
use super::{Quad, SATURATING, Simd, UNDER_HALF, compiled, quad, row_differences};
use crate::isa::{Isa, IsaKind};

/// The operations that 512-bit vectors do differently when the CPU has a dot product.
///
/// # Safety
/// A value must exist only on a CPU that has all of [`IsaKind::Avx512`].
pub(in crate::simd) unsafe trait Extension: Copy + Send + Sync + 'static {
    const HAS_DOT: bool;

    type Weights: Pod + Send + Sync;

    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R;
    fn weights(self, bytes: __m512i) -> Self::Weights;
    fn dot(self, sums: __m512i, activations: __m512i, weights: Self::Weights) -> __m512i;

    #[inline(always)]
    fn dot_first(self, sums: __m512i, activations: __m512i, weights: Self::Weights) -> __m512i {
        self.dot(sums, activations, weights)
    }
}

#[derive(Clone, Copy)]
pub(in crate::simd) struct Avx512<E = Plain>(E);

/// As on Skylake.
#[derive(Clone, Copy)]
pub(in crate::simd) struct Plain(());

/// With `vpdpbusd`.
#[derive(Clone, Copy)]
pub(in crate::simd) struct Vnni(());

impl Avx512 {
    pub fn new(isa: Isa) -> Self {
        assert!(matches!(isa.kind(), IsaKind::Avx512 | IsaKind::Avx512Vnni | IsaKind::Amx));
        Self(Plain(()))
    }
}

impl Avx512<Vnni> {
    pub fn with_vnni(isa: Isa) -> Self {
        assert!(matches!(isa.kind(), IsaKind::Avx512Vnni | IsaKind::Amx));
        Self(Vnni(()))
    }
}

impl<E: Extension> Avx512<E> {
    #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vbmi")]
    fn permute(self, table: &[u8; 256], bytes: &mut [u8]) {
        let [a, b, c, d]: [__m512i; 4] = pod_read_unaligned(table);
        let entries = |index| {
            let low = _mm512_permutex2var_epi8(a, index, b);
            let high = _mm512_permutex2var_epi8(c, index, d);
            _mm512_mask_blend_epi8(_mm512_movepi8_mask(index), low, high)
        };
        let (chunks, rest) = bytes.as_chunks_mut::<64>();
        for chunk in chunks {
            *chunk = cast(entries(cast(*chunk)));
        }
        if !rest.is_empty() {
            self.store(rest, entries(self.load(rest)));
        }
    }

    intrinsics! {
        fn round_doubles(a: __m512d) -> __m256i {
            let half = _mm512_or_pd(_mm512_and_pd(a, _mm512_set1_pd(-0.0)), _mm512_set1_pd(UNDER_HALF.1));
            _mm512_cvttpd_epi32(_mm512_add_pd(a, half))
        }

        fn entries(differences: &[[[u8; 16]; 8]; 2], bytes: __m512i) -> __m512i {
            let mut found = [_mm512_setzero_si512(); 2];
            let mut index = _mm512_and_si512(bytes, _mm512_set1_epi8(i8::MAX));
            for (low, high) in differences[0].iter().zip(&differences[1]) {
                for (half, row) in [low, high].into_iter().enumerate() {
                    let row = _mm512_broadcast_i32x4(cast(*row));
                    found[half] = _mm512_xor_si512(found[half], _mm512_shuffle_epi8(row, index));
                }
                index = _mm512_sub_epi8(index, _mm512_set1_epi8(16));
            }
            _mm512_mask_blend_epi8(_mm512_movepi8_mask(bytes), found[0], found[1])
        }
    }
}

/// Selects the first `count` bytes of a vector, which has more.
#[inline(always)]
fn first_bytes(count: usize) -> __mmask64 {
    (1 << (count % 64)) - 1
}

// SAFETY: only `Avx512::new` makes a value, from an `Isa` that was detected.
unsafe impl Extension for Plain {
    const HAS_DOT: bool = false;

    /// The even and the odd bytes, as AVX2 has them.
    type Weights = [__m512i; 2];

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        fn compiled<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { compiled(code) }
    }

    intrinsics! {
        fn weights(bytes: __m512i) -> [__m512i; 2] {
            [_mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(bytes)), _mm512_srai_epi16::<8>(bytes)]
        }
        fn dot(sums: __m512i, activations: __m512i, weights: [__m512i; 2]) -> __m512i {
            let even = _mm512_madd_epi16(_mm512_and_si512(activations, _mm512_set1_epi16(0xff)), weights[0]);
            let odd = _mm512_madd_epi16(_mm512_srli_epi16::<8>(activations), weights[1]);
            _mm512_add_epi32(sums, _mm512_add_epi32(even, odd))
        }
        fn dot_first(sums: __m512i, activations: __m512i, weights: [__m512i; 2]) -> __m512i {
            _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_and_si512(activations, _mm512_set1_epi16(0xff)), weights[0]))
        }
    }
}

// SAFETY: only `Avx512::with_vnni` makes a value, from an `Isa` that was detected.
unsafe impl Extension for Vnni {
    const HAS_DOT: bool = true;

    type Weights = __m512i;

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn compiled<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { compiled(code) }
    }

    #[inline(always)]
    fn weights(self, bytes: __m512i) -> __m512i {
        bytes
    }

    intrinsics! {
        fn dot(sums: __m512i, activations: __m512i, weights: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(sums, activations, weights)
        }
    }
}

impl<E: Extension> Simd for Avx512<E> {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const HAS_DOT: bool = E::HAS_DOT;
    const UNSIGNED: bool = true;

    type Vector = __m512i;
    type Floats = __m512;
    type Doubles = [__m512d; 2];
    type Weights = E::Weights;

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        self.0.vectorize(code)
    }

    #[inline(always)]
    fn load_short(self, bytes: &[u8]) -> __m512i {
        // SAFETY: `self` proves AVX-512 BW, and the mask keeps the access within the slice.
        unsafe { _mm512_maskz_loadu_epi8(first_bytes(bytes.len()), bytes.as_ptr().cast()) }
    }

    #[inline(always)]
    fn store_short(self, bytes: &mut [u8], vector: __m512i) {
        // SAFETY: `self` proves AVX-512 BW, and the mask keeps the access within the slice.
        unsafe { _mm512_mask_storeu_epi8(bytes.as_mut_ptr().cast(), first_bytes(bytes.len()), vector) }
    }

    #[inline(always)]
    fn weights(self, bytes: __m512i) -> E::Weights {
        self.0.weights(bytes)
    }

    #[inline(always)]
    fn dot(self, sums: __m512i, activations: __m512i, weights: E::Weights) -> __m512i {
        self.0.dot(sums, activations, weights)
    }

    #[inline(always)]
    fn dot_first(self, sums: __m512i, activations: __m512i, weights: E::Weights) -> __m512i {
        self.0.dot_first(sums, activations, weights)
    }

    #[inline(always)]
    fn mul_doubles(self, a: __m512i, b: [__m512d; 2]) -> __m512i {
        // SAFETY: `self` proves that the CPU has AVX-512 F and DQ.
        unsafe {
            let low = self.round_doubles(_mm512_mul_pd(_mm512_cvtepi32_pd(_mm512_castsi512_si256(a)), b[0]));
            let high = self.round_doubles(_mm512_mul_pd(_mm512_cvtepi32_pd(_mm512_extracti64x4_epi64::<1>(a)), b[1]));
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
        }
    }

    fn look_up(self, table: &[u8; 256], bytes: &mut [u8]) {
        // Skylake and Cascade Lake lack these permutations of bytes.
        if is_x86_feature_detected!("avx512vbmi") {
            // SAFETY: VBMI was detected, and `self` proves the other features.
            return unsafe { self.permute(table, bytes) };
        }
        compiled!(self, {
            let differences = row_differences(table);
            for chunk in bytes.chunks_mut(Self::BYTES) {
                self.store(chunk, self.entries(&differences, self.load(chunk)));
            }
        });
    }

    intrinsics! {
        fn splat(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn add(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn sub(a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi32(a, b) }
        fn mul(a: __m512i, b: __m512i) -> __m512i { _mm512_mullo_epi32(a, b) }
        fn sum(a: __m512i) -> i32 { _mm512_reduce_add_epi32(a) }
        fn shift_left(a: __m512i, bits: __m512i) -> __m512i { _mm512_sllv_epi32(a, bits) }
        fn shift_right(a: __m512i, bits: __m512i) -> __m512i { _mm512_srav_epi32(a, bits) }
        fn shift_right_rounding(a: __m512i, bits: __m512i, half: __m512i) -> __m512i {
            let magnitude = _mm512_srlv_epi32(_mm512_add_epi32(_mm512_abs_epi32(a), half), bits);
            _mm512_mask_sub_epi32(magnitude, _mm512_movepi32_mask(a), _mm512_setzero_si512(), magnitude)
        }
        fn mul_high(a: __m512i, b: __m512i) -> __m512i {
            let half = _mm512_set1_epi64(1 << 30);
            let even = _mm512_add_epi64(_mm512_mul_epi32(a, b), half);
            let odd = _mm512_add_epi64(_mm512_mul_epi32(_mm512_srli_epi64::<32>(a), _mm512_srli_epi64::<32>(b)), half);
            _mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64::<31>(even), _mm512_add_epi64(odd, odd))
        }
        fn mul_upper(a: __m512i, b: __m512i) -> __m512i {
            let half = _mm512_set1_epi64(1 << 30);
            let even = _mm512_add_epi64(_mm512_mul_epi32(a, b), half);
            let odd = _mm512_mul_epi32(_mm512_shuffle_epi32::<ODD_LANES>(a), _mm512_shuffle_epi32::<ODD_LANES>(b));
            _mm512_mask_shuffle_epi32::<ODD_LANES>(_mm512_add_epi64(odd, half), 0x5555, even)
        }

        fn to_floats(a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
        fn add_floats(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul_floats(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div_floats(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn round_even(a: __m512) -> __m512i { _mm512_cvtps_epi32(a) }
        fn round_away(a: __m512) -> __m512i {
            // The lesser magnitude, with the sign of `a`.
            let bounded = _mm512_maskz_range_ps::<2>(_mm512_cmpord_ps_mask(a, a), a, _mm512_set1_ps(SATURATING));
            let half = _mm512_or_ps(_mm512_and_ps(a, _mm512_set1_ps(-0.0)), _mm512_set1_ps(UNDER_HALF.0));
            _mm512_cvttps_epi32(_mm512_add_ps(bounded, half))
        }

        fn max_bytes(a: __m512i, b: __m512i) -> __m512i { _mm512_max_epi8(a, b) }
        fn min_bytes(a: __m512i, b: __m512i) -> __m512i { _mm512_min_epi8(a, b) }
        fn interleave(rows: Quad<Self>) -> Quad<Self> {
            let [a, b, c, d] = rows;
            let low = [_mm512_unpacklo_epi8(a, b), _mm512_unpacklo_epi8(c, d)];
            let high = [_mm512_unpackhi_epi8(a, b), _mm512_unpackhi_epi8(c, d)];
            [
                _mm512_unpacklo_epi16(low[0], low[1]),
                _mm512_unpackhi_epi16(low[0], low[1]),
                _mm512_unpacklo_epi16(high[0], high[1]),
                _mm512_unpackhi_epi16(high[0], high[1]),
            ]
        }
        fn widen(bytes: __m512i, zero_point: i32) -> Quad<Self> {
            let unsigned = _mm512_xor_si512(bytes, _mm512_set1_epi8(i8::MIN));
            quad!(|part| {
                // Each lane takes one byte, and zeros from the three indices that have their top bit set.
                let places = _mm512_add_epi32(_mm512_set1_epi32(!0xff | (4 * part as i32)), _mm512_set4_epi32(3, 2, 1, 0));
                _mm512_sub_epi32(_mm512_shuffle_epi8(unsigned, places), _mm512_set1_epi32(zero_point + 128))
            })
        }
        fn saturate(quad: Quad<Self>, zero_point: __m512i) -> __m512i {
            let low = _mm512_adds_epi16(_mm512_packs_epi32(quad[0], quad[1]), zero_point);
            _mm512_packs_epi16(low, _mm512_adds_epi16(_mm512_packs_epi32(quad[2], quad[3]), zero_point))
        }
        fn unspread(bytes: __m512i) -> __m512i {
            _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), bytes)
        }
    }
}
