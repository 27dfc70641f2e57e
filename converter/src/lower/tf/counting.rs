//! Histograms, buckets and distinct values.

use xconv_ir::op::{Comparison, Reduction, Unary};
use xconv_ir::{DType, Op, Result, Tensor, ValueId};

use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("Bincount DenseBincount", Rule::One(count_bins)),
    ("Bucketize", Rule::One(bucketize)),
    ("LowerBound", Rule::One(|c| search_sorted(c, Comparison::Less))),
    ("UpperBound", Rule::One(|c| search_sorted(c, Comparison::LessEqual))),
    ("HistogramFixedWidth", Rule::One(histogram)),
    ("Unique", Rule::Many(distinct)),
    ("UniqueWithCounts", Rule::Many(counted)),
];

/// Counts along the last axis for the dense form, and over all elements for the other.
fn count_bins(c: &Call<'_>) -> Result<ValueId> {
    let (values, weights) = (c.int32_input(0)?, c.input(2)?);
    let (dtype, rank) = (c.dtype(weights), c.rank(values));
    let scalars = [1.0, 0.0].map(|number| c.scalar(dtype, number));
    let mut marks = c.op(Op::OneHot { axis: rank }, &[values, c.int32_input(1)?, scalars[0], scalars[1]])?;
    let is_binary = c.flag("binary_output")?;
    if !is_binary && c.ty(weights).element_count() != Some(0) {
        marks = c.mul(marks, c.expand_dims(weights, &[rank])?)?;
    }
    let first = if c.name() == "DenseBincount" { rank.saturating_sub(1) } else { 0 };
    let counts = c.reduce(Reduction::Sum, marks, &(first..rank).collect::<Vec<_>>(), false)?;
    if is_binary { c.minimum(counts, 1.0) } else { Ok(counts) }
}

fn count_true(c: &Call<'_>, flags: ValueId, dtype: DType) -> Result<ValueId> {
    c.reduce(Reduction::Sum, c.cast(flags, dtype)?, &[c.rank(flags) - 1], false)
}

fn bucketize(c: &Call<'_>) -> Result<ValueId> {
    let x = c.cast(c.input(0)?, DType::F32)?;
    let boundaries: Vec<f32> = c.get("boundaries")?;
    let count = boundaries.len() as f64;
    // Counting the boundaries above puts NaN into the last bucket, as a binary search does.
    let above = c.binary(Comparison::Less, c.expand_dims(x, &[c.rank(x)])?, c.constant(Tensor::vector(boundaries)))?;
    c.sub(count, count_true(c, above, DType::I32)?)
}

fn search_sorted(c: &Call<'_>, comes_before: Comparison) -> Result<ValueId> {
    let [sorted, values] = c.operands()?;
    let before = c.binary(comes_before, c.expand_dims(sorted, &[1])?, c.expand_dims(values, &[2])?)?;
    count_true(c, before, c.type_or("out_type", DType::I32)?)
}

/// How often each of `0..count` is among the `ids`.
fn occurrences(c: &Call<'_>, ids: ValueId, count: ValueId, dtype: DType) -> Result<ValueId> {
    let ones = c.filled(DType::I32, &c.shape(ids), 1.0)?;
    c.cast(c.op(Op::SegmentReduce(Reduction::Sum), &[ones, c.cast(ids, DType::I32)?, count])?, dtype)
}

fn histogram(c: &Call<'_>) -> Result<ValueId> {
    let [x, range, count] = c.operands()?;
    let [x, range, bins] = [x, range, count].map(|value| c.cast(value, DType::F32));
    let (x, range, bins) = (x?, range?, bins?);
    let low = c.index(range, 0, 0)?;
    let place = c.op(Unary::Floor, &[c.div(c.sub(x, low)?, c.div(c.sub(c.index(range, 0, 1)?, low)?, bins)?)?])?;
    let bin = c.minimum(c.maximum(place, 0.0)?, c.sub(bins, 1.0)?)?;
    occurrences(c, c.reshape(bin, &[c.product(&c.shape(x))?])?, count, c.type_or("dtype", DType::I32)?)
}

fn distinct(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.node(Op::Unique { index: c.type_or("out_idx", DType::I32)? }, &c.inputs()?, Vec::new())
}

fn counted(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let found = distinct(c)?;
    Ok(vec![found[0], found[1], occurrences(c, found[1], c.size(c.shape(found[0])[0])?, c.dtype(found[1]))?])
}
