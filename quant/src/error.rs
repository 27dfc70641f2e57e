//! Why a model could not be quantized.

use crate::Note;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings do not fit the model or each other.
    #[error("{0}")]
    Settings(String),
    /// A calibration sample cannot be used. `sample` counts from zero, within its signature.
    #[error("calibration sample {sample}: {cause}")]
    #[non_exhaustive]
    Sample { sample: usize, cause: String },
    /// Strict quantization would leave operators in float.
    #[error("--strict allows only integer operators, but:{}", listed(.0))]
    NotInteger(Vec<Note>),
    /// Even with every layer widened, an output stays under the asked signal-to-noise ratio.
    #[error(
        "--min-sqnr {asked} is out of reach: with the layers as wide as a quantized model allows, output `{output}` \
         reaches {best:.1} dB. Ask for less, keep layers in float with --keep-float, or leave the model in float"
    )]
    #[non_exhaustive]
    OutOfReach { asked: f64, best: f64, output: String },
    #[error(transparent)]
    Graph(#[from] xconv_ir::Error),
}

impl Error {
    #[doc(hidden)]
    pub fn sample(sample: usize, cause: String) -> Self {
        Self::Sample { sample, cause }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

fn listed(notes: &[Note]) -> String {
    notes.iter().map(|note| format!("\n  {note}")).collect()
}
