//! Operators that cut a tensor or pad it.

use xconv_ir::op::Binary;
use xconv_ir::{Dim, Op, Result, ValueId, invalid, require};

use super::operands::{gather, known_number, unknown_choice};
use crate::lower::builder::Span;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("Slice", Rule::One(slice)),
    ("Split", Rule::Many(split)),
    ("Pad", Rule::One(pad)),
    ("CenterCropPad", Rule::One(centre)),
];

fn required_entries(c: &Call<'_>, name: &str, index: usize) -> Result<Vec<ValueId>> {
    c.entries(c.setting(name, index)?.ok_or_else(|| invalid!("its {name} are missing"))?)
}

fn slice(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let rank = c.rank(x);
    require!((1..32).contains(&rank), "{} cannot be sliced", c.ty(x));
    let starts = required_entries(c, "starts", 1)?;
    let ends = required_entries(c, "ends", 2)?;
    let axes = c.axes_setting(3, rank)?.unwrap_or_else(|| (0..starts.len().min(rank)).collect());
    let steps = match c.given(4)? {
        Some(steps) => c.entries(steps)?,
        None => vec![c.int(1)?; axes.len()],
    };
    require!([starts.len(), ends.len(), steps.len()] == [axes.len(); 3], "its bounds and axes differ in number");

    let mut begin = vec![c.int(0)?; rank];
    let mut end = begin.clone();
    let mut strides = vec![c.int(1)?; rank];
    let mut begin_mask = (1 << rank) - 1;
    let mut end_mask = begin_mask;
    for (entry, axis) in axes.into_iter().enumerate() {
        let step = known_number(c, steps[entry]);
        let farthest = step.map(|step| step.signum() * i64::from(i32::MAX));
        strides[axis] = steps[entry];
        begin[axis] = starts[entry];
        begin_mask &= !(1 << axis);
        if farthest.is_none() || known_number(c, ends[entry]) != farthest {
            end[axis] = ends[entry];
            end_mask &= !(1 << axis);
        }
    }
    let op = Op::StridedSlice { begin_mask, end_mask, shrink_mask: 0 };
    c.op(op, &[x, c.pack(&begin, 0)?, c.pack(&end, 0)?, c.pack(&strides, 0)?])
}

fn split(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let x = c.input(0)?;
    let axis = c.axis_or(0, c.rank(x))?;
    let is_uneven = c.optional::<usize>("num_outputs")?.is_some();
    let count = c.get_or("num_outputs", c.node.results.len())?;
    require!(count > 0 && count == c.node.results.len(), "it has {} results, not {count}", c.node.results.len());
    if let Some(sizes) = c.setting("split", 1)?.filter(|&sizes| c.ty(sizes).element_count() != Some(0)) {
        return parts(c, x, axis, &c.dims_in(sizes)?);
    }
    let total = c.shape(x)[axis];
    if !is_uneven || Dim::quotient(&[total], &[count.into()]).is_some() {
        return c.node(Op::Split { axis, count }, &[x], Vec::new());
    }
    // The last part is the shorter one.
    let total = c.size(total)?;
    let share = c.binary(Binary::FloorDiv, c.add(total, count as f64 - 1.0)?, count as f64)?;
    let mut sizes = vec![c.dim_of(share)?; count - 1];
    sizes.push(c.dim_of(c.sub(total, c.mul(share, count as f64 - 1.0)?)?)?);
    parts(c, x, axis, &sizes)
}

pub(super) fn parts(c: &Call<'_>, x: ValueId, axis: usize, sizes: &[Dim]) -> Result<Vec<ValueId>> {
    if let Some(sizes) = sizes.iter().map(|size| size.fixed()).collect::<Option<Vec<_>>>() {
        let is_even = sizes.iter().all(|&size| Dim::Fixed(size.saturating_mul(sizes.len())) == c.shape(x)[axis]);
        let op = if is_even { Op::Split { axis, count: sizes.len() } } else { Op::SplitSizes { axis, sizes } };
        return c.node(op, &[x], Vec::new());
    }
    let mut begin = vec![c.int(0)?; c.rank(x)];
    let mut extent = vec![c.int(-1)?; c.rank(x)];
    let part = |&size: &Dim| {
        extent[axis] = c.size(size)?;
        let part = c.op(Op::Slice, &[x, c.pack(&begin, 0)?, c.pack(&extent, 0)?])?;
        begin[axis] = c.add(begin[axis], extent[axis])?;
        Ok(part)
    };
    sizes.iter().map(part).collect()
}

fn pad(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let axes = c.axes_setting(3, c.rank(x))?.unwrap_or_else(|| (0..c.rank(x)).collect());
    let listed = required_entries(c, "pads", 1)?;
    require!(listed.len() == 2 * axes.len(), "it has {} paddings for {} axes", listed.len(), axes.len());
    let mut amounts = vec![[c.int(0)?; 2]; c.rank(x)];
    for (entry, &axis) in axes.iter().enumerate() {
        amounts[axis] = [listed[entry], listed[axes.len() + entry]];
    }
    let attribute = c.optional("value")?.map(|number| c.scalar(c.dtype(x), number));
    let value = attribute.or(c.given_scalar(2)?);
    padded(c, x, amounts, c.get_or("mode", "constant")?, value)
}

/// A negative amount crops. One that only a run tells to be negative makes that run fail.
fn padded(
    c: &Call<'_>,
    x: ValueId,
    mut amounts: Vec<[ValueId; 2]>,
    mode: &str,
    value: Option<ValueId>,
) -> Result<ValueId> {
    let zero = c.int(0)?;
    let mut kept = Vec::new();
    for pair in &mut amounts {
        let [before, after] = pair.each_mut().map(|amount| {
            let crop = known_number(c, *amount).filter(|&number| number < 0)?;
            *amount = zero;
            Some(crop)
        });
        kept.push(Span { start: before.map(|crop| -crop), end: after, step: 1 });
    }
    // A crop may reach into the constants at the other end. The other modes copy only what the crop leaves.
    match mode {
        "constant" => c.slice(grown(c, x, amounts, mode, value)?, &kept),
        _ => grown(c, c.slice(x, &kept)?, amounts, mode, value),
    }
}

fn grown(c: &Call<'_>, x: ValueId, amounts: Vec<[ValueId; 2]>, mode: &str, value: Option<ValueId>) -> Result<ValueId> {
    let zero = c.int(0)?;
    if amounts.iter().all(|&pair| pair == [zero; 2]) {
        return Ok(x);
    }
    let table = c.reshape_fixed(c.pack(amounts.as_flattened(), 0)?, &[amounts.len(), 2])?;
    match (mode, value.filter(|&value| c.splat(value) != Some(0.0))) {
        ("constant", None) => c.op(Op::Pad, &[x, table]),
        ("constant", Some(value)) => c.op(Op::Pad, &[x, table, value]),
        ("reflect", _) => c.op(Op::MirrorPad { symmetric: false }, &[x, table]),
        ("edge", _) if amounts.as_flattened().iter().all(|&n| matches!(known_number(c, n), Some(0 | 1))) => {
            c.op(Op::MirrorPad { symmetric: true }, &[x, table])
        }
        ("edge" | "wrap", _) => {
            let mut changed = amounts.into_iter().enumerate().filter(|(_, pair)| *pair != [zero; 2]);
            changed.try_fold(x, |x, (axis, pair)| extended(c, x, axis, pair, mode == "wrap"))
        }
        _ => Err(unknown_choice("mode", mode)),
    }
}

/// Pads one axis with its own elements: the nearest, or those at the other end.
fn extended(c: &Call<'_>, x: ValueId, axis: usize, [before, after]: [ValueId; 2], wraps: bool) -> Result<ValueId> {
    let size = c.size(c.shape(x)[axis])?;
    let length = c.dim_of(c.add(c.add(size, before)?, after)?)?;
    let positions = c.sub(c.iota(length)?, before)?;
    let sources = match wraps {
        true => c.binary(Binary::FloorMod, positions, size)?,
        false => c.minimum(c.maximum(positions, 0.0)?, c.sub(size, 1.0)?)?,
    };
    gather(c, x, axis, sources)
}

/// An odd element is cropped from the end, or added there.
fn centre(c: &Call<'_>) -> Result<ValueId> {
    let [x, shape] = c.operands()?;
    let axes = c.axes_setting(2, c.rank(x))?.unwrap_or_else(|| (0..c.rank(x)).collect());
    let sizes = c.known_ints(shape, "shape")?;
    require!(sizes.len() == axes.len(), "it has {} sizes for {} axes", sizes.len(), axes.len());
    let mut amounts = vec![[c.int(0)?; 2]; c.rank(x)];
    for (axis, size) in axes.into_iter().zip(sizes) {
        let growth = size.saturating_sub(c.fixed_size(x, axis)? as i64);
        amounts[axis] = [c.int(growth / 2)?, c.int(growth - growth / 2)?];
    }
    padded(c, x, amounts, "constant", None)
}
