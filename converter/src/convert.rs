//! The pipeline: read, lower, rewrite, legalize, quantize, encode.

use std::path::Path;

use xconv_ir::{Model, tflite};

use crate::load::{Loaded, load};
use crate::lower::{Settings, lower};
use crate::rewrite::rewrite;
use crate::{Error, Format, Options, Report, Result, files};

/// A converted model, ready to be saved.
pub struct Converted {
    pub(crate) model: Model,
    output: Output,
    report: Report,
}

enum Output {
    Tflite(tflite::Encoded),
}

/// Reads a model in any format as a core graph, and returns warnings with it. A source model gets its rewrites; a
/// `.tflite` file stays as it is.
pub(crate) fn import(path: &Path, options: &Options) -> Result<(Model, Vec<String>)> {
    let module = match load(path, options)? {
        Loaded::Source(module) => module,
        Loaded::Tflite(model) => return Ok((model, Vec::new())),
    };
    let settings = Settings {
        input_shapes: options.input_shapes.clone(),
        for_quantizing: options.quantize.mode.is_some(),
        drops_nan: options.quantize.mode.is_some_and(crate::Mode::is_integer),
    };
    let (mut model, warnings) = lower(&module, &settings)?;
    if !options.skip_rewrites {
        rewrite(&mut model)?;
    }
    Ok((model, warnings))
}

/// Converts the model at `path`: a SavedModel, a GraphDef, StableHLO text or bytecode, or a float `.tflite` file.
pub fn convert(path: impl AsRef<Path>, options: &Options) -> Result<Converted> {
    let library = options.quantize.library()?;
    let (mut model, mut warnings) = import(path.as_ref(), options)?;
    crate::legalize::legalize(&mut model, options.target)?;
    let (mut model, quantization) = crate::quantize::quantize(model, options, &library)?;
    warnings.extend(quantization.iter().flat_map(|report| report.warnings.clone()));
    crate::legalize::separate_outputs(&mut model);
    let output = match options.format {
        Format::Tflite => Output::Tflite(tflite::encode(&model)?),
        Format::SavedModel | Format::Mlir => return Err(Error::Options("this format is not supported".into())),
    };
    let bytes = match &output {
        Output::Tflite(encoded) => Some(encoded.size() as u64),
    };
    let operators = model.signatures.iter().map(|signature| signature.graph.node_count()).sum();
    Ok(Converted { model, output, report: Report { operators, bytes, quantization, warnings } })
}

impl Converted {
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Writes the file or folder whole, or leaves `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        match &self.output {
            Output::Tflite(encoded) => files::replace(path.as_ref(), |file| encoded.write_to(file)),
        }
    }

    /// The contents of the file. A SavedModel is a folder, and has none.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        match &self.output {
            Output::Tflite(encoded) => Ok(encoded.to_vec()),
        }
    }
}

impl std::fmt::Debug for Converted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Converted").field("report", &self.report).finish_non_exhaustive()
    }
}
