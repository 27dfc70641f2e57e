//! Golden-file tests: a model's converted graph and its outputs, held against stored ones.

mod diff;
pub(crate) mod manifest;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use xconv_ir::{Bytes, Model, Signature, Tensor, tflite};
use xconv_quant::Distance;
use xconv_runtime::Program;

use self::manifest::{Entry, FORMAT, require_format};
use crate::data::{Data, read_npz, write_npz};
use crate::{Converted, Error, Format, Options, OutputQuality, Result, files};

/// What heads a stored graph, and names the array of a stored `.npz` that holds the version.
const MARK: &str = "xconv golden format";

pub(crate) struct Outcome {
    /// After an update, only the `answers` can differ.
    pub differences: Vec<String>,
    pub warnings: Vec<String>,
    /// Whether quantization left some output poor.
    pub is_poor: bool,
}

/// Converts and runs one model.
pub(crate) fn test(folder: &Path, entry: &Entry, options: &Options, update: bool) -> Result<Outcome> {
    let converted = crate::convert::convert_in_place(folder.join(&entry.path), options)?;
    let report = converted.report();
    let mut outputs = report.quantization.iter().flat_map(|own| &own.outputs);
    let random = if entry.input.is_some() { random_outputs(&converted.model) } else { Vec::new() };
    Ok(Outcome {
        differences: differences(folder, entry, options, &converted, update)?,
        warnings: report.warnings.iter().cloned().chain(random.iter().map(|name| super::incomparable(name))).collect(),
        is_poor: outputs.any(OutputQuality::is_poor),
    })
}

/// What an output is called among the stored ones.
fn stored_name(model: &Model, signature: &Signature, output: &str) -> String {
    if model.signatures.len() > 1 { format!("{}/{output}", signature.key) } else { output.to_owned() }
}

fn random_outputs(model: &Model) -> Vec<String> {
    let outputs = model.signatures.iter().flat_map(|own| own.output_names.iter().map(move |name| (own, name)));
    let random = outputs.zip(model.random_outputs().concat()).filter(|(_, is_random)| *is_random);
    random.map(|((signature, name), _)| stored_name(model, signature, name)).collect()
}

fn differences(
    folder: &Path,
    entry: &Entry,
    options: &Options,
    converted: &Converted,
    update: bool,
) -> Result<Vec<String>> {
    let stored = |extension: &str| folder.join("expected").join(format!("{}.{extension}", entry.name));
    let text = match options.format {
        Format::Mlir => String::from_utf8_lossy(&converted.to_bytes()?).into_owned(),
        _ => converted.model.to_string(),
    };
    let with_names = if options.format == Format::Mlir { text.clone() } else { format!("{:#}", converted.model) };
    let mut differences = Vec::from_iter(check_text(stored("txt"), &text, &with_names, update)?);
    let Some(input) = &entry.input else { return Ok(differences) };
    if options.format != Format::Tflite {
        return Err(Error::Options("only a .tflite file can be run on an input".into()));
    }
    let bytes = Bytes::new(converted.to_bytes()?);
    let program = Program::brief(tflite::read(bytes.clone())?, Default::default())?;
    let data = entry.data_keys.iter().fold(Data::open(folder.join(input))?, |data, (own, key)| data.with_key(own, key));
    data.check_keys(&program.model().signatures)?;
    let mut outputs = Vec::new();
    for (index, signature) in program.model().signatures.iter().enumerate() {
        let data = data.for_file(&bytes, signature, &Default::default())?;
        // A state that only the file has is a fused LSTM's, which its user resets for each sequence.
        let resets = converted.model.variables.is_empty();
        outputs.extend(
            data.run(&program, index, resets)?
                .into_iter()
                .map(|(name, tensor)| (stored_name(program.model(), signature, &name), tensor)),
        );
    }
    let path = entry.answers.as_ref().map_or_else(|| stored("npz"), |answers| folder.join(answers));
    let found = match entry.answers.is_none() && !path.exists() {
        true => vec![format!("{} does not exist yet", path.display())],
        false => check_outputs(entry, &outputs, &random_outputs(&converted.model), &path)?,
    };
    if update && entry.answers.is_none() && !found.is_empty() {
        outputs.push((MARK.to_owned(), Tensor::scalar(FORMAT)));
        write_npz(&path, &outputs)?;
    } else {
        differences.extend(found);
    }
    Ok(differences)
}

fn check_text(path: PathBuf, text: &str, with_names: &str, update: bool) -> Result<Option<String>> {
    let io = |cause| Error::io(&path, cause);
    let difference = match fs::read_to_string(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Some(format!("{} does not exist yet", path.display())),
        stored => {
            // Editors and checkouts may add a byte-order mark and carriage returns.
            let stored = stored.map_err(io)?;
            let mut lines = stored.trim_start_matches('\u{feff}').lines();
            require_format(&path, lines.next().and_then(|first| first.strip_prefix(MARK)?.trim().parse().ok()))?;
            let [stored, text] =
                [lines, text.lines()].map(|lines| lines.flat_map(|line| [line.trim_end(), "\n"]).collect::<String>());
            let [stored, text] = [&stored, &text].map(|text| format!("{}\n", text.trim_end()));
            (stored != text).then(|| diff::diff(&path, &stored, &text, with_names))
        }
    };
    if update && difference.is_some() {
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(io)?;
        return files::replace(&path, |file| write!(file, "{MARK} {FORMAT}\n{text}")).map(|()| None);
    }
    Ok(difference)
}

/// Of the `random` outputs, only the element type and the rank count.
fn check_outputs(entry: &Entry, outputs: &[(String, Tensor)], random: &[String], path: &Path) -> Result<Vec<String>> {
    let stored = read_npz(path)?;
    let find = |name: &str| stored.iter().find(|(own, _)| own == name).map(|(_, tensor)| tensor);
    if entry.answers.is_none() {
        require_format(path, find(MARK).and_then(Tensor::splat).map(|format| format as u32))?;
    }
    let difference = |(name, got): &(String, Tensor)| {
        let Some(expected) = find(name) else { return Some(format!("output `{name}` is not in {}", path.display())) };
        if random.contains(name) && got.dtype() == expected.dtype() && got.shape().len() == expected.shape().len() {
            return None;
        }
        if got.ty() != expected.ty() {
            return Some(format!("output `{name}` is {}, not {}", got.ty(), expected.ty()));
        }
        let distance = Distance::between(got, expected);
        let holds = match entry.min_sqnr {
            Some(least) => distance.sqnr() >= least,
            None if got.dtype().is_float() => distance.largest_error <= entry.tolerance * distance.largest_value,
            None => got.bytes()[..] == expected.bytes()[..],
        };
        let (error, value, sqnr) = (distance.largest_error, distance.largest_value, distance.sqnr());
        (!holds).then(|| {
            format!("output `{name}` is off by up to {error:.3e}, on values up to {value:.3e}: SQNR {sqnr:.1} dB")
        })
    };
    // A file of answers may hold the inputs too.
    let is_gone =
        |name: &&String| entry.answers.is_none() && *name != MARK && outputs.iter().all(|(own, _)| own != *name);
    let gone = stored.iter().map(|(name, _)| name).filter(is_gone).map(|name| format!("output `{name}` has gone"));
    Ok(outputs.iter().filter_map(difference).chain(gone).collect())
}
