//! Functions that a device has no operator for, from those that it has.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use xconv_capabilities::Fault;
use xconv_ir::op::{Activation, Binary, Comparison, Reduction, Unary};
use xconv_ir::{DType, Op, Result, ValueId};

use super::super::{Site, one};
use crate::lower::builder::Builder;
use crate::lower::erf;

/// The weight of the cube in GELU's tanh form.
const GELU_CUBE: f64 = 0.044715;
const HIGHEST_MULTIPLIED_POWER: f64 = 64.0;

pub(super) fn compose(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    let (b, x) = (site.builder, site.inputs[0]);
    let is_float = b.dtype(x) == DType::F32;
    let is_lacking = matches!(fault, Fault::Operator | Fault::Type(DType::I32));
    // An NPU's CPU has a kernel for a norm, which rounds less than its parts would.
    let has_kernel = site.capabilities.has_operator(site.op);
    one(match *site.op {
        Op::Binary(Binary::Pow, _) if is_float && !is_safe_power(site) => power(site),
        Op::Softmax { beta } if beta != 1.0 => b.op(Op::Softmax { beta: 1.0 }, &[b.mul(x, f64::from(beta))?]),
        _ if !is_lacking => return Ok(None),
        Op::Unary(Unary::Gelu) if site.stays_float() => {
            b.mul(b.mul(x, 0.5)?, b.add(erf(b, b.mul(x, FRAC_1_SQRT_2)?)?, 1.0)?)
        }
        Op::Unary(Unary::Gelu | Unary::GeluTanh) => gelu_by_logistic(b, x),
        Op::Unary(Unary::ZerosLike) => b.filled(b.dtype(x), &b.shape(x), 0.0),
        Op::Unary(Unary::Neg) => b.mul(x, -1.0),
        Op::Unary(Unary::Square) => b.mul(x, x),
        Op::Unary(Unary::Abs) => b.maximum(x, b.mul(x, -1.0)?),
        Op::Unary(Unary::Sign) => {
            let is = |comparison| b.cast(b.binary(comparison, x, 0.0)?, b.dtype(x));
            b.sub(is(Comparison::Greater)?, is(Comparison::Less)?)
        }
        Op::Binary(kind @ (Binary::FloorDiv | Binary::FloorMod), _) if !is_float => floored(b, kind, x, site.inputs[1]),
        Op::Binary(Binary::Div, Activation::None) if is_float && b.tensor(site.inputs[1]).is_some() => {
            b.mul(x, b.div(1.0, site.inputs[1])?)
        }
        Op::LogSoftmax if !has_kernel => {
            let last = [b.rank(x) - 1];
            let lowered = b.sub(x, b.reduce(Reduction::Max, x, &last, true)?)?;
            let total = b.reduce(Reduction::Sum, b.op(Unary::Exp, &[lowered])?, &last, true)?;
            b.sub(lowered, b.op(Unary::Log, &[total])?)
        }
        Op::L2Normalize if !has_kernel => {
            let total = b.reduce(Reduction::Sum, b.mul(x, x)?, &[b.rank(x) - 1], true)?;
            b.mul(x, b.op(Unary::Rsqrt, &[b.maximum(total, 1e-12)?])?)
        }
        _ => return Ok(None),
    })
}

/// The tanh form, since `(1 + tanh(u)) / 2` is the logistic of `2u`.
///
/// It stands for the exact GELU too where integers follow. The two differ by under 5e-4, and the error function takes
/// three times the operators, each of which would round.
fn gelu_by_logistic(b: &Builder, x: ValueId) -> Result<ValueId> {
    let slope = 2.0 * FRAC_2_PI.sqrt();
    let factor = b.add(b.mul(b.mul(x, x)?, slope * GELU_CUBE)?, slope)?;
    b.mul(x, b.op(Unary::Logistic, &[b.mul(x, factor)?])?)
}

/// Whether the device has a `POW`, and it is right for this exponent even if it works through a logarithm.
fn is_safe_power(site: &Site<'_>) -> bool {
    let is_positive_fraction = |exponent: f64| exponent > 0.0 && exponent.fract() != 0.0;
    site.capabilities.has_operator(site.op) && site.splat(site.inputs[1]).is_some_and(is_positive_fraction)
}

fn power(site: &Site<'_>) -> Result<ValueId> {
    let (b, x, y) = (site.builder, site.inputs[0], site.inputs[1]);
    let by_logarithm = |base| b.op(Unary::Exp, &[b.mul(b.op(Unary::Log, &[base])?, y)?]);
    let has_positive_base = b.tensor(x).is_some_and(|base| base.to_f64s().iter().all(|&number| number > 0.0));
    let result = match b.splat(y) {
        Some(0.0) => b.scalar(DType::F32, 1.0),
        Some(0.5) => b.op(Unary::Sqrt, &[x])?,
        Some(-0.5) => b.op(Unary::Rsqrt, &[x])?,
        Some(exponent) if exponent < 0.0 => b.div(1.0, b.binary(Binary::Pow, x, -exponent)?)?,
        Some(exponent) if exponent.fract() != 0.0 => by_logarithm(x)?,
        Some(exponent) if exponent <= HIGHEST_MULTIPLIED_POWER => by_squaring(b, x, exponent as u32)?,
        _ if has_positive_base => by_logarithm(x)?,
        _ => {
            // A negative base has a power only where the exponent is whole, and an odd one keeps its sign.
            let is_whole = b.binary(Comparison::Equal, b.op(Unary::Floor, &[y])?, y)?;
            let is_odd = b.binary(Comparison::Equal, b.binary(Binary::FloorMod, y, 2.0)?, 1.0)?;
            let size = by_logarithm(b.select(is_whole, b.op(Unary::Abs, &[x])?, x)?)?;
            let is_negative = b.and(b.binary(Comparison::Less, x, 0.0)?, is_odd)?;
            let signed = b.select(is_negative, b.op(Unary::Neg, &[size])?, size)?;
            b.select(b.binary(Comparison::Equal, y, 0.0)?, 1.0, signed)?
        }
    };
    b.broadcast_to(result, &b.shape(site.result()?))
}

fn by_squaring(b: &Builder, x: ValueId, exponent: u32) -> Result<ValueId> {
    if exponent == 1 {
        return Ok(x);
    }
    let half = by_squaring(b, x, exponent / 2)?;
    let square = b.mul(half, half)?;
    if exponent.is_multiple_of(2) { Ok(square) } else { b.mul(square, x) }
}

/// The floored quotient or remainder of integers, from the quotient that rounds toward zero.
fn floored(b: &Builder, kind: Binary, x: ValueId, y: ValueId) -> Result<ValueId> {
    let quotient = b.div(x, y)?;
    let rest = b.sub(x, b.mul(quotient, y)?)?;
    let is_too_high = b.binary(Comparison::Less, b.mul(rest, b.op(Unary::Sign, &[y])?)?, 0.0)?;
    let excess = b.cast(is_too_high, b.dtype(x))?;
    if kind == Binary::FloorDiv { b.sub(quotient, excess) } else { b.add(rest, b.mul(excess, y)?) }
}
