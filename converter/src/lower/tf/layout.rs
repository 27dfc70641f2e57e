//! Operators that rearrange, join, pad or repeat elements.

use xconv_ir::op::{Binary, FedAxes};
use xconv_ir::{Dim, Op, Result, ValueId, invalid, require, unsupported};

use crate::lower::builder::Span;
use crate::lower::walk::{Call, Item, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("Reshape", Rule::One(reshape)),
    ("Squeeze", Rule::One(squeeze)),
    ("ExpandDims", Rule::One(expand_dims)),
    ("Transpose", Rule::One(transpose)),
    ("Concat", Rule::Handles(|c| concat(c, [0, 1]))),
    ("ConcatV2", Rule::Handles(|c| concat(c, [c.items.len().saturating_sub(1), 0]))),
    ("Pack", Rule::One(pack)),
    ("Tile", Rule::One(|c| c.op(Op::Tile, &[c.input(0)?, c.int32_input(1)?]))),
    ("BroadcastTo", Rule::One(|c| c.op(Op::BroadcastTo, &[c.input(0)?, c.int32_input(1)?]))),
    ("Pad PadV2", Rule::One(pad)),
    ("MirrorPad", Rule::One(mirror_pad)),
    ("Reverse", Rule::One(reverse_flagged)),
    ("ReverseV2", Rule::One(reverse_named)),
    ("ReverseSequence", Rule::One(reverse_sequence)),
    ("Roll", Rule::Handles(roll_on_any_axis)),
    ("DepthToSpace", Rule::One(|c| blocks(c, Op::DepthToSpace { block: c.get("block_size")? }))),
    ("SpaceToDepth", Rule::One(|c| blocks(c, Op::SpaceToDepth { block: c.get("block_size")? }))),
    ("SpaceToBatch SpaceToBatchND", Rule::One(|c| batch_blocks(c, Op::SpaceToBatch))),
    ("BatchToSpace BatchToSpaceND", Rule::One(|c| batch_blocks(c, Op::BatchToSpace))),
];

fn reshape(c: &Call<'_>) -> Result<ValueId> {
    let shape = c.int32_input(1)?;
    c.op(Op::Reshape, &[c.input(0)?, c.with_rank(shape, 1)?])
}

fn squeeze(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let (shape, named): (_, Vec<i64>) = (c.shape(x), c.get_or("squeeze_dims", Vec::new())?);
    if !named.is_empty() {
        let axes = named.into_iter().map(|axis| resolve_axis(axis, shape.len()));
        return c.squeeze(x, &axes.collect::<Result<Vec<_>>>()?);
    }
    if shape.iter().any(|dim| dim.is_open()) {
        return Err(unsupported!(
            "with no axes named, its rank depends on the sizes of {}: pass --input-shape",
            c.ty(x)
        ));
    }
    c.squeeze(x, &(0..shape.len()).filter(|&axis| shape[axis] == Dim::Fixed(1)).collect::<Vec<_>>())
}

fn expand_dims(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    if c.is_fed(1)? {
        return Ok(c.along_axes(FedAxes::ExpandDims, x, 1)?[0]);
    }
    c.expand_dims(x, &[c.axis_input(1, c.rank(x) + 1)?])
}

fn transpose(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    if c.is_fed(1)? {
        return Ok(c.along_axes(FedAxes::Transpose, x, 1)?[0]);
    }
    c.transpose(x, &c.axes_input(1, c.rank(x))?)
}

/// `positions` are those of the axis and of the first part.
fn concat(c: &Call<'_>, positions: [usize; 2]) -> Result<Vec<Item>> {
    require!(c.items.len() >= 2, "it needs an axis and a tensor");
    c.on_any_axis(positions, |c| {
        let mut parts = c.inputs()?;
        parts.remove(positions[0]);
        Ok(vec![c.concat(&parts, c.axis_input(positions[0], c.rank(parts[0]))?)?])
    })
}

fn pack(c: &Call<'_>) -> Result<ValueId> {
    c.pack(&c.inputs()?, resolve_axis(c.get_or("axis", 0)?, c.rank(c.input(0)?) + 1)?)
}

fn pad(c: &Call<'_>) -> Result<ValueId> {
    let mut operands = vec![c.input(0)?, c.int32_input(1)?];
    operands.extend(c.inputs()?.get(2).filter(|&&value| c.splat(value) != Some(0.0)));
    c.op(Op::Pad, &operands)
}

fn mirror_pad(c: &Call<'_>) -> Result<ValueId> {
    let symmetric = match c.get("mode")? {
        "SYMMETRIC" => true,
        "REFLECT" => false,
        other => return Err(invalid!("{other} is not a padding mode")),
    };
    c.op(Op::MirrorPad { symmetric }, &[c.input(0)?, c.int32_input(1)?])
}

/// One axis at a time, since older runtimes reverse no more.
fn reverse(c: &Call<'_>, x: ValueId, axes: Vec<usize>) -> Result<ValueId> {
    axes.into_iter().try_fold(x, |x, axis| c.op(Op::Reverse { axis }, &[x]))
}

fn reverse_named(c: &Call<'_>) -> Result<ValueId> {
    let [x, axes] = c.operands()?;
    if !c.is_fed(1)? {
        return reverse(c, x, c.axes_input(1, c.rank(x))?);
    }
    let count = c.fixed_size(axes, 0)?;
    require!(count <= c.rank(x), "it reverses {count} axes of {}", c.ty(x));
    (0..count).try_fold(x, |x, position| {
        // Older runtimes count no axis from the end.
        let axis = c.counted_axis(c.index(axes, 0, position as i64)?, c.rank(x))?;
        c.op(Op::FedAxes(FedAxes::Reverse), &[x, c.reshape_fixed(axis, &[1])?])
    })
}

fn reverse_flagged(c: &Call<'_>) -> Result<ValueId> {
    let flags = c.known(c.input(1)?, "axes")?.to_i64s();
    reverse(c, c.input(0)?, (0..flags.len()).filter(|&axis| flags[axis] != 0).collect())
}

fn reverse_sequence(c: &Call<'_>) -> Result<ValueId> {
    let op = Op::ReverseSequence { sequence_axis: c.get("seq_dim")?, batch_axis: c.get_or("batch_dim", 0)? };
    c.op(op, &c.inputs()?)
}

fn roll_on_any_axis(c: &Call<'_>) -> Result<Vec<Item>> {
    if c.is_fed(2)? && c.ty(c.input(2)?).element_count() != Some(1) {
        return Err(unsupported!("its axes must be constant, unless it has only one"));
    }
    c.on_any_axis([2, 0], |c| Ok(vec![roll(c)?]))
}

fn roll(c: &Call<'_>) -> Result<ValueId> {
    let mut x = c.input(0)?;
    let axes = c.axes_input(2, c.rank(x))?;
    let shifts = c.reshape_fixed(c.input(1)?, &[axes.len()])?;
    for (position, axis) in (0..).zip(axes) {
        let (shift, length) = (c.index(shifts, 0, position)?, c.shape(x)[axis]);
        let (Some(known), Some(size)) = (c.evaluated(shift), length.fixed()) else {
            let moved = c.sub(c.cast(c.iota(length)?, c.dtype(shift))?, shift)?;
            let sources = c.binary(Binary::FloorMod, moved, c.cast(c.size(length)?, c.dtype(shift))?)?;
            x = c.op(Op::Gather { axis, batch_dims: 0 }, &[x, sources])?;
            continue;
        };
        let cut = size - known.to_i64s()[0].checked_rem_euclid(size as i64).unwrap_or(0) as usize;
        if cut < size {
            let parts = [c.slice_axis(x, axis, Span::range(cut, size))?, c.slice_axis(x, axis, Span::range(0, cut))?];
            x = c.concat(&parts, axis)?;
        }
    }
    Ok(x)
}

fn blocks(c: &Call<'_>, op: Op) -> Result<ValueId> {
    c.with_channels_last(c.input(0)?, |x| c.op(op, &[x]))
}

fn batch_blocks(c: &Call<'_>, op: Op) -> Result<ValueId> {
    let (blocks, margins) = match c.optional::<usize>("block_size")? {
        Some(size) => (c.ints(&[size; 2])?, c.int32_input(1)?),
        None => (c.int32_input(1)?, c.int32_input(2)?),
    };
    c.op(op, &[c.input(0)?, blocks, margins])
}
