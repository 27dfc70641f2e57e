//! Convolutions and pools over one to three spatial axes, with the channels last.

use xconv_ir::op::{Activation, Convolution, Padding, PoolKind, Pooling, Reduction};
use xconv_ir::shape::window_span;
use xconv_ir::{Dim, Op, Result, ValueId, invalid, require, unsupported};

use crate::lower::builder::{Builder, Span};

/// From here on, a transposed convolution for each group takes more operators than one for them all.
const MANY_GROUPS: usize = 4;

/// How a window moves, with one entry for each spatial axis.
#[derive(Debug, Clone)]
pub struct Sliding {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// The elements added before and after each axis, or `None` for TensorFlow's `SAME`.
    pub padding: Option<Vec<[usize; 2]>>,
}

impl Sliding {
    /// The number of spatial axes of an image of `rank`, once everything agrees on it.
    pub fn check(&self, rank: usize, taps: usize) -> Result<usize> {
        let count = self.strides.len();
        if !(1..=3).contains(&count) {
            return Err(unsupported!("a window over {count} axes; TFLite has one to three"));
        }
        let counts = [self.dilations.len(), self.padding.as_ref().map_or(count, Vec::len), taps];
        require!(counts == [count; 3] && rank == count + 2, "the window does not fit an operand of rank {rank}");
        let steps = self.strides.iter().chain(&self.dilations);
        require!(steps.into_iter().all(|step| (1..1 << 16).contains(step)), "a stride or dilation is out of range");
        let amounts = self.padding.iter().flatten().flatten();
        require!(amounts.into_iter().all(|&amount| amount < 1 << 31), "the padding is out of range");
        Ok(count)
    }

    /// The same over a new first axis of size one, since TFLite has no 1-D kernels.
    fn widened(&self) -> Self {
        Self {
            strides: [&[1], &self.strides[..]].concat(),
            dilations: [&[1], &self.dilations[..]].concat(),
            padding: self.padding.as_ref().map(|amounts| [&[[0, 0]], &amounts[..]].concat()),
        }
    }

    /// The elements added before and after a spatial axis of `size`.
    pub fn amounts(&self, axis: usize, size: usize, taps: usize) -> [usize; 2] {
        match &self.padding {
            Some(amounts) => amounts[axis],
            None => Padding::Same.amounts(size, window_span(taps, self.dilations[axis]), self.strides[axis]),
        }
    }

    /// TFLite's name for the padding of axes of `sizes`, if it has one.
    pub fn named_padding(&self, sizes: &[Dim], taps: &[usize]) -> Option<Padding> {
        let Some(amounts) = &self.padding else { return Some(Padding::Same) };
        let is_same = |axis: usize| {
            let (stride, span) = (self.strides[axis], window_span(taps[axis], self.dilations[axis]));
            let size = sizes[axis].fixed().or((stride == 1).then_some(1));
            size.is_some_and(|size| Padding::Same.amounts(size, span, stride) == amounts[axis])
        };
        if amounts.iter().all(|&pair| pair == [0, 0]) {
            return Some(Padding::Valid);
        }
        (0..amounts.len()).all(is_same).then_some(Padding::Same)
    }

    /// `x`, padded with `fill` unless TFLite has a name for the padding.
    fn padded(&self, b: &Builder, x: ValueId, taps: &[usize], fill: f64) -> Result<(ValueId, Padding)> {
        match self.named_padding(&b.shape(x)[1..], taps) {
            Some(padding) => Ok((x, padding)),
            None => Ok((b.pad(x, &self.all_amounts(), Some(b.scalar(b.dtype(x), fill)))?, Padding::Valid)),
        }
    }

    fn all_amounts(&self) -> Vec<[usize; 2]> {
        [&[[0, 0]], self.padding.as_deref().unwrap_or_default(), &[[0, 0]]].concat()
    }

    fn attributes<const N: usize>(&self, padding: Padding) -> Convolution<N> {
        let [strides, dilations] = [&self.strides, &self.dilations].map(|steps| std::array::from_fn(|i| steps[i]));
        Convolution { padding, strides, dilations, activation: Activation::None }
    }
}

/// A filter's taps along each spatial axis, and its last two sizes.
fn filter_sizes(b: &Builder, filter: ValueId) -> Result<(Vec<usize>, [usize; 2])> {
    let shape = b.ty(filter).fixed_shape().ok_or_else(|| unsupported!("the filter {} is open", b.ty(filter)))?;
    let (taps, &channels) = shape.split_last_chunk().ok_or_else(|| invalid!("{} is no filter", b.ty(filter)))?;
    require!(!shape.contains(&0), "the filter {} is empty", b.ty(filter));
    Ok((taps.to_vec(), channels))
}

/// `x [batch, spatial…, channels]` with `filter [spatial…, channels / groups, out]`.
pub fn convolution(b: &Builder, x: ValueId, filter: ValueId, sliding: &Sliding) -> Result<ValueId> {
    let (taps, [group_depth, out]) = filter_sizes(b, filter)?;
    let spatial = sliding.check(b.rank(x), taps.len())?;
    let filter = b.materialized(filter);
    if spatial == 1 {
        let y = convolution(b, b.expand_dims(x, &[1])?, b.expand_dims(filter, &[0])?, &sliding.widened())?;
        return b.squeeze(y, &[1]);
    }
    let groups = b.shape(x)[spatial + 1].fixed().map_or(1, |depth| depth / group_depth);
    if spatial == 3 && groups > 1 {
        return by_groups(b, x, filter, groups, |x, filter| convolution(b, x, filter, sliding));
    }
    let (x, padding) = sliding.padded(b, x, &taps, 0.0)?;
    if spatial == 3 {
        return b.op(Op::Conv3D(sliding.attributes(padding)), &[x, filter]);
    }
    // TFLite's 2-D kernels insist on a bias.
    let bias = b.materialized(b.filled(b.dtype(x), &[out.into()], 0.0)?);
    if group_depth == 1 && groups > 1 {
        let filter = b.reshape_fixed(filter, &[1, taps[0], taps[1], out])?;
        return b.op(Op::DepthwiseConv2D(sliding.attributes(padding)), &[x, filter, bias]);
    }
    b.op(Op::Conv2D(sliding.attributes(padding)), &[x, b.transpose(filter, &[3, 0, 1, 2])?, bias])
}

/// Splits the last axes of `x` and `filter`, and joins what `apply` makes of each pair.
fn by_groups(
    b: &Builder,
    x: ValueId,
    filter: ValueId,
    count: usize,
    apply: impl Fn(ValueId, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let axis = b.rank(x) - 1;
    let split = |value| b.node(Op::Split { axis, count }, &[value], Vec::new());
    let parts = split(x)?.into_iter().zip(split(filter)?).map(|(x, filter)| apply(x, filter));
    b.concat(&parts.collect::<Result<Vec<_>>>()?, axis)
}

/// The gradient, with respect to its input, of the convolution with `filter [spatial…, out / groups, in]` and
/// `sliding`. The result has the spatial `sizes`.
pub fn transposed_convolution(
    b: &Builder,
    x: ValueId,
    filter: ValueId,
    sizes: &[Dim],
    groups: usize,
    sliding: &Sliding,
) -> Result<ValueId> {
    let (taps, [out, _]) = filter_sizes(b, filter)?;
    let spatial = sliding.check(b.rank(x), taps.len())?;
    require!(sizes.len() == spatial, "the output has {} spatial axes, not {spatial}", sizes.len());
    let filter = b.materialized(filter);
    if spatial == 1 {
        let (x, filter) = (b.expand_dims(x, &[1])?, b.expand_dims(filter, &[0])?);
        return b
            .squeeze(transposed_convolution(b, x, filter, &[1.into(), sizes[0]], groups, &sliding.widened())?, &[1]);
    }
    let fixed_sizes = sizes.iter().map(|size| size.fixed()).collect::<Option<Vec<_>>>();
    if let (Some(sizes), 2, 1, MANY_GROUPS..) = (fixed_sizes, spatial, out, groups) {
        return transposed_depthwise(b, x, filter, &sizes, groups, sliding);
    }
    if groups > 1 {
        return by_groups(b, x, filter, groups, |x, filter| transposed_convolution(b, x, filter, sizes, 1, sliding));
    }
    if sliding.dilations.iter().any(|&dilation| dilation > 1) {
        let spread = |filter, (axis, &dilation)| interleave_zeros(b, filter, axis, dilation);
        let filter = sliding.dilations.iter().enumerate().try_fold(filter, spread)?;
        return transposed_convolution(
            b,
            x,
            filter,
            sizes,
            1,
            &Sliding { dilations: vec![1; spatial], ..sliding.clone() },
        );
    }
    let named = sliding.named_padding(sizes, &taps);
    let crops = if named.is_some() { vec![[0, 0]; spatial + 2] } else { sliding.all_amounts() };
    let mut shape = [&[b.shape(x)[0]], sizes, &[out.into()]].concat();
    for (size, [before, after]) in shape.iter_mut().zip(&crops).filter(|(_, crop)| **crop != [0, 0]) {
        *size = b.dim_of(b.add(b.size(*size)?, (before + after) as f64)?)?;
    }
    let (padding, shape) = (named.unwrap_or(Padding::Valid), b.sizes(&shape)?);
    let full = match spatial {
        2 => {
            b.op(Op::TransposeConv2D(sliding.attributes(padding)), &[x, b.transpose(filter, &[2, 0, 1, 3])?, shape])?
        }
        _ => b.op(Op::TransposeConv3D(sliding.attributes(padding)), &[x, filter, shape])?,
    };
    let kept = |&[before, after]: &[usize; 2]| Span {
        start: Some(before as i64),
        end: (after > 0).then_some(-(after as i64)),
        step: 1,
    };
    b.slice(full, &crops.iter().map(kept).collect::<Vec<_>>())
}

/// With a group for each channel, one operator for each would be far too many. A transposed convolution is also a plain
/// one with the filter reversed, once zeros fill the gaps of the strides.
fn transposed_depthwise(
    b: &Builder,
    mut x: ValueId,
    mut filter: ValueId,
    sizes: &[usize],
    channels: usize,
    sliding: &Sliding,
) -> Result<ValueId> {
    let (taps, [_, depth]) = filter_sizes(b, filter)?;
    let mut padding = Vec::new();
    let mut kept = vec![Span::ALL; b.rank(x)];
    for (axis, &size) in sizes.iter().enumerate() {
        let stride = sliding.strides[axis];
        let reach = window_span(taps[axis], sliding.dilations[axis]) - 1;
        let [margin, far_margin] = sliding.amounts(axis, size, taps[axis]);
        let room = (size + margin + far_margin).saturating_sub(reach + 1);
        let spread_size = room - room % stride + 1;
        // A margin past the filter's reach is cut from the result instead.
        let excess = margin.saturating_sub(reach);
        padding.push([reach.saturating_sub(margin), (size + margin).saturating_sub(spread_size)]);
        kept[axis + 1] = Span::range(excess, excess + size);
        x = if stride > 1 { interleave_zeros(b, x, axis + 1, stride)? } else { x };
        filter = b.op(Op::Reverse { axis }, &[filter])?;
    }
    let dense = Sliding { strides: vec![1; sizes.len()], dilations: sliding.dilations.clone(), padding: Some(padding) };
    let y = b.slice(convolution(b, x, filter, &dense)?, &kept)?;
    if depth == channels {
        return Ok(y);
    }
    let last = b.rank(y) - 1;
    let by_channel = b.reshape(y, &[&b.shape(y)[..last], &[channels.into(), (depth / channels).into()]].concat())?;
    b.reduce(Reduction::Sum, by_channel, &[last + 1], false)
}

/// Puts `dilation - 1` zeros between neighbours along `axis`.
fn interleave_zeros(b: &Builder, x: ValueId, axis: usize, dilation: usize) -> Result<ValueId> {
    let mut shape = b.shape(x);
    shape[axis] = shape[axis].times(dilation.into());
    let mut amounts = vec![[0, 0]; shape.len() + 1];
    amounts[axis + 1][1] = dilation - 1;
    let spread = b.reshape(b.pad(b.expand_dims(x, &[axis + 1])?, &amounts, None)?, &shape)?;
    b.slice_axis(spread, axis, Span { start: None, end: (dilation > 1).then_some(1 - dilation as i64), step: 1 })
}

/// Pools `x [batch, spatial…, channels]`. Padding never counts, except explicit padding that TFLite has no name for:
/// an average takes that as zeros.
pub fn pool(b: &Builder, x: ValueId, kind: PoolKind, window: &[usize], sliding: &Sliding) -> Result<ValueId> {
    let spatial = sliding.check(b.rank(x), window.len())?;
    require!(sliding.dilations.iter().all(|&dilation| dilation == 1), "a pool cannot be dilated");
    require!(window.iter().all(|taps| (1..1 << 31).contains(taps)), "the window {window:?} is out of range");
    if spatial == 1 {
        return b.squeeze(pool(b, b.expand_dims(x, &[1])?, kind, &[1, window[0]], &sliding.widened())?, &[1]);
    }
    let (x, padding) = sliding.padded(b, x, window, if kind == PoolKind::Max { f64::NEG_INFINITY } else { 0.0 })?;
    let plane = |x, window: [usize; 2], strides: [usize; 2]| match [window, strides] {
        [[1, 1], [1, 1]] => Ok(x),
        _ => b.op(Op::Pool2D(Pooling { kind, padding, window, strides, activation: Activation::None }), &[x]),
    };
    let (strides, shape) = (&sliding.strides, b.shape(x));
    if spatial == 2 {
        return plane(x, [window[0], window[1]], [strides[0], strides[1]]);
    }
    // A box is separable: pool each slice, then across the slices.
    let slices = b.reshape(x, &[b.product(&shape[..2])?, shape[2], shape[3], shape[4]])?;
    let slices = plane(slices, [window[1], window[2]], [strides[1], strides[2]])?;
    let area = &b.shape(slices)[1..3];
    let columns = b.reshape(slices, &[shape[0], shape[1], b.product(area)?, shape[4]])?;
    let columns = plane(columns, [window[0], 1], [strides[0], 1])?;
    b.reshape(columns, &[&b.shape(columns)[..2], area, &shape[4..]].concat())
}
