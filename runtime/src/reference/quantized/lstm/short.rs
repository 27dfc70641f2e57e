//! The logistic function and tanh in 16-bit fixed point, as LiteRT's LSTMs compute them. The results are Q0.15.

use std::sync::LazyLock;

use crate::reference::quantized::fixed::shift_right;

pub(super) const ONE: i32 = i16::MAX as i32;

pub(super) fn saturated(x: i32) -> i32 {
    x.clamp(i16::MIN.into(), i16::MAX.into())
}

/// The product with a Q0.15, with halves rounded up.
pub(super) fn times(a: i32, b: i32) -> i32 {
    saturated((a * b + (1 << 14)) >> 15)
}

const fn q0(real: f64) -> i32 {
    (real * 32768.0).round() as i32
}

/// `exp(-2^n / 4)`, for each bit `n` of a count of quarters.
static FACTORS: LazyLock<[i32; 7]> =
    LazyLock::new(|| std::array::from_fn(|bit| q0((f64::from(1 << bit) / -4.0).exp())));

/// `exp(-1/8)`
const CENTRE: i32 = 28918;

/// For a negative `x`: a Taylor series on its last quarter, and a factor for each higher bit.
fn exp(x: i32, integer_bits: i32) -> i32 {
    let quarter = 1 << (13 - integer_bits);
    if x < -128 * quarter {
        return 0;
    }
    let rest = (x & (quarter - 1)) - quarter;
    let offset = (rest << integer_bits) + q0(0.125);
    let square = times(offset, offset);
    let higher = times(shift_right(times(square, square), 2) + times(square, offset), q0(1.0 / 3.0));
    let series = saturated(CENTRE + times(CENTRE, offset + shift_right(higher + square, 1)));
    let quarters = (rest - x) / quarter;
    let factors = FACTORS.iter().enumerate().filter(|(bit, _)| quarters >> bit & 1 == 1);
    factors.fold(series, |product, (_, &factor)| times(product, factor))
}

/// `2 / (1 + x)` in Q2.13, by three of Newton's steps.
fn twice_reciprocal_of_one_plus(x: i32) -> i32 {
    let half = (x + ONE + 1) / 2;
    let start = q0(48.0 / 17.0 / 4.0) + times(half, q0(-32.0 / 17.0 / 4.0));
    (0..3).fold(start, |guess, _| guess + saturated(times(guess, (1 << 13) - times(half, guess)) << 2))
}

/// Of a Q3.12.
pub(super) fn logistic(x: i32) -> i32 {
    if x == 0 {
        return q0(0.5);
    }
    let upper = saturated(twice_reciprocal_of_one_plus(exp(-x.abs(), 3)) << 1);
    if x > 0 { upper } else { ONE - upper }
}

pub(super) fn tanh(x: i32, integer_bits: i32) -> i32 {
    if x == 0 {
        return 0;
    }
    // One more integer bit doubles the number.
    let quotient = twice_reciprocal_of_one_plus(exp(-x.abs(), integer_bits + 1));
    saturated((quotient - (1 << 13)) << 2) * x.signum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_near_the_real_ones() {
        for x in -32768..32768 {
            let real = f64::from(x) / 4096.0;
            assert!((logistic(x) - q0(1.0 / (1.0 + (-real).exp()))).abs() <= 8, "logistic of {x}");
            for bits in 0..=6 {
                assert!(
                    (tanh(x, bits) - q0((real * 2f64.powi(bits - 3)).tanh())).abs() <= 16,
                    "tanh of {x} in Q{bits}"
                );
            }
        }
    }
}
