//! Operators that take or give indices.

use xconv_ir::op::{Binary, Comparison, Reduction};
use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid, require, unsupported};

use crate::lower::compose::ROWS_OF;
use crate::lower::compose::contraction::matmul;
use crate::lower::compose::scatter::{Combine, scatter_rows};
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("Gather GatherV2", Rule::Handles(|c| c.on_any_axis([2, 0], |c| Ok(vec![gather(c)?])))),
    ("GatherNd", Rule::One(gather_nd)),
    ("ScatterNd", Rule::One(scatter_nd)),
    ("TensorScatterUpdate", Rule::One(|c| scatter_into(c, Combine::Replace))),
    ("TensorScatterAdd", Rule::One(|c| scatter_sums(c, Binary::Add))),
    ("TensorScatterSub", Rule::One(|c| scatter_sums(c, Binary::Sub))),
    ("TensorScatterMax", Rule::One(|c| scatter_into(c, Combine::With(Reduction::Max)))),
    ("TensorScatterMin", Rule::One(|c| scatter_into(c, Combine::With(Reduction::Min)))),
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
    ("Where", Rule::One(|c| c.op(Op::Where, &c.inputs()?))),
    ("UnravelIndex", Rule::One(unravel)),
    ("SparseTensorDenseMatMul", Rule::One(sparse_product)),
];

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
    } else if !fits_int32(c, indices) {
        // TFLite's kernel keeps an index's low 32 bits, which may lie within the depth although the index does not.
        indices = c.minimum(c.maximum(indices, -1.0)?, f64::from(i32::MAX))?;
    }
    c.op(Op::OneHot { axis: resolve_axis(c.get_or("axis", -1)?, c.rank(indices) + 1)? }, &[indices, depth, on, off])
}

fn fits_int32(c: &Call<'_>, indices: ValueId) -> bool {
    c.producer(indices).is_some_and(|producer| match producer.op {
        Op::ArgReduce { .. } => true,
        Op::Cast { .. } => c.dtype(producer.inputs[0]) == DType::I32,
        _ => false,
    })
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

fn unravel(c: &Call<'_>) -> Result<ValueId> {
    let [mut rest, sizes] = c.operands()?;
    let (mut coordinates, rank) = (Vec::new(), c.fixed_size(sizes, 0)?);
    require!(rank <= xconv_ir::shape::MAX_RANK, "it has {rank} axes");
    for axis in (0..rank).rev() {
        let size = c.index(sizes, 0, axis as i64)?;
        coordinates.insert(0, c.binary(Binary::FloorMod, rest, size)?);
        rest = c.binary(Binary::FloorDiv, rest, size)?;
    }
    c.pack(&coordinates, 0)
}

/// The sparse matrix is made dense, which folds if it is constant.
fn sparse_product(c: &Call<'_>) -> Result<ValueId> {
    let dense = c.op(Op::ScatterNd, &[c.int32_input(0)?, c.input(1)?, c.int32_input(2)?])?;
    matmul(c, dense, c.input(3)?, c.flag("adjoint_a")?, c.flag("adjoint_b")?)
}
