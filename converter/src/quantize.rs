//! The options of quantization, and the step that applies them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use xconv_ir::{DType, Graph, Location, Model, Signature};
use xconv_quant::{Expectation, IoType, Mode, Quantizer, Recipe, Settings, carrying, has_trained_ranges};
use xconv_templates::Library;

use crate::data::state::{calling_order, carried_inputs};
use crate::data::{Data, Purpose};
use crate::pixels::{self, Pixels, picture_input};
use crate::target::legalize::Integers;
use crate::{Error, Format, Options, QuantizationError, QuantizationReport, Result, Sample, Target};

/// How to quantize. The default applies only the ranges that the graph itself carries.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct QuantizeOptions {
    pub mode: Option<Mode>,
    /// Samples of the inputs. The integer modes need them, and every mode checks its result on them.
    pub calibration: Option<Data>,
    /// What the float inputs become.
    pub input_type: IoType,
    /// What the float outputs become.
    pub output_type: IoType,
    /// The least and greatest value of inputs, by name, in place of calibrated ones.
    pub input_ranges: BTreeMap<String, [f32; 2]>,
    /// The range of every activation that has no other. It serves to time a model, not to use one.
    pub default_range: Option<[f32; 2]>,
    /// Refuses to leave any operator in float.
    pub strict: bool,
    /// One scale for each layer's weights rather than for each channel, for old devices.
    pub per_tensor: bool,
    /// Takes ranges as calibration saw them: no equalisation, no bias correction, and no widening around outliers.
    pub min_max: bool,
    /// Gives more bits to the fewest layers that bring every output to this many decibels.
    pub min_sqnr: Option<f64>,
    /// Leaves in float each layer whose source name holds one of these patterns, where `*` and `?` are wildcards.
    pub keep_float: Vec<String>,
    /// A mode of their own for the layers of each pattern, where `None` is float32. The first that matches decides.
    pub layer_modes: Vec<(String, Option<Mode>)>,
    /// The layers that an earlier search for `min_sqnr` widened. If they still reach it, there is no search.
    #[doc(hidden)]
    pub widened: Vec<(String, Option<Mode>)>,
    /// A folder of templates that add to the built-in ones, or replace them.
    pub templates: Option<PathBuf>,
}

impl QuantizeOptions {
    /// The user's templates, if there are any, and the warnings that they draw.
    pub(crate) fn custom_library(&self) -> Result<(Option<Library>, Vec<String>)> {
        let Some(folder) = &self.templates else { return Ok((None, Vec::new())) };
        let library = Library::with_folder(folder)?;
        let warnings = crate::templates::check(&library)?;
        Ok((Some(library), warnings))
    }

    /// The recipe of `mode`, as the flags edit it.
    pub(crate) fn recipe(&self, mode: Option<Mode>) -> Recipe {
        let mut recipe = Recipe::new(mode);
        recipe.per_tensor = self.per_tensor;
        recipe.min_max = self.min_max;
        self.keep_float.iter().for_each(|pattern| recipe.keep_float(pattern));
        self.layer_modes.iter().for_each(|(pattern, mode)| recipe.set_mode(pattern, *mode));
        recipe.widened_before = self.widened.iter().map(|(name, mode)| (Location::new(name), *mode)).collect();
        recipe
    }

    /// Whether the mode stores activations as integers.
    pub(crate) fn is_integer(&self) -> bool {
        self.mode.is_some_and(Mode::is_integer)
    }

    /// Whether the user wants no float operator, or has a device that wants none.
    pub(crate) fn shuns_floats(&self) -> bool {
        self.strict || self.has_integer_io()
    }

    pub(crate) fn integers(&self) -> Integers {
        match (self.is_integer(), self.shuns_floats()) {
            (false, _) => Integers::Unwanted,
            (true, false) => Integers::Preferred,
            (true, true) => Integers::Required,
        }
    }

    fn has_integer_io(&self) -> bool {
        [self.input_type, self.output_type] != [IoType::Float32; 2]
    }

    /// The given ranges, and all of 0 to 255 for a `uint8` input of raw pixels, so that each level is its own value.
    fn input_ranges(&self, model: &Model, pixels: &Pixels) -> Result<BTreeMap<String, [f32; 2]>> {
        let mut ranges = self.input_ranges.clone();
        let has_pictures = self.calibration.as_ref().is_some_and(Data::holds_pictures);
        if !(pixels.is_folded || has_pictures && self.input_type == IoType::Uint8) {
            return Ok(ranges);
        }
        for signature in &model.signatures {
            let Some((position, _)) = picture_input(signature) else { continue };
            let Signature { input_names, graph, .. } = signature;
            let name = &input_names[position];
            if pixels.is_folded && self.input_ranges.contains_key(name) {
                return Err(Error::Options(format!("`{name}` takes raw pixels, so it cannot have an --input-range")));
            }
            if graph[graph.inputs[position]].ty.dtype == DType::F32 {
                ranges.entry(name.clone()).or_insert(pixels::RANGE);
            }
        }
        Ok(ranges)
    }

    /// Refuses what cannot take effect, so that no flag is quietly ignored.
    fn check(&self, is_trained: bool, has_samples: bool, format: Format) -> Result<()> {
        let is_integer = self.is_integer();
        let has_integer_io = self.has_integer_io();
        let has_ranges = !self.input_ranges.is_empty() || self.default_range.is_some();
        let tunes = has_samples || self.per_tensor || self.min_max || !self.keep_float.is_empty();
        let mut modes = self.layer_modes.iter().filter_map(|&(_, mode)| mode).chain(self.mode);
        let faults = [
            (!self.layer_modes.is_empty() && self.mode.is_none(), "--layer-mode needs --quantize"),
            (!self.widened.is_empty() && self.min_sqnr.is_none(), "--widened needs --min-sqnr"),
            (
                is_integer && !is_trained && !has_samples && self.default_range.is_none(),
                "this mode needs samples of the inputs: give --calibration data.npz, or use --quantize dynamic",
            ),
            (
                self.min_sqnr.is_some() && (self.mode.is_none() || !has_samples),
                "--min-sqnr needs --quantize and --calibration",
            ),
            (self.min_sqnr.is_some_and(|asked| !asked.is_finite()), "--min-sqnr takes a finite number of decibels"),
            (
                (has_integer_io || self.strict || has_ranges) && !is_integer && !is_trained,
                "integer inputs and outputs, given ranges and --strict need --quantize int8 or int16x8",
            ),
            (
                tunes && self.mode.is_none() && !is_trained,
                "--calibration, --per-tensor, --min-max and --keep-float need --quantize",
            ),
            (
                self.mode.is_some_and(|mode| !mode.has_scales()) && (self.per_tensor || self.min_max),
                "--per-tensor and --min-max choose scales, and float16 has none",
            ),
            (
                format != Format::Tflite && self.strict,
                "--strict needs --to tflite: a SavedModel or MLIR text keeps all but its layers in float",
            ),
            (
                format != Format::Tflite
                    && (modes.any(|mode| mode != Mode::Int8) || self.min_sqnr.is_some() || has_integer_io),
                "a SavedModel or MLIR text can only be quantized to int8, with float inputs and outputs",
            ),
        ];
        faults.iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, message)| Err(Error::Options((*message).into())))
    }
}

/// Quantizes if the options or the graph ask for it.
pub(crate) fn quantize<'l>(
    model: Model,
    expectations: Vec<Expectation>,
    options: &Options,
    library: impl FnOnce() -> &'l Library,
    samples: Option<&mut dyn Iterator<Item = Sample>>,
) -> Result<(Model, Option<QuantizationReport>)> {
    let own = &options.quantize;
    let is_trained = has_trained_ranges(&model);
    let has_samples = own.calibration.is_some() || samples.is_some();
    own.check(is_trained, has_samples, options.format)?;
    // Samples fill in what training left out, as far as int8 goes.
    let mode = own.mode.or((has_samples || own.default_range.is_some()).then_some(Mode::Int8));
    if mode.is_none() && (!is_trained || options.format != Format::Tflite) {
        return Ok((model, None));
    }
    let pixels = options.pixels()?;
    let mut samples = samples.into_iter().flatten().peekable();
    let carried = if own.has_integer_io() {
        Vec::new()
    } else {
        carried_inputs(&model, samples.peek(), own.calibration.as_ref())?
    };
    let settings = Settings {
        recipe: own.recipe(mode),
        capabilities: Target::capabilities(options.target),
        input_type: own.input_type,
        output_type: own.output_type,
        input_ranges: own.input_ranges(&model, &pixels)?,
        default_range: own.default_range,
        strict: own.strict,
        min_sqnr: own.min_sqnr,
        expectations,
        library: library(),
        opset: (options.format != Format::Tflite).then_some(options.opset),
        carried,
        progress: options.later_progress,
    };
    let Model { mut signatures, variables } = carrying(&model, &settings.carried)?;
    // Only the inputs matter here, and the weights must be free to go as the quantizer replaces them.
    signatures.iter_mut().for_each(|signature| signature.graph = inputs_alone(&signature.graph));
    let mut quantizer = Quantizer::new(model, &settings)?;
    let mut fed = vec![0; signatures.len()];
    for (number, sample) in samples.enumerate() {
        for (index, inputs) in
            sample.arrange(&signatures, &pixels).map_err(|cause| QuantizationError::sample(number, cause))?
        {
            fed[index] += 1;
            quantizer.push(index, inputs)?;
        }
    }
    if let Some(data) = &own.calibration {
        data.check_keys(&signatures)?;
        let data = data.with_pixels(pixels);
        let counts = signatures.iter().map(|signature| data.count(signature, Purpose::Calibration));
        let order =
            calling_order(&counts.collect::<Result<Vec<_>>>()?, &signatures, &settings.carried, !variables.is_empty());
        let mut streams: Vec<_> = signatures.iter().map(|own| data.samples(own, Purpose::Calibration)).collect();
        for (done, &index) in order.iter().enumerate() {
            options.progress.iter().for_each(|progress| progress(done + 1, order.len()));
            let Some(sample) = streams[index].next() else { continue };
            fed[index] += 1;
            quantizer.push(index, sample?)?;
        }
    }
    if let Some(index) = fed.iter().position(|&count| has_samples && count == 0) {
        let Signature { key, input_names, .. } = &signatures[index];
        return Err(Error::Options(format!(
            "the calibration data is empty: {key} has no samples of {}",
            input_names.join(", ")
        )));
    }
    let (model, report) = quantizer.finish()?;
    Ok((model, Some(report)))
}

fn inputs_alone(graph: &Graph) -> Graph {
    let mut bare = Graph::default();
    graph.inputs.iter().for_each(|&id| _ = bare.add_input(graph[id].ty.clone()));
    bare
}
