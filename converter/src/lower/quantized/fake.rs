//! The operators that simulate quantization in float.

use std::iter::zip;

use xconv_ir::op::Grid;
use xconv_ir::{Quantization, Result, ValueId, require, unsupported};

use super::grid::on_grid;
use crate::lower::walk::{Call, resolve_axis};

/// The signed levels of `bits`, without the lowest if the range is narrow.
fn levels(c: &Call<'_>, bits: i64) -> Result<[i32; 2]> {
    require!((2..=16).contains(&bits), "num_bits is {bits}, and TFLite stores 2 to 16");
    Ok([-(1 << (bits - 1)) + i32::from(c.flag("narrow_range")?), (1 << (bits - 1)) - 1])
}

fn ends(c: &Call<'_>) -> Result<Vec<(f32, f32)>> {
    let [low, high] = [1, 2].map(|place| Ok::<_, xconv_ir::Error>(c.known(c.input(place)?, "range")?.to_f64s()));
    let (low, high) = (low?, high?);
    require!(low.len() == high.len(), "it has {} minima for {} maxima", low.len(), high.len());
    Ok(zip(low, high).map(|(low, high)| (low as f32, high as f32)).collect())
}

pub(super) fn with_attributes(c: &Call<'_>) -> Result<ValueId> {
    nudged(c, &[(c.get_or("min", -6.0)?, c.get_or("max", 6.0)?)])
}

pub(super) fn with_operands(c: &Call<'_>) -> Result<ValueId> {
    nudged(c, &ends(c)?)
}

/// Each range is moved until zero is one of its levels.
fn nudged(c: &Call<'_>, ranges: &[(f32, f32)]) -> Result<ValueId> {
    let (x, [lowest, highest]) = (c.input(0)?, levels(c, c.get_or("num_bits", 8)?)?);
    if ranges.iter().all(|&range| range == (0.0, 0.0)) {
        // An untrained range lets nothing through.
        return c.mul(x, 0.0);
    }
    let mut quantization =
        Quantization { scales: Vec::new(), zero_points: Vec::new(), axis: c.rank(x).saturating_sub(1) };
    for &(low, high) in ranges {
        require!(low <= high, "its range, {low} to {high}, is empty");
        let scale = ((high - low) / (highest - lowest) as f32).max(f32::MIN_POSITIVE);
        let first = f32::from(c.flag("narrow_range")?);
        let steps = if low == high { ((highest - lowest) / 2) as f32 + first } else { first - low / scale };
        quantization.scales.push(scale);
        quantization
            .zero_points
            .push(i64::from(lowest) + (steps.round() - first).clamp(0.0, (highest - lowest) as f32) as i64);
    }
    on_grid(c, x, Grid { quantization, lowest, highest })
}

/// `QuantizeAndDequantize`, whose zero is always the level 0.
pub(super) fn there_and_back(c: &Call<'_>) -> Result<ValueId> {
    let (x, is_third) = (c.input(0)?, c.name().ends_with('3'));
    // The modes differ only on exact halves, where TFLite has a rule of its own.
    c.ignore(&["round_mode"]);
    let bits = if is_third { c.known_int(c.input(3)?, "num_bits")? } else { c.get_or("num_bits", 8)? };
    let ([mut lowest, mut highest], axis) = (levels(c, bits)?, c.get_or("axis", -1i64)?);
    if !c.get_or("signed_input", true)? {
        (lowest, highest) = (0, (1 << bits) - 1);
    }
    let axis = (axis != -1).then(|| resolve_axis(axis, c.rank(x))).transpose()?;
    let ranges = if c.get_or("range_given", is_third)? { ends(c)? } else { own_ranges(c, x, axis)? };
    let step = |end: f32, level: i32| if end * level as f32 > 0.0 { end / level as f32 } else { 0.0 };
    let scales: Vec<f32> =
        ranges.iter().map(|&(low, high)| step(low, lowest).max(step(high, highest)).max(f32::MIN_POSITIVE)).collect();
    let quantization = Quantization { zero_points: vec![0; scales.len()], scales, axis: axis.unwrap_or(0) };
    on_grid(c, x, Grid { quantization, lowest, highest })
}

/// The extremes of a constant, for each index of `axis`.
fn own_ranges(c: &Call<'_>, x: ValueId, axis: Option<usize>) -> Result<Vec<(f32, f32)>> {
    let tensor =
        c.evaluated(x).ok_or_else(|| unsupported!("without range_given, its range changes from run to run"))?;
    let (count, run) = axis.map_or((1, 1), |axis| (tensor.shape()[axis], tensor.shape()[axis + 1..].iter().product()));
    let mut ranges = vec![(0f32, 0f32); count];
    for (index, value) in tensor.to_f64s().into_iter().enumerate() {
        let (low, high) = &mut ranges[index / run % count];
        (*low, *high) = (low.min(value as f32), high.max(value as f32));
    }
    Ok(ranges)
}
