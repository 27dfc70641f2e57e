//! Complex numbers and Fourier transforms. TFLite has only a real transform of power-of-two lengths, so the others
//! are products with a matrix of sines and cosines.

use std::f64::consts::TAU;

use xconv_ir::op::{Binary, Unary};
use xconv_ir::{DType, Op, Result, Tensor, ValueId, invalid, require, unsupported};

use super::contraction::{Factor, dot_general};
use crate::lower::builder::{Builder, Span};

/// The longest transform that is worth a matrix, which then takes 64 MiB.
const LONGEST_BY_MATRIX: usize = 4096;

/// The complex64 tensor of two float32 tensors.
pub fn join(b: &Builder, real: ValueId, imaginary: ValueId) -> Result<ValueId> {
    let shape = xconv_ir::shape::broadcast(&b.shape(real), &b.shape(imaginary))?;
    let pairs = b.pack(&[b.broadcast_to(real, &shape)?, b.broadcast_to(imaginary, &shape)?], shape.len())?;
    b.op(Op::Bitcast { to: DType::C64 }, &[pairs])
}

/// The real and imaginary parts.
pub fn parts(b: &Builder, z: ValueId) -> Result<[ValueId; 2]> {
    if b.dtype(z) != DType::C64 {
        return Ok([z, b.filled(b.dtype(z), &b.shape(z), 0.0)?]);
    }
    let pairs =
        b.producer(z).filter(|cast| matches!(cast.op, Op::Bitcast { .. })).and_then(|c| b.producer(c.inputs[0]));
    match pairs {
        Some(pack) if pack.op == (Op::Pack { axis: b.rank(z) }) && b.dtype(pack.inputs[0]) == DType::F32 => {
            Ok([pack.inputs[0], pack.inputs[1]])
        }
        _ => Ok([b.op(Unary::Real, &[z])?, b.op(Unary::Imag, &[z])?]),
    }
}

/// A binary operator, on complex numbers or any others.
pub fn binary(b: &Builder, kind: Binary, x: ValueId, y: ValueId) -> Result<ValueId> {
    if b.dtype(x) != DType::C64 {
        return b.binary(kind, x, y);
    }
    let ([p, q], [r, s]) = (parts(b, x)?, parts(b, y)?);
    let times = |r, s| join(b, b.sub(b.mul(p, r)?, b.mul(q, s)?)?, b.add(b.mul(p, s)?, b.mul(q, r)?)?);
    match kind {
        Binary::Add | Binary::Sub => join(b, b.binary(kind, p, r)?, b.binary(kind, q, s)?),
        Binary::Mul => times(r, s),
        Binary::Div => {
            // Dividing twice by the size avoids its square, which overflows sooner.
            let size = b.op(Unary::ComplexAbs, &[y])?;
            let shrunk = |part| b.div(b.div(part, size)?, size);
            times(shrunk(r)?, b.op(Unary::Neg, &[shrunk(s)?])?)
        }
        _ => b.binary(kind, x, y),
    }
}

pub fn negate(b: &Builder, x: ValueId) -> Result<ValueId> {
    if b.dtype(x) != DType::C64 {
        return b.op(Unary::Neg, &[x]);
    }
    let [real, imaginary] = parts(b, x)?;
    join(b, negate(b, real)?, negate(b, imaginary)?)
}

pub fn exp(b: &Builder, x: ValueId) -> Result<ValueId> {
    if b.dtype(x) != DType::C64 {
        return b.op(Unary::Exp, &[x]);
    }
    let [real, angle] = parts(b, x)?;
    let along = |wave: Unary| b.mul(exp(b, real)?, b.op(wave, &[angle])?);
    join(b, along(Unary::Cos)?, along(Unary::Sin)?)
}

pub fn cast(b: &Builder, x: ValueId, to: DType) -> Result<ValueId> {
    match (b.dtype(x), to) {
        (DType::C64, DType::C64) => Ok(x),
        (DType::C64, _) => b.cast(parts(b, x)?[0], to),
        (_, DType::C64) => join(b, b.cast(x, DType::F32)?, b.scalar(DType::F32, 0.0)),
        _ => b.cast(x, to),
    }
}

/// The first `length / 2 + 1` bins of the real signal along the last axis, which is cut or padded to `length`.
pub fn real_transform(b: &Builder, x: ValueId, length: usize) -> Result<ValueId> {
    let (axis, samples) = last_axis(b, x)?;
    if length.is_power_of_two() {
        let spectrum = b.op(Op::Rfft2D, &[b.expand_dims(x, &[axis])?, b.ints(&[1, length])?])?;
        return b.squeeze(spectrum, &[axis]);
    }
    let x = b.slice_axis(x, axis, Span::range(0, samples.min(length)))?;
    let bins = length / 2 + 1;
    join(b, waves(b, x, length, bins, |_, angle| angle.cos())?, waves(b, x, length, bins, |_, angle| -angle.sin())?)
}

/// The real signal of `length` whose first bins lie along the last axis.
pub fn inverse_real_transform(b: &Builder, z: ValueId, length: usize) -> Result<ValueId> {
    let (axis, bins) = last_axis(b, z)?;
    let used = |part| b.slice_axis(part, axis, Span::range(0, bins.min(length / 2 + 1)));
    let [real, imaginary] = parts(b, z)?;
    // Every bin but the constant and the fastest one stands for its mirror image too.
    let weight = |bin: usize| if bin == 0 || 2 * bin == length { 1.0 } else { 2.0 } / length as f64;
    let even = waves(b, used(real)?, length, length, |bin, angle| weight(bin) * angle.cos())?;
    b.sub(even, waves(b, used(imaginary)?, length, length, |bin, angle| weight(bin) * angle.sin())?)
}

/// The complex transform along `axis`, or its inverse.
pub fn transform(b: &Builder, z: ValueId, axis: usize, inverse: bool) -> Result<ValueId> {
    let (last, _) = last_axis(b, z)?;
    let [real, imaginary] = parts(b, z)?.map(|part| b.move_axis(part, axis, last));
    let (real, imaginary) = (real?, imaginary?);
    let (_, length) = last_axis(b, real)?;
    let (scale, turn) = if inverse { (1.0 / length as f64, 1.0) } else { (1.0, -1.0) };
    let cosines = |part| waves(b, part, length, length, |_, angle| scale * angle.cos());
    let sines = |part| waves(b, part, length, length, |_, angle| scale * turn * angle.sin());
    let turned = [b.sub(cosines(real)?, sines(imaginary)?)?, b.add(sines(real)?, cosines(imaginary)?)?];
    join(b, b.move_axis(turned[0], last, axis)?, b.move_axis(turned[1], last, axis)?)
}

fn last_axis(b: &Builder, x: ValueId) -> Result<(usize, usize)> {
    let size = *b.shape(x).last().ok_or_else(|| invalid!("a scalar has no Fourier transform"))?;
    Ok((b.rank(x) - 1, size.fixed().ok_or_else(|| unsupported!("the transformed axis must have a fixed size"))?))
}

/// `count` sums over the last axis, where the sum `k` weighs the element `n` by `wave(n, 2π k n / length)`.
fn waves(b: &Builder, x: ValueId, length: usize, count: usize, wave: impl Fn(usize, f64) -> f64) -> Result<ValueId> {
    require!(length > 0, "a transform of length zero");
    if length > LONGEST_BY_MATRIX {
        return Err(unsupported!("a transform of length {length}; the limit is {LONGEST_BY_MATRIX}"));
    }
    let (axis, inputs) = last_axis(b, x)?;
    let entry = |index| {
        let (k, n) = (index / inputs, index % inputs);
        wave(n, TAU * (k * n % length) as f64 / length as f64) as f32
    };
    let matrix = b.constant(Tensor::new(&[count, inputs], (0..count * inputs).map(entry).collect()));
    dot_general(
        b,
        Factor { value: x, batch: &[], contracted: &[axis] },
        Factor { value: matrix, batch: &[], contracted: &[1] },
    )
}
