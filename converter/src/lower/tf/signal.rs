//! Complex numbers and Fourier transforms.

use xconv_ir::op::{Binary, Unary};
use xconv_ir::{DType, Result, ValueId, invalid};

use crate::lower::builder::{Builder, Span};
use crate::lower::compose::complex::{join, parts};
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("Complex", Rule::Formula2(join)),
    ("ComplexAbs", Rule::Unary(Unary::ComplexAbs)),
    ("Real", Rule::Formula(|b, z| Ok(parts(b, z)?[0]))),
    ("Imag", Rule::Formula(|b, z| Ok(parts(b, z)?[1]))),
    ("Angle", Rule::Formula(|b, z| parts(b, z).and_then(|[x, y]| b.binary(Binary::Atan2, y, x)))),
    ("Conj", Rule::Formula(conjugate)),
    ("FFT", Rule::One(|c| transformed(c, c.input(0)?, 0..1, false))),
    ("FFT2D", Rule::One(|c| transformed(c, c.input(0)?, 0..2, false))),
    ("FFT3D", Rule::One(|c| transformed(c, c.input(0)?, 0..3, false))),
    ("IFFT", Rule::One(|c| transformed(c, c.input(0)?, 0..1, true))),
    ("IFFT2D", Rule::One(|c| transformed(c, c.input(0)?, 0..2, true))),
    ("IFFT3D", Rule::One(|c| transformed(c, c.input(0)?, 0..3, true))),
    ("RFFT", Rule::One(from_real::<1>)),
    ("RFFT2D", Rule::One(from_real::<2>)),
    ("RFFT3D", Rule::One(from_real::<3>)),
    ("IRFFT", Rule::One(to_real::<1>)),
    ("IRFFT2D", Rule::One(to_real::<2>)),
    ("IRFFT3D", Rule::One(to_real::<3>)),
];

fn conjugate(b: &Builder, z: ValueId) -> Result<ValueId> {
    if b.dtype(z) != DType::C64 {
        return Ok(z);
    }
    let [real, imaginary] = parts(b, z)?;
    join(b, real, b.op(Unary::Neg, &[imaginary])?)
}

fn from_end(c: &Call<'_>, x: ValueId, distance: usize) -> Result<usize> {
    c.rank(x).checked_sub(distance + 1).ok_or_else(|| invalid!("{} has too few axes", c.ty(x)))
}

/// Transforms the axes at these distances from the last.
fn transformed(c: &Call<'_>, z: ValueId, mut axes: std::ops::Range<usize>, inverse: bool) -> Result<ValueId> {
    axes.try_fold(z, |z, distance| c.fourier().complex(z, from_end(c, z, distance)?, inverse))
}

/// Cuts the axes before the last to their lengths. TensorFlow's wrappers have padded those that were too short.
fn cut<const N: usize>(c: &Call<'_>, lengths: [usize; N]) -> Result<ValueId> {
    (1..N).try_fold(c.input(0)?, |x, distance| {
        c.slice_axis(x, from_end(c, x, distance)?, Span::range(0, lengths[N - 1 - distance]))
    })
}

fn from_real<const N: usize>(c: &Call<'_>) -> Result<ValueId> {
    let lengths = c.sizes_input::<N>(1, "length")?;
    let x = cut(c, lengths)?;
    if N == 2 && c.fourier().has_kernel && lengths.iter().all(|length| length.is_power_of_two()) {
        return c.op(xconv_ir::Op::Rfft2D, &[x, c.ints(&lengths)?]);
    }
    transformed(c, c.fourier().real(x, lengths[N - 1])?, 1..N, false)
}

fn to_real<const N: usize>(c: &Call<'_>) -> Result<ValueId> {
    let lengths = c.sizes_input::<N>(1, "length")?;
    c.fourier().inverse_real(transformed(c, cut(c, lengths)?, 1..N, true)?, lengths[N - 1])
}
