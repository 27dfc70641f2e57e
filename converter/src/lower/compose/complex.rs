//! Complex numbers, by their real and imaginary parts.

use xconv_ir::op::{Binary, Unary};
use xconv_ir::{DType, Op, Result, ValueId};

use crate::lower::builder::Builder;

/// The complex64 tensor of two float32 tensors.
pub fn join(b: &Builder, real: ValueId, imaginary: ValueId) -> Result<ValueId> {
    let shape = xconv_ir::shape::broadcast(&b.shape(real), &b.shape(imaginary))?;
    // Where two open sizes meet, only an elementwise operator finds the result's.
    let spread = |part, other| b.broadcast_to(part, &shape).or_else(|_| b.sub(part, b.op(Unary::ZerosLike, &[other])?));
    let pairs = b.pack(&[spread(real, imaginary)?, spread(imaginary, real)?], shape.len())?;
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
