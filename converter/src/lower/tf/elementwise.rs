//! Arithmetic, comparisons, activations and casts.

use xconv_ir::op::{Binary, Comparison, Unary};
use xconv_ir::{DType, Op, Result, ValueId, invalid, unsupported};

use crate::lower::builder::Builder;
use crate::lower::compose::{bits, complex, math, special};
use crate::lower::walk::{Call, Row, Rule};
use crate::read::source::ElementType;

pub(super) const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
pub(super) const SELU_ALPHA: f32 = 1.673_263_2;

pub(super) const ROWS: &[Row] = &[
    ("Abs", Rule::Unary(Unary::Abs)),
    ("Ceil", Rule::Unary(Unary::Ceil)),
    ("Cos", Rule::Unary(Unary::Cos)),
    ("Elu", Rule::Unary(Unary::Elu)),
    ("Exp", Rule::Formula(complex::exp)),
    ("Floor", Rule::Unary(Unary::Floor)),
    ("Log", Rule::Unary(Unary::Log)),
    ("LogicalNot", Rule::Unary(Unary::LogicalNot)),
    ("Neg", Rule::Formula(complex::negate)),
    ("Relu", Rule::Unary(Unary::Relu)),
    ("Relu6", Rule::Unary(Unary::Relu6)),
    ("Rsqrt", Rule::Unary(Unary::Rsqrt)),
    ("Sigmoid", Rule::Unary(Unary::Logistic)),
    ("Sign", Rule::Unary(Unary::Sign)),
    ("Sin", Rule::Unary(Unary::Sin)),
    ("Sqrt", Rule::Unary(Unary::Sqrt)),
    ("Square", Rule::Unary(Unary::Square)),
    ("Tanh", Rule::Unary(Unary::Tanh)),
    ("Acos", Rule::Formula(math::acos)),
    ("Acosh", Rule::Formula(math::acosh)),
    ("Asin", Rule::Formula(math::asin)),
    ("Asinh", Rule::Formula(math::asinh)),
    ("Atan", Rule::Formula(math::atan)),
    ("Atanh", Rule::Formula(math::atanh)),
    ("Cosh", Rule::Formula(math::cosh)),
    ("Digamma", Rule::Formula(special::digamma)),
    ("Lgamma", Rule::Formula(special::log_gamma)),
    ("Erfinv", Rule::Formula(special::inverse_erf)),
    ("Erf", Rule::Formula(math::erf)),
    ("Erfc", Rule::Formula(math::erfc)),
    ("Expm1", Rule::Formula(math::expm1)),
    ("IsFinite", Rule::Formula(math::is_finite)),
    ("IsInf", Rule::Formula(math::is_inf)),
    ("IsNan", Rule::Formula(math::is_nan)),
    ("Log1p", Rule::One(|c| math::log1p_keeping_tail(c, c.input(0)?, c.lowering.settings.is_integer))),
    ("Sinh", Rule::Formula(math::sinh)),
    ("Softplus", Rule::One(|c| math::softplus(c, c.input(0)?, c.lowering.settings.is_integer))),
    ("Tan", Rule::Formula(math::tan)),
    ("Inv Reciprocal", Rule::Formula(|b, x| b.div(1.0, x))),
    ("Rint Round", Rule::Formula(|b, x| if b.dtype(x).is_integer() { Ok(x) } else { b.op(Unary::Round, &[x]) })),
    ("Selu", Rule::Formula(selu)),
    ("Softsign", Rule::Formula(|b, x| b.div(x, b.add(b.op(Unary::Abs, &[x])?, 1.0)?))),
    ("LeakyRelu", Rule::One(|c| c.op(Op::LeakyRelu { alpha: c.get_or("alpha", 0.2)? }, &c.inputs()?))),
    ("Add AddV2", Rule::Formula2(|b, x, y| complex::binary(b, Binary::Add, x, y))),
    ("Atan2", Rule::Binary(Binary::Atan2)),
    ("BitwiseAnd", Rule::Formula2(bits::and)),
    ("BitwiseOr", Rule::Formula2(bits::or)),
    ("BitwiseXor", Rule::Formula2(bits::xor)),
    ("Invert", Rule::Formula(bits::not)),
    ("LeftShift", Rule::Formula2(shift_left)),
    ("PopulationCount", Rule::Formula(|b, x| b.cast(bits::count_ones(b, x)?, DType::U8))),
    ("Div RealDiv", Rule::Formula2(|b, x, y| complex::binary(b, Binary::Div, x, y))),
    ("FloorDiv", Rule::Formula2(flooring_division)),
    ("FloorMod", Rule::Binary(Binary::FloorMod)),
    ("LogicalAnd", Rule::Binary(Binary::LogicalAnd)),
    ("LogicalOr", Rule::Binary(Binary::LogicalOr)),
    ("Maximum", Rule::Binary(Binary::Maximum)),
    ("Minimum", Rule::Binary(Binary::Minimum)),
    ("Mul", Rule::Binary(Binary::Mul)),
    ("Pow", Rule::Binary(Binary::Pow)),
    ("RightShift", Rule::Binary(Binary::RightShift)),
    ("SquaredDifference", Rule::Binary(Binary::SquaredDifference)),
    ("Sub", Rule::Formula2(|b, x, y| complex::binary(b, Binary::Sub, x, y))),
    ("Mod TruncateMod", Rule::Formula2(math::remainder)),
    ("TruncateDiv", Rule::Formula2(truncating_division)),
    ("DivNoNan", Rule::Formula2(|b, x, y| zero_where_zero(b, y, b.div(x, y)?))),
    ("MulNoNan", Rule::Formula2(|b, x, y| zero_where_zero(b, y, b.mul(x, y)?))),
    ("Xdivy", Rule::Formula2(|b, x, y| zero_where_zero(b, x, b.div(x, y)?))),
    ("Xlogy", Rule::Formula2(|b, x, y| zero_where_zero(b, x, b.mul(x, b.op(Unary::Log, &[y])?)?))),
    ("Xlog1py", Rule::Formula2(|b, x, y| zero_where_zero(b, x, b.mul(x, math::log1p(b, y)?)?))),
    ("AddN AccumulateNV2", Rule::One(add_all)),
    ("ClipByValue", Rule::One(|c| c.operands().and_then(|[x, low, high]| c.maximum(c.minimum(x, high)?, low)))),
    ("Greater", Rule::Compare(Comparison::Greater)),
    ("GreaterEqual", Rule::Compare(Comparison::GreaterEqual)),
    ("Less", Rule::Compare(Comparison::Less)),
    ("LessEqual", Rule::Compare(Comparison::LessEqual)),
    ("Equal", Rule::One(|c| equality(c, Comparison::Equal))),
    ("NotEqual", Rule::One(|c| equality(c, Comparison::NotEqual))),
    ("ApproximateEqual", Rule::One(approximately_equal)),
    ("Select", Rule::One(select_rows)),
    ("SelectV2", Rule::One(|c| c.op(Op::Select, &c.inputs()?))),
    ("Cast", Rule::One(cast)),
    ("Bitcast", Rule::One(bitcast)),
];

fn selu(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.mul(b.op(Op::LeakyRelu { alpha: SELU_ALPHA }, &[b.op(Unary::Elu, &[x])?])?, SELU_SCALE)
}

/// TensorFlow clamps the amount to the width.
fn shift_left(b: &Builder, x: ValueId, by: ValueId) -> Result<ValueId> {
    bits::shift_left(b, x, b.minimum(b.maximum(by, 0.0)?, (8 * b.dtype(x).size() - 1) as f64)?)
}

/// TFLite's own operator divides floats as doubles, so that `1 // 0.1` is 9.
fn flooring_division(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    if b.dtype(x).is_integer() { b.binary(Binary::FloorDiv, x, y) } else { b.op(Unary::Floor, &[b.div(x, y)?]) }
}

fn truncating_division(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    let quotient = b.div(x, y)?;
    if b.dtype(x).is_integer() { Ok(quotient) } else { math::truncate(b, quotient) }
}

fn zero_where_zero(b: &Builder, probe: ValueId, otherwise: ValueId) -> Result<ValueId> {
    b.select(b.binary(Comparison::Equal, probe, 0.0)?, 0.0, otherwise)
}

fn add_all(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["shape"]);
    c.inputs()?.into_iter().skip(1).try_fold(c.input(0)?, |sum, term| c.add(sum, term))
}

fn equality(c: &Call<'_>, kind: Comparison) -> Result<ValueId> {
    // It only matters for shapes that do not broadcast, which are refused.
    c.ignore(&["incompatible_shape_error"]);
    c.op(kind, &c.inputs()?)
}

fn approximately_equal(c: &Call<'_>) -> Result<ValueId> {
    let [x, y] = c.operands()?;
    c.binary(Comparison::LessEqual, c.op(Unary::Abs, &[c.sub(x, y)?])?, c.get_or("tolerance", 1e-5)?)
}

/// The first `Select` aligns a vector of conditions with the first axis, not the last.
fn select_rows(c: &Call<'_>) -> Result<ValueId> {
    let [mut condition, x, y] = c.operands()?;
    if c.rank(condition) == 1 {
        condition = c.expand_dims(condition, &(1..c.rank(x)).collect::<Vec<_>>())?;
    }
    c.select(condition, x, y)
}

fn cast(c: &Call<'_>) -> Result<ValueId> {
    // `Truncate` only chooses how to round to a narrow float, and those are computed as float32.
    c.ignore(&["SrcT", "Truncate"]);
    c.cast(c.input(0)?, c.lowering.computed_type(c.get("DstT")?)?)
}

fn bitcast(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let stored = |element: &ElementType| match *element {
        ElementType::Plain(DType::F16 | DType::BF16 | DType::F64) => {
            Err(unsupported!("{element} is computed as float32, which has other bits"))
        }
        ElementType::Plain(DType::Bool) => Err(invalid!("a bool has no bits to cast")),
        _ => c.lowering.computed_type(element),
    };
    c.optional("T")?.map(stored).transpose()?;
    let to = stored(c.get("type")?)?;
    if c.dtype(x) == to { Ok(x) } else { c.op(Op::Bitcast { to }, &[x]) }
}
