//! Operators that TFLite does not define. A file names them, and holds their options as bytes.

use crate::tflite::flexbuffer::{self, Scalar};
use crate::{Result, Type, invalid, require};

/// An operator that only the user's own runtime knows. xconv carries it along, and cannot run it.
#[derive(Debug, Clone, PartialEq)]
pub struct Custom {
    pub name: String,
    pub version: i32,
    pub options: Vec<u8>,
    /// As the file states them, since there is no shape rule to ask.
    pub results: Vec<Type>,
}

/// A part of a graph under a name, such as `odml.rms_norm`. A runtime that knows the name may run its own kernel for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Composite {
    pub name: String,
    pub version: i32,
    /// A FlexBuffer that only such a kernel reads.
    pub attributes: Vec<u8>,
}

/// The last step of an SSD detector: it decodes boxes against their anchors, and suppresses those that overlap.
#[derive(Debug, Clone, PartialEq)]
pub struct Detection {
    pub max_detections: usize,
    /// How many of a box's best classes the fast suppression reports.
    pub classes_per_detection: usize,
    /// How many boxes of one class the regular suppression keeps.
    pub detections_per_class: usize,
    /// Whether each class is suppressed on its own, rather than all at once by each box's best score.
    pub is_regular: bool,
    pub score_threshold: f32,
    pub iou_threshold: f32,
    /// The scores may have one more column before these, for the background.
    pub classes: usize,
    /// What a box's y, x, height and width are divided by.
    pub scales: [f32; 4],
    /// The bytes that all the above were read from.
    options: Vec<u8>,
}

impl Detection {
    pub const NAME: &str = "TFLite_Detection_PostProcess";

    /// From options by their names in TFLite, such as `max_detections`.
    pub fn new(options: &[(&str, Scalar)]) -> Result<Self> {
        Self::from_bytes(flexbuffer::write_map(options))
    }

    pub fn from_bytes(options: Vec<u8>) -> Result<Self> {
        let map = flexbuffer::Map::new(&options).ok_or_else(|| invalid!("its options are damaged"))?;
        let number = |name: &str| map.number(name).ok_or_else(|| invalid!("its option {name} is missing"));
        let count = |name: &str| {
            let count = number(name)?;
            require!((1.0..=f64::from(i32::MAX)).contains(&count), "its option {name} cannot be {count}");
            Ok(count as usize)
        };
        let real = |name: &str| number(name).map(|value| value as f32);
        let is_regular = map.number("use_regular_nms").is_some_and(|flag| flag != 0.0);
        let limits_each_class = is_regular && map.number("detections_per_class").is_some();
        let iou_threshold = real("nms_iou_threshold")?;
        require!(iou_threshold > 0.0 && iou_threshold <= 1.0, "its option nms_iou_threshold cannot be {iou_threshold}");
        Ok(Self {
            max_detections: count("max_detections")?,
            classes_per_detection: count("max_classes_per_detection")?,
            detections_per_class: if limits_each_class { count("detections_per_class")? } else { 100 },
            is_regular,
            score_threshold: real("nms_score_threshold")?,
            iou_threshold,
            classes: count("num_classes")?,
            scales: [real("y_scale")?, real("x_scale")?, real("h_scale")?, real("w_scale")?],
            options,
        })
    }

    pub fn options(&self) -> &[u8] {
        &self.options
    }
}
