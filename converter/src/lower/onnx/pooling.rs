//! Pools. TFLite's have no dilation, no rounding up of their size, and only one way to count padding.

use xconv_ir::op::{Binary, Comparison, Padding, PoolKind, Reduction, Unary};
use xconv_ir::shape::window_span;
use xconv_ir::{DType, Dim, Op, Result, ValueId, require, unsupported};

use super::convolution::{per_axis, sliding};
use super::indexing::scatter;
use super::operands::along_last;
use crate::lower::builder::{Builder, Span};
use crate::lower::compose::convolution::{Sliding, pool};
use crate::lower::compose::scatter::Combine;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("MaxPool", Rule::Many(max_pool)),
    ("MaxUnpool", Rule::One(unpool)),
    ("AveragePool", Rule::One(|c| along_last(c, c.input(0)?, 1, |x| average_pool(c, x)))),
    ("LpPool", Rule::One(|c| along_last(c, c.input(0)?, 1, |x| norm_pool(c, x)))),
    ("GlobalMaxPool", Rule::One(|c| global(c, Reduction::Max, c.input(0)?))),
    ("GlobalAveragePool", Rule::One(|c| global(c, Reduction::Mean, c.input(0)?))),
    ("GlobalLpPool", Rule::One(|c| norm(c, c.input(0)?, |powers| global(c, Reduction::Sum, powers)))),
];

/// The most taps along one axis of a window that is spelt as a slice for each.
const MOST_TAPS: usize = 4096;

/// A window over `[batch, spatial…, channels]`.
struct Window {
    taps: Vec<usize>,
    sliding: Sliding,
    /// What `ceil_mode` adds after the padding of each axis.
    overhang: Vec<usize>,
}

impl Window {
    fn of(c: &Call<'_>, x: ValueId) -> Result<Self> {
        let sizes = &c.shape(x)[1..=c.spatial_rank(x)?];
        c.get::<Vec<usize>>("kernel_shape")?;
        let taps = per_axis(c, "kernel_shape", sizes.len(), 1)?;
        let sliding = sliding(c, sizes, &taps)?;
        let mut overhang = vec![0; sizes.len()];
        let rounds_up = c.is_set("ceil_mode", false)? && !c.get_or("auto_pad", "")?.starts_with("SAME");
        for (axis, &[before, after]) in sliding.padding.iter().flatten().enumerate().filter(|_| rounds_up) {
            let stride = sliding.strides[axis];
            let span = window_span(taps[axis], sliding.dilations[axis]);
            // A last window that would start in the padding is left out.
            overhang[axis] = match sizes[axis].fixed() {
                Some(size) => {
                    let last_start = (size + before + after).saturating_sub(span).next_multiple_of(stride);
                    let is_kept = last_start < size + before;
                    if is_kept { last_start + span - (size + before + after) } else { 0 }
                }
                None if after + stride <= span => stride - 1,
                None => return Err(unsupported!("its ceil_mode needs fixed sizes: pass --input-shape")),
            };
        }
        Ok(Self { taps, sliding, overhang })
    }

    /// The amounts for every axis of the image, without the overhang.
    fn padding(&self) -> Result<Vec<[usize; 2]>> {
        let stated = self.sliding.padding.as_deref();
        let stated = stated.ok_or_else(|| unsupported!("its padding needs fixed sizes: pass --input-shape"))?;
        Ok([&[[0, 0]], stated, &[[0, 0]]].concat())
    }

    fn padded(&self, b: &Builder, x: ValueId, fill: f64) -> Result<ValueId> {
        let mut amounts = self.padding()?;
        amounts[1..].iter_mut().zip(&self.overhang).for_each(|(pair, extra)| pair[1] += extra);
        b.pad(x, &amounts, Some(b.scalar(b.dtype(x), fill)))
    }

    fn is_dilated(&self) -> bool {
        self.sliding.dilations.iter().any(|&dilation| dilation > 1)
    }

    /// TFLite's own pool, if its padding is this window's. It never counts that padding.
    fn builtin(&self, b: &Builder, x: ValueId, kind: PoolKind) -> Option<Result<ValueId>> {
        let mut sliding = self.sliding.clone();
        sliding.padding.iter_mut().flatten().zip(&self.overhang).for_each(|(pair, extra)| pair[1] += extra);
        let is_named = !self.is_dilated() && sliding.named_padding(&b.shape(x)[1..], &self.taps).is_some();
        is_named.then(|| pool(b, x, kind, &self.taps, &sliding))
    }

    fn steps(&self, axis: usize) -> [usize; 3] {
        [self.taps[axis], self.sliding.strides[axis], self.sliding.dilations[axis]]
    }

    /// Pools an image that has been padded already.
    fn pooled(&self, b: &Builder, mut x: ValueId, kind: PoolKind) -> Result<ValueId> {
        if !self.is_dilated() {
            let unpadded = Sliding { padding: Some(vec![[0, 0]; self.taps.len()]), ..self.sliding.clone() };
            return pool(b, x, kind, &self.taps, &unpadded);
        }
        let join = if kind == PoolKind::Max { Binary::Maximum } else { Binary::Add };
        for axis in 0..self.taps.len() {
            let taps = taps_along(b, x, axis + 1, self.steps(axis))?;
            x = taps[1..].iter().try_fold(taps[0], |total, &tap| b.binary(join, total, tap))?;
        }
        if kind == PoolKind::Max { Ok(x) } else { b.div(x, self.volume()) }
    }

    fn volume(&self) -> f64 {
        self.taps.iter().map(|&taps| taps as f64).product()
    }
}

/// For each tap of a window, the elements that it meets along `axis`.
pub(super) fn taps_along(b: &Builder, x: ValueId, axis: usize, steps: [usize; 3]) -> Result<Vec<ValueId>> {
    let [taps, stride, dilation] = steps;
    require!(taps <= MOST_TAPS, "its window has {taps} taps; the limit is {MOST_TAPS}");
    let slice = |tap: usize| {
        let unreached = ((taps - 1 - tap) * dilation) as i64;
        let end = (unreached > 0).then_some(-unreached);
        b.slice_axis(x, axis, Span { start: Some((tap * dilation) as i64), end, step: stride as i64 })
    };
    (0..taps).map(slice).collect()
}

fn max_pool(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let is_column_major = c.is_set("storage_order", false)?;
    let [image] = c.operands()?;
    let mut results = vec![along_last(c, image, 1, |x| largest(c, x))?];
    if c.node.results.len() > 1 {
        let mut order: Vec<usize> = (0..c.rank(image)).collect();
        if is_column_major {
            order[2..].reverse();
        }
        let shape: Vec<Dim> = order.iter().map(|&axis| c.shape(image)[axis]).collect();
        let places = c.transpose(c.reshape(c.iota(c.product(&shape)?)?, &shape)?, &order)?;
        let places = c.move_axis(places, 1, c.rank(image) - 1)?;
        results.push(c.cast(along_last(c, image, 1, |x| places_of_largest(c, x, places))?, DType::I64)?);
    }
    Ok(results)
}

fn largest(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    let window = Window::of(c, x)?;
    window.builtin(c, x, PoolKind::Max).unwrap_or_else(|| {
        let fill = if is_rectified(c, x) { 0.0 } else { f64::NEG_INFINITY };
        window.pooled(c, window.padded(c, x, fill)?, PoolKind::Max)
    })
}

/// Whether no element is below zero, so that zeros pad as well as infinities do, and suit every runtime.
fn is_rectified(b: &Builder, x: ValueId) -> bool {
    let earlier =
        |&x: &ValueId| Some(b.producer_if(x, |op| matches!(op, Op::Transpose { .. } | Op::FakeQuant(_)))?.inputs[0]);
    let is_rectifier = |op: &Op| match op {
        Op::FakeQuant(grid) => grid.quantization.zero_points.iter().all(|&zero| zero == i64::from(grid.lowest)),
        _ => *op == Unary::Relu.into(),
    };
    std::iter::successors(Some(x), earlier).take(4).any(|x| b.producer_if(x, is_rectifier).is_some())
}

/// The entry of `places` at each window's first largest element.
fn places_of_largest(c: &Call<'_>, x: ValueId, places: ValueId) -> Result<ValueId> {
    let window = Window::of(c, x)?;
    let mut best = window.padded(c, x, f64::NEG_INFINITY)?;
    let mut places = window.padded(c, places, -1.0)?;
    for axis in (0..window.taps.len()).rev() {
        let values = taps_along(c, best, axis + 1, window.steps(axis))?;
        let candidates = taps_along(c, places, axis + 1, window.steps(axis))?;
        best = values[0];
        places = candidates[0];
        for (&value, &place) in values.iter().zip(&candidates).skip(1) {
            let is_outside = c.binary(Comparison::Less, places, 0.0)?;
            places = c.select(c.or(c.binary(Comparison::Greater, value, best)?, is_outside)?, place, places)?;
            best = c.maximum(best, value)?;
        }
    }
    Ok(places)
}

/// Puts each element back at its place in the flattened image that was pooled.
fn unpool(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let window = Window::of(c, c.move_axis(x, 1, c.spatial_rank(x)? + 1)?)?;
    let mut shape = c.shape(x);
    for (axis, [before, after]) in window.padding()?[1..=window.taps.len()].iter().enumerate() {
        let [taps, stride, _] = window.steps(axis);
        let last_start = c.mul(c.sub(c.size(shape[axis + 2])?, 1.0)?, stride as f64)?;
        shape[axis + 2] = c.dim_of(c.add(last_start, taps as f64 - (before + after) as f64)?)?;
    }
    // ONNX Runtime and the specification read the places in different ways in an image of any other size.
    if c.given(2)?.map(|stated| c.dims_in(stated)).transpose()?.is_some_and(|stated| stated != shape) {
        return Err(unsupported!("its output_shape must be the one that its window gives: pass --input-shape"));
    }
    scatter(c, Combine::Replace, c.filled(c.dtype(x), &shape, 0.0)?, shape.len(), c.int32_input(1)?, x)
}

/// The overhang never counts toward the divisor, and the padding only if the node says so.
pub(super) fn average_pool(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    let window = Window::of(c, x)?;
    let is_padded = window.sliding.named_padding(&c.shape(x)[1..], &window.taps) != Some(Padding::Valid);
    let counts_padding = c.is_set("count_include_pad", false)? && is_padded;
    if !counts_padding && let Some(pooled) = window.builtin(c, x, PoolKind::Average) {
        return pooled;
    }
    let mean = window.pooled(c, window.padded(c, x, 0.0)?, PoolKind::Average)?;
    if (counts_padding || !is_padded) && window.overhang.iter().all(|&extra| extra == 0) {
        return Ok(mean);
    }
    let mut plane = c.shape(x);
    plane[0] = 1.into();
    plane[window.taps.len() + 1] = 1.into();
    let fill = c.scalar(c.dtype(x), f64::from(u8::from(counts_padding)));
    let counted = c.pad(c.filled(c.dtype(x), &plane, 1.0)?, &window.padding()?, Some(fill))?;
    let overhang = [&[0], &window.overhang[..], &[0]].concat().into_iter().map(|extra| [0, extra]);
    let counted = c.pad(counted, &overhang.collect::<Vec<_>>(), None)?;
    c.div(mean, c.materialized(window.pooled(c, counted, PoolKind::Average)?))
}

fn norm(c: &Call<'_>, x: ValueId, sum: impl FnOnce(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let order = c.get_or("p", 2usize)? as f64;
    require!(order > 0.0, "its attribute p is zero");
    c.binary(Binary::Pow, sum(c.binary(Binary::Pow, c.op(Unary::Abs, &[x])?, order)?)?, 1.0 / order)
}

fn norm_pool(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    let window = Window::of(c, x)?;
    norm(c, x, |powers| c.mul(window.pooled(c, window.padded(c, powers, 0.0)?, PoolKind::Average)?, window.volume()))
}

pub(super) fn global(c: &Call<'_>, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &(2..2 + c.spatial_rank(x)?).collect::<Vec<_>>(), true)
}
