//! TensorFlow 1's eight-bit operators. Each gives its integers, and then the two ends of their range.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::{DType, Result, ValueId, invalid, require};

use super::levels::{Ends, Levels, Zero, limits, takes_a_shift};
use crate::lower::walk::{Call, Item, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("QuantizeV2", Rule::Many(quantize)),
    ("Dequantize", Rule::One(dequantize)),
    ("Requantize", Rule::Many(|c| requantize(c, ends(c, 3)?))),
    ("RequantizationRange", Rule::Many(|c| used_range(c).map(Vec::from))),
    ("QuantizeDownAndShrinkRange", Rule::Many(|c| requantize(c, used_range(c)?))),
    ("QuantizedConv2D", Rule::Many(|c| product(c, "tf.Conv2D"))),
    ("QuantizedDepthwiseConv2D", Rule::Many(|c| product(c, "tf.DepthwiseConv2dNative"))),
    ("QuantizedMatMul", Rule::Many(|c| product(c, "tf.MatMul"))),
    ("QuantizedMul", Rule::Many(|c| product(c, "tf.Mul"))),
    ("QuantizedAdd", Rule::Many(|c| sum(c, 14))),
    ("QuantizedBiasAdd", Rule::Many(|c| sum(c, 17))),
    ("QuantizedRelu", Rule::Many(|c| in_range(c, 1, |x| c.op(Unary::Relu, &[x])))),
    ("QuantizedRelu6", Rule::Many(|c| in_range(c, 1, |x| c.op(Unary::Relu6, &[x])))),
    ("QuantizedReluX", Rule::Many(|c| in_range(c, 2, |x| c.minimum(c.op(Unary::Relu, &[x])?, c.input(1)?)))),
    ("QuantizedMaxPool", Rule::Many(|c| same_range(c, "tf.MaxPool", 1))),
    ("QuantizedAvgPool", Rule::Many(|c| same_range(c, "tf.AvgPool", 1))),
    ("QuantizedReshape", Rule::Many(|c| same_range(c, "tf.Reshape", 2))),
    ("QuantizedResizeBilinear", Rule::Many(|c| same_range(c, "tf.ResizeBilinear", 2))),
    ("QuantizedConcat", Rule::Many(concat)),
    ("QuantizedBatchNormWithGlobalNormalization", Rule::Many(batch_norm)),
    ("QuantizedInstanceNorm", Rule::Many(instance_norm)),
];

/// The ends of a batch norm's result, whatever its operands are.
const BATCH_NORM_REACH: f64 = (1 << 20) as f64;

/// The scalar operands at `first` and after it.
fn ends(c: &Call<'_>, first: usize) -> Result<Ends> {
    Ok([c.reshape_fixed(c.input(first)?, &[])?, c.reshape_fixed(c.input(first + 1)?, &[])?])
}

fn extremes(c: &Call<'_>, x: ValueId) -> Result<Ends> {
    let over_all = |kind| c.reduce(kind, x, &(0..c.rank(x)).collect::<Vec<_>>(), false);
    Ok([over_all(Reduction::Min)?, over_all(Reduction::Max)?])
}

fn magnitude(c: &Call<'_>, ends: &[ValueId]) -> Result<ValueId> {
    ends.iter().try_fold(c.scalar(DType::F32, 0.0), |most, &end| c.maximum(most, c.op(Unary::Abs, &[end])?))
}

fn symmetric(c: &Call<'_>, reach: ValueId) -> Result<Ends> {
    Ok([c.op(Unary::Neg, &[reach])?, reach])
}

/// The real values of an operand, with the levels that it has.
fn operand(c: &Call<'_>, position: usize, ends: Ends, zero: Zero) -> Result<(ValueId, Levels)> {
    let stored = c.input(position)?;
    let levels = Levels::between(c, c.dtype(stored), ends, zero)?;
    Ok((levels.marked(c, levels.read(c, stored)?)?, levels))
}

/// The same for a constant that is added or normalized with, and so needs no levels of its own.
fn parameter(c: &Call<'_>, position: usize, ends: Ends) -> Result<ValueId> {
    let stored = c.input(position)?;
    let levels = Levels::between(c, c.dtype(stored), ends, Zero::ByQuotient)?;
    let real = levels.read(c, stored)?;
    if c.is_input_free(real) { Ok(real) } else { levels.marked(c, real) }
}

fn result(c: &Call<'_>, real: ValueId, dtype: DType, ends: Ends) -> Result<Vec<ValueId>> {
    Ok(vec![Levels::between(c, dtype, ends, Zero::ByProduct)?.write(c, real)?, ends[0], ends[1]])
}

/// The levels that `QuantizeV2` and `Dequantize` state with their mode, and the ends as `SCALED` moves them.
fn stated_levels(c: &Call<'_>, dtype: DType, ends: Ends, min_first: Zero) -> Result<(Levels, Ends)> {
    let rank = c.rank(c.input(0)?);
    let trailing = match c.get_or("axis", -1)? {
        -1 => None,
        axis => Some(rank - resolve_axis(axis, rank)?),
    };
    let spread = |x| match trailing {
        Some(axes) => c.expand_dims(x, &(1..axes).collect::<Vec<_>>()),
        None => c.reshape_fixed(x, &[]),
    };
    let is_narrow = c.flag("narrow_range")?;
    let between = |zero| Ok((Levels::between(c, dtype, [spread(ends[0])?, spread(ends[1])?], zero)?, ends));
    match c.get_or("mode", "MIN_COMBINED")? {
        "MIN_COMBINED" => between(Zero::Unrounded),
        "MIN_FIRST" => between(min_first),
        "SCALED" => {
            let [lowest, highest] = limits(dtype)?;
            let mut step = c.div(ends[1], highest)?;
            let first = lowest + f64::from(u8::from(is_narrow));
            if lowest < 0.0 {
                step = c.maximum(step, c.div(ends[0], first)?)?;
            }
            let levels = Levels { dtype, step: spread(step)?, zero: c.scalar(DType::F32, 0.0) };
            Ok((levels, [c.mul(step, first)?, c.mul(step, highest)?]))
        }
        other => Err(invalid!("{other} is not a mode")),
    }
}

/// The range is first made to hold zero, and to be no narrower than a share of its size.
fn quantize(c: &Call<'_>) -> Result<Vec<ValueId>> {
    // The modes differ only on exact halves, where TFLite has a rule of its own.
    c.ignore(&["round_mode"]);
    let [mut x, low, high] = c.operands()?;
    let least_span = c.mul(c.maximum(magnitude(c, &[low, high])?, 1.0)?, c.get_or("ensure_minimum_range", 0.01)?)?;
    let low = c.minimum(low, 0.0)?;
    let high = c.maximum(c.maximum(high, c.add(low, least_span)?)?, 0.0)?;
    let dtype = c.type_or("T", DType::U8)?;
    let (levels, ends) = stated_levels(c, dtype, [low, high], Zero::ByProduct)?;
    if c.flag("narrow_range")? && c.get_or("mode", "")? == "SCALED" {
        x = c.maximum(x, c.mul(levels.step, limits(dtype)?[0] + 1.0)?)?;
    }
    Ok(vec![levels.write(c, x)?, ends[0], ends[1]])
}

fn dequantize(c: &Call<'_>) -> Result<ValueId> {
    c.type_or("dtype", DType::F32)?;
    let [stored, low, high] = c.operands()?;
    stated_levels(c, c.dtype(stored), [low, high], Zero::ByQuotient)?.0.read(c, stored)
}

fn sums(c: &Call<'_>) -> Result<ValueId> {
    parameter(c, 0, ends(c, 1)?)
}

fn used_range(c: &Call<'_>) -> Result<Ends> {
    let [low, high] = extremes(c, sums(c)?)?;
    Ok([c.minimum(low, 0.0)?, high])
}

/// Its kernel leaves zero between the levels, although its readers do not. That shift is under half a level, and is
/// followed where it folds into a bias.
fn requantize(c: &Call<'_>, ends: Ends) -> Result<Vec<ValueId>> {
    let real = sums(c)?;
    let mut levels = Levels::between(c, c.type_or("out_type", DType::U8)?, ends, Zero::Unrounded)?;
    if !takes_a_shift(c, real) && c.is_input_free(levels.zero) {
        levels = levels.nudged(c)?;
    }
    Ok(vec![levels.write(c, real)?, ends[0], ends[1]])
}

/// One level of the result is the product of one level of each operand.
fn product(c: &Call<'_>, op: &str) -> Result<Vec<ValueId>> {
    let (x, x_levels) = operand(c, 0, ends(c, 2)?, Zero::ByProduct)?;
    let (y, y_levels) = operand(c, 1, ends(c, 4)?, Zero::ByProduct)?;
    let dtype = c.type_or("out_type", c.type_or("Toutput", DType::I32)?)?;
    let step = c.mul(x_levels.step, y_levels.step)?;
    let [lowest, highest] = limits(dtype)?;
    result(c, c.as_operator(op, &[x, y].map(Item::Value))?, dtype, [c.mul(step, lowest)?, c.mul(step, highest)?])
}

/// The result's range is the wider of the operands', with `headroom` more bits.
fn sum(c: &Call<'_>, headroom: i32) -> Result<Vec<ValueId>> {
    let [x_ends, y_ends] = [ends(c, 2)?, ends(c, 4)?];
    let real = c.add(parameter(c, 0, x_ends)?, parameter(c, 1, y_ends)?)?;
    let reach = c.mul(magnitude(c, &[x_ends, y_ends].concat())?, 2f64.powi(headroom))?;
    result(c, real, c.type_or("out_type", c.type_or("Toutput", DType::I32)?)?, symmetric(c, reach)?)
}

/// An operator that keeps its operand's range, whose ends are the operands at `first` and after it.
fn in_range(c: &Call<'_>, first: usize, apply: impl FnOnce(ValueId) -> Result<ValueId>) -> Result<Vec<ValueId>> {
    let ends = ends(c, first)?;
    let (x, levels) = operand(c, 0, ends, Zero::ByProduct)?;
    c.ignore(&["out_type"]);
    Ok(vec![levels.write(c, apply(x)?)?, ends[0], ends[1]])
}

fn same_range(c: &Call<'_>, op: &str, first: usize) -> Result<Vec<ValueId>> {
    in_range(c, first, |x| c.as_operator(op, &[&[Item::Value(x)], &c.items[1..first]].concat()))
}

/// The operands are the axis, the parts, their least values and their greatest.
fn concat(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let count = c.items.len() / 3;
    require!(count > 0 && c.items.len() == 3 * count + 1, "it needs an axis, and a range for each part");
    let end = |position: usize| c.reshape_fixed(c.input(position)?, &[]);
    let ranges =
        (1..=count).map(|part| Ok([end(part + count)?, end(part + 2 * count)?])).collect::<Result<Vec<_>>>()?;
    let low = ranges.iter().try_fold(c.scalar(DType::F32, 0.0), |low, ends| c.minimum(low, ends[0]))?;
    let high = ranges[1..].iter().try_fold(ranges[0][1], |high, ends| c.maximum(high, ends[1]))?;
    let dtype = c.dtype(c.input(1)?);
    let joined = if dtype.is_unsigned() { [low, high] } else { symmetric(c, magnitude(c, &[low, high])?)? };
    // A part that has the joined range is copied as it is.
    let part = |(position, ends): (usize, Ends)| {
        Ok(operand(c, position, ends, if ends == joined { Zero::ByProduct } else { Zero::ByQuotient })?.0)
    };
    let parts = (1..).zip(ranges).map(part).collect::<Result<Vec<_>>>()?;
    result(c, c.concat(&parts, c.axis_input(0, c.rank(parts[0]))?)?, dtype, joined)
}

fn batch_norm(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let real = |number: usize| parameter(c, 3 * number, ends(c, 3 * number + 1)?).map(Item::Value);
    let operands = (0..5).map(real).collect::<Result<Vec<_>>>()?;
    let normalized = c.as_operator("tf.BatchNormWithGlobalNormalization", &operands)?;
    result(c, normalized, c.type_or("out_type", DType::I32)?, symmetric(c, c.scalar(DType::F32, BATCH_NORM_REACH))?)
}

fn instance_norm(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let (x, levels) = operand(c, 0, ends(c, 1)?, Zero::ByProduct)?;
    let mean = c.reduce(Reduction::Mean, x, &[1, 2], true)?;
    let variance = c.reduce(Reduction::Mean, c.binary(Binary::SquaredDifference, x, mean)?, &[1, 2], true)?;
    let deviation = c.op(Unary::Sqrt, &[c.add(variance, c.get_or("variance_epsilon", 1e-5)?)?])?;
    let normalized = c.div(c.sub(x, mean)?, deviation)?;
    let given = [c.get_or("given_y_min", 0.0)?, c.get_or("given_y_max", 0.0)?].map(|end| c.scalar(DType::F32, end));
    let [low, high] = if c.flag("output_range_given")? { given } else { extremes(c, normalized)? };
    result(c, normalized, levels.dtype, [low, c.maximum(high, c.add(low, c.get_or("min_separation", 1e-3)?)?)?])
}
