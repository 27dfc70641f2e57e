//! Four vectors of f32 that are computed as one number.
//!
//! A formula such as `exp` is one long chain of operations that wait for each other. Written on these, it is four
//! chains that take turns, which keeps the CPU's pipelines full.

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::{cast, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::floats::FloatSimd;
use super::{MAX_BYTES, Quad, quad};

#[derive(Clone, Copy)]
pub(in crate::simd) struct Reals<S: FloatSimd> {
    simd: S,
    parts: [S::Floats; 4],
}

/// [`Reals`], or one number for every lane.
pub(in crate::simd) trait Operand<S: FloatSimd>: Copy {
    fn part(self, s: S, part: usize) -> S::Floats;
}

impl<S: FloatSimd> Operand<S> for f32 {
    #[inline(always)]
    fn part(self, s: S, _: usize) -> S::Floats {
        s.broadcast(self)
    }
}

impl<S: FloatSimd> Operand<S> for Reals<S> {
    #[inline(always)]
    fn part(self, _: S, part: usize) -> S::Floats {
        self.parts[part]
    }
}

/// Applies an operation of [`FloatSimd`] to each part of its operands.
macro_rules! each_part {
    ($simd:expr, $operation:ident($($operand:expr),*)) => {{
        let simd = $simd;
        Reals { simd, parts: quad!(|part| simd.$operation($(Operand::part($operand, simd, part)),*)) }
    }};
}

macro_rules! operators {
    ($($operator:ident::$method:ident => $operation:ident,)*) => {$(
        impl<S: FloatSimd, T: Operand<S>> $operator<T> for Reals<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                each_part!(self.simd, $operation(self, other))
            }
        }
    )*};
}
operators! {
    Add::add => add_floats,
    Sub::sub => sub_floats,
    Mul::mul => mul_floats,
    Div::div => div_floats,
}

impl<S: FloatSimd> Neg for Reals<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        let s = self.simd;
        Self::from_bits(s, quad!(|part| s.xor(self.bits()[part], s.splat(i32::MIN))))
    }
}

impl<S: FloatSimd> Reals<S> {
    /// How many numbers it holds.
    pub const LEN: usize = 4 * S::LANES;

    #[inline(always)]
    pub fn load(simd: S, values: &[f32]) -> Self {
        Self { simd, parts: pod_read_unaligned(cast_slice(&values[..Self::LEN])) }
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32]) {
        cast_slice_mut::<f32, u8>(&mut values[..Self::LEN]).copy_from_slice(bytemuck::bytes_of(&self.parts));
    }

    #[inline(always)]
    pub fn simd(self) -> S {
        self.simd
    }

    #[inline(always)]
    pub fn bits(self) -> Quad<S> {
        cast(self.parts)
    }

    #[inline(always)]
    pub fn from_bits(simd: S, bits: Quad<S>) -> Self {
        Self { simd, parts: cast(bits) }
    }

    /// `value` in every lane.
    #[inline(always)]
    pub fn constant(self, value: f32) -> Self {
        Self { parts: [self.simd.broadcast(value); 4], ..self }
    }

    #[inline(always)]
    pub fn mul_add(self, factor: impl Operand<S>, term: impl Operand<S>) -> Self {
        each_part!(self.simd, fma(self, factor, term))
    }

    /// It keeps a NaN.
    #[inline(always)]
    pub fn at_least(self, low: f32) -> Self {
        each_part!(self.simd, greater(low, self))
    }

    /// It keeps a NaN.
    #[inline(always)]
    pub fn within(self, low: f32, high: f32) -> Self {
        each_part!(self.simd, within(self, low, high))
    }

    #[inline(always)]
    pub fn if_negative(self, then: impl Operand<S>, otherwise: impl Operand<S>) -> Self {
        each_part!(self.simd, if_less(self, 0.0, then, otherwise))
    }

    #[inline(always)]
    pub fn zero_if_nan(self) -> Self {
        each_part!(self.simd, if_less(-1.0, self.abs(), self, 0.0))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        let s = self.simd;
        Self::from_bits(s, quad!(|part| s.and(self.bits()[part], s.splat(i32::MAX))))
    }

    #[inline(always)]
    pub fn copysign(self, sign: Self) -> Self {
        let s = self.simd;
        Self::from_bits(s, quad!(|part| s.xor(self.abs().bits()[part], s.and(sign.bits()[part], s.splat(i32::MIN)))))
    }

    /// Rounds with halves away from zero. The results must fit.
    #[inline(always)]
    pub fn round(self) -> Quad<S> {
        let nudged = self + self.constant(0.5f32.next_down()).copysign(self);
        quad!(|part| self.simd.truncate(nudged.parts[part]))
    }
}

/// Replaces each of some floats with a function of [`Reals`].
macro_rules! map {
    ($isa:expr, $values:expr, $function:path) => {{
        use $crate::simd::vector::reals::{Reals, in_whole_chunks, len};
        $crate::simd::vector::with_simd!($isa, s => in_whole_chunks($values, len(s), &|values| {
            $crate::simd::vector::compiled!(s, for chunk in values.chunks_exact_mut(len(s)) {
                $function(Reals::load(s, chunk)).store(chunk);
            })
        }))
    }};
}
pub(in crate::simd) use map;

#[inline(always)]
pub(in crate::simd) fn len<S: FloatSimd>(_: S) -> usize {
    Reals::<S>::LEN
}

/// Gives `whole` all of `values`, in slices whose length is a multiple of `len`, a power of two up to [`MAX_BYTES`].
pub(in crate::simd) fn in_whole_chunks(values: &mut [f32], len: usize, whole: &dyn Fn(&mut [f32])) {
    let (chunks, rest) = values.split_at_mut(values.len() & !(len - 1));
    whole(chunks);
    if !rest.is_empty() {
        let padded = &mut [0.0; MAX_BYTES][..len];
        padded[..rest.len()].copy_from_slice(rest);
        whole(padded);
        rest.copy_from_slice(&padded[..rest.len()]);
    }
}
