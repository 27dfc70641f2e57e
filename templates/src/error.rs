//! Why a template could not be used, and where.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("{origin}: {cause}")]
    #[non_exhaustive]
    Template { origin: Origin, cause: String },
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A line of a template file, counted from one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    pub file: Arc<str>,
    pub line: usize,
}

impl Origin {
    #[doc(hidden)]
    pub fn error(&self, cause: impl Into<String>) -> Error {
        Error::Template { origin: self.clone(), cause: cause.into() }
    }

    pub(crate) fn below(&self, lines: usize) -> Self {
        Self { file: Arc::clone(&self.file), line: self.line + lines }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
