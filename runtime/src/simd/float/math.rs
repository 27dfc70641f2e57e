//! Elementary functions without branches or tables, so that loops over them vectorize.
//!
//! They use only correctly rounded operations, and so give the same bits on every CPU.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use crate::simd::vector::floats::within;

/// Adding it leaves the nearest integer in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0;

/// What `LN_2` loses in being rounded to f32.
const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2 as f64) as f32;

/// Below it, `exp` is subnormal.
const LEAST_NORMAL_EXPONENT: f32 = -87.3;

#[inline(always)]
fn polynomial<const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    let mut sum = highest_first[0];
    for &coefficient in &highest_first[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `(n, p)` such that `exp(x)` is `2^n * (1 + p)`.
#[inline(always)]
fn reduced(x: f32) -> (i32, f32) {
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let whole = shifted - ROUNDER;
    let rest = whole.mul_add(-LN_2_REST, whole.mul_add(-LN_2, x));
    let series = polynomial(rest, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, (series * rest).mul_add(rest, rest))
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) as u32) << 23)
}

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    let (n, p) = reduced(within(x, (-104.0, 89.0)));
    // In two factors, so that each is normal while the result overflows or is subnormal.
    (1.0 + p) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1))
}

/// `exp` of what is not positive. Subnormal results, which some CPUs are slow to make, become 0.
#[inline(always)]
pub(super) fn exp_nonpositive(x: f32) -> f32 {
    let (n, p) = reduced(x);
    if x < LEAST_NORMAL_EXPONENT { 0.0 } else { p.mul_add(power_of_two(n), power_of_two(n)) }
}

/// `exp(x) - 1` of what is not positive, accurate near 0 too.
#[inline(always)]
fn expm1_nonpositive(x: f32) -> f32 {
    let (n, p) = reduced(x);
    if x < LEAST_NORMAL_EXPONENT { -1.0 } else { p.mul_add(power_of_two(n), power_of_two(n) - 1.0) }
}

#[inline(always)]
pub(super) fn logistic(x: f32) -> f32 {
    let small = exp_nonpositive(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    let less_one = expm1_nonpositive(-2.0 * x.abs());
    (less_one / (less_one + 2.0)).copysign(x)
}

#[inline(always)]
pub(super) fn elu(x: f32) -> f32 {
    let below = expm1_nonpositive(-x.abs());
    if x < 0.0 { below } else { x }
}

/// Through formula 7.1.26 of Abramowitz and Stegun, whose error in `erf` is under 1.5e-7.
#[inline(always)]
pub(super) fn gelu(x: f32) -> f32 {
    let t = 1.0 / x.abs().mul_add(0.327_591_1 * FRAC_1_SQRT_2, 1.0);
    let series = polynomial(t, [1.061_405_4, -1.453_152, 1.421_413_7, -0.284_496_74, 0.254_829_6]);
    let beyond = 0.5 * t * series * exp_nonpositive(-0.5 * x * x);
    x * if x < 0.0 { beyond } else { 1.0 - beyond }
}

/// `(1 + tanh(u)) / 2` is `logistic(2u)`.
#[inline(always)]
pub(super) fn gelu_tanh(x: f32) -> f32 {
    x * logistic(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (0.044715 * x * x).mul_add(x, x))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over floats of every sign and magnitude, the error is under `relative` of the answer plus `absolute`.
    fn agrees(ours: fn(f32) -> f32, exact: fn(f64) -> f64, relative: f64, absolute: f64) {
        let specials = [f32::INFINITY, f32::NEG_INFINITY, 88.7, -103.0];
        for x in (0..=u32::MAX).step_by(10_007).map(f32::from_bits).chain(specials) {
            let found = ours(x);
            let wanted = exact(x.into());
            let close = (f64::from(found) - wanted).abs() <= relative * wanted.abs() + absolute;
            let both_nan = found.is_nan() && wanted.is_nan();
            assert!(close || both_nan || found == wanted as f32, "at {x}: {found}, not {wanted}");
        }
    }

    #[test]
    fn functions_are_within_a_few_units_of_the_last_place() {
        agrees(exp, f64::exp, 2e-7, 2e-45);
        agrees(logistic, |x| 1.0 / (1.0 + (-x).exp()), 3e-7, 2e-38);
        agrees(tanh, f64::tanh, 3e-7, 2e-45);
        agrees(elu, |x| if x < 0.0 { x.exp_m1() } else { x }, 2e-7, 0.0);
        agrees(gelu, |x| 0.5 * x * libm::erfc(-x / 2f64.sqrt()), 3e-7, 3e-7);
        let inner = |x: f64| (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x);
        assert!((f64::from(gelu_tanh(-1.5)) + 0.75 * (1.0 + inner(-1.5).tanh())).abs() < 1e-7);
    }
}
