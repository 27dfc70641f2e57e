//! Reductions, running totals and rankings.

use xconv_ir::op::{Comparison, Extreme, Reduction, Unary};
use xconv_ir::{DType, Op, Result, ValueId};

use crate::builder::Span;
use crate::lower::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("All", Rule::One(|c| reduce(c, Reduction::All, c.input(0)?))),
    ("Any", Rule::One(|c| reduce(c, Reduction::Any, c.input(0)?))),
    ("Max", Rule::One(|c| reduce(c, Reduction::Max, c.input(0)?))),
    ("Mean", Rule::One(|c| reduce(c, Reduction::Mean, c.input(0)?))),
    ("Min", Rule::One(|c| reduce(c, Reduction::Min, c.input(0)?))),
    ("Prod", Rule::One(|c| reduce(c, Reduction::Prod, c.input(0)?))),
    ("Sum", Rule::One(|c| reduce(c, Reduction::Sum, c.input(0)?))),
    ("EuclideanNorm", Rule::One(|c| c.op(Unary::Sqrt, &[reduce(c, Reduction::Sum, squares(c)?)?]))),
    ("L2Loss", Rule::One(half_sum_of_squares)),
    ("ArgMax", Rule::One(|c| arg_reduce(c, Extreme::Max))),
    ("ArgMin", Rule::One(|c| arg_reduce(c, Extreme::Min))),
    ("Cumsum", Rule::One(running_sum)),
    ("Cumprod", Rule::One(running_product)),
    ("TopK TopKV2", Rule::Many(top_k)),
    ("InTopK InTopKV2", Rule::One(in_top_k)),
];

fn reduce(c: &Call<'_>, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &c.axes_input(1, c.rank(x))?, c.flag("keep_dims")?)
}

fn squares(c: &Call<'_>) -> Result<ValueId> {
    c.op(Unary::Square, &[c.input(0)?])
}

fn half_sum_of_squares(c: &Call<'_>) -> Result<ValueId> {
    let squares = squares(c)?;
    c.mul(c.reduce(Reduction::Sum, squares, &(0..c.rank(squares)).collect::<Vec<_>>(), false)?, 0.5)
}

fn arg_reduce(c: &Call<'_>, extreme: Extreme) -> Result<ValueId> {
    let (x, wanted) = (c.input(0)?, c.type_or("output_type", DType::I64)?);
    let to = if wanted == DType::I64 { wanted } else { DType::I32 };
    c.cast(c.op(Op::ArgReduce { extreme, axis: c.axis_input(1, c.rank(x))?, to }, &[x])?, wanted)
}

fn running_sum(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let axis = c.axis_input(1, c.rank(x))?;
    c.op(Op::Cumsum { axis, exclusive: c.flag("exclusive")?, reverse: c.flag("reverse")? }, &[x])
}

/// Multiplies by a shifted copy, with the shift doubling each time.
fn running_product(c: &Call<'_>) -> Result<ValueId> {
    let mut x = c.input(0)?;
    let (axis, reverse) = (c.axis_input(1, c.rank(x))?, c.flag("reverse")?);
    let size = c.fixed_size(x, axis)?;
    let shifted = |x, by: usize| {
        let mut amounts = vec![[0, 0]; c.rank(x)];
        amounts[axis][usize::from(reverse)] = by;
        let start = if reverse { by } else { 0 };
        c.slice_axis(c.pad(x, &amounts, Some(c.scalar(c.dtype(x), 1.0)))?, axis, Span::range(start, start + size))
    };
    if c.flag("exclusive")? {
        x = shifted(x, 1)?;
    }
    (0..).map(|power| 1 << power).take_while(|&by| by < size).try_fold(x, |x, by| c.mul(x, shifted(x, by)?))
}

fn count_operand(c: &Call<'_>, index: usize) -> Result<ValueId> {
    c.optional::<usize>("k")?.map_or_else(|| c.int32_input(index), |k| c.int(k))
}

fn top_k(c: &Call<'_>) -> Result<Vec<ValueId>> {
    // A sorted result is one of those that an unsorted one may be.
    c.ignore(&["sorted"]);
    let found = c.node(Op::TopK, &[c.input(0)?, count_operand(c, 1)?], Vec::new())?;
    Ok(vec![found[0], c.cast(found[1], c.type_or("index_type", DType::I32)?)?])
}

/// Whatever ties with the last of the best is among them.
fn in_top_k(c: &Call<'_>) -> Result<ValueId> {
    let scores = c.input(0)?;
    let own = c.op(Op::Gather { axis: 1, batch_dims: 1 }, &[scores, c.expand_dims(c.input(1)?, &[1])?])?;
    let better = c.cast(c.binary(Comparison::Greater, scores, own)?, DType::I32)?;
    c.binary(Comparison::Less, c.reduce(Reduction::Sum, better, &[1], false)?, count_operand(c, 2)?)
}
