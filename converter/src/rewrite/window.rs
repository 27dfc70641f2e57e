//! Padding, dilation and sums that were spelt as operators of their own, back inside the convolution.

use xconv_ir::op::{Activation, Binary, Convolution, Padding, PoolKind, Pooling};
use xconv_ir::shape::window_span;
use xconv_ir::{DType, Dim, Op, ValueId};

use super::site::{Root, Site};

/// The parts of a convolution that these rules change, whatever its number of axes.
struct Window<'a> {
    padding: &'a mut Padding,
    strides: &'a [usize],
    dilations: &'a mut [usize],
    /// The filter's first spatial axis.
    first_tap_axis: usize,
}

fn window(op: &mut Op) -> Option<Window<'_>> {
    fn parts<const N: usize>(conv: &mut Convolution<N>, first_tap_axis: usize) -> Window<'_> {
        Window { padding: &mut conv.padding, strides: &conv.strides, dilations: &mut conv.dilations, first_tap_axis }
    }
    match op {
        Op::Conv2D(conv) | Op::DepthwiseConv2D(conv) => Some(parts(conv, 1)),
        Op::Conv3D(conv) => Some(parts(conv, 0)),
        _ => None,
    }
    .filter(|window| *window.padding == Padding::Valid)
}

/// Zeros before a `VALID` convolution that are just those of `SAME`.
pub(super) fn same_padding(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let [x, amounts] = site.operands(*root.inputs.first()?, Op::Pad)?;
    let mut op = root.op.clone();
    let (window, amounts) = (window(&mut op)?, site.pairs(amounts)?);
    let (shape, filter) = (site.shape(x), site.ty(root.inputs[1]).fixed_shape()?);
    let same = |axis: usize| {
        let (stride, taps) = (window.strides[axis], filter[window.first_tap_axis + axis]);
        let size = shape[axis + 1].fixed().or((stride == 1).then_some(1))?;
        Some(Padding::Same.amounts(size, window_span(taps, window.dilations[axis]), stride))
    };
    let spatial = (0..window.strides.len()).map(same).collect::<Option<Vec<_>>>()?;
    (amounts == [&[[0, 0]], &spatial[..], &[[0, 0]]].concat()).then_some(())?;
    *window.padding = Padding::Same;
    site.op(op, &[&[x], &root.inputs[1..]].concat()).ok()
}

/// An average times the number of its elements is their sum, which a filter of ones gives without the rounding.
pub(super) fn exact_window_sum(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (mean, counts) = site.with_constant(root.value, Binary::Mul).filter(|_| root.is_exact)?;
    let producer = site.producer(mean)?;
    let Op::Pool2D(Pooling { kind: PoolKind::Average, padding, window, strides, activation: Activation::None }) =
        producer.op
    else {
        return None;
    };
    let filled = |shape: &[Dim], number| Some(site.materialized(site.filled(DType::F32, shape, number).ok()?));
    let summed = |x: ValueId| {
        let channels = site.shape(x)[3].fixed()?.into();
        let filter = filled(&[1.into(), window[0].into(), window[1].into(), channels], 1.0)?;
        let layer = Convolution { padding, strides, dilations: [1, 1], activation: Activation::None };
        site.op(Op::DepthwiseConv2D(layer), &[x, filter, filled(&[channels], 0.0)?]).ok()
    };
    let x = producer.inputs[0];
    let expected = match padding {
        Padding::Valid => site.scalar(DType::F32, (window[0] * window[1]) as f64),
        Padding::Same => summed(filled(&[1.into(), site.shape(x)[1], site.shape(x)[2], 1.into()], 1.0)?)?,
    };
    (site.splat(site.materialized(site.sub(counts, expected).ok()?))? == 0.0).then(|| summed(x))?
}

pub(super) fn merge_pads(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let [padded, outer] = site.operands(root.value, Op::Pad)?;
    let Some([x, inner]) = site.sole(padded).and_then(|padded| site.operands(padded, Op::Pad)) else {
        return (site.splat(outer)? == 0.0).then_some(padded);
    };
    let total = |(a, b): ([usize; 2], [usize; 2])| [a[0] + b[0], a[1] + b[1]];
    site.pad(x, &site.pairs(inner)?.into_iter().zip(site.pairs(outer)?).map(total).collect::<Vec<_>>(), None).ok()
}

/// `BatchToSpace(convolution(SpaceToBatch(x)))`. Over one axis, the convolution lies between two reshapes.
pub(super) fn dilated_convolution(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let [convolved, block, crops] = site.operands(root.value, Op::BatchToSpace)?;
    let is_line = site.rank(convolved) == 3;
    let as_line = |value| {
        if !is_line {
            return Some(value);
        }
        let [other, _] = site.operands(value, Op::Reshape)?;
        let (mut line, mut image) = (site.shape(value), site.shape(other));
        if line.len() > image.len() {
            std::mem::swap(&mut line, &mut image);
        }
        line.insert(1, 1.into());
        line.iter().map(|dim| dim.fixed()).eq(image.iter().map(|dim| dim.fixed())).then_some(other)
    };
    let mut layer = site.producer(as_line(convolved)?)?;
    let window = window(&mut layer.op)?;
    let [mut x, same_block, paddings] = site.operands(as_line(layer.inputs[0])?, Op::SpaceToBatch)?;
    let mut rates = site.sizes_in(&site.tensor(block).filter(|_| block == same_block)?)?;
    let kept = |(padding, crop): ([usize; 2], [usize; 2])| {
        Some([padding[0].checked_sub(crop[0])?, padding[1].checked_sub(crop[1])?])
    };
    let mut amounts =
        site.pairs(paddings)?.into_iter().zip(site.pairs(crops)?).map(kept).collect::<Option<Vec<_>>>()?;
    if is_line {
        x = site.expand_dims(x, &[1]).ok()?;
        rates.insert(0, 1);
        amounts.insert(0, [0, 0]);
    }
    let is_plain = window.strides.iter().chain(&*window.dilations).all(|&step| step == 1);
    (is_plain && rates.len() == window.strides.len()).then(|| window.dilations.copy_from_slice(&rates))?;
    layer.inputs[0] = site.pad(x, &[&[[0, 0]], &amounts[..], &[[0, 0]]].concat(), None).ok()?;
    let dilated = site.op_at(layer.location, layer.op, &layer.inputs)?;
    if is_line { site.squeeze(dilated, &[1]).ok() } else { Some(dilated) }
}
