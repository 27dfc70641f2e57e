//! The multiplying instructions, and the micro-kernel that suits each instruction set.

use super::micro::{Dot, MicroKernel, ROW_STEP, Tiled};
use crate::Isa;
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::with_simd;

pub(in crate::simd) fn micro_kernel(isa: Isa) -> Box<dyn MicroKernel> {
    with_simd!(isa, s => Choose::bytes(s))
}

/// A micro-kernel whose activations and weights are both int16, if it multiplies as fast as that for int8.
pub(super) fn word_kernel(isa: Isa) -> Option<Box<dyn MicroKernel>> {
    with_simd!(isa, s => Choose::words(s))
}

trait Choose: FloatSimd {
    fn bytes(self) -> Box<dyn MicroKernel> {
        Box::new(Tiled(Quads(self)))
    }

    fn words(self) -> Option<Box<dyn MicroKernel>> {
        None
    }
}

impl Choose for crate::simd::vector::portable::Portable {}

#[cfg(target_arch = "x86_64")]
impl Choose for crate::simd::vector::avx512::Avx512 {}

#[cfg(target_arch = "aarch64")]
impl<const DOT: bool> Choose for crate::simd::vector::neon::Neon<DOT> {}

/// Four products of bytes in each lane: `vpdpbusd` and `sdot`.
#[derive(Clone, Copy)]
pub(super) struct Quads<S>(pub S);

impl<S: FloatSimd> Dot for Quads<S> {
    type Simd = S;
    type Weights = S::Weights;

    const ACTIVATION_BYTES: usize = 1;
    const WEIGHT_BYTES: usize = 1;
    const SHIFT: i32 = S::FLIP;
    const ROWS: usize = if S::REGISTERS >= 32 { ROW_STEP } else { 3 };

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
    use std::arch::x86_64::__m256i;

    use bytemuck::{cast_slice_mut, pod_read_unaligned};

    use super::{Choose, Dot, MicroKernel, ROW_STEP, Tiled};
    use crate::simd::vector::Simd;
    use crate::simd::vector::avx2::Avx2;

    impl Choose for Avx2 {
        fn bytes(self) -> Box<dyn MicroKernel> {
            Box::new(Tiled(Pairs::<1>(self)))
        }

        fn words(self) -> Option<Box<dyn MicroKernel>> {
            Some(Box::new(Tiled(Pairs::<2>(self))))
        }
    }

    /// Two products of int16 in each lane: `vpmaddwd`. The instruction for bytes, `vpmaddubsw`, would saturate.
    ///
    /// Activations are widened once, as they are staged. Weights of one byte are widened in registers, so that they
    /// come from memory at their stored width.
    #[derive(Clone, Copy)]
    struct Pairs<const WEIGHT_BYTES: usize>(Avx2);

    impl<const WEIGHT_BYTES: usize> Dot for Pairs<WEIGHT_BYTES> {
        type Simd = Avx2;
        type Weights = __m256i;

        const ACTIVATION_BYTES: usize = 2;
        const WEIGHT_BYTES: usize = WEIGHT_BYTES;
        const SHIFT: i32 = 0;
        const ROWS: usize = ROW_STEP;

        #[inline(always)]
        fn simd(self) -> Avx2 {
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
        fn weights(self, packed: &[u8]) -> __m256i {
            if WEIGHT_BYTES == 1 { self.0.words(pod_read_unaligned(packed)) } else { pod_read_unaligned(packed) }
        }

        #[inline(always)]
        fn dot(self, sums: __m256i, activations: __m256i, weights: __m256i) -> __m256i {
            self.0.add(sums, self.0.pair_products(activations, weights))
        }
    }
}
