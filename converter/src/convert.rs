//! The pipeline: read, lower, rewrite, legalize, quantize, encode.

use std::io::Write;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use xconv_capabilities::Feature;
use xconv_ir::tflite::without_state_variables;
use xconv_ir::{Bytes, DType, Graph, Model, Op, Tensor, Value};
use xconv_quant::{Expectation, expectations, has_trained_ranges};
use xconv_templates::Library;

use crate::cut::{self, Lowered};
use crate::lower::{Settings, lower};
use crate::quantize::quantize;
use crate::read::{Attachments, Loaded, load};
use crate::rewrite::{put_channels_last, rewrite};
use crate::sources::Sources;
use crate::target::legalize::legalize;
use crate::target::{composites, finish, gpu_note};
use crate::write::c::CArray;
use crate::write::{Program, saved_model, tflite};
use crate::{Error, Format, Opset, Options, Report, Result, Sample, Target, files, metadata, pixels, recurrent};

/// A converted model, ready to be saved. It no longer needs the files that it came from.
pub struct Converted {
    pub(crate) model: Model,
    output: Output,
    pub(crate) report: Report,
    pub(crate) sources: Sources,
}

enum Output {
    Tflite(tflite::Encoded),
    Text(String),
    SavedModel(saved_model::Encoded),
}

pub(crate) struct Imported {
    pub model: Model,
    /// What the model's first steps told of its inputs, before they were rewritten.
    expectations: Vec<Expectation>,
    pub warnings: Vec<String>,
    pub attachments: Attachments,
    weight_files: Vec<PathBuf>,
}

/// Reads a model in any format as a core graph. A source model gets its rewrites; a `.tflite` file stays as it is.
pub(crate) fn import(path: &Path, options: &Options) -> Result<Imported> {
    let Lowered { mut model, warnings, attachments, weight_files } = cut::read(path, options, read)?;
    if attachments.is_some() && !options.channels_last.is_empty() {
        return Err(Error::Options("--channels-last cannot change a .tflite file; convert its source instead".into()));
    }
    put_channels_last(&mut model, &options.channels_last)?;
    let pixels = options.pixels()?;
    pixels.normalization.iter().try_for_each(|normalization| pixels::check(&model, normalization))?;
    pixels.folded().into_iter().try_for_each(|normalization| pixels::fold(&mut model, normalization))?;
    let is_quantizing = options.quantize.mode.is_some();
    if is_quantizing && attachments.is_some() {
        model.signatures.iter_mut().for_each(|signature| gather_float_rows(&mut signature.graph));
    }
    let expectations = if is_quantizing { expectations(&model) } else { Vec::new() };
    if !options.skip_rewrites && attachments.is_none() {
        rewrite(&mut model, Target::capabilities(options.target), &options.quantize.recipe(options.quantize.mode))?;
        if let Some(capabilities) = options.rolls_cells() {
            recurrent::fuse(&mut model, capabilities, &options.quantize.recipe(options.quantize.mode))?;
        }
    }
    model.signatures.iter().for_each(|signature| compute_weights(&signature.graph));
    Ok(Imported { model, expectations, warnings, attachments: attachments.unwrap_or_default(), weight_files })
}

fn read(path: &Path, options: &Options) -> Result<Lowered> {
    let module = match load(path, &options.selection())? {
        Loaded::Source(module) => module,
        Loaded::Tflite(model, mut attachments) => {
            let warnings = std::mem::take(&mut attachments.warnings);
            return Ok(Lowered { model, warnings, attachments: Some(*attachments), weight_files: Vec::new() });
        }
    };
    let capabilities = Target::capabilities(options.target);
    let settings = Settings {
        input_shapes: options.input_shapes.clone(),
        closes_sizes: !capabilities.has(Feature::OpenSizes),
        has_fourier_kernel: capabilities.has_operator(&Op::Rfft2D) && !options.quantize.strict,
        is_integer: options.quantize.is_integer(),
        rolls_cells: options.rolls_cells(),
        unrolls_loops: !capabilities.has(Feature::ControlFlow) && !capabilities.has(Feature::Npu),
    };
    let (model, warnings) = lower(&module, &settings)?;
    Ok(Lowered { model, warnings, attachments: None, weight_files: module.weight_files })
}

/// A lookup in a float table is a `GATHER`, and as one the quantizer compresses its table.
fn gather_float_rows(graph: &mut Graph) {
    for node in &mut graph.nodes {
        node.regions.iter_mut().for_each(gather_float_rows);
        if node.op == (Op::EmbeddingLookup { dequantizes: false }) {
            node.op = Op::Gather { axis: 0, batch_dims: 0 };
        }
    }
}

/// Does the folding that was deferred, in parallel.
fn compute_weights(graph: &Graph) {
    let constants = graph.values.iter().filter_map(|value| value.constant.as_ref().map(Tensor::bytes));
    let pending: Vec<&Bytes> = constants.filter(|bytes| bytes.is_pending()).collect();
    if !pending.is_empty() {
        pending.par_iter().with_max_len(1).for_each(|bytes| _ = bytes.first());
    }
    graph.nodes.iter().flat_map(|node| &node.regions).for_each(compute_weights);
}

/// Converts the model at `path`: a SavedModel, a GraphDef, StableHLO, ONNX, or a float `.tflite` file.
///
/// ```
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/digits");
/// let mut options = xconv::Options::default();
/// options.quantize.mode = Some(xconv::Mode::Int8);
/// options.quantize.calibration = Some(xconv::Data::open(format!("{folder}/calibration.npz"))?);
/// let converted = xconv::convert(format!("{folder}/saved_model"), &options)?;
///
/// let quality = &converted.report().quantization.as_ref().unwrap().outputs[0];
/// assert!(!quality.is_poor());
/// assert_eq!(&converted.to_bytes()?[4..8], b"TFL3");
/// # Ok::<(), xconv::Error>(())
/// ```
pub fn convert(path: impl AsRef<Path>, options: &Options) -> Result<Converted> {
    convert_in_place(path, options).map(Converted::detached).map_err(Target::library_error)
}

/// [`convert`] for a result that is used at once. Its weights stay in the source's files, which saves copying them.
pub(crate) fn convert_in_place(path: impl AsRef<Path>, options: &Options) -> Result<Converted> {
    run(path.as_ref(), options, None)
}

/// [`convert`], calibrated on samples as an iterator gives them. Only a few are held at a time.
///
/// ```
/// use xconv::runtime::{Input, ndarray::Array4};
///
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/digits/saved_model");
/// let mut options = xconv::Options::default();
/// options.quantize.mode = Some(xconv::Mode::Int8);
/// let images = (0..16u8).map(|shade| Array4::from_elem((1, 20, 20, 1), f32::from(shade) * 17.0));
/// let converted = xconv::convert_with_samples(model, &options, images.map(|x| vec![Input::new("image", &x)]))?;
/// assert_eq!(converted.report().quantization.as_ref().unwrap().calibration_samples, 16);
/// # Ok::<(), xconv::Error>(())
/// ```
pub fn convert_with_samples(
    path: impl AsRef<Path>,
    options: &Options,
    samples: impl IntoIterator<Item = impl Into<Sample>>,
) -> Result<Converted> {
    run(path.as_ref(), options, Some(&mut samples.into_iter().map(Into::into)))
        .map(Converted::detached)
        .map_err(Target::library_error)
}

fn run(path: &Path, options: &Options, samples: Option<&mut dyn Iterator<Item = Sample>>) -> Result<Converted> {
    let (custom, mut warnings) = options.quantize.custom_library()?;
    // Expanding the built-in templates takes as long as converting a small model, so it waits until they are needed.
    let library = || custom.as_ref().unwrap_or_else(|| Library::builtin());
    if options.format != Format::Tflite && options.target.is_some() {
        return Err(Error::Options("--target names a TFLite runtime, so it needs --to tflite".into()));
    }
    if options.format == Format::Tflite && options.opset != Opset::Tf {
        return Err(Error::Options("--opset needs --to saved-model or --to mlir".into()));
    }
    if options.format != Format::Tflite && !options.labels.is_empty() {
        return Err(Error::Options("--labels go into a .tflite file's metadata, so they need --to tflite".into()));
    }
    let Imported { mut model, expectations, warnings: import_warnings, mut attachments, weight_files } =
        import(path, options)?;
    if options.prefers_trained_ranges && has_trained_ranges(&model) {
        // The rewrites were chosen for the mode, so the model is read again without one.
        let mut as_trained = Options { prefers_trained_ranges: false, ..options.clone() };
        as_trained.quantize.mode = None;
        return run(path, &as_trained, samples);
    }
    warnings.extend(import_warnings);
    composites::settle(&mut model, options);
    let capabilities = Target::capabilities(options.target);
    if options.format == Format::Tflite && !is_finished(&model, options) {
        legalize(&mut model, capabilities, options.quantize.integers())
            .map_err(|error| Target::with_other_obstacles(options.target, error, &model))?;
    }
    let (mut model, quantization) = quantize(model, expectations, options, library, samples)?;
    warnings.extend(quantization.iter().flat_map(|report| report.warnings.clone()));
    let (output, bytes) = match options.format {
        Format::Tflite => {
            if options.rolls_cells().is_some_and(|capabilities| capabilities.has(Feature::Npu)) {
                recurrent::unroll(&mut model);
            }
            finish(&mut model, capabilities);
            warnings.extend(metadata::describe(
                &model.signatures[0],
                &options.pixels()?,
                &options.labels,
                &mut attachments,
            )?);
            let (encoded, stale_facts) = tflite::encode(&model, attachments)?;
            warnings.extend(stale_facts);
            options.target.map(|target| target.check(&model, encoded.operators())).transpose()?;
            let is_integer = options.quantize.is_integer();
            let fallbacks = |target: Target| target.fallback_warning(&without_state_variables(&model), is_integer);
            warnings.extend(options.target.and_then(fallbacks));
            let bytes = encoded.size();
            (Output::Tflite(encoded), Some(bytes))
        }
        Format::SavedModel => {
            (Output::SavedModel(Program::new(&model, library(), options.opset)?.saved_model()?), None)
        }
        Format::Mlir => {
            let text = Program::new(&model, library(), options.opset)?.text();
            let bytes = text.len() as u64;
            (Output::Text(text), Some(bytes))
        }
    };
    if options.deny_warnings && !warnings.is_empty() {
        return Err(Error::Warnings(warnings));
    }
    let operators = model.signatures.iter().map(|signature| signature.graph.node_count()).sum();
    let is_for_any_delegate = options.format == Format::Tflite && options.target.is_none();
    let notes = Vec::from_iter(is_for_any_delegate.then(|| gpu_note(&model)).flatten());
    let report = Report { operators, bytes, quantization, warnings, notes };
    let files = weight_files.iter().map(PathBuf::as_path).chain([path]);
    Ok(Converted { model, output, report, sources: Sources::new(files, options.quantize.calibration.as_ref()) })
}

/// Whether the model is a compressed `.tflite` file. That has been within TFLite's kernels before, and legalizing
/// would expand its weights.
fn is_finished(model: &Model, options: &Options) -> bool {
    let has_scales = |graph: &Graph| graph.values.iter().any(|value| value.ty.quantization.is_some());
    let has_half_weights = |graph: &Graph| {
        let is_half = |value: &Value| value.ty.dtype == DType::F16 && value.constant.is_some();
        graph.nodes.iter().any(|node| node.op == Op::Dequantize && is_half(&graph[node.inputs[0]]))
    };
    // Another mode or another runtime starts from the float weights.
    let keeps_halves = options.quantize.mode.is_none() && options.target.is_none();
    let is_compressed = |graph: &Graph| has_scales(graph) || keeps_halves && has_half_weights(graph);
    model.signatures.iter().any(|signature| signature.graph.is_or_has_region(&is_compressed))
}

impl Converted {
    /// Lets go of the mapped source files, which their owner may now change.
    fn detached(mut self) -> Self {
        self.model = Model::default();
        if let Output::Tflite(encoded) = &mut self.output {
            encoded.detach();
        }
        self
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Writes the file or folder whole, or leaves `path` as it was. It never replaces the source model or the samples.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.sources.protect_from(path.as_ref())?;
        match &self.output {
            Output::Tflite(encoded) => files::replace(path.as_ref(), |file| encoded.write_to(file)),
            Output::Text(text) => files::replace(path.as_ref(), |file| file.write_all(text.as_bytes())),
            Output::SavedModel(encoded) => encoded.write(path.as_ref()),
        }
    }

    /// The `.tflite` file as C source: an aligned array called `name`, its length, and the operators to register.
    pub fn to_c_source(&self, name: &str) -> Result<String> {
        Ok(self.to_c_array(name)?.source())
    }

    /// The header that declares the array of [`Self::to_c_source`], and the size of TFLite Micro's arena.
    pub fn to_c_header(&self, name: &str) -> Result<String> {
        Ok(self.to_c_array(name)?.header())
    }

    fn to_c_array(&self, name: &str) -> Result<CArray> {
        match &self.output {
            Output::Tflite(encoded) => CArray::new(name, Bytes::new(encoded.to_vec())),
            _ => Err(Error::Options("only a .tflite file can be written as C source".into())),
        }
    }

    /// The contents of the file. A SavedModel is a folder, and has none.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        match &self.output {
            Output::Tflite(encoded) => Ok(encoded.to_vec()),
            Output::Text(text) => Ok(text.clone().into_bytes()),
            Output::SavedModel(_) => Err(Error::Options("a SavedModel is a folder: save it instead".into())),
        }
    }
}

impl std::fmt::Debug for Converted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Converted").field("report", &self.report).finish_non_exhaustive()
    }
}
