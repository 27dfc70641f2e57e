//! Reductions, searches and running sums of the kinds, and along the axes, that a device takes.

use xconv_capabilities::{Fault, Feature};
use xconv_ir::op::{Binary, Extreme, Reduction, Unary};
use xconv_ir::{DType, Op, Result, ValueId};

use super::super::ranks::{along, around};
use super::super::{Site, one};
use super::fixed_shape;
use crate::lower::builder::{Builder, Span};

pub(super) fn respell(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    let (b, x) = (site.builder, site.inputs[0]);
    let is_lacking = matches!(fault, Fault::Operator | Fault::Type(DType::I32));
    let is_npu = site.capabilities.has(Feature::Npu);
    let result = match *site.op {
        Op::Reduce { kind: Reduction::Any, ref axes, .. } if is_lacking => {
            let not = |x| b.op(Unary::LogicalNot, &[x]);
            not(b.reduce(Reduction::All, not(x)?, axes, true)?)?
        }
        Op::Reduce { kind, ref axes, .. } if is_lacking => {
            let Some(step) = step_of(kind) else { return Ok(None) };
            axes.iter().try_fold(x, |x, &axis| by_halves(b, step, x, axis))?
        }
        Op::Reduce { kind: Reduction::Mean, ref axes, .. } if is_npu && (b.rank(x) != 3 || axes != &[1]) => {
            axes.iter().try_fold(x, |x, &axis| along(b, x, axis, |x| b.reduce(Reduction::Mean, x, &[1], true)))?
        }
        Op::ArgReduce { extreme: Extreme::Min, axis, to } if fault == Fault::Operator => {
            // The least integer has no negative.
            let mirrored = if b.dtype(x).is_float() { b.mul(x, -1.0)? } else { b.sub(-1.0, x)? };
            b.op(Op::ArgReduce { extreme: Extreme::Max, axis, to }, &[mirrored])?
        }
        // An NPU searches only along the last axis, and a GPU along any but that.
        Op::ArgReduce { extreme, axis, to } if matches!(fault, Fault::Form(_)) => match (is_npu, b.rank(x) - 1) {
            (true, last) if axis == last => return Ok(None),
            (true, last) => b.op(Op::ArgReduce { extreme, axis: last, to }, &[b.move_axis(x, axis, last)?])?,
            (false, _) => b.op(Op::ArgReduce { extreme, axis: 1, to }, &[around(b, x, axis)?])?,
        },
        Op::Cumsum { axis, exclusive, reverse } if matches!(fault, Fault::Form(_) | Fault::FewAxes) => {
            running_sum(b, b.with_rank(around(b, x, axis)?, 4)?, exclusive, reverse)?
        }
        _ => return Ok(None),
    };
    one(site.restored(result))
}

fn step_of(kind: Reduction) -> Option<Binary> {
    match kind {
        Reduction::Sum => Some(Binary::Add),
        Reduction::Prod => Some(Binary::Mul),
        Reduction::Max => Some(Binary::Maximum),
        Reduction::Min => Some(Binary::Minimum),
        Reduction::Mean | Reduction::Any | Reduction::All => None,
    }
}

/// Combines the two halves of an axis until one element is left of it.
fn by_halves(b: &Builder, step: Binary, x: ValueId, axis: usize) -> Result<ValueId> {
    let size = fixed_shape(b, x)?[axis];
    if size <= 1 {
        return Ok(x);
    }
    let part = |start, end| b.slice_axis(x, axis, Span::range(start, end));
    let half = size / 2;
    let even = by_halves(b, step, b.binary(step, part(0, half)?, part(half, 2 * half)?)?, axis)?;
    if size.is_multiple_of(2) { Ok(even) } else { b.binary(step, even, part(size - 1, size)?) }
}

/// Any running sum along the columns of an image, from the one that is inclusive and runs forward.
fn running_sum(b: &Builder, image: ValueId, exclusive: bool, reverse: bool) -> Result<ValueId> {
    const COLUMNS: usize = 2;
    let turned = |x| if reverse { b.op(Op::Reverse { axis: COLUMNS }, &[x]) } else { Ok(x) };
    let mut terms = turned(image)?;
    if exclusive {
        let shifted = b.pad(terms, &[[0, 0], [0, 0], [1, 0], [0, 0]], None)?;
        terms = b.slice_axis(shifted, COLUMNS, Span::range(0, fixed_shape(b, image)?[COLUMNS]))?;
    }
    turned(b.op(Op::Cumsum { axis: COLUMNS, exclusive: false, reverse: false }, &[terms])?)
}
