//! `golden.toml`: the models of a golden folder, and how each is converted and checked.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::{Error, Result};

/// The version of the manifest and of the stored files.
pub(super) const FORMAT: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    model: Vec<Entry>,
}

/// Paths start at the manifest's folder.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    /// Names its stored files.
    pub name: String,
    pub path: PathBuf,
    /// The flags of `xconv convert`.
    #[serde(default)]
    pub args: Vec<String>,
    /// Samples to run it on.
    pub input: Option<PathBuf>,
    /// The array in `input` of each input that has none of its own name.
    #[serde(default)]
    pub data_keys: BTreeMap<String, String>,
    /// Outputs from elsewhere, in place of stored ones. An update leaves them alone.
    pub answers: Option<PathBuf>,
    /// The largest error of a float output, as a share of its largest value.
    #[serde(default = "default_tolerance")]
    pub tolerance: f64,
    /// In place of the tolerance, the least signal-to-noise ratio in decibels.
    pub min_sqnr: Option<f64>,
}

fn default_tolerance() -> f64 {
    1e-5
}

pub(super) fn require_format(path: &Path, found: Option<u32>) -> Result<()> {
    match found {
        Some(FORMAT) => Ok(()),
        Some(other) => Err(Error::file(path, format_args!("its format is {other}, and this xconv reads {FORMAT}"))),
        None => Err(Error::file(path, "xconv did not write this file; move it away")),
    }
}

pub(crate) fn read(folder: &Path) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let path = &folder.join("golden.toml");
    let text = std::fs::read_to_string(path).map_err(|cause| Error::io(path, cause))?;
    let Version { format } = toml::from_str(&text).map_err(|cause| Error::file(path, cause))?;
    require_format(path, Some(format))?;
    let entries = toml::from_str::<Manifest>(&text).map_err(|cause| Error::file(path, cause))?.model;
    for (index, Entry { name, input, answers, tolerance, min_sqnr, .. }) in entries.iter().enumerate() {
        let is_inside =
            !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        let fault = match () {
            () if !is_inside => "must be a plain relative path",
            () if entries[..index].iter().any(|earlier| earlier.name.to_lowercase() == name.to_lowercase()) => {
                "is used twice"
            }
            () if answers.is_some() && input.is_none() => "has answers but no input",
            () if tolerance.is_nan() || *tolerance < 0.0 => "needs a tolerance of zero or more",
            () if min_sqnr.is_some_and(f64::is_nan) => "needs a number of decibels as its min_sqnr",
            () => continue,
        };
        return Err(Error::file(path, format_args!("the name `{name}` {fault}")));
    }
    if entries.is_empty() { Err(Error::file(path, "it lists no [[model]]")) } else { Ok(entries) }
}
