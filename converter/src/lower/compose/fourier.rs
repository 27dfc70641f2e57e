//! Fourier transforms. TFLite has only the forward one of real signals whose length is a power of two. Long transforms
//! are brought into that form, and short ones are products with a matrix of sines and cosines.

use std::f64::consts::{PI, TAU};

use xconv_ir::{Op, Result, Tensor, ValueId, invalid, require, unsupported};

use super::complex::{join, parts};
use super::contraction::{Factor, dot_general};
use crate::lower::builder::{Builder, Span};

/// Up to these lengths, a matrix is small and takes fewer operators. Bluestein's way needs far more arithmetic.
const SHORT_POWER_OF_TWO: usize = 32;
const SHORT_OTHERWISE: usize = 512;
/// The longest transform that is worth a matrix, which then takes 64 MiB.
const LONGEST_BY_MATRIX: usize = 4096;
/// The longest that is worth the tables of Bluestein's way, which then take 24 MiB.
const LONGEST_BY_CHIRP: usize = 1 << 20;

/// The real and the imaginary part.
type Parts = [ValueId; 2];

#[derive(Clone, Copy)]
pub struct Fourier<'a> {
    pub builder: &'a Builder,
    /// Whether `RFFT2D` may stand in for a matrix.
    pub has_kernel: bool,
}

impl Fourier<'_> {
    /// The first `length / 2 + 1` bins of the real signal along the last axis, which is cut or padded to `length`.
    pub fn real(self, x: ValueId, length: usize) -> Result<ValueId> {
        let b = self.builder;
        let (axis, samples) = last_axis(b, x)?;
        if length.is_power_of_two() && (self.has_kernel || length > LONGEST_BY_MATRIX) {
            let spectrum = b.op(Op::Rfft2D, &[b.expand_dims(x, &[axis])?, b.ints(&[1, length])?])?;
            return b.squeeze(spectrum, &[axis]);
        }
        let bins = length / 2 + 1;
        if self.is_long(length) {
            let signal = [resized(b, x, length)?, b.scalar(b.dtype(x), 0.0)];
            let [real, imaginary] = self.by_chirp(signal, length, false)?;
            return join(b, resized(b, real, bins)?, resized(b, imaginary, bins)?);
        }
        let x = resized(b, x, samples.min(length))?;
        let real = waves(b, x, length, bins, |_, angle| angle.cos())?;
        join(b, real, waves(b, x, length, bins, |_, angle| -angle.sin())?)
    }

    /// The real signal of `length` whose first bins lie along the last axis.
    pub fn inverse_real(self, z: ValueId, length: usize) -> Result<ValueId> {
        let b = self.builder;
        let (_, given) = last_axis(b, z)?;
        let bins = length / 2 + 1;
        let [real, imaginary] = parts(b, z)?;
        if self.is_long(length) {
            return self.by_hartley([resized(b, real, bins)?, resized(b, imaginary, bins)?], length);
        }
        let used = |part| resized(b, part, given.min(bins));
        // Every bin but the constant and the fastest one stands for its mirror image too.
        let weight = |bin: usize| if bin == 0 || 2 * bin == length { 1.0 } else { 2.0 } / length as f64;
        let even = waves(b, used(real)?, length, length, |bin, angle| weight(bin) * angle.cos())?;
        b.sub(even, waves(b, used(imaginary)?, length, length, |bin, angle| weight(bin) * angle.sin())?)
    }

    /// The complex transform along `axis`, or its inverse.
    pub fn complex(self, z: ValueId, axis: usize, inverse: bool) -> Result<ValueId> {
        let b = self.builder;
        let (last, _) = last_axis(b, z)?;
        let [real, imaginary] = parts(b, z)?.map(|part| b.move_axis(part, axis, last));
        let signal = [real?, imaginary?];
        let (_, length) = last_axis(b, signal[0])?;
        let turned = match (self.is_long(length), length.is_power_of_two()) {
            (false, _) => by_matrix(b, signal, length, inverse)?,
            (true, true) => self.by_real_transforms(signal, length, inverse)?,
            (true, false) => self.by_chirp(signal, length, inverse)?,
        };
        join(b, b.move_axis(turned[0], last, axis)?, b.move_axis(turned[1], last, axis)?)
    }

    fn is_long(self, length: usize) -> bool {
        self.has_kernel && length > if length.is_power_of_two() { SHORT_POWER_OF_TWO } else { SHORT_OTHERWISE }
    }

    /// The real less the imaginary part of a whole spectrum is Hartley's transform, which is real and its own inverse.
    fn by_hartley(self, [real, imaginary]: Parts, length: usize) -> Result<ValueId> {
        let b = self.builder;
        let axis = b.rank(real) - 1;
        // The constant bin and the fastest one have no imaginary part, whatever the operand says.
        let paired = Span::range(1, length.div_ceil(2));
        let mut margins = vec![[0, 0]; axis + 1];
        margins[axis] = [1, usize::from(length.is_multiple_of(2))];
        let imaginary = b.pad(b.slice_axis(imaginary, axis, paired)?, &margins, None)?;

        let hartley = |[real, imaginary]: Parts| mirrored(b, b.sub(real, imaginary)?, b.add(real, imaginary)?, length);
        let spectrum = self.real(hartley([real, imaginary])?, length)?;
        b.mul(hartley(parts(b, spectrum)?)?, 1.0 / length as f64)
    }

    /// The transform is linear, so each part takes a real one. The inverse has the same bins in the other order.
    fn by_real_transforms(self, [real, imaginary]: Parts, length: usize, inverse: bool) -> Result<Parts> {
        let b = self.builder;
        let [p, q] = parts(b, self.real(real, length)?)?;
        let [r, s] = parts(b, self.real(imaginary, length)?)?;
        let rising = [b.sub(p, s)?, b.add(r, q)?];
        let falling = [b.add(p, s)?, b.sub(r, q)?];
        let whole = |part: usize| match inverse {
            false => mirrored(b, rising[part], falling[part], length),
            true => b.mul(mirrored(b, falling[part], rising[part], length)?, 1.0 / length as f64),
        };
        Ok([whole(0)?, whole(1)?])
    }

    /// Bluestein's way: between two products with a chirp, any transform is a convolution, whose length is free.
    fn by_chirp(self, signal: Parts, length: usize, inverse: bool) -> Result<Parts> {
        let b = self.builder;
        if length > LONGEST_BY_CHIRP {
            return Err(unsupported!(
                "a transform of length {length}, which is no power of two; the limit is {LONGEST_BY_CHIRP}"
            ));
        }
        let padded = (2 * length - 1).next_power_of_two();
        let (scale, turn) = direction(length, inverse);
        let angle = |n: usize| turn * PI * (n as u64 * n as u64 % (2 * length as u64)) as f64 / length as f64;
        let table = |count: usize, entry: &dyn Fn(usize) -> (f64, f64)| {
            let (real, imaginary) = (0..count).map(entry).map(|(sine, cosine)| (cosine as f32, sine as f32)).unzip();
            [real, imaginary].map(|part: Vec<f32>| b.constant(Tensor::vector(part)))
        };
        let chirp = table(length, &|n| angle(n).sin_cos());
        let filter = table(padded, &|n| (-angle(n.min(padded - n))).sin_cos());
        let [real, imaginary] = self.by_real_transforms(filter, padded, false)?.map(|part| b.mul(part, scale));
        let response = [b.materialized(real?), b.materialized(imaginary?)];

        let spectrum = self.by_real_transforms(product(b, signal, chirp)?, padded, false)?;
        let [real, imaginary] = self.by_real_transforms(product(b, spectrum, response)?, padded, true)?;
        product(b, [resized(b, real, length)?, resized(b, imaginary, length)?], chirp)
    }
}

/// The factor of the sums, and the sign of the angles.
fn direction(length: usize, inverse: bool) -> (f64, f64) {
    if inverse { (1.0 / length as f64, 1.0) } else { (1.0, -1.0) }
}

fn product(b: &Builder, [p, q]: Parts, [r, s]: Parts) -> Result<Parts> {
    Ok([b.sub(b.mul(p, r)?, b.mul(q, s)?)?, b.add(b.mul(p, s)?, b.mul(q, r)?)?])
}

/// All `length` bins, from the first `length / 2 + 1` and from what their mirror images hold.
fn mirrored(b: &Builder, first: ValueId, images: ValueId, length: usize) -> Result<ValueId> {
    let axis = b.rank(first) - 1;
    let paired = b.slice_axis(images, axis, Span::range(1, length.div_ceil(2)))?;
    b.concat(&[first, b.op(Op::Reverse { axis }, &[paired])?], axis)
}

/// `x`, cut or padded with zeros along its last axis.
fn resized(b: &Builder, x: ValueId, length: usize) -> Result<ValueId> {
    let (axis, size) = last_axis(b, x)?;
    let mut amounts = vec![[0, 0]; axis + 1];
    amounts[axis][1] = length.saturating_sub(size);
    b.slice_axis(b.pad(x, &amounts, None)?, axis, Span::range(0, length))
}

fn by_matrix(b: &Builder, [real, imaginary]: Parts, length: usize, inverse: bool) -> Result<Parts> {
    let (scale, turn) = direction(length, inverse);
    let cosines = |part| waves(b, part, length, length, |_, angle| scale * angle.cos());
    let sines = |part| waves(b, part, length, length, |_, angle| scale * turn * angle.sin());
    Ok([b.sub(cosines(real)?, sines(imaginary)?)?, b.add(sines(real)?, cosines(imaginary)?)?])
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
