//! 3-D convolutions as 2-D ones, which have integer kernels.
//!
//! The frames that a filter's taps meet are joined along the channels. So one operator sums them all, and no partial
//! sum is rounded.

use xconv_ir::op::{Convolution, Grid, Padding};
use xconv_ir::shape::window_span;
use xconv_ir::{DType, Dim, Op, Quantization, Result, ValueId};

use super::{Integers, Site, one};
use crate::lower::builder::Span;

/// A smaller filter saves fewer bytes in int8 than the added operators take.
const LEAST_WEIGHTS: usize = 256;

pub(super) fn as_planes(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let (Op::Conv3D(conv) | Op::TransposeConv3D(conv)) = *site.op else { return Ok(None) };
    let filter = site.inputs[1];
    let is_trained = site.producer_if(filter, |op| matches!(op, Op::FakeQuant(_))).is_some();
    let Some(shape) = site.ty(filter).fixed_shape() else { return Ok(None) };
    let pays = match site.integers {
        Integers::Unwanted => false,
        Integers::Preferred => shape.iter().product::<usize>() >= LEAST_WEIGHTS,
        Integers::Required => true,
    };
    let is_wanted = (site.is_weight(filter) && (is_trained || pays)) || !site.capabilities.has_operator(site.op);
    if !is_wanted || site.dtype(filter) != DType::F32 {
        return Ok(None);
    }
    let Convolution { padding, strides: [_, strides @ ..], dilations: [_, dilations @ ..], activation } = conv;
    let planar = Convolution { padding, strides, dilations, activation };
    match site.op {
        Op::Conv3D(_) => forward(site, conv, planar, shape[0]),
        _ => transposed(site, conv, planar, shape[0]),
    }
}

fn forward(site: &Site<'_>, conv: Convolution<3>, planar: Convolution<2>, taps: usize) -> Result<Option<Vec<ValueId>>> {
    let x = site.inputs[0];
    let [stride, dilation] = [conv.strides[0], conv.dilations[0]];
    let span = window_span(taps, dilation);
    let pads_any_depth_alike = stride == 1 || conv.padding == Padding::Valid;
    let Some(depth) = site.shape(x)[1].fixed().or(pads_any_depth_alike.then_some(1)) else { return Ok(None) };
    let padded = with_frames(site, x, conv.padding.amounts(depth, span, stride))?;
    let met = |tap: usize| {
        let [before, after] = [tap * dilation, span - 1 - tap * dilation].map(|frames| frames as i64);
        site.slice_axis(
            padded,
            1,
            Span { start: Some(before), end: (after > 0).then_some(-after), step: stride as i64 },
        )
    };
    let frames = (0..taps).map(met).collect::<Result<Vec<_>>>()?;
    let filter = planar_filter(site, [4, 1, 2, 0, 3])?;
    // TFLite's 2-D kernel insists on a bias.
    let zeros = || site.filled(DType::F32, &site.shape(filter)[..1], 0.0).map(|zeros| site.materialized(zeros));
    let bias = site.inputs.get(2).copied().map_or_else(zeros, Ok)?;
    one(on_planes(site, &frames, |planes| site.op(Op::Conv2D(planar), &[planes, filter, bias])))
}

/// Each tap brings an output frame one frame of the input, or a frame of zeros that is added after the last.
fn transposed(
    site: &Site<'_>,
    conv: Convolution<3>,
    planar: Convolution<2>,
    taps: usize,
) -> Result<Option<Vec<ValueId>>> {
    let x = site.inputs[0];
    let result = site.shape(site.again(site.inputs)?[0]);
    let (Dim::Fixed(given), &[_, Dim::Fixed(depth), Dim::Fixed(_), Dim::Fixed(_), _], [1, 1]) =
        (site.shape(x)[1], &result[..], planar.dilations)
    else {
        return Ok(None);
    };
    let [stride, dilation] = [conv.strides[0], conv.dilations[0]];
    let [margin, _] = conv.padding.amounts(depth, window_span(taps, dilation), stride);
    let with_zeros = with_frames(site, x, [0, 1])?;
    let met = |tap: usize| {
        let source = |frame: usize| {
            let place = (frame + margin).checked_sub(tap * dilation).filter(|place| place.is_multiple_of(stride));
            place.map_or(given, |place| given.min(place / stride))
        };
        site.op(
            Op::Gather { axis: 1, batch_dims: 0 },
            &[with_zeros, site.ints(&Vec::from_iter((0..depth).map(source)))?],
        )
    };
    let frames = (0..taps).map(met).collect::<Result<Vec<_>>>()?;
    let filter = planar_filter(site, [3, 1, 2, 0, 4])?;
    one(on_planes(site, &frames, |planes| {
        let shape = site.sizes(&[&site.shape(planes)[..1], &result[2..]].concat())?;
        site.op(Op::TransposeConv2D(planar), &[&[planes, filter, shape], &site.inputs[3..]].concat())
    }))
}

fn with_frames(site: &Site<'_>, x: ValueId, amounts: [usize; 2]) -> Result<ValueId> {
    site.pad(x, &[[0, 0], amounts, [0, 0], [0, 0], [0, 0]], None)
}

/// Joins what the taps meet, and applies a 2-D operator to it with each frame as an image of the batch.
fn on_planes(site: &Site<'_>, frames: &[ValueId], apply: impl FnOnce(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let joined = site.concat(frames, 4)?;
    let shape = site.shape(joined);
    let planes = apply(site.reshape(joined, &[&[site.product(&shape[..2])?], &shape[2..]].concat())?)?;
    site.reshape(planes, &[&shape[..2], &site.shape(planes)[1..]].concat())
}

/// `[out, height, width, taps * in]`. A trained grid stays on the outside, where the quantizer looks for it.
fn planar_filter(site: &Site<'_>, permutation: [usize; 5]) -> Result<ValueId> {
    let rearranged = |filter| {
        let turned = site.transpose(site.materialized(filter), &permutation)?;
        let shape = site.shape(turned);
        site.reshape(turned, &[&shape[..3], &[shape[3].times(shape[4])]].concat())
    };
    let filter = site.inputs[1];
    match site.producer(filter).map(|producer| (producer.op, producer.inputs)) {
        Some((Op::FakeQuant(grid), inputs))
            if !grid.quantization.is_per_axis() || grid.quantization.axis == permutation[0] =>
        {
            let quantization = Quantization { axis: 0, ..grid.quantization };
            site.op(Op::FakeQuant(Grid { quantization, ..grid }), &[rearranged(inputs[0])?])
        }
        _ => rearranged(filter),
    }
}
