//! Arithmetic, comparisons, activations and casts.

use xconv_ir::op::{Binary, Comparison, Unary};
use xconv_ir::{DType, Op, Result, ValueId, invalid, require, unsupported};

use super::operands::{clamp, unknown_choice};
use crate::lower::builder::Builder;
use crate::lower::compose::{bits, math};
use crate::lower::walk::{Call, Row, Rule};
use crate::read::onnx::element_type;
use crate::read::source::ElementType;

pub(super) const ROWS: &[Row] = &[
    ("Abs", Rule::Unary(Unary::Abs)),
    ("Ceil", Rule::Unary(Unary::Ceil)),
    ("Cos", Rule::Unary(Unary::Cos)),
    ("Exp", Rule::Unary(Unary::Exp)),
    ("Floor", Rule::Unary(Unary::Floor)),
    ("HardSwish", Rule::Unary(Unary::HardSwish)),
    ("Log", Rule::Unary(Unary::Log)),
    ("Neg", Rule::Unary(Unary::Neg)),
    ("Not", Rule::Unary(Unary::LogicalNot)),
    ("Round", Rule::Unary(Unary::Round)),
    ("Sign", Rule::Unary(Unary::Sign)),
    ("Sin", Rule::Unary(Unary::Sin)),
    ("Sqrt", Rule::Unary(Unary::Sqrt)),
    ("Acos", Rule::Formula(math::acos)),
    ("Acosh", Rule::Formula(math::acosh)),
    ("Asin", Rule::Formula(math::asin)),
    ("Asinh", Rule::Formula(math::asinh)),
    ("Atan", Rule::Formula(math::atan)),
    ("Atanh", Rule::Formula(math::atanh)),
    ("BitwiseNot", Rule::Formula(bits::not)),
    ("Cosh", Rule::Formula(math::cosh)),
    ("Erf", Rule::Formula(math::erf)),
    ("Expm1", Rule::Formula(math::expm1)),
    ("IsNaN", Rule::Formula(math::is_nan)),
    ("Log1p", Rule::One(|c| math::log1p_keeping_tail(c, c.input(0)?, c.lowering.settings.is_integer))),
    ("Mish", Rule::One(|c| c.operands().and_then(|[x]| c.mul(x, c.op(Unary::Tanh, &[softplus(c, x)?])?)))),
    ("Reciprocal", Rule::Formula(|b, x| b.div(1.0, x))),
    ("Sinh", Rule::Formula(math::sinh)),
    ("Tan", Rule::Formula(math::tan)),
    ("Elu HardSigmoid LeakyRelu Relu Sigmoid Softplus Softsign Tanh ThresholdedRelu", Rule::One(own_activation)),
    ("Celu", Rule::One(celu)),
    ("Selu", Rule::One(selu)),
    ("Gelu", Rule::One(gelu)),
    ("GeGLU", Rule::One(|c| c.mul(gelu(c)?, c.input(1)?))),
    ("Swish", Rule::One(|c| swish(c, c.input(0)?, c.get_or("alpha", 1.0)?))),
    ("SwiGLU", Rule::One(|c| c.mul(swish(c, c.input(0)?, c.get_or("alpha", 1.0)?)?, c.input(1)?))),
    ("Shrink", Rule::One(shrink)),
    ("IsInf", Rule::One(is_infinite)),
    ("Clip", Rule::One(clip)),
    ("Add", Rule::Binary(Binary::Add)),
    ("And", Rule::Binary(Binary::LogicalAnd)),
    ("Div", Rule::Binary(Binary::Div)),
    ("Mul", Rule::Binary(Binary::Mul)),
    ("Or", Rule::Binary(Binary::LogicalOr)),
    ("Sub", Rule::Binary(Binary::Sub)),
    ("BitwiseAnd", Rule::Formula2(bits::and)),
    ("BitwiseOr", Rule::Formula2(bits::or)),
    ("BitwiseXor Xor", Rule::Formula2(bits::xor)),
    ("BitShift", Rule::One(shift)),
    ("Mod", Rule::One(modulo)),
    ("Pow", Rule::Formula2(power)),
    ("PRelu", Rule::One(parametric_relu)),
    ("Max", Rule::One(|c| combine_all(c, Binary::Maximum))),
    ("Min", Rule::One(|c| combine_all(c, Binary::Minimum))),
    ("Sum", Rule::One(|c| combine_all(c, Binary::Add))),
    ("Mean", Rule::One(|c| c.div(combine_all(c, Binary::Add)?, c.items.len() as f64))),
    ("Equal", Rule::Compare(Comparison::Equal)),
    ("Greater", Rule::Compare(Comparison::Greater)),
    ("GreaterOrEqual", Rule::Compare(Comparison::GreaterEqual)),
    ("Less", Rule::Compare(Comparison::Less)),
    ("LessOrEqual", Rule::Compare(Comparison::LessEqual)),
    ("Where", Rule::One(|c| c.op(Op::Select, &c.inputs()?))),
    ("Cast", Rule::One(|c| cast(c, c.lowering.computed_type(&element_type(c.get("to")?))?))),
    ("CastLike", Rule::One(|c| cast(c, c.dtype(c.input(1)?)))),
    ("BitCast", Rule::One(bitcast)),
    ("Dropout", Rule::Many(dropout)),
];

/// Gives the parameter `alpha` or `beta`, or else the default that it is passed.
pub(super) type Parameters<'f> = &'f mut dyn FnMut(&str, f64) -> Result<f64>;

/// The activations that are both operators and choices of a recurrent layer.
pub(super) fn activation(b: &Call<'_>, name: &str, x: ValueId, parameter: Parameters<'_>) -> Result<ValueId> {
    match name.to_lowercase().as_str() {
        "relu" => b.op(Unary::Relu, &[x]),
        "sigmoid" => b.op(Unary::Logistic, &[x]),
        "tanh" => b.op(Unary::Tanh, &[x]),
        "softplus" => softplus(b, x),
        "softsign" => b.div(x, b.add(b.op(Unary::Abs, &[x])?, 1.0)?),
        "elu" => elu(b, x, parameter("alpha", 1.0)?),
        "leakyrelu" => b.op(Op::LeakyRelu { alpha: parameter("alpha", 0.01)? as f32 }, &[x]),
        "thresholdedrelu" => b.select(b.binary(Comparison::Greater, x, parameter("alpha", 1.0)?)?, x, 0.0),
        "hardsigmoid" => {
            let scaled = b.mul(x, parameter("alpha", 0.2)?)?;
            clamp(b, b.add(scaled, parameter("beta", 0.5)?)?, 0.0, 1.0)
        }
        _ => Err(unknown_choice("activations", name)),
    }
}

fn own_activation(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    activation(c, c.name(), x, &mut |name, default| c.get_or(name, default))
}

fn softplus(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    math::softplus(c, x, c.lowering.settings.is_integer)
}

fn elu(b: &Builder, x: ValueId, alpha: f64) -> Result<ValueId> {
    let plain = b.op(Unary::Elu, &[x])?;
    if alpha == 1.0 { Ok(plain) } else { b.op(Op::LeakyRelu { alpha: alpha as f32 }, &[plain]) }
}

fn celu(c: &Call<'_>) -> Result<ValueId> {
    let alpha = c.get_or("alpha", 1.0)?;
    if alpha <= 0.0 {
        return Err(unknown_choice("alpha", alpha));
    }
    c.mul(elu(c, c.div(c.input(0)?, alpha)?, 1.0)?, alpha)
}

fn selu(c: &Call<'_>) -> Result<ValueId> {
    c.mul(elu(c, c.input(0)?, c.get_or("alpha", 1.673_263_2)?)?, c.get_or("gamma", 1.050_701)?)
}

fn gelu(c: &Call<'_>) -> Result<ValueId> {
    match c.get_or("approximate", "none")? {
        "none" => c.op(Unary::Gelu, &[c.input(0)?]),
        "tanh" => c.op(Unary::GeluTanh, &[c.input(0)?]),
        other => Err(unknown_choice("approximate", other)),
    }
}

pub(super) fn swish(b: &Builder, x: ValueId, alpha: f64) -> Result<ValueId> {
    b.mul(x, b.op(Unary::Logistic, &[b.mul(x, alpha)?])?)
}

fn shrink(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let real = c.cast(x, DType::F32)?;
    let reach = c.get_or("lambd", 0.5)?;
    let bias = c.get_or("bias", 0.0)?;
    let upper = c.select(c.binary(Comparison::Greater, real, reach)?, c.sub(real, bias)?, 0.0)?;
    c.cast(c.select(c.binary(Comparison::Less, real, -reach)?, c.add(real, bias)?, upper)?, c.dtype(x))
}

fn is_infinite(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    match (c.is_set("detect_negative", true)?, c.is_set("detect_positive", true)?) {
        (true, true) => math::is_inf(c, x),
        (true, false) => c.binary(Comparison::Equal, x, f64::NEG_INFINITY),
        (false, true) => c.binary(Comparison::Equal, x, f64::INFINITY),
        (false, false) => c.filled(DType::Bool, &c.shape(x), 0.0),
    }
}

/// Where the bounds cross, the upper one wins.
fn clip(c: &Call<'_>) -> Result<ValueId> {
    let mut x = c.input(0)?;
    for (name, index, kind) in [("min", 1, Binary::Maximum), ("max", 2, Binary::Minimum)] {
        let attribute = c.optional(name)?.map(|bound| c.scalar(c.dtype(x), bound));
        if let Some(bound) = attribute.or(c.given_scalar(index)?) {
            x = c.binary(kind, x, bound)?;
        }
    }
    Ok(x)
}

fn shift(c: &Call<'_>) -> Result<ValueId> {
    let [x, by] = c.operands()?;
    match c.get("direction")? {
        "LEFT" => bits::shift_left(c, x, by),
        "RIGHT" => bits::shift_right(c, x, by, !c.dtype(x).is_unsigned()),
        other => Err(unknown_choice("direction", other)),
    }
}

fn modulo(c: &Call<'_>) -> Result<ValueId> {
    let [x, y] = c.operands()?;
    if c.is_set("fmod", false)? { math::remainder(c, x, y) } else { c.binary(Binary::FloorMod, x, y) }
}

fn power(b: &Builder, x: ValueId, exponent: ValueId) -> Result<ValueId> {
    let dtype = b.dtype(x);
    if dtype.is_integer() && b.dtype(exponent).is_integer() {
        return whole_power(b, x, exponent);
    }
    let exponent = b.cast(exponent, DType::F32)?;
    if dtype.is_integer() {
        // float32 would lose the last digits of a large whole power.
        let is_whole = b.binary(Comparison::Equal, b.op(Unary::Floor, &[exponent])?, exponent)?;
        let rough = b.cast(b.binary(Binary::Pow, b.cast(x, DType::F32)?, exponent)?, dtype)?;
        return b.select(is_whole, whole_power(b, x, b.cast(exponent, DType::I32)?)?, rough);
    }
    // The variance of a layer norm, in the form that TensorFlow gives it and the quantizer knows.
    let is_square = b.rank(exponent) == 0 && b.splat(exponent) == Some(2.0);
    match b.producer_if(x, |op| is_square && *op == Binary::Sub.into()) {
        Some(difference) => b.op(Binary::SquaredDifference, &difference.inputs),
        None => b.binary(Binary::Pow, x, exponent),
    }
}

/// By squaring. A power past the 63rd overflows unless the base is 0, 1 or -1, where only its parity matters.
fn whole_power(b: &Builder, x: ValueId, exponent: ValueId) -> Result<ValueId> {
    if b.splat(exponent).is_some_and(|number| (1.0..=64.0).contains(&number)) {
        return b.binary(Binary::Pow, x, b.cast(exponent, b.dtype(x))?);
    }
    let exponent = b.cast(exponent, DType::I64)?;
    let parity = |number| b.binary(Binary::FloorMod, number, 2.0);
    let small = b.minimum(b.op(Unary::Abs, &[exponent])?, b.add(parity(exponent)?, 62.0)?)?;
    let small = b.cast(small, DType::I32)?;
    let mut product = b.scalar(b.dtype(x), 1.0);
    let mut square = x;
    for bit in 0..6 {
        let is_clear =
            b.binary(Comparison::Equal, parity(b.binary(Binary::RightShift, small, f64::from(bit))?)?, 0.0)?;
        product = b.select(is_clear, product, b.mul(product, square)?)?;
        square = b.mul(square, square)?;
    }
    let is_large = b.binary(Comparison::Greater, b.op(Unary::Abs, &[x])?, 1.0)?;
    b.select(b.and(is_large, b.binary(Comparison::Less, exponent, 0.0)?)?, 0.0, product)
}

fn parametric_relu(c: &Call<'_>) -> Result<ValueId> {
    c.require_opset(7)?;
    let [x, slope] = c.operands()?;
    require!(c.rank(slope) <= c.rank(x), "the slope {} has more axes than {}", c.ty(slope), c.ty(x));
    if c.dtype(x).is_integer() {
        return c.select(c.binary(Comparison::Less, x, 0.0)?, c.mul(x, slope)?, x);
    }
    match c.splat(slope) {
        Some(alpha) => c.op(Op::LeakyRelu { alpha: alpha as f32 }, &[x]),
        None => c.binary(Binary::Prelu, x, slope),
    }
}

fn combine_all(c: &Call<'_>, kind: Binary) -> Result<ValueId> {
    c.inputs()?.into_iter().skip(1).try_fold(c.input(0)?, |total, next| c.binary(kind, total, next))
}

fn cast(c: &Call<'_>, to: DType) -> Result<ValueId> {
    // They are about 8-bit floats, which are refused.
    c.ignore(&["saturate", "round_mode"]);
    c.cast(c.input(0)?, to)
}

fn bitcast(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let wanted = element_type(c.get("to")?);
    let to = c.lowering.computed_type(&wanted)?;
    // A float of another width is computed as float32, which has other bits.
    if wanted != ElementType::Plain(to) || to.size() != c.dtype(x).size() || to == DType::Bool {
        return Err(unsupported!("TFLite cannot take the bits of {} as {wanted}", c.dtype(x)));
    }
    if c.dtype(x) == to { Ok(x) } else { c.op(Op::Bitcast { to }, &[x]) }
}

fn dropout(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.require_opset(7)?;
    c.ignore(&["ratio", "seed"]);
    let x = c.given(0)?.ok_or_else(|| invalid!("it has no operand"))?;
    let is_off = |index| Ok::<_, xconv_ir::Error>(c.given(index)?.map(|value| c.splat(value) == Some(0.0)));
    if is_off(2)? == Some(false) && is_off(1)? != Some(true) {
        return Err(unsupported!("its result is random; was the model exported in training mode?"));
    }
    let mask_type = if c.opset()? < 10 { c.dtype(x) } else { DType::Bool };
    Ok(vec![x, c.filled(mask_type, &c.shape(x), 1.0)?])
}
