//! Why a model could not be loaded or run.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },
    /// The bytes are not a valid `.tflite` model.
    #[error("{0}")]
    Invalid(String),
    /// The model or the options need something that xconv or this machine lacks.
    #[error("{0}")]
    Unsupported(String),
    /// A name, an element type or a shape does not fit the model.
    #[error("{0}")]
    Mismatch(String),
    /// An inference failed on its data, as with an index out of range, or went over a limit.
    #[error("{0}")]
    Failed(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Sorts the errors of one stage: all but the unsupported are of the stage's own `kind`.
pub(super) fn sorted(kind: fn(String) -> Error) -> impl Fn(xconv_ir::Error) -> Error {
    move |error| match error {
        xconv_ir::Error::Unsupported(cause) => Error::Unsupported(cause),
        other => kind(other.to_string()),
    }
}
