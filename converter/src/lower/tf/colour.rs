//! Colour spaces and adjustments.

use xconv_ir::op::{Binary, Comparison, Reduction, Unary};
use xconv_ir::{Result, Tensor, ValueId, require};

use crate::lower::builder::{Builder, Span};
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("AdjustContrastv2", Rule::One(adjust_contrast)),
    ("RGBToHSV", Rule::Formula(rgb_to_hsv)),
    ("HSVToRGB", Rule::Formula(hsv_to_rgb)),
    ("AdjustHue", Rule::Formula2(|b, x, turn| parts(b, x).and_then(|[h, r, v]| to_rgb(b, [b.add(h, turn)?, r, v])))),
    ("AdjustSaturation", Rule::Formula2(adjust_saturation)),
];

fn adjust_contrast(c: &Call<'_>) -> Result<ValueId> {
    let [x, factor] = c.operands()?;
    require!(c.rank(x) >= 3, "{} is no image", c.ty(x));
    let mean = c.reduce(Reduction::Mean, x, &[c.rank(x) - 3, c.rank(x) - 2], true)?;
    c.add(c.mul(c.sub(x, mean)?, factor)?, mean)
}

fn adjust_saturation(b: &Builder, x: ValueId, factor: ValueId) -> Result<ValueId> {
    let [hue, range, value] = parts(b, x)?;
    let saturation = b.minimum(b.maximum(b.mul(ratio(b, range, value)?, factor)?, 0.0)?, 1.0)?;
    to_rgb(b, [hue, b.mul(saturation, value)?, value])
}

fn rgb_to_hsv(b: &Builder, x: ValueId) -> Result<ValueId> {
    let [hue, range, value] = parts(b, x)?;
    b.concat(&[hue, ratio(b, range, value)?, value], b.rank(x) - 1)
}

/// Unlike the adjustments, this does not wrap the hue: outside 0 to 1 it is red.
fn hsv_to_rgb(b: &Builder, x: ValueId) -> Result<ValueId> {
    let [hue, saturation, value] = channels(b, x)?;
    let each = |numbers: [f32; 3]| b.constant(Tensor::vector(numbers.to_vec()));
    let distance = b.op(Unary::Abs, &[b.sub(b.mul(hue, 6.0)?, each([3.0, 2.0, 4.0]))?])?;
    let slope = b.add(b.mul(distance, each([-1.0, 1.0, 1.0]))?, each([2.0, -1.0, -1.0]))?;
    let dip = b.maximum(b.minimum(slope, 1.0)?, 0.0)?;
    b.sub(value, b.mul(b.mul(saturation, value)?, dip)?)
}

fn ratio(b: &Builder, above: ValueId, below: ValueId) -> Result<ValueId> {
    b.select(b.binary(Comparison::Greater, below, 0.0)?, b.div(above, below)?, 0.0)
}

fn channels(b: &Builder, x: ValueId) -> Result<[ValueId; 3]> {
    require!(b.shape(x).last().is_some_and(|size| size.may_equal(3.into())), "{} lacks three channels", b.ty(x));
    let channel = |index| b.slice_axis(x, b.rank(x) - 1, Span::range(index, index + 1));
    Ok([channel(0)?, channel(1)?, channel(2)?])
}

/// The hue, the distance from the least channel to the greatest, and the greatest.
fn parts(b: &Builder, x: ValueId) -> Result<[ValueId; 3]> {
    let [red, green, blue] = channels(b, x)?;
    let extreme = |kind| b.reduce(kind, x, &[b.rank(x) - 1], true);
    let value = extreme(Reduction::Max)?;
    let range = b.sub(value, extreme(Reduction::Min)?)?;
    let sector = |rising, falling, centre: f64| b.add(b.sub(rising, falling)?, b.mul(range, centre)?);
    let is_top = |channel| b.binary(Comparison::Equal, channel, value);
    let others = b.select(is_top(green)?, sector(blue, red, 2.0)?, sector(red, green, 4.0)?)?;
    let hue = ratio(b, b.select(is_top(red)?, b.sub(green, blue)?, others)?, b.mul(range, 6.0)?)?;
    Ok([b.binary(Binary::FloorMod, hue, 1.0)?, range, value])
}

/// Each channel dips along a trapezoid of the hue, which has a period of one.
fn to_rgb(b: &Builder, [hue, range, value]: [ValueId; 3]) -> Result<ValueId> {
    let phases = b.constant(Tensor::vector(vec![5.0f32, 3.0, 1.0]));
    let place = b.binary(Binary::FloorMod, b.add(b.mul(hue, 6.0)?, phases)?, 6.0)?;
    let dip = b.maximum(b.minimum(b.minimum(place, b.sub(4.0, place)?)?, 1.0)?, 0.0)?;
    b.sub(value, b.mul(range, dip)?)
}
