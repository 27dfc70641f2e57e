//! `scatter`. An update whose window does not fit is dropped, as in XLA.

use std::collections::HashSet;

use xconv_ir::op::{Comparison, Reduction};
use xconv_ir::{DType, Dim, Op, Result, ValueId, require};

use super::body::Body;
use super::gather::{StartIndices, clamped, last_starts};
use super::meaning::plain_reduction;
use super::reduce::reduce_axes;
use super::repeat::repeat;
use super::shapes::{all_of, along, check_axes, other_axes, pick};
use super::stated::{axes_attribute, declared_dtype};
use crate::lower::builder::{Builder, inverse_permutation};
use crate::lower::compose::ROWS_OF;
use crate::lower::compose::scatter::{Combine, scatter_rows};
use crate::lower::walk::Call;

/// Where the updates go.
struct Layout {
    starts: StartIndices,
    shape: Vec<Dim>,
    /// The size of an update's window along each operand axis.
    window: Vec<Dim>,
    /// For each operand axis, the axis of the updates that runs along it.
    update_axes: Vec<Option<usize>>,
    /// The axes of the updates that run along the indices.
    batch_axes: Vec<usize>,
}

impl Layout {
    fn read(c: &Call<'_>, x: ValueId, indices: ValueId, update: ValueId) -> Result<Self> {
        let (shape, update_shape) = (c.shape(x), c.shape(update));
        let names = ["scatter_dims_to_operand_dims", "input_batching_dims", "scatter_indices_batching_dims"];
        let starts = StartIndices::read(c, indices, &shape, names)?;
        let single = [axes_attribute(c, "inserted_window_dims", shape.len())?, starts.batching.clone()].concat();
        check_axes(&single, shape.len(), "inserted and batching axes")?;
        let window_axes = axes_attribute(c, "update_window_dims", update_shape.len())?;
        let batch_axes = other_axes(update_shape.len(), &window_axes);
        let follows_indices = batch_axes.len() == starts.batch.len()
            && batch_axes.iter().zip(&starts.batch).all(|(&axis, &size)| update_shape[axis].may_equal(size));
        let fits = follows_indices && single.len() + window_axes.len() == shape.len();
        require!(fits, "the updates {} do not fit {} and the indices {}", c.ty(update), c.ty(x), c.ty(indices));
        let mut update_axes = vec![None; shape.len()];
        other_axes(shape.len(), &single)
            .into_iter()
            .zip(window_axes)
            .for_each(|(axis, own)| update_axes[axis] = Some(own));
        let window: Vec<Dim> =
            update_axes.iter().map(|own| own.map_or(Dim::Fixed(1), |own| update_shape[own])).collect();
        last_starts(c, &shape, &window, DType::I32)?;
        Ok(Self { starts, shape, window, update_axes, batch_axes })
    }

    /// The start vectors clamped to fit as int32, and for each whether it did fit.
    fn fitted_starts(&self, b: &Builder) -> Result<(ValueId, ValueId)> {
        let StartIndices { vectors, axes, batch, .. } = &self.starts;
        let last = last_starts(b, &pick(&self.shape, axes), &pick(&self.window, axes), b.dtype(*vectors))?;
        let fitted = clamped(b, *vectors, last)?;
        let fits = reduce_axes(b, Reduction::All, b.binary(Comparison::Equal, fitted, *vectors)?, &[batch.len()])?;
        Ok((b.cast(fitted, DType::I32)?, fits))
    }

    /// An update with its batch axes first, and then its window's in the order of the operand's `axes`.
    fn arranged(&self, b: &Builder, update: ValueId, axes: &[usize]) -> Result<ValueId> {
        let window = axes.iter().filter_map(|&axis| self.update_axes[axis]);
        b.transpose(update, &self.batch_axes.iter().copied().chain(window).collect::<Vec<_>>())
    }

    /// With the operand's `axes` merged into rows, the row that each row of the updates goes to; negative for none.
    fn row_numbers(&self, b: &Builder, axes: &[usize], row_count: Dim) -> Result<ValueId> {
        let StartIndices { batch, batching, partners, .. } = &self.starts;
        let stride = |axis: usize| b.product(&pick(&self.shape, &axes[axes.partition_point(|&other| other <= axis)..]));
        let (starts, fits) = self.fitted_starts(b)?;
        let strides = b.sizes(&all_of(&self.starts.axes, |&axis| stride(axis))?)?;
        let scaled = if b.splat(strides) == Some(1.0) { starts } else { b.mul(starts, strides)? };
        let first = reduce_axes(b, Reduction::Sum, scaled, &[batch.len()])?;
        let mut rows = b.select(fits, first, b.sub(0.0, b.size(row_count)?)?)?;
        let steps = |length: Dim, axis: usize| b.mul(b.iota(length)?, b.size(stride(axis)?)?);
        for (&axis, &partner) in batching.iter().zip(partners) {
            rows = b.add(rows, along(b, steps(batch[partner], axis)?, partner, batch.len())?)?;
        }
        for &axis in axes.iter().filter(|&&axis| self.window[axis] != Dim::Fixed(1)) {
            rows = b.add(b.expand_dims(rows, &[b.rank(rows)])?, steps(self.window[axis], axis)?)?;
        }
        b.reshape(rows, &[b.product(&b.shape(rows))?])
    }
}

pub(super) fn scatter(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let operands = c.inputs()?;
    let count = operands.len() / 2;
    require!(count > 0 && operands.len() == 2 * count + 1, "it needs indices, and one update for each input");
    let dtypes = all_of(0..count, |lane| Ok(declared_dtype(c, lane)?.unwrap_or(c.dtype(operands[lane]))))?;
    let promoted = |values: &[ValueId]| all_of(values.iter().zip(&dtypes), |(&x, &dtype)| c.cast(x, dtype));
    let (inputs, updates) = (promoted(&operands[..count])?, promoted(&operands[count + 1..])?);
    let has_one_rank = |values: &[ValueId]| values.iter().all(|&x| c.rank(x) == c.rank(values[0]));
    require!(has_one_rank(&inputs) && has_one_rank(&updates), "its inputs, and its updates, must have one shape");
    let (layout, body) = (Layout::read(c, inputs[0], operands[count], updates[0])?, Body::reducer(c, 0, &dtypes)?);
    let is_unique = c.flag("unique_indices")?;
    if [inputs[0], updates[0]].iter().any(|&x| c.shape(x).contains(&Dim::Fixed(0))) {
        return Ok(inputs);
    }
    if Dim::product(&layout.starts.batch) == Dim::Fixed(1) {
        return one_window(c, &layout, &body, &inputs, &updates);
    }
    let Layout { starts, shape, window, .. } = &layout;
    let is_addressed = |axis: &usize| starts.axes.contains(axis) || starts.batching.contains(axis);
    let located: Vec<usize> =
        (0..shape.len()).filter(|axis| is_addressed(axis) || window[*axis] != shape[*axis]).collect();
    let whole = other_axes(shape.len(), &located);
    let (order, row_count) = ([&located[..], &whole].concat(), c.product(&pick(shape, &located))?);
    let numbers = layout.row_numbers(c, &located, row_count)?;
    let as_rows = |x: ValueId, count: Dim| c.reshape(x, &[vec![count], pick(shape, &whole)].concat());
    let rows = all_of(&inputs, |&x| as_rows(c.transpose(x, &order)?, row_count))?;
    let updates = all_of(updates, |update| as_rows(layout.arranged(c, update, &order)?, c.shape(numbers)[0]))?;
    all_of(update_rows(c, &body, &rows, numbers, &updates, is_unique)?, |x| {
        c.transpose(c.reshape(x, &pick(shape, &order))?, &inverse_permutation(&order))
    })
}

fn one_window(
    b: &Builder,
    layout: &Layout,
    body: &Body,
    inputs: &[ValueId],
    updates: &[ValueId],
) -> Result<Vec<ValueId>> {
    let (vector, fits) = layout.fitted_starts(b)?;
    let (vector, axes) = (b.reshape_fixed(vector, &[layout.starts.axes.len()])?, &layout.starts.axes);
    let coordinate =
        |axis| axes.iter().position(|&own| own == axis).map_or(b.int(0), |at| b.index(vector, 0, at as i64));
    let start = all_of(0..layout.shape.len(), coordinate)?;
    let updates = all_of(updates, |&update| b.reshape(update, &layout.window))?;
    update_window(b, body, inputs, &updates, &start, b.reshape(fits, &[])?)
}

/// Combines the updates into the inputs from `start` on, if the scalar `fits` holds.
fn update_window(
    b: &Builder,
    body: &Body,
    inputs: &[ValueId],
    updates: &[ValueId],
    start: &[ValueId],
    fits: ValueId,
) -> Result<Vec<ValueId>> {
    let window = b.shape(updates[0]);
    let is_whole = window == b.shape(inputs[0]);
    let old =
        all_of(
            inputs,
            |&x| if is_whole { Ok(x) } else { b.op(Op::Slice, &[x, b.pack(start, 0)?, b.sizes(&window)?]) },
        )?;
    all_of(body.combine(b, &old, updates)?.into_iter().enumerate(), |(lane, new)| {
        let new = if b.splat(fits) == Some(1.0) { new } else { b.select(fits, new, old[lane])? };
        if is_whole { Ok(new) } else { b.op(Op::DynamicUpdateSlice, &[inputs[lane], new, b.pack(start, 0)?]) }
    })
}

/// Combines row `i` of the updates into row `numbers[i]` of the inputs.
fn update_rows(
    c: &Call<'_>,
    body: &Body,
    inputs: &[ValueId],
    numbers: ValueId,
    updates: &[ValueId],
    is_unique: bool,
) -> Result<Vec<ValueId>> {
    let known_unique = c.evaluated(numbers).map(|numbers| {
        let mut seen = HashSet::new();
        numbers.to_i64s().into_iter().all(|number| number < 0 || seen.insert(number))
    });
    let has_segment_kernel =
        |&kind: &Reduction| c.dtype(inputs[0]).size() <= 4 && (kind == Reduction::Sum || known_unique != Some(true));
    if let Some(kind) = plain_reduction(body).filter(has_segment_kernel) {
        return Ok(vec![scatter_rows(c, Combine::With(kind), inputs[0], numbers, updates[0])?]);
    }
    let rows_of = |b: &Builder, x: ValueId, numbers: ValueId| b.op(ROWS_OF, &[x, numbers]);
    let (row_count, update_count) = (c.shape(inputs[0])[0], c.shape(numbers)[0]);
    if body.replaces() || known_unique.unwrap_or(is_unique) {
        // Each row is taken from the inputs, or from the last update that names it, which lies after them.
        let (own, count) = (c.iota(row_count)?, c.size(row_count)?);
        let later = c.add(c.iota(update_count)?, count)?;
        let sources = c.maximum(own, c.op(Op::SegmentReduce(Reduction::Max), &[later, numbers, count])?)?;
        let old = all_of(inputs, |&x| rows_of(c, x, c.maximum(numbers, 0.0)?))?;
        let new = body.combine(c, &old, updates)?;
        return all_of(inputs.iter().zip(new), |(&x, new)| rows_of(c, c.concat(&[x, new], 0)?, sources));
    }
    repeat(c, update_count, inputs, &[&[numbers], updates].concat(), |b, step, inputs, shared| {
        let number = rows_of(b, shared[0], step)?;
        let updates = all_of(&shared[1..], |&update| rows_of(b, update, b.expand_dims(step, &[0])?))?;
        let mut start = vec![b.int(0)?; b.rank(inputs[0])];
        start[0] = b.maximum(number, 0.0)?;
        update_window(b, body, inputs, &updates, &start, b.binary(Comparison::GreaterEqual, number, 0.0)?)
    })
}
