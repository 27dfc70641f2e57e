//! TensorFlow's files: SavedModel, GraphDef and checkpoints.

mod assertions;
mod checkpoint;
mod entries;
mod graph;
mod inlining;
mod library;
mod names;
mod ops;
mod order;
pub(crate) mod proto;
mod restore;
mod structure;
mod types;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

pub(crate) use names::natural_order;
pub(crate) use types::data_type;

use self::entries::Entries;
use self::graph::Graph;
use self::library::Library;
use self::proto::{GraphDef, MetaGraphDef, SavedModel};
use crate::read::selection::Selection;
use crate::read::source::Module;
use crate::{Error, Result};

/// Reads the folder that holds `saved_model.pb` or `saved_model.pbtxt`.
pub(crate) fn read_saved_model(folder: &Path, selection: &Selection) -> Result<Module> {
    let (binary, text) = (folder.join("saved_model.pb"), folder.join("saved_model.pbtxt"));
    let is_text = !binary.exists() && text.exists();
    let path = if is_text { text } else { binary };
    let model: SavedModel = proto::read(&path, "SavedModel", is_text)?;
    if model.meta_graphs.is_empty() {
        return Err(Error::file(&path, "it holds no graph; if it is a frozen GraphDef, give it another name"));
    }
    let meta = tagged(&model.meta_graphs, &selection.tags)?;
    import(&path, meta, &folder.join("variables").join("variables"), selection)
}

/// Reads a GraphDef, or a MetaGraph such as `model.ckpt.meta`, whose variables are in the checkpoint `model.ckpt`.
pub(crate) fn read_graph_def(path: &Path, text: bool, selection: &Selection) -> Result<Module> {
    let meta = match proto::read::<GraphDef>(path, "GraphDef", text) {
        Ok(graph) if graph.node.iter().any(|node| !node.op.is_empty()) => {
            MetaGraphDef { graph_def: Some(graph), ..MetaGraphDef::default() }
        }
        failed => match proto::read::<MetaGraphDef>(path, "MetaGraphDef", text) {
            Ok(meta) if meta.graph_def.is_some() => meta,
            _ => return Err(failed.err().unwrap_or_else(|| Error::file(path, "not a GraphDef, or an empty one"))),
        },
    };
    import(path, &meta, &path.with_extension(""), selection)
}

/// The graph with exactly these tags. Without any: the one tagged `serve`, or the only one.
fn tagged<'a>(graphs: &'a [MetaGraphDef], tags: &[String]) -> Result<&'a MetaGraphDef> {
    let tags_of = |meta: &'a MetaGraphDef| meta.meta_info_def.iter().flat_map(|info| &info.tags).map(String::as_str);
    let wanted: BTreeSet<&str> =
        if tags.is_empty() { ["serve"].into() } else { tags.iter().map(String::as_str).collect() };
    let found = graphs.iter().find(|meta| tags_of(meta).collect::<BTreeSet<_>>() == wanted);
    found.or(graphs.first().filter(|_| graphs.len() == 1 && tags.is_empty())).ok_or_else(|| {
        let known = names::list(graphs.iter().map(|meta| tags_of(meta).collect::<Vec<_>>().join(",")));
        let wanted = Vec::from_iter(wanted).join(",");
        Error::Options(format!("the model has no graph tagged '{wanted}'; choose with --tags from {known}"))
    })
}

fn import(path: &Path, meta: &MetaGraphDef, checkpoint: &Path, selection: &Selection) -> Result<Module> {
    let read = || {
        let def = meta.graph_def.as_ref().ok_or_else(|| Error::file(path, "it holds no graph"))?;
        let library = Library::new(def)?;
        let graph = Graph::new(&def.node, &library)?;
        let producer = def.versions.as_ref().map_or(0, |versions| versions.producer);
        let aliases = HashMap::new();
        let whole = Entries { graph: &graph, aliases: &aliases, signatures: &meta.signature_def, selection, producer };
        let entries = match whole.hidden_names() {
            hidden if hidden.is_empty() => whole.select()?,
            hidden => {
                let opened = inlining::open_calls(&def.node, &whole.callers()?, &hidden, &library)?;
                Entries { graph: &Graph::new(&opened.nodes, &library)?, aliases: &opened.aliases, ..whole }.select()?
            }
        };
        let functions = library.reached_from(entries.iter().map(|entry| &entry.body))?;
        let mut module = Module { entries, functions, ..Module::default() };
        module.variables = restore::variables(&module, meta, (&graph, &library), checkpoint)?;
        structure::recover(&mut module)?;
        Ok(module)
    };
    read().map_err(|error| match error {
        Error::Graph(cause) => Error::file(path, cause),
        other => other,
    })
}
