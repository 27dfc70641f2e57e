//! Identities of arithmetic and logic, and one spelling for what has several.

use xconv_ir::op::{Binary, Comparison, Unary};
use xconv_ir::{DType, Op, ValueId};

use super::site::{Root, Site};

/// Regrouping `(x + a) + b` or `(x + a) * b` loses about one rounding of the shift, so a larger one stays where it is.
const LARGEST_MOVABLE_SHIFT: f32 = 64.0;

pub(super) fn neutral_operand(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (kind, [x, y]) = root.binary()?;
    let (neutral, commutes) = match kind {
        Binary::Add | Binary::LogicalOr | Binary::BitwiseXor => (0.0, true),
        Binary::Mul | Binary::LogicalAnd => (1.0, true),
        Binary::Maximum => (f64::NEG_INFINITY, true),
        Binary::Minimum => (f64::INFINITY, true),
        Binary::Sub | Binary::RightShift => (0.0, false),
        Binary::Div | Binary::Pow => (1.0, false),
        _ => return None,
    };
    if site.dtype(x) == DType::C64 {
        return None;
    }
    let other = |x, y| (site.builder.splat(y) == Some(neutral) && site.shape(x) == site.shape(root.value)).then_some(x);
    other(x, y).or_else(|| other(y, x).filter(|_| commutes))
}

pub(super) fn logic(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    match (&root.op, &root.inputs[..]) {
        (Op::Select, &[condition, x, y]) => match site.builder.splat(condition) {
            Some(flag) => Some(if flag == 0.0 { y } else { x }).filter(|&x| site.shape(x) == site.shape(root.value)),
            None => site.select(site.unary(condition, Unary::LogicalNot)?, y, x).ok(),
        },
        (Op::Unary(Unary::LogicalNot), &[x]) => site.unary(x, Unary::LogicalNot).or_else(|| {
            let comparison = site.producer(site.sole(x)?)?;
            // NaN is neither less nor greater nor equal, so only equality has an opposite among floats.
            let opposite = match (comparison.op, site.dtype(comparison.inputs[0]).is_float()) {
                (Op::Compare(Comparison::Equal), _) => Comparison::NotEqual,
                (Op::Compare(Comparison::NotEqual), _) => Comparison::Equal,
                (Op::Compare(Comparison::Less), false) => Comparison::GreaterEqual,
                (Op::Compare(Comparison::LessEqual), false) => Comparison::Greater,
                (Op::Compare(Comparison::Greater), false) => Comparison::LessEqual,
                (Op::Compare(Comparison::GreaterEqual), false) => Comparison::Less,
                _ => return None,
            };
            site.op(opposite, &comparison.inputs).ok()
        }),
        _ => None,
    }
}

/// Whether every value of `from` is a value of `to`.
fn is_lossless(from: DType, to: DType) -> bool {
    let is_wider = to.size() > from.size();
    match from {
        DType::Bool => true,
        _ if from.is_integer() && to.is_integer() => is_wider && (from.is_unsigned() || !to.is_unsigned()),
        _ => is_wider && matches!(to, DType::F32 | DType::F64) && from != DType::C64,
    }
}

pub(super) fn cast_chain(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let Op::Cast { to } = root.op else { return None };
    let (between, [x]) =
        (site.dtype(root.inputs[0]), site.operands(root.inputs[0], Op::Cast { to: site.dtype(root.inputs[0]) })?);
    // A float that is out of an integer's range need not wrap as a wider integer does.
    let wraps_alike = !between.is_float() || !to.is_integer() || site.dtype(x) == to || site.dtype(x) == DType::Bool;
    (is_lossless(site.dtype(x), between) && wraps_alike).then(|| site.cast(x, to).ok())?
}

pub(super) fn power(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    if let Some(base) = site.squared(root.value).filter(|&base| site.is_float(base)) {
        let uses = site.usage(base).count;
        let [x, y] = site.operands(base, Binary::Sub).filter(|_| uses <= root.inputs.len())?;
        return site.op(Binary::SquaredDifference, &[x, y]).ok();
    }
    let (Binary::Pow, [x, exponent]) = root.binary()? else { return None };
    match site.splat(exponent)? {
        2.0 => site.mul(x, x).ok(),
        _ if !site.is_float(x) || root.is_exact => None,
        3.0 => site.mul(site.mul(x, x).ok()?, x).ok(),
        0.5 => site.op(Unary::Sqrt, &[x]).ok(),
        -0.5 => site.op(Unary::Rsqrt, &[x]).ok(),
        -1.0 => site.div(1.0, x).ok(),
        _ => None,
    }
}

/// TFLite quantizes a product, and not a square.
pub(super) fn square_as_product(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    site.unary(root.value, Unary::Square).filter(|&x| site.is_float(x)).and_then(|x| site.mul(x, x).ok())
}

/// Moves a negation outward until a constant or a sum absorbs it. All of this is exact but for the sign of a zero.
pub(super) fn negation(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (negated, negate) = (|x| site.unary(x, Unary::Neg), |x| site.op(Unary::Neg, &[x]).ok());
    if !site.is_float(root.value) {
        return None;
    }
    if let Some(x) = negated(root.value) {
        let scaled =
            || site.with_constant(site.sole(x)?, Binary::Mul).and_then(|(x, by)| site.mul(x, negate(by)?).ok());
        return negated(x).or_else(scaled);
    }
    match root.binary()? {
        (Binary::Sub, [x, y]) if site.tensor(y).is_some() => site.add(x, negate(y)?).ok(),
        (Binary::Sub, [x, y]) if site.splat(x) == Some(0.0) => negate(y),
        (Binary::Sub, [x, y]) => site.add(x, negated(y)?).ok(),
        (Binary::Add, _) => site.either(root.value, Binary::Add, |x, y| site.sub(x, negated(y)?).ok()),
        (Binary::Mul, _) => site.either(root.value, Binary::Mul, |x, y| match site.tensor(y) {
            Some(_) => site.mul(negated(x)?, negate(y)?).ok(),
            None => negate(site.mul(negated(site.sole(x)?)?, y).ok()?),
        }),
        _ => None,
    }
}

/// TFLite quantizes a product and a reciprocal root, and not a quotient.
pub(super) fn division(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (Binary::Div, [x, y]) = root.binary().filter(|_| site.is_float(root.value))? else { return None };
    if let Some(divisor) = site.tensor(y) {
        let is_power_of_two = |y: f32| y.to_bits() << 9 == 0;
        let inverts = |&y: &f32| y.is_normal() && y.recip().is_normal() && (!root.is_exact || is_power_of_two(y));
        return divisor.values::<f32>().ok()?.iter().all(inverts).then(|| site.mul(x, site.div(1.0, y).ok()?).ok())?;
    }
    let square = site.unary(site.sole(y).filter(|_| !root.is_exact)?, Unary::Sqrt)?;
    site.mul(x, site.op(Unary::Rsqrt, &[square]).ok()?).ok()
}

/// Brings a chain of constant scales and shifts down to one of each.
pub(super) fn merge_constants(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (kind @ (Binary::Add | Binary::Mul), _) = root.binary()? else { return None };
    let (inner, outer) =
        site.with_constant(root.value, kind).filter(|_| site.is_float(root.value) && !root.is_exact)?;
    let step = |value, kind| site.with_constant(site.sole(value)?, kind);
    let is_small = |shift: &ValueId| site.magnitude(*shift).is_some_and(|size| size <= LARGEST_MOVABLE_SHIFT);
    // Two constants along different axes would merge into a large one.
    let merged = |kind, a, b| {
        let value = site.binary(kind, a, b).ok()?;
        let count = |value| site.ty(value).element_count();
        let is_tame = count(value) <= count(a).max(count(b)) && site.magnitude(value)?.is_finite();
        is_tame.then_some(value)
    };
    // An epsilon is there for when the rest comes to zero, and would be lost in a larger shift.
    let takes_outer =
        |shift: &ValueId| is_small(shift) && site.magnitude(outer) >= site.magnitude(*shift).map(|size| 1e-3 * size);
    match (kind, step(inner, Binary::Add), step(inner, Binary::Mul)) {
        (Binary::Add, Some((x, shift)), _) if takes_outer(&shift) => site.add(x, merged(kind, shift, outer)?).ok(),
        (Binary::Add, _, Some((shifted, scale))) => {
            let (x, shift) = step(shifted, Binary::Add)?;
            let shift = merged(Binary::Mul, shift, scale).filter(takes_outer)?;
            site.add(site.mul(x, scale).ok()?, merged(kind, shift, outer)?).ok()
        }
        (Binary::Mul, _, Some((x, scale))) => {
            let product =
                merged(kind, scale, outer).filter(|&product| site.magnitude(product).is_some_and(f32::is_normal))?;
            let is_one = site.splat(product).is_some_and(|number| (number - 1.0).abs() <= f32::EPSILON.into());
            if is_one { Some(x) } else { site.mul(x, product).ok() }
        }
        (Binary::Mul, Some((scaled, shift)), _) => {
            let (x, scale) = step(scaled, Binary::Mul)?;
            let shift = merged(kind, shift, outer).filter(is_small)?;
            site.add(site.mul(x, merged(kind, scale, outer)?).ok()?, shift).ok()
        }
        _ => None,
    }
}
