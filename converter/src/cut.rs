//! Cuts a model at the names that xconv prints for its layers.
//!
//! TensorFlow's reader cuts its own graphs, which also leaves out nodes that cannot be converted. The names that it does
//! not know, those of a `.tflite` file or of a StableHLO module, are looked for in the whole core graph.

use std::path::{Path, PathBuf};

use xconv_ir::tflite::name_stem;
use xconv_ir::{Graph, Model, Signature, ValueId};

use crate::read::Attachments;
use crate::{Error, Options, Result};

/// A model before its rewrites.
pub(crate) struct Lowered {
    pub model: Model,
    pub warnings: Vec<String>,
    /// Only a `.tflite` file has them.
    pub attachments: Option<Attachments>,
    pub weight_files: Vec<PathBuf>,
}

/// The part of the model that the options choose. `read` gives the part that its reader can choose.
pub(crate) fn read(path: &Path, options: &Options, read: fn(&Path, &Options) -> Result<Lowered>) -> Result<Lowered> {
    let is_cut = !options.inputs.is_empty() || !options.outputs.is_empty();
    let refusal = match read(path, options) {
        Err(refusal @ Error::Options(_)) if is_cut => refusal,
        outcome => return outcome,
    };
    let Ok(mut whole) = read(path, &Options { inputs: Vec::new(), outputs: Vec::new(), ..options.clone() }) else {
        return Err(refusal);
    };
    let [signature] = &mut whole.model.signatures[..] else { return Err(refusal) };
    // TensorFlow's reader says best what is wrong with a name of its own.
    let is_tensorflow = path.is_dir() || path.extension().is_some_and(|own| own == "pb" || own == "pbtxt");
    match cut(signature, &options.inputs, &options.outputs) {
        Ok(()) => {}
        Err(Fault::Name(_)) if is_tensorflow => return Err(refusal),
        Err(Fault::Name(cause) | Fault::Place(cause)) => return Err(Error::Options(cause)),
    }
    if let Some(attachments) = whole.attachments.as_mut().filter(|own| !own.metadata.is_empty()) {
        *attachments = Attachments::default();
        whole.warnings.push("the source's metadata is dropped, since it describes the whole model".into());
    }
    Ok(whole)
}

enum Fault {
    /// The names do not make a cut.
    Name(String),
    /// A name exists, where no cut can be.
    Place(String),
}

fn cut(signature: &mut Signature, inputs: &[String], outputs: &[String]) -> Result<(), Fault> {
    let find_all = |names: &[String]| names.iter().map(|name| find(signature, name)).collect::<Result<Vec<_>, _>>();
    let fed = find_all(inputs)?;
    let fetched = find_all(outputs)?;
    for (names, ids) in [(inputs, &fed), (outputs, &fetched)] {
        if let Some(index) = (0..ids.len()).find(|&index| ids[..index].contains(&ids[index])) {
            return Err(Fault::Name(format!("'{}' is listed twice", names[index])));
        }
    }
    let Signature { input_names, output_names, graph, .. } = signature;
    if !outputs.is_empty() {
        graph.outputs = fetched;
        *output_names = outputs.to_vec();
    }
    if !inputs.is_empty() {
        detach(graph, &fed);
        let kept = std::mem::replace(&mut graph.inputs, fed.clone());
        let unfed: Vec<_> = kept.into_iter().zip(input_names.iter()).filter(|(id, _)| !fed.contains(id)).collect();
        graph.inputs.extend(unfed.iter().map(|(id, _)| *id));
        graph.prune();
        let uses = graph.use_counts();
        if let Some((_, (_, name))) = graph.inputs.drain(fed.len()..).zip(&unfed).find(|(id, _)| uses[id.0] > 0) {
            return Err(Fault::Name(format!("the outputs also need '{name}'; list every input with --inputs")));
        }
        *input_names = inputs.to_vec();
    }
    graph.prune();
    Ok(())
}

/// Gives the nodes that compute these values other results, which nothing uses.
fn detach(graph: &mut Graph, fed: &[ValueId]) {
    for &id in fed {
        let spare = graph.add_value(graph[id].ty.clone());
        graph
            .nodes
            .iter_mut()
            .flat_map(|node| &mut node.outputs)
            .filter(|own| **own == id)
            .for_each(|own| *own = spare);
    }
}

/// An input, an output, or the result of a layer. A source's operator may be several nodes, which share its name.
fn find(Signature { input_names, output_names, graph, .. }: &Signature, name: &str) -> Result<ValueId, Fault> {
    let mut ports = input_names.iter().zip(&graph.inputs).chain(output_names.iter().zip(&graph.outputs));
    if let Some((_, &id)) = ports.find(|(own, _)| *own == name) {
        return Ok(id);
    }
    let is_exact = graph.nodes.iter().any(|node| node.location.as_str() == name);
    let is_named = |own: &str| if is_exact { own == name } else { name_stem(own) == name_stem(name) };
    let (named, others): (Vec<_>, Vec<_>) = graph.nodes.iter().partition(|node| is_named(node.location.as_str()));
    let is_read_outside =
        |id: &ValueId| graph.outputs.contains(id) || others.iter().any(|node| node.inputs.contains(id));
    let results: Vec<ValueId> = named.iter().flat_map(|node| node.outputs.clone()).filter(is_read_outside).collect();
    let holds_name = |region: &Graph| region.holds(&|node| is_named(node.location.as_str()));
    match results[..] {
        [only] => Ok(only),
        [_, _, ..] => Err(Fault::Name(format!("'{name}' has several results; cut at the layers that read them"))),
        [] => match graph.nodes.iter().find(|node| node.regions.iter().any(holds_name)) {
            Some(node) => Err(Fault::Place(format!(
                "'{name}' lies inside the loop or branch '{}', so it has no one value; cut before or after that",
                node.location
            ))),
            None => {
                Err(Fault::Name(format!("the graph has no tensor '{name}'; `xconv inspect --graph` lists the names")))
            }
        },
    }
}
