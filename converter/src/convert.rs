//! The pipeline: read, lower, rewrite, legalize, quantize.

use std::path::Path;

use xconv_ir::Model;

use crate::load::{Loaded, load};
use crate::lower::{Settings, lower};
use crate::{Options, Result};

/// A converted model, ready to be written.
#[derive(Debug)]
pub struct Converted {
    pub(crate) model: Model,
    warnings: Vec<String>,
}

/// Reads a model in any format as a float core graph with its rewrites done, and returns warnings with it.
pub(crate) fn import(path: &Path, options: &Options) -> Result<(Model, Vec<String>)> {
    let settings = Settings { input_shapes: options.input_shapes.clone(), for_quantizing: false };
    let (model, warnings) = match load(path, options)? {
        Loaded::Source(module) => lower(&module, &settings)?,
        Loaded::Tflite(model) => (model, Vec::new()),
    };
    Ok((model, warnings))
}

/// Converts the model at `path`: a SavedModel, a GraphDef, StableHLO text or bytecode, or a float `.tflite` file.
pub fn convert(path: impl AsRef<Path>, options: &Options) -> Result<Converted> {
    let (model, warnings) = import(path.as_ref(), options)?;
    Ok(Converted { model, warnings })
}

impl Converted {
    /// What the user should know about the result, one sentence each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
