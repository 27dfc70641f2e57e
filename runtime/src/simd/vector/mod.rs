//! The vector operations that every kernel is written in.
//!
//! A vector is [`Simd::BYTES`] bytes or [`Simd::LANES`] 32-bit lanes, so one vector of bytes widens to a [`Quad`].
//! x86 widens and narrows within 128-bit blocks, and kernels keep that order rather than pay to undo it: see [`spread`].

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice_mut, pod_read_unaligned};

use crate::reference::quantized::Affine;

/// Defines methods of [`Simd`] whose bodies are intrinsics that touch no memory.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $ty:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $ty),*) -> $result {
            // SAFETY: `self` exists only on a CPU that has these instructions, and they use registers alone.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub(super) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(super) mod avx512;
pub(super) mod floats;
#[cfg(target_arch = "aarch64")]
pub(super) mod neon;
pub(super) mod nibbles;
pub(super) mod portable;
pub(super) mod reals;

/// Evaluates an expression with a name bound to the [`Simd`] value of an instruction set, less its dot product. So one
/// copy of the code serves all the sets that have the same vectors, which keeps the build short.
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {{
        use $crate::isa::IsaKind;
        use $crate::simd::vector::*;
        let isa = $isa;
        match isa.kind() {
            IsaKind::Portable => with_simd!(@bind $simd = portable::Portable, $body),
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx2 | IsaKind::AvxVnni => with_simd!(@bind $simd = avx2::Avx2::new(isa), $body),
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx512 | IsaKind::Avx512Vnni | IsaKind::Amx => with_simd!(@bind $simd = avx512::Avx512::new(isa), $body),
            #[cfg(target_arch = "aarch64")]
            IsaKind::NeonBase | IsaKind::Neon | IsaKind::NeonI8mm => with_simd!(@bind $simd = neon::Neon::BASE, $body),
        }
    }};
    (@bind $simd:ident = $value:expr, $body:expr) => {{
        let $simd = $value;
        $body
    }};
}

/// [`with_simd!`] for the few kernels whose time goes to [`Simd::dot`].
macro_rules! with_dot {
    ($isa:expr, $simd:ident => $body:expr) => {{
        use $crate::isa::IsaKind;
        use $crate::simd::vector::*;
        let isa = $isa;
        match isa.kind() {
            IsaKind::Portable => with_simd!(@bind $simd = portable::Portable, $body),
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx2 => with_simd!(@bind $simd = avx2::Avx2::new(isa), $body),
            #[cfg(target_arch = "x86_64")]
            IsaKind::AvxVnni => with_simd!(@bind $simd = avx2::Avx2::with_vnni(isa), $body),
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx512 => with_simd!(@bind $simd = avx512::Avx512::new(isa), $body),
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx512Vnni | IsaKind::Amx => with_simd!(@bind $simd = avx512::Avx512::with_vnni(isa), $body),
            #[cfg(target_arch = "aarch64")]
            IsaKind::NeonBase => with_simd!(@bind $simd = neon::Neon::BASE, $body),
            #[cfg(target_arch = "aarch64")]
            IsaKind::Neon | IsaKind::NeonI8mm => with_simd!(@bind $simd = neon::Neon::with_dot(isa), $body),
        }
    }};
}

/// Evaluates an expression in a function that is compiled for the instruction set of a [`Simd`] value.
macro_rules! compiled {
    ($simd:expr, $body:expr) => {
        $crate::simd::vector::Simd::vectorize(
            $simd,
            #[inline(always)]
            || $body,
        )
    };
}

/// [`compiled!`] for an [`Isa`](crate::Isa): for plain loops, which the compiler vectorizes.
macro_rules! vectorized {
    ($isa:expr, $body:expr) => {
        $crate::simd::vector::with_simd!($isa, s => $crate::simd::vector::compiled!(s, $body))
    };
}

/// A `for` loop to a constant of at most 6 that is always unrolled, so that the arrays it indexes stay in registers.
macro_rules! unroll {
    (for $index:ident in 0..$count:tt $body:block) => {
        const { assert!($count <= 6) };
        unroll!(@each $index, $count, $body, 0 1 2 3 4 5)
    };
    (@each $index:ident, $count:tt, $body:block, $($value:literal)*) => {
        $(if const { $value < $count } {
            let $index: usize = std::convert::identity($value);
            $body
        })*
    };
}

/// The [`Quad`] of an expression's values for the indices 0 to 3. A closure might be compiled without the target
/// features of its caller.
macro_rules! quad {
    (|$index:ident| $value:expr) => {
        quad!(@each $index, $value, 0 1 2 3)
    };
    (@each $index:ident, $value:expr, $($each:literal)*) => {
        [$({
            let $index: usize = $each;
            $value
        }),*]
    };
}

#[cfg(target_arch = "x86_64")]
pub(super) use intrinsics;
pub(super) use {compiled, quad, unroll, vectorized, with_dot, with_simd};

/// The 32-bit lanes that one vector of bytes widens to.
pub(super) type Quad<S> = [<S as Simd>::Vector; 4];

/// The most [`Simd::BYTES`] of any instruction set.
pub(super) const MAX_BYTES: usize = 64;

/// The largest values under one half. Adding one and truncating rounds halves away from zero, and nothing else wrongly.
#[cfg(target_arch = "x86_64")]
const UNDER_HALF: (f32, f64) = (0.5f32.next_down(), 0.5f64.next_down());

/// A magnitude that saturates 8 bits whatever the zero point.
const SATURATING: f32 = 512.0;

/// Which byte of a vector stands in `lane` of the `part`-th vector of its [`Quad`].
pub(super) const fn spread(part: usize, lane: usize) -> usize {
    lane / 4 * 16 + part * 4 + lane % 4
}

/// Each half of a table as eight rows of 16 entries, of which each but the first is xored with the one before.
///
/// `vpshufb` reads one row, or gives zero for a negative index. So with an index that loses 16 from row to row, the xor
/// of what the rows give is the entry.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn row_differences(table: &[u8; 256]) -> [[[u8; 16]; 8]; 2] {
    let mut differences = *table;
    for half in [0, 128] {
        for place in half + 16..half + 128 {
            differences[place] ^= table[place - 16];
        }
    }
    bytemuck::cast(differences)
}

/// A vector whose `T`s are the values of `element`. For use while preparing.
pub(super) fn build<V: Pod, T: Pod>(element: &dyn Fn(usize) -> T) -> V {
    /// Out of line, or `element` would be compiled again for each lane of each vector.
    #[inline(never)]
    fn fill<T>(slots: &mut [T], element: &dyn Fn(usize) -> T) {
        for (index, slot) in slots.iter_mut().enumerate() {
            *slot = element(index);
        }
    }
    let mut vector = [V::zeroed()];
    fill(cast_slice_mut(&mut vector), element);
    vector[0]
}

#[inline(always)]
fn filled<V: Pod, T: Pod>(element: T) -> V {
    let mut vector = [V::zeroed()];
    cast_slice_mut(&mut vector).fill(element);
    vector[0]
}

/// How results become int8: a zero point to add, in each 16-bit lane, and bounds, in each byte.
#[derive(Clone, Copy)]
pub(super) struct Clamp<S: Simd> {
    zero_point: S::Vector,
    lowest: S::Vector,
    highest: S::Vector,
    /// Whether the bounds are those of int8, as they are after most activations.
    is_whole: bool,
}

impl<S: Simd> Clamp<S> {
    /// Narrows to the stored values of `out`, counted from its zero point.
    #[inline(always)]
    pub fn new(out: Affine) -> Self {
        Self {
            zero_point: filled(out.zero_point as i16),
            lowest: filled(out.low as i8),
            highest: filled(out.high as i8),
            is_whole: (out.low, out.high) == (-128, 127),
        }
    }
}

/// An instruction set. A value is the proof that this CPU has it.
///
/// The operations compile to single instructions only in code that is inlined into [`Simd::vectorize`], so whatever
/// calls them is `#[inline(always)]`. Integer arithmetic wraps.
pub(super) trait Simd: Copy + Send + Sync + 'static {
    const LANES: usize;
    const BYTES: usize = 4 * Self::LANES;
    /// How many vectors a kernel may expect to keep in registers.
    const REGISTERS: usize;
    /// Whether [`Simd::dot`] is one instruction.
    const HAS_DOT: bool;
    /// Whether [`Simd::dot`] reads its activations as unsigned.
    const UNSIGNED: bool;
    /// What [`Simd::flip`] adds to each activation.
    const FLIP: i32 = if Self::UNSIGNED { 128 } else { 0 };

    type Vector: Pod + Send + Sync;
    type Floats: Pod + Send + Sync;
    /// One f64 for each lane.
    type Doubles: Pod + Send + Sync;
    /// Four signed bytes for each lane, in the form that [`Simd::dot`] reads fastest.
    type Weights: Pod + Send + Sync;

    /// Runs `code`, an `#[inline(always)]` closure, in a function that is compiled for this instruction set.
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R;

    fn splat(self, value: i32) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sum(self, a: Self::Vector) -> i32;
    fn shift_left(self, a: Self::Vector, bits: Self::Vector) -> Self::Vector;
    fn shift_right(self, a: Self::Vector, bits: Self::Vector) -> Self::Vector;
    /// Divides by `2^bits` with halves away from zero. `half` is half that power, rounded down.
    fn shift_right_rounding(self, a: Self::Vector, bits: Self::Vector, half: Self::Vector) -> Self::Vector;
    /// `(a * b + 2^30) >> 31`, for `b` that is not negative.
    fn mul_high(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Half of [`Simd::mul_high`], rounded down. On x86 it is the cheaper, since it is a product's upper word.
    fn mul_upper(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    fn to_floats(self, a: Self::Vector) -> Self::Floats;
    fn add_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Rounds with halves to even. The result must fit.
    fn round_even(self, a: Self::Floats) -> Self::Vector;
    /// Rounds with halves away from zero, to at most [`SATURATING`] in magnitude. NaN gives 0.
    fn round_away(self, a: Self::Floats) -> Self::Vector;
    /// Multiplies in f64, and rounds with halves away from zero. The result must fit.
    fn mul_doubles(self, a: Self::Vector, b: Self::Doubles) -> Self::Vector;

    /// The greater of each pair of signed bytes.
    fn max_bytes(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The lesser of each pair of signed bytes.
    fn min_bytes(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Gathers the bytes at one place of four vectors into one lane, in [`spread`] order.
    fn interleave(self, rows: Quad<Self>) -> Quad<Self>;
    /// Each signed byte less `zero_point`, in [`spread`] order.
    fn widen(self, bytes: Self::Vector, zero_point: i32) -> Quad<Self>;
    /// Adds the 16-bit `zero_point` to lanes in [`spread`] order, and saturates them to signed bytes.
    fn saturate(self, quad: Quad<Self>, zero_point: Self::Vector) -> Self::Vector;
    /// Corrects the order of bytes that were narrowed from four vectors of consecutive lanes.
    fn unspread(self, bytes: Self::Vector) -> Self::Vector;
    /// Replaces each byte with its entry.
    fn look_up(self, table: &[u8; 256], bytes: &mut [u8]);

    fn weights(self, bytes: Self::Vector) -> Self::Weights;
    /// Adds to each lane the products of its four [flipped](Simd::flip) activations and its four weights.
    fn dot(self, sums: Self::Vector, activations: Self::Vector, weights: Self::Weights) -> Self::Vector;

    /// [`Simd::dot`] where only the first of each four weights is not zero.
    #[inline(always)]
    fn dot_first(self, sums: Self::Vector, activations: Self::Vector, weights: Self::Weights) -> Self::Vector {
        self.dot(sums, activations, weights)
    }

    /// [`Simd::load`] for less than a vector.
    #[cold]
    #[inline(never)]
    fn load_short(self, bytes: &[u8]) -> Self::Vector {
        let mut vector = Self::Vector::zeroed();
        bytes_of_mut(&mut vector)[..bytes.len()].copy_from_slice(bytes);
        vector
    }

    /// [`Simd::store`] for less than a vector.
    #[inline(always)]
    fn store_short(self, bytes: &mut [u8], vector: Self::Vector) {
        copy_short(bytes_of(&vector), bytes);
    }

    /// The first bytes of a slice, then zeros if it is shorter than a vector.
    #[inline(always)]
    fn load(self, bytes: &[u8]) -> Self::Vector {
        match bytes.get(..Self::BYTES) {
            Some(whole) => pod_read_unaligned(whole),
            None => self.load_short(bytes),
        }
    }

    /// Writes as much of a vector as fits at the start of a slice.
    #[inline(always)]
    fn store(self, bytes: &mut [u8], vector: Self::Vector) {
        match bytes.get_mut(..Self::BYTES) {
            Some(whole) => whole.copy_from_slice(bytes_of(&vector)),
            None => self.store_short(bytes, vector),
        }
    }

    /// Fills `bytes` from the start of a constant `part` of a vector, which is no shorter.
    #[inline(always)]
    fn store_part(self, bytes: &mut [u8], vector: Self::Vector, part: Range<usize>) {
        if bytes.len() == part.len() {
            return bytes.copy_from_slice(&bytes_of(&vector)[part]);
        }
        let mut front = vector;
        bytes_of_mut(&mut front)[..part.len()].copy_from_slice(&bytes_of(&vector)[part]);
        self.store_short(bytes, front);
    }

    /// The fast rounding: one product in f32, with halves to even.
    #[inline(always)]
    fn scaled(self, sums: Self::Vector, factors: Self::Floats) -> Self::Vector {
        self.round_even(self.mul_floats(self.to_floats(sums), factors))
    }

    /// Turns signed bytes into the activations that [`Simd::dot`] reads.
    #[inline(always)]
    fn flip(self, bytes: Self::Vector) -> Self::Vector {
        if Self::UNSIGNED { self.xor(bytes, self.splat(i32::from_ne_bytes([0x80; 4]))) } else { bytes }
    }

    #[inline(always)]
    fn clamp(self, bytes: Self::Vector, clamp: &Clamp<Self>) -> Self::Vector {
        if clamp.is_whole { bytes } else { self.min_bytes(self.max_bytes(bytes, clamp.lowest), clamp.highest) }
    }

    /// The int8 results of lanes in [`spread`] order.
    #[inline(always)]
    fn narrow(self, quad: Quad<Self>, clamp: &Clamp<Self>) -> Self::Vector {
        self.clamp(self.saturate(quad, clamp.zero_point), clamp)
    }
}

/// Fills `target`, which is under 32 bytes, from the start of `source`. A call to `memcpy` would spill the registers.
#[inline(always)]
fn copy_short(source: &[u8], target: &mut [u8]) {
    #[inline(always)]
    fn ends<const N: usize>(source: &[u8], target: &mut [u8]) {
        let last = target.len() - N;
        target[..N].copy_from_slice(&source[..N]);
        if last > 0 {
            target[last..][..N].copy_from_slice(&source[last..][..N]);
        }
    }
    match target.len() {
        16.. => ends::<16>(source, target),
        8.. => ends::<8>(source, target),
        4.. => ends::<4>(source, target),
        2.. => ends::<2>(source, target),
        1 => ends::<1>(source, target),
        0 => {}
    }
}
