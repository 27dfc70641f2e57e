//! TFLite's custom operators, which a frozen graph names outright and a SavedModel through a function's `_implements`.

use std::sync::Arc;

use xconv_ir::op::Detection;
use xconv_ir::tflite::flexbuffer::Scalar;
use xconv_ir::{Op, Result, ValueId, invalid, unsupported};

use crate::lower::walk::{Call, Row, Rule};
use crate::read::source::Attribute;

pub(super) const ROWS: &[Row] = &[(Detection::NAME, Rule::Many(detection))];

pub(super) const STAND_INS: &[Row] = &[("stand_in", Rule::One(stand_in))];

const DETECTION_OPTIONS: &str = "detections_per_class h_scale max_classes_per_detection max_detections \
    nms_iou_threshold nms_score_threshold num_classes use_regular_nms w_scale x_scale y_scale";

fn detection(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let mut options = Vec::new();
    for name in DETECTION_OPTIONS.split_whitespace() {
        let Some(attribute) = c.optional::<&Attribute>(name)? else { continue };
        let value = match *attribute {
            Attribute::Int(number) => number.try_into().ok().map(Scalar::Int),
            Attribute::Float(number) => Some(Scalar::Float(number as f32)),
            Attribute::Bool(flag) => Some(Scalar::Bool(flag)),
            _ => None,
        };
        options.push((name, value.ok_or_else(|| invalid!("its attribute {name} cannot be {attribute:?}"))?));
    }
    let [offsets, scores, anchors] = c.operands()?;
    let op = Op::Detection(Arc::new(Detection::new(&options)?));
    c.node(op, &[offsets, scores, c.materialized(anchors)], Vec::new())
}

fn stand_in(c: &Call<'_>) -> Result<ValueId> {
    let name: &str = c.get("implements")?;
    Err(unsupported!("the function only stands in for `{name}`, which xconv has no lowering for"))
}
