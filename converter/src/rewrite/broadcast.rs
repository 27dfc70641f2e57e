//! Explicit broadcasts, which HLO puts before every operator and TFLite's operators do by themselves.

use xconv_ir::op::Unary;
use xconv_ir::{Dim, Op, Tensor, ValueId};

use super::site::{Root, Site, is_unit};
use super::view::View;
use crate::lower::builder::Span;

/// The smaller value that `value` only repeats.
fn unbroadcast(site: &Site<'_>, value: ValueId) -> Option<ValueId> {
    let repeats = |op: &Op| matches!(op, Op::BroadcastTo | Op::Fill | Op::Tile | Op::Unary(Unary::ZerosLike));
    let producer = site.producer_if(value, repeats)?;
    let x = producer.inputs[0];
    match producer.op {
        Op::Fill => Some(producer.inputs[1]),
        Op::Tile => {
            site.shape(x).iter().zip(site.shape(value)).all(|(old, new)| is_unit(old) || *old == new).then_some(x)
        }
        Op::BroadcastTo => Some(x),
        _ => Some(site.scalar(site.dtype(value), 0.0)),
    }
}

/// Computes on the smaller operands, and broadcasts the result if the other operands do not.
pub(super) fn drop_operand_broadcasts(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    if !root.op.traits().is_elementwise || root.op == Unary::ZerosLike.into() {
        return None;
    }
    let operands: Vec<ValueId> = root.inputs.iter().map(|&x| unbroadcast(site, x).unwrap_or(x)).collect();
    if operands == root.inputs {
        return None;
    }
    let (smaller, shape) = (site.op(root.op.clone(), &operands).ok()?, site.shape(root.value));
    // An open size that no operand has could only be read from the root itself.
    let is_known = |dim: &Dim| !dim.is_open() || root.inputs.iter().any(|&x| site.shape(x).contains(dim));
    let repeats = |(old, new): (&Dim, &Dim)| is_unit(old) || old == new;
    let is_safe = shape.iter().all(is_known) && site.shape(smaller).iter().rev().zip(shape.iter().rev()).all(repeats);
    is_safe.then(|| site.broadcast_to(smaller, &shape).ok())?
}

/// Moves a broadcast past a rearrangement, where it meets the next broadcast or an operator that absorbs it.
pub(super) fn merge_broadcasts(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    if !matches!(root.op, Op::BroadcastTo | Op::Reshape | Op::Transpose { .. }) {
        return None;
    }
    let smaller = unbroadcast(site, root.inputs[0])?;
    if root.op == Op::BroadcastTo {
        return site.op(Op::BroadcastTo, &[smaller, root.inputs[1]]).ok();
    }
    let view = View::of(site, site.sole(root.value)?)?;
    let moved = view.apply(site, site.with_rank(smaller, site.rank(root.inputs[0])).ok()?)?;
    site.broadcast_to(moved, &site.shape(root.value)).ok()
}

fn is_uniform_along(tensor: &Tensor, axis: usize) -> bool {
    let slice = tensor.shape()[axis + 1..].iter().product::<usize>() * tensor.dtype().size();
    let mut blocks = tensor.bytes().chunks_exact(slice * tensor.shape()[axis]);
    blocks.all(|block| block[slice..] == block[..block.len() - slice])
}

/// A constant with a size of one along each axis that it does not vary along.
pub(super) fn compacted(site: &Site<'_>, constant: ValueId) -> Option<ValueId> {
    let tensor = site.tensor(constant).filter(|tensor| !tensor.is_empty())?;
    let span = |axis| if is_uniform_along(&tensor, axis) { Span::range(0, 1) } else { Span::ALL };
    let repeats = |axis: usize| tensor.shape()[axis] > 1 && is_uniform_along(&tensor, axis);
    let axes = 0..tensor.shape().len();
    if axes.clone().any(repeats) {
        site.slice(constant, &axes.map(span).collect::<Vec<_>>()).ok()
    } else {
        Some(constant)
    }
}

/// Undoes the broadcasts that were small enough to fold.
pub(super) fn compact_constants(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    if !root.op.traits().is_elementwise || root.inputs.len() < 2 {
        return None;
    }
    let shape = site.shape(root.value);
    (0..root.inputs.len()).find_map(|position| {
        let compact = compacted(site, root.inputs[position])?;
        let sizes = site.shape(compact);
        let kept = &sizes[sizes.iter().take_while(|dim| is_unit(dim)).count()..];
        if kept == site.shape(root.inputs[position]) {
            return None;
        }
        let mut operands = root.inputs.clone();
        operands[position] = site.reshape(compact, kept).ok()?;
        let value = site.op(root.op.clone(), &operands).ok()?;
        site.shape(value).iter().map(|dim| dim.fixed()).eq(shape.iter().map(|dim| dim.fixed())).then_some(value)
    })
}
