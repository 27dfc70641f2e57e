//! Other spellings of the forms that a runtime lacks, or computes wrongly.

use xconv_capabilities::{Feature, nearest_places};
use xconv_ir::op::{Binary, Comparison, Extreme, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId};

use super::{Site, one};
use crate::lower::builder::Builder;

pub(super) fn respell(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let (b, x) = (site.builder, site.inputs[0]);
    let lacks = |feature| !site.capabilities.has(feature);
    if let Some((low, high)) = site.op.clamp_bounds().filter(|_| !site.capabilities.has_operator(site.op)) {
        return one(b.minimum(b.maximum(x, f64::from(low))?, f64::from(high)));
    }
    match *site.op {
        Op::ArgReduce { extreme, .. } if !lacks(Feature::SegmentsSkipNan) => {
            without_nan(b, x, extreme)?.map(|x| site.again(&[x])).transpose()
        }
        Op::Unary(Unary::Rsqrt) if lacks(Feature::RsqrtOfZero) && may_be_float_zero(site, x) => {
            one(b.div(1.0, b.op(Unary::Sqrt, &[x])?))
        }
        Op::LeakyRelu { alpha } if lacks(Feature::AnyLeakySlope) && !(0.0..=1.0).contains(&alpha) => {
            let pick = if alpha > 1.0 { Binary::Minimum } else { Binary::Maximum };
            one(b.binary(pick, x, b.mul(x, f64::from(alpha))?))
        }
        Op::Select if lacks(Feature::LowerRankCondition) => {
            let rank = site.inputs.iter().map(|&operand| b.rank(operand)).max().unwrap_or(0);
            (1..rank).contains(&b.rank(x)).then(|| site.again_on(b.with_rank(x, rank)?)).transpose()
        }
        Op::BatchMatMul { transpose_x: true, transpose_y, asymmetric_inputs }
            if lacks(Feature::TransposedFirstFactor) =>
        {
            let op = Op::BatchMatMul { transpose_x: false, transpose_y, asymmetric_inputs };
            one(b.op(op, &[b.move_axis(x, b.rank(x) - 1, b.rank(x) - 2)?, site.inputs[1]]))
        }
        Op::DynamicUpdateSlice if lacks(Feature::ClampedUpdateStart) => with_clamped_start(site),
        Op::SpaceToBatch if lacks(Feature::SpaceToBatchPadding) => padded_first(site),
        Op::Resize { .. } if b.dtype(x).size() == 1 || !site.stays_float() => exact_byte_resize(site),
        _ => Ok(None),
    }
}

fn may_be_float_zero(site: &Site<'_>, x: ValueId) -> bool {
    let is_positive = |&term: &ValueId| site.splat(term).is_some_and(|number| number >= f32::MIN_POSITIVE.into());
    let producer = site.producer_if(x, |op| matches!(op, Op::Binary(Binary::Add | Binary::Maximum, _)));
    let has_epsilon = producer.is_some_and(|producer| producer.inputs.iter().any(is_positive));
    site.stays_float() && site.dtype(x) == DType::F32 && !has_epsilon
}

fn with_clamped_start(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let &[x, update, start] = site.inputs else { return Ok(None) };
    let shapes = site.ty(x).fixed_shape().zip(site.ty(update).fixed_shape());
    // The step that adds axes goes first, so that the start is clamped once.
    let Some((sizes, widths)) = shapes.filter(|_| site.fault.is_none()) else { return Ok(None) };
    let last = site.ints(&sizes.iter().zip(widths).map(|(size, width)| size - width).collect::<Vec<_>>())?;
    let is_clamped = site.producer_if(start, |op| *op == Binary::Minimum.into()).is_some_and(|end| {
        let floor = site.producer_if(end.inputs[0], |op| *op == Binary::Maximum.into());
        end.inputs[1] == last && floor.is_some_and(|floor| site.splat(floor.inputs[1]) == Some(0.0))
    });
    (!is_clamped).then(|| site.again(&[x, update, site.minimum(site.maximum(start, 0.0)?, last)?])).transpose()
}

/// A `SpaceToBatch` with its margins as a `Pad` before it.
fn padded_first(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let &[x, block, margins] = site.inputs else { return Ok(None) };
    let Some(known) = site.tensor(margins).filter(|known| !known.is_empty() && known.splat() != Some(0.0)) else {
        return Ok(None);
    };
    let padded = site.pad(x, &super::margin_amounts(&known, site.rank(x)), None)?;
    let none = site.constant(Tensor::filled(DType::I32, known.shape(), 0.0)?);
    site.again(&[padded, block, none]).map(Some)
}

/// A resize of bytes, or of what will be quantized, as a gather along each axis where the kernel would stray.
fn exact_byte_resize(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let x = site.inputs[0];
    let (image, result) = (site.ty(x), site.ty(site.again(site.inputs)?[0]));
    if site.capabilities.resizes_bytes_exactly(site.op, &image, &result) {
        return Ok(None);
    }
    let gathered = |x: ValueId, axis: usize| match (image.shape[axis], result.shape[axis]) {
        (Dim::Fixed(from), Dim::Fixed(to)) => {
            let places = site.ints(&nearest_places(from, to).collect::<Vec<_>>());
            Some(places.and_then(|places| site.op(Op::Gather { axis, batch_dims: 0 }, &[x, places])))
        }
        _ => None,
    };
    if let Some(both) = gathered(x, 1).transpose()?.and_then(|rows| gathered(rows, 2)) {
        return one(both);
    }
    // With open sizes only the float kernel is right. The quantizer leaves it so.
    if image.dtype.size() > 1 {
        return Ok(None);
    }
    one(site.cast(site.again_on(site.cast(x, DType::F32)?)?[0], image.dtype))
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
