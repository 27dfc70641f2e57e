//! Runs a model on the kept samples, and measures how far its answers are from the float model's.

use rayon::prelude::*;
use xconv_ir::shape::Operand;
use xconv_ir::{DType, Model, Op, Result, Tensor, Type};
use xconv_runtime::reference::evaluate;
use xconv_runtime::{Options, Program};

use crate::OutputQuality;
use crate::calibrate::{Example, Feed};

const MOST_DECIBELS: f64 = 200.0;

/// How far values lie from those that they should equal. Those of many samples add up.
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
        let mut distance = Self { count: expected.len(), ..Self::default() };
        if got.shape() != expected.shape() {
            return Self {
                noise: f64::INFINITY,
                largest_error: f64::INFINITY,
                count: expected.len().max(1),
                ..distance
            };
        }
        for (got, expected) in got.to_f64s().into_iter().zip(expected.to_f64s()) {
            let is_equal = got == expected || got.is_nan() && expected.is_nan();
            let error = if is_equal {
                0.0
            } else {
                Some((got - expected).abs()).filter(|error| !error.is_nan()).unwrap_or(f64::INFINITY)
            };
            let value = if expected.is_finite() { expected.abs() } else { 0.0 };
            let equal = usize::from(is_equal);
            distance += Self {
                signal: value * value,
                noise: error * error,
                count: 0,
                equal,
                largest_error: error,
                largest_value: value,
            };
        }
        distance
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

/// Measures every output on up to `most` examples of its signature.
pub(crate) fn measure(model: &Model, feeds: &[Feed], most: usize) -> Result<Vec<OutputQuality>> {
    let (program, mut qualities) = (Program::new(model.clone(), Options::default())?, Vec::new());
    for (index, (signature, feed)) in
        model.signatures.iter().zip(feeds).enumerate().filter(|(_, (_, feed))| feed.count > 0)
    {
        let graph = &signature.graph;
        let run = |example: &Example| -> Result<Vec<Distance>> {
            let inputs =
                example.inputs.iter().zip(&graph.inputs).map(|(tensor, &id)| Distance::stored(tensor, &graph[id].ty));
            let outputs = program.session()?.run(index, &inputs.collect::<Result<Vec<_>>>()?)?;
            let pairs = outputs.iter().zip(&graph.outputs).zip(&example.outputs);
            pairs
                .map(|((got, &id), expected)| Ok(Distance::between(&Distance::real(got, &graph[id].ty)?, expected)))
                .collect()
        };
        // Only the first example met the variables as they start.
        let count = if model.variables.is_empty() { most.min(feed.examples.len()) } else { 1 };
        let distances: Vec<Vec<Distance>> = feed.examples[..count].par_iter().map(run).collect::<Result<_>>()?;
        for (position, name) in signature.output_names.iter().enumerate() {
            let mut total = Distance::default();
            distances.iter().for_each(|own| total += own[position]);
            let is_real = feed.examples[0].outputs[position].dtype().is_float();
            qualities.push(OutputQuality {
                signature: signature.key.clone(),
                name: name.clone(),
                sqnr_db: is_real.then(|| total.sqnr()),
                agreement: (!is_real).then(|| total.agreement()),
            });
        }
    }
    Ok(qualities)
}
