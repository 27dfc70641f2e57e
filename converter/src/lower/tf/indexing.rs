//! Operators that take or give indices.

use xconv_ir::op::{Binary, Comparison, Reduction};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId, invalid, require, unsupported};

use crate::lower::call::resolve_axis;
use crate::lower::compose::scatter::{Combine, scatter_rows};
use crate::lower::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("Gather GatherV2", Rule::One(gather)),
    ("GatherNd", Rule::One(gather_nd)),
    ("ScatterNd", Rule::One(scatter_nd)),
    ("TensorScatterUpdate", Rule::One(|c| scatter_into(c, Combine::Replace))),
    ("TensorScatterAdd", Rule::One(|c| scatter_sums(c, Binary::Add))),
    ("TensorScatterSub", Rule::One(|c| scatter_sums(c, Binary::Sub))),
    ("TensorScatterMax", Rule::One(|c| scatter_into(c, Combine::With(Reduction::Max, Binary::Maximum)))),
    ("TensorScatterMin", Rule::One(|c| scatter_into(c, Combine::With(Reduction::Min, Binary::Minimum)))),
    ("SparseToDense", Rule::One(sparse_to_dense)),
    ("DynamicPartition", Rule::Many(partition)),
    ("DynamicStitch ParallelDynamicStitch", Rule::One(stitch)),
    ("OneHot", Rule::One(one_hot)),
    ("UnsortedSegmentSum", Rule::One(|c| unsorted_segments(c, Reduction::Sum))),
    ("UnsortedSegmentProd", Rule::One(|c| unsorted_segments(c, Reduction::Prod))),
    ("UnsortedSegmentMax", Rule::One(|c| unsorted_segments(c, Reduction::Max))),
    ("UnsortedSegmentMin", Rule::One(|c| unsorted_segments(c, Reduction::Min))),
    ("SegmentSum SparseSegmentSum", Rule::One(|c| sorted_segments(c, Reduction::Sum))),
    ("SegmentMean SparseSegmentMean", Rule::One(|c| sorted_segments(c, Reduction::Mean))),
    ("SegmentProd", Rule::One(|c| sorted_segments(c, Reduction::Prod))),
    ("SegmentMax", Rule::One(|c| sorted_segments(c, Reduction::Max))),
    ("SegmentMin", Rule::One(|c| sorted_segments(c, Reduction::Min))),
    ("Bincount DenseBincount", Rule::One(count_bins)),
    ("Bucketize", Rule::One(bucketize)),
    ("LowerBound", Rule::One(|c| search_sorted(c, Comparison::Less))),
    ("UpperBound", Rule::One(|c| search_sorted(c, Comparison::LessEqual))),
    ("Where", Rule::One(|c| c.op(Op::Where, &c.inputs()?))),
    ("Unique", Rule::Many(|c| c.node(Op::Unique { index: c.type_or("out_idx", DType::I32)? }, &c.inputs()?, vec![]))),
];

const ROWS_OF: Op = Op::Gather { axis: 0, batch_dims: 0 };

/// TFLite fails on an index that is out of range, as TensorFlow does unless it is told to ignore one.
fn require_strict_indices(c: &Call<'_>) -> Result<()> {
    c.ignore(&["validate_indices", "dtype"]);
    match c.get_or("bad_indices_policy", "")? {
        "" | "DEFAULT" | "ERROR" => Ok(()),
        other => Err(unsupported!("its attribute bad_indices_policy is {other}")),
    }
}

fn gather(c: &Call<'_>) -> Result<ValueId> {
    require_strict_indices(c)?;
    let (x, indices) = (c.input(0)?, c.input(1)?);
    let batch_dims = match c.get_or("batch_dims", 0i64)? {
        negative @ ..0 => resolve_axis(negative, c.rank(indices))?,
        count => count as usize,
    };
    let axis = if c.items.len() > 2 { c.axis_input(2, c.rank(x))? } else { batch_dims };
    c.op(Op::Gather { axis, batch_dims }, &[x, indices])
}

fn gather_nd(c: &Call<'_>) -> Result<ValueId> {
    require_strict_indices(c)?;
    c.op(Op::GatherNd, &c.inputs()?)
}

fn scatter_nd(c: &Call<'_>) -> Result<ValueId> {
    require_strict_indices(c)?;
    c.op(Op::ScatterNd, &[c.int32_input(0)?, c.input(1)?, c.int32_input(2)?])
}

fn scatter_sums(c: &Call<'_>, operator: Binary) -> Result<ValueId> {
    require_strict_indices(c)?;
    let x = c.input(0)?;
    c.binary(operator, x, c.op(Op::ScatterNd, &[c.int32_input(1)?, c.input(2)?, c.shape_of(x)?])?)
}

fn scatter_into(c: &Call<'_>, how: Combine) -> Result<ValueId> {
    require_strict_indices(c)?;
    scatter_at(c, how, c.input(0)?, c.int32_input(1)?, c.input(2)?)
}

/// Merges the axes that `coordinates [..., depth]` address, so that each update is a row.
fn scatter_at(c: &Call<'_>, how: Combine, x: ValueId, coordinates: ValueId, updates: ValueId) -> Result<ValueId> {
    let (shape, last) = (c.shape(x), c.rank(coordinates).saturating_sub(1));
    let depth = c.fixed_size(coordinates, last)?;
    let (addressed, row) =
        shape.split_at_checked(depth).ok_or_else(|| invalid!("an index has too many coordinates"))?;
    let strides = (1..=depth).map(|axis| c.product(&addressed[axis..])).collect::<Result<Vec<_>>>()?;
    let positions = c.reduce(Reduction::Sum, c.mul(coordinates, c.sizes(&strides)?)?, &[last], false)?;
    let count = c.product(&c.shape(positions))?;
    let rows = |value, count: Dim| c.reshape(value, &[&[count], row].concat());
    let (table, updates) = (rows(x, c.product(addressed)?)?, rows(updates, count)?);
    c.reshape(scatter_rows(c, how, table, c.reshape(positions, &[count])?, updates)?, &shape)
}

fn sparse_to_dense(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["validate_indices"]);
    let coordinates = c.int32_input(0)?;
    let coordinates = c.expand_dims(coordinates, &(c.rank(coordinates)..2).collect::<Vec<_>>())?;
    let values = c.broadcast_to(c.input(2)?, &c.shape(coordinates)[..1])?;
    scatter_at(c, Combine::Replace, c.op(Op::Fill, &[c.int32_input(1)?, c.input(3)?])?, coordinates, values)
}

fn partition(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let ([x, labels], count) = (c.operands()?, c.get::<usize>("num_partitions")?);
    require!(count <= 1 << 16, "it has {count} partitions; the limit is 65536");
    let part =
        |label| c.op(Op::GatherNd, &[x, c.op(Op::Where, &[c.binary(Comparison::Equal, labels, label as f64)?])?]);
    (0..count).map(part).collect()
}

fn stitch(c: &Call<'_>) -> Result<ValueId> {
    let operands = c.inputs()?;
    let (indices, parts) = operands.split_at(operands.len() / 2);
    let (mut positions, mut rows) = (Vec::new(), Vec::new());
    for (&index, &part) in indices.iter().zip(parts) {
        require!(c.rank(index) <= c.rank(part), "{} cannot index {}", c.ty(index), c.ty(part));
        let count = c.product(&c.shape(index))?;
        positions.push(c.reshape(index, &[count])?);
        rows.push(c.reshape(part, &[&[count], &c.shape(part)[c.rank(index)..]].concat())?);
    }
    let (positions, rows) = (c.concat(&positions, 0)?, c.concat(&rows, 0)?);
    let order = c.iota(c.shape(positions)[0])?;
    let winners = c.op(Op::SegmentReduce(Reduction::Max), &[order, positions, past_largest(c, positions)?])?;
    c.op(ROWS_OF, &[rows, c.maximum(winners, 0.0)?])
}

/// One more than the largest of a vector of ids, and zero if there are none.
fn past_largest(c: &Call<'_>, ids: ValueId) -> Result<ValueId> {
    c.add(c.maximum(c.reduce(Reduction::Max, ids, &[0], false)?, -1.0)?, 1.0)
}

fn one_hot(c: &Call<'_>) -> Result<ValueId> {
    let [mut indices, depth, on, off] = c.operands()?;
    if c.dtype(indices) != DType::I64 {
        indices = c.cast(indices, DType::I32)?;
    }
    c.op(Op::OneHot { axis: resolve_axis(c.get_or("axis", -1)?, c.rank(indices) + 1)? }, &[indices, depth, on, off])
}

fn unsorted_segments(c: &Call<'_>, kind: Reduction) -> Result<ValueId> {
    c.op(Op::SegmentReduce(kind), &[c.input(0)?, c.int32_input(1)?, c.int32_input(2)?])
}

/// The sparse forms pick their rows first. A segment without rows gives zero, or one in a product.
fn sorted_segments(c: &Call<'_>, kind: Reduction) -> Result<ValueId> {
    c.ignore(&["sparse_gradient"]);
    let (x, ids) = match c.inputs()?[..] {
        [x, rows, _] => (c.op(ROWS_OF, &[x, rows])?, c.int32_input(2)?),
        _ => (c.input(0)?, c.int32_input(1)?),
    };
    let count = past_largest(c, ids)?;
    c.dim_of(count)?;
    let reduced = |kind, x| c.op(Op::SegmentReduce(kind), &[x, ids, count]);
    let members = || {
        let counts = reduced(Reduction::Sum, c.filled(c.dtype(x), &c.shape(ids), 1.0)?)?;
        c.expand_dims(counts, &(1..c.rank(x)).collect::<Vec<_>>())
    };
    match kind {
        Reduction::Mean => c.div(reduced(Reduction::Sum, x)?, c.maximum(members()?, 1.0)?),
        Reduction::Max | Reduction::Min => {
            c.select(c.binary(Comparison::Equal, members()?, 0.0)?, 0.0, reduced(kind, x)?)
        }
        _ => reduced(kind, x),
    }
}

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
