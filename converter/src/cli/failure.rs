//! Why a command failed, as `--json` prints it.

use serde::Serialize;

use crate::Error;

/// A model was measured, and is not as it should be.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Mismatch(pub String);

/// Both fields are null after a success.
#[derive(Default, Serialize)]
pub(super) struct Failure {
    pub error: Option<String>,
    pub kind: Option<&'static str>,
}

impl Failure {
    pub fn of(error: &anyhow::Error) -> Self {
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            return Self { error: Some(super::flags::first_paragraph(usage)), kind: Some("usage") };
        }
        let kind = match error.downcast_ref::<Error>() {
            Some(own) => own.kind(),
            None if error.is::<Mismatch>() => "mismatch",
            None if error.is::<std::io::Error>() => "io",
            None => match error.downcast_ref::<xconv_ir::Error>() {
                Some(xconv_ir::Error::Unsupported(_)) => "unsupported",
                Some(_) => "bad_model",
                None => "other",
            },
        };
        Self { error: Some(format!("{error:#}")), kind: Some(kind) }
    }
}

/// A command's result, with the failure that it led to.
#[derive(Serialize)]
pub(super) struct Verdict<T> {
    #[serde(flatten)]
    result: T,
    #[serde(flatten)]
    failure: Failure,
}

impl<T> Verdict<T> {
    pub fn new(result: T, outcome: &anyhow::Result<()>) -> Self {
        Self { result, failure: outcome.as_ref().err().map(Failure::of).unwrap_or_default() }
    }
}
