//! What kernels ask of their operands beyond the type of the data.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::shape::broadcast;
use xconv_ir::traits::Role;
use xconv_ir::{DType, Dim, Op, Result, ValueId, unsupported};

use super::device::exactly_as;
use super::{Site, one};

/// Sizes and indices become int32, which every kernel takes.
pub(super) fn narrow_indices(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let traits = site.op.traits();
    let mut inputs = site.inputs.to_vec();
    for position in (0..inputs.len()).filter(|&position| traits.role(position) == Role::Index) {
        let index = &mut inputs[position];
        match site.dtype(*index) {
            DType::I32 => {}
            DType::I64 if site.capabilities.takes_int64_index(site.op, position) => {}
            dtype if dtype.size() < 4 => *index = site.cast(*index, DType::I32)?,
            _ => *index = exactly_as(site, *index, DType::I32)?.map_or_else(|| saturated(site, *index), Ok)?,
        }
    }
    (inputs != site.inputs).then(|| site.again(&inputs)).transpose()
}

/// A bound past every size must stay past it.
fn saturated(site: &Site<'_>, index: ValueId) -> Result<ValueId> {
    let (wide, most) = (site.cast(index, DType::I64)?, f64::from(i32::MAX));
    site.cast(site.minimum(site.maximum(wide, -most)?, most)?, DType::I32)
}

/// Operands that a kernel would broadcast or index wrongly.
pub(super) fn conform(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let (b, x) = (site.builder, site.inputs[0]);
    match (site.op, site.inputs) {
        (Op::Binary(Binary::Atan2, _), &[_, y]) if b.shape(x) != b.shape(y) && !is_spread(site, x, y) => {
            let shape = broadcast(&b.shape(x), &b.shape(y))?;
            if shape.iter().all(|size| !size.is_open()) {
                return site.again(&[b.broadcast_to(x, &shape)?, b.broadcast_to(y, &shape)?]).map(Some);
            }
            let zeros = b.op(Unary::ZerosLike, &[b.add(x, y)?])?;
            // Subtracting zero keeps the sign of a zero, on which the angle depends.
            site.again(&[b.sub(x, zeros)?, b.sub(y, zeros)?]).map(Some)
        }
        (Op::Binary(Binary::Prelu, _), &[_, slope]) if broadcast(&b.shape(x), &b.shape(slope))? != b.shape(x) => {
            one(b.add(b.maximum(x, 0.0)?, b.mul(b.minimum(x, 0.0)?, slope)?))
        }
        (Op::StridedSlice { .. }, _) if b.rank(x) == 0 => one(Ok(x)),
        (Op::DynamicUpdateSlice, &[_, update, _]) if b.rank(x) == 0 => one(Ok(update)),
        (Op::Where, _) if b.rank(x) == 0 => Err(unsupported!("TFLite's WHERE takes no scalar")),
        (Op::SegmentReduce(_), &[_, ids, count]) if b.rank(ids) == 0 => {
            site.again(&[b.expand_dims(x, &[0])?, b.expand_dims(ids, &[0])?, count]).map(Some)
        }
        (Op::GatherNd, &[_, indices]) if b.shape(indices).last() == Some(&Dim::Fixed(0)) => {
            one(b.broadcast_to(x, &b.shape(site.again(site.inputs)?[0])))
        }
        (Op::ScatterNd, &[_, updates, _]) if b.shape(x).last() == Some(&Dim::Fixed(0)) => {
            let kind = if b.dtype(updates) == DType::Bool { Reduction::Any } else { Reduction::Sum };
            one(b.reduce(kind, updates, &(0..b.rank(x) - 1).collect::<Vec<_>>(), false))
        }
        (Op::FullyConnected { .. }, _) if b.shape(site.inputs[1])[1] == Dim::Fixed(0) => {
            let (bias, shape) = (site.inputs.get(2).copied(), b.shape(site.again(site.inputs)?[0]));
            one(b.broadcast_to(bias.unwrap_or_else(|| b.scalar(b.dtype(x), 0.0)), &shape))
        }
        _ => Ok(None),
    }
}

/// Whether both operands have been broadcast to one shape already, which open sizes may not show.
fn is_spread(site: &Site<'_>, x: ValueId, y: ValueId) -> bool {
    let zeros = |value| site.producer_if(value, |op| *op == Binary::Sub.into()).map(|difference| difference.inputs[1]);
    let is_zeros = |value| site.producer_if(value, |op| *op == Unary::ZerosLike.into()).is_some();
    zeros(x).is_some_and(|value| is_zeros(value) && zeros(y) == Some(value))
}
