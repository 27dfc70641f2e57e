//! Rules for reductions, and for operators that take or give indices.

use super::Operand;
use super::dims::{may_fit, unify, unify_shapes};
use super::operand::{index_type, require_defined};
use crate::op::Reduction;
use crate::{DType, Dim, PartialInt, Quantization, Result, Type, require, unsupported};

fn check_reduction(kind: Reduction, dtype: DType) -> Result<()> {
    let accepted = match kind {
        Reduction::Any | Reduction::All => dtype == DType::Bool,
        Reduction::Max | Reduction::Min => dtype != DType::C64,
        Reduction::Sum | Reduction::Prod | Reduction::Mean => dtype != DType::Bool,
    };
    require_defined(accepted, dtype)?;
    Ok(())
}

pub(super) fn reduce(kind: Reduction, axes: &[usize], keep_dims: bool, x: Operand<'_>) -> Result<Type> {
    check_reduction(kind, x.dtype())?;
    require!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} must ascend");
    axes.last().map(|&axis| x.dim(axis)).transpose()?;
    let reduced = keep_dims.then_some(Dim::Fixed(1));
    let sizes = x.shape().iter().enumerate();
    Ok(x.shaped(sizes.filter_map(|(axis, &dim)| if axes.contains(&axis) { reduced } else { Some(dim) }).collect()))
}

pub(super) fn arg_reduce(axis: usize, to: DType, x: Operand<'_>) -> Result<Type> {
    require!(x.dim(axis)? != Dim::Fixed(0), "axis {axis} is empty");
    Ok(Type::new(index_type(to)?, reduce(Reduction::Max, &[axis], false, x)?.shape))
}

pub(super) fn cumsum(axis: usize, x: Operand<'_>) -> Result<Type> {
    reduce(Reduction::Sum, &[axis], true, x).map(|_| x.plain_type())
}

pub(super) fn top_k([x, k]: [Operand<'_>; 2]) -> Result<Vec<Type>> {
    check_reduction(Reduction::Max, x.dtype())?;
    let ((last, leading), k) = (x.split_last("input")?, k.size("count")?);
    require!(may_fit(k, last), "cannot take {k} of {last} elements");
    let shape = [leading, &[k]].concat();
    Ok(vec![x.shaped(shape.clone()), Type::new(DType::I32, shape)])
}

pub(super) fn reverse_sequence(sequence_axis: usize, batch_axis: usize, operands: [Operand<'_>; 2]) -> Result<Type> {
    let [x, lengths] = operands;
    require!(sequence_axis != batch_axis, "the sequence and batch axes are the same");
    x.dim(sequence_axis)?;
    lengths.require_integer("lengths")?;
    unify(x.dim(batch_axis)?, lengths.dims::<1>("lengths")?[0], "batch size and the number of lengths")?;
    Ok(x.plain_type())
}

pub(super) fn gather(axis: usize, batch_dims: usize, [x, indices]: [Operand<'_>; 2]) -> Result<Type> {
    indices.require_integer("indices")?;
    x.dim(axis)?;
    require!(batch_dims <= axis.min(indices.rank()), "{batch_dims} batch axes are too many");
    let (index_batch, picked) = indices.shape().split_at(batch_dims);
    let batch = unify_shapes(&x.shape()[..batch_dims], index_batch, "batch sizes")?;
    Ok(x.shaped([&batch, &x.shape()[batch_dims..axis], picked, &x.shape()[axis + 1..]].concat()))
}

pub(super) fn embedding_lookup(dequantizes: bool, [table, rows]: [Operand<'_>; 2]) -> Result<Type> {
    require!(table.rank() >= 2, "the table must have two axes or more");
    rows.require_dtype(DType::I32, "rows")?;
    rows.dims::<1>("rows")?;
    let picked = gather(0, 0, [table, rows])?;
    if !dequantizes {
        return Ok(picked);
    }
    let is_by_row = |levels: &Quantization| levels.axis == 0 && levels.zero_points.iter().all(|&point| point == 0);
    let is_readable = table.dtype() == DType::I8 && table.ty.quantization.as_ref().is_some_and(is_by_row);
    require!(is_readable, "the table must be symmetric int8, with one scale or one for each row");
    Ok(Type::new(DType::F32, picked.shape))
}

/// The shape of the slices that coordinates pick from `shape`.
fn picked_shape(indices: Operand<'_>, shape: &[Dim]) -> Result<Vec<Dim>> {
    indices.require_integer("indices")?;
    let (depth, leading) = indices.split_last("indices")?;
    let depth = depth.fixed().ok_or_else(|| unsupported!("the number of coordinates in an index must be known"))?;
    require!(depth <= shape.len(), "an index has {depth} coordinates for {} axes", shape.len());
    Ok([leading, &shape[depth..]].concat())
}

pub(super) fn gather_nd([x, indices]: [Operand<'_>; 2]) -> Result<Type> {
    Ok(x.shaped(picked_shape(indices, x.shape())?))
}

pub(super) fn scatter_nd([indices, updates, shape]: [Operand<'_>; 3]) -> Result<Type> {
    let mut shape = shape.sizes("shape")?;
    let picked =
        unify_shapes(&picked_shape(indices, &shape)?, updates.shape(), "shapes of the slices and the updates")?;
    let slice = &picked[indices.rank() - 1..];
    shape.splice(shape.len() - slice.len().., slice.iter().copied());
    Ok(updates.shaped(shape))
}

pub(super) fn one_hot(axis: usize, [indices, depth, on, off]: [Operand<'_>; 4]) -> Result<Type> {
    indices.require_integer("indices")?;
    on.require_single(on.dtype(), "on value")?;
    off.require_single(on.dtype(), "off value")?;
    require!(axis <= indices.rank(), "the result has no axis {axis}");
    let mut shape = indices.shape().to_vec();
    shape.insert(axis, depth.size("depth")?);
    Ok(on.shaped(shape))
}

pub(super) fn segment_reduce(kind: Reduction, [x, ids, count]: [Operand<'_>; 3]) -> Result<Type> {
    require!(!matches!(kind, Reduction::Mean | Reduction::Any | Reduction::All), "segments have no {kind:?} reduction");
    check_reduction(kind, x.dtype())?;
    ids.require_integer("segment ids")?;
    require!(ids.rank() <= x.rank(), "the segment ids have too many axes");
    let (leading, slice) = x.shape().split_at(ids.rank());
    unify_shapes(leading, ids.shape(), "leading sizes of the input and the segment ids")?;
    Ok(x.shaped([&[count.size("segment count")?], slice].concat()))
}

pub(super) fn unique(index: DType, x: Operand<'_>) -> Result<Vec<Type>> {
    let shape = x.dims::<1>("input")?.to_vec();
    Ok(vec![x.shaped(vec![Dim::open()]), Type::new(index_type(index)?, shape)])
}

pub(super) fn range(operands: [Operand<'_>; 3]) -> Result<Type> {
    let dtype = operands[0].dtype();
    require_defined(dtype.is_float() || dtype.is_integer(), dtype)?;
    operands.iter().try_for_each(|operand| operand.require_single(dtype, "start, limit and delta"))?;
    let length = if dtype.is_float() { float_range_length(operands)? } else { integer_range_length(operands)? };
    Ok(Type::new(dtype, vec![length]))
}

fn float_range_length(operands: [Operand<'_>; 3]) -> Result<Dim> {
    let values = operands.map(|operand| operand.constant.and_then(|tensor| tensor.splat()));
    let [Some(start), Some(limit), Some(delta)] = values else { return Ok(Dim::open()) };
    // The count is rounded as the kernel rounds it, in the elements' own precision.
    let steps = match operands[0].dtype() {
        DType::F64 => (limit - start) / delta,
        _ => f64::from((limit as f32 - start as f32) / delta as f32),
    };
    require!(steps.is_finite() && steps >= 0.0, "steps of {delta} do not lead from {start} to {limit}");
    Ok(Dim::Fixed(steps.ceil() as usize))
}

fn integer_range_length(operands: [Operand<'_>; 3]) -> Result<Dim> {
    use PartialInt::{Known, Size, Unknown};
    let first = |operand: Operand<'_>| match operand.constant {
        Some(tensor) => tensor.to_i64s().first().map(|&value| Known(value)),
        None => operand.partial?.first().copied(),
    };
    match operands.map(|operand| first(operand).unwrap_or(Unknown)) {
        [Known(start), Known(limit), Known(delta)] => {
            let leads = delta != 0 && (start == limit || (start < limit) == (delta > 0));
            require!(leads, "steps of {delta} do not lead from {start} to {limit}");
            let length = limit.abs_diff(start).div_ceil(delta.unsigned_abs());
            Ok(Dim::Fixed(usize::try_from(length).unwrap_or(usize::MAX)))
        }
        [Known(0), Size(size), Known(1)] => Ok(Dim::Open(size)),
        _ => Ok(Dim::open()),
    }
}
