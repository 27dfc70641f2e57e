//! Operators that make a tensor from attributes or shapes.

use xconv_ir::op::{Binary, Comparison};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId, invalid};

use super::operands::{clamp, on_axis};
use crate::lower::builder::Span;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("Constant", Rule::One(constant)),
    ("ConstantOfShape", Rule::One(fill)),
    ("Shape", Rule::One(shape)),
    ("Size", Rule::One(|c| c.cast(c.size(c.product(&c.shape(c.input(0)?))?)?, DType::I64))),
    ("Range", Rule::One(range)),
    ("EyeLike", Rule::One(identity_matrix)),
    ("Trilu", Rule::One(triangle)),
    ("OneHot", Rule::One(one_hot)),
];

fn constant(c: &Call<'_>) -> Result<ValueId> {
    if let Some(elements) = c.optional("value")? {
        return c.literal(elements);
    }
    let spellings = [
        c.optional::<f32>("value_float")?.map(Tensor::scalar),
        c.optional::<i64>("value_int")?.map(Tensor::scalar),
        c.optional::<Vec<f32>>("value_floats")?.map(Tensor::vector),
        c.optional::<Vec<i64>>("value_ints")?.map(Tensor::vector),
    ];
    let tensor = spellings.into_iter().flatten().next();
    tensor.map(|tensor| c.constant(tensor)).ok_or_else(|| invalid!("its value is a string, is sparse, or is missing"))
}

fn fill(c: &Call<'_>) -> Result<ValueId> {
    let value = match c.optional("value")? {
        Some(elements) => c.reshape(c.literal(elements)?, &[])?,
        None => c.scalar(DType::F32, 0.0),
    };
    c.op(Op::Fill, &[c.sizes(&c.dims_in(c.input(0)?)?)?, value])
}

/// As int32 first, so that a size which goes on into another shape needs no 64-bit operator.
fn shape(c: &Call<'_>) -> Result<ValueId> {
    let wanted = Span { start: c.optional("start")?, end: c.optional("end")?, step: 1 };
    c.cast(c.slice_axis(c.shape_of(c.input(0)?)?, 0, wanted)?, DType::I64)
}

/// TFLite refuses a limit that lies behind the start, where ONNX gives no elements.
fn range(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["stash_type"]);
    let [start, limit, delta] = c.operands()?.map(|operand| c.reshape(operand, &[]));
    let [start, limit, delta] = [start?, limit?, delta?];
    let bounded = |kind| c.binary(kind, limit, start);
    let limit = match c.splat(delta) {
        Some(step) => bounded(if step > 0.0 { Binary::Maximum } else { Binary::Minimum })?,
        None => {
            let ascends = c.binary(Comparison::Greater, delta, 0.0)?;
            c.select(ascends, bounded(Binary::Maximum)?, bounded(Binary::Minimum)?)?
        }
    };
    c.op(Op::Range, &[start, limit, delta])
}

/// For each element of the matrices in `x`, its column less its row.
fn diagonals(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    let [.., rows, columns] = c.shape(x)[..] else { return Err(invalid!("{} holds no matrix", c.ty(x))) };
    c.sub(c.iota(columns)?, on_axis(c, c.iota(rows)?, 0, 2)?)
}

fn identity_matrix(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let is_one = c.binary(Comparison::Equal, diagonals(c, x)?, c.get_or("k", 0i64)? as f64)?;
    c.cast(is_one, c.numbered_type("dtype")?.unwrap_or(c.dtype(x)))
}

fn triangle(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let edge = match c.given_scalar(1)? {
        Some(edge) => c.entries(edge)?[0],
        None => c.int(0)?,
    };
    let side = if c.is_set("upper", true)? { Comparison::GreaterEqual } else { Comparison::LessEqual };
    c.select(c.binary(side, diagonals(c, x)?, edge)?, x, 0.0)
}

fn one_hot(c: &Call<'_>) -> Result<ValueId> {
    let [indices, depth, values] = c.operands()?;
    let depth: Dim = c.dim_of(c.cast(c.reshape(depth, &[])?, DType::I32)?)?;
    let axis = c.axis_or(-1, c.rank(indices) + 1)?;
    let mut indices = c.cast(indices, DType::I64)?;
    indices = c.cast(clamp(c, indices, f64::from(i32::MIN), f64::from(i32::MAX))?, DType::I32)?;
    if c.opset()? >= 11 {
        indices = super::operands::from_start(c, indices, c.size(depth)?)?;
    }
    c.op(Op::OneHot { axis }, &[indices, c.size(depth)?, c.index(values, 0, 1)?, c.index(values, 0, 0)?])
}
