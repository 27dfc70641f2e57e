//! Which part of a model to read.

/// The part of a model to convert. Whatever is left empty takes its default.
#[derive(Debug, Clone, Default)]
pub(crate) struct Selection {
    pub signatures: Vec<String>,
    pub tags: Vec<String>,
    /// Signature keys or tensor names, at which the graph is cut.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Whether some input is to get another shape, which a `.tflite` file cannot.
    pub reshapes_inputs: bool,
}

impl Selection {
    /// Stands for every signature.
    pub const ALL_SIGNATURES: &str = "*";
}
