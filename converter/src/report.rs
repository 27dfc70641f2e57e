//! What a conversion has to say.

use serde::Serialize;

/// The facts of one conversion. It serializes to what `xconv convert --json` prints.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The number of operators in all signatures.
    pub operators: usize,
    /// The size of the file. A SavedModel has none.
    pub bytes: Option<u64>,
    /// What quantization did, if there was any.
    pub quantization: Option<crate::QuantizationReport>,
    /// What the user should know about the result, one sentence each.
    pub warnings: Vec<String>,
    /// What matters only on some devices, one sentence each.
    pub notes: Vec<String>,
}
