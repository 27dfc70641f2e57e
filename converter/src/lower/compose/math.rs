//! Elementwise functions that TFLite has no operator for.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2};

use xconv_ir::op::{Binary, Comparison, Unary};
use xconv_ir::{Result, ValueId};

use crate::lower::builder::Builder;

/// A minimax fit of `atanh(erf(x)) / x` as a polynomial in `x²`, up to `ERF_REACH`. The relative error of erf is 2e-7.
const ERF: [f64; 7] =
    [1.3809236e-7, -5.5977343e-6, 8.717093e-5, -6.1845005e-4, -1.9349142e-4, 0.10276984, FRAC_2_SQRT_PI];
/// Past this, erf rounds to one.
const ERF_REACH: f64 = 4.2;
/// A minimax fit of `log(erfc(x) / t) + x²` as a polynomial in `t = 2 / (2 + x)`, for `x` from 0 to 10.
const ERFC: [f64; 9] = [
    0.0701320895,
    -0.515421526,
    1.39654308,
    -1.69657895,
    0.796916821,
    -0.214043588,
    0.434030876,
    0.993648975,
    -1.26522802,
];

/// The coefficients come highest power first.
pub(super) fn polynomial(b: &Builder, x: ValueId, coefficients: &[f64]) -> Result<ValueId> {
    let leading = b.add(b.mul(x, coefficients[0])?, coefficients[1])?;
    coefficients[2..].iter().try_fold(leading, |sum, &coefficient| b.add(b.mul(sum, x)?, coefficient))
}

pub fn erf(b: &Builder, x: ValueId) -> Result<ValueId> {
    let square = b.minimum(b.mul(x, x)?, ERF_REACH * ERF_REACH)?;
    b.op(Unary::Tanh, &[b.mul(x, polynomial(b, square, &ERF)?)?])
}

/// Keeps its relative accuracy in the tail, where `1 - erf(x)` is zero.
pub fn erfc(b: &Builder, x: ValueId) -> Result<ValueId> {
    let t = b.div(2.0, b.add(b.op(Unary::Abs, &[x])?, 2.0)?)?;
    let tail = b.mul(t, b.op(Unary::Exp, &[b.sub(polynomial(b, t, &ERFC)?, b.mul(x, x)?)?])?)?;
    b.select(b.binary(Comparison::Less, x, 0.0)?, b.sub(2.0, tail)?, tail)
}

/// Near zero the error is absolute, about 1e-7, as in TensorFlow's converter.
pub fn expm1(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.sub(b.op(Unary::Exp, &[x])?, 1.0)
}

/// Near zero the error is absolute, about 1e-7, as in TensorFlow's converter.
pub fn log1p(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.op(Unary::Log, &[b.add(x, 1.0)?])
}

/// [`log1p`] of an exponential, which keeps its relative accuracy, about 2e-4, however small that is.
fn log1p_of_positive(b: &Builder, x: ValueId) -> Result<ValueId> {
    // Below this, `x` itself is nearer to the result than the logarithm of the rounded sum.
    const CROSSOVER: f64 = 3.5e-4;
    b.minimum(x, log1p(b, b.maximum(x, CROSSOVER)?)?)
}

/// [`log1p`] for a source's own operator, with which a softplus is often spelled. Integer levels are too coarse to
/// show its tail, so a model that `is_integer` is spared the steps.
pub fn log1p_keeping_tail(b: &Builder, x: ValueId, is_integer: bool) -> Result<ValueId> {
    let is_exponential = b.producer_if(x, |op| *op == Unary::Exp.into()).is_some();
    if is_exponential && !is_integer { log1p_of_positive(b, x) } else { log1p(b, x) }
}

/// Past 20 the result rounds to `x`, so `exp` is never asked for more.
pub fn softplus(b: &Builder, x: ValueId, is_integer: bool) -> Result<ValueId> {
    b.maximum(x, log1p_keeping_tail(b, b.op(Unary::Exp, &[b.minimum(x, 20.0)?])?, is_integer)?)
}

pub fn tan(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.div(b.op(Unary::Sin, &[x])?, b.op(Unary::Cos, &[x])?)
}

pub fn atan(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.binary(Binary::Atan2, x, 1.0)
}

/// `sqrt(1 - x²)`, without cancellation near one.
fn cosine_from_sine(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.op(Unary::Sqrt, &[b.mul(b.sub(1.0, x)?, b.add(x, 1.0)?)?])
}

pub fn asin(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.binary(Binary::Atan2, x, cosine_from_sine(b, x)?)
}

pub fn acos(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.binary(Binary::Atan2, cosine_from_sine(b, x)?, x)
}

pub fn cosh(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.add(b.op(Unary::Exp, &[b.sub(x, LN_2)?])?, b.op(Unary::Exp, &[b.sub(-LN_2, x)?])?)
}

/// A product, since the difference of two exponentials cancels near zero.
pub fn sinh(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.mul(b.op(Unary::Tanh, &[x])?, cosh(b, x)?)
}

pub fn asinh(b: &Builder, x: ValueId) -> Result<ValueId> {
    let size = b.op(Unary::Abs, &[x])?;
    // Past 1e9 the square would overflow long before the result does, and the added one is lost anyway.
    let root = b.maximum(size, b.op(Unary::Sqrt, &[b.add(b.op(Unary::Square, &[b.minimum(size, 1e9)?])?, 1.0)?])?)?;
    b.mul(b.op(Unary::Sign, &[x])?, b.op(Unary::Log, &[b.add(size, root)?])?)
}

pub fn acosh(b: &Builder, x: ValueId) -> Result<ValueId> {
    let root = b.mul(b.op(Unary::Sqrt, &[b.sub(x, 1.0)?])?, b.op(Unary::Sqrt, &[b.add(x, 1.0)?])?)?;
    b.op(Unary::Log, &[b.add(x, root)?])
}

pub fn atanh(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.mul(b.op(Unary::Log, &[b.div(b.add(x, 1.0)?, b.sub(1.0, x)?)?])?, 0.5)
}

pub fn is_nan(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.binary(Comparison::NotEqual, x, x)
}

pub fn is_inf(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.binary(Comparison::Equal, b.op(Unary::Abs, &[x])?, f64::INFINITY)
}

pub fn is_finite(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.binary(Comparison::Less, b.op(Unary::Abs, &[x])?, f64::INFINITY)
}

/// Rounds toward zero.
pub fn truncate(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.select(b.binary(Comparison::Less, x, 0.0)?, b.op(Unary::Ceil, &[x])?, b.op(Unary::Floor, &[x])?)
}

/// The remainder with the sign of `x`, as C's `%` and `fmod` give it.
pub fn remainder(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    if b.dtype(x).is_integer() {
        return b.sub(x, b.mul(b.div(x, y)?, y)?);
    }
    let size = b.binary(Binary::FloorMod, b.op(Unary::Abs, &[x])?, b.op(Unary::Abs, &[y])?)?;
    b.mul(b.op(Unary::Sign, &[x])?, size)
}

/// `log(exp(x) + exp(y))`, without overflow.
pub fn log_add_exp(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    let gap = b.select(b.binary(Comparison::Equal, x, y)?, 0.0, b.sub(b.minimum(x, y)?, b.maximum(x, y)?)?)?;
    b.add(b.maximum(x, y)?, log1p(b, b.op(Unary::Exp, &[gap])?)?)
}
