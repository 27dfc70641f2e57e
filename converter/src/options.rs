//! What to convert, and how.

use std::collections::BTreeMap;

use xconv_capabilities::Capabilities;

use crate::pixels::{Normalization, Pixels};
use crate::read::Selection;
use crate::{IoType, Opset, QuantizeOptions, Result, Target};

/// The default converts the default signature, with no quantization but the graph's own.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The signatures to put into the file. None means `serving_default` or the only one, and `*` means all.
    pub signatures: Vec<String>,
    /// The tags of the SavedModel's graph. None means `serve`, or the only graph.
    pub tags: Vec<String>,
    /// The nodes at which the graph starts. It is cut there.
    pub inputs: Vec<String>,
    /// The nodes at which the graph ends.
    pub outputs: Vec<String>,
    /// Shapes by input name. A size of `None` stays as the model has it.
    pub input_shapes: BTreeMap<String, Vec<Option<usize>>>,
    /// The inputs and outputs whose channels, on axis 1 in the source, go last.
    pub channels_last: Vec<String>,
    /// What to write.
    pub format: Format,
    /// The operators of a quantized SavedModel or MLIR text.
    pub opset: Opset,
    /// The runtime that must load the file. None means the latest LiteRT.
    pub target: Option<Target>,
    pub quantize: QuantizeOptions,
    /// The model takes `(pixel - mean) / std`: one number for all channels, or one for each. Pictures and `uint8`
    /// samples are prepared so, and the metadata says so. A `uint8` input takes raw pixels, and the file does the rest.
    pub input_mean: Vec<f32>,
    /// See `input_mean`.
    pub input_std: Vec<f32>,
    /// The names of the classes, for the metadata.
    pub labels: Vec<String>,
    /// Fails with [`Error::Warnings`](crate::Error::Warnings) if the report would hold any.
    pub deny_warnings: bool,
    /// Is told how many calibration samples are done, and how many there are.
    #[doc(hidden)]
    pub progress: Option<fn(usize, usize)>,
    /// Is told how far the slow steps after calibration have come.
    #[doc(hidden)]
    pub later_progress: Option<fn(xconv_quant::Progress)>,
    /// Sets the mode aside if the model was trained with ranges of its own, as TensorFlow's converter does.
    #[doc(hidden)]
    pub prefers_trained_ranges: bool,
    /// Leaves the graph as it was lowered, so that tests can hold the rewrites against it.
    #[doc(hidden)]
    pub skip_rewrites: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A `.tflite` file.
    #[default]
    Tflite,
    /// A TensorFlow SavedModel folder with no XLA operator in it.
    SavedModel,
    /// The graph as `tf.*` operators, in MLIR text.
    Mlir,
}

impl Options {
    pub(crate) fn pixels(&self) -> Result<Pixels> {
        let normalization = Normalization::new(&self.input_mean, &self.input_std)?;
        Ok(Pixels { is_folded: normalization.is_some() && self.quantize.input_type == IoType::Uint8, normalization })
    }

    /// The target, if it is one that keeps recurrent cells rolled, and they will compute on integers.
    pub(crate) fn rolls_cells(&self) -> Option<Capabilities> {
        Some(Target::capabilities(self.target)).filter(|own| own.keeps_cells_rolled() && self.quantize.is_integer())
    }

    /// Whether any option but the target asks for something else than the model as it is.
    #[cfg(feature = "cli")]
    pub(crate) fn changes_model(&self) -> bool {
        let others = Self { target: None, deny_warnings: false, ..self.clone() };
        // Samples cannot be compared, and by the printed form an option that is added later counts too.
        format!("{others:?}") != format!("{:?}", Self::default())
    }

    pub(crate) fn selection(&self) -> Selection {
        Selection {
            signatures: self.signatures.clone(),
            tags: self.tags.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            reshapes_inputs: !self.input_shapes.is_empty(),
        }
    }
}
