//! The integers of TensorFlow 1's eight-bit operators, which travel with the least and the greatest value of their range.
//!
//! As with the uniform operators, each computes on real values and gives the integers that store its result. The next
//! finds the real value behind them again, so they remain only where some other operator reads them.

use std::collections::HashSet;

use xconv_ir::op::{Binary, Grid, Reduction, Unary};
use xconv_ir::{DType, Op, Quantization, Result, ValueId, require};

use super::grid::on_grid;
use crate::lower::walk::Call;

/// A zero that lies nearer than this to a level is taken for that level.
const NEAR: f64 = 1e-3;

const RUN_TIME_RANGES: &str = "the graph finds its eight-bit ranges anew in each run, which TFLite's integer kernels \
    cannot, so it runs in float; --quantize int8 with --calibration fixes the ranges";

/// The least and the greatest value.
pub(super) type Ends = [ValueId; 2];

/// How a kernel finds the level of zero. Where that lies midway between two, as in a symmetric range, they disagree.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zero {
    /// `MIN_COMBINED`: it may lie between levels.
    Unrounded,
    /// It rounds the least value times the levels in a unit.
    ByProduct,
    /// It rounds the least value over the step.
    ByQuotient,
}

/// `real = (level - zero) * step`
#[derive(Clone, Copy)]
pub(super) struct Levels {
    pub dtype: DType,
    pub step: ValueId,
    pub zero: ValueId,
}

/// The lowest and the highest level of a type.
pub(super) fn limits(dtype: DType) -> Result<[f64; 2]> {
    require!(dtype.is_integer() && dtype.size() <= 4, "{dtype} is no quantized type");
    let count = 2f64.powi(8 * dtype.size() as i32);
    Ok(if dtype.is_unsigned() { [0.0, count - 1.0] } else { [-count / 2.0, count / 2.0 - 1.0] })
}

fn number(c: &Call<'_>, x: ValueId) -> Option<f64> {
    c.splat(x).filter(|_| c.ty(x).element_count() == Some(1))
}

fn rounded(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    c.op(Unary::Floor, &[c.add(x, 0.5)?])
}

impl Levels {
    pub fn between(c: &Call<'_>, dtype: DType, [low, high]: Ends, how: Zero) -> Result<Self> {
        let [lowest, highest] = limits(dtype)?;
        let span = c.sub(high, low)?;
        // In an empty range, the lowest level stands for the only value.
        if number(c, span) == Some(0.0) {
            return Ok(Self { dtype, step: c.scalar(DType::F32, 1.0), zero: c.sub(lowest, low)? });
        }
        let step = c.maximum(c.div(span, highest - lowest)?, f64::from(f32::MIN_POSITIVE))?;
        let depth = c.op(Unary::Neg, &[low])?;
        let below_zero = match how {
            Zero::Unrounded => c.div(depth, step)?,
            Zero::ByProduct => rounded(c, c.mul(c.div(depth, c.maximum(span, step)?)?, highest - lowest)?)?,
            Zero::ByQuotient => rounded(c, c.div(depth, step)?)?,
        };
        Ok(Self { dtype, step, zero: c.add(below_zero, lowest)? })
    }

    /// The same levels, with their zero moved to the nearest one.
    pub fn nudged(self, c: &Call<'_>) -> Result<Self> {
        Ok(Self { zero: rounded(c, self.zero)?, ..self })
    }

    /// The grid of int8 that has the same real values, if there is one.
    fn grid(self, c: &Call<'_>) -> Option<Grid> {
        let [lowest, highest] = limits(self.dtype).ok().filter(|_| self.dtype.size() == 1)?;
        let zero = number(c, self.zero).filter(|zero| (zero - zero.round()).abs() < NEAR)?.round();
        let quantization = Quantization::per_tensor(number(c, self.step)? as f32, (zero - lowest) as i64 - 128);
        (lowest..=highest).contains(&zero).then_some(Grid { quantization, lowest: -128, highest: 127 })
    }

    /// `real`, marked as lying on these levels if TFLite has such.
    pub fn marked(self, c: &Call<'_>, real: ValueId) -> Result<ValueId> {
        let Some(grid) = self.grid(c) else { return Ok(real) };
        let is_marked = c.producer_if(real, |op| matches!(op, Op::FakeQuant(own) if *own == grid)).is_some();
        if is_marked { Ok(real) } else { on_grid(c, real, grid) }
    }

    /// The value that has the same level here as `real` has where zero is at the level `other_zero`.
    fn shifted(self, c: &Call<'_>, real: ValueId, other_zero: ValueId) -> Result<ValueId> {
        let levels = c.sub(other_zero, self.zero)?;
        let is_slight = number(c, levels).is_some_and(|levels| levels.abs() < NEAR);
        if is_slight { Ok(real) } else { c.add(real, c.mul(levels, self.step)?) }
    }

    /// The integers that store `real`.
    pub fn write(self, c: &Call<'_>, real: ValueId) -> Result<ValueId> {
        let nudged = self.nudged(c)?;
        let (levels, real) = match nudged.grid(c) {
            Some(_) => (nudged, nudged.marked(c, nudged.shifted(c, real, self.zero)?)?),
            None => (self, real),
        };
        let [lowest, highest] = limits(self.dtype)?;
        // The highest int32 is no float.
        let highest = highest.min(f64::from((i32::MAX as f32).next_down()));
        let unbounded = rounded(c, c.add(c.div(real, levels.step)?, levels.zero)?)?;
        c.op(Op::Cast { to: self.dtype }, &[c.minimum(c.maximum(unbounded, lowest)?, highest)?])
    }

    /// The real values that `stored` stands for.
    pub fn read(self, c: &Call<'_>, stored: ValueId) -> Result<ValueId> {
        match self.written(c, stored) {
            // Sums of 32 bits are too fine to round, and a layer keeps them to itself.
            Some((real, _)) if self.dtype.size() == 4 => return Ok(real),
            Some((real, writer)) if writer.grid(c).is_some() => return self.reread(c, real, writer),
            Some((real, _)) if c.lowering.settings.is_integer && follows_extremes(c, self.step) => return Ok(real),
            Some(_) if !c.is_input_free(self.step) => c.warn(RUN_TIME_RANGES),
            _ => {}
        }
        let offset = c.op(Unary::Neg, &[c.mul(self.zero, self.step)?])?;
        Ok(c.materialized(c.add(c.mul(c.cast(stored, DType::F32)?, self.step)?, offset)?))
    }

    /// What [`Self::write`] stored with this step, and the levels that it used.
    fn written(self, c: &Call<'_>, stored: ValueId) -> Option<(ValueId, Self)> {
        let operands = |value: ValueId, op: Op| c.producer_if(value, |own| *own == op).map(|producer| producer.inputs);
        let last_steps = [
            Op::Cast { to: self.dtype },
            Binary::Minimum.into(),
            Binary::Maximum.into(),
            Unary::Floor.into(),
            Binary::Add.into(),
        ];
        let unrounded = last_steps.into_iter().try_fold(stored, |value, op| Some(operands(value, op)?[0]))?;
        let sum = operands(unrounded, Binary::Add.into())?;
        let quotient = operands(sum[0], Binary::Div.into())?;
        let is_close = |(own, other): (f64, f64)| (own / other - 1.0).abs() < 1e-6;
        let has_step =
            quotient[1] == self.step || number(c, self.step).zip(number(c, quotient[1])).is_some_and(is_close);
        has_step.then_some((quotient[0], Self { zero: sum[1], ..self }))
    }

    /// A value on the `writer`'s grid as a kernel sees it that takes another level for zero.
    fn reread(self, c: &Call<'_>, real: ValueId, writer: Self) -> Result<ValueId> {
        let rounding = c.producer_if(real, |op| matches!(op, Op::FakeQuant(_)));
        let unrounded = rounding.map(|rounding| rounding.inputs[0]).filter(|&x| takes_a_shift(c, x));
        let has_other_grid = self.grid(c).is_some() && self.grid(c) != writer.grid(c);
        self.marked(c, self.shifted(c, unrounded.filter(|_| has_other_grid).unwrap_or(real), writer.zero)?)
    }
}

/// Whether a constant that is added to `x` folds into a bias, and so leaves no result without a range.
pub(super) fn takes_a_shift(c: &Call<'_>, x: ValueId) -> bool {
    c.producer(x).is_none_or(|producer| match producer.op {
        Op::Binary(Binary::Add, _) => c.is_input_free(producer.inputs[1]),
        op => op.traits().is_layer(),
    })
}

/// Whether `step` is made from the extremes of a tensor, so that the range cuts nothing off.
fn follows_extremes(c: &Call<'_>, step: ValueId) -> bool {
    let mut pending = vec![step];
    let mut seen = HashSet::new();
    let mut has_extreme = false;
    while let Some(value) = pending.pop() {
        let Some(producer) = c.producer(value) else { return false };
        match producer.op {
            Op::Reduce { kind: Reduction::Min | Reduction::Max, .. } => has_extreme = true,
            _ => pending.extend(producer.inputs.into_iter().filter(|&x| !c.is_input_free(x) && seen.insert(x))),
        }
    }
    has_extreme
}
