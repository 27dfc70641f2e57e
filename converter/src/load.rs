//! Tells a model's format, and reads it.

use std::path::Path;

use xconv_ir::{Bytes, Model};

use crate::source::Module;
use crate::tensorflow::{self, Selection};
use crate::{Error, Options, Result, files};

pub(crate) enum Loaded {
    Source(Module),
    Tflite(Model),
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
        Some("onnx") => Some("this is an ONNX model, which xconv does not read"),
        _ => LOOK_ALIKES.iter().find(|(start, _)| bytes.starts_with(start)).map(|&(_, advice)| advice),
    };
    mistake.map_or(Ok(bytes), |mistake| Err(Error::file(path, mistake)))
}

pub(crate) fn load(path: &Path, options: &Options) -> Result<Loaded> {
    let selection = Selection {
        signatures: options.signatures.clone(),
        tags: options.tags.clone(),
        inputs: options.inputs.clone(),
        outputs: options.outputs.clone(),
    };
    if path.is_dir() {
        let graph = path.join("saved_model.pb");
        if graph.exists() {
            map_model(&graph)?;
        }
        return tensorflow::read_saved_model(path, &selection).map(Loaded::Source);
    }
    let bytes = map_model(path)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let module = match name.rsplit('.').next().unwrap_or_default() {
        _ if name == "saved_model.pb" || name == "saved_model.pbtxt" => {
            tensorflow::read_saved_model(path.parent().unwrap_or(path), &selection)?
        }
        "pbtxt" | "prototxt" | "txt" => tensorflow::read_graph_def(path, true, &selection)?,
        _ => tensorflow::read_graph_def(path, false, &selection)?,
    };
    Ok(Loaded::Source(module))
}
