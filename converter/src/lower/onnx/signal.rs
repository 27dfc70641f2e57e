//! Fourier transforms and their windows. A last axis holds one real number, or the two parts of a complex one.

use std::f64::consts::TAU;

use xconv_ir::op::Unary;
use xconv_ir::{DType, Result, ValueId, invalid, require};

use super::operands::{along_last, gather, on_axis};
use crate::lower::builder::Span;
use crate::lower::compose::complex::{join, parts};
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("DFT", Rule::One(fourier)),
    ("STFT", Rule::One(short_time_fourier)),
    ("HannWindow", Rule::One(|c| window(c, [0.5, 0.5, 0.0]))),
    ("BlackmanWindow", Rule::One(|c| window(c, [0.42, 0.5, 0.08]))),
    ("HammingWindow", Rule::One(hamming)),
];

/// The real or complex numbers that the last axis spells.
fn numbers(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    let last = resolve_axis(-1, c.rank(x))?;
    match c.fixed_size(x, last)? {
        1 => c.squeeze(x, &[last]),
        2 => join(c, c.index(x, last, 0)?, c.index(x, last, 1)?),
        _ => Err(invalid!("{} holds neither real nor complex numbers", c.ty(x))),
    }
}

fn spelt(c: &Call<'_>, z: ValueId) -> Result<ValueId> {
    if c.dtype(z) == DType::C64 { c.pack(&parts(c, z)?, c.rank(z)) } else { c.expand_dims(z, &[c.rank(z)]) }
}

fn known_length(c: &Call<'_>, index: usize, what: &str) -> Result<Option<usize>> {
    let Some(length) = c.given(index)? else { return Ok(None) };
    let length = c.known_int(length, what)?;
    require!((1..1 << 31).contains(&length), "its {what} cannot be {length}");
    Ok(Some(length as usize))
}

/// Transforms the last axis, once it is cut or padded to `length`.
fn spectrum(c: &Call<'_>, z: ValueId, length: usize, is_one_sided: bool, is_inverse: bool) -> Result<ValueId> {
    let last = c.rank(z) - 1;
    match (is_one_sided, is_inverse) {
        (true, true) => return c.fourier().inverse_real(z, length),
        (true, false) if c.dtype(z) != DType::C64 => return c.fourier().real(z, length),
        (true, false) => return Err(invalid!("a complex signal has no one-sided spectrum")),
        _ => {}
    }
    let mut amounts = vec![[0, 0]; c.rank(z)];
    amounts[last][1] = length.saturating_sub(c.fixed_size(z, last)?);
    let [real, imaginary] =
        parts(c, z)?.map(|part| c.slice_axis(c.pad(part, &amounts, None)?, last, Span::range(0, length)));
    c.fourier().complex(join(c, real?, imaginary?)?, last, is_inverse)
}

fn fourier(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let axis = match c.given(2)? {
        Some(axis) => resolve_axis(c.known_int(axis, "axis")?, c.rank(x))?,
        None => c.axis_or(if c.opset()? < 20 { 1 } else { -2 }, c.rank(x))?,
    };
    let z = numbers(c, x)?;
    let is_one_sided = c.is_set("onesided", false)?;
    let is_inverse = c.is_set("inverse", false)?;
    let size = c.fixed_size(z, axis)?;
    let own_length = if is_one_sided && is_inverse { 2 * size.saturating_sub(1) } else { size };
    let length = known_length(c, 1, "dft_length")?.unwrap_or(own_length);
    spelt(c, along_last(c, z, axis, |z| spectrum(c, z, length, is_one_sided, is_inverse))?)
}

fn short_time_fourier(c: &Call<'_>) -> Result<ValueId> {
    let signal = c.input(0)?;
    // PyTorch's exporter leaves out the last axis of a real signal.
    let signal = if c.rank(signal) == 2 { c.expand_dims(signal, &[2])? } else { signal };
    let [_, samples, _] = c.dims_of(signal)?;
    let step = known_length(c, 1, "frame_step")?.ok_or_else(|| invalid!("its frame_step is missing"))?;
    let window = c.given(2)?;
    let length = match (known_length(c, 3, "frame_length")?, window) {
        (Some(length), _) => length,
        (None, Some(window)) => c.fixed_size(window, 0)?,
        (None, None) => c.fixed_size(signal, 1)?,
    };
    let count = c.div(c.add(c.size(samples)?, step as f64 - length as f64)?, step as f64)?;
    let starts = on_axis(c, c.mul(c.iota(c.dim_of(count)?)?, step as f64)?, 0, 2)?;
    let mut frames = gather(c, signal, 1, c.add(starts, c.iota(length.into())?)?)?;
    if let Some(window) = window {
        frames = c.mul(frames, on_axis(c, window, 2, 4)?)?;
    }
    spelt(c, spectrum(c, numbers(c, frames)?, length, c.is_set("onesided", true)?, false)?)
}

/// `first - second * cos(angle) + third * cos(2 * angle)`, over one turn.
fn window(c: &Call<'_>, [first, second, third]: [f64; 3]) -> Result<ValueId> {
    let size = c.cast(c.reshape(c.input(0)?, &[])?, DType::I32)?;
    let period = c.sub(c.cast(size, DType::F32)?, if c.is_set("periodic", true)? { 0.0 } else { 1.0 })?;
    let angles = c.mul(c.cast(c.iota(c.dim_of(size)?)?, DType::F32)?, c.div(TAU, period)?)?;
    let wave = |turns: f64, height: f64| c.mul(c.op(Unary::Cos, &[c.mul(angles, turns)?])?, height);
    let sum = c.add(c.sub(first, wave(1.0, second)?)?, wave(2.0, third)?)?;
    c.cast(sum, c.numbered_type("output_datatype")?.unwrap_or(DType::F32))
}

fn hamming(c: &Call<'_>) -> Result<ValueId> {
    let [alpha, beta] = if c.opset()? < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
    window(c, [c.get_or("alpha", alpha)?, c.get_or("beta", beta)?, 0.0])
}
