//! `gather` and the slices whose start is an operand. A start is clamped so that the slice fits, as in XLA.

use xconv_ir::{DType, Dim, Op, Result, ValueId, require, unsupported};

use super::shapes::{all_of, along, check_axes, dims_of, other_axes, pick};
use super::stated::axes_attribute;
use crate::lower::builder::Builder;
use crate::lower::walk::Call;

/// The index operand of a `gather` or a `scatter`.
pub(super) struct StartIndices {
    /// `[batch…, coordinate]`, as int32 or int64.
    pub vectors: ValueId,
    pub batch: Vec<Dim>,
    /// The operand axis that each coordinate is on.
    pub axes: Vec<usize>,
    /// The operand's batching axes, and the batch axis that runs along each.
    pub batching: Vec<usize>,
    pub partners: Vec<usize>,
}

impl StartIndices {
    /// `names` are the attributes for the coordinates' axes, the operand's batching axes and those of the indices.
    pub fn read(c: &Call<'_>, indices: ValueId, operand: &[Dim], names: [&str; 3]) -> Result<Self> {
        let (vector_axis, rank): (usize, _) = (c.get("index_vector_dim")?, c.rank(indices));
        c.ignore(&["indices_are_sorted"]);
        let (axes, batching) =
            (axes_attribute(c, names[0], operand.len())?, axes_attribute(c, names[1], operand.len())?);
        check_axes(&[&axes[..], &batching].concat(), operand.len(), "indexed and batching axes")?;
        let partners = axes_attribute(c, names[2], rank)?;
        require!(
            partners.len() == batching.len() && !partners.contains(&vector_axis),
            "its batching axes do not pair up"
        );
        let partners: Vec<usize> = partners.into_iter().map(|axis| axis - usize::from(axis > vector_axis)).collect();
        let vectors = match vector_axis == rank {
            true => c.expand_dims(indices, &[rank])?,
            false => c.move_axis(indices, vector_axis, rank.saturating_sub(1))?,
        };
        let mut batch = c.shape(vectors);
        require!(batch.pop() == Some(axes.len().into()), "{} has no vectors of {}", c.ty(indices), axes.len());
        let agree = batching.iter().zip(&partners).all(|(&axis, &partner)| operand[axis].may_equal(batch[partner]));
        require!(agree, "the batching axes of its operand and its indices differ in size");
        Ok(Self { vectors: as_index(c, vectors)?, batch, axes, batching, partners })
    }
}

fn as_index(b: &Builder, x: ValueId) -> Result<ValueId> {
    match b.dtype(x) {
        DType::U32 | DType::U64 | DType::I64 => b.cast(x, DType::I64),
        dtype if dtype.is_integer() => b.cast(x, DType::I32),
        dtype => Err(xconv_ir::invalid!("an index must be an integer, not {dtype}")),
    }
}

/// The last start at which a slice of `sizes` fits in `shape`, for each axis, as a vector of `dtype`.
pub(super) fn last_starts(b: &Builder, shape: &[Dim], sizes: &[Dim], dtype: DType) -> Result<ValueId> {
    let fits = shape.iter().zip(sizes).all(|(whole, part)| whole.is_open() || part.fixed() <= whole.fixed());
    require!(fits && shape.len() == sizes.len(), "its slice does not fit in its operand");
    b.cast(b.sub(b.sizes(shape)?, b.sizes(sizes)?)?, dtype)
}

pub(super) fn clamped(b: &Builder, starts: ValueId, last: ValueId) -> Result<ValueId> {
    b.minimum(b.maximum(starts, 0.0)?, last)
}

pub(super) fn gather(c: &Call<'_>) -> Result<ValueId> {
    let sizes = match c.items.len() {
        3 => dims_of(c, c.input(2)?)?,
        _ => c.get_or::<Vec<usize>>("slice_sizes", Vec::new())?.into_iter().map(Dim::Fixed).collect(),
    };
    let (x, shape) = (c.input(0)?, c.shape(c.input(0)?));
    last_starts(c, &shape, &sizes, DType::I32)?;
    let names = ["start_index_map", "operand_batching_dims", "start_indices_batching_dims"];
    let starts = StartIndices::read(c, c.input(1)?, &shape, names)?;
    let dropped = [axes_attribute(c, "collapsed_slice_dims", shape.len())?, starts.batching.clone()].concat();
    check_axes(&dropped, shape.len(), "collapsed and batching axes")?;

    let offsets = other_axes(shape.len(), &dropped);
    let offset_places = axes_attribute(c, "offset_dims", offsets.len() + starts.batch.len())?;
    require!(offset_places.len() == offsets.len(), "it needs {} offset_dims", offsets.len());
    let mut wanted: Vec<Axis> = (0..starts.batch.len()).map(Axis::Batch).collect();
    require!(offset_places.is_sorted(), "its offset_dims must ascend");
    offset_places.into_iter().zip(offsets).for_each(|(place, axis)| wanted.insert(place, Axis::Offset(axis)));
    let size = |axis: &Axis| match *axis {
        Axis::Batch(axis) => starts.batch[axis],
        Axis::Offset(axis) => sizes[axis],
    };
    let result_shape: Vec<Dim> = wanted.iter().map(size).collect();
    if result_shape.contains(&Dim::Fixed(0)) {
        return c.filled(c.dtype(x), &result_shape, 0.0);
    }
    let (slices, found) = gathered(c, x, &starts, &sizes)?;
    // Axes of size one stay where they are, and the reshape sorts them out.
    let mut order: Vec<usize> = (0..found.len()).collect();
    let moved: Vec<usize> = order.iter().copied().filter(|&at| size(&found[at]) != Dim::Fixed(1)).collect();
    let mut sorted = moved.clone();
    sorted.sort_by_key(|&at| wanted.iter().position(|&axis| axis == found[at]));
    moved.into_iter().zip(sorted).for_each(|(to, from)| order[to] = from);
    c.reshape(c.transpose(slices, &order)?, &result_shape)
}

/// What an axis of a gather's result runs along.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Axis {
    /// An axis of the indices.
    Batch(usize),
    /// An axis of the operand, within a slice.
    Offset(usize),
}

/// The slices, in the layout that TFLite's gathers give, and the meaning of each axis.
fn gathered(b: &Builder, x: ValueId, starts: &StartIndices, sizes: &[Dim]) -> Result<(ValueId, Vec<Axis>)> {
    let StartIndices { batch, batching, partners, .. } = starts;
    let (shape, rank) = (b.shape(x), b.rank(x));
    // A slice of a whole axis can only start at 0.
    let mut used: Vec<usize> =
        (0..starts.axes.len()).filter(|&at| sizes[starts.axes[at]] != shape[starts.axes[at]]).collect();
    used.sort_by_key(|&at| starts.axes[at]);
    if used.is_empty() {
        used.push(0);
    }
    if starts.axes.is_empty() {
        return Err(unsupported!("its indices have no coordinates"));
    }
    let indexed = pick(&starts.axes, &used);
    let rest = other_axes(rank, &[&indexed[..], batching].concat());
    let cropped: Vec<Dim> =
        (0..rank).map(|axis| if rest.contains(&axis) { sizes[axis] } else { shape[axis] }).collect();
    let x = if cropped == shape { x } else { b.op(Op::Slice, &[x, b.ints(&vec![0; rank])?, b.sizes(&cropped)?])? };
    let vectors = match used.iter().copied().eq(0..starts.axes.len()) {
        true => starts.vectors,
        false => b.op(Op::Gather { axis: batch.len(), batch_dims: 0 }, &[starts.vectors, b.ints(&used)?])?,
    };
    let dtype = b.dtype(vectors);
    let last = last_starts(b, &pick(&shape, &indexed), &pick(sizes, &indexed), dtype)?;
    let steps = |length: Dim, axis: usize, rank: usize| along(b, b.cast(b.iota(length)?, dtype)?, axis, rank);
    let spanned: Vec<usize> = indexed.iter().copied().filter(|&axis| sizes[axis] != Dim::Fixed(1)).collect();
    let offsets = |axes: &[usize]| axes.iter().map(|&axis| Axis::Offset(axis)).collect::<Vec<_>>();
    let batches = |axes: &[usize]| axes.iter().map(|&axis| Axis::Batch(axis)).collect::<Vec<_>>();

    if let [axis] = indexed[..] {
        let batch_order = [&partners[..], &other_axes(batch.len(), partners)].concat();
        let positions = clamped(b, b.squeeze(vectors, &[batch.len()])?, b.reshape(last, &[])?)?;
        let mut positions = b.transpose(positions, &batch_order)?;
        if !spanned.is_empty() {
            positions = b.add(b.expand_dims(positions, &[batch.len()])?, steps(sizes[axis], 0, 1)?)?;
        }
        let (before, after) = rest.split_at(rest.partition_point(|&other| other < axis));
        let x = b.transpose(x, &[batching, before, &[axis], after].concat())?;
        let op = Op::Gather { axis: batching.len() + before.len(), batch_dims: batching.len() };
        let (shared, own) = batch_order.split_at(batching.len());
        let found = [batches(shared), offsets(before), batches(own), offsets(&spanned), offsets(after)].concat();
        return Ok((b.op(op, &[x, positions])?, found));
    }
    let mut vectors = clamped(b, vectors, last)?;
    if !batching.is_empty() {
        let column = [&batch[..], &[Dim::Fixed(1)]].concat();
        let own = all_of(partners, |&axis| b.broadcast_to(steps(batch[axis], axis, column.len())?, &column))?;
        vectors = b.concat(&[&own[..], &[vectors]].concat(), batch.len())?;
    }
    let addressed = [&batching[..], &indexed].concat();
    for (count, &axis) in spanned.iter().enumerate() {
        let direction: Vec<i32> = addressed.iter().map(|&other| i32::from(other == axis)).collect();
        let walk = b.mul(steps(sizes[axis], 0, 2)?, b.cast(b.ints(&direction)?, dtype)?)?;
        vectors = b.add(b.expand_dims(vectors, &[batch.len() + count])?, walk)?;
    }
    let slices = b.op(Op::GatherNd, &[b.transpose(x, &[&addressed[..], &rest].concat())?, vectors])?;
    Ok((slices, [batches(&other_axes(batch.len(), &[])), offsets(&spanned), offsets(&rest)].concat()))
}

/// Scalar operands as one int32 vector that is clamped, so that a slice of `sizes` fits in `x`.
fn clamped_start(b: &Builder, x: ValueId, starts: &[ValueId], sizes: &[Dim], clamps: bool) -> Result<ValueId> {
    let shape = b.shape(x);
    require!(starts.len() == shape.len() && sizes.len() == shape.len(), "it needs a start and a size for each axis");
    let start = |axis: usize| {
        let start = as_index(b, b.reshape(starts[axis], &[])?)?;
        Ok(if sizes[axis] == shape[axis] { b.scalar(b.dtype(start), 0.0) } else { start })
    };
    let start = b.pack(&all_of(0..shape.len(), start)?, 0)?;
    let last = last_starts(b, &shape, sizes, b.dtype(start))?;
    b.cast(if clamps || b.dtype(start) != DType::I32 { clamped(b, start, last)? } else { start }, DType::I32)
}

pub(super) fn slice_from(b: &Builder, x: ValueId, starts: &[ValueId], sizes: &[Dim]) -> Result<ValueId> {
    if b.shape(x) == sizes {
        return Ok(x);
    }
    b.op(Op::Slice, &[x, clamped_start(b, x, starts, sizes, true)?, b.sizes(sizes)?])
}

pub(super) fn dynamic_slice(c: &Call<'_>) -> Result<ValueId> {
    let sizes: Vec<Dim> = c.get_or::<Vec<usize>>("slice_sizes", Vec::new())?.into_iter().map(Dim::Fixed).collect();
    slice_from(c, c.input(0)?, &c.inputs()?[1..], &sizes)
}

pub(super) fn dynamic_update_slice(c: &Call<'_>) -> Result<ValueId> {
    let (x, update) = (c.input(0)?, c.input(1)?);
    if c.shape(x) == c.shape(update) {
        return Ok(update);
    }
    // TFLite's kernel clamps the start itself.
    c.op(Op::DynamicUpdateSlice, &[x, update, clamped_start(c, x, &c.inputs()?[2..], &c.shape(update), false)?])
}
