//! The multiplying instructions, and the micro-kernel that suits each instruction set.

use super::micro::{Dot, MicroKernel, ROW_STEP, Tiled};
use crate::isa::{Isa, IsaKind};
use crate::simd::vector::floats::FloatSimd;
#[cfg(target_arch = "aarch64")]
use crate::simd::vector::neon::Neon;
use crate::simd::vector::portable::Portable;
#[cfg(target_arch = "x86_64")]
use crate::simd::vector::{avx2::Avx2, avx512::Avx512};

pub(in crate::simd) fn micro_kernel(isa: Isa) -> Box<dyn MicroKernel> {
    match isa.kind() {
        IsaKind::Portable => tiled(Quads(Portable)),
        #[cfg(target_arch = "x86_64")]
        IsaKind::Avx2 => tiled(pairs::Pairs::<_, 1>(Avx2::new(isa))),
        #[cfg(target_arch = "x86_64")]
        IsaKind::AvxVnni => tiled(Quads(Avx2::with_vnni(isa))),
        #[cfg(target_arch = "x86_64")]
        IsaKind::Avx512 => tiled(pairs::Pairs::<_, 1>(Avx512::new(isa))),
        #[cfg(target_arch = "x86_64")]
        IsaKind::Avx512Vnni => tiled(Quads(Avx512::with_vnni(isa))),
        #[cfg(target_arch = "x86_64")]
        IsaKind::Amx => Box::new(super::amx::Amx {
            simd: Avx512::new(isa),
            unit: super::tile_unit::Hardware::new(isa),
            vectors: tiled(Quads(Avx512::with_vnni(isa))),
        }),
        #[cfg(target_arch = "aarch64")]
        IsaKind::NeonBase => tiled(Quads(Neon::BASE)),
        #[cfg(target_arch = "aarch64")]
        IsaKind::Neon => tiled(Quads(Neon::with_dot(isa))),
        #[cfg(target_arch = "aarch64")]
        IsaKind::NeonI8mm => Box::new(super::smmla::Smmla::new(isa)),
    }
}

/// A micro-kernel whose activations and weights are both int16, if it multiplies as fast as that for int8.
pub(super) fn word_kernel(isa: Isa) -> Option<Box<dyn MicroKernel>> {
    match isa.kind() {
        #[cfg(target_arch = "x86_64")]
        IsaKind::Avx2 => Some(tiled(pairs::Pairs::<_, 2>(Avx2::new(isa)))),
        #[cfg(target_arch = "x86_64")]
        IsaKind::Avx512 => Some(tiled(pairs::Pairs::<_, 2>(Avx512::new(isa)))),
        _ => None,
    }
}

fn tiled(dot: impl Dot) -> Box<dyn MicroKernel> {
    Box::new(Tiled(dot))
}

/// Four products of bytes in each lane: `vpdpbusd` and `sdot`.
#[derive(Clone, Copy)]
pub(super) struct Quads<S>(pub S);

impl<S: FloatSimd> Dot for Quads<S> {
    type Simd = S;
    type Weights = S::Weights;

    const ACTIVATION_BYTES: usize = 1;
    const WEIGHT_BYTES: usize = 1;
    const SHIFT: i32 = S::FLIP;
    const ROWS: usize = if S::REGISTERS >= 32 || S::HAS_DOT { ROW_STEP } else { 3 };

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn stage(self, activations: &[u8], staged: &mut [u8]) {
        let s = self.0;
        let sources = activations.chunks_exact(S::BYTES);
        let mut targets = staged[..activations.len()].chunks_exact_mut(S::BYTES);
        let rest = sources.remainder();
        for (source, target) in sources.zip(&mut targets) {
            s.store(target, s.flip(s.load(source)));
        }
        if !rest.is_empty() {
            s.store(targets.into_remainder(), s.flip(s.load(rest)));
        }
    }

    #[inline(always)]
    fn pad(self, activation: i8, staged: &mut [u8]) {
        let s = self.0;
        let bytes = s.flip(s.splat(i32::from_ne_bytes([activation as u8; 4])));
        for chunk in staged.chunks_mut(S::BYTES) {
            s.store(chunk, bytes);
        }
    }

    #[inline(always)]
    fn weights(self, packed: &[u8]) -> S::Weights {
        self.0.weights(self.0.load(packed))
    }

    #[inline(always)]
    fn dot(self, sums: S::Vector, activations: S::Vector, weights: S::Weights) -> S::Vector {
        self.0.dot(sums, activations, weights)
    }
}

#[cfg(target_arch = "x86_64")]
mod pairs {
    #![allow(unsafe_code)]

    use std::arch::x86_64::*;

    use bytemuck::{cast_slice_mut, pod_read_unaligned};

    use super::{Avx2, Avx512, Dot, FloatSimd, ROW_STEP};
    use crate::simd::vector::intrinsics;

    pub(super) trait PairSimd: FloatSimd {
        /// Widens half a vector of signed bytes to 16 bits.
        fn words(self, bytes: &[u8]) -> Self::Vector;
        /// In each lane, the sum of the products of its two 16-bit numbers.
        fn pair_products(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

        /// Adds the [`Self::pair_products`] of `a` and each of `b` to its own sums.
        #[inline(always)]
        fn add_products(self, sums: [Self::Vector; 2], a: Self::Vector, b: [Self::Vector; 2]) -> [Self::Vector; 2] {
            [self.add(sums[0], self.pair_products(a, b[0])), self.add(sums[1], self.pair_products(a, b[1]))]
        }
    }

    /// A tile needs all 16 registers, and in the compiler's own order it spills one. This order also keeps the
    /// multipliers of a Zen busiest.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_products_in_order(mut sums: [__m256i; 2], a: __m256i, b: [__m256i; 2]) -> [__m256i; 2] {
        // SAFETY: the instructions read and write only the registers named, and the function requires their feature.
        unsafe {
            std::arch::asm!(
                "vpmaddwd {product}, {a}, {left}",
                "vpmaddwd {a}, {a}, {right}",
                "vpaddd {first}, {first}, {product}",
                "vpaddd {second}, {second}, {a}",
                first = inout(ymm_reg) sums[0], second = inout(ymm_reg) sums[1], a = inout(ymm_reg) a => _,
                left = in(ymm_reg) b[0], right = in(ymm_reg) b[1], product = out(ymm_reg) _,
                options(nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    impl PairSimd for Avx2 {
        intrinsics! {
            fn words(bytes: &[u8]) -> __m256i { _mm256_cvtepi8_epi16(pod_read_unaligned(bytes)) }
            fn pair_products(a: __m256i, b: __m256i) -> __m256i { _mm256_madd_epi16(a, b) }
            fn add_products(sums: [__m256i; 2], a: __m256i, b: [__m256i; 2]) -> [__m256i; 2] {
                add_products_in_order(sums, a, b)
            }
        }
    }

    impl PairSimd for Avx512 {
        intrinsics! {
            fn words(bytes: &[u8]) -> __m512i { _mm512_cvtepi8_epi16(pod_read_unaligned(bytes)) }
            fn pair_products(a: __m512i, b: __m512i) -> __m512i { _mm512_madd_epi16(a, b) }
        }
    }

    /// Two products of int16 in each lane: `vpmaddwd`. The instruction for bytes, `vpmaddubsw`, would saturate.
    ///
    /// Activations are widened once, as they are staged. Weights of one byte are widened in registers, so that they
    /// come from memory at their stored width.
    #[derive(Clone, Copy)]
    pub(super) struct Pairs<S, const WEIGHT_BYTES: usize>(pub S);

    impl<S: PairSimd, const WEIGHT_BYTES: usize> Dot for Pairs<S, WEIGHT_BYTES> {
        type Simd = S;
        type Weights = S::Vector;

        const ACTIVATION_BYTES: usize = 2;
        const WEIGHT_BYTES: usize = WEIGHT_BYTES;
        const SHIFT: i32 = 0;
        const ROWS: usize = ROW_STEP;

        #[inline(always)]
        fn simd(self) -> S {
            self.0
        }

        #[inline(always)]
        fn stage(self, activations: &[u8], staged: &mut [u8]) {
            for (word, &byte) in cast_slice_mut::<u8, i16>(staged).iter_mut().zip(activations) {
                *word = (byte as i8).into();
            }
        }

        #[inline(always)]
        fn pad(self, activation: i8, staged: &mut [u8]) {
            cast_slice_mut::<u8, i16>(staged).fill(activation.into());
        }

        #[inline(always)]
        fn weights(self, packed: &[u8]) -> S::Vector {
            if WEIGHT_BYTES == 1 { self.0.words(packed) } else { pod_read_unaligned(packed) }
        }

        #[inline(always)]
        fn dot(self, sums: S::Vector, activations: S::Vector, weights: S::Vector) -> S::Vector {
            self.0.add(sums, self.0.pair_products(activations, weights))
        }

        #[inline(always)]
        fn dot_twice(self, sums: [S::Vector; 2], activations: S::Vector, weights: [S::Vector; 2]) -> [S::Vector; 2] {
            self.0.add_products(sums, activations, weights)
        }
    }
}
