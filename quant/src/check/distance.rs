//! How far values lie from those that they should equal.

use xconv_ir::shape::Operand;
use xconv_ir::{DType, Op, Result, Tensor, Type};
use xconv_runtime::reference::evaluate;

const MOST_DECIBELS: f64 = 200.0;

/// The distances of many samples add up.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Distance {
    signal: f64,
    noise: f64,
    count: usize,
    equal: usize,
    pub largest_error: f64,
    pub largest_value: f64,
}

impl Distance {
    /// Tensors of different shapes are infinitely far apart.
    pub fn between(got: &Tensor, expected: &Tensor) -> Self {
        if got.shape() != expected.shape() {
            let count = expected.len().max(1);
            return Self { noise: f64::INFINITY, largest_error: f64::INFINITY, count, ..Self::default() };
        }
        let mut distance = Self::default();
        for (got, expected) in got.to_f64s().into_iter().zip(expected.to_f64s()) {
            distance += Self::of_element(got, expected);
        }
        distance
    }

    fn of_element(got: f64, expected: f64) -> Self {
        let is_equal = got == expected || got.is_nan() && expected.is_nan();
        let error = match (got - expected).abs() {
            _ if is_equal => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        };
        let value = if expected.is_finite() { expected.abs() } else { 0.0 };
        let equal = usize::from(is_equal);
        Self {
            signal: value * value,
            noise: error * error,
            count: 1,
            equal,
            largest_error: error,
            largest_value: value,
        }
    }

    /// The signal-to-noise ratio in decibels.
    pub fn sqnr(&self) -> f64 {
        Self::decibels(self.signal, self.noise)
    }

    pub fn decibels(signal: f64, noise: f64) -> f64 {
        if noise == 0.0 {
            MOST_DECIBELS
        } else {
            (10.0 * (signal / noise).log10()).clamp(-MOST_DECIBELS, MOST_DECIBELS)
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The share of elements that are equal.
    pub fn agreement(&self) -> f64 {
        if self.count == 0 { 1.0 } else { self.equal as f64 / self.count as f64 }
    }

    /// The real values of a tensor of type `ty`, which may be quantized.
    pub fn real(tensor: &Tensor, ty: &Type) -> Result<Tensor> {
        match ty.quantization {
            Some(_) => convert(&Op::Dequantize, tensor, ty, &tensor.ty()),
            None => Ok(tensor.clone()),
        }
    }

    /// A float tensor as an input of type `ty` takes it.
    pub fn stored(tensor: &Tensor, ty: &Type) -> Result<Tensor> {
        match ty.quantization {
            Some(_) if tensor.dtype() == DType::F32 => {
                convert(&Op::Quantize { to: ty.dtype }, tensor, &tensor.ty(), ty)
            }
            _ => Ok(tensor.clone()),
        }
    }
}

fn convert(op: &Op, tensor: &Tensor, from: &Type, to: &Type) -> Result<Tensor> {
    let ty = &Type { quantization: from.quantization.clone(), ..tensor.ty() };
    Ok(evaluate(op, &[Operand { ty, constant: Some(tensor), partial: None }], std::slice::from_ref(to))?.remove(0))
}

impl std::ops::AddAssign for Distance {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            signal: self.signal + other.signal,
            noise: self.noise + other.noise,
            count: self.count + other.count,
            equal: self.equal + other.equal,
            largest_error: self.largest_error.max(other.largest_error),
            largest_value: self.largest_value.max(other.largest_value),
        };
    }
}
