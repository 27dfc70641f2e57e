//! The gamma family and the inverse error function. Their errors are about 1e-6, absolute.

use std::f64::consts::{PI, TAU};

use xconv_ir::op::{Comparison, Unary};
use xconv_ir::{Result, ValueId};

use super::math::{polynomial, tan};
use crate::lower::builder::Builder;

/// The asymptotic series hold from here on, and recurrences bridge the gap.
const SHIFT: u8 = 4;

/// Whether `x` lies left of the series' domain, its mirror image there or else itself, and `π x` within a period.
fn reflected(b: &Builder, x: ValueId) -> Result<[ValueId; 3]> {
    let is_left = b.binary(Comparison::LessEqual, x, 0.0)?;
    Ok([is_left, b.select(is_left, b.sub(1.0, x)?, x)?, b.mul(b.sub(x, b.op(Unary::Round, &[x])?)?, PI)?])
}

pub fn log_gamma(b: &Builder, x: ValueId) -> Result<ValueId> {
    let ([is_left, x, angle], log) = (reflected(b, x)?, |x| b.op(Unary::Log, &[x]));
    let z = b.add(x, f64::from(SHIFT))?;
    let r = b.div(1.0, z)?;
    let bridge = (1..SHIFT).try_fold(b.mul(x, r)?, |all, i| b.mul(all, b.mul(b.add(x, f64::from(i))?, r)?))?;
    let series = b.mul(polynomial(b, b.mul(r, r)?, &[1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0])?, r)?;
    let leading = b.sub(b.mul(b.sub(x, 0.5)?, log(z)?)?, b.add(z, -0.5 * TAU.ln())?)?;
    let right = b.add(leading, b.sub(series, log(bridge)?)?)?;
    let sine = b.op(Unary::Abs, &[b.op(Unary::Sin, &[angle])?])?;
    b.select(is_left, b.sub(log(b.div(PI, sine)?)?, right)?, right)
}

pub fn digamma(b: &Builder, x: ValueId) -> Result<ValueId> {
    let [is_left, x, angle] = reflected(b, x)?;
    let z = b.add(x, f64::from(SHIFT))?;
    let r = b.div(1.0, z)?;
    let series = polynomial(b, b.mul(r, r)?, &[-1.0 / 252.0, 1.0 / 120.0, -1.0 / 12.0, 0.0])?;
    let far = b.add(b.sub(b.op(Unary::Log, &[z])?, b.mul(r, 0.5)?)?, series)?;
    let right = (0..SHIFT).try_fold(far, |sum, i| b.sub(sum, b.div(1.0, b.add(x, f64::from(i))?)?))?;
    b.select(is_left, b.sub(right, b.div(PI, tan(b, angle)?)?)?, right)
}

/// Giles's two fits of `erfinv(x) / x`, in `w = -log(1 - x²)`.
pub fn inverse_erf(b: &Builder, x: ValueId) -> Result<ValueId> {
    const CENTRE: [f64; 9] = [
        2.81022636e-8,
        3.43273939e-7,
        -3.5233877e-6,
        -4.39150654e-6,
        2.1858087e-4,
        -1.25372503e-3,
        -4.17768164e-3,
        0.246640727,
        1.50140941,
    ];
    const TAIL: [f64; 9] = [
        -2.00214257e-4,
        1.00950558e-4,
        1.34934322e-3,
        -3.67342844e-3,
        5.73950773e-3,
        -7.6224613e-3,
        9.43887047e-3,
        1.00167406,
        2.83297682,
    ];
    let w = b.op(Unary::Neg, &[b.op(Unary::Log, &[b.mul(b.sub(1.0, x)?, b.add(x, 1.0)?)?])?])?;
    let tail = polynomial(b, b.sub(b.op(Unary::Sqrt, &[w])?, 3.0)?, &TAIL)?;
    // At ±1 the tail's polynomial runs to minus infinity.
    let ratio = b.select(b.binary(Comparison::Less, w, 5.0)?, polynomial(b, b.sub(w, 2.5)?, &CENTRE)?, tail)?;
    b.mul(b.op(Unary::Abs, &[ratio])?, x)
}
