//! The rectifiers, from the maxima, minima and selections that spell them.

use xconv_ir::op::{Binary, Comparison, Unary};
use xconv_ir::traits::CLAMPS;
use xconv_ir::{Op, ValueId};

use super::site::{Root, Site};

/// The operand and the limits of an operator that only clamps.
fn clamped(site: &Site<'_>, value: ValueId) -> Option<(ValueId, [f64; 2])> {
    let is_clamp =
        |op: &Op| op.clamp_bounds().is_some() || matches!(op, Op::Binary(Binary::Maximum | Binary::Minimum, _));
    let producer = site.producer_if(value, is_clamp)?;
    if let Some((low, high)) = producer.op.clamp_bounds() {
        return Some((producer.inputs[0], [low.into(), high.into()]));
    }
    let from_below = site.with_number(value, Binary::Maximum).map(|(x, low)| (x, [low, f64::INFINITY]));
    from_below.or_else(|| site.with_number(value, Binary::Minimum).map(|(x, high)| (x, [f64::NEG_INFINITY, high])))
}

pub(super) fn bounds(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (inner, [low, high]) = clamped(site, root.value).filter(|_| site.is_float(root.value))?;
    let named = |x, limits: [f64; 2]| {
        let clamp = CLAMPS.iter().find(|clamp| [clamp.bounds.0, clamp.bounds.1].map(f64::from) == limits)?;
        site.op(clamp.op, &[x]).ok()
    };
    let joined = || {
        let (x, limits) = clamped(site, inner).filter(|_| low <= high)?;
        named(x, limits.map(|limit| limit.clamp(low, high)))
    };
    joined().or_else(|| named(inner, [low, high]))
}

/// `x` above zero, and `x` times the constant `slope` below.
fn leaky(site: &Site<'_>, x: ValueId, slope: ValueId) -> Option<ValueId> {
    match site.splat(slope) {
        Some(alpha) => site.op(Op::LeakyRelu { alpha: alpha as f32 }, &[x]).ok(),
        None => site.binary(Binary::Prelu, x, slope).ok(),
    }
}

/// `x > 0 ? x : 0` and `x > 0 ? x : slope * x`, with any of the four comparisons.
pub(super) fn select_by_sign(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let [condition, chosen, otherwise] = site.operands(root.value, Op::Select).filter(|_| site.is_float(root.value))?;
    let comparison = site.producer(condition)?;
    let (x, is_first) = match comparison.inputs[..] {
        [x, zero] if site.splat(zero) == Some(0.0) => (x, true),
        [zero, x] if site.splat(zero) == Some(0.0) => (x, false),
        _ => return None,
    };
    let holds_above = match comparison.op {
        Op::Compare(Comparison::Greater | Comparison::GreaterEqual) => is_first,
        Op::Compare(Comparison::Less | Comparison::LessEqual) => !is_first,
        _ => return None,
    };
    let (above, below) = if holds_above { (chosen, otherwise) } else { (otherwise, chosen) };
    if above != x {
        return None;
    }
    if site.splat(below) == Some(0.0) {
        // A selection may be there to turn NaN into zero, which a rectifier need not do.
        return (!holds_above).then(|| site.op(Unary::Relu, &[x]).ok())?;
    }
    site.with_constant(below, Binary::Mul)
        .filter(|&(scaled, _)| scaled == x)
        .and_then(|(_, slope)| leaky(site, x, slope))
}

/// `max(x, slope * x)`.
pub(super) fn larger_of_two_slopes(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    site.either(root.value, Binary::Maximum, |x, below| {
        let (scaled, slope) = site.with_constant(below, Binary::Mul)?;
        (scaled == x && site.magnitude(slope)? <= 1.0).then(|| leaky(site, x, slope))?
    })
}

/// `relu(x) ± c * relu(-x)` and `relu(x) ± c * min(x, 0)`.
pub(super) fn two_rectifiers(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (kind @ (Binary::Add | Binary::Sub), operands) = root.binary()? else { return None };
    let joined = |above, below| {
        let (x, (part, factor)) = (site.unary(above, Unary::Relu)?, site.with_constant(below, Binary::Mul)?);
        let is_mirrored = site.unary(part, Unary::Relu).and_then(|minus| site.unary(minus, Unary::Neg)) == Some(x);
        if !site.is_float(x) || !is_mirrored && site.with_number(part, Binary::Minimum) != Some((x, 0.0)) {
            return None;
        }
        leaky(site, x, if is_mirrored == (kind == Binary::Sub) { factor } else { site.op(Unary::Neg, &[factor]).ok()? })
    };
    if kind == Binary::Add { site.either(root.value, kind, joined) } else { joined(operands[0], operands[1]) }
}
