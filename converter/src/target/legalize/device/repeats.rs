//! Tiles, broadcasts and joins, each as whichever of the others a device has.

use xconv_capabilities::{Fault, Feature};
use xconv_ir::op::Interpolation;
use xconv_ir::{Op, Result, ValueId};

use super::super::{Site, one};
use super::fixed_shape;
use crate::lower::builder::Builder;

/// More copies than this are made in two steps, so that no operator has very many operands.
const MOST_COPIES: usize = 8;

pub(super) fn respell(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    let (b, x) = (site.builder, site.inputs[0]);
    one(match (site.op, fault) {
        (Op::Fill, Fault::Operator | Fault::Type(_)) => {
            b.op(Op::BroadcastTo, &[site.inputs[1], b.ints(&fixed_shape(b, site.result()?)?)?])
        }
        (Op::Tile | Op::BroadcastTo, Fault::Operator | Fault::Type(_)) => tiled(site, fault),
        (&Op::Concat { axis }, Fault::ManyOperands(most)) => {
            let groups = site.inputs.chunks(most).map(|group| b.concat(group, axis));
            b.concat(&groups.collect::<Result<Vec<_>>>()?, axis)
        }
        (&Op::Pack { axis }, Fault::Type(_)) => packed_by_a_join(site, axis),
        (Op::Resize { method: Interpolation::Nearest, align_corners: false, .. }, Fault::Form(_)) => {
            let (before, after) = (fixed_shape(b, x)?, fixed_shape(b, site.result()?)?);
            if [1, 2].iter().any(|&axis| !after[axis].is_multiple_of(before[axis])) {
                return Ok(None);
            }
            [2, 1].into_iter().try_fold(x, |x, axis| each_repeated(b, x, axis, after[axis] / before[axis]))
        }
        _ => return Ok(None),
    })
}

pub(super) fn packed_by_a_join(site: &Site<'_>, axis: usize) -> Result<ValueId> {
    site.concat(&site.inputs.iter().map(|&x| site.expand_dims(x, &[axis])).collect::<Result<Vec<_>>>()?, axis)
}

fn tiled(site: &Site<'_>, fault: Fault) -> Result<ValueId> {
    let b = site.builder;
    let shape = fixed_shape(b, site.result()?)?;
    let x = b.with_rank(site.inputs[0], shape.len())?;
    let sizes = fixed_shape(b, x)?;
    let multiples: Vec<usize> = shape.iter().zip(&sizes).map(|(after, before)| after / before.max(&1)).collect();
    let may_use = |op: Op| {
        fault == Fault::Operator && !site.capabilities.has(Feature::Npu) && site.capabilities.has_operator(&op)
    };
    let only_stretches = sizes.iter().zip(&multiples).all(|(&size, &multiple)| size == 1 || multiple == 1);
    if may_use(Op::Tile) {
        b.op(Op::Tile, &[x, b.ints(&multiples)?])
    } else if may_use(Op::BroadcastTo) && only_stretches {
        b.op(Op::BroadcastTo, &[x, b.ints(&shape)?])
    } else {
        multiples.iter().enumerate().rev().try_fold(x, |x, (axis, &count)| copies(b, x, axis, count))
    }
}

/// `count` copies of `x`, one after the other along `axis`.
fn copies(b: &Builder, x: ValueId, axis: usize, count: usize) -> Result<ValueId> {
    if count <= MOST_COPIES {
        return b.concat(&vec![x; count], axis);
    }
    let mut parts = vec![x; count % MOST_COPIES];
    parts.extend([copies(b, x, axis, count / MOST_COPIES)?; MOST_COPIES]);
    b.concat(&parts, axis)
}

/// Each element along `axis`, `count` times in a row.
pub(super) fn each_repeated(b: &Builder, x: ValueId, axis: usize, count: usize) -> Result<ValueId> {
    let mut shape = fixed_shape(b, x)?;
    let (outer, inner) = shape.split_at(axis + 1);
    let rows = b.reshape_fixed(x, &[outer.iter().product(), 1, inner.iter().product()])?;
    shape[axis] *= count;
    b.reshape_fixed(copies(b, rows, 1, count)?, &shape)
}
