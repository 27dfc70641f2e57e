//! The vector operations on 512 bits, with VNNI.

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};

use super::avx2::{Avx2, Extension, ODD_LANES};
use super::{Quad, SATURATING, Simd, UNDER_HALF, quad};
use crate::options::{Isa, IsaKind};

#[derive(Clone, Copy)]
pub(in crate::simd) struct Avx512 {
    /// Cascade Lake has VNNI, but not the byte permutations of VBMI.
    vbmi: bool,
}

/// Gives AVX2's vectors the dot product and the 32 registers.
#[derive(Clone, Copy)]
pub(in crate::simd) struct Vnni(Avx512);

impl Avx512 {
    pub fn new(isa: Isa) -> Self {
        assert_eq!(isa.kind(), IsaKind::Avx512Vnni);
        Self { vbmi: is_x86_feature_detected!("avx512vbmi") }
    }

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
    }
}

/// Selects the first `count` bytes of a vector, which has more.
#[inline(always)]
fn first_bytes(count: usize) -> __mmask64 {
    (1 << (count % 64)) - 1
}

// SAFETY: a value holds an `Avx512`, whose `Isa` includes AVX2.
unsafe impl Extension for Vnni {
    type Weights = __m256i;

    #[inline(always)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        self.0.vectorize(code)
    }

    #[inline(always)]
    fn weights(self, bytes: __m256i) -> __m256i {
        bytes
    }

    intrinsics! {
        fn dot(sums: __m256i, activations: __m256i, weights: __m256i) -> __m256i {
            _mm256_dpbusd_epi32(sums, activations, weights)
        }
    }
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const UNSIGNED: bool = true;

    type Vector = __m512i;
    type Floats = __m512;
    type Doubles = [__m512d; 2];
    type Weights = __m512i;
    type Half = Avx2<Vnni>;

    #[inline(always)]
    fn half(self) -> Avx2<Vnni> {
        Avx2(Vnni(self))
    }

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
    fn weights(self, bytes: __m512i) -> __m512i {
        bytes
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
        if self.vbmi {
            // SAFETY: VBMI was detected, and `self` proves the other features.
            unsafe { self.permute(table, bytes) }
        } else {
            self.half().look_up(table, bytes);
        }
    }

    intrinsics! {
        fn splat(value: i32) -> __m512i { _mm512_set1_epi32(value) }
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
            // Once each lane holds its byte of all four parts, one dot product picks a byte and takes off the zero point.
            let transpose = _mm512_set4_epi32(0x0f0b_0703, 0x0e0a_0602, 0x0d09_0501, 0x0c08_0400);
            let unsigned = _mm512_shuffle_epi8(_mm512_xor_si512(bytes, _mm512_set1_epi8(i8::MIN)), transpose);
            let start = _mm512_set1_epi32(-128 - zero_point);
            quad!(|part| _mm512_dpbusd_epi32(start, unsigned, _mm512_set1_epi32(1 << (8 * part))))
        }
        fn saturate(quad: Quad<Self>, zero_point: __m512i) -> __m512i {
            let low = _mm512_adds_epi16(_mm512_packs_epi32(quad[0], quad[1]), zero_point);
            _mm512_packs_epi16(low, _mm512_adds_epi16(_mm512_packs_epi32(quad[2], quad[3]), zero_point))
        }
        fn unspread(bytes: __m512i) -> __m512i {
            _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), bytes)
        }

        fn dot(sums: __m512i, activations: __m512i, weights: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(sums, activations, weights)
        }
    }
}
