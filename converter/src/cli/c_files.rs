//! `--to c`: a source file, and a header beside it.

use std::ffi::OsStr;
use std::io::Write;
use std::path::Path;

use xconv_ir::{Bytes, tflite};

use super::flags::To;
use crate::read::{is_compiled_for_npu, tflite_file};
use crate::sources::Sources;
use crate::write::c::{CArray, HEADER_MARK};
use crate::{Error, Options, Report, Result, Target, files};

const SOURCE_ENDINGS: &[&str] = &["c", "cc", "cpp", "cxx"];
const HEADER_ENDINGS: &[&str] = &["h", "hh", "hpp"];

fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension().and_then(OsStr::to_str).is_some_and(|own| endings.contains(&own.to_lowercase().as_str()))
}

/// A warning if the output is named like C source, and will be none.
pub(super) fn misleading_name(output: &Path, to: To) -> Option<String> {
    let is_named_so = ends_in(output, SOURCE_ENDINGS) || ends_in(output, HEADER_ENDINGS);
    (is_named_so && to == To::Tflite)
        .then(|| format!("{} is a binary .tflite file, whatever its name; add --to c for C source", output.display()))
}

/// The model's bytes, if it is a `.tflite` file that `--to c` takes as it is: one that no flag would change.
pub(super) fn finished_file(model: &Path, options: &Options, to: To) -> Result<Option<Bytes>> {
    let Some(file) = (to == To::C).then(|| tflite_file(model)).transpose()?.flatten() else { return Ok(None) };
    let is_compiled = is_compiled_for_npu(&file).map_err(|cause| Error::file(model, cause))?;
    let is_for_target = match options.target {
        None => true,
        Some(target) => is_compiled && [Target::MICRO, Target::ETHOS_U].contains(&target),
    };
    Ok((is_for_target && !options.changes_model()).then_some(file))
}

pub(super) fn report_on(file: &Bytes) -> Result<Report> {
    let operators = tflite::operators(file)?.iter().map(|operator| operator.count).sum();
    Ok(Report {
        operators,
        bytes: Some(file.len() as u64),
        quantization: None,
        warnings: Vec::new(),
        notes: Vec::new(),
    })
}

/// Returns a warning if a header of the user's own is in the way. An output that is a header itself gets no other.
pub(super) fn write(output: &Path, file: Bytes, sources: &Sources, denies_warnings: bool) -> Result<Option<String>> {
    let array = CArray::new(&array_name(output), file)?;
    let header = Some(output.with_extension("h")).filter(|_| !ends_in(output, HEADER_ENDINGS));
    let is_ours = |path: &Path| files::map(path).is_ok_and(|text| text.starts_with(HEADER_MARK.as_bytes()));
    let warning = header.as_deref().filter(|path| path.exists() && !(path.is_file() && is_ours(path))).map(|path| {
        format!("{} is left as it is, since xconv did not write it; remove it to get a header", path.display())
    });
    if denies_warnings && warning.is_some() {
        return Err(Error::Warnings(Vec::from_iter(warning)));
    }
    sources.protect_from(output)?;
    files::replace(output, |out| out.write_all(array.source().as_bytes()))?;
    if let Some(path) = header.filter(|_| warning.is_none()) {
        files::replace(&path, |out| out.write_all(array.header().as_bytes()))?;
    }
    Ok(warning)
}

/// The prefix keeps it from being a keyword or starting with a digit.
fn array_name(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    format!("g_{}", stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}
