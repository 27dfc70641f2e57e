//! Sums, differences and products of two int8 values.

use xconv_ir::op::Binary;

use super::rescale::{Fixed, Float, Rescale, fits};
use crate::Rounding;
use crate::reference::quantized::Affine;
use crate::reference::quantized::binary::{Addition, product_multiplier};
use crate::simd::broadcast::Combine;
use crate::simd::vector::{Clamp, Simd, build, compiled, quad};

/// From the operands to the result, each in steps from its zero point.
pub(super) trait Formula<S: Simd>: Copy + Send + Sync + 'static {
    fn apply(&self, s: S, x: S::Vector, y: S::Vector) -> S::Vector;
}

/// An [`Addition`].
#[derive(Clone, Copy)]
pub(super) struct RescaledSum<S: Simd, const SUBTRACTS: bool, const SQUARES: bool>([Fixed<S>; 3]);

impl<S: Simd, const SUBTRACTS: bool, const SQUARES: bool> RescaledSum<S, SUBTRACTS, SQUARES> {
    pub fn new(Addition { left_shift, inputs: [x, y], output }: Addition) -> Self {
        Self([
            Fixed::uniform(x).after_shift(left_shift),
            Fixed::uniform(y).after_shift(left_shift),
            Fixed::uniform(output),
        ])
    }
}

impl<S: Simd, const SUBTRACTS: bool, const SQUARES: bool> Formula<S> for RescaledSum<S, SUBTRACTS, SQUARES> {
    #[inline(always)]
    fn apply(&self, s: S, x: S::Vector, y: S::Vector) -> S::Vector {
        let x = self.0[0].apply(s, x);
        let y = self.0[1].apply(s, y);
        let result = if SUBTRACTS { s.sub(x, y) } else { s.add(x, y) };
        self.0[2].apply(s, if SQUARES { s.mul(result, result) } else { result })
    }
}

/// A weighted sum in f32, or its square.
#[derive(Clone, Copy)]
struct Weighted<S: Simd, const SQUARES: bool>([S::Floats; 2]);

impl<S: Simd, const SQUARES: bool> Formula<S> for Weighted<S, SQUARES> {
    #[inline(always)]
    fn apply(&self, s: S, x: S::Vector, y: S::Vector) -> S::Vector {
        let sum = s.add_floats(s.mul_floats(s.to_floats(x), self.0[0]), s.mul_floats(s.to_floats(y), self.0[1]));
        s.round_even(if SQUARES { s.mul_floats(sum, sum) } else { sum })
    }
}

#[derive(Clone, Copy)]
pub(super) struct RescaledProduct<R>(pub R);

impl<S: Simd, R: Rescale<S>> Formula<S> for RescaledProduct<R> {
    #[inline(always)]
    fn apply(&self, s: S, x: S::Vector, y: S::Vector) -> S::Vector {
        self.0.apply(s, s.mul(x, y))
    }
}

#[derive(Clone, Copy)]
struct Pairwise<S: Simd, F> {
    simd: S,
    formula: F,
    zero_points: [i32; 2],
    clamp: Clamp<S>,
}

impl<S: Simd, F: Formula<S>> Pairwise<S, F> {
    #[inline(always)]
    fn each(self, first: Option<&[u8]>, second: &[u8], output: &mut [u8]) {
        let s = self.simd;
        for at in (0..output.len()).step_by(S::BYTES) {
            let x = s.widen(s.load(&first.unwrap_or(output)[at..]), self.zero_points[0]);
            let y = s.widen(s.load(&second[at..]), self.zero_points[1]);
            let results = quad!(|part| self.formula.apply(s, x[part], y[part]));
            s.store(&mut output[at..], s.narrow(results, &self.clamp));
        }
    }
}

impl<S: Simd, F: Formula<S>> Combine<u8> for Pairwise<S, F> {
    fn combine(&self, first: Option<&[u8]>, second: &[u8], output: &mut [u8]) {
        compiled!(self.simd, self.each(first, second, output));
    }
}

fn pairwise<S: Simd>(simd: S, [x, y, out]: [Affine; 3], formula: impl Formula<S>) -> Box<dyn Combine<u8>> {
    Box::new(Pairwise { simd, formula, zero_points: [x.zero_point, y.zero_point], clamp: Clamp::new(out) })
}

/// `scales` are those of the operands and the result.
pub(super) fn operator<S: Simd>(
    s: S,
    kind: Binary,
    scales: [Affine; 3],
    rounding: Rounding,
) -> Option<Box<dyn Combine<u8>>> {
    let [x, y, out] = scales.map(|affine| f64::from(affine.scale));
    let largest = match kind {
        Binary::Mul => x * y / out,
        Binary::SquaredDifference => (x + y).powi(2) / out,
        _ => (x + y) / out / 255.0,
    };
    let fast = rounding == Rounding::Fast && fits(1, 0, largest);
    let weights = |x: f64, y: f64| [x, y].map(|weight| build(&|_| weight as f32));
    let addition = Addition::new(kind, scales);
    Some(match (kind, fast) {
        (Binary::Add, false) => pairwise(s, scales, RescaledSum::<S, false, false>::new(addition)),
        (Binary::Sub, false) => pairwise(s, scales, RescaledSum::<S, true, false>::new(addition)),
        (Binary::SquaredDifference, false) => pairwise(s, scales, RescaledSum::<S, true, true>::new(addition)),
        (Binary::Mul, false) => pairwise(s, scales, RescaledProduct(Fixed::<S>::uniform(product_multiplier(scales)))),
        (Binary::Add, true) => pairwise(s, scales, Weighted::<S, false>(weights(x / out, y / out))),
        (Binary::Sub, true) => pairwise(s, scales, Weighted::<S, false>(weights(x / out, -y / out))),
        (Binary::SquaredDifference, true) => {
            pairwise(s, scales, Weighted::<S, true>(weights(x / out.sqrt(), -y / out.sqrt())))
        }
        (Binary::Mul, true) => pairwise(s, scales, RescaledProduct(Float::<S>::new(&|_| x * y / out))),
        _ => return None,
    })
}
