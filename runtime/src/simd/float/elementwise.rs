//! Functions of one or two values. The short ones are plain loops, which the compiler vectorizes.

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::op::{Activation, Binary, Unary};
use xconv_ir::{Op, Result};

use super::{math, vectorized};
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::broadcast::Combine;
use crate::simd::vector::floats::within;
use crate::simd::vector::reals::map;

/// A function from f32 to f32.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Function {
    Clamp(f32, f32),
    Elu,
    Exp,
    Gelu,
    GeluTanh,
    HardSwish,
    Leaky(f32),
    Logistic,
    Rsqrt,
    Sqrt,
    /// `x * logistic(x)`
    Swish,
    Tanh,
}

impl Function {
    pub fn of(op: &Op) -> Option<Self> {
        if let Some((low, high)) = op.clamp_bounds() {
            return Some(Self::Clamp(low, high));
        }
        Some(match *op {
            Op::LeakyRelu { alpha } => Self::Leaky(alpha),
            Op::Unary(Unary::Elu) => Self::Elu,
            Op::Unary(Unary::Exp) => Self::Exp,
            Op::Unary(Unary::Gelu) => Self::Gelu,
            Op::Unary(Unary::GeluTanh) => Self::GeluTanh,
            Op::Unary(Unary::HardSwish) => Self::HardSwish,
            Op::Unary(Unary::Logistic) => Self::Logistic,
            Op::Unary(Unary::Rsqrt) => Self::Rsqrt,
            Op::Unary(Unary::Sqrt) => Self::Sqrt,
            Op::Unary(Unary::Tanh) => Self::Tanh,
            _ => return None,
        })
    }

    pub(super) fn apply(self, isa: Isa, values: &mut [f32]) {
        macro_rules! each {
            (|$x:ident| $result:expr) => {
                vectorized!(
                    isa,
                    for value in &mut *values {
                        let $x = *value;
                        *value = $result;
                    }
                )
            };
        }
        match self {
            Self::Clamp(low, high) => each!(|x| within(x, (low, high))),
            Self::HardSwish => each!(|x| x * within(x.mul_add(1.0 / 6.0, 0.5), (0.0, 1.0))),
            Self::Leaky(alpha) => each!(|x| if x > 0.0 { x } else { x * alpha }),
            Self::Rsqrt => each!(|x| 1.0 / x.sqrt()),
            Self::Sqrt => each!(|x| x.sqrt()),
            Self::Elu => map!(isa, values, math::elu),
            Self::Exp => map!(isa, values, math::exp),
            Self::Gelu => map!(isa, values, math::gelu),
            Self::GeluTanh => map!(isa, values, math::gelu_tanh),
            Self::Logistic => map!(isa, values, math::logistic),
            Self::Swish => map!(isa, values, math::swish),
            Self::Tanh => map!(isa, values, math::tanh),
        }
    }
}

pub(in crate::simd) struct Mapping {
    pub isa: Isa,
    pub function: Function,
}

impl Kernel for Mapping {
    fn name(&self) -> &'static str {
        "f32 function"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        const CHUNK: usize = 2048;
        let input: &[f32] = cast_slice(inputs[0]);
        threads.bands(cast_slice_mut(outputs[0]), 1, input.len() / 2, &|range, band, _| {
            for (input, output) in input[range].chunks(CHUNK).zip(band.chunks_mut(CHUNK)) {
                output.copy_from_slice(input);
                self.function.apply(self.isa, output);
            }
        });
        Ok(())
    }
}

/// The greater value, or a NaN if either is one.
#[inline(always)]
pub(super) fn greatest(x: f32, y: f32) -> f32 {
    if x > y || x.is_nan() { x } else { y }
}

pub(super) struct Arithmetic {
    isa: Isa,
    kind: Binary,
    bounds: (f32, f32),
}

impl Arithmetic {
    pub fn new(isa: Isa, kind: Binary, activation: Activation) -> Option<Self> {
        use Binary::*;
        let known = matches!(kind, Add | Sub | Mul | Div | Maximum | Minimum | SquaredDifference | Prelu);
        known.then_some(Self { isa, kind, bounds: activation.bounds() })
    }
}

impl Combine<f32> for Arithmetic {
    fn combine(&self, first: Option<&[f32]>, second: &[f32], output: &mut [f32]) {
        let bounds = self.bounds;
        macro_rules! each {
            (|$x:ident, $y:ident| $result:expr) => {
                match first {
                    Some(first) => {
                        for ((value, &$x), &$y) in output.iter_mut().zip(first).zip(second) {
                            *value = within($result, bounds);
                        }
                    }
                    None => {
                        for (value, &$y) in output.iter_mut().zip(second) {
                            let $x = *value;
                            *value = within($result, bounds);
                        }
                    }
                }
            };
        }
        vectorized!(
            self.isa,
            match self.kind {
                Binary::Add => each!(|x, y| x + y),
                Binary::Sub => each!(|x, y| x - y),
                Binary::Mul => each!(|x, y| x * y),
                Binary::Div => each!(|x, y| x / y),
                Binary::Maximum => each!(|x, y| greatest(x, y)),
                Binary::Minimum => each!(|x, y| -greatest(-x, -y)),
                Binary::SquaredDifference => each!(|x, y| (x - y) * (x - y)),
                Binary::Prelu => each!(|x, slope| if x >= 0.0 { x } else { x * slope }),
                _ => unreachable!("`new` takes no other"),
            }
        );
    }
}
