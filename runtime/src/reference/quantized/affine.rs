//! The quantization of a tensor that has one scale.

use xconv_ir::op::Activation;
use xconv_ir::{DType, Result, Type, unsupported};

use crate::reference::site::{Site, TensorSpec};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Affine {
    pub scale: f32,
    pub zero_point: i32,
    /// The least and greatest stored value.
    pub low: i32,
    pub high: i32,
}

/// The least and greatest value of an integer type, within those of `i32`.
pub(super) fn limits(dtype: DType) -> (i32, i32) {
    match dtype {
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::U8 => (0, u8::MAX.into()),
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        _ => (i32::MIN, i32::MAX),
    }
}

impl Affine {
    /// The steps of `out` in one of its own, times `factor`.
    pub fn steps_of(self, factor: f32, out: Self) -> f64 {
        f64::from(self.scale) * f64::from(factor) / f64::from(out.scale)
    }

    pub fn of(ty: &Type) -> Result<Self> {
        let (low, high) = limits(ty.dtype);
        match ty.quantization.as_ref().map(|q| (&q.scales[..], &q.zero_points[..])) {
            Some((&[scale], &[zero_point])) => Ok(Self { scale, zero_point: zero_point as i32, low, high }),
            Some(_) => Err(unsupported!("only weights may have a scale for each channel")),
            None => Err(unsupported!("a {ty} operand or result has no scale, but others have")),
        }
    }

    /// The stored value nearest to `real`, with halves away from zero.
    pub fn quantize(self, real: f32) -> i32 {
        self.store((real / self.scale).round() as i32)
    }

    pub fn real(self, stored: i32) -> f32 {
        self.scale * self.centred(stored) as f32
    }

    pub fn centred(self, stored: i32) -> i32 {
        stored.wrapping_sub(self.zero_point)
    }

    /// The stored value that lies `steps` from the zero point, or the nearest one that there is.
    pub fn store(self, steps: i32) -> i32 {
        steps.saturating_add(self.zero_point).clamp(self.low, self.high)
    }

    /// The least and greatest stored value that `activation` lets through.
    pub fn range(self, activation: Activation) -> (i32, i32) {
        let Self { low, high, .. } = self.within(activation.bounds());
        (low, high)
    }

    /// The same scale, with only the stored values between two real bounds.
    pub fn within(self, (low, high): (f32, f32)) -> Self {
        let [low, high] = [low, high].map(|bound| self.quantize(bound));
        Self { low, high: high.max(low), ..self }
    }
}

impl TensorSpec<'_> {
    pub fn affine(&self) -> Result<Affine> {
        Affine::of(self.ty)
    }
}

impl Site<'_> {
    /// The scales of the first operand and of the result, which must both be of one of `dtypes`.
    pub(super) fn affines(&self, dtypes: &[DType]) -> Result<[Affine; 2]> {
        if !dtypes.contains(&self.x().dtype) || !dtypes.contains(&self.out().dtype) {
            return Err(self.no_kernel());
        }
        Ok([self.x().affine()?, self.out().affine()?])
    }
}

pub(super) const BYTES: &[DType] = &[DType::I8, DType::U8];
pub(super) const SIGNED: &[DType] = &[DType::I8, DType::I16];
pub(super) const ACTIVATIONS: &[DType] = &[DType::I8, DType::U8, DType::I16];
