//! A quantization-aware TensorFlow and StableHLO to TFLite converter.
//!
//! [`convert`] reads a model and returns it [`Converted`], with a [`Report`]. [`runtime`] runs the result. The library
//! never prints or exits.
//!
//! ```
//! use xconv::runtime::{Input, Model, ndarray::Array4};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/digits/saved_model");
//! let converted = xconv::convert(path, &xconv::Options::default())?;
//! let model = Model::from_bytes(converted.to_bytes()?, Default::default())?;
//! let mut interpreter = model.interpreter()?;
//! let outputs = interpreter.run(&[Input::new("image", &Array4::<f32>::zeros((1, 20, 20, 1)))])?;
//! assert!((outputs.get::<f32>("digit")?.sum() - 1.0).abs() < 1e-5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the tools look at a converted graph"))]
mod convert;
mod cut;
mod data;
mod error;
mod files;
mod lower;
mod metadata;
mod obstacle;
mod options;
mod pixels;
mod quantize;
mod read;
mod recurrent;
mod report;
mod rewrite;
mod sources;
mod target;
mod templates;
#[cfg(test)]
mod tests;
#[cfg(feature = "cli")]
mod tools;
mod write;

pub use convert::{Converted, convert, convert_with_samples};
pub use data::{Data, Sample};
pub use error::{Error, Result};
pub use obstacle::{Obstacle, Obstacles};
pub use options::{Format, Options};
pub use quantize::QuantizeOptions;
pub use report::Report;
pub use target::Target;
pub use xconv_ir::Error as GraphError;
pub use xconv_quant::{
    CheckedOn, Error as QuantizationError, InputRange, IoType, Mode, Note, NoteKind, OperatorCounts, OutputQuality,
    Report as QuantizationReport,
};
pub use xconv_runtime as runtime;
pub use xconv_templates::{Error as TemplateError, Opset, Origin as TemplateLine};

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
