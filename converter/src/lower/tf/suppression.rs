//! The forms of non-max suppression that take a batch, or pad their results.

use xconv_ir::op::{Comparison, Reduction};
use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid, require, unsupported};

use super::detection::{EMPTY_BOXES, just_above, with_area};
use crate::lower::compose::ROWS_OF;
use crate::lower::control::repeat;
use crate::lower::walk::{Call, Item, Row, Rule};

pub(super) const ROWS: &[Row] = &[("CombinedNonMaxSuppression", Rule::Handles(by_class))];
pub(super) const FUNCTIONS: &[Row] = &[("padded_suppression", Rule::Handles(padded))];

/// Each image and class takes a handful of operators. With more, the images take turns in a loop.
const MOST_SUPPRESSIONS: usize = 4096;

const ODD_BOXES: &str = "padded non-max suppression may keep other boxes than the source does, where a box's corners \
    are in another order than the first box's, or where one that has no coordinate over zero overlaps another";

/// `tf.image.non_max_suppression_padded` is a function of about 150 operators. For one image, TFLite's does its work.
fn padded(c: &Call<'_>) -> Result<Vec<Item>> {
    let body = c.node.regions.first().ok_or_else(|| invalid!("it has no body"))?;
    let [boxes, scores, most, overlap, least_score, _, _, _] = c.inputs()?[..] else { return c.inline(body, c.items) };
    // At the ends of the range, the function's own arithmetic decides.
    let is_ordinary = c.splat(overlap).is_none_or(|overlap| 0.0 < overlap && overlap < 1.0);
    if c.rank(boxes) != 2 || !is_ordinary {
        return c.inline(body, c.items);
    }
    c.warn(EMPTY_BOXES);
    c.warn(ODD_BOXES);
    // The function takes a box with no coordinate over zero for padding.
    let is_real = c.binary(Comparison::Greater, c.reduce(Reduction::Max, boxes, &[1], false)?, 0.0)?;
    let scores = c.select(is_real, scores, f64::NEG_INFINITY)?;
    let found =
        c.node(Op::NonMaxSuppression { soft: false }, &[boxes, scores, most, overlap, least_score], Vec::new())?;
    Ok(vec![Item::Value(c.expand_dims(found[0], &[0])?), Item::Value(found[1])])
}

/// What a combined suppression keeps of each image.
#[derive(Clone, Copy)]
struct Quota {
    for_each_class: usize,
    total: usize,
    clips: bool,
}

/// Suppresses within each class of each image, and keeps the best of all classes.
fn by_class(c: &Call<'_>) -> Result<Vec<Item>> {
    let [boxes, scores, _, _, overlap, least_score] = c.operands()?;
    require!(c.rank(boxes) == 4 && c.rank(scores) == 3, "{} and {} are no boxes and scores", c.ty(boxes), c.ty(scores));
    let classes = c.fixed_size(scores, 2)?;
    if !(1..=MOST_SUPPRESSIONS).contains(&classes) {
        return Err(unsupported!("it has {classes} classes; the limits are 1 and {MOST_SUPPRESSIONS}"));
    }
    let [for_each_class] = c.sizes_input(2, "count for each class")?;
    let [mut total] = c.sizes_input(3, "total count")?;
    if c.flag("pad_per_class")? {
        total = total.min(for_each_class * classes);
    }
    let quota = Quota { for_each_class, total, clips: c.get_or("clip_boxes", true)? };
    let operands = [boxes, scores, just_above(c, overlap)?, least_score];
    let Some(images) = c.shape(scores)[0].fixed().filter(|images| (1..=MOST_SUPPRESSIONS / classes).contains(images))
    else {
        return image_by_image(c, quota, operands);
    };
    let of_image = |image: usize| {
        let [boxes, scores] = [boxes, scores].map(|all| c.index(all, 0, image as i64));
        best_boxes(c, quota, [boxes?, scores?, operands[2], operands[3]])
    };
    let found = (0..images).map(of_image).collect::<Result<Vec<_>>>()?;
    (0..4).map(|output| c.pack(&Vec::from_iter(found.iter().map(|own| own[output])), 0).map(Item::Value)).collect()
}

/// A loop that carries the number of the image, the operands, and the four results, of which it writes one row.
fn image_by_image(c: &Call<'_>, quota: Quota, operands: [ValueId; 4]) -> Result<Vec<Item>> {
    let images = c.shape(operands[1])[0];
    let list = [images, Dim::Fixed(quota.total)];
    let floats = c.filled(DType::F32, &list, 0.0)?;
    let results = [
        c.filled(DType::F32, &[images, list[1], 4.into()], 0.0)?,
        floats,
        floats,
        c.filled(DType::I32, &[images], 0.0)?,
    ];
    let initial: Vec<Item> =
        [c.int(0)?, c.size(images)?].into_iter().chain(operands).chain(results).map(Item::Value).collect();

    let has_more = |c: &Call<'_>, items: &[Item]| {
        Ok(vec![Item::Value(c.binary(Comparison::Less, c.value(&items[0])?, c.value(&items[1])?)?)])
    };
    let one_image = |c: &Call<'_>, items: &[Item]| {
        let mut values = items.iter().map(|item| c.value(item)).collect::<Result<Vec<_>>>()?;
        let image = values[0];
        let row = |all| c.op(ROWS_OF, &[all, image]);
        let found = best_boxes(c, quota, [row(values[2])?, row(values[3])?, values[4], values[5]])?;
        for (all, own) in values[6..].iter_mut().zip(found) {
            let start = c.pad(c.reshape_fixed(image, &[1])?, &[[0, c.rank(own)]], None)?;
            *all = c.op(Op::DynamicUpdateSlice, &[*all, c.expand_dims(own, &[0])?, start])?;
        }
        values[0] = c.add(image, 1.0)?;
        Ok(values.into_iter().map(Item::Value).collect())
    };
    Ok(repeat(c, &initial, &has_more, &one_image)?.split_off(6))
}

/// The boxes, scores and classes of one image, padded with zeros, and their count.
fn best_boxes(c: &Call<'_>, quota: Quota, [boxes, scores, overlap, least_score]: [ValueId; 4]) -> Result<[ValueId; 4]> {
    let total = quota.total;
    let (classes, shapes) = (c.fixed_size(scores, 1)?, c.fixed_size(boxes, 1)?);
    require!(shapes == 1 || shapes == classes, "it has boxes for {shapes} of {classes} classes");
    let each = quota.for_each_class.min(total).min(c.shape(scores)[0].fixed().unwrap_or(usize::MAX));
    let columns = |x, count| c.node(Op::Unpack { axis: 1, count }, &[x], Vec::new());
    let (class_boxes, mut picks, mut counts) = (columns(with_area(c, boxes)?, shapes)?, Vec::new(), Vec::new());
    for (class, class_scores) in columns(scores, classes)?.into_iter().enumerate() {
        let operands = [class_boxes[class % shapes], class_scores, c.int(each)?, overlap, least_score];
        let found = c.node(Op::NonMaxSuppression { soft: false }, &operands, Vec::new())?;
        picks.push(found[0]);
        counts.push(found[1]);
    }
    let (picks, counts) = (c.pack(&picks, 0)?, c.pack(&counts, 0)?);
    let is_used = c.binary(Comparison::Less, c.iota(each.into())?, c.expand_dims(counts, &[1])?)?;
    let labels = c.expand_dims(c.iota(classes.into())?, &[1])?;
    // A cell is a box's number times the number of classes, plus its class.
    let cells = c.add(c.mul(picks, classes as f64)?, labels)?;
    let flat = |x| c.reshape(x, &[c.product(&c.shape(x))?]);
    let ranked = c.select(is_used, c.op(ROWS_OF, &[flat(scores)?, cells])?, f64::from(f32::MIN))?;
    let kept = total.min(each * classes);
    let best = c.node(Op::TopK, &[flat(ranked)?, c.int(kept)?], Vec::new())?;

    let cells = c.op(ROWS_OF, &[flat(cells)?, best[1]])?;
    let rows = if shapes == classes { cells } else { c.div(cells, classes as f64)? };
    let mut corners = c.op(ROWS_OF, &[c.reshape(boxes, &[c.shape(boxes)[0].times(shapes.into()), 4.into()])?, rows])?;
    if quota.clips {
        corners = c.minimum(c.maximum(corners, 0.0)?, 1.0)?;
    }
    let count = c.minimum(c.reduce(Reduction::Sum, counts, &[0], false)?, kept as f64)?;
    let is_used = c.binary(Comparison::Less, c.iota(kept.into())?, count)?;
    let padded = |x| {
        let amounts = [[0, total - kept], [0, 0]];
        let is_used = c.expand_dims(is_used, &(1..c.rank(x)).collect::<Vec<_>>())?;
        c.pad(c.select(is_used, x, 0.0)?, &amounts[..c.rank(x)], None)
    };
    Ok([padded(corners)?, padded(best[0])?, padded(c.cast(c.div(best[1], each as f64)?, DType::F32)?)?, count])
}
