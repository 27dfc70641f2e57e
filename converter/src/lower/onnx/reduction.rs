//! Reductions, running totals and rankings.

use xconv_ir::op::{Comparison, Extreme, Reduction, Unary};
use xconv_ir::{DType, Op, Result, ValueId};

use crate::lower::builder::Builder;
use crate::lower::compose::{bits, math};
use crate::lower::walk::{Call, Item, Row, Rule};
use crate::read::source::{Attribute, Attributes};

pub(super) const ROWS: &[Row] = &[
    ("ReduceMax", Rule::One(|c| extreme(c, Reduction::Max, Reduction::Any))),
    ("ReduceMin", Rule::One(|c| extreme(c, Reduction::Min, Reduction::All))),
    ("ReduceMean", Rule::One(|c| reduce(c, Reduction::Mean, c.input(0)?))),
    ("ReduceProd", Rule::One(|c| reduce(c, Reduction::Prod, c.input(0)?))),
    ("ReduceSum", Rule::One(|c| reduce(c, Reduction::Sum, c.input(0)?))),
    ("ReduceL1", Rule::One(|c| sum_of(c, Unary::Abs))),
    ("ReduceSumSquare", Rule::One(|c| sum_of(c, Unary::Square))),
    ("ReduceL2", Rule::One(|c| in_float(c, Unary::Sqrt, sum_of(c, Unary::Square)?))),
    ("ReduceLogSum", Rule::One(|c| in_float(c, Unary::Log, reduce(c, Reduction::Sum, c.input(0)?)?))),
    ("ReduceLogSumExp", Rule::One(log_sum_exp)),
    ("ArgMax", Rule::One(|c| place_of(c, Extreme::Max))),
    ("ArgMin", Rule::One(|c| place_of(c, Extreme::Min))),
    ("CumSum", Rule::One(|c| running(c, "tf.Cumsum", c.input(1)?))),
    ("CumProd", Rule::One(|c| running(c, "tf.Cumprod", c.input(1)?))),
    ("LogCumSumExp", Rule::One(|c| running(c, "tf.CumulativeLogsumexp", c.int(c.get_or("axis", 0i64)?)?))),
    ("TopK", Rule::Many(top_k)),
];

/// No axes mean all of them, unless the node says otherwise.
fn reduced_axes(c: &Call<'_>) -> Result<Vec<usize>> {
    let rank = c.rank(c.input(0)?);
    let named = c.axes_setting(1, rank)?.unwrap_or_default();
    let takes_none = c.is_set("noop_with_empty_axes", false)?;
    Ok(if named.is_empty() && !takes_none { (0..rank).collect() } else { named })
}

fn reduce(c: &Call<'_>, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &reduced_axes(c)?, c.is_set("keepdims", true)?)
}

fn extreme(c: &Call<'_>, of_numbers: Reduction, of_booleans: Reduction) -> Result<ValueId> {
    let x = c.input(0)?;
    let dtype = c.dtype(x);
    let result = reduce(c, if dtype == DType::Bool { of_booleans } else { of_numbers }, x)?;
    if dtype.is_float() && c.ty(x).element_count() == Some(0) {
        let infinity = if of_numbers == Reduction::Max { f64::NEG_INFINITY } else { f64::INFINITY };
        return c.filled(dtype, &c.shape(result), infinity);
    }
    Ok(result)
}

fn sum_of(c: &Call<'_>, function: Unary) -> Result<ValueId> {
    reduce(c, Reduction::Sum, c.op(function, &[c.input(0)?])?)
}

fn in_float(b: &Builder, function: Unary, x: ValueId) -> Result<ValueId> {
    b.cast(b.op(function, &[b.cast(x, DType::F32)?])?, b.dtype(x))
}

/// The largest element is taken out first, so that no power overflows.
fn log_sum_exp(c: &Call<'_>) -> Result<ValueId> {
    let x = c.cast(c.input(0)?, DType::F32)?;
    let largest = c.reduce(Reduction::Max, x, &reduced_axes(c)?, true)?;
    let shift = c.select(math::is_finite(c, largest)?, largest, 0.0)?;
    let total = reduce(c, Reduction::Sum, c.op(Unary::Exp, &[c.sub(x, shift)?])?)?;
    let result = c.add(c.op(Unary::Log, &[total])?, reduce(c, Reduction::Max, shift)?)?;
    c.cast(result, c.dtype(c.input(0)?))
}

fn place_of(c: &Call<'_>, extreme: Extreme) -> Result<ValueId> {
    let [x] = c.operands()?;
    let axis = c.axis_or(0, c.rank(x))?;
    let first = |x, to| c.op(Op::ArgReduce { extreme, axis, to }, &[x]);
    let place = if c.is_set("select_last_index", false)? {
        let from_end = first(c.op(Op::Reverse { axis }, &[x])?, DType::I32)?;
        c.cast(c.sub(c.sub(c.size(c.shape(x)[axis])?, 1.0)?, from_end)?, DType::I64)?
    } else {
        first(x, DType::I64)?
    };
    if c.is_set("keepdims", true)? { c.expand_dims(place, &[axis]) } else { Ok(place) }
}

/// TensorFlow's operators mean the same.
fn running(c: &Call<'_>, operator: &str, axis: ValueId) -> Result<ValueId> {
    let mut attributes = Attributes::new();
    for name in ["exclusive", "reverse"] {
        attributes.insert(name.into(), Attribute::Bool(c.is_set(name, false)?));
    }
    c.value(&c.stand_in(operator, attributes, Vec::new(), &[c.input(0)?, axis].map(Item::Value))?[0])
}

fn top_k(c: &Call<'_>) -> Result<Vec<ValueId>> {
    // A sorted result is one of those that an unsorted one may be.
    c.ignore(&["sorted"]);
    let x = c.input(0)?;
    let axis = c.axis_or(-1, c.rank(x))?;
    let last = c.rank(x) - 1;
    let count = match c.optional::<usize>("k")? {
        Some(count) => c.int(count)?,
        None => c.entries(c.reshape(c.input(1)?, &[])?)?[0],
    };
    let takes_largest = c.is_set("largest", true)?;
    // Unlike a negation, flipping the bits reverses the order of every integer.
    let ordered = |x| match takes_largest {
        true => Ok(x),
        false if c.dtype(x).is_integer() => bits::not(c, x),
        false => c.op(Unary::Neg, &[x]),
    };
    let found = c.node(Op::TopK, &[ordered(c.move_axis(x, axis, last)?)?, count], Vec::new())?;
    Ok(vec![c.move_axis(ordered(found[0])?, last, axis)?, c.cast(c.move_axis(found[1], last, axis)?, DType::I64)?])
}

/// One at the first largest element along the last axis, and zero elsewhere.
pub(super) fn hardmax(b: &Builder, x: ValueId) -> Result<ValueId> {
    let axis = b.rank(x) - 1;
    let place = b.op(Op::ArgReduce { extreme: Extreme::Max, axis, to: DType::I32 }, &[x])?;
    let is_largest = b.binary(Comparison::Equal, b.expand_dims(place, &[axis])?, b.iota(b.shape(x)[axis])?)?;
    b.cast(is_largest, b.dtype(x))
}
