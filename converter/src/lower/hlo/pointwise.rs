//! HLO's elementwise operators. Booleans take part in arithmetic, and integers in logic.

use xconv_ir::op::{Binary, Comparison, Unary};
use xconv_ir::{DType, Op, Result, ValueId, invalid, require, unsupported};

use super::body::Body;
use super::shapes::along;
use super::stated::{declared_dtype, watches_nan};
use crate::lower::builder::Builder;
use crate::lower::compose::{bits, complex, math, special};
use crate::lower::walk::{Call, Row, Rule};
use crate::read::source::ElementType;

pub(super) const ROWS: &[Row] = &[
    ("abs", Rule::Formula(absolute)),
    ("ceil", Rule::Unary(Unary::Ceil)),
    ("cosine", Rule::Unary(Unary::Cos)),
    ("exponential", Rule::Formula(complex::exp)),
    ("floor", Rule::Unary(Unary::Floor)),
    ("log", Rule::Unary(Unary::Log)),
    ("logistic", Rule::Unary(Unary::Logistic)),
    ("round_nearest_even", Rule::Unary(Unary::Round)),
    ("rsqrt", Rule::Unary(Unary::Rsqrt)),
    ("sign", Rule::Unary(Unary::Sign)),
    ("sine", Rule::Unary(Unary::Sin)),
    ("sqrt", Rule::Unary(Unary::Sqrt)),
    ("tanh", Rule::Unary(Unary::Tanh)),
    ("negate", Rule::Formula(complex::negate)),
    ("cbrt", Rule::Formula(|b, x| with_sign(b, x, |size| b.binary(Binary::Pow, size, 1.0 / 3.0)))),
    ("round_nearest_afz", Rule::Formula(round_away)),
    ("erf", Rule::Formula(math::erf)),
    ("exponential_minus_one", Rule::Formula(math::expm1)),
    ("is_finite", Rule::Formula(math::is_finite)),
    ("log_plus_one", Rule::One(|c| math::log1p_keeping_tail(c, c.input(0)?, c.lowering.settings.is_integer))),
    ("tan", Rule::Formula(math::tan)),
    ("not", Rule::Formula(bits::not)),
    ("popcnt", Rule::Formula(bits::count_ones)),
    ("count_leading_zeros", Rule::Formula(bits::leading_zeros)),
    ("real", Rule::Formula(|b, x| Ok(complex::parts(b, x)?[0]))),
    ("imag", Rule::Formula(|b, x| Ok(complex::parts(b, x)?[1]))),
    ("add", Rule::Formula2(|b, x, y| arithmetic(b, Binary::Add, x, y))),
    ("subtract", Rule::Formula2(|b, x, y| arithmetic(b, Binary::Sub, x, y))),
    ("multiply", Rule::Formula2(|b, x, y| arithmetic(b, Binary::Mul, x, y))),
    ("maximum", Rule::One(|c| extreme(c, Binary::Maximum))),
    ("minimum", Rule::One(|c| extreme(c, Binary::Minimum))),
    ("divide", Rule::Formula2(|b, x, y| complex::binary(b, Binary::Div, x, y))),
    ("power", Rule::Binary(Binary::Pow)),
    ("atan2", Rule::Binary(Binary::Atan2)),
    ("remainder", Rule::Formula2(math::remainder)),
    ("complex", Rule::Formula2(complex::join)),
    ("and", Rule::Formula2(bits::and)),
    ("or", Rule::Formula2(bits::or)),
    ("xor", Rule::Formula2(bits::xor)),
    ("shift_left", Rule::Formula2(bits::shift_left)),
    ("shift_right_arithmetic", Rule::Formula2(|b, x, by| bits::shift_right(b, x, by, true))),
    ("shift_right_logical", Rule::Formula2(|b, x, by| bits::shift_right(b, x, by, false))),
    ("compare", Rule::One(compare)),
    ("select", Rule::One(|c| c.op(Op::Select, &c.inputs()?))),
    ("clamp", Rule::One(clamp)),
    ("convert", Rule::One(convert)),
    ("bitcast_convert", Rule::One(bitcast)),
    ("reduce_precision", Rule::One(reduce_precision)),
    // The stated type of the result puts it on its grid.
    ("uniform_quantize uniform_dequantize copy", Rule::One(|c| c.input(0))),
    ("batch_norm_inference", Rule::One(batch_norm)),
    ("map", Rule::Many(map)),
];

pub(super) const COMPOSITE_ROWS: &[Row] = &[
    ("acos", Rule::Formula(math::acos)),
    ("acosh", Rule::Formula(math::acosh)),
    ("asin", Rule::Formula(math::asin)),
    ("asinh", Rule::Formula(math::asinh)),
    ("atan", Rule::Formula(math::atan)),
    ("atanh", Rule::Formula(math::atanh)),
    ("cosh", Rule::Formula(math::cosh)),
    ("erf", Rule::Formula(math::erf)),
    ("erf_inv", Rule::Formula(special::inverse_erf)),
    ("digamma", Rule::Formula(special::digamma)),
    ("lgamma", Rule::Formula(special::log_gamma)),
    ("erfc", Rule::Formula(math::erfc)),
    ("is_inf", Rule::Formula(math::is_inf)),
    ("sinh", Rule::Formula(math::sinh)),
    ("square", Rule::Formula(|b, x| arithmetic(b, Binary::Mul, x, x))),
    ("tan", Rule::Formula(math::tan)),
];

fn arithmetic(b: &Builder, kind: Binary, x: ValueId, y: ValueId) -> Result<ValueId> {
    match (b.dtype(x), kind) {
        (DType::Bool, Binary::Add | Binary::Maximum) => b.or(x, y),
        (DType::Bool, Binary::Mul | Binary::Minimum) => b.and(x, y),
        _ => complex::binary(b, kind, x, y),
    }
}

/// HLO's maximum and minimum are NaN if either operand is. TFLite's kernels pass on only the second one's NaN, and may
/// swap operands that they broadcast. Mending that takes two or three operators, which are not spent on clamps, on
/// activations such as `max(x, 0.1 x)`, or on a reducer's scalars.
fn extreme(c: &Call<'_>, kind: Binary) -> Result<ValueId> {
    let [x, y] = c.operands()?;
    let follows = |later, earlier| c.producer(later).is_some_and(|producer| producer.inputs.contains(&earlier));
    let spread = |value| c.producer_if(value, |op| *op == Op::BroadcastTo).map(|producer| producer.inputs[0]);
    let is_bound = |value| c.splat(value).is_some() || c.is_input_free(spread(value).unwrap_or(value));
    if is_bound(x) || is_bound(y) || follows(x, y) || follows(y, x) || c.rank(x) == 0 || !watches_nan(c, x) {
        return arithmetic(c, kind, x, y);
    }
    let (x, y) = if spread(x).is_some() { (y, x) } else { (x, y) };
    if spread(x).is_none() {
        return c.select(math::is_nan(c, x)?, x, c.binary(kind, x, y)?);
    }
    let wins = c.binary(if kind == Binary::Maximum { Comparison::Greater } else { Comparison::Less }, x, y)?;
    c.select(c.or(wins, math::is_nan(c, x)?)?, x, y)
}

fn absolute(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.op(if b.dtype(x) == DType::C64 { Unary::ComplexAbs } else { Unary::Abs }, &[x])
}

/// An odd function, from what it does to magnitudes.
fn with_sign(b: &Builder, x: ValueId, of_size: impl FnOnce(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    b.mul(b.op(Unary::Sign, &[x])?, of_size(b.op(Unary::Abs, &[x])?)?)
}

fn round_away(b: &Builder, x: ValueId) -> Result<ValueId> {
    // Adding a whole half would round the number just under it up.
    with_sign(b, x, |size| b.op(Unary::Floor, &[b.add(size, f64::from(0.5f32.next_down()))?]))
}

/// Integers in the order of IEEE 754's `totalOrder`.
pub(super) fn total_order_key(b: &Builder, x: ValueId) -> Result<ValueId> {
    let bits = b.op(Op::Bitcast { to: DType::I32 }, &[x])?;
    b.select(b.binary(Comparison::Less, bits, 0.0)?, b.binary(Binary::BitwiseXor, bits, f64::from(i32::MAX))?, bits)
}

fn compare(c: &Call<'_>) -> Result<ValueId> {
    let [mut x, mut y] = c.operands()?;
    let kind = match c.get("comparison_direction")? {
        "EQ" => Comparison::Equal,
        "NE" => Comparison::NotEqual,
        "LT" => Comparison::Less,
        "LE" => Comparison::LessEqual,
        "GT" => Comparison::Greater,
        "GE" => Comparison::GreaterEqual,
        other => return Err(invalid!("{other} is no comparison")),
    };
    if c.get_or("compare_type", "")? == "TOTALORDER" && watches_nan(c, x) {
        (x, y) = (total_order_key(c, x)?, total_order_key(c, y)?);
    }
    c.binary(kind, x, y)
}

fn clamp(c: &Call<'_>) -> Result<ValueId> {
    let [low, x, high] = c.operands()?;
    arithmetic(c, Binary::Minimum, arithmetic(c, Binary::Maximum, x, low)?, high)
}

fn convert(c: &Call<'_>) -> Result<ValueId> {
    complex::cast(c, c.input(0)?, declared_dtype(c, 0)?.ok_or_else(|| invalid!("its result has no type"))?)
}

fn bitcast(c: &Call<'_>) -> Result<ValueId> {
    let (x, stated) = (c.input(0)?, c.node.results.first().and_then(|result| result.ty.as_ref()));
    match stated.map(|ty| &ty.element) {
        Some(&ElementType::Plain(to)) if to == c.dtype(x) => Ok(x),
        Some(&ElementType::Plain(to)) if to.is_integer() || to == DType::F32 => c.op(Op::Bitcast { to }, &[x]),
        Some(element) => Err(unsupported!("the bits of {element} are not kept")),
        None => Err(invalid!("its result has no type")),
    }
}

/// Rounds to a narrower float, with halves to even. What is too small for it becomes zero, and what is too large infinite.
fn reduce_precision(c: &Call<'_>) -> Result<ValueId> {
    let (x, exponent, mantissa): (_, usize, usize) = (c.input(0)?, c.get("exponent_bits")?, c.get("mantissa_bits")?);
    require!(c.dtype(x) == DType::F32 && exponent > 0, "it needs floats, and at least one bit of exponent");
    let mut rounded = x;
    if let Some(dropped @ 1..) = 23usize.checked_sub(mantissa) {
        let (bits, unit) = (c.op(Op::Bitcast { to: DType::I32 }, &[x])?, f64::from(1 << dropped));
        let kept = |bits| c.binary(Binary::RightShift, bits, dropped as f64);
        let raised = c.add(c.add(bits, unit / 2.0 - 1.0)?, c.binary(Binary::FloorMod, kept(bits)?, 2.0)?)?;
        rounded =
            c.select(math::is_nan(c, x)?, x, c.op(Op::Bitcast { to: DType::F32 }, &[c.mul(kept(raised)?, unit)?])?)?;
    }
    if exponent < 8 {
        let (size, bias) = (c.op(Unary::Abs, &[rounded])?, (1 << (exponent - 1)) - 1);
        let (least, beyond) = (2f64.powi(1 - bias), 2f64.powi(bias + 1));
        let factor = c.select(c.binary(Comparison::Less, size, least)?, 0.0, 1.0)?;
        rounded =
            c.mul(rounded, c.select(c.binary(Comparison::GreaterEqual, size, beyond)?, f64::INFINITY, factor)?)?;
    }
    Ok(rounded)
}

fn batch_norm(c: &Call<'_>) -> Result<ValueId> {
    let ([x, gain, offset, mean, variance], axis): (_, usize) = (c.operands()?, c.get("feature_index")?);
    require!(axis < c.rank(x), "{} has no axis {axis}", c.ty(x));
    let factor = c.mul(gain, c.op(Unary::Rsqrt, &[c.add(variance, c.get::<f64>("epsilon")?)?])?)?;
    let spread = |vector| along(c, vector, axis, c.rank(x));
    c.add(c.mul(x, spread(factor)?)?, spread(c.sub(offset, c.mul(mean, factor)?)?)?)
}

fn map(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["dimensions"]);
    let operands = c.inputs()?;
    Body::lower(c, 0, &operands.iter().map(|&x| c.dtype(x)).collect::<Vec<_>>())?.apply(c, &operands)
}
