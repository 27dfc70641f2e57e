//! A quantization-aware TensorFlow and StableHLO to TFLite converter.

mod builder;
#[doc(hidden)]
pub mod cli;
mod convert;
mod data;
mod error;
mod export;
mod files;
mod golden;
mod inspect;
mod legalize;
mod load;
mod lower;
mod micro;
mod mlir;
mod options;
mod quantize;
mod report;
mod rewrite;
mod source;
mod target;
mod tensorflow;

pub use convert::{Converted, convert};
pub use data::Data;
pub use error::{Error, Result};
pub use lower::{Obstacle, Obstacles};
pub use options::{Format, Options};
pub use quantize::QuantizeOptions;
pub use report::Report;
pub use target::Target;
pub use xconv_quant::{IoType, Mode, Note, NoteKind, OperatorCounts, OutputQuality, Report as QuantizationReport};
pub use xconv_templates::Opset;
