//! Operators that cut a tensor, or write into a cut.

use xconv_ir::op::{Comparison, FedAxes, Reduction};
use xconv_ir::{DType, Op, PartialInt, Result, ValueId, invalid, require, unsupported};

use crate::lower::builder::Span;
use crate::lower::compose::scatter::{Combine, scatter_rows};
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("Slice", Rule::One(|c| c.op(Op::Slice, &[c.input(0)?, c.int32_input(1)?, c.int32_input(2)?]))),
    ("StridedSlice", Rule::One(|c| strided_slice(c, c.input(0)?))),
    ("TensorStridedSliceUpdate", Rule::One(update_slice)),
    ("Split", Rule::Many(split)),
    ("SplitV", Rule::Handles(|c| c.on_any_axis([2, 0], split_sizes))),
    ("Unpack", Rule::Many(unpack)),
];

fn split(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let x = c.input(1)?;
    if c.is_fed(0)? {
        return c.along_axes(FedAxes::Split { count: c.get("num_split")? }, x, 0);
    }
    c.node(Op::Split { axis: c.axis_input(0, c.rank(x))?, count: c.get("num_split")? }, &[x], Vec::new())
}

/// Keras 2's GRU splits off an empty part that it does not use. Some runtimes take no empty tensor.
fn split_into(c: &Call<'_>, x: ValueId, axis: usize, sizes: Vec<usize>) -> Result<Vec<ValueId>> {
    let filled: Vec<usize> = sizes.iter().copied().filter(|&size| size > 0).collect();
    if filled.is_empty() {
        return c.node(Op::SplitSizes { axis, sizes }, &[x], Vec::new());
    }
    let mut parts = c.node(Op::SplitSizes { axis, sizes: filled }, &[x], Vec::new())?;
    for place in (0..sizes.len()).filter(|&place| sizes[place] == 0) {
        parts.insert(place, c.slice_axis(x, axis, Span::range(0, 0))?);
    }
    Ok(parts)
}

fn split_sizes(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["num_split"]);
    let x = c.input(0)?;
    let axis = c.axis_input(2, c.rank(x))?;
    let Some(given) = c.evaluated(c.input(1)?).map(|sizes| sizes.to_i64s()) else {
        return split_at_run_time(c, x, axis, c.int32_input(1)?);
    };
    let is_valid = given.iter().all(|size| (-1..1 << 31).contains(size));
    require!(is_valid && given.iter().filter(|&&size| size == -1).count() < 2, "its sizes cannot be {given:?}");
    let named: i64 = given.iter().filter(|&&size| size > 0).sum();
    let rest = c.shape(x)[axis].fixed().map(|total| total.saturating_sub(named as usize));
    if let Some(sizes) = given.iter().map(|&size| usize::try_from(size).ok().or(rest)).collect() {
        return split_into(c, x, axis, sizes);
    }
    // The part that takes the rest is open, so the bounds after it count from the end.
    let (mut position, mut past_rest) = (0, false);
    let part = |&size: &i64| {
        let start = position;
        past_rest |= size == -1;
        position += if size == -1 { -named } else { size };
        let end = (!past_rest || position != 0).then_some(position);
        let span = if size == 0 { Span::range(0, 0) } else { Span { start: Some(start), end, step: 1 } };
        c.slice_axis(x, axis, span)
    };
    given.iter().map(part).collect()
}

fn split_at_run_time(c: &Call<'_>, x: ValueId, axis: usize, sizes: ValueId) -> Result<Vec<ValueId>> {
    let count = c.fixed_size(sizes, 0)?;
    let parts = c.get_or("num_split", c.node.results.len())?;
    require!(count == parts, "it has {count} sizes for {parts} results");
    let rest = c.sub(c.size(c.shape(x)[axis])?, c.reduce(Reduction::Sum, c.maximum(sizes, 0.0)?, &[0], false)?)?;
    let sizes = c.select(c.binary(Comparison::Less, sizes, 0.0)?, rest, sizes)?;
    let starts = c.op(Op::Cumsum { axis: 0, exclusive: true, reverse: false }, &[sizes])?;
    let part = |position| {
        let (mut begin, mut extent) = (vec![c.int(0)?; c.rank(x)], vec![c.int(-1)?; c.rank(x)]);
        (begin[axis], extent[axis]) = (c.index(starts, 0, position)?, c.index(sizes, 0, position)?);
        c.op(Op::Slice, &[x, c.pack(&begin, 0)?, c.pack(&extent, 0)?])
    };
    (0..count as i64).map(part).collect()
}

fn unpack(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let [x] = c.operands()?;
    c.node(Op::Unpack { axis: resolve_axis(c.get_or("axis", 0)?, c.rank(x))?, count: c.get("num")? }, &[x], Vec::new())
}

/// Python's indexing, with its ellipsis and new axes, as a slice with one entry for each axis and a reshape.
pub(super) struct Indexing {
    /// The begin, end and shrink masks.
    pub masks: [u32; 3],
    /// The begins, ends and strides.
    pub bounds: [ValueId; 3],
    new_axes: Vec<usize>,
}

impl Indexing {
    /// What the node's operands 1 to 3 and its masks take from a tensor of `rank`.
    pub fn of(c: &Call<'_>, rank: usize) -> Result<Self> {
        let mask = |name| c.get_or::<i64>(name, 0).map(|mask| move |entry: usize| mask >> entry & 1 == 1);
        let (is_ellipsis, is_new, shrinks) =
            (mask("ellipsis_mask")?, mask("new_axis_mask")?, mask("shrink_axis_mask")?);
        let (from_edge, to_edge) = (mask("begin_mask")?, mask("end_mask")?);
        let count = c.fixed_size(c.input(1)?, 0)?;
        require!(count <= 32, "it has {count} entries; the limit is 32");
        require!((0..count).filter(|&entry| is_ellipsis(entry)).count() < 2, "it has several ellipses");
        let named = (0..count).filter(|&entry| !is_ellipsis(entry) && !is_new(entry)).count();
        let skipped = rank.checked_sub(named).ok_or_else(|| invalid!("it indexes {named} axes of {rank}"))?;

        let (mut entries, mut new_axes, mut removed) = (Vec::new(), Vec::new(), 0);
        for entry in 0..count {
            if is_ellipsis(entry) {
                entries.resize(entries.len() + skipped, None);
            } else if is_new(entry) {
                new_axes.push(entries.len() + new_axes.len() - removed);
            } else {
                entries.push(Some(entry));
                removed += usize::from(shrinks(entry));
            }
        }
        entries.resize(rank, None);

        let bits = |holds: &dyn Fn(Option<usize>) -> bool| {
            entries.iter().rev().fold(0, |bits, &entry| bits << 1 | u32::from(holds(entry)))
        };
        let masks = [
            bits(&|entry| entry.is_none_or(|entry| from_edge(entry) && !shrinks(entry))),
            bits(&|entry| entry.is_none_or(|entry| to_edge(entry) && !shrinks(entry))),
            bits(&|entry| entry.is_some_and(&shrinks)),
        ];
        let bounds = |operand, unnamed| match rank {
            0 => c.ints::<i32>(&[]),
            _ => for_each_axis(c, c.input(operand)?, &entries, unnamed),
        };
        Ok(Self { masks, bounds: [bounds(1, 0)?, bounds(2, 0)?, bounds(3, 1)?], new_axes })
    }
}

pub(super) fn strided_slice(c: &Call<'_>, mut x: ValueId) -> Result<ValueId> {
    let Indexing { masks: [begin_mask, end_mask, shrink_mask], bounds, new_axes } = Indexing::of(c, c.rank(x))?;
    if c.rank(x) > 0 {
        x = c.op(Op::StridedSlice { begin_mask, end_mask, shrink_mask }, &[&[x], &bounds[..]].concat())?;
    }
    c.expand_dims(x, &new_axes)
}

/// The int32 vector that has the chosen entries of `bounds`, and `unnamed` for the other axes.
fn for_each_axis(c: &Call<'_>, mut bounds: ValueId, entries: &[Option<usize>], unnamed: i64) -> Result<ValueId> {
    let most = i64::from(i32::MAX);
    if let Some(known) = c.evaluated(bounds).map(|tensor| tensor.to_i64s()) {
        let bound =
            |entry: &Option<usize>| entry.map_or(Some(unnamed), |at| Some((*known.get(at)?).clamp(-most, most)));
        let chosen: Option<Vec<i64>> = entries.iter().map(bound).collect();
        return c.ints(&chosen.ok_or_else(|| invalid!("its bounds differ in length"))?);
    }
    let fits = |bound: &PartialInt| match *bound {
        PartialInt::Known(number) => (-most..=most).contains(&number),
        other => other != PartialInt::Unknown,
    };
    if c.dtype(bounds) == DType::I64 && !c.elements(bounds).is_some_and(|bounds| bounds.iter().all(fits)) {
        bounds = c.minimum(c.maximum(bounds, -most as f64)?, most as f64)?;
    }
    let bounds = c.cast(bounds, DType::I32)?;
    if entries.iter().copied().eq((0..c.fixed_size(bounds, 0)?).map(Some)) {
        return Ok(bounds);
    }
    let bound = |entry: &Option<usize>| entry.map_or(c.int(unnamed), |at| c.index(bounds, 0, at as i64));
    c.pack(&entries.iter().map(bound).collect::<Result<Vec<_>>>()?, 0)
}

/// Slices the elements' positions, and scatters the new values there.
fn update_slice(c: &Call<'_>) -> Result<ValueId> {
    let (x, update) = (c.input(0)?, c.input(4)?);
    if c.rank(x) == 0 {
        return Err(unsupported!("a scalar has no slice to update"));
    }
    let (shape, flat) = (c.shape(x), c.product(&c.shape(x))?);
    let positions = strided_slice(c, c.reshape(c.iota(flat)?, &shape)?)?;
    let (update, count) = (c.broadcast_to(update, &c.shape(positions))?, c.product(&c.shape(positions))?);
    let [positions, update] = [positions, update].map(|value| c.reshape(value, &[count]));
    c.reshape(scatter_rows(c, Combine::Replace, c.reshape(x, &[flat])?, positions?, update?)?, &shape)
}
