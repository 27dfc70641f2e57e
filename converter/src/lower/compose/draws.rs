//! Distributions that TFLite lacks, from the uniform one.

use std::f64::consts::SQRT_2;

use xconv_ir::op::{Binary, Distribution, Random, Reduction};
use xconv_ir::{DType, Op, Result, Tensor, ValueId, unsupported};

use super::special::inverse_erf;
use crate::lower::builder::Builder;

/// The share of a normal distribution that lies within two deviations.
const WITHIN_TWO_DEVIATIONS: f64 = 0.954_499_736_103_641_6;
/// The bits that each of three uniform floats gives to an int64 that is not negative. A float has 23.
const DIGIT_BITS: [u32; 3] = [23, 23, 17];

pub fn draw(b: &Builder, distribution: Distribution, seeds: [i32; 2], operands: &[ValueId]) -> Result<ValueId> {
    b.op(Op::Random(Random { distribution, seeds }), operands)
}

/// Turns uniform numbers into normal ones that lie within two deviations.
pub fn truncated_normal(b: &Builder, uniform: ValueId) -> Result<ValueId> {
    let share = b.sub(b.mul(uniform, 2.0 * WITHIN_TWO_DEVIATIONS)?, WITHIN_TWO_DEVIATIONS)?;
    b.mul(inverse_erf(b, share)?, SQRT_2)
}

/// How many integers lie from `low` up to `high`, as int64.
pub fn integer_count(b: &Builder, [low, high]: [ValueId; 2]) -> Result<ValueId> {
    let count = b.sub(b.cast(high, DType::I64)?, b.cast(low, DType::I64)?)?;
    match b.splat(count) {
        Some(..=0.0) => Err(unsupported!("its range must hold at least one integer, and fewer than 2^63")),
        _ => Ok(count),
    }
}

/// Integers from `low` up to, but without, `high`.
pub fn integers(b: &Builder, seeds: [i32; 2], shape: ValueId, [low, high]: [ValueId; 2]) -> Result<ValueId> {
    let with_digits = b.concat(&[shape, b.ints(&[DIGIT_BITS.len()])?], 0)?;
    let fractions = draw(b, Distribution::Uniform, seeds, &[with_digits])?;
    let bases = b.constant(Tensor::vector(DIGIT_BITS.map(|bits| (1u32 << bits) as f32).to_vec()));
    let digits = b.cast(b.mul(fractions, bases)?, DType::I64)?;
    let place = |digit: usize| 1i64 << DIGIT_BITS[..digit].iter().sum::<u32>();
    let places = b.constant(Tensor::vector((0..DIGIT_BITS.len()).map(place).collect()));
    let bits = b.reduce(Reduction::Sum, b.mul(digits, places)?, &[b.rank(digits) - 1], false)?;
    let offsets = b.binary(Binary::FloorMod, bits, integer_count(b, [low, high])?)?;
    b.cast(b.add(offsets, b.cast(low, DType::I64)?)?, b.dtype(low))
}
