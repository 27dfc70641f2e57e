//! What the quantizer is asked to do.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use xconv_ir::DType;
use xconv_templates::{Library, Opset};

/// A way to quantize a float model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// int8 weights and activations.
    Int8,
    /// int8 weights and int16 activations.
    Int16x8,
    /// int8 weights. The runtime quantizes each layer's float input as it goes.
    Dynamic,
    /// float16 weights, and float32 arithmetic.
    Float16,
}

impl Mode {
    /// Whether activations are stored as integers, and so need ranges.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16x8)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Int8 => "int8",
            Self::Int16x8 => "int16x8",
            Self::Dynamic => "dynamic",
            Self::Float16 => "float16",
        })
    }
}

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
    pub mode: Option<Mode>,
    pub input_type: IoType,
    pub output_type: IoType,
    pub input_ranges: BTreeMap<String, [f32; 2]>,
    pub default_range: Option<[f32; 2]>,
    pub strict: bool,
    pub per_tensor: bool,
    /// For runtimes whose dense layers take one scale.
    pub dense_per_tensor: bool,
    /// Whether the runtime is a recent LiteRT, which has more integer kernels than operator versions tell.
    pub is_recent: bool,
    /// Whether the runtime requantizes from int8 to int16.
    pub widens_int8: bool,
    pub min_max: bool,
    pub min_sqnr: Option<f64>,
    pub keep_float: Vec<String>,
    pub library: &'a Library,
    /// The opset of the SavedModel that the result is for, or `None` for a `.tflite` file.
    pub opset: Option<Opset>,
}

impl Settings<'_> {
    pub(crate) fn keeps_float(&self, location: &xconv_ir::Location) -> bool {
        self.keep_float.iter().any(|pattern| matches_name(pattern, location.as_str()))
    }
}

/// Whether a part of `name` fits `pattern`, in which `*` and `?` are wildcards.
pub(crate) fn matches_name(pattern: &str, name: &str) -> bool {
    wildmatch::WildMatch::new(&format!("*{pattern}*")).matches(name)
}
