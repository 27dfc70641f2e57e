//! Operators that rearrange, join or repeat elements.

use xconv_ir::op::Comparison;
use xconv_ir::{Dim, Op, PartialInt, Result, ValueId, invalid, require, unsupported};

use super::operands::{along_last, gather, known_number, unknown_choice};
use crate::lower::builder::Builder;
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("Reshape", Rule::One(reshape)),
    ("Flatten", Rule::One(flatten)),
    ("Squeeze", Rule::One(squeeze)),
    ("Unsqueeze", Rule::One(unsqueeze)),
    ("Transpose", Rule::One(transpose)),
    ("Concat", Rule::One(concat)),
    ("Expand", Rule::One(expand)),
    ("Tile", Rule::One(tile)),
    ("DepthToSpace", Rule::One(depth_to_space)),
    ("SpaceToDepth", Rule::One(space_to_depth)),
    ("ReverseSequence", Rule::One(reverse_sequence)),
];

/// Unless `allowzero` is set, a size of zero means that of the same axis of `x`.
fn reshape(c: &Call<'_>) -> Result<ValueId> {
    let [x, shape] = c.operands()?;
    let copies_zeros = !c.is_set("allowzero", false)?;
    let old = c.shape(x);
    let mut sizes = c.entries(shape)?;
    for (size, &old) in sizes.iter_mut().zip(&old).filter(|_| copies_zeros) {
        match c.elements(*size).as_deref() {
            Some([PartialInt::Known(0)]) => *size = c.size(old)?,
            Some([PartialInt::Unknown]) => {
                *size = c.select(c.binary(Comparison::Equal, *size, 0.0)?, c.size(old)?, *size)?;
            }
            _ => {}
        }
    }
    let reshaped = match sizes[..] {
        [] => c.reshape(x, &[])?,
        _ => c.op(Op::Reshape, &[x, c.pack(&sizes, 0)?])?,
    };
    channel_shuffle(c, x, reshaped).unwrap_or(Ok(reshaped))
}

/// ShuffleNet splits the channels into two axes, swaps those and joins them. As a lookup, that works in any layout.
fn channel_shuffle(b: &Builder, swapped: ValueId, result: ValueId) -> Option<Result<ValueId>> {
    let split = b.producer_if(swapped, |op| *op == Op::Transpose { permutation: vec![0, 2, 1, 3, 4] })?.inputs[0];
    let image = b.producer_if(split, |op| *op == Op::Reshape)?.inputs[0];
    let [batch, Dim::Fixed(groups), Dim::Fixed(depth), height, width] = b.shape(split)[..] else { return None };
    let shape = [batch, Dim::Fixed(groups.checked_mul(depth)?), height, width];
    (b.shape(image) == shape && b.shape(result) == shape).then(|| swap_factors(b, image, 1, [groups, depth]))
}

/// Reads `axis` as a matrix of `sizes`, and transposes that.
fn swap_factors(b: &Builder, x: ValueId, axis: usize, sizes: [usize; 2]) -> Result<ValueId> {
    let length = b.shape(x)[axis];
    let order = b.transpose(b.reshape_fixed(b.iota(length)?, &sizes)?, &[1, 0])?;
    gather(b, x, axis, b.reshape(order, &[length])?)
}

pub(super) fn as_matrix(b: &Builder, x: ValueId, axis: usize) -> Result<ValueId> {
    let shape = b.shape(x);
    b.reshape(x, &[b.product(&shape[..axis])?, b.product(&shape[axis..])?])
}

fn flatten(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let axis = c.get_or("axis", 1i64)?;
    as_matrix(c, x, resolve_axis(axis, c.rank(x) + usize::from(axis >= 0))?)
}

fn squeeze(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let shape = c.shape(x);
    match c.axes_setting(1, shape.len())?.filter(|axes| !axes.is_empty()) {
        Some(axes) => c.squeeze(x, &axes),
        None if shape.iter().any(|dim| dim.is_open()) => {
            Err(unsupported!("it names no axes, so its rank depends on the sizes of {}: pass --input-shape", c.ty(x)))
        }
        None => c.reshape(x, &shape.into_iter().filter(|&dim| dim != Dim::Fixed(1)).collect::<Vec<_>>()),
    }
}

fn unsqueeze(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let count = c.setting("axes", 1)?.and_then(|axes| c.ty(axes).element_count());
    let count = count.filter(|&count| count <= xconv_ir::shape::MAX_RANK);
    let count = count.ok_or_else(|| invalid!("its axes are missing, or too many"))?;
    c.expand_dims(x, &c.axes_setting(1, c.rank(x) + count)?.unwrap_or_default())
}

fn transpose(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    c.transpose(x, &c.get_or::<Vec<usize>>("perm", (0..c.rank(x)).rev().collect())?)
}

fn concat(c: &Call<'_>) -> Result<ValueId> {
    c.concat(&c.inputs()?, resolve_axis(c.get("axis")?, c.rank(c.input(0)?))?)
}

/// The operand and the shape broadcast against each other.
fn expand(c: &Call<'_>) -> Result<ValueId> {
    let [x, shape] = c.operands()?;
    let wanted = c.entries(shape)?;
    let x = c.with_rank(x, wanted.len())?;
    let mut dims = c.shape(x);
    for (dim, &size) in dims.iter_mut().rev().zip(wanted.iter().rev()) {
        *dim = match (*dim, c.dim_of(size)?) {
            (own, other) if own == other || known_number(c, size) == Some(1) => own,
            (Dim::Fixed(1), other) | (_, other @ Dim::Fixed(_)) => other,
            (own @ Dim::Fixed(_), _) => own,
            (own, _) => c.dim_of(c.select(c.binary(Comparison::Equal, size, 1.0)?, c.size(own)?, size)?)?,
        };
    }
    c.broadcast_to(x, &dims)
}

fn tile(c: &Call<'_>) -> Result<ValueId> {
    let [x, repeats] = c.operands()?;
    c.op(Op::Tile, &[x, c.sizes(&c.dims_in(repeats)?)?])
}

/// The block's size, and whether the elements of one block are neighbours among the channels. TFLite's are not.
fn blocks(c: &Call<'_>) -> Result<(usize, bool)> {
    let block: usize = c.get("blocksize")?;
    require!((1..1 << 15).contains(&block), "its blocksize cannot be {block}");
    c.dims_of::<4>(c.input(0)?)?;
    match c.get_or("mode", "DCR")? {
        "DCR" => Ok((block, false)),
        "CRD" => Ok((block, true)),
        other => Err(unknown_choice("mode", other)),
    }
}

fn depth_to_space(c: &Call<'_>) -> Result<ValueId> {
    let (block, is_contiguous) = blocks(c)?;
    along_last(c, c.input(0)?, 1, |mut x| {
        if is_contiguous {
            x = swap_factors(c, x, 3, [c.fixed_size(x, 3)? / (block * block), block * block])?;
        }
        c.op(Op::DepthToSpace { block }, &[x])
    })
}

fn space_to_depth(c: &Call<'_>) -> Result<ValueId> {
    let (block, is_contiguous) = blocks(c)?;
    along_last(c, c.input(0)?, 1, |x| {
        let stacked = c.op(Op::SpaceToDepth { block }, &[x])?;
        if is_contiguous { swap_factors(c, stacked, 3, [block * block, c.fixed_size(x, 3)?]) } else { Ok(stacked) }
    })
}

fn reverse_sequence(c: &Call<'_>) -> Result<ValueId> {
    let op = Op::ReverseSequence { sequence_axis: c.get_or("time_axis", 0)?, batch_axis: c.get_or("batch_axis", 1)? };
    c.op(op, &[c.input(0)?, c.int32_input(1)?])
}
