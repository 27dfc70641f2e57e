//! The vector operations in plain Rust, for any CPU. They also state what the others must compute.

use std::array::from_fn;

use bytemuck::cast;

use super::{Quad, SATURATING, Simd};

#[derive(Clone, Copy)]
pub(in crate::simd) struct Portable;

type Vector = [i32; 4];
type Floats = [f32; 4];

#[inline]
fn bytes(vector: Vector) -> [i8; 16] {
    cast(vector)
}

#[inline]
fn zip<A: Copy, B: Copy, T, const N: usize>(a: [A; N], b: [B; N], combine: impl Fn(A, B) -> T) -> [T; N] {
    from_fn(|lane| combine(a[lane], b[lane]))
}

/// Defines methods of [`Simd`] that may be inlined.
macro_rules! methods {
    ($(fn $name:ident($($argument:ident: $ty:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline]
        fn $name(self, $($argument: $ty),*) -> $result $body
    )*};
}

impl Simd for Portable {
    const LANES: usize = 4;
    const REGISTERS: usize = 16;
    const UNSIGNED: bool = false;

    type Vector = Vector;
    type Floats = Floats;
    type Doubles = [f64; 4];
    type Weights = Vector;
    type Half = Self;

    #[inline(never)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }

    fn look_up(self, table: &[u8; 256], bytes: &mut [u8]) {
        bytes.iter_mut().for_each(|byte| *byte = table[usize::from(*byte)]);
    }

    methods! {
        fn half() -> Self { Self }
        fn splat(value: i32) -> Vector { [value; 4] }
        fn xor(a: Vector, b: Vector) -> Vector { zip(a, b, |a, b| a ^ b) }
        fn add(a: Vector, b: Vector) -> Vector { zip(a, b, i32::wrapping_add) }
        fn sub(a: Vector, b: Vector) -> Vector { zip(a, b, i32::wrapping_sub) }
        fn mul(a: Vector, b: Vector) -> Vector { zip(a, b, i32::wrapping_mul) }
        fn sum(a: Vector) -> i32 { a.into_iter().fold(0, i32::wrapping_add) }
        fn shift_left(a: Vector, bits: Vector) -> Vector { zip(a, bits, |a, bits| a << bits) }
        fn shift_right(a: Vector, bits: Vector) -> Vector { zip(a, bits, |a, bits| a >> bits) }
        fn shift_right_rounding(a: Vector, bits: Vector, half: Vector) -> Vector {
            from_fn(|lane| {
                let magnitude = (a[lane].unsigned_abs() + half[lane] as u32) >> bits[lane];
                (magnitude as i32).wrapping_mul(a[lane].signum())
            })
        }
        fn mul_high(a: Vector, b: Vector) -> Vector {
            zip(a, b, |a, b| ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31) as i32)
        }
        fn mul_upper(a: Vector, b: Vector) -> Vector { Portable.mul_high(a, b).map(|high| high >> 1) }

        fn to_floats(a: Vector) -> Floats { a.map(|a| a as f32) }
        fn add_floats(a: Floats, b: Floats) -> Floats { zip(a, b, |a, b| a + b) }
        fn mul_floats(a: Floats, b: Floats) -> Floats { zip(a, b, |a, b| a * b) }
        fn div_floats(a: Floats, b: Floats) -> Floats { zip(a, b, |a, b| a / b) }
        fn round_even(a: Floats) -> Vector { a.map(|a| a.round_ties_even() as i32) }
        fn round_away(a: Floats) -> Vector { a.map(|a| a.clamp(-SATURATING, SATURATING).round() as i32) }
        fn mul_doubles(a: Vector, b: [f64; 4]) -> Vector { zip(a, b, |a, b| (f64::from(a) * b).round() as i32) }

        fn max_bytes(a: Vector, b: Vector) -> Vector { cast(zip(bytes(a), bytes(b), i8::max)) }
        fn min_bytes(a: Vector, b: Vector) -> Vector { cast(zip(bytes(a), bytes(b), i8::min)) }
        fn interleave(rows: Quad<Self>) -> Quad<Self> {
            let rows = rows.map(bytes);
            cast::<[[i8; 4]; 16], _>(from_fn(|place| from_fn(|row| rows[row][place])))
        }
        fn widen(vector: Vector, zero_point: i32) -> Quad<Self> {
            cast(bytes(vector).map(|byte| i32::from(byte) - zero_point))
        }
        fn saturate(quad: Quad<Self>, zero_point: Vector) -> Vector {
            let zero_point = i32::from(zero_point[0] as i16);
            cast(cast::<_, [i32; 16]>(quad).map(|a| (a.clamp(-128 - zero_point, 127 - zero_point) + zero_point) as i8))
        }
        fn unspread(bytes: Vector) -> Vector { bytes }

        fn weights(bytes: Vector) -> Vector { bytes }
        fn dot(sums: Vector, activations: Vector, weights: Vector) -> Vector {
            let products: [[i16; 4]; 4] = cast(zip(bytes(activations), bytes(weights), |a, b| i16::from(a) * i16::from(b)));
            zip(sums, products, |sum, products| products.into_iter().map(i32::from).fold(sum, i32::wrapping_add))
        }
    }
}
