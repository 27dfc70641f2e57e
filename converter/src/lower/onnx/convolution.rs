//! Convolutions, and the attributes of a window that they share with the pools.

use xconv_ir::op::Padding;
use xconv_ir::shape::window_span;
use xconv_ir::{Dim, Result, ValueId, invalid, require, unsupported};

use super::elementwise::swish;
use super::operands::{along_last, biased, unknown_choice};
use crate::lower::builder::Span;
use crate::lower::compose::convolution::{Sliding, convolution, transposed_convolution};
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("Conv", Rule::One(|c| convolve(c, c.input(0)?, c.input(1)?, c.given(2)?))),
    ("ConvTranspose", Rule::One(spread)),
    ("CausalConvWithState", Rule::Many(causal)),
];

/// An attribute of `count` entries, which are `default` if it is missing.
pub(super) fn per_axis(c: &Call<'_>, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
    let entries = c.optional::<Vec<usize>>(name)?.filter(|entries| !entries.is_empty());
    let entries = entries.unwrap_or_else(|| vec![default; count]);
    let is_valid = entries.len() == count && entries.iter().all(|entry| (default..1 << 24).contains(entry));
    require!(is_valid, "its {name} cannot be {entries:?}");
    Ok(entries)
}

fn stated_padding(c: &Call<'_>, count: usize) -> Result<Vec<[usize; 2]>> {
    let pads = per_axis(c, "pads", 2 * count, 0)?;
    Ok((0..count).map(|axis| [pads[axis], pads[count + axis]]).collect())
}

/// How a window of `taps` moves over axes of `sizes`. Its padding is left unstated only if an open size decides it.
pub(super) fn sliding(c: &Call<'_>, sizes: &[Dim], taps: &[usize]) -> Result<Sliding> {
    require!(sizes.len() == taps.len(), "a window of {} axes cannot move over {}", taps.len(), sizes.len());
    let strides = per_axis(c, "strides", taps.len(), 1)?;
    let dilations = per_axis(c, "dilations", taps.len(), 1)?;
    let stated = stated_padding(c, taps.len())?;
    let same = |axis: usize| {
        let size = sizes[axis].fixed().or((strides[axis] == 1).then_some(1))?;
        Some(Padding::Same.amounts(size, window_span(taps[axis], dilations[axis]), strides[axis]))
    };
    let same: Option<Vec<[usize; 2]>> = (0..taps.len()).map(same).collect();
    let padding = match c.get_or("auto_pad", "NOTSET")? {
        "NOTSET" | "" => Some(stated),
        "VALID" => Some(vec![[0, 0]; taps.len()]),
        "SAME_UPPER" => same,
        "SAME_LOWER" => {
            let same = same.ok_or_else(|| unsupported!("SAME_LOWER needs fixed sizes: pass --input-shape"))?;
            Some(same.into_iter().map(|[before, after]| [after, before]).collect())
        }
        other => return Err(unknown_choice("auto_pad", other)),
    };
    Ok(Sliding { strides, dilations, padding })
}

/// The filter `[a, b, taps…]` as `[taps…, b, a]`, and its taps.
fn turned_filter(c: &Call<'_>, filter: ValueId) -> Result<(ValueId, Vec<usize>)> {
    let spatial = 2..2 + c.spatial_rank(filter)?;
    let taps = spatial.clone().map(|axis| c.fixed_size(filter, axis)).collect::<Result<Vec<_>>>()?;
    let stated = c.get_or("kernel_shape", taps.clone())?;
    require!(stated == taps, "its kernel_shape {stated:?} is not that of {}", c.ty(filter));
    Ok((c.transpose(filter, &spatial.chain([1, 0]).collect::<Vec<_>>())?, taps))
}

/// `x`, with the number of channels that a filter expects even if its own is open.
fn with_channels(c: &Call<'_>, x: ValueId, channels: usize) -> Result<ValueId> {
    c.spatial_rank(x)?;
    let mut shape = c.shape(x);
    require!(shape[1].may_equal(channels.into()), "its filter takes {channels} channels, not {}", c.ty(x));
    shape[1] = channels.into();
    if c.shape(x) == shape { Ok(x) } else { c.reshape(x, &shape) }
}

pub(super) fn convolve(c: &Call<'_>, x: ValueId, filter: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let x = with_channels(c, x, c.fixed_size(filter, 1)?.saturating_mul(c.get_or("group", 1)?))?;
    let (filter, taps) = turned_filter(c, filter)?;
    let sliding = sliding(c, &c.shape(x)[2..], &taps)?;
    along_last(c, x, 1, |x| biased(c, convolution(c, x, filter, &sliding)?, bias))
}

fn spread(c: &Call<'_>) -> Result<ValueId> {
    let x = with_channels(c, c.input(0)?, c.fixed_size(c.input(1)?, 0)?)?;
    let (filter, taps) = turned_filter(c, c.input(1)?)?;
    let count = taps.len();
    require!(c.spatial_rank(x)? == count, "its filter does not fit {}", c.ty(x));
    let strides = per_axis(c, "strides", count, 1)?;
    let dilations = per_axis(c, "dilations", count, 1)?;
    let extras = per_axis(c, "output_padding", count, 0)?;
    let mut crops = stated_padding(c, count)?;
    let mode = c.get_or("auto_pad", "NOTSET")?;
    let stated_sizes = c.optional::<Vec<usize>>("output_shape")?.filter(|sizes| !sizes.is_empty());
    let stated_sizes = stated_sizes.as_ref().map(|sizes| &sizes[sizes.len().saturating_sub(count)..]);
    require!(stated_sizes.is_none_or(|sizes| sizes.len() == count), "its output_shape has too few sizes");

    let mut sizes = Vec::new();
    for axis in 0..count {
        // Each size here is told by how far it exceeds the input's size times the stride.
        let stretched = c.shape(x)[axis + 2].times(strides[axis].into());
        let reached = window_span(taps[axis], dilations[axis]) as i64 - strides[axis] as i64;
        let uncropped = reached + extras[axis] as i64;
        let wanted = match (stated_sizes, mode) {
            (Some(stated), _) => {
                let stretched = stretched.fixed().ok_or_else(|| invalid!("its output_shape needs --input-shape"))?;
                Some((stated[axis] as i64).saturating_sub_unsigned(stretched as u64))
            }
            (None, "SAME_UPPER" | "SAME_LOWER") => Some(0),
            (None, "VALID") => Some(uncropped),
            (None, "NOTSET" | "") => None,
            _ => return Err(unknown_choice("auto_pad", mode)),
        };
        if let Some(wanted) = wanted {
            let total = uncropped.saturating_sub(wanted).clamp(0, i32::MAX.into()) as usize;
            let before = if mode == "SAME_UPPER" { total / 2 } else { total - total / 2 };
            crops[axis] = [before, total - before];
        }
        let cropped = (crops[axis][0] + crops[axis][1]) as i64;
        let excess = wanted.unwrap_or(uncropped - cropped);
        if excess.saturating_add(cropped) - reached >= strides[axis] as i64 {
            return Err(unsupported!("its output reaches a whole stride past its last window"));
        }
        sizes.push(if excess == 0 { stretched } else { c.dim_of(c.add(c.size(stretched)?, excess as f64)?)? });
    }
    let sliding = Sliding { strides, dilations, padding: Some(crops) };
    let groups = c.get_or("group", 1)?;
    along_last(c, x, 1, |x| biased(c, transposed_convolution(c, x, filter, &sizes, groups, &sliding)?, c.given(2)?))
}

/// A depthwise convolution over the past steps and the new ones, and the steps that the next call will need.
fn causal(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let filter = c.input(1)?;
    let x = with_channels(c, c.input(0)?, c.fixed_size(filter, 0)?)?;
    let [batch, channels, _] = c.dims_of(x)?;
    require!(c.dims_of::<3>(filter)?[1] == 1.into(), "{} is no depthwise filter", c.ty(filter));
    let dilation: usize = c.get_or("dilation", 1)?;
    let history = window_span(c.fixed_size(filter, 2)?, dilation) - 1;
    let past = c.given(3)?.map_or_else(|| c.filled(c.dtype(x), &[batch, channels, history.into()], 0.0), Ok)?;
    let steps = c.concat(&[past, x], 2)?;

    let sliding = Sliding { strides: vec![1], dilations: vec![dilation], padding: Some(vec![[0, 0]]) };
    let (filter, _) = turned_filter(c, filter)?;
    let sums = along_last(c, steps, 1, |x| biased(c, convolution(c, x, filter, &sliding)?, c.given(2)?))?;
    let result = match c.get_or("activation", "none")? {
        "none" => sums,
        "silu" | "swish" => swish(c, sums, 1.0)?,
        other => return Err(unknown_choice("activation", other)),
    };
    let recent = if history == 0 { Span::range(0, 0) } else { Span { start: Some(-(history as i64)), ..Span::ALL } };
    Ok(vec![result, c.slice_axis(steps, 2, recent)?])
}
