//! `reduce_window` as pooling, a running sum or slices, and its gradient `select_and_scatter`.

use xconv_ir::op::{Comparison, Padding, PoolKind, Reduction, Unary};
use xconv_ir::shape::window_span;
use xconv_ir::{DType, Dim, Op, Result, ValueId, require, unsupported};

use super::body::Body;
use super::meaning::plain_reduction;
use super::pad::{Margin, pad};
use super::probe::seems_associative;
use super::reduce::Reduced;
use super::shapes::{all_of, dims_of, other_axes, pick, scalars_of};
use super::stated::steps_attribute;
use crate::lower::builder::{Builder, Span, inverse_permutation};
use crate::lower::compose::convolution::{Sliding, pool};
use crate::lower::walk::Call;

/// The most elements in a window that is lowered one element at a time.
const MOST_TAPS: usize = 256;

/// How a window covers one axis.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub margin: Margin,
}

impl Window {
    /// The windows of `sizes`, from the attributes for strides, window dilations and input dilations and `padding`.
    pub fn read(c: &Call<'_>, sizes: &[usize], names: [&str; 3], padding: Option<Vec<[i64; 2]>>) -> Result<Vec<Self>> {
        let steps = all_of(names, |name| steps_attribute(c, name, sizes.len()))?;
        let padding = padding.unwrap_or_else(|| vec![[0, 0]; sizes.len()]);
        require!(padding.len() == sizes.len(), "its padding must have {} pairs", sizes.len());
        require!(sizes.iter().all(|size| (1..1 << 31).contains(size)), "the window {sizes:?} is out of range");
        all_of(0..sizes.len(), |axis| {
            let margin = Margin::new(padding[axis][0], padding[axis][1], steps[2][axis] as i64 - 1)?;
            Ok(Self { size: sizes[axis], stride: steps[0][axis], dilation: steps[1][axis], margin })
        })
    }

    pub fn span(self) -> usize {
        window_span(self.size, self.dilation)
    }

    fn is_trivial(self) -> bool {
        self.size == 1 && self.stride == 1 && self.margin == Margin::NONE
    }

    /// The elements of the padded axis that are number `tap` of some window.
    pub fn tap(self, tap: usize) -> Span {
        trimmed(tap * self.dilation, (self.size - 1 - tap) * self.dilation, self.stride)
    }

    /// The number of windows over an axis of `size`.
    pub fn count(self, size: usize) -> usize {
        self.margin.padded_size(size).checked_sub(self.span()).map_or(0, |slack| slack / self.stride + 1)
    }

    /// Whether each window ends at its own element, as in a running total, and whether that runs backwards.
    fn runs(self, size: Dim) -> Option<bool> {
        let reach = self.size as i64 - 1;
        let is_whole = self.stride == 1 && self.dilation == 1 && size == Dim::Fixed(self.size) && reach > 0;
        let is_padded = |low, high| self.margin == Margin { low, high, interior: 0 };
        [false, true].into_iter().find(|&back| is_whole && if back { is_padded(0, reach) } else { is_padded(reach, 0) })
    }
}

fn trimmed(front: usize, back: usize, step: usize) -> Span {
    Span { start: Some(front as i64), end: (back > 0).then_some(-(back as i64)), step: step as i64 }
}

/// For each element of a window in row-major order, the slice that takes it from all windows.
pub(super) fn taps(windows: &[Window]) -> Result<Vec<Vec<Span>>> {
    let count = windows.iter().fold(1usize, |count, window| count.saturating_mul(window.size));
    if count > MOST_TAPS {
        return Err(unsupported!("its window of {count} elements must be unrolled, and the limit is {MOST_TAPS}"));
    }
    let extend = |taps: Vec<Vec<Span>>, window: &Window| {
        taps.iter()
            .flat_map(|spans| (0..window.size).map(move |tap| [&spans[..], &[window.tap(tap)]].concat()))
            .collect()
    };
    Ok(windows.iter().fold(vec![Vec::new()], extend))
}

pub(super) fn margins(windows: &[Window]) -> Vec<Margin> {
    windows.iter().map(|window| window.margin).collect()
}

fn windows_of(c: &Call<'_>, x: ValueId) -> Result<Vec<Window>> {
    let sizes: Vec<usize> = c.get_or("window_dimensions", Vec::new())?;
    require!(sizes.len() == c.rank(x), "the window {sizes:?} does not fit {}", c.ty(x));
    Window::read(c, &sizes, ["window_strides", "window_dilations", "base_dilations"], c.optional("padding")?)
}

pub(super) fn reduce_window(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let windows = windows_of(c, c.input(0)?)?;
    Reduced::each_part(c, &c.inputs()?, |part| reduce_part(c, part, &windows))
}

/// A running sum along an open axis, where `sizes` and `padding` are the window's as run-time values.
pub(super) fn open_running_sum(
    c: &Call<'_>,
    operands: &[ValueId],
    sizes: ValueId,
    padding: ValueId,
) -> Result<Vec<ValueId>> {
    let refusal = || unsupported!("its window depends on an open size, and is no running sum; pass --input-shape");
    let (sizes, padding) = (dims_of(c, sizes)?, scalars_of(c, c.op(Op::Reshape, &[padding, c.ints(&[-1])?])?)?);
    let axis = sizes.iter().position(|size| size.is_open()).ok_or_else(refusal)?;
    let is_one_less = |amount: ValueId| {
        let operand = |index: usize| c.producer(amount).and_then(|producer| producer.inputs.get(index).copied());
        let is_size = |value: ValueId| c.elements(value) == Some(vec![sizes[axis].into()]);
        let is_pair = |size, number, by: f64| {
            operand(size).is_some_and(is_size) && operand(number).and_then(|n| c.splat(n)) == Some(by)
        };
        match c.producer(amount).map(|producer| producer.op) {
            Some(Op::Binary(xconv_ir::op::Binary::Add, _)) => is_pair(0, 1, -1.0) || is_pair(1, 0, -1.0),
            Some(Op::Binary(xconv_ir::op::Binary::Sub, _)) => is_pair(0, 1, 1.0),
            _ => false,
        }
    };
    let padded: Vec<usize> = (0..padding.len()).filter(|&side| c.splat(padding[side]) != Some(0.0)).collect();
    Reduced::each_part(c, operands, |part| {
        let x = part.inputs[0];
        let is_whole = sizes.len() == c.rank(x) && Dim::product(&sizes) == c.shape(x)[axis];
        let is_sum = plain_reduction(&part.body) == Some(Reduction::Sum) && part.has_neutral_init(c, Reduction::Sum);
        match padded[..] {
            [side] if is_whole && is_sum && side / 2 == axis && is_one_less(padding[side]) => {
                Ok(vec![c.op(Op::Cumsum { axis, exclusive: false, reverse: side % 2 == 1 }, &[x])?])
            }
            _ => Err(refusal()),
        }
    })
}

fn reduce_part(c: &Call<'_>, part: &Reduced, windows: &[Window]) -> Result<Vec<ValueId>> {
    let (x, kind) = (part.inputs[0], plain_reduction(&part.body));
    let shape = c.shape(x);
    let counts: Vec<_> =
        shape.iter().zip(windows).map(|(size, window)| size.fixed().map(|n| window.count(n))).collect();
    if let Some(counts) = counts.into_iter().collect::<Option<Vec<_>>>().filter(|counts| counts.contains(&0)) {
        return part.spread_starts(c, &counts.into_iter().map(Dim::Fixed).collect::<Vec<_>>());
    }
    let axes: Vec<usize> = (0..shape.len()).filter(|&axis| !windows[axis].is_trivial()).collect();
    let running = if let [axis] = axes[..] { windows[axis].runs(shape[axis]) } else { None };
    let is_plain_sum = kind == Some(Reduction::Sum) && part.has_neutral_init(c, Reduction::Sum);
    if let (Some(reverse), true) = (running, is_plain_sum) {
        return Ok(vec![c.op(Op::Cumsum { axis: axes[0], exclusive: false, reverse }, &[x])?]);
    }
    let is_pool = c.dtype(x) == DType::F32
        && (1..=3).contains(&axes.len())
        && running.is_none()
        && windows.iter().all(|window| window.dilation == 1 && window.stride < 1 << 16);
    let reduced = match kind {
        Some(kind @ (Reduction::Max | Reduction::Min | Reduction::Sum)) if is_pool => {
            let only_adds_edges = windows.iter().all(|window| window.margin.added().is_some());
            if only_adds_edges && (kind != Reduction::Sum || is_plain_sum) {
                vec![pooled(c, kind, x, windows, &axes)?]
            } else {
                let bare: Vec<Window> =
                    windows.iter().map(|&window| Window { margin: Margin::NONE, ..window }).collect();
                vec![pooled(c, kind, pad(c, x, part.init_values[0], &margins(windows))?, &bare, &axes)?]
            }
        }
        _ => {
            let padded =
                all_of(part.inputs.iter().zip(&part.init_values), |(&x, &init)| pad(c, x, init, &margins(windows)))?;
            if kind.is_none() && !seems_associative(&part.body) {
                return taps(windows)?.iter().try_fold(part.init_values.clone(), |results, spans| {
                    part.body.combine(c, &results, &all_of(&padded, |&x| c.slice(x, spans))?)
                });
            }
            // The last axis goes first, so that a window's elements stay in row-major order.
            axes.iter().rev().try_fold(padded, |rows, &axis| by_doubling(c, &part.body, &rows, axis, windows[axis]))?
        }
    };
    part.with_init_values(c, kind, &reduced)
}

/// Reduces windows along one axis by joining those of half the size.
fn by_doubling(b: &Builder, body: &Body, rows: &[ValueId], axis: usize, window: Window) -> Result<Vec<ValueId>> {
    let Window { size, stride, dilation, .. } = window;
    let cut = |rows: &[ValueId], front: usize, back: usize| {
        all_of(rows, |&x| b.slice_axis(x, axis, trimmed(front * dilation, back * dilation, stride)))
    };
    if size == 1 {
        return cut(rows, 0, 0);
    }
    let second = if size % 2 == 0 { size / 2 } else { 1 };
    let first = by_doubling(b, body, rows, axis, Window { size: size - second, stride: 1, ..window })?;
    body.combine(b, &cut(&first, 0, second)?, &cut(if size % 2 == 0 { &first } else { rows }, size - second, 0)?)
}

/// Pools along `axes`, in the layout that needs the least moving. The margins only add to the edges.
fn pooled(b: &Builder, kind: Reduction, x: ValueId, windows: &[Window], axes: &[usize]) -> Result<ValueId> {
    if kind == Reduction::Min {
        return b.op(Unary::Neg, &[pooled(b, Reduction::Max, b.op(Unary::Neg, &[x])?, windows, axes)?]);
    }
    let (shape, others) = (b.shape(x), other_axes(b.rank(x), axes));
    let rank = shape.len();
    let channels = [rank - 1, 1].into_iter().find(|axis| others.contains(axis));
    if let Some(channels) = channels.filter(|_| others.contains(&0) && (3..=5).contains(&rank)) {
        let order = [&other_axes(rank, &[channels])[..], &[channels]].concat();
        let result = pooled_image(b, kind, b.transpose(x, &order)?, &pick(windows, &order[1..rank - 1]))?;
        return b.transpose(result, &inverse_permutation(&order));
    }
    let (before, after) = others.split_at(axes[0]);
    let order = [before, axes, after].concat();
    let (outer, inner) = (pick(&shape, before), pick(&shape, after));
    let image = [vec![b.product(&outer)?], pick(&shape, axes), vec![b.product(&inner)?]].concat();
    let result = pooled_image(b, kind, b.reshape(b.transpose(x, &order)?, &image)?, &pick(windows, axes))?;
    let result = b.reshape(result, &[&outer, &b.shape(result)[1..=axes.len()], &inner].concat())?;
    b.transpose(result, &inverse_permutation(&order))
}

/// The maximum or the sum of each window of `x [batch, spatial…, channels]`.
fn pooled_image(b: &Builder, kind: Reduction, x: ValueId, windows: &[Window]) -> Result<ValueId> {
    let sizes: Vec<usize> = windows.iter().map(|window| window.size).collect();
    let amounts: Vec<[usize; 2]> = windows.iter().filter_map(|window| window.margin.added()).collect();
    let sliding = |padding| Sliding {
        strides: windows.iter().map(|window| window.stride).collect(),
        dilations: vec![1; windows.len()],
        padding,
    };
    if kind == Reduction::Max {
        return pool(b, x, PoolKind::Max, &sizes, &sliding(Some(amounts)));
    }
    let lengths: Option<Vec<usize>> = b.shape(x)[1..=windows.len()].iter().map(|size| size.fixed()).collect();
    let is_same = |lengths: &Vec<usize>| {
        let same = lengths.iter().zip(windows).map(|(&n, window)| Padding::Same.amounts(n, window.size, window.stride));
        same.eq(amounts.iter().copied())
    };
    let Some(lengths) = lengths.filter(is_same).filter(|_| amounts.as_flattened().iter().any(|&amount| amount > 0))
    else {
        let padded = b.pad(x, &[&[[0, 0]], &amounts[..], &[[0, 0]]].concat(), None)?;
        let mean = pool(b, padded, PoolKind::Average, &sizes, &sliding(Some(vec![[0, 0]; windows.len()])))?;
        return b.mul(mean, sizes.iter().map(|&size| size as f64).product::<f64>());
    };
    // TFLite's average leaves the padding out, so each is multiplied by the number of elements that it had.
    let counts = (0..windows.len()).try_fold(b.scalar(DType::F32, 1.0), |counts, axis| {
        let (Window { size, stride, .. }, length, before) = (windows[axis], lengths[axis], amounts[axis][0]);
        let inside =
            |at: usize| ((at * stride + size - before).min(length) - (at * stride).saturating_sub(before)) as f32;
        let row = b.constant(xconv_ir::Tensor::vector((0..windows[axis].count(length)).map(inside).collect()));
        b.mul(counts, super::shapes::along(b, row, axis + 1, windows.len() + 2)?)
    })?;
    b.mul(pool(b, x, PoolKind::Average, &sizes, &sliding(None))?, b.materialized(counts))
}

/// Sends each element of the source to the place in its window that the first region selects.
pub(super) fn select_and_scatter(c: &Call<'_>) -> Result<ValueId> {
    let [x, source, start] = c.operands()?;
    let (windows, dtype) = (windows_of(c, x)?, c.dtype(source));
    let (keeps, scatter) = (Body::comparator(c, 0, &[c.dtype(x)])?, Body::reducer(c, 1, &[dtype])?);
    let kind = plain_reduction(&scatter).filter(|kind| matches!(kind, Reduction::Sum | Reduction::Any));
    let kind = kind.ok_or_else(|| unsupported!("its scatter region must be a sum"))?;
    let shape = c.ty(x).fixed_shape().ok_or_else(|| unsupported!("its operand must have a fixed shape"))?;
    let (taps, margins) = (taps(&windows)?, margins(&windows));
    let padded = pad(c, x, c.scalar(c.dtype(x), 0.0), &margins)?;
    let inside = pad(c, c.filled(DType::Bool, &c.shape(x), 1.0)?, c.scalar(DType::Bool, 0.0), &margins)?;

    let (mut best, mut chosen) = (c.slice(padded, &taps[0])?, c.select(c.slice(inside, &taps[0])?, c.int(0)?, -1.0)?);
    for (tap, spans) in taps.iter().enumerate().skip(1) {
        let next = c.slice(padded, spans)?;
        let stays = c.and(keeps.combine(c, &[best], &[next])?[0], c.binary(Comparison::GreaterEqual, chosen, 0.0)?)?;
        let stays = c.or(stays, c.op(Unary::LogicalNot, &[c.slice(inside, spans)?])?)?;
        (best, chosen) = (c.select(stays, best, next)?, c.select(stays, chosen, tap as f64)?);
    }
    let mut total = start;
    for (tap, spans) in taps.iter().enumerate() {
        let home = all_of(0..shape.len(), |axis| {
            let window = windows[axis];
            let low = spans[axis].start.unwrap_or(0) - window.margin.low;
            let covered = window_span(window.count(shape[axis]), window.stride) as i64;
            Margin::new(low, shape[axis] as i64 - low - covered, window.stride as i64 - 1)
        })?;
        let share = c.select(c.binary(Comparison::Equal, chosen, tap as f64)?, source, 0.0)?;
        let share = pad(c, share, c.scalar(dtype, 0.0), &home)?;
        total = if kind == Reduction::Any { c.or(total, share)? } else { c.add(total, share)? };
    }
    Ok(total)
}
