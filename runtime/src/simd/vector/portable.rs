//! The vector operations in plain Rust, for any CPU. They also state what the others must compute.

use bytemuck::cast;

use super::{Quad, SATURATING, Simd, quad};

#[derive(Clone, Copy)]
pub(in crate::simd) struct Portable;

type Vector = [i32; 4];
type Floats = [f32; 4];

#[inline]
fn bytes(vector: Vector) -> [i8; 16] {
    cast(vector)
}

#[inline]
fn zip_bytes(a: Vector, b: Vector, combine: impl Fn(i8, i8) -> i8) -> Vector {
    let mut a = bytes(a);
    let b = bytes(b);
    for place in 0..16 {
        a[place] = combine(a[place], b[place]);
    }
    cast(a)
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
    const HAS_DOT: bool = false;
    const UNSIGNED: bool = false;

    type Vector = Vector;
    type Floats = Floats;
    type Doubles = [f64; 4];
    type Weights = Vector;

    #[inline(never)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }

    fn look_up(self, table: &[u8; 256], bytes: &mut [u8]) {
        bytes.iter_mut().for_each(|byte| *byte = table[usize::from(*byte)]);
    }

    methods! {
        fn splat(value: i32) -> Vector { [value; 4] }
        fn and(a: Vector, b: Vector) -> Vector { quad!(|lane| a[lane] & b[lane]) }
        fn xor(a: Vector, b: Vector) -> Vector { quad!(|lane| a[lane] ^ b[lane]) }
        fn add(a: Vector, b: Vector) -> Vector { quad!(|lane| a[lane].wrapping_add(b[lane])) }
        fn sub(a: Vector, b: Vector) -> Vector { quad!(|lane| a[lane].wrapping_sub(b[lane])) }
        fn mul(a: Vector, b: Vector) -> Vector { quad!(|lane| a[lane].wrapping_mul(b[lane])) }
        fn sum(a: Vector) -> i32 { a.into_iter().fold(0, i32::wrapping_add) }
        fn shift_left(a: Vector, bits: Vector) -> Vector { quad!(|lane| a[lane] << bits[lane]) }
        fn shift_right(a: Vector, bits: Vector) -> Vector { quad!(|lane| a[lane] >> bits[lane]) }
        fn mul_upper(a: Vector, b: Vector) -> Vector { Portable.shift_right(Portable.mul_high(a, b), [1; 4]) }

        fn to_floats(a: Vector) -> Floats { quad!(|lane| a[lane] as f32) }
        fn add_floats(a: Floats, b: Floats) -> Floats { quad!(|lane| a[lane] + b[lane]) }
        fn mul_floats(a: Floats, b: Floats) -> Floats { quad!(|lane| a[lane] * b[lane]) }
        fn div_floats(a: Floats, b: Floats) -> Floats { quad!(|lane| a[lane] / b[lane]) }

        fn max_bytes(a: Vector, b: Vector) -> Vector { zip_bytes(a, b, i8::max) }
        fn min_bytes(a: Vector, b: Vector) -> Vector { zip_bytes(a, b, i8::min) }
        fn unspread(bytes: Vector) -> Vector { bytes }
        fn weights(bytes: Vector) -> Vector { bytes }

        fn shift_right_rounding(a: Vector, bits: Vector, half: Vector) -> Vector {
            quad!(|lane| {
                let magnitude = (a[lane].unsigned_abs() + half[lane] as u32) >> bits[lane];
                (magnitude as i32).wrapping_mul(a[lane].signum())
            })
        }
        fn mul_high(a: Vector, b: Vector) -> Vector {
            quad!(|lane| ((i64::from(a[lane]) * i64::from(b[lane]) + (1 << 30)) >> 31) as i32)
        }
        fn round_even(a: Floats) -> Vector { quad!(|lane| a[lane].round_ties_even() as i32) }
        fn round_away(a: Floats) -> Vector { quad!(|lane| a[lane].clamp(-SATURATING, SATURATING).round() as i32) }
        fn mul_doubles(a: Vector, b: [f64; 4]) -> Vector { quad!(|lane| (f64::from(a[lane]) * b[lane]).round() as i32) }

        fn interleave(rows: Quad<Self>) -> Quad<Self> {
            let rows = rows.map(bytes);
            cast::<[[i8; 4]; 16], _>(std::array::from_fn(|place| quad!(|row| rows[row][place])))
        }
        fn widen(vector: Vector, zero_point: i32) -> Quad<Self> {
            cast(bytes(vector).map(|byte| i32::from(byte) - zero_point))
        }
        fn saturate(quad: Quad<Self>, zero_point: Vector) -> Vector {
            let zero_point = i32::from(zero_point[0] as i16);
            cast(cast::<_, [i32; 16]>(quad).map(|a| (a.clamp(-128 - zero_point, 127 - zero_point) + zero_point) as i8))
        }
        fn dot(sums: Vector, activations: Vector, weights: Vector) -> Vector {
            let activations = bytes(activations);
            let weights = bytes(weights);
            // Products of 16 bits, which every CPU's vectors can multiply.
            let mut products = [0; 16];
            for place in 0..16 {
                products[place] = i16::from(activations[place]) * i16::from(weights[place]);
            }
            let products: [[i16; 4]; 4] = cast(products);
            quad!(|lane| products[lane].into_iter().map(i32::from).fold(sums[lane], i32::wrapping_add))
        }
    }
}
