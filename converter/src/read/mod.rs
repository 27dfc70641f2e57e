//! Tells a model's format, and reads it.

pub(crate) mod attachments;
pub(crate) mod mlir;
pub(crate) mod onnx;
mod selection;
pub(crate) mod source;
pub(crate) mod tensorflow;

use std::path::Path;

pub(crate) use attachments::Attachments;
pub(crate) use selection::Selection;
use xconv_ir::{Bytes, Model, tflite, unsupported};

use crate::read::source::Module;
use crate::{Error, Result, files};

pub(crate) enum Loaded {
    Source(Module),
    Tflite(Model, Box<Attachments>),
}

const KERAS: &str = "this is a Keras file, which holds no graph. Load it in Keras, call model.export(\"folder\"), and \
    convert that folder";

/// How files that are often mistaken for a model begin, and what to say of each.
const LOOK_ALIKES: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "this is a Git LFS pointer, not the file itself. Run `git lfs pull`"),
    (b"\x89HDF", KERAS),
    (b"\x1f\x8b", "this is a gzip archive. Unpack it, and name the model inside"),
    (b"<!DOCTYPE", "this is a web page, not a model. Download the raw file"),
    (b"<!doctype", "this is a web page, not a model. Download the raw file"),
];

/// Maps a file that should be a model or a part of one.
pub(crate) fn map_model(path: &Path) -> Result<Bytes> {
    let bytes = files::map(path)?;
    let extension = path.extension().and_then(|extension| extension.to_str());
    let mistake = match extension {
        _ if bytes.is_empty() => Some("the file is empty"),
        Some("keras") if bytes.starts_with(b"PK") => Some(KERAS),
        _ if bytes.starts_with(b"PK\x03\x04") => Some("this is a zip archive. Unpack it, and name the model inside"),
        _ => LOOK_ALIKES.iter().find(|(start, _)| bytes.starts_with(start)).map(|&(_, advice)| advice),
    };
    mistake.map_or(Ok(bytes), |mistake| Err(Error::file(path, mistake)))
}

/// The contents of `path`, if it is a `.tflite` file.
#[cfg(feature = "cli")]
pub(crate) fn tflite_file(path: &Path) -> Result<Option<Bytes>> {
    Ok(path.is_file().then(|| map_model(path)).transpose()?.filter(|bytes| tflite::is_tflite(bytes)))
}

pub(crate) fn load(path: &Path, selection: &Selection) -> Result<Loaded> {
    if path.is_dir() {
        let graph = path.join("saved_model.pb");
        if graph.exists() {
            map_model(&graph)?;
        }
        return tensorflow::read_saved_model(path, selection).map(Loaded::Source);
    }
    let bytes = map_model(path)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if tflite::is_tflite(&bytes) {
        let (model, attachments) = read_tflite(bytes, selection).map_err(|error| error.in_file(path))?;
        return Ok(Loaded::Tflite(model, Box::new(attachments)));
    }
    let module = match name.rsplit('.').next().unwrap_or_default() {
        _ if mlir::is_bytecode(&bytes) => {
            bare_module(path, mlir::read_bytecode(bytes).map_err(|cause| Error::file(path, cause))?, selection)?
        }
        "mlir" | "hlo" | "stablehlo" => {
            let text = str::from_utf8(&bytes).map_err(|cause| Error::file(path, format_args!("not UTF-8: {cause}")))?;
            let file_name = path.file_name().unwrap_or_default().to_string_lossy();
            bare_module(path, mlir::parse_text(&file_name, text)?, selection)?
        }
        "onnx" => onnx::read(path, bytes, selection)?,
        "mlirbc" => return Err(Error::file(path, "this is not MLIR bytecode")),
        "tflite" | "lite" => return Err(Error::file(path, "this is not a TFLite file: it lacks the TFL3 mark")),
        _ if name == "saved_model.pb" || name == "saved_model.pbtxt" => {
            tensorflow::read_saved_model(path.parent().unwrap_or(path), selection)?
        }
        "pbtxt" | "prototxt" | "txt" => tensorflow::read_graph_def(path, true, selection)?,
        _ => tensorflow::read_graph_def(path, false, selection)?,
    };
    Ok(Loaded::Source(module))
}

/// Refuses the options that choose a part of a TensorFlow graph, for a model that is none.
fn require_whole(selection: &Selection, kind: &str) -> Result<()> {
    let flags = [("--inputs", &selection.inputs), ("--outputs", &selection.outputs), ("--tags", &selection.tags)];
    match flags.iter().find(|(_, names)| !names.is_empty()) {
        Some((flag, _)) => Err(Error::Options(format!("{flag} is for TensorFlow graphs, and this model is {kind}"))),
        None => Ok(()),
    }
}

/// The items whose keys were asked for, in that order, or all of them.
fn chosen<T: Clone>(items: Vec<T>, key: fn(&T) -> &str, selection: &Selection) -> Result<Vec<T>> {
    let find = |wanted: &String| {
        items.iter().find(|item| key(item) == wanted).cloned().ok_or_else(|| {
            let keys: Vec<&str> = items.iter().map(key).collect();
            Error::Options(format!("the model has no signature {wanted}; it has: {}", keys.join(", ")))
        })
    };
    if selection.signatures.is_empty() || selection.signatures == [Selection::ALL_SIGNATURES] {
        Ok(items)
    } else {
        selection.signatures.iter().map(find).collect()
    }
}

fn bare_module(path: &Path, mut module: Module, selection: &Selection) -> Result<Module> {
    require_whole(selection, "an MLIR module")?;
    if module.entries.is_empty() {
        return Err(Error::file(path, "the module has no function named main"));
    }
    module.entries = chosen(module.entries, |entry| &entry.key, selection)?;
    mlir::state_result_types(&mut module);
    Ok(module)
}

/// The custom operator in which Vela puts all that the NPU runs.
pub(crate) const ETHOS_U_OPERATOR: &str = "ethos-u";

pub(crate) fn is_compiled_for_npu(file: &[u8]) -> xconv_ir::Result<bool> {
    Ok(tflite::operators(file)?.iter().any(|operator| operator.name == ETHOS_U_OPERATOR))
}

pub(crate) fn read_tflite(bytes: Bytes, selection: &Selection) -> Result<(Model, Attachments)> {
    require_whole(selection, "a .tflite file")?;
    if selection.reshapes_inputs {
        return Err(Error::Options("--input-shape cannot reshape a .tflite file; convert its source instead".into()));
    }
    if is_compiled_for_npu(&bytes)? {
        return Err(unsupported!("Vela has compiled it for an NPU, so only --to c takes it, and with no change").into());
    }
    let mut model = tflite::read(bytes.clone())?;
    let attachments = Attachments::of(&bytes, &model)?;
    model.signatures = chosen(model.signatures, |signature| &signature.key, selection)?;
    Ok((model, attachments))
}
