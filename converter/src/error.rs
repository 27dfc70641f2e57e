//! Why a model could not be loaded, converted or written.

use std::path::{Path, PathBuf};

use crate::obstacle::Obstacles;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: std::io::Error },
    /// A file is damaged, or is not what it should be.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File { path: PathBuf, cause: String },
    /// A text file does not parse. The message shows `file:line:column` and the line.
    #[error("{0}")]
    Syntax(String),
    /// The options do not fit the model or each other.
    #[error("{0}")]
    Options(String),
    /// Some nodes cannot be converted.
    #[error("{0}")]
    Obstacles(Obstacles),
    /// The model could not be quantized as asked.
    #[error(transparent)]
    Quantization(#[from] xconv_quant::Error),
    /// A template is faulty. The message shows `file:line`.
    #[error(transparent)]
    Template(#[from] xconv_templates::Error),
    /// The model converts, but with warnings, and those were denied.
    #[error("--deny-warnings allows no warning, but:\n  {}", .0.join("\n  "))]
    Warnings(Vec<String>),
    /// A graph is invalid, or holds something that xconv does not handle.
    #[error(transparent)]
    Graph(#[from] xconv_ir::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What JSON calls the failure. docs/commands.md lists these.
    #[cfg(feature = "cli")]
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Io { .. } => "io",
            Self::File { .. } | Self::Syntax(_) | Self::Template(_) => "bad_file",
            Self::Options(_) | Self::Quantization(xconv_quant::Error::Settings(_)) => "options",
            Self::Obstacles(_) | Self::Graph(xconv_ir::Error::Unsupported(_)) => "unsupported",
            Self::Quantization(_) => "quantization",
            Self::Warnings(_) => "warnings",
            Self::Graph(_) => "bad_model",
        }
    }

    pub(crate) fn io(path: &Path, cause: std::io::Error) -> Self {
        Self::Io { path: path.to_owned(), cause }
    }

    /// Names the file that a faulty graph came from.
    pub(crate) fn in_file(self, path: &Path) -> Self {
        if let Self::Graph(cause) = self { Self::file(path, cause) } else { self }
    }

    pub(crate) fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}
