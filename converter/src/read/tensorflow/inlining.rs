//! Copies the bodies of called functions into the graph, so that it can be cut at their nodes.
//!
//! Keras keeps all its layers inside functions. Only the calls that lead to a wanted name are opened.

use std::collections::{HashMap, HashSet};

use xconv_ir::tflite::name_stem;
use xconv_ir::{invalid, unsupported};

use super::library::Library;
use super::proto::attr_value::Value;
use super::proto::{AttrValue, FunctionDef, NodeDef};
use super::{names, ops};
use crate::{Error, Result};

pub(super) const MOST_DEPTH: usize = 64;
const MOST_NODES: usize = 1 << 20;

/// Marks what is left of a call that assigns no variable: its results are its inputs, and nothing waits for it.
const FORWARDS: &str = "_xconv_forwards";

pub(super) fn forwards(node: &NodeDef) -> bool {
    node.attr.contains_key(FORWARDS)
}

pub(super) struct Opened {
    pub nodes: Vec<NodeDef>,
    /// The tensor that each wanted name stands for, if it was found.
    pub aliases: HashMap<String, String>,
}

/// What a function holds, itself or in those that it uses.
#[derive(Clone, Copy, Default)]
struct Contents {
    has_wanted: bool,
    assigns: bool,
}

/// A node that came from a function.
struct Copied {
    index: usize,
    /// Its name in the function, which is what xconv prints.
    own_name: String,
    /// The same, after the names of the calls that lead to it.
    full_name: String,
}

struct Inliner<'a> {
    library: &'a Library,
    /// Without the number of the output.
    wanted: Vec<&'a str>,
    contents: HashMap<String, Contents>,
    nodes: Vec<NodeDef>,
    taken: HashSet<String>,
    copied: Vec<Copied>,
}

/// Opens those of the nodes `callers` that hold one of the `wanted` tensors.
pub(super) fn open_calls(nodes: &[NodeDef], callers: &[usize], wanted: &[&str], library: &Library) -> Result<Opened> {
    let mut inliner = Inliner {
        library,
        wanted: wanted.iter().map(|name| split_port(name).0).collect(),
        contents: HashMap::new(),
        nodes: nodes.to_vec(),
        taken: nodes.iter().map(|node| node.name.clone()).collect(),
        copied: Vec::new(),
    };
    callers.iter().try_for_each(|&index| inliner.open(index, &nodes[index].name, 0))?;
    let mut aliases = HashMap::new();
    for &name in wanted {
        aliases.extend(inliner.find(name)?.map(|tensor| (name.to_owned(), tensor)));
    }
    Ok(Opened { nodes: inliner.nodes, aliases })
}

/// `node:1` as `node` and `:1`.
fn split_port(name: &str) -> (&str, &str) {
    name.split_at(name.find(':').unwrap_or(name.len()))
}

fn functions_of(node: &NodeDef) -> impl Iterator<Item = &str> {
    let stated = node.attr.values().flat_map(|attribute| match &attribute.value {
        Some(Value::Func(function)) => std::slice::from_ref(function),
        Some(Value::List(list)) => &list.func,
        _ => &[],
    });
    stated.map(|function| function.name.as_str()).chain([node.op.as_str()])
}

impl Inliner<'_> {
    fn is_wanted(&self, node: &str) -> bool {
        self.wanted.iter().any(|wanted| name_stem(wanted) == name_stem(node) || wanted.ends_with(&format!("/{node}")))
    }

    fn contents(&mut self, function: &str, depth: usize) -> Result<Contents> {
        if let Some(&known) = self.contents.get(function) {
            return Ok(known);
        }
        // This ends a recursive function, which lowering then refuses.
        self.contents.insert(function.to_owned(), Contents::default());
        let mut contents = Contents::default();
        let definition = self.library.definition(function)?.filter(|_| depth < MOST_DEPTH);
        for node in definition.iter().flat_map(|definition| &definition.node_def) {
            contents.has_wanted |= self.is_wanted(&node.name);
            contents.assigns |= ops::writes_a_variable(&node.op);
            for inner in functions_of(node) {
                let inner = self.contents(inner, depth + 1)?;
                contents.has_wanted |= inner.has_wanted;
                contents.assigns |= inner.assigns;
            }
        }
        self.contents.insert(function.to_owned(), contents);
        Ok(contents)
    }

    fn open(&mut self, index: usize, full_name: &str, depth: usize) -> Result<()> {
        if !["PartitionedCall", "StatefulPartitionedCall"].contains(&&*self.nodes[index].op) || depth == MOST_DEPTH {
            return Ok(());
        }
        let call = self.nodes[index].clone();
        let Some(function) = functions_of(&call).next() else { return Ok(()) };
        let contents = self.contents(function, depth)?;
        let Some(definition) = self.library.definition(function)?.filter(|_| contents.has_wanted) else {
            return Ok(());
        };
        if self.nodes.len() + definition.node_def.len() > MOST_NODES {
            return Err(unsupported!("over the limit of {MOST_NODES} nodes once calls are inlined").into());
        }
        let first = self.copied.len();
        self.nodes[index] = self.copy_body(&call, full_name, definition, contents.assigns)?;
        for copy in first..self.copied.len() {
            let Copied { index, full_name, .. } = &self.copied[copy];
            self.open(*index, &full_name.clone(), depth + 1)?;
        }
        Ok(())
    }

    /// Appends the function's nodes, and returns what takes the call's place.
    fn copy_body(&mut self, call: &NodeDef, call_name: &str, body: FunctionDef, assigns: bool) -> Result<NodeDef> {
        let FunctionDef { signature, node_def, ret, control_ret, .. } = body;
        let signature = signature.unwrap_or_default();
        let (controls, operands): (Vec<_>, Vec<_>) = call.input.iter().cloned().partition(|name| name.starts_with('^'));
        if operands.len() != signature.input_arg.len() {
            return Err(invalid!("node '{}' has the wrong number of operands for its function", call.name).into());
        }
        let mut renamed: HashMap<String, String> = HashMap::new();
        for (offset, node) in node_def.iter().enumerate() {
            let full_name = format!("{call_name}/{}", node.name);
            // A layer keeps the name that it has in the whole model, where that is free.
            let name = if self.taken.insert(node.name.clone()) { &node.name } else { &full_name };
            renamed.insert(node.name.clone(), name.clone());
            self.copied.push(Copied { index: self.nodes.len() + offset, own_name: node.name.clone(), full_name });
        }
        let arguments: HashMap<&str, &String> =
            signature.input_arg.iter().map(|own| &*own.name).zip(&operands).collect();
        let outer = |name: &str| {
            let mark = if name.starts_with('^') { "^" } else { "" };
            let (node, port) = split_port(name.trim_start_matches('^'));
            match (arguments.get(node), renamed.get(node)) {
                (Some(operand), _) => format!("{mark}{operand}"),
                (None, new_name) => format!("{mark}{}{port}", new_name.map_or(node, String::as_str)),
            }
        };
        let results = signature.output_arg.iter().map(|result| outer(ret.get(&result.name).unwrap_or(&result.name)));
        let mut rest = NodeDef { name: call.name.clone(), op: "IdentityN".into(), ..NodeDef::default() };
        rest.input.extend(results);
        if assigns {
            let writers = node_def.iter().filter(|node| ops::writes_a_variable(&node.op)).map(|node| &node.name);
            rest.input.extend(control_ret.values().chain(writers).map(|name| outer(&format!("^{name}"))));
        } else {
            rest.attr.insert(FORWARDS.into(), AttrValue::default());
        }
        for mut node in node_def {
            // Without assignments the order is free, and a control edge would only drag in what lies before the cut.
            let kept = node.input.iter().filter(|name| assigns || !name.starts_with('^'));
            node.input = kept.map(|name| outer(name)).chain(controls.iter().cloned()).collect();
            node.name.clone_from(&renamed[&node.name]);
            self.nodes.push(node);
        }
        Ok(rest)
    }

    fn find(&self, tensor: &str) -> Result<Option<String>> {
        let (name, port) = split_port(tensor);
        let is_named = |copy: &&Copied| copy.full_name == name || name_stem(&copy.own_name) == name_stem(name);
        match self.copied.iter().filter(is_named).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [only] => Ok(Some(format!("{}{port}", self.nodes[only.index].name))),
            ref several => {
                let choices = names::list(several.iter().map(|copy| &copy.full_name));
                Err(Error::Options(format!("several nodes are called '{name}'; choose among {choices}")))
            }
        }
    }
}
