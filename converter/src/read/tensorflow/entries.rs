//! Which tensors of a graph become the inputs and outputs of each signature.

use std::collections::{BTreeMap, HashMap};

use xconv_ir::{invalid, unsupported};

use super::graph::{Cut, Graph, Port};
use super::proto::{NodeDef, SignatureDef, TensorInfo};
use super::{names, ops, types};
use crate::read::selection::Selection;
use crate::read::source::{ElementType, Entry, Type};
use crate::{Error, Result};

const DEFAULT_KEY: &str = "serving_default";

/// The last GraphDef version in which a placeholder's empty shape means that the rank is unknown.
const LAST_AMBIGUOUS_SCALAR: i32 = 21;

/// An input or an output under the name that the converted model gives it.
#[derive(Clone)]
struct End {
    name: String,
    port: Port,
    ty: Option<Type>,
}

pub(super) struct Entries<'a> {
    pub graph: &'a Graph<'a>,
    /// The nodes that names from inside functions stand for.
    pub aliases: &'a HashMap<String, String>,
    pub signatures: &'a BTreeMap<String, SignatureDef>,
    pub selection: &'a Selection,
    /// The version of the GraphDef.
    pub producer: i32,
}

impl Entries<'_> {
    pub fn select(&self) -> Result<Vec<Entry>> {
        let Selection { inputs, outputs, .. } = self.selection;
        let keys = self.keys()?;
        if keys.len() > 1 && !(inputs.is_empty() && outputs.is_empty()) {
            return Err(Error::Options("--inputs and --outputs apply to one signature, not to several".to_owned()));
        }
        keys.into_iter().map(|key| self.entry(key)).collect()
    }

    /// The names to cut at that are neither a signature's keys nor nodes of the graph itself.
    pub fn hidden_names(&self) -> Vec<&str> {
        let is_key = |name: &str| {
            self.signatures.values().any(|own| own.inputs.contains_key(name) || own.outputs.contains_key(name))
        };
        let names = self.selection.inputs.iter().chain(&self.selection.outputs).map(String::as_str);
        names.filter(|name| !is_key(name) && self.graph.port(name).is_none()).collect()
    }

    /// The nodes whose functions may hold such names. Other signatures have copies of the same layers.
    pub fn callers(&self) -> Result<Vec<usize>> {
        let Some(signature) = self.keys()?.first().and_then(|key| self.signatures.get(*key)) else {
            return Ok((0..self.graph.nodes.len()).collect());
        };
        let fetches = signature.outputs.values().filter_map(|info| self.graph.port(&info.name)).collect();
        Ok(self.graph.needed(&Cut { fetches, ..Cut::default() })?)
    }

    fn keys(&self) -> Result<Vec<&str>> {
        // TensorFlow keeps its initializers under keys that start with two underscores.
        let known: Vec<&str> = self.signatures.keys().map(String::as_str).filter(|k| !k.starts_with("__")).collect();
        let mut keys = Vec::new();
        let mut asked: Vec<&str> = self.selection.signatures.iter().map(String::as_str).collect();
        if asked == [Selection::ALL_SIGNATURES] {
            asked.clone_from(&known);
            // A runtime that ignores signatures runs the first.
            asked.sort_by_key(|&key| key != DEFAULT_KEY);
        }
        for key in asked {
            if !(known.contains(&key) || (known.is_empty() && key == DEFAULT_KEY)) {
                let known = names::list(&known);
                return Err(Error::Options(format!("the model has no signature '{key}'; it has {known}")));
            }
            keys.extend((!keys.contains(&key)).then_some(key));
        }
        match known[..] {
            _ if !keys.is_empty() => Ok(keys),
            [only] => Ok(vec![only]),
            [] if !self.signatures.is_empty() && self.selection.outputs.is_empty() => Err(Error::Options(
                "the SavedModel has no signatures; save it again with `model.export(path)` or \
                 `tf.saved_model.save(module, path, signatures=...)`"
                    .to_owned(),
            )),
            _ if known.is_empty() || known.contains(&DEFAULT_KEY) || !self.selection.outputs.is_empty() => {
                Ok(vec![DEFAULT_KEY])
            }
            _ => Err(Error::Options(format!("choose a signature with --signature: {}", names::list(&known)))),
        }
    }

    fn entry(&self, key: &str) -> Result<Entry> {
        let signature = self.signatures.get(key);
        let outputs = match signature {
            None if self.selection.outputs.is_empty() => self.inferred_outputs(),
            _ => self.ends(&self.selection.outputs, signature.map(|signature| &signature.outputs))?,
        };
        if outputs.is_empty() {
            return Err(Error::Options(format!("'{key}' has no outputs; name them with --outputs")));
        }
        let mut inputs = self.ends(&self.selection.inputs, signature.map(|signature| &signature.inputs))?;
        let unfed = self.ports_of(self.graph.unfed(&cut(&inputs, &outputs))?);
        if signature.is_none() && self.selection.inputs.is_empty() {
            inputs = unfed;
        } else if !unfed.is_empty() {
            let unfed = names::list(unfed.iter().map(|end| &end.name));
            return Err(Error::Options(format!("the outputs also need {unfed}; list every input with --inputs")));
        }
        let mut seen = HashMap::new();
        for input in &mut inputs {
            if let Some(other) = seen.insert(input.port, input.name.clone()) {
                return Err(Error::Options(format!("the inputs '{other}' and '{}' are one tensor", input.name)));
            }
            input.ty = Some(self.input_type(input));
        }
        Ok(Entry {
            key: key.to_owned(),
            body: self.graph.region(&cut(&inputs, &outputs))?,
            input_names: inputs.into_iter().map(|end| end.name).collect(),
            output_types: outputs.iter().map(|end| Some(self.output_element(end))).collect(),
            output_names: outputs.into_iter().map(|end| end.name).collect(),
        })
    }

    /// The named signature keys or nodes, or all the signature's keys if there are no names.
    fn ends(&self, given: &[String], declared: Option<&BTreeMap<String, TensorInfo>>) -> Result<Vec<End>> {
        let mut wanted: Vec<&String> = given.iter().collect();
        if let Some((_, twice)) = given.iter().enumerate().find(|(index, name)| given[..*index].contains(name)) {
            return Err(Error::Options(format!("'{twice}' is listed twice")));
        }
        if given.is_empty() {
            wanted.extend(declared.iter().flat_map(|declared| declared.keys()));
            wanted.sort_by(|a, b| names::natural_order(a, b));
        }
        let port = |name: &String| self.graph.port(self.aliases.get(name).unwrap_or(name));
        let end = |name: &String| match (declared.and_then(|declared| declared.get(name)), port(name)) {
            (Some(info), _) => self.declared_end(name, info),
            (None, Some(port)) => Ok(End { name: name.clone(), port, ty: None }),
            (None, None) => Err(self.unknown_name(name, declared)),
        };
        wanted.into_iter().map(end).collect()
    }

    fn declared_end(&self, key: &str, info: &TensorInfo) -> Result<End> {
        if info.name.is_empty() {
            return Err(unsupported!("'{key}' is a sparse or ragged tensor; export a signature of dense ones").into());
        }
        let missing = || invalid!("the signature's '{key}' is '{}', which the graph does not have", info.name);
        let shape = info.tensor_shape.as_ref().and_then(types::shape);
        let ty = (info.dtype != 0).then(|| Type { element: types::element_type(info.dtype), shape });
        Ok(End { name: key.to_owned(), port: self.graph.port(&info.name).ok_or_else(missing)?, ty })
    }

    fn unknown_name(&self, name: &str, declared: Option<&BTreeMap<String, TensorInfo>>) -> Error {
        let mut message = format!("the graph has no tensor '{name}'");
        let near = names::nearest(name, self.graph.nodes.iter().map(|node| node.name.as_str()));
        if !near.is_empty() {
            message += &format!("; the nearest names are {}", names::list(near));
        }
        message += &if let Some(declared) = declared {
            format!("; the signature has {}", names::list(declared.keys()))
        } else {
            let placeholders = self.graph.nodes.iter().filter(|node| ops::is_placeholder(&node.op));
            let placeholders = names::list(placeholders.map(|node| &node.name));
            format!("; its placeholders are {placeholders} and its results are {}", names::list(self.results()))
        };
        Error::Options(message)
    }

    fn results(&self) -> impl Iterator<Item = &str> {
        // An Identity that only reads a constant or marks a branch is left over from freezing or from `tf.cond`.
        let is_leftover = |node: &NodeDef| {
            let source = node.input.first().and_then(|name| self.graph.port(name));
            let source = source.map(|port| self.graph.nodes[port.node].op.as_str());
            node.op == "Identity" && source.is_some_and(|op| op == "Const" || op == "Switch" || ops::is_variable(op))
        };
        let results = self.graph.unused().filter(move |node| ops::may_be_output(&node.op) && !is_leftover(node));
        results.map(|node| node.name.as_str())
    }

    fn inferred_outputs(&self) -> Vec<End> {
        self.ports_of(self.results().filter_map(|name| self.graph.port(name)).map(|port| port.node).collect())
    }

    /// The results of each node, in the natural order of their names.
    fn ports_of(&self, nodes: Vec<usize>) -> Vec<End> {
        let ends = |node: usize| {
            let NodeDef { name, op, .. } = &self.graph.nodes[node];
            (0..ops::result_count(op)).map(move |index| {
                let name = if index == 0 { name.clone() } else { format!("{name}:{index}") };
                End { name, port: Port { node, index }, ty: None }
            })
        };
        let mut ends: Vec<End> = nodes.into_iter().flat_map(ends).collect();
        ends.sort_by(|a, b| names::natural_order(&a.name, &b.name));
        ends
    }

    fn output_element(&self, End { port, ty, .. }: &End) -> ElementType {
        ty.clone().unwrap_or_else(|| ops::output_type(&self.graph.nodes[port.node], port.index)).element
    }

    fn input_type(&self, input: &End) -> Type {
        let mut stated = ops::output_type(&self.graph.nodes[input.port.node], input.port.index);
        if (1..=LAST_AMBIGUOUS_SCALAR).contains(&self.producer) {
            stated.shape.take_if(|shape| shape.is_empty());
        }
        match input.ty.clone() {
            Some(declared) => Type { shape: declared.shape.or(stated.shape), ..declared },
            None => stated,
        }
    }
}

fn cut(inputs: &[End], outputs: &[End]) -> Cut {
    Cut {
        feeds: inputs.iter().map(|end| (end.port, end.ty.clone())).collect(),
        fetches: outputs.iter().map(|end| end.port).collect(),
        targets: Vec::new(),
    }
}
