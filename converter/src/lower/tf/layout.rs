//! Operators that rearrange, join, pad or repeat elements.

use xconv_ir::op::Binary;
use xconv_ir::{Dim, Op, Result, ValueId, invalid, require, unsupported};

use crate::lower::builder::Span;
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("Reshape", Rule::One(reshape)),
    ("Squeeze", Rule::One(squeeze)),
    ("ExpandDims", Rule::One(|c| c.input(0).and_then(|x| c.expand_dims(x, &[c.axis_input(1, c.rank(x) + 1)?])))),
    ("Transpose", Rule::One(|c| c.input(0).and_then(|x| c.transpose(x, &c.axes_input(1, c.rank(x))?)))),
    ("Concat", Rule::One(|c| concat(c, 0))),
    ("ConcatV2", Rule::One(|c| concat(c, c.items.len().saturating_sub(1)))),
    ("Pack", Rule::One(pack)),
    ("Tile", Rule::One(|c| c.op(Op::Tile, &[c.input(0)?, c.int32_input(1)?]))),
    ("BroadcastTo", Rule::One(|c| c.op(Op::BroadcastTo, &[c.input(0)?, c.int32_input(1)?]))),
    ("Pad PadV2", Rule::One(pad)),
    ("MirrorPad", Rule::One(mirror_pad)),
    ("Reverse", Rule::One(reverse_flagged)),
    ("ReverseV2", Rule::One(|c| c.input(0).and_then(|x| reverse(c, x, c.axes_input(1, c.rank(x))?)))),
    ("ReverseSequence", Rule::One(reverse_sequence)),
    ("Roll", Rule::One(roll)),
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

fn concat(c: &Call<'_>, axis_position: usize) -> Result<ValueId> {
    let mut parts = c.inputs()?;
    require!(parts.len() >= 2, "it needs an axis and a tensor");
    parts.remove(axis_position);
    c.concat(&parts, c.axis_input(axis_position, c.rank(parts[0]))?)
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

fn reverse_flagged(c: &Call<'_>) -> Result<ValueId> {
    let flags = c.known(c.input(1)?, "axes")?.to_i64s();
    reverse(c, c.input(0)?, (0..flags.len()).filter(|&axis| flags[axis] != 0).collect())
}

fn reverse_sequence(c: &Call<'_>) -> Result<ValueId> {
    let op = Op::ReverseSequence { sequence_axis: c.get("seq_dim")?, batch_axis: c.get_or("batch_dim", 0)? };
    c.op(op, &c.inputs()?)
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
