//! Operators on more axes than their kernels take, as the same work on fewer.

use xconv_capabilities::Fault;
use xconv_ir::op::Reduction;
use xconv_ir::shape::broadcast;
use xconv_ir::{Dim, Op, Result, ValueId, unsupported};

use super::{Site, merging, one};
use crate::lower::builder::{Builder, Span};

fn limit(site: &Site<'_>) -> Option<usize> {
    let broadcasts = site.inputs.iter().any(|&x| site.shape(x) != site.shape(site.inputs[0]));
    site.capabilities.most_axes(site.op, broadcasts)
}

pub(super) fn lower(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let (b, x) = (site.builder, site.inputs[0]);
    // Reshapes join up, so one of many axes lasts only if an input or an output has them.
    if matches!(site.op, Op::Reshape | Op::FakeQuant(_)) {
        return Ok(None);
    }
    // A device that takes no open size refuses the node in any form.
    if site.fault == Some(Fault::OpenSize) {
        return Ok(None);
    }
    let is_odd = match site.op {
        Op::LocalResponseNorm { .. } => b.rank(x) != 4,
        Op::SpaceToBatch | Op::BatchToSpace => b.rank(x) < 3 || b.shape(site.inputs[1]) != [(b.rank(x) - 2).into()],
        _ => false,
    };
    let results = || site.again(site.inputs);
    let exceeds =
        |most: usize| Ok::<_, xconv_ir::Error>(site.inputs.iter().chain(&results()?).any(|&x| b.rank(x) > most));
    if !is_odd && !limit(site).map_or(Ok(false), exceeds)? {
        return Ok(None);
    }
    let results = results()?;
    let restored = |values: Vec<ValueId>| {
        values.into_iter().zip(&results).map(|(y, &like)| b.reshape(y, &b.shape(like))).collect::<Result<_>>().map(Some)
    };
    if let Some(merged) = merged_operands(site, results[0])? {
        return restored(site.again(&merged)?);
    }
    let fixed_result = b.ty(results[0]).fixed_shape();
    let around_all = |axis| site.inputs.iter().map(|&x| around(b, x, axis)).collect::<Result<Vec<_>>>();
    let last = b.rank(x).saturating_sub(1);
    restored(match *site.op {
        _ if site.op.traits().is_elementwise => {
            let shape = b.shape(results[0]);
            let flat = |&x: &ValueId| match b.ty(x).element_count() {
                Some(1) => b.reshape(x, &[]),
                _ => b.reshape(b.broadcast_to(x, &shape)?, &[b.product(&shape)?]),
            };
            site.again(&site.inputs.iter().map(flat).collect::<Result<Vec<_>>>()?)?
        }
        Op::Concat { axis } => vec![b.concat(&around_all(axis)?, 1)?],
        Op::Split { axis, count } => b.node(Op::Split { axis: 1, count }, &around_all(axis)?, Vec::new())?,
        Op::SplitSizes { axis, ref sizes } => {
            b.node(Op::SplitSizes { axis: 1, sizes: sizes.clone() }, &around_all(axis)?, Vec::new())?
        }
        Op::Unpack { axis, count } => b.node(Op::Unpack { axis: 1, count }, &around_all(axis)?, Vec::new())?,
        Op::Pack { axis } => {
            let parts = site.inputs.iter().map(|&x| around(b, b.expand_dims(x, &[axis])?, axis));
            vec![b.concat(&parts.collect::<Result<Vec<_>>>()?, 1)?]
        }
        Op::ArgReduce { extreme, axis, to } => vec![b.op(Op::ArgReduce { extreme, axis: 1, to }, &around_all(axis)?)?],
        Op::Cumsum { axis, exclusive, reverse } => {
            vec![b.op(Op::Cumsum { axis: 1, exclusive, reverse }, &around_all(axis)?)?]
        }
        Op::Gather { axis, batch_dims: 0 } => {
            let indices = b.op(Op::Reshape, &[site.inputs[1], b.ints(&[-1])?])?;
            vec![b.op(Op::Gather { axis: 1, batch_dims: 0 }, &[around(b, x, axis)?, indices])?]
        }
        Op::Tile | Op::BroadcastTo if fixed_result.is_some() => {
            vec![stretched(site, &fixed_result.unwrap_or_default())?]
        }
        Op::Fill if fixed_result.is_some() => site.again_on(b.sizes(&[b.product(&b.shape(results[0]))?])?)?,
        Op::Reverse { axis } => vec![b.op(Op::Reverse { axis: 1 }, &around_all(axis)?)?],
        Op::Reduce { kind, ref axes, .. } if kind != Reduction::Mean || b.dtype(x).is_float() => {
            vec![axes.iter().try_fold(x, |x, &axis| along(b, x, axis, |x| b.reduce(kind, x, &[1], true)))?]
        }
        Op::FullyConnected { .. } | Op::Softmax { .. } | Op::LogSoftmax | Op::L2Normalize => {
            site.again_on(b.squeeze(around(b, x, last)?, &[2])?)?
        }
        Op::LocalResponseNorm { .. } => {
            site.again_on(b.reshape(x, &[b.product(&b.shape(x)[..last])?, 1.into(), 1.into(), b.shape(x)[last]])?)?
        }
        Op::Transpose { ref permutation } => {
            match b.ty(x).fixed_shape().map(|shape| merging::transpose(&shape, permutation)) {
                Some((shape, order)) if shape.len() < b.rank(x) => {
                    vec![b.transpose(b.reshape_fixed(x, &shape)?, &order)?]
                }
                _ => vec![transposed(b, x, permutation)?],
            }
        }
        Op::BatchMatMul { .. } => {
            let leading = |x| b.shape(x)[..b.rank(x) - 2].to_vec();
            let batch = broadcast(&leading(x), &leading(site.inputs[1]))?;
            let stacked = |&x: &ValueId| {
                let matrix = &b.shape(x)[b.rank(x) - 2..];
                b.reshape(b.broadcast_to(x, &[&batch, matrix].concat())?, &[&[b.product(&batch)?], matrix].concat())
            };
            site.again(&site.inputs.iter().map(stacked).collect::<Result<Vec<_>>>()?)?
        }
        Op::Pad | Op::MirrorPad { .. } | Op::Slice | Op::StridedSlice { .. } => {
            vec![(0..=last).try_fold(x, |x, axis| cut_or_pad(site, x, axis))?]
        }
        Op::SpaceToBatch | Op::BatchToSpace => return one(blocks(site)),
        // The last check names it, with the device's own limit.
        _ if site.fault.is_some() => return Ok(None),
        _ => return Err(unsupported!("TFLite's {} takes fewer axes than {} has", site.op.name(), b.ty(x))),
    })
}

/// The operands of an elementwise operator, if joining their axes leaves few enough.
fn merged_operands(site: &Site<'_>, result: ValueId) -> Result<Option<Vec<ValueId>>> {
    let has_fixed_operands = site.inputs.iter().all(|&x| site.ty(x).fixed_shape().is_some());
    let shape = site.ty(result).fixed_shape().filter(|_| has_fixed_operands && site.op.traits().is_elementwise);
    let merged = shape.map(|shape| merging::broadcast_operands(site, site.inputs, &shape)).transpose()?;
    Ok(merged.filter(|operands| limit(site).is_some_and(|most| site.rank(operands[0]) <= most)))
}

/// A `Tile` or a `BroadcastTo` to `shape`, one axis at a time.
fn stretched(site: &Site<'_>, shape: &[usize]) -> Result<ValueId> {
    let b = site.builder;
    let stretch = |x: ValueId, size: usize| {
        let mut sizes = b.shape(x);
        let multiple = size / sizes[1].fixed().unwrap_or(1).max(1);
        sizes[1] = size.into();
        if *site.op == Op::Tile { b.op(Op::Tile, &[x, b.ints(&[1, multiple, 1])?]) } else { b.broadcast_to(x, &sizes) }
    };
    let x = b.with_rank(site.inputs[0], shape.len())?;
    shape.iter().enumerate().try_fold(x, |x, (axis, &size)| along(b, x, axis, |x| stretch(x, size)))
}

/// `x` as `[before, size, after]`, where `size` is that of `axis`.
pub(super) fn around(b: &Builder, x: ValueId, axis: usize) -> Result<ValueId> {
    let shape = b.shape(x);
    b.reshape(x, &[b.product(&shape[..axis])?, shape[axis], b.product(&shape[axis + 1..])?])
}

/// Changes the size of one axis, which `change` sees as the middle one of three.
pub(super) fn along(
    b: &Builder,
    x: ValueId,
    axis: usize,
    change: impl FnOnce(ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let (mut shape, changed) = (b.shape(x), change(around(b, x, axis)?)?);
    shape[axis] = b.shape(changed)[1];
    b.reshape(changed, &shape)
}

/// Brings each axis to its place by swapping it with those before it, as a transpose of four axes.
fn transposed(b: &Builder, mut x: ValueId, permutation: &[usize]) -> Result<ValueId> {
    let mut order: Vec<usize> = (0..permutation.len()).collect();
    for (to, axis) in permutation.iter().enumerate() {
        let from = order.iter().position(|other| other == axis).unwrap_or(to);
        // The axes that follow it in both orders move with it.
        let end = from + order[from..].iter().zip(&permutation[to..]).take_while(|(a, b)| a == b).count();
        if from > to {
            let mut shape = b.shape(x);
            let parts = [&shape[..to], &shape[to..from], &shape[from..end], &shape[end..]].map(|part| b.product(part));
            let swapped = b.transpose(b.reshape(x, &parts.into_iter().collect::<Result<Vec<_>>>()?)?, &[0, 2, 1, 3])?;
            shape[to..end].rotate_left(from - to);
            order[to..end].rotate_left(from - to);
            x = b.reshape(swapped, &shape)?;
        }
    }
    Ok(x)
}

/// What a `Pad`, a `Slice` or a `StridedSlice` does to one axis. An axis that it drops is left with a size of one.
fn cut_or_pad(site: &Site<'_>, x: ValueId, axis: usize) -> Result<ValueId> {
    let b = site.builder;
    let entry = |operand: usize| b.slice_axis(site.inputs[operand], 0, Span::range(axis, axis + 1));
    let middle = |operand, neutral: i32| b.concat(&[b.ints(&[neutral])?, entry(operand)?, b.ints(&[neutral])?], 0);
    along(b, x, axis, |x| match *site.op {
        Op::Pad | Op::MirrorPad { .. } if b.splat(entry(1)?) == Some(0.0) => Ok(x),
        Op::Pad | Op::MirrorPad { .. } => {
            b.op(site.op.clone(), &[&[x, b.pad(entry(1)?, &[[1, 1], [0, 0]], None)?], &site.inputs[2..]].concat())
        }
        Op::StridedSlice { begin_mask, end_mask, shrink_mask } => {
            let [begin_mask, end_mask] = [begin_mask, end_mask].map(|mask| 0b101 | (mask >> axis & 1) << 1);
            let op = Op::StridedSlice { begin_mask, end_mask, shrink_mask: (shrink_mask >> axis & 1) << 1 };
            let cut = b.op(op, &[x, middle(1, 0)?, middle(2, 0)?, middle(3, 1)?])?;
            if b.rank(cut) == 2 { b.expand_dims(cut, &[1]) } else { Ok(cut) }
        }
        _ => b.op(Op::Slice, &[x, middle(1, 0)?, middle(2, -1)?]),
    })
}

/// `SpaceToBatch` and its inverse, as the padding, reshapes and transpose that define them.
pub(super) fn blocks(site: &Site<'_>) -> Result<ValueId> {
    let (b, x) = (site.builder, site.inputs[0]);
    let known = |position: usize| {
        let tensor = b.evaluated(site.inputs[position]);
        tensor.ok_or_else(|| unsupported!("for {}, its blocks and margins must be constant", b.ty(x)))
    };
    let block: Vec<Dim> = known(1)?.to_i64s().into_iter().map(|size| Dim::Fixed(size as usize)).collect();
    let margins = super::margin_amounts(&known(2)?, b.rank(x));
    let (count, result) = (block.len(), b.shape(site.again(site.inputs)?[0]));
    let trailing = (1 + 2 * count..b.rank(x) + count).collect::<Vec<_>>();
    let to_batch: Vec<usize> = (1..=count)
        .map(|axis| 2 * axis)
        .chain([0])
        .chain((0..count).map(|axis| 2 * axis + 1))
        .chain(trailing)
        .collect();
    if *site.op == Op::SpaceToBatch {
        let parted = result[1..=count].iter().zip(&block).flat_map(|(&size, &block)| [size, block]);
        let parted = [&b.shape(x)[..1], &parted.collect::<Vec<_>>(), &result[count + 1..]].concat();
        return b.reshape(b.transpose(b.reshape(b.pad(x, &margins, None)?, &parted)?, &to_batch)?, &result);
    }
    let mut shape = b.shape(x);
    let parted = b.reshape(x, &[&block, &result[..1], &shape[1..]].concat())?;
    shape[0] = result[0];
    shape[1..].iter_mut().zip(block).for_each(|(size, block)| *size = size.times(block));
    let joined = b.reshape(b.transpose(parted, &crate::lower::builder::inverse_permutation(&to_batch))?, &shape)?;
    let crop = |&[before, after]: &[usize; 2]| Span {
        start: Some(before as i64),
        end: (after > 0).then(|| -(after as i64)),
        step: 1,
    };
    b.slice(joined, &margins.iter().map(crop).collect::<Vec<_>>())
}
