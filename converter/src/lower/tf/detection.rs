//! Boxes: suppressing those that overlap, and cropping images to them.

use xconv_ir::op::{Comparison, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId, invalid, require};

use crate::lower::builder::Span;
use crate::lower::compose::ROWS_OF;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", Rule::Many(suppress)),
    ("NonMaxSuppressionV4 NonMaxSuppressionV5", Rule::Many(suppress)),
    ("CropAndResize", Rule::One(crop_and_resize)),
];

/// TFLite's kernel holds each chosen box against itself, so a threshold over 1 would choose it again and again.
const IDENTICAL_BOXES: &str =
    "of two identical boxes, TFLite's non-max suppression keeps one where the source keeps both";

/// For the same reason, a box that does not overlap itself is never done with.
pub(super) const EMPTY_BOXES: &str = "TFLite's non-max suppression repeats a chosen box that has no area, where the source goes on \
    to the next; keep the scores of such boxes under the threshold";

/// Past the edge of any picture, and near enough for float32 to count single units.
const FAR_AWAY: f32 = -1_048_576.0;

fn suppress(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.warn(EMPTY_BOXES);
    let mut operands = c.inputs()?;
    if operands.len() == 3 {
        operands.push(c.scalar(DType::F32, c.get_or("iou_threshold", 0.5)?));
    }
    if operands.len() == 4 {
        operands.push(c.scalar(DType::F32, f64::NEG_INFINITY));
    }
    operands[3] = just_above(c, operands[3])?;
    if let Some(&sigma) = operands.get(5) {
        if c.splat(sigma) != Some(0.0) {
            c.warn(IDENTICAL_BOXES);
        }
        // Soft suppression has no threshold in TensorFlow, and keeps it in TFLite.
        operands[3] = c.select(c.binary(Comparison::Greater, sigma, 0.0)?, 1.0, operands[3])?;
    }
    let mut results = c.node(Op::NonMaxSuppression { soft: operands.len() == 6 }, &operands, Vec::new())?;
    if let (false, Some((&mut count, lists))) = (c.flag("pad_to_max_output_size")?, results.split_last_mut()) {
        let bounds = [c.ints(&[0])?, c.reshape_fixed(count, &[1])?];
        for list in lists {
            *list = c.op(Op::Slice, &[*list, bounds[0], bounds[1]])?;
        }
    }
    Ok(results)
}

/// TensorFlow suppresses past the threshold of overlap, and TFLite from it on.
pub(in crate::lower) fn just_above(c: &Call<'_>, threshold: ValueId) -> Result<ValueId> {
    if c.splat(threshold).is_some_and(|threshold| threshold >= 1.0) {
        c.warn(IDENTICAL_BOXES);
    }
    c.minimum(c.maximum(c.mul(threshold, 1.0 + f64::from(f32::EPSILON))?, f64::from(f32::MIN_POSITIVE))?, 1.0)
}

/// Boxes `[count, classes, 4]`, with a distant square of its own for each that has no area. It, too, overlaps no other,
/// and TFLite's kernel does not repeat it.
pub(in crate::lower) fn with_area(c: &Call<'_>, boxes: ValueId) -> Result<ValueId> {
    let corner = |start| c.slice_axis(boxes, 2, Span::range(start, start + 2));
    let area = c.reduce(Reduction::Prod, c.sub(corner(2)?, corner(0)?)?, &[2], true)?;
    let numbers = c.expand_dims(c.cast(c.iota(c.shape(boxes)[0])?, DType::F32)?, &[1, 2])?;
    let square = c.constant(Tensor::vector(vec![FAR_AWAY, 0.0, FAR_AWAY + 1.0, 1.0]));
    let along_x = c.constant(Tensor::vector(vec![0.0f32, 1.0, 0.0, 1.0]));
    c.select(c.binary(Comparison::Equal, area, 0.0)?, c.add(c.mul(numbers, along_x)?, square)?, boxes)
}

/// Where the crops sample one axis of the image. Each tensor broadcasts to `[boxes, rows, columns]`.
struct Samples {
    is_inside: ValueId,
    /// The pixels on either side, as int32. The nearest method has one.
    pixels: Vec<ValueId>,
    fraction: ValueId,
}

fn samples(c: &Call<'_>, axis: usize, size: Dim, count: usize, is_nearest: bool) -> Result<Samples> {
    let edge = |corner| c.expand_dims(c.slice_axis(c.input(1)?, 1, Span::range(corner, corner + 1))?, &[2]);
    let (start, end, last) = (edge(axis)?, edge(axis + 2)?, c.sub(c.cast(c.size(size)?, DType::F32)?, 1.0)?);
    // The order of the steps is TensorFlow's, since rounding decides whether a sample on the border is inside.
    let at = if count == 1 {
        c.mul(c.mul(c.add(start, end)?, 0.5)?, last)?
    } else {
        let shape = if axis == 0 { [count, 1] } else { [1, count] };
        let steps = c.constant(Tensor::new(&shape, (0..count).map(|step| step as f32).collect()));
        c.add(c.mul(start, last)?, c.mul(steps, c.div(c.mul(c.sub(end, start)?, last)?, (count - 1) as f64)?)?)?
    };
    let clamped = c.minimum(c.maximum(at, 0.0)?, last)?;
    let floor = c.op(Unary::Floor, &[if is_nearest { c.add(clamped, 0.5)? } else { clamped }])?;
    let mut pixels = vec![c.cast(floor, DType::I32)?];
    if !is_nearest {
        pixels.push(c.cast(c.op(Unary::Ceil, &[clamped])?, DType::I32)?);
    }
    Ok(Samples { is_inside: c.binary(Comparison::Equal, at, clamped)?, pixels, fraction: c.sub(clamped, floor)? })
}

fn crop_and_resize(c: &Call<'_>) -> Result<ValueId> {
    let image = c.cast(c.input(0)?, DType::F32)?;
    let [batch, height, width, depth] = c.shape(image)[..] else { return Err(invalid!("{} is no image", c.ty(image))) };
    let is_nearest = match c.get_or("method", "bilinear")? {
        "bilinear" => false,
        "nearest" => true,
        other => return Err(invalid!("{other} is not a method")),
    };
    let [row_count, column_count] = c.sizes_input(3, "crop size")?;
    require!(row_count.max(column_count) <= 1 << 16, "its crop size is over the limit of 65536");
    let (rows, columns) =
        (samples(c, 0, height, row_count, is_nearest)?, samples(c, 1, width, column_count, is_nearest)?);
    let table = c.reshape(image, &[c.product(&[batch, height, width])?, depth])?;
    let top = c.mul(c.expand_dims(c.input(2)?, &[1, 2])?, c.size(height)?)?;
    let blend = |along: &Samples, pick: &dyn Fn(ValueId) -> Result<ValueId>| {
        along.pixels[1..].iter().try_fold(pick(along.pixels[0])?, |near, &far| {
            c.add(near, c.mul(c.sub(pick(far)?, near)?, c.expand_dims(along.fraction, &[3])?)?)
        })
    };
    let sampled = blend(&rows, &|row| {
        let start = c.mul(c.add(top, row)?, c.size(width)?)?;
        blend(&columns, &|column| c.op(ROWS_OF, &[table, c.add(start, column)?]))
    })?;
    let is_inside = c.expand_dims(c.and(rows.is_inside, columns.is_inside)?, &[3])?;
    c.select(is_inside, sampled, c.get_or("extrapolation_value", 0.0)?)
}
