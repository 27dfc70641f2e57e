//! Rules for custom operators.

use super::Operand;
use super::dims::unify;
use crate::op::{Custom, Detection};
use crate::{DType, Dim, Result, Type, require};

pub(super) fn stated(custom: &Custom) -> Vec<Type> {
    custom.results.iter().map(|ty| Type::new(ty.dtype, ty.shape.clone())).collect()
}

pub(super) fn detection(detection: &Detection, operands: [Operand<'_>; 3]) -> Result<Vec<Type>> {
    let is_readable = |x: &Operand<'_>| x.dtype() == DType::F32 || x.dtype() == DType::U8 && x.is_quantized();
    require!(operands.iter().all(is_readable), "the operands must be float32 or quantized uint8");
    let [boxes, scores, anchors] = operands;
    anchors.require_dtype(boxes.dtype(), "anchors")?;
    let [box_batch, box_count, coordinates] = boxes.dims("boxes")?;
    let [score_batch, score_count, columns] = scores.dims("scores")?;
    let [anchor_count, anchor_coordinates] = anchors.dims("anchors")?;
    require!(box_batch.may_equal(1.into()) && score_batch.may_equal(1.into()), "it takes one image at a time");
    unify(box_count, score_count, "numbers of boxes and of their scores")?;
    unify(box_count, anchor_count, "numbers of boxes and of anchors")?;
    // Key points may follow a box's own coordinates.
    let has_corners = coordinates.fixed().is_none_or(|count| count >= 4) && anchor_coordinates.may_equal(4.into());
    require!(has_corners, "a box and an anchor need four coordinates");
    let classes = detection.classes;
    let has_classes = [classes, classes + 1].into_iter().any(|count| columns.may_equal(Dim::Fixed(count)));
    require!(has_classes, "{columns} scores for each box do not fit {classes} classes");

    let rows = detection.max_detections.saturating_mul(detection.classes_per_detection);
    let shapes: [&[usize]; 4] = [&[1, rows, 4], &[1, rows], &[1, rows], &[1]];
    Ok(shapes.map(|shape| Type::fixed(DType::F32, shape)).into())
}
