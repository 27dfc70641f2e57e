//! Elementary functions without branches or tables.
//!
//! They use only correctly rounded operations, and so give the same bits on every CPU.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::quad;
use crate::simd::vector::reals::Reals;

/// Adding it leaves the nearest integer in the low bits of the sum, with the bias of an exponent.
const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// What `LN_2` loses in being rounded to f32.
const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2 as f64) as f32;

/// Here the power of two in `exp` has become 0, and there infinity.
const LEAST_EXPONENT: f32 = -88.0;
const MOST_EXPONENT: f32 = 89.0;

#[inline(always)]
fn polynomial<S: FloatSimd, const N: usize>(x: Reals<S>, highest_first: [f32; N]) -> Reals<S> {
    let mut sum = x.constant(highest_first[0]);
    for &coefficient in &highest_first[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `(n + ROUNDER, rest)` such that `exp(x)` is `2^n * exp(rest)`.
#[inline(always)]
fn reduced<S: FloatSimd>(x: Reals<S>) -> (Reals<S>, Reals<S>) {
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let whole = shifted - ROUNDER;
    (shifted, whole.mul_add(-LN_2_REST, whole.mul_add(-LN_2, x)))
}

/// `2^n` from `n + ROUNDER`.
#[inline(always)]
fn power_of_two<S: FloatSimd>(shifted: Reals<S>) -> Reals<S> {
    let s = shifted.simd();
    Reals::from_bits(s, quad!(|part| s.shift_left(shifted.bits()[part], s.splat(23))))
}

/// `exp` of a rest, by the polynomial whose greatest relative error is least: 2e-8.
#[inline(always)]
fn exp_of_rest<S: FloatSimd>(rest: Reals<S>) -> Reals<S> {
    polynomial(rest, [0.001_384_360_7, 0.008_374_196, 0.041_668_005, 0.166_664_3, 0.499_999_94, 1.0, 1.0])
}

/// `exp - 1` of a rest, by Taylor's series, which is accurate near 0 too.
#[inline(always)]
fn expm1_of_rest<S: FloatSimd>(rest: Reals<S>) -> Reals<S> {
    let series = polynomial(rest, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
    (series * rest).mul_add(rest, rest)
}

#[inline(always)]
pub(super) fn exp<S: FloatSimd>(x: Reals<S>) -> Reals<S> {
    let (shifted, rest) = reduced(x.within(-104.0, MOST_EXPONENT));
    // In two factors, so that each is normal while the result overflows or is subnormal.
    let half = (shifted - ROUNDER).mul_add(0.5, ROUNDER);
    (expm1_of_rest(rest) + 1.0) * power_of_two(half) * power_of_two(shifted - (half - ROUNDER))
}

/// `exp` of what is not positive. Nearly all subnormal results, which some CPUs are slow to make, become 0.
#[inline(always)]
pub(super) fn exp_nonpositive<S: FloatSimd>(x: Reals<S>) -> Reals<S> {
    let (shifted, rest) = reduced(x.at_least(LEAST_EXPONENT));
    exp_of_rest(rest) * power_of_two(shifted)
}

/// `exp(x) - 1` of what is not positive.
#[inline(always)]
fn expm1_nonpositive<S: FloatSimd>(x: Reals<S>) -> Reals<S> {
    let (shifted, rest) = reduced(x.at_least(LEAST_EXPONENT));
    let power = power_of_two(shifted);
    expm1_of_rest(rest).mul_add(power, power - 1.0)
}

/// `factor * logistic(x)`
#[inline(always)]
fn gated<S: FloatSimd>(factor: Reals<S>, x: Reals<S>) -> Reals<S> {
    let (shifted, rest) = reduced(-x.within(-MOST_EXPONENT, -LEAST_EXPONENT));
    factor / exp_of_rest(rest).mul_add(power_of_two(shifted), 1.0)
}

#[inline(always)]
pub(super) fn logistic<S: FloatSimd>(x: Reals<S>) -> Reals<S> {
    gated(x.constant(1.0), x)
}

#[inline(always)]
pub(super) fn swish<S: FloatSimd>(x: Reals<S>) -> Reals<S> {
    gated(x, x)
}

#[inline(always)]
pub(super) fn tanh<S: FloatSimd>(x: Reals<S>) -> Reals<S> {
    let less_one = expm1_nonpositive(x.abs() * -2.0);
    (less_one / (less_one + 2.0)).copysign(x)
}

#[inline(always)]
pub(super) fn elu<S: FloatSimd>(x: Reals<S>) -> Reals<S> {
    x.if_negative(expm1_nonpositive(-x.abs()), x)
}

/// Through formula 7.1.26 of Abramowitz and Stegun, whose error in `erf` is under 1.5e-7.
#[inline(always)]
pub(super) fn gelu<S: FloatSimd>(x: Reals<S>) -> Reals<S> {
    const HALVED: [f32; 5] =
        [1.061_405_4 / 2.0, -1.453_152 / 2.0, 1.421_413_7 / 2.0, -0.284_496_74 / 2.0, 0.254_829_6 / 2.0];
    let one = x.constant(1.0);
    let t = one / x.abs().mul_add(0.327_591_1 * FRAC_1_SQRT_2, 1.0);
    let beyond = exp_nonpositive(x * -0.5 * x) * (t * polynomial(t, HALVED));
    x * x.if_negative(beyond, one - beyond)
}

/// `(1 + tanh(u)) / 2` is `logistic(2u)`.
#[inline(always)]
pub(super) fn gelu_tanh<S: FloatSimd>(x: Reals<S>) -> Reals<S> {
    const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    gated(x, x * (x * x).mul_add(0.044715 * SLOPE, SLOPE))
}

#[cfg(test)]
mod tests {
    use crate::Isa;
    use crate::simd::Function;

    /// Over floats of every sign and magnitude, the error is under `relative` of the answer plus `absolute`.
    fn agrees(function: Function, exact: fn(f64) -> f64, relative: f64, absolute: f64) {
        let specials = [f32::INFINITY, f32::NEG_INFINITY, 88.7, -88.5, -103.0];
        let arguments: Vec<f32> = (0..=u32::MAX).step_by(10_007).map(f32::from_bits).chain(specials).collect();
        let mut results = arguments.clone();
        function.apply(Isa::best(), &mut results);
        for (x, found) in arguments.into_iter().zip(results) {
            let wanted = exact(x.into());
            let close = (f64::from(found) - wanted).abs() <= relative * wanted.abs() + absolute;
            let both_nan = found.is_nan() && wanted.is_nan();
            assert!(close || both_nan || found == wanted as f32, "{function:?} at {x}: {found}, not {wanted}");
        }
    }

    #[test]
    fn functions_are_within_a_few_units_of_the_last_place() {
        agrees(Function::Exp, f64::exp, 2e-7, 2e-45);
        agrees(Function::Logistic, |x| 1.0 / (1.0 + (-x).exp()), 3e-7, 2e-38);
        agrees(Function::Swish, |x| x / (1.0 + (-x).exp()), 3e-7, 1e-36);
        agrees(Function::Tanh, f64::tanh, 3e-7, 2e-45);
        agrees(Function::Elu, |x| if x < 0.0 { x.exp_m1() } else { x }, 2e-7, 0.0);
        agrees(Function::Gelu, |x| 0.5 * x * libm::erfc(-x / 2f64.sqrt()), 3e-7, 3e-7);
        let gelu_tanh =
            |x: f64| 0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x)).tanh());
        agrees(Function::GeluTanh, gelu_tanh, 3e-7, 1e-7);
    }
}
