//! Calibration and quantization of xconv's core graphs. It knows nothing of TensorFlow.
//!
//! Each graph passes through the same steps: [`ranges`] says what each value must hold, [`precision`] which operators
//! run on integers, [`groups`] which values share a format, and [`emit`] writes the result.

mod bounds;
mod calibrate;
mod check;
mod emit;
mod equalize;
mod error;
mod facts;
mod family;
mod flow;
mod format;
mod groups;
mod outliers;
mod precision;
mod prepare;
mod quantizer;
mod ranges;
mod report;
mod role;
mod scope;
mod settings;
mod tables;
mod warnings;
mod weights;
mod widen;

pub use check::Distance;
pub use error::{Error, Result};
pub use family::Families;
pub use quantizer::{Quantizer, has_trained_ranges};
pub use report::{Note, NoteKind, OperatorCounts, OutputQuality, Report};
pub use settings::{IoType, Mode, Settings};
