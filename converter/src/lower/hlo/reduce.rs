//! `reduce`: a plain reduction or a search where the reducer is one, and the reducer's own operators otherwise.

use xconv_ir::op::{Comparison, Extreme, Reduction};
use xconv_ir::{DType, Dim, Op, Result, ValueId, require};

use super::body::Body;
use super::meaning::{Search, extreme_reduction, is_neutral, plain_reduction, search};
use super::probe::seems_associative;
use super::repeat::repeat;
use super::shapes::{all_of, is_iota, other_axes, pick};
use super::stated::{axes_attribute, declared_dtype, watches_nan};
use crate::lower::builder::{Builder, Span};
use crate::lower::compose::math;
use crate::lower::walk::Call;

/// The operands of a `reduce` or a `reduce_window`, with their reducer.
pub(super) struct Reduced {
    pub inputs: Vec<ValueId>,
    pub init_values: Vec<ValueId>,
    pub body: Body,
}

impl Reduced {
    /// Checks the inputs and start values in `operands`, and lowers each independent part of the reducer by `lower`.
    pub fn each_part(
        c: &Call<'_>,
        operands: &[ValueId],
        lower: impl Fn(&Self) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let count = operands.len() / 2;
        require!(count > 0 && operands.len() == 2 * count, "it needs one start value for each input");
        let (inputs, init_values) = operands.split_at(count);
        for (&input, &start) in inputs.iter().zip(init_values) {
            let [first, ty, start] = [inputs[0], input, start].map(|value| c.ty(value));
            let alike = xconv_ir::Type::new(first.dtype, ty.shape.clone()).may_equal(&first);
            require!(alike, "its inputs must have one shape, but they are {first} and {ty}");
            require!(start.rank() == 0, "a start value must be a scalar, not {start}");
        }
        // The reducer may work in a wider type than the inputs have.
        let dtypes = all_of(0..count, |lane| Ok(declared_dtype(c, lane)?.unwrap_or(c.dtype(inputs[lane]))))?;
        let mut results = inputs.to_vec();
        for (lanes, body) in Body::reducer(c, 0, &dtypes)?.independent_parts() {
            let chosen = |values: &[ValueId]| all_of(&lanes, |&lane| c.cast(values[lane], dtypes[lane]));
            let part = Self { inputs: chosen(inputs)?, init_values: chosen(init_values)?, body };
            lanes.iter().zip(lower(&part)?).for_each(|(&lane, result)| results[lane] = result);
        }
        Ok(results)
    }

    /// Brings the start values into results that were reduced without them.
    pub fn with_init_values(&self, b: &Builder, kind: Option<Reduction>, results: &[ValueId]) -> Result<Vec<ValueId>> {
        match kind.is_some_and(|kind| self.has_neutral_init(b, kind)) {
            true => Ok(results.to_vec()),
            false => self.body.combine(b, &self.init_values, results),
        }
    }

    pub fn has_neutral_init(&self, b: &Builder, kind: Reduction) -> bool {
        b.tensor(self.init_values[0]).is_some_and(|init| is_neutral(kind, &init))
    }

    pub fn spread_starts(&self, b: &Builder, shape: &[Dim]) -> Result<Vec<ValueId>> {
        all_of(&self.init_values, |&init| b.broadcast_to(init, shape))
    }
}

pub(super) fn reduce(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let mut axes = axes_attribute(c, "dimensions", c.rank(c.input(0)?))?;
    axes.sort_unstable();
    Reduced::each_part(c, &c.inputs()?, |part| reduce_part(c, part, &axes))
}

fn reduce_part(c: &Call<'_>, part: &Reduced, axes: &[usize]) -> Result<Vec<ValueId>> {
    let shape = c.shape(part.inputs[0]);
    let kept = pick(&shape, &other_axes(shape.len(), axes));
    let length = c.product(&pick(&shape, axes))?;
    if length == Dim::Fixed(0) {
        return part.spread_starts(c, &kept);
    }
    if let Some(kind) = plain_reduction(&part.body) {
        return part.with_init_values(c, Some(kind), &[reduce_axes(c, kind, part.inputs[0], axes)?]);
    }
    let axis = axes.first().copied().unwrap_or(0);
    let rows = all_of(&part.inputs, |&x| merge_axes(c, x, axes, length))?;
    if rows.len() == 2 {
        for lanes @ [values, indices] in [[0, 1], [1, 0]] {
            let found = is_iota(c, rows[indices], axis).then(|| search(&part.body.only(&lanes, &lanes))).flatten();
            if let Some(found) = found {
                return raise_search(c, part, found, rows[values], axis, lanes);
            }
        }
    }
    match length {
        Dim::Fixed(length) if length == 1 || seems_associative(&part.body) => {
            part.with_init_values(c, None, &in_pairs(c, &part.body, rows, axis, length)?)
        }
        _ => repeat(c, length, &part.spread_starts(c, &kept)?, &rows, |b, step, results, rows| {
            let next = all_of(rows, |&row| b.op(Op::Gather { axis, batch_dims: 0 }, &[row, step]))?;
            part.body.combine(b, results, &next)
        }),
    }
}

/// A reduction that is a mere reshape where the axes have one element.
pub(super) fn reduce_axes(b: &Builder, kind: Reduction, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let is_single = pick(&b.shape(x), axes).iter().all(|&size| size == Dim::Fixed(1));
    if is_single { b.squeeze(x, axes) } else { b.reduce(kind, x, axes, false) }
}

/// Makes the ascending `axes` one axis of `length`, where the first of them was.
fn merge_axes(b: &Builder, x: ValueId, axes: &[usize], length: Dim) -> Result<ValueId> {
    let (shape, others) = (b.shape(x), other_axes(b.rank(x), axes));
    let (before, after) = others.split_at(axes.first().copied().unwrap_or(0));
    let together = b.transpose(x, &[before, axes, after].concat())?;
    b.reshape(together, &[pick(&shape, before), vec![length], pick(&shape, after)].concat())
}

/// Combines neighbours along `axis` until one element is left, which keeps the elements in their order.
fn in_pairs(b: &Builder, body: &Body, mut rows: Vec<ValueId>, axis: usize, mut length: usize) -> Result<Vec<ValueId>> {
    while length > 1 {
        let paired = length - length % 2;
        let every_other =
            |first| all_of(&rows, |&x| b.slice_axis(x, axis, Span { step: 2, ..Span::range(first, paired) }));
        let combined = body.combine(b, &every_other(0)?, &every_other(1)?)?;
        rows = all_of(combined.into_iter().zip(&rows), |(pairs, &x)| match paired == length {
            true => Ok(pairs),
            false => b.concat(&[pairs, b.slice_axis(x, axis, Span::range(paired, length))?], axis),
        })?;
        length = length.div_ceil(2);
    }
    all_of(rows, |x| b.squeeze(x, &[axis]))
}

/// `ArgMax` or `ArgMin` of `x`, with the best value. `lanes` says which results the two are.
fn raise_search(
    c: &Call<'_>,
    part: &Reduced,
    Search { extreme, finds_last, nan_wins }: Search,
    x: ValueId,
    axis: usize,
    [values, indices]: [usize; 2],
) -> Result<Vec<ValueId>> {
    let (kind, index_type) = (extreme_reduction(extreme, c.dtype(x)), c.dtype(part.inputs[indices]));
    let (mut best, mut searched) = (reduce_axes(c, kind, x, &[axis])?, x);
    if nan_wins && watches_nan(c, x) {
        searched = nan_as_infinity(c, x, extreme)?;
        best = c.select(reduce_axes(c, Reduction::Any, math::is_nan(c, x)?, &[axis])?, f64::NAN, best)?;
    }
    if finds_last {
        searched = c.op(Op::Reverse { axis }, &[searched])?;
    }
    let to = if index_type == DType::I64 { DType::I64 } else { DType::I32 };
    let mut index = c.op(Op::ArgReduce { extreme, axis, to }, &[searched])?;
    if finds_last {
        index = c.sub(c.cast(c.sub(c.size(c.shape(x)[axis])?, 1.0)?, to)?, index)?;
    }
    let mut results = vec![best; 2];
    results[indices] = c.cast(index, index_type)?;
    // The worst value at index 0 ties only with a row of such values, whose first index is 0 too.
    let is_worst = c.tensor(part.init_values[values]).is_some_and(|init| is_neutral(kind, &init));
    if is_worst && c.splat(part.init_values[indices]) == Some(0.0) && !finds_last {
        return Ok(results);
    }
    part.with_init_values(c, None, &results)
}

/// TFLite's searches pass over a NaN, so it becomes the infinity that they look for.
fn nan_as_infinity(b: &Builder, x: ValueId, extreme: Extreme) -> Result<ValueId> {
    // Ahead of a reshape, searches along different axes can share the work.
    let source = b.producer(x).filter(|producer| producer.op == Op::Reshape).map_or(x, |reshape| reshape.inputs[0]);
    let infinity = if extreme == Extreme::Max { f64::INFINITY } else { f64::NEG_INFINITY };
    b.reshape(b.select(b.binary(Comparison::NotEqual, source, source)?, infinity, source)?, &b.shape(x))
}
