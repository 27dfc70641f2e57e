//! Quantized functions of two broadcast values.

use xconv_ir::op::{Activation, Binary, Comparison};
use xconv_ir::{Bool, DType, require};

use super::affine::ACTIVATIONS;
use super::fixed::{reciprocal, times};
use super::{Affine, Multiplier};
use crate::reference::cast::widened;
use crate::reference::elementwise::{broadcast, comparator};
use crate::reference::site::{Prepared, Site, general};

/// How a sum or difference brings its operands to one fine scale, and its result from there.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Addition {
    /// The bits of precision that the operands gain first.
    pub left_shift: i32,
    pub inputs: [Multiplier; 2],
    pub output: Multiplier,
}

impl Addition {
    /// `kind` is `Add`, `Sub` or `SquaredDifference`.
    pub fn new(kind: Binary, [x, y, out]: [Affine; 3]) -> Self {
        let common = f64::from(2.0 * x.scale.max(y.scale));
        let (left_shift, power) = match kind {
            Binary::SquaredDifference => (7, 2),
            _ if x.high > u8::MAX.into() => (15, 1),
            _ => (20, 1),
        };
        // An attention mask's scale of 1e36 would overflow a float here.
        let output = common.powi(power) / (f64::from(1 << (left_shift * power)) * f64::from(out.scale));
        let inputs = [x, y].map(|operand| Multiplier::new(f64::from(operand.scale) / common));
        Self { left_shift, inputs, output: Multiplier::new(output) }
    }

    fn aligned(&self, x: i32, y: i32) -> (i32, i32) {
        (self.inputs[0].apply(x << self.left_shift), self.inputs[1].apply(y << self.left_shift))
    }
}

pub(crate) fn product_multiplier([x, y, out]: [Affine; 3]) -> Multiplier {
    Multiplier::new(x.steps_of(y.scale, out))
}

/// `function` goes from the operands to the result, each in steps from its zero point.
fn in_steps(
    site: &Site<'_>,
    [x, y, out]: [Affine; 3],
    function: impl Fn(i32, i32) -> i32 + Send + Sync + 'static,
) -> Prepared {
    let stored = move |a: i64, b: i64| i64::from(out.store(function(x.centred(a as i32), y.centred(b as i32))));
    widened(site, |wide| broadcast::<i64, i64>(wide, Box::new(stored)))
}

pub(in crate::reference) fn binary(site: &Site<'_>, kind: Binary, activation: Activation) -> Prepared {
    let [x, out] = site.affines(ACTIVATIONS)?;
    let y = site.inputs[1].affine()?;
    let scales = [x, y, out.within(activation.bounds())];
    let addition = Addition::new(kind, scales);
    let product = product_multiplier(scales);
    match kind {
        Binary::Add | Binary::Sub => in_steps(site, scales, move |x, y| {
            let (x, y) = addition.aligned(x, y);
            addition.output.apply(if kind == Binary::Add { x.wrapping_add(y) } else { x.wrapping_sub(y) })
        }),
        Binary::SquaredDifference if site.x().dtype == DType::I8 => in_steps(site, scales, move |x, y| {
            let (x, y) = addition.aligned(x, y);
            addition.output.apply((x - y).wrapping_pow(2))
        }),
        Binary::Mul => in_steps(site, scales, move |x, y| product.apply(x.wrapping_mul(y))),
        Binary::Prelu => {
            let above = Multiplier::new(x.steps_of(1.0, out));
            in_steps(site, scales, move |x, y| if x >= 0 { above.apply(x) } else { product.apply(x.wrapping_mul(y)) })
        }
        Binary::Div => divide(site, scales),
        Binary::Atan2
        | Binary::BitwiseXor
        | Binary::FloorDiv
        | Binary::FloorMod
        | Binary::LogicalAnd
        | Binary::LogicalOr
        | Binary::Maximum
        | Binary::Minimum
        | Binary::Pow
        | Binary::RightShift
        | Binary::SquaredDifference => Err(site.no_kernel()),
    }
}

fn divide(site: &Site<'_>, scales @ [x, y, out]: [Affine; 3]) -> Prepared {
    let rescale = Multiplier::new(f64::from(x.scale) / (f64::from(y.scale) * f64::from(out.scale)));
    let kernel = in_steps(site, scales, move |x, y| {
        let x = x * y.signum();
        let (inverse, bits) = reciprocal(y.unsigned_abs().into());
        let headroom = (if x < 0 { !x } else { x }).leading_zeros() as i32 - 1;
        rescale.shifted(-bits - headroom).apply(times(x << headroom, inverse))
    })?;
    let read = site.inputs[1].integer_reader();
    let count = site.inputs[1].len();
    general(kernel.scratch_bytes(), move |buffers| {
        let zero = (0..count).any(|index| read(buffers.inputs[1], index) == y.zero_point.into());
        require!(!zero, "quantized division by zero");
        kernel.run(buffers)
    })
}

/// Compares the real values, rounded to 1/256.
pub(in crate::reference) fn compare(site: &Site<'_>, comparison: Comparison) -> Prepared {
    let real = |affine: Affine| {
        let scale = Multiplier::new(affine.scale.into());
        move |stored: i64| scale.apply(affine.centred(stored as i32) << 8)
    };
    let x = real(site.x().affine()?);
    let y = real(site.inputs[1].affine()?);
    let holds = comparator(comparison);
    widened(site, |wide| broadcast::<i64, Bool>(wide, Box::new(move |a, b| holds(x(a), y(b)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_of_the_least_float_survives_an_addition() {
        let masked = Affine { scale: f32::MAX / 255.0, zero_point: 127, low: -128, high: 127 };
        let addition = Addition::new(Binary::Add, [masked; 3]);
        let (score, mask) = addition.aligned(0, -255);
        assert_eq!(addition.output.apply(score + mask), -255);
    }
}
