//! Scalar arithmetic on the four working types. Narrower types are widened to one of them (see `cast::widened`).

use xconv_ir::Element;

/// Integers wrap. A divisor of zero is the caller's to refuse; here it gives zero.
pub(super) trait Number: Element + 'static {
    const ZERO: Self;
    const ONE: Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
    /// Takes the sign of the dividend.
    fn remainder(self, other: Self) -> Self;
    fn floor_div(self, other: Self) -> Self;
    fn power(self, exponent: Self) -> Self;
    fn negated(self) -> Self;
    fn magnitude(self) -> Self;
    fn is_nan(self) -> bool;

    /// Takes the sign of the divisor.
    fn floor_mod(self, other: Self) -> Self {
        let rest = self.remainder(other);
        if rest != Self::ZERO && (rest < Self::ZERO) != (other < Self::ZERO) { rest.plus(other) } else { rest }
    }

    /// A NaN on either side wins.
    fn greatest(self, other: Self) -> Self {
        if self > other || self.is_nan() { self } else { other }
    }

    fn least(self, other: Self) -> Self {
        if self < other || self.is_nan() { self } else { other }
    }

    /// Keeps a NaN.
    fn within(self, (low, high): (Self, Self)) -> Self {
        let raised = if self < low { low } else { self };
        if raised > high { high } else { raised }
    }

    fn bounds((low, high): (f32, f32)) -> (Self, Self) {
        (Self::from_f64(low.into()), Self::from_f64(high.into()))
    }
}

/// Defines each method from one row: its name, its operands and its value.
macro_rules! methods {
    ($($name:ident($a:ident $(, $b:ident)?) = $value:expr;)*) => {
        $(fn $name(self $(, $b: Self)?) -> Self {
            let $a = self;
            $value
        })*
    };
}

macro_rules! float {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            methods! {
                plus(a, b) = a + b;
                minus(a, b) = a - b;
                times(a, b) = a * b;
                over(a, b) = a / b;
                remainder(a, b) = a % b;
                // LiteRT divides doubles, so `1 // 0.1` is 9.
                floor_div(a, b) = Self::from_f64((a.to_f64() / b.to_f64()).floor());
                power(a, b) = a.powf(b);
                negated(a) = -a;
                magnitude(a) = a.abs();
            }
            fn is_nan(self) -> bool {
                <$rust>::is_nan(self)
            }
        }
    )*};
}

macro_rules! integer {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            methods! {
                plus(a, b) = a.wrapping_add(b);
                minus(a, b) = a.wrapping_sub(b);
                times(a, b) = a.wrapping_mul(b);
                over(a, b) = if b == 0 { 0 } else { a.wrapping_div(b) };
                remainder(a, b) = a.checked_rem(b).unwrap_or(0);
                floor_div(a, b) = a.over(b).minus(Self::from(a.floor_mod(b) != a.remainder(b)));
                power(a, b) = power_by_squaring(a, b as u64);
                negated(a) = a.wrapping_neg();
                magnitude(a) = a.abs_diff(0) as Self;
            }
            fn is_nan(self) -> bool {
                false
            }
        }
    )*};
}

float!(f32, f64);
integer!(i64, u64);

fn power_by_squaring<T: Number>(mut base: T, mut exponent: u64) -> T {
    let mut result = T::ONE;
    while exponent > 0 {
        if exponent & 1 == 1 {
            result = result.times(base);
        }
        base = base.times(base);
        exponent >>= 1;
    }
    result
}

/// Builds a kernel for the working type of a site's first operand. `$build` sees that type as `$name`, and the site
/// with its operands widened as `$wide`.
macro_rules! with_number {
    ($site:expr, |$wide:ident| $name:ident => $build:expr) => {
        with_number!(@each $site, $wide, $name, $build, F32: f32, F64: f64, I64: i64, U64: u64)
    };
    (@each $site:expr, $wide:ident, $name:ident, $build:expr, $($dtype:ident: $rust:ty),*) => {
        super::cast::widened($site, |$wide| match $wide.x().dtype {
            $(xconv_ir::DType::$dtype => {
                type $name = $rust;
                $build
            })*
            _ => Err($site.no_kernel()),
        })
    };
}

/// [`with_number`] for operators that only floats have.
macro_rules! with_float {
    ($site:expr, |$wide:ident| $name:ident => $build:expr) => {
        super::number::with_number!(@each $site, $wide, $name, $build, F32: f32, F64: f64)
    };
}
pub(super) use {with_float, with_number};
