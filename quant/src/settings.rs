//! What the quantizer is asked to do, and whether that fits the model.

use std::collections::BTreeMap;

use xconv_capabilities::{Capabilities, Feature};
use xconv_ir::{DType, Model, Signature};
use xconv_templates::{Library, Opset};

use crate::recipe::WeightFormat;
use crate::scaling::is_real;
use crate::scope::{graphs, nodes};
use crate::{Error, Expectation, Progress, Recipe, Result};

/// The type that a model's float inputs or outputs get.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoType {
    #[default]
    Float32,
    Int8,
    Uint8,
    Int16,
}

impl IoType {
    /// The integer type, if it is one.
    pub(crate) fn storage(self) -> Option<DType> {
        match self {
            Self::Float32 => None,
            Self::Int8 => Some(DType::I8),
            Self::Uint8 => Some(DType::U8),
            Self::Int16 => Some(DType::I16),
        }
    }
}

/// `xconv::QuantizeOptions` documents the fields that it shares.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub struct Settings<'a> {
    pub recipe: Recipe,
    pub capabilities: Capabilities,
    pub input_type: IoType,
    pub output_type: IoType,
    pub input_ranges: BTreeMap<String, [f32; 2]>,
    pub default_range: Option<[f32; 2]>,
    pub strict: bool,
    pub min_sqnr: Option<f64>,
    /// What the model's first layers tell of its inputs.
    pub expectations: Vec<Expectation>,
    pub library: &'a Library,
    /// The opset of the SavedModel that the result is for, or `None` for a `.tflite` file.
    pub opset: Option<Opset>,
    /// The inputs that the samples leave out, since the outputs of the same names feed them.
    pub carried: Vec<String>,
    pub progress: Option<fn(Progress)>,
}

impl Settings<'_> {
    pub(crate) fn is_for_tflite(&self) -> bool {
        self.opset.is_none()
    }

    /// Whether operators may run in float for the sake of accuracy. Integer inputs or outputs are a sign of a device
    /// that has no use for floats.
    pub(crate) fn may_use_float(&self) -> bool {
        let has_float_io = [self.input_type, self.output_type] == [IoType::Float32; 2];
        self.capabilities.has(Feature::FastFloat) && has_float_io && !self.strict
    }

    pub(crate) fn tell(&self, progress: Progress) {
        self.progress.iter().for_each(|listener| listener(progress));
    }

    pub(crate) fn check(&self, model: &Model) -> Result<()> {
        let fault = self.model_fault(model).or_else(|| self.range_fault(model));
        fault.map_or(Ok(()), |message| Err(Error::Settings(message)))
    }

    fn model_fault(&self, model: &Model) -> Option<String> {
        let mut values = graphs(model).into_iter().flat_map(|graph| &graph.values);
        if self.recipe.mode().is_some() && values.any(|value| value.ty.quantization.is_some()) {
            return Some("the model is quantized already; quantize its float source instead".into());
        }
        if self.recipe.usual().weights == WeightFormat::Int4 && !self.capabilities.has(Feature::BlockwiseWeights) {
            return Some(format!(
                "--target {} has no kernel for 4-bit weights in blocks; use 8 bits",
                self.capabilities
            ));
        }
        let names: Vec<_> = nodes(model).map(|(_, node)| &node.location).collect();
        if let Some(flag) = self.recipe.misfit() {
            return Some(format!(
                "{flag} does not go with this --quantize: int8 and int16x8 mix with each other, and another mode \
                 takes only layers of wider weights"
            ));
        }
        if let Some(flag) = self.recipe.unused_pattern(&names) {
            return Some(format!("{flag} matches no layer; `xconv inspect --graph` lists their names"));
        }
        if let Some(flag) = self.recipe.shadowed_pattern(&names) {
            return Some(format!("{flag} decides no layer, since an earlier pattern matches them all"));
        }
        if let Some(name) = self.recipe.strays() {
            return Some(format!("--widened gives {name} a mode that this --quantize does not widen to"));
        }
        let gone = self.recipe.widened_before.keys().find(|name| !names.contains(name))?;
        Some(format!("--widened {gone} matches no layer: take `widened` out of the recipe, to search again"))
    }

    fn range_fault(&self, model: &Model) -> Option<String> {
        let has_float_input = |name: &String, Signature { input_names, graph, .. }: &Signature| {
            input_names.iter().zip(&graph.inputs).any(|(own, &id)| own == name && is_real(graph, id))
        };
        let is_known = |name: &&String| model.signatures.iter().any(|signature| has_float_input(name, signature));
        if let Some(name) = self.input_ranges.keys().find(|name| !is_known(name)) {
            return Some(format!("a range is given for `{name}`, but the model has no such float input"));
        }
        let mut ranges = self.input_ranges.values().chain(&self.default_range);
        let [low, high] = ranges.find(|[low, high]| !(low < high && (high - low).is_finite()))?;
        Some(format!("{low} to {high} is no range: both ends must be finite, and the first lower"))
    }
}
