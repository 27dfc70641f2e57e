//! Axes, shapes that are operands, and index ranges.

use xconv_ir::{DType, Dim, Op, Result, ValueId, require};

use crate::lower::builder::{Builder, Producer};

const MOST_NESTED_JOINS: usize = 8;

/// Maps every item, or fails with the first error.
pub(super) fn all_of<T, U>(items: impl IntoIterator<Item = T>, map: impl FnMut(T) -> Result<U>) -> Result<Vec<U>> {
    items.into_iter().map(map).collect()
}

pub(super) fn pick<T: Copy>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&position| items[position]).collect()
}

/// The axes below `rank` that are not among `axes`.
pub(super) fn other_axes(rank: usize, axes: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

pub(super) fn check_axes(axes: &[usize], rank: usize, what: &str) -> Result<()> {
    let are_distinct = other_axes(rank, axes).len() + axes.len() == rank;
    require!(are_distinct, "its {what} {axes:?} must be distinct axes below {rank}");
    Ok(())
}

/// The dimensions that an integer vector holds.
pub(super) fn dims_of(b: &Builder, sizes: ValueId) -> Result<Vec<Dim>> {
    all_of(scalars_of(b, sizes)?, |size| b.dim_of(size))
}

/// The elements of a short integer vector, as int32 scalars.
pub(super) fn scalars_of(b: &Builder, vector: ValueId) -> Result<Vec<ValueId>> {
    let ty = b.ty(vector);
    let count = ty.element_count().filter(|&count| count <= 32 && ty.rank() == 1 && ty.dtype.is_integer());
    require!(count.is_some(), "{ty} cannot hold one number for each axis");
    elements_of(b, b.cast(vector, DType::I32)?, MOST_NESTED_JOINS)
}

/// Reading a tensor's parts spares building it, and gives equal sizes the same value.
fn elements_of(b: &Builder, x: ValueId, depth: usize) -> Result<Vec<ValueId>> {
    let count = b.ty(x).element_count().unwrap_or(0);
    let keeps_order = |op: &Op| match *op {
        Op::Concat { axis, .. } | Op::Pack { axis } => b.shape(x)[..axis].iter().all(|&size| size == Dim::Fixed(1)),
        _ => *op == Op::Reshape,
    };
    match b.producer(x).filter(|producer| keeps_order(&producer.op) && count > 1 && depth > 0) {
        Some(Producer { op, inputs, .. }) => {
            let parts = if op == Op::Reshape { &inputs[..1] } else { &inputs };
            Ok(all_of(parts, |&part| elements_of(b, part, depth - 1))?.concat())
        }
        None if count == 1 => Ok(vec![b.reshape(x, &[])?]),
        None => all_of(0..count, |position| b.index(b.reshape_fixed(x, &[count])?, 0, position as i64)),
    }
}

/// A vector as a tensor of `rank` that varies along `axis`.
pub(super) fn along(b: &Builder, vector: ValueId, axis: usize, rank: usize) -> Result<ValueId> {
    b.expand_dims(vector, &other_axes(rank, &[axis]))
}

/// Whether every element of `x` is its own position along `axis`.
pub(super) fn is_iota(b: &Builder, mut x: ValueId, mut axis: usize) -> bool {
    if !b.dtype(x).is_integer() {
        return false;
    }
    while let Some(producer) = b.producer(x) {
        let (source, shape) = (producer.inputs[0], b.shape(x));
        let source_shape = b.shape(source);
        let source_axis = match producer.op {
            Op::Range => return b.splat(source) == Some(0.0) && b.splat(producer.inputs[2]) == Some(1.0),
            Op::Cast { to } if to.size() >= 4 && b.dtype(source).is_integer() => Some(axis),
            Op::Transpose { permutation } => Some(permutation[axis]),
            Op::BroadcastTo => (axis + source_shape.len()).checked_sub(shape.len()),
            Op::Reshape => (0..source_shape.len()).find(|&candidate| {
                let inner = Dim::quotient(&source_shape[candidate + 1..], &shape[axis + 1..]);
                source_shape[candidate] == shape[axis] && inner == Some(Dim::Fixed(1))
            }),
            _ => None,
        };
        match source_axis.filter(|&source_axis| source_shape[source_axis] == shape[axis]) {
            Some(source_axis) => (x, axis) = (source, source_axis),
            None => break,
        }
    }
    b.evaluated(x).is_some_and(|tensor| {
        let (length, inner) = (tensor.shape()[axis], tensor.shape()[axis + 1..].iter().product::<usize>());
        tensor.to_i64s().into_iter().enumerate().all(|(index, value)| value == (index / inner % length) as i64)
    })
}

/// The shape that tensors of one shape and scalars have together.
pub(super) fn common_shape(b: &Builder, values: &[ValueId]) -> Vec<Dim> {
    let join = |all: Vec<Dim>, &value: &ValueId| xconv_ir::shape::broadcast(&all, &b.shape(value)).unwrap_or(all);
    values.iter().fold(Vec::new(), join)
}
