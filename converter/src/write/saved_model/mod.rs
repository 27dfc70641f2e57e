//! Writes a program as a SavedModel.
//!
//! The signatures share one graph, whose weights are constants. An init operator gives variables their first values,
//! so `saved_model.pb` is the whole model, and one rename replaces it.

mod attributes;
mod nodes;
mod operators;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use prost::Message;
use xconv_ir::unsupported;

use self::nodes::Nodes;
use super::tf::Program;
use crate::read::tensorflow::proto::{
    FunctionDefLibrary, GraphDef, MetaGraphDef, MetaInfoDef, SavedModel, SignatureDef, TensorInfo, VersionDef,
};
use crate::{Error, Result, files};

const MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
const INIT_KEY: &str = "__saved_model_init_op";

/// The GraphDef version of TensorFlow 2.12, the first with every operator that is written.
const GRAPH_VERSION: i32 = 1395;

/// Protobuf's limit.
const MAX_BYTES: usize = i32::MAX as usize;

/// The contents of `saved_model.pb`.
pub(crate) struct Encoded(Vec<u8>);

impl Program {
    pub fn saved_model(&self) -> Result<Encoded> {
        let model = message(self)?;
        if model.encoded_len() > MAX_BYTES {
            return Err(unsupported!("the model is over the limit of 2 GiB for saved_model.pb; quantize it").into());
        }
        Ok(Encoded(model.encode_to_vec()))
    }
}

impl Encoded {
    /// Makes `folder`, or replaces the model in it. A folder that holds anything but no SavedModel is refused.
    pub fn write(&self, folder: &Path) -> Result<()> {
        write(&self.0, &files::link_target(folder)?)
    }
}

fn write(model: &[u8], folder: &Path) -> Result<()> {
    let is_new = claim(folder)?;
    // A linked graph belongs to another model too, whose variables would not fit the new one.
    let written = files::replace_entry(&folder.join(MODEL_FILES[0]), |out| out.write_all(model));
    if written.is_err() && is_new {
        // The failure to write is the one to report.
        fs::remove_dir(folder).ok();
    }
    written?;
    remove_leftovers(folder).map_err(|cause| Error::io(folder, cause))
}

/// Makes the folder, and says so, or checks that it may be written to.
fn claim(folder: &Path) -> Result<bool> {
    match fs::create_dir(folder) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(Error::io(folder, cause)),
        Err(_) if MODEL_FILES.iter().any(|name| folder.join(name).is_file()) => Ok(false),
        Err(_) if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()) => Ok(false),
        Err(_) => Err(Error::file(folder, "it exists and is not a SavedModel; choose a new or an empty folder")),
    }
}

/// Removes the files that described an earlier model. Whatever else the folder holds is the user's, and stays.
fn remove_leftovers(folder: &Path) -> io::Result<()> {
    let mut paths = [MODEL_FILES[1], "fingerprint.pb", "keras_metadata.pb"].map(|name| folder.join(name)).to_vec();
    // A linked folder of variables belongs to another model too.
    if folder.join("variables").symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        for entry in fs::read_dir(folder.join("variables"))? {
            let entry = entry?;
            paths.extend(entry.file_name().as_encoded_bytes().starts_with(b"variables.").then(|| entry.path()));
        }
    }
    paths.iter().filter(|path| path.is_file()).try_for_each(fs::remove_file)
}

fn message(program: &Program) -> xconv_ir::Result<SavedModel> {
    let mut graph = Nodes::of_graph();
    let mut signatures = BTreeMap::new();
    for entry in &program.entries {
        signatures.insert(entry.key.clone(), graph.signature(entry)?);
    }
    if let Some(initializer) = &program.initializer {
        let target = TensorInfo { name: graph.target(initializer)?, ..TensorInfo::default() };
        let outputs = [(INIT_KEY.to_owned(), target)].into();
        signatures.insert(INIT_KEY.to_owned(), SignatureDef { outputs, ..SignatureDef::default() });
    }
    let mut library = FunctionDefLibrary::default();
    for (name, body) in &program.functions {
        library.function.push(Nodes::function(name, body)?.encode_to_vec().into());
    }
    let graph_def = GraphDef {
        node: graph.finish(),
        library: Some(library),
        versions: Some(VersionDef { producer: GRAPH_VERSION, ..VersionDef::default() }),
        ..GraphDef::default()
    };
    let info = MetaInfoDef { tags: vec!["serve".to_owned()], stripped_default_attrs: true, ..MetaInfoDef::default() };
    let meta = MetaGraphDef {
        meta_info_def: Some(info),
        graph_def: Some(graph_def),
        signature_def: signatures,
        ..MetaGraphDef::default()
    };
    Ok(SavedModel { saved_model_schema_version: 1, meta_graphs: vec![meta] })
}
