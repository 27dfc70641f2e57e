//! The gradients of activations and other functions of one element.

use xconv_ir::op::{Comparison, Unary};
use xconv_ir::{Result, ValueId};

use crate::lower::builder::Builder;
use crate::lower::tf::elementwise::{SELU_ALPHA, SELU_SCALE};
use crate::lower::walk::{Call, Row, Rule};

/// Each takes the function's operand `x` or its result `y`, whichever gives the slope more cheaply.
pub(in crate::lower::tf) const ROWS: &[Row] = &[
    ("ReluGrad", Rule::Formula2(|b, dy, x| b.select(is_positive(b, x)?, dy, 0.0))),
    ("Relu6Grad", Rule::Formula2(relu6)),
    ("LeakyReluGrad", Rule::One(leaky_relu)),
    ("EluGrad", Rule::Formula2(|b, dy, y| b.mul(dy, b.add(b.minimum(y, 0.0)?, 1.0)?))),
    ("SeluGrad", Rule::Formula2(selu)),
    ("SoftplusGrad", Rule::Formula2(|b, dy, x| b.mul(dy, b.op(Unary::Logistic, &[x])?))),
    ("SoftsignGrad", Rule::Formula2(softsign)),
    ("SigmoidGrad", Rule::Formula2(|b, y, dy| b.mul(dy, b.mul(y, b.sub(1.0, y)?)?))),
    ("TanhGrad", Rule::Formula2(|b, y, dy| b.mul(dy, b.sub(1.0, b.mul(y, y)?)?))),
    ("SqrtGrad", Rule::Formula2(|b, y, dy| b.div(b.mul(dy, 0.5)?, y))),
    ("RsqrtGrad", Rule::Formula2(|b, y, dy| b.mul(b.mul(dy, b.mul(y, -0.5)?)?, b.mul(y, y)?))),
    ("InvGrad ReciprocalGrad", Rule::Formula2(|b, y, dy| b.mul(b.op(Unary::Neg, &[dy])?, b.mul(y, y)?))),
];

fn is_positive(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.binary(Comparison::Greater, x, 0.0)
}

fn relu6(b: &Builder, dy: ValueId, x: ValueId) -> Result<ValueId> {
    b.select(b.and(is_positive(b, x)?, b.binary(Comparison::Less, x, 6.0)?)?, dy, 0.0)
}

fn leaky_relu(c: &Call<'_>) -> Result<ValueId> {
    let [dy, x] = c.operands()?;
    c.select(is_positive(c, x)?, dy, c.mul(dy, c.get_or("alpha", 0.2)?)?)
}

fn selu(b: &Builder, dy: ValueId, y: ValueId) -> Result<ValueId> {
    let below_zero = b.add(y, SELU_SCALE * f64::from(SELU_ALPHA))?;
    b.mul(dy, b.select(b.binary(Comparison::Less, y, 0.0)?, below_zero, SELU_SCALE)?)
}

fn softsign(b: &Builder, dy: ValueId, x: ValueId) -> Result<ValueId> {
    b.div(dy, b.op(Unary::Square, &[b.add(b.op(Unary::Abs, &[x])?, 1.0)?])?)
}
