//! The core graph as TensorFlow operators, printed as MLIR or written as a SavedModel.
//!
//! A [`Program`] is a source graph again, so the bodies of template functions join it just as the MLIR reader gives
//! them. Every value in it has a type.

mod body;
pub(crate) mod c;
mod family;
mod plain;
mod saved_model;
mod scaling;
mod text;
mod translate;

use std::collections::BTreeMap;
use std::path::Path;

use xconv_ir::Model;
use xconv_templates::{Library, Opset};

use crate::Result;
use crate::read::source::{Entry, Region};

#[derive(Debug)]
pub(crate) struct Program {
    entries: Vec<Entry>,
    /// Branches, loop bodies and the quantized functions in use.
    functions: BTreeMap<String, Region>,
    /// Gives the variables their first values, if there are any.
    initializer: Option<Region>,
}

impl Program {
    /// Quantized layers become calls to the functions that `library` has for `opset`.
    pub fn new(model: &Model, library: &Library, opset: Opset) -> Result<Self> {
        translate::program(model, library, opset)
    }

    /// The MLIR text. Long constants follow the module, in its resource section.
    pub fn text(&self) -> String {
        text::print(self)
    }

    /// Makes `folder`, or replaces the model in it. A folder that holds anything but no SavedModel is refused.
    pub fn write_saved_model(&self, folder: &Path) -> Result<()> {
        saved_model::write(self, folder)
    }
}
