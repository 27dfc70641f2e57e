//! Reductions, running totals and rankings.

use xconv_ir::op::{Comparison, Extreme, FedAxes, Reduction, Unary};
use xconv_ir::{DType, Op, Result, ValueId};

use crate::lower::builder::{Builder, Span};
use crate::lower::compose::math;
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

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
    ("Cumprod", Rule::Handles(|c| c.on_any_axis([1, 0], |c| Ok(vec![running(c, 1.0, |b, x, y| b.mul(x, y))?])))),
    ("CumulativeLogsumexp", Rule::One(|c| running(c, f64::NEG_INFINITY, math::log_add_exp))),
    ("NthElement", Rule::One(nth_element)),
    ("ApproxTopK", Rule::Many(extremes)),
    ("TopK TopKV2", Rule::Many(top_k)),
    ("InTopK InTopKV2", Rule::One(in_top_k)),
];

fn reduce(c: &Call<'_>, kind: Reduction, x: ValueId) -> Result<ValueId> {
    let keep_dims = c.flag("keep_dims")?;
    if c.is_fed(1)? {
        return Ok(c.along_axes(FedAxes::Reduce { kind, keep_dims }, x, 1)?[0]);
    }
    c.reduce(kind, x, &c.axes_input(1, c.rank(x))?, keep_dims)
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
    if c.is_fed(1)? {
        return c.cast(c.along_axes(FedAxes::ArgReduce { extreme, to }, x, 1)?[0], wanted);
    }
    c.cast(c.op(Op::ArgReduce { extreme, axis: c.axis_input(1, c.rank(x))?, to }, &[x])?, wanted)
}

fn running_sum(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let [exclusive, reverse] = [c.flag("exclusive")?, c.flag("reverse")?];
    if c.is_fed(1)? {
        return Ok(c.along_axes(FedAxes::Cumsum { exclusive, reverse }, x, 1)?[0]);
    }
    c.op(Op::Cumsum { axis: c.axis_input(1, c.rank(x))?, exclusive, reverse }, &[x])
}

/// Combines with a shifted copy, with the shift doubling each time.
fn running(c: &Call<'_>, neutral: f64, combine: fn(&Builder, ValueId, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let mut x = c.input(0)?;
    let (axis, reverse) = (c.axis_input(1, c.rank(x))?, c.flag("reverse")?);
    let size = c.fixed_size(x, axis)?;
    let shifted = |x, by: usize| {
        let mut amounts = vec![[0, 0]; c.rank(x)];
        amounts[axis][usize::from(reverse)] = by;
        let start = if reverse { by } else { 0 };
        c.slice_axis(c.pad(x, &amounts, Some(c.scalar(c.dtype(x), neutral)))?, axis, Span::range(start, start + size))
    };
    if c.flag("exclusive")? {
        x = shifted(x, 1)?;
    }
    (0..).map(|power| 1 << power).take_while(|&by| by < size).try_fold(x, |x, by| combine(c, x, shifted(x, by)?))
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

/// Whatever ties with the last of the best is among them. A row with NaN or infinity has no best.
fn in_top_k(c: &Call<'_>) -> Result<ValueId> {
    let scores = c.input(0)?;
    let own = c.op(Op::Gather { axis: 1, batch_dims: 1 }, &[scores, c.expand_dims(c.input(1)?, &[1])?])?;
    let better = c.cast(c.binary(Comparison::Greater, scores, own)?, DType::I32)?;
    let is_among = c.binary(Comparison::Less, c.reduce(Reduction::Sum, better, &[1], false)?, count_operand(c, 2)?)?;
    c.and(is_among, c.reduce(Reduction::All, math::is_finite(c, scores)?, &[1], false)?)
}

fn nth_element(c: &Call<'_>) -> Result<ValueId> {
    let (x, place) = (c.input(0)?, c.known_int(c.input(1)?, "n")?);
    let last = resolve_axis(-1, c.rank(x))?;
    let from_top = if c.flag("reverse")? { place } else { (c.fixed_size(x, last)? as i64 - 1).saturating_sub(place) };
    c.index(c.op(Op::TopK, &[x, c.int(from_top.saturating_add(1))?])?, last, from_top)
}

/// The exact answer is one of those that an approximate one may be.
fn extremes(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["recall_target", "reduction_input_size_override"]);
    if !c.get_or("aggregate_to_topk", true)? {
        return Err(xconv_ir::unsupported!("its attribute aggregate_to_topk must be true"));
    }
    let (x, is_greatest) = (c.input(0)?, c.get_or("is_max_k", true)?);
    let (axis, last) = (resolve_axis(c.get_or("reduction_dimension", -1)?, c.rank(x))?, c.rank(x) - 1);
    let signed = |x| if is_greatest { Ok(x) } else { c.op(Unary::Neg, &[x]) };
    let found = c.node(Op::TopK, &[signed(c.move_axis(x, axis, last)?)?, count_operand(c, 1)?], Vec::new())?;
    Ok(vec![c.move_axis(signed(found[0])?, last, axis)?, c.move_axis(found[1], last, axis)?])
}
