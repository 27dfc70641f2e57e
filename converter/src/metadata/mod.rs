//! What a file tells an app of its inputs and outputs: the entry `TFLITE_METADATA`, and the label files in its archive.
//!
//! MediaPipe and TFLite's support libraries read both. They describe the first signature alone.

mod labels;
mod read;
#[allow(unsafe_code, unsafe_op_in_unsafe_fn, unused, clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
#[path = "schema_generated.rs"]
mod schema;
mod write;

#[cfg(feature = "cli")]
pub(crate) use labels::read_labels;
pub(crate) use write::describe;

use crate::pixels::Normalization;

pub(crate) const ENTRY: &str = "TFLITE_METADATA";

/// The mean and then the std that a file applies itself, as little-endian floats. In [`ENTRY`] they would ask an app to
/// apply them a second time.
const FOLDED_ENTRY: &str = "xconv_folded_normalization_v1";

#[derive(Debug, Clone, Default, serde::Serialize)]
pub(crate) struct Description {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

#[derive(Debug, Clone, Default, serde::Serialize)]
pub(crate) struct Port {
    pub name: String,
    pub kind: Kind,
    #[serde(flatten)]
    pub normalization: Option<Normalization>,
    /// Whether the file applies the normalization itself, and so takes raw pixels.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub folded: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    #[default]
    Features,
    RgbImage,
    GreyImage,
    Boxes,
    Audio,
}

impl Description {
    /// The input that has a mean and a std.
    pub fn normalized_input(&self) -> Option<&Port> {
        self.inputs.iter().find(|input| input.normalization.is_some())
    }

    /// The class names of the first output that has any.
    pub fn labels(&self) -> &[String] {
        self.outputs.iter().map(|output| &output.labels[..]).find(|labels| !labels.is_empty()).unwrap_or_default()
    }
}
