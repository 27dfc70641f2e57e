//! Sparse constants, which are read as dense ones, and `SPARSE_TO_DENSE`.
//!
//! A sparse tensor is a tree with a level for each axis, and one more for each axis that is cut into blocks. A dense
//! level has every child, and a compressed one lists those that it has. The leaves are the stored elements.

use super::ints;
use super::subgraph::{Operator, SubgraphReader};
use crate::op::{Binary, Reduction};
use crate::tflite::schema::{DimensionMetadata, DimensionType, SparsityParameters};
use crate::{Bytes, DType, Op, Result, Tensor, ValueId, invalid, require, unsupported};

/// One of the tree's axes, and how far apart its indices lie in the dense tensor.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    stride: usize,
}

pub(super) fn densified(table: SparsityParameters<'_>, dtype: DType, shape: &[usize], stored: &[u8]) -> Result<Tensor> {
    let count = Tensor::allowed_len(dtype, shape)?;
    let width = dtype.size();
    require!(count > 0, "a sparse tensor has no elements");
    let levels: Vec<DimensionMetadata<'_>> = table.dim_metadata().into_iter().flatten().collect();
    let mut offsets = vec![0];
    for (axis, level) in traversed_axes(table, &levels, shape)?.into_iter().zip(levels) {
        offsets = children(&offsets, axis, level)?;
    }
    require!(offsets.len() * width == stored.len(), "its indices name {} elements, unlike its data", offsets.len());
    let mut dense = vec![0u8; count * width];
    for (offset, element) in offsets.into_iter().zip(stored.chunks(width)) {
        dense[offset * width..][..width].copy_from_slice(element);
    }
    Tensor::from_bytes(dtype, shape, Bytes::new(dense))
}

/// The axis of each level. The tensor's own are numbered first, and then those inside the blocks.
fn traversed_axes(
    table: SparsityParameters<'_>,
    levels: &[DimensionMetadata<'_>],
    shape: &[usize],
) -> Result<Vec<Axis>> {
    let order = ints(table.traversal_order());
    let blocked = ints(table.block_map());
    let mut sorted = order.clone();
    sorted.sort_unstable();
    let names_each_axis = sorted.into_iter().eq(0..(shape.len() + blocked.len()) as i32);
    require!(names_each_axis && levels.len() == order.len(), "its sparsity does not describe each axis once");

    let whole = |axis: usize| Axis { size: shape[axis], stride: shape[axis + 1..].iter().product() };
    let mut axes: Vec<Axis> = (0..shape.len()).map(whole).collect();
    for axis in blocked {
        let level = order.iter().position(|&number| number as usize == axes.len()).map(|place| levels[place]);
        let size = level.and_then(|level| usize::try_from(level.dense_size()).ok()).unwrap_or(0);
        let outer = usize::try_from(axis).ok().and_then(|axis| axes[..shape.len()].get_mut(axis));
        let outer = outer.filter(|outer| outer.size.is_multiple_of(size));
        let outer = outer.ok_or_else(|| invalid!("its blocks do not divide axis {axis}"))?;
        let inner = Axis { size, stride: outer.stride };
        *outer = Axis { size: outer.size / size, stride: outer.stride * size };
        axes.push(inner);
    }
    Ok(order.into_iter().map(|number| axes[number as usize]).collect())
}

/// Where the children of these nodes start in the dense tensor.
fn children(parents: &[usize], Axis { size, stride }: Axis, level: DimensionMetadata<'_>) -> Result<Vec<usize>> {
    macro_rules! numbers {
        ($($form:ident),*) => {
            None$(.or_else(|| Some(level.$form()?.values()?.iter().map(|number| number as usize).collect())))*
                .unwrap_or_default()
        };
    }
    if level.format() == DimensionType::DENSE {
        return Ok(parents.iter().flat_map(|parent| (0..size).map(move |index| parent + index * stride)).collect());
    }
    let bounds: Vec<usize> =
        numbers!(array_segments_as_int_32_vector, array_segments_as_uint_16_vector, array_segments_as_uint_8_vector);
    let indices: Vec<usize> =
        numbers!(array_indices_as_int_32_vector, array_indices_as_uint_16_vector, array_indices_as_uint_8_vector);
    require!(bounds.len() > parents.len(), "its sparsity has too few segments");
    let mut offsets = Vec::new();
    for (parent, ends) in parents.iter().zip(bounds.windows(2)) {
        let own =
            indices.get(ends[0]..ends[1]).filter(|own| own.len() <= size && own.iter().all(|&index| index < size));
        let own = own.ok_or_else(|| invalid!("an index of its sparsity is out of range"))?;
        offsets.extend(own.iter().map(|index| parent + index * stride));
    }
    Ok(offsets)
}

/// Finds the number of the last value that names each element, with 0 for none, and looks that up.
pub(super) fn to_dense(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let [indices, shape, values, default] = [0, 1, 2, 3].map(|position| reader.operand(operator, position));
    let [indices, shape] = [indices?, shape?].map(|x| reader.int32(x));
    let (indices, shape) = (indices?, shape?);
    let rank = reader.graph[shape].ty.element_count().filter(|rank| (1..=4).contains(rank));
    let rank = rank.ok_or_else(|| unsupported!("the result must have one to four axes"))?;
    let [zero, one] = [0, 1].map(|number| reader.graph.add_constant(Tensor::scalar(number)));

    let points = reader.reshaped(indices, &[-1, rank as i32])?;
    let coordinates = reader.node(Op::Unpack { axis: 1, count: rank }, &[points], Vec::new())?;
    let sizes = reader.node(Op::Unpack { axis: 0, count: rank }, &[shape], Vec::new())?;
    let (mut offsets, mut count) = (coordinates[0], sizes[0]);
    for (&coordinate, &size) in coordinates.iter().zip(&sizes).skip(1) {
        let rows = reader.step(Binary::Mul, &[offsets, size])?;
        offsets = reader.step(Binary::Add, &[rows, coordinate])?;
        count = reader.step(Binary::Mul, &[count, size])?;
    }
    let given = reader.size(offsets, 0)?;
    let positions = reader.step(Op::Range, &[zero, given, one])?;
    let numbers = reader.step(Binary::Add, &[positions, one])?;
    let last = reader.step(Op::SegmentReduce(Reduction::Max), &[numbers, offsets, count])?;
    let last = reader.step(Binary::Maximum, &[last, zero])?;

    let length = reader.reshaped(given, &[1])?;
    let parts = [reader.reshaped(default?, &[1])?, reader.step(Op::BroadcastTo, &[values?, length])?];
    let table = reader.step(Op::Concat { axis: 0 }, &parts)?;
    let flat = reader.step(Op::Gather { axis: 0, batch_dims: 0 }, &[table, last])?;
    reader.step(Op::Reshape, &[flat, shape])
}
