//! The arithmetic between real values and the integer levels that stand for them.

use xconv_ir::{DType, Quantization, Tensor, Type};

use super::body::Body;
use crate::read::source::Id;

/// The scales and the zero points, shaped to broadcast against `x`.
fn parameters(body: &Body, x: Id, quantization: &Quantization) -> [Id; 2] {
    let mut shape = Vec::new();
    if quantization.is_per_axis() {
        shape = vec![1; body.shape(x).len() - quantization.axis];
        shape[0] = quantization.scales.len();
    }
    let zeros = quantization.zero_points.iter().map(|&zero| zero as f32).collect();
    [quantization.scales.clone(), zeros].map(|values| body.constant(Tensor::new(&shape, values)))
}

/// The nearest levels within `[low, high]`, as floats.
pub(super) fn to_levels(body: &Body, real: Id, quantization: &Quantization, [low, high]: [f64; 2]) -> Id {
    let [scale, zero] = parameters(body, real, quantization);
    let steps = body.alike("Round", &[body.alike("RealDiv", &[real, scale])]);
    body.clamp(if body.is_zero(zero) { steps } else { body.alike("AddV2", &[steps, zero]) }, low, high)
}

pub(super) fn from_levels(body: &Body, levels: Id, quantization: &Quantization) -> Id {
    let [scale, zero] = parameters(body, levels, quantization);
    body.alike("Mul", &[if body.is_zero(zero) { levels } else { body.alike("Sub", &[levels, zero]) }, scale])
}

/// The least and the greatest level that both `dtype` and float32 hold.
pub(super) fn level_range(dtype: DType) -> [f64; 2] {
    let count = (8.0 * dtype.size() as f32).exp2();
    let (low, past) = if dtype.is_unsigned() { (0.0, count) } else { (-count / 2.0, count / 2.0) };
    [low.into(), past.next_down().floor().into()]
}

/// The least and the greatest real value of a type that is quantized per tensor.
pub(super) fn real_range(ty: &Type) -> Option<[f64; 2]> {
    let Quantization { scales, zero_points, .. } = ty.quantization.as_ref()?;
    Some(level_range(ty.dtype).map(|level| f64::from(scales[0]) * (level - zero_points[0] as f64)))
}
