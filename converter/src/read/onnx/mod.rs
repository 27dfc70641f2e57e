//! ONNX files.

mod graph;
mod tensor;

use std::path::Path;

use prost::Message;
pub(crate) use tensor::element_type;
use xconv_ir::Bytes;

use super::source::Module;
use super::tensorflow::proto::Mapped;
use super::{Selection, chosen};
use crate::{Error, Result};

mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

/// The attribute that tells each node's rule which version of its operator is meant.
pub(crate) const OPSET: &str = "_opset";

pub(super) fn read(path: &Path, bytes: Bytes, selection: &Selection) -> Result<Module> {
    if !selection.tags.is_empty() {
        return Err(Error::Options("--tags is for TensorFlow graphs, and this is an ONNX model".into()));
    }
    let model = proto::Model::decode(prost::bytes::Bytes::from_owner(Mapped(bytes.clone())))
        .map_err(|cause| Error::file(path, format!("damaged, cut short or not an ONNX model ({cause})")))?;
    let storage = tensor::Storage::new(path, bytes);
    let mut module = graph::module(&model, storage, selection).map_err(|error| error.in_file(path))?;
    module.entries = chosen(module.entries, |entry| &entry.key, selection)?;
    Ok(module)
}
