//! Lookups, as a `GATHER` with a vector of indices, or as slices where the indices are known.

use xconv_capabilities::{Fault, Feature};
use xconv_ir::op::{Comparison, Reduction};
use xconv_ir::{DType, Op, Result, Tensor, ValueId, unsupported};

use super::super::ranks::around;
use super::super::{Site, one};
use super::repeats::each_repeated;
use super::slices::part;
use super::{fixed_shape, known_ints};
use crate::lower::ROWS_OF;
use crate::lower::builder::{Builder, Span};

/// More slices than this cost more than the lookup does on a CPU.
const MOST_SLICES: usize = 64;

pub(super) fn respell(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    let (b, x) = (site.builder, site.inputs[0]);
    let is_npu = site.capabilities.has(Feature::Npu);
    let result = match (site.op, fault) {
        (&Op::Gather { axis, batch_dims: 0 }, Fault::Operator | Fault::Type(_)) => {
            by_slices(b, x, axis, &known_ints(b, site.inputs[1])?)?
        }
        (&Op::Reverse { axis }, Fault::Operator) => {
            by_slices(b, x, axis, &(0..fixed_shape(b, x)?[axis] as i64).rev().collect::<Vec<_>>())?
        }
        (&Op::Gather { axis, batch_dims }, Fault::Form(_)) if b.dtype(site.inputs[1]) == DType::I32 => {
            by_a_vector(b, x, site.inputs[1], axis, batch_dims)?
        }
        // A CPU has this operator, and an NPU can take it only as slices.
        (Op::GatherNd, Fault::Operator) if !is_npu || b.tensor(site.inputs[1]).is_some() => {
            by_row_numbers(b, x, site.inputs[1])?
        }
        (Op::Slice, Fault::Form(_)) if !is_npu => window(site)?,
        (&Op::OneHot { axis }, Fault::Operator) => one_hot(site, axis)?,
        _ => return Ok(None),
    };
    one(site.restored(result))
}

fn by_slices(b: &Builder, x: ValueId, axis: usize, places: &[i64]) -> Result<ValueId> {
    let size = fixed_shape(b, x)?[axis];
    let factor = places.len() / size.max(1);
    if factor > 1 && places.iter().copied().eq((0..size * factor).map(|place| (place / factor) as i64)) {
        return each_repeated(b, x, axis, factor);
    }
    let runs: Vec<&[i64]> = places.chunk_by(|place, next| place + 1 == *next).collect();
    if runs.len() > MOST_SLICES || places.iter().any(|place| !(0..size as i64).contains(place)) {
        return Err(unsupported!("the indices make no few slices"));
    }
    let slice = |run: &&[i64]| part(b, x, axis, run[0] as usize, run[0] as usize + run.len());
    b.concat(&runs.iter().map(slice).collect::<Result<Vec<_>>>()?, axis)
}

fn by_a_vector(b: &Builder, x: ValueId, indices: ValueId, axis: usize, batch_dims: usize) -> Result<ValueId> {
    let flat = |x| b.op(Op::Reshape, &[x, b.ints(&[-1])?]);
    if batch_dims == 0 {
        let rows = if b.rank(x) > 4 { around(b, x, axis)? } else { x };
        return b.op(Op::Gather { axis: if rows == x { axis } else { 1 }, batch_dims }, &[rows, flat(indices)?]);
    }
    // All the axes up to `axis` become one, and each index gains the number of the row at which its part starts.
    let shape = fixed_shape(b, x)?;
    let batches: usize = shape[..batch_dims].iter().product();
    let parts: usize = shape[..axis].iter().product();
    let starts: Vec<usize> = (0..parts).map(|part| part * shape[axis]).collect();
    let starts = b.reshape_fixed(b.ints(&starts)?, &[batches, parts / batches.max(1), 1])?;
    let places = b.add(b.op(Op::Reshape, &[indices, b.ints(&[batches as i64, 1, -1])?])?, starts)?;
    let rows = b.reshape_fixed(x, &[parts * shape[axis], shape[axis + 1..].iter().product()])?;
    b.op(ROWS_OF, &[rows, flat(places)?])
}

fn by_row_numbers(b: &Builder, x: ValueId, coordinates: ValueId) -> Result<ValueId> {
    let shape = fixed_shape(b, x)?;
    let depth = fixed_shape(b, coordinates)?[b.rank(coordinates) - 1];
    let (outer, inner) = shape.split_at(depth);
    let strides: Vec<usize> = (1..=depth).map(|axis| outer[axis..].iter().product()).collect();
    let list = b.op(Op::Reshape, &[coordinates, b.ints(&[-1, depth as i64])?])?;
    let places = b.reduce(Reduction::Sum, b.mul(list, b.with_rank(b.ints(&strides)?, 2)?)?, &[1], false)?;
    b.op(ROWS_OF, &[b.reshape_fixed(x, &[outer.iter().product(), inner.iter().product()])?, places])
}

/// A slice of a known size that starts where a run says, as a lookup along each axis that it shortens.
fn window(site: &Site<'_>) -> Result<ValueId> {
    let (b, mut x) = (site.builder, site.inputs[0]);
    let sizes = fixed_shape(b, x)?.into_iter().zip(fixed_shape(b, site.result()?)?);
    for (axis, (_, width)) in sizes.enumerate().filter(|(_, (size, width))| width < size) {
        let start = b.slice_axis(site.inputs[1], 0, Span::range(axis, axis + 1))?;
        x = b.op(Op::Gather { axis, batch_dims: 0 }, &[x, b.add(start, b.iota(width.into())?)?])?;
    }
    Ok(x)
}

fn one_hot(site: &Site<'_>, axis: usize) -> Result<ValueId> {
    let (b, indices) = (site.builder, site.inputs[0]);
    let shape = fixed_shape(b, site.result()?)?;
    let indices = b.reshape_fixed(indices, &[shape[..axis].iter().product(), 1, shape[axis + 1..].iter().product()])?;
    let classes = Tensor::new(&[1, shape[axis], 1], (0..shape[axis] as i32).collect()).cast(b.dtype(indices));
    let is_hot = b.binary(Comparison::Equal, indices, b.constant(classes))?;
    let (on, off) = (site.inputs[2], site.inputs[3]);
    if (b.splat(on), b.splat(off)) == (Some(1.0), Some(0.0)) {
        b.cast(is_hot, b.dtype(on))
    } else {
        b.select(is_hot, on, off)
    }
}
