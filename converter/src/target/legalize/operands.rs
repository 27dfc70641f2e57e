//! What kernels ask of their operands beyond the type of the data.

use xconv_ir::op::{Binary, Comparison, Extreme, Reduction, Unary};
use xconv_ir::shape::broadcast;
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId, unsupported};

use super::{Site, one};
use crate::lower::builder::Builder;

/// Sizes and indices become int32, which every kernel takes.
pub(super) fn narrow_indices(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let (positions, takes_int64): (&[usize], _) = match site.op {
        Op::Reshape | Op::TopK | Op::Resize { .. } | Op::Rfft2D => (&[1], false),
        Op::DynamicUpdateSlice | Op::TransposeConv2D(_) | Op::TransposeConv3D(_) => (&[2], false),
        Op::Slice | Op::SpaceToBatch | Op::BatchToSpace | Op::SegmentReduce(_) => (&[1, 2], false),
        Op::StridedSlice { .. } => (&[1, 2, 3], false),
        Op::ScatterNd => (&[0, 2], false),
        Op::Pad | Op::MirrorPad { .. } => (&[1], false),
        Op::Gather { .. } | Op::GatherNd | Op::Tile | Op::BroadcastTo | Op::ReverseSequence { .. } => (&[1], true),
        Op::OneHot { .. } | Op::Fill => (&[0], true),
        _ => return Ok(None),
    };
    let mut inputs = site.inputs.to_vec();
    for &position in positions {
        let index = &mut inputs[position];
        match site.dtype(*index) {
            DType::I32 => {}
            DType::I64 if takes_int64 => {}
            dtype if dtype.size() < 4 => *index = site.cast(*index, DType::I32)?,
            // A bound past every size must stay past it.
            _ => {
                let (wide, most) = (site.cast(*index, DType::I64)?, f64::from(i32::MAX));
                *index = site.cast(site.minimum(site.maximum(wide, -most)?, most)?, DType::I32)?;
            }
        }
    }
    (inputs != site.inputs).then(|| site.again(&inputs)).transpose()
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
        (&Op::ArgReduce { extreme, .. }, _) if !site.is_old => {
            without_nan(b, x, extreme)?.map(|x| site.again(&[x])).transpose()
        }
        // XNNPACK's reciprocal root of zero is NaN.
        (Op::Unary(Unary::Rsqrt), _) if site.stays_float && b.dtype(x) == DType::F32 && !has_epsilon(b, x) => {
            one(b.div(1.0, b.op(Unary::Sqrt, &[x])?))
        }
        (Op::StridedSlice { .. }, _) if b.rank(x) == 0 => one(Ok(x)),
        (Op::DynamicUpdateSlice, &[_, update, _]) if b.rank(x) == 0 => one(Ok(update)),
        (Op::Where, _) if b.rank(x) == 0 => Err(unsupported!("TFLite's WHERE takes no scalar")),
        (Op::SegmentReduce(_), &[_, ids, count]) if b.rank(ids) == 0 => {
            site.again(&[b.expand_dims(x, &[0])?, b.expand_dims(ids, &[0])?, count]).map(Some)
        }
        // TFLite 2.14 gives wrong results where it must transpose its first operand and broadcast too.
        (&Op::BatchMatMul { transpose_x: true, transpose_y, asymmetric_inputs }, &[_, y]) if site.is_old => {
            let op = Op::BatchMatMul { transpose_x: false, transpose_y, asymmetric_inputs };
            one(b.op(op, &[b.move_axis(x, b.rank(x) - 1, b.rank(x) - 2)?, y]))
        }
        // The kernel for microcontrollers pads with whatever its arena held.
        (Op::SpaceToBatch, &[_, block, margins]) if site.is_old && b.splat(margins) != Some(0.0) => {
            let Some(known) = b.tensor(margins) else { return Ok(None) };
            let sizes: Vec<usize> = known.to_i64s().into_iter().map(|size| size as usize).collect();
            let mut amounts = [&[[0, 0]], sizes.as_chunks().0].concat();
            amounts.resize(b.rank(x), [0, 0]);
            let none = b.constant(Tensor::filled(DType::I32, known.shape(), 0.0)?);
            (!known.is_empty()).then(|| site.again(&[b.pad(x, &amounts, None)?, block, none])).transpose()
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

fn has_epsilon(b: &Builder, x: ValueId) -> bool {
    let is_positive = |&term: &ValueId| b.splat(term).is_some_and(|number| number >= f32::MIN_POSITIVE.into());
    let producer = b.producer_if(x, |op| matches!(op, Op::Binary(Binary::Add | Binary::Maximum, _)));
    producer.is_some_and(|producer| producer.inputs.iter().any(is_positive))
}

/// Whether both operands have been broadcast to one shape already, which open sizes may not show.
fn is_spread(site: &Site<'_>, x: ValueId, y: ValueId) -> bool {
    let zeros = |value| site.producer_if(value, |op| *op == Binary::Sub.into()).map(|difference| difference.inputs[1]);
    let is_zeros = |value| site.producer_if(value, |op| *op == Unary::ZerosLike.into()).is_some();
    zeros(x).is_some_and(|value| is_zeros(value) && zeros(y) == Some(value))
}

/// One operator for the two that turn NaN into the infinity that a search looks for, if that is what `searched` is.
///
/// A segment's minimum starts from the greatest float and passes over NaN, and here each row is its own segment.
fn without_nan(b: &Builder, searched: ValueId, extreme: Extreme) -> Result<Option<ValueId>> {
    let (end, kind) =
        if extreme == Extreme::Max { (f64::INFINITY, Reduction::Min) } else { (f64::NEG_INFINITY, Reduction::Max) };
    let chosen = b.producer_if(searched, |op| *op == Op::Reshape).map_or(searched, |reshape| reshape.inputs[0]);
    let Some(&[test, replacement, x]) =
        b.producer_if(chosen, |op| *op == Op::Select).as_ref().map(|select| &select.inputs[..])
    else {
        return Ok(None);
    };
    let finds_nan =
        b.producer_if(test, |op| *op == Comparison::NotEqual.into()).is_some_and(|test| test.inputs == [x, x]);
    match b.shape(x).first() {
        Some(&rows @ Dim::Fixed(count))
            if finds_nan && b.splat(replacement) == Some(end) && b.shape(chosen) == b.shape(x) && count <= 256 =>
        {
            let cleaned = b.op(Op::SegmentReduce(kind), &[x, b.materialized(b.iota(rows)?), b.int(count)?])?;
            b.reshape(cleaned, &b.shape(searched)).map(Some)
        }
        _ => Ok(None),
    }
}
