//! A quantization-aware TensorFlow and StableHLO to TFLite converter.

mod data;
mod error;
mod export;
mod files;
mod legalize;
mod mlir;
mod source;
mod tensorflow;

pub use error::{Error, Result};
