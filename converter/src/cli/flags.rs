//! The flags that say how to convert, which `convert`, `check`, a golden manifest and the Python package share.

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};

use super::quantize::Quantize;
use super::recipe;
use super::samples::Samples;
use super::selection::Selection;
use crate::metadata::read_labels;
use crate::{Error, Format, Opset, Options, Result, Target};

#[derive(Parser)]
#[command(no_binary_name = true, name = "args", about = None, long_about = None)]
pub(super) struct Flags {
    /// What to write
    #[arg(long, value_enum, default_value = "tflite")]
    pub to: To,
    /// The operators of a quantized SavedModel: integer arithmetic in ordinary ones, or UniformQuantized*
    #[arg(long, value_enum, default_value = "tf")]
    opset: OpsetName,
    /// The runtime that must load the file: a TFLite version such as 2.14, or gpu, micro or ethos-u
    #[arg(long, value_name = "RUNTIME")]
    target: Option<Target>,
    /// For the stand-ins for TensorFlow's converter: a model's own ranges take the place of --quantize
    #[arg(long, hide = true)]
    unless_trained: bool,
    /// A TOML file of these flags; one on the command line replaces the file's
    #[arg(long, value_name = "FILE")]
    pub recipe: Option<PathBuf>,
    /// The names of the classes, one on each line, for the file's metadata
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Exit with 1, and write nothing, if there is a warning
    #[arg(long)]
    deny_warnings: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    samples: Samples,
    #[command(flatten)]
    quantize: Quantize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum To {
    Tflite,
    SavedModel,
    Mlir,
    /// The .tflite file as a C array, named after the output file, with a header beside it
    C,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum OpsetName {
    Tf,
    Uniform,
}

impl From<OpsetName> for Opset {
    fn from(name: OpsetName) -> Self {
        match name {
            OpsetName::Tf => Self::Tf,
            OpsetName::Uniform => Self::Uniform,
        }
    }
}

impl Flags {
    /// Relative paths start at `folder`.
    pub fn into_options(self, folder: &Path) -> Result<Options> {
        let format = match self.to {
            To::Tflite | To::C => Format::Tflite,
            To::SavedModel => Format::SavedModel,
            To::Mlir => Format::Mlir,
        };
        let quantize = self.quantize.into_options(folder, &self.samples)?;
        Ok(Options {
            input_mean: self.samples.input_mean,
            input_std: self.samples.input_std,
            labels: self.labels.map(|path| read_labels(&folder.join(path))).transpose()?.unwrap_or_default(),
            deny_warnings: self.deny_warnings,
            format,
            opset: self.opset.into(),
            target: self.target,
            quantize,
            prefers_trained_ranges: self.unless_trained,
            ..self.selection.into_options()
        })
    }
}

/// The options that flags of `xconv convert` stand for. Relative paths start at `folder`.
pub fn parse_options(flags: &[String], folder: &Path) -> Result<Options> {
    let flags = recipe::expand(flags.iter().map(Into::into).collect(), &Flags::command(), folder)?;
    Flags::try_parse_from(flags).map_err(|error| Error::Options(first_paragraph(&error)))?.into_options(folder)
}

/// The error without clap's advice on usage.
pub(super) fn first_paragraph(error: &clap::Error) -> String {
    error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().to_owned()
}
