//! Calibration and quantization of xconv's core graphs. It knows nothing of TensorFlow.
//!
//! A [`recipe`] says how each layer is to be quantized. Each graph then passes through the same steps: [`ranges`] says
//! what each value must hold, [`precision`] which operators run on integers, [`groups`] which values share a format, and
//! [`emit`] writes the result, which [`check`] measures.

mod blocks;
mod bounds;
mod calibrate;
mod check;
mod emit;
mod equalize;
mod error;
mod expectation;
mod facts;
mod family;
mod flow;
mod format;
mod groups;
mod job;
mod outliers;
mod precision;
mod prepare;
mod progress;
mod quantizer;
mod ranges;
mod recipe;
mod report;
mod rescaling;
mod scaling;
mod scope;
mod search;
mod settings;
mod sharing;
mod state;
mod tables;
#[cfg(test)]
mod tests;
mod weights;

pub use check::Distance;
pub use error::{Error, Result};
pub use expectation::{Expectation, expectations};
pub use family::Families;
pub use progress::Progress;
pub use quantizer::{Quantizer, has_trained_ranges};
pub use recipe::{Mode, Recipe};
pub use report::{CheckedOn, InputRange, Note, NoteKind, OperatorCounts, OutputQuality, Report};
pub use settings::{IoType, Settings};
pub use state::{carrying, state_names};
pub use weights::LEAST_COMPRESSED;
