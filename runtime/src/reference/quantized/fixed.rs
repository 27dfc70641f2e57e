//! Fixed-point arithmetic with LiteRT's roundings. `Qn` is an `i32` with `n` integer bits after its sign.

/// A real factor as `multiplier * 2^(shift - 31)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Multiplier {
    pub multiplier: i32,
    pub shift: i32,
}

impl Multiplier {
    pub fn new(real: f64) -> Self {
        let (fraction, shift) = libm::frexp(real);
        let rounded = (fraction * ONE).round();
        let (multiplier, shift) = if rounded == ONE { (1 << 30, shift + 1) } else { (rounded as i32, shift) };
        if shift < -31 { Self { multiplier: 0, shift: 0 } } else { Self { multiplier, shift } }
    }

    /// The factor times `2^bits`.
    pub fn shifted(self, bits: i32) -> Self {
        Self { shift: self.shift + bits, ..self }
    }

    /// Rounds twice: after the product, and after the shift. A left shift wraps.
    #[inline]
    pub fn apply(self, x: i32) -> i32 {
        shift_right(times(x.wrapping_shl(self.shift.max(0) as u32), self.multiplier), -self.shift.min(0))
    }

    /// The multiplier's upper 16 bits, rounded.
    pub fn short(self) -> i32 {
        self.multiplier.saturating_add(1 << 15) >> 16
    }

    /// What [`Self::apply_wide`] shifts its product by.
    pub fn wide_shift(self) -> i32 {
        (15 - self.shift).clamp(1, 62)
    }

    /// For sums of up to 48 bits. It rounds once, but keeps only 16 bits of the multiplier.
    #[inline]
    pub fn apply_wide(self, x: i64) -> i32 {
        let bits = self.wide_shift();
        (x.wrapping_mul(self.short().into()).wrapping_add(1 << (bits - 1)) >> bits) as i32
    }

    /// `1 / sqrt(x)`, by five of Newton's steps in Q3.
    pub fn inverse_sqrt(mut x: i32) -> Self {
        if x <= 1 {
            return Self { multiplier: i32::MAX, shift: 0 };
        }
        let mut shift = -11;
        while x >= 1 << 29 {
            x /= 4;
            shift -= 1;
        }
        let pairs = (x.leading_zeros() as i32 - 1) / 2 - 1;
        let half = shift_right((x << (2 * pairs)) >> 1, 1);
        let shift = shift + pairs;
        let step = |root: i32, _| {
            let cube = shift_left(times(times(root, root), root), 6);
            shift_left(times(3 << 27, root) - times(half, cube), 3)
        };
        let root = times((0..5).fold(1 << 28, step), q0(0.5f64.sqrt()));
        Self { multiplier: root << shift.max(0), shift: shift.min(0) }
    }
}

const ONE: f64 = (1u32 << 31) as f64;

const fn q0(real: f64) -> i32 {
    (real * ONE).round() as i32
}

/// The product of a `Qa` and a `Qb` as a `Q(a + b)`, with halves rounded up.
#[inline]
pub(super) fn times(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31).min(i32::MAX.into()) as i32
}

/// Divides by `2^bits`, with halves away from zero.
#[inline]
pub(super) fn shift_right(x: i32, bits: i32) -> i32 {
    let bits = bits.clamp(0, 62);
    let magnitude = (i64::from(x).abs() + (1 << bits >> 1)) >> bits;
    (magnitude * i64::from(x.signum())) as i32
}

/// Multiplies by `2^bits`, and saturates.
fn shift_left(x: i32, bits: i32) -> i32 {
    (i64::from(x) << bits).clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// The mean, with halves away from zero.
fn half_sum(a: i32, b: i32) -> i32 {
    let sum = i64::from(a) + i64::from(b);
    ((sum + sum.signum()) / 2) as i32
}

/// `exp` from a Q5 that is not positive to Q0: a Taylor series on the last quarter, and a factor for each higher bit.
pub(super) fn exp(x: i32) -> i32 {
    const QUARTER: i32 = 1 << 24;
    if x == 0 {
        return i32::MAX;
    }
    let rest = (x & (QUARTER - 1)) - QUARTER;
    let offset = shift_left(rest, 5) + q0(0.125);
    let square = times(offset, offset);
    let higher = times(shift_right(times(square, square), 2) + times(square, offset), q0(1.0 / 3.0));
    let centre = q0((-0.125f64).exp());
    let series = centre + times(centre, offset + shift_right(higher + square, 1));
    let quarters = rest.wrapping_sub(x) / QUARTER;
    let set_bits = (0..7).map(|bit| 1 << bit).filter(|bit| quarters & bit != 0);
    set_bits.fold(series, |product, bit: i32| times(product, q0((f64::from(bit) / -4.0).exp())))
}

/// `1 / (1 + x)` in Q0, for a Q0 that is not negative, by three of Newton's steps in Q2.
fn reciprocal_of_one_plus(x: i32) -> i32 {
    let half = half_sum(x, i32::MAX);
    let start = q0(48.0 / 17.0 / 4.0) + times(half, q0(-32.0 / 17.0 / 4.0));
    let step = |guess: i32, _| guess + shift_left(times(guess, (1 << 29) - times(half, guess)), 2);
    shift_left((0..3).fold(start, step), 1)
}

/// For a positive integer, a Q0 and a number of bits with `1 / x = q0 / 2^bits`.
pub(super) fn reciprocal(x: u64) -> (i32, i32) {
    let bits = x.max(1).ilog2();
    let fraction = (x << (63 - bits) << 1 >> 33) as i32;
    (reciprocal_of_one_plus(fraction), bits as i32)
}

/// The logarithm from a Q12 of at least one to Q5: a rational function, on a mantissa within a factor `2^(1/4)` of
/// `2^(-1/4)`.
pub(super) fn log(x: i32) -> i32 {
    const QUARTER: i32 = 1 << 23;
    let sqrt_half = q0(0.5f64.sqrt());
    let fourth_root = 2f64.powf(0.25);
    let headroom = |x: i32| x.leading_zeros() as i32 - 1;
    let own = headroom(x);
    let lowered = headroom(times(x, sqrt_half));
    let mantissa = shift_left(times(shift_left(x, own), sqrt_half), 1).min(shift_left(x, lowered));
    let exponent = (((11 - own) << 25) + QUARTER).max(((12 - lowered) << 25) - QUARTER);

    let centre = q0(1.0 / fourth_root);
    let mean = half_sum(mantissa, centre);
    let offset = 2 * (mantissa - centre);
    let square = times(offset, offset);
    let above = times(offset, mantissa) + times(times(offset, square), q0(11.0 / 240.0 * fourth_root));
    let factor = q0(2.0 / fourth_root - fourth_root) + offset + times(q0(fourth_root / 20.0), square);
    let below = times(mean, factor) + times(q0(fourth_root / 4.0), offset);
    let fraction = times(shift_right(above, 6), reciprocal_of_one_plus(below));
    shift_left(times(exponent, q0(std::f64::consts::LN_2)) + fraction, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn real(x: i32, integer_bits: i32) -> f64 {
        f64::from(x) * 2f64.powi(integer_bits - 31)
    }

    #[test]
    fn a_multiplier_rounds_twice() {
        // 5 / 4 is nearer to 1, but the product rounds 2.5 to 3, and the shift 1.5 to 2.
        assert_eq!([5, -5, -6].map(|x| Multiplier::new(0.25).apply(x)), [2, -1, -2]);
        assert_eq!(Multiplier::new(1.0 - 1e-12), Multiplier { multiplier: 1 << 30, shift: 1 });
        assert_eq!(Multiplier::new(1e-12).apply(i32::MAX), 0);
    }

    #[test]
    fn functions_are_near_the_real_ones() {
        for x in (1 << 19..i32::MAX).step_by(999_983) {
            assert!((real(exp(-x), 0) - real(-x, 5).exp()).abs() < 1e-6, "exp of {x}");
            assert!((real(log(x), 5) - real(x, 12).ln()).abs() < 1e-6, "log of {x}");
            let (inverse, bits) = reciprocal(x as u64);
            assert!((real(inverse, -bits) * f64::from(x) - 1.0).abs() < 1e-6, "reciprocal of {x}");
            let root = Multiplier::inverse_sqrt(x);
            assert!((real(root.multiplier, root.shift) * f64::from(x).sqrt() - 1.0).abs() < 1e-5, "root of {x}");
        }
    }
}
