//! The nodes of a GraphDef, or of one of its functions.

use std::collections::{BTreeMap, HashMap};

use xconv_ir::{Result, invalid, require};

use super::attributes::{attribute, shape, tensor, type_number};
use super::operators::Declaration;
use crate::read::source::{Attribute, Attributes, Definition, Entry, Id, Node, Region, Type};
use crate::read::tensorflow::proto::{ArgDef, FunctionDef, NodeDef, OpDef, SignatureDef, TensorInfo};
use crate::write::tf::resource_type;

/// What makes two constants, or two handles of variables, the same node.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'p> {
    Constant(i32, &'p [usize], &'p [u8]),
    Variable(&'p str),
}

#[derive(Default)]
pub(super) struct Nodes<'p> {
    /// A function names an output `node:argument:0`, where a graph says `node:0`.
    in_graph: bool,
    nodes: Vec<NodeDef>,
    /// For each name in use, the next number to try after it.
    names: HashMap<String, usize>,
    shared: HashMap<Identity<'p>, String>,
    /// The name and type of each value of the current region.
    values: HashMap<Id, (String, &'p Type)>,
    /// The latest node that used a variable. The next one, and every result, waits for it.
    last_effect: Option<String>,
}

fn type_of(value: &Definition) -> Result<&Type> {
    value.ty.as_ref().ok_or_else(|| invalid!("a value has no type"))
}

impl<'p> Nodes<'p> {
    pub fn of_graph() -> Self {
        Self { in_graph: true, ..Self::default() }
    }

    pub fn finish(self) -> Vec<NodeDef> {
        self.nodes
    }

    pub fn function(name: &str, body: &'p Region) -> Result<FunctionDef> {
        let mut nodes = Self::default();
        let mut signature = OpDef { name: name.to_owned(), ..OpDef::default() };
        let argument = |name: &str, ty: &Type| {
            type_number(&ty.element).map(|r#type| ArgDef { name: name.to_owned(), r#type, ..ArgDef::default() })
        };
        for value in &body.arguments {
            let (name, ty) = (nodes.fresh_name("argument"), type_of(value)?);
            signature.input_arg.push(argument(&name, ty)?);
            nodes.values.insert(value.id, (name, ty));
        }
        nodes.add_all(body)?;
        let mut returned = BTreeMap::new();
        for &id in &body.results {
            let (name, identity) = (nodes.fresh_name("result"), nodes.result("Identity", id)?);
            signature.output_arg.push(argument(&name, nodes.values[&id].1)?);
            returned.insert(name, format!("{identity}:output:0"));
        }
        signature.is_stateful = nodes.last_effect.is_some();
        signature.control_output.extend(nodes.last_effect.clone());
        let control_ret = nodes.last_effect.into_iter().map(|name| (name.clone(), name)).collect();
        let signature = Some(signature);
        Ok(FunctionDef { signature, node_def: nodes.nodes, ret: returned, control_ret, ..FunctionDef::default() })
    }

    pub fn signature(&mut self, entry: &'p Entry) -> Result<SignatureDef> {
        let info = |name: &str, ty: &Type| -> Result<TensorInfo> {
            let (name, dtype) = (format!("{name}:0"), type_number(&ty.element)?);
            Ok(TensorInfo { name, dtype, tensor_shape: Some(shape(ty.shape.as_deref())), ..TensorInfo::default() })
        };
        let method_name = "tensorflow/serving/predict".to_owned();
        let mut signature = SignatureDef { method_name, ..SignatureDef::default() };
        for (key, value) in entry.input_names.iter().zip(&entry.body.arguments) {
            let ty = type_of(value)?;
            let attributes =
                [("dtype", Attribute::Element(ty.element.clone())), ("shape", Attribute::Shape(ty.shape.clone()))];
            let name = self.push(&format!("{}_{key}", entry.key), "Placeholder", Vec::new(), attributes)?;
            signature.inputs.insert(key.clone(), info(&name, ty)?);
            self.values.insert(value.id, (name, ty));
        }
        self.add_all(&entry.body)?;
        for (key, &id) in entry.output_names.iter().zip(&entry.body.results) {
            let name = self.result(&format!("{}_{key}", entry.key), id)?;
            signature.outputs.insert(key.clone(), info(&name, self.values[&id].1)?);
        }
        Ok(signature)
    }

    /// Adds a region without results, and returns the name of a node that runs it.
    pub fn target(&mut self, region: &'p Region) -> Result<String> {
        self.add_all(region)?;
        self.push::<&str>("initialize", "NoOp", self.after_effects(Vec::new()), [])
    }

    fn result(&mut self, name: &str, id: Id) -> Result<String> {
        let (value, ty) = self.values[&id].clone();
        let attributes = [("T", Attribute::Element(ty.element.clone())), ("_output_shapes", shapes(&[ty]))];
        self.push(name, "Identity", self.after_effects(vec![value]), attributes)
    }

    fn after_effects(&self, mut inputs: Vec<String>) -> Vec<String> {
        inputs.extend(self.last_effect.iter().map(|name| format!("^{name}")));
        inputs
    }

    /// `wanted` in the characters that a node's name may have, with a number if it is taken.
    fn fresh_name(&mut self, wanted: &str) -> String {
        let allowed = |c: char| if c.is_ascii_alphanumeric() || "/.-".contains(c) { c } else { '_' };
        let stem: String = wanted.chars().map(allowed).skip_while(|c| !c.is_ascii_alphanumeric()).collect();
        let stem = if stem.is_empty() { "node".to_owned() } else { stem };
        let mut name = stem.clone();
        while self.names.contains_key(&name) {
            let next = self.names.entry(stem.clone()).or_default();
            name = format!("{stem}_{next}");
            *next += 1;
        }
        self.names.insert(name.clone(), 1);
        name
    }

    fn push<K: Into<String>>(
        &mut self,
        name: &str,
        op: &str,
        input: Vec<String>,
        attributes: impl IntoIterator<Item = (K, Attribute)>,
    ) -> Result<String> {
        let encode = |(key, value): (K, Attribute)| {
            let key = key.into();
            let value = attribute(&value).map_err(|cause| cause.at(format_args!("the attribute `{key}`")))?;
            Ok((key, value))
        };
        let attr = attributes.into_iter().map(encode).collect::<Result<_>>()?;
        let name = self.fresh_name(name);
        self.nodes.push(NodeDef { name: name.clone(), op: op.to_owned(), input, attr, ..NodeDef::default() });
        Ok(name)
    }

    fn add_all(&mut self, region: &'p Region) -> Result<()> {
        self.last_effect = None;
        let placed = |node: &Node, cause: xconv_ir::Error| cause.at(format_args!("{}: {}", node.location, node.op));
        region.nodes.iter().try_for_each(|node| self.add(node).map_err(|cause| placed(node, cause)))
    }

    fn add(&mut self, node: &'p Node) -> Result<()> {
        require!(node.regions.is_empty(), "a GraphDef has no regions; name functions instead");
        let (inputs, operands): (Vec<String>, Vec<&Type>) =
            node.operands.iter().map(|id| self.values[id].clone()).unzip();
        let results = node.results.iter().map(type_of).collect::<Result<Vec<_>>>()?;
        let (op, mut attributes) = in_graph_terms(node, &results);
        let outputs = Declaration::of(&op)?.complete(&operands, &results, &mut attributes)?;

        let value = match (op.as_str(), node.attributes.get("value")) {
            ("Const", Some(Attribute::Elements(elements))) => Some(elements),
            _ => None,
        };
        let identity = match (value, node.attributes.get("shared_name")) {
            (Some(value), _) => {
                Some(Identity::Constant(type_number(&results[0].element)?, &value.shape, value.data.bytes()))
            }
            (_, Some(Attribute::Text(name))) if op == "VarHandleOp" => Some(Identity::Variable(name)),
            _ => None,
        };
        let name = match identity.as_ref().and_then(|identity| self.shared.get(identity)) {
            Some(name) => name.clone(),
            None => {
                let has_effect = operands.contains(&&resource_type());
                let inputs = if has_effect { self.after_effects(inputs) } else { inputs };
                let name = self.push(&node_name(node, &op), &op, inputs, attributes)?;
                if let (Some(value), Some(added)) = (value, self.nodes.last_mut()) {
                    added.attr.insert("value".to_owned(), tensor(value, &results[0].element)?);
                }
                self.last_effect = has_effect.then(|| name.clone()).or(self.last_effect.take());
                self.shared.extend(identity.map(|identity| (identity, name.clone())));
                name
            }
        };
        for (port, ((result, ty), output)) in node.results.iter().zip(results).zip(outputs).enumerate() {
            let value = if self.in_graph { format!("{name}:{port}") } else { format!("{name}:{output}") };
            self.values.insert(result.id, (value, ty));
        }
        Ok(())
    }
}

/// The source node's name, so that a layer can be found again. A place in a file would put a path into the model.
fn node_name(node: &Node, op: &str) -> String {
    let name = node.location.as_str().split(" (").next().unwrap_or_default();
    if name.is_empty() || name.contains(':') {
        op.to_owned()
    } else if name.ends_with(op) {
        name.to_owned()
    } else {
        format!("{name}/{op}")
    }
}

fn shapes(types: &[&Type]) -> Attribute {
    Attribute::List(types.iter().map(|ty| Attribute::Shape(ty.shape.clone())).collect())
}

/// The operator and attributes of a node, where a GraphDef's differ from those of MLIR's dialect.
fn in_graph_terms(node: &Node, results: &[&Type]) -> (String, Attributes) {
    let mut attributes = node.attributes.clone();
    let op = match node.op.strip_prefix("tf.").unwrap_or(&node.op) {
        "func.call" => {
            let callee = attributes.remove("callee");
            attributes.extend(callee.map(|callee| ("f".to_owned(), callee)));
            attributes.insert("_output_shapes".to_owned(), shapes(results));
            "PartitionedCall".to_owned()
        }
        op @ ("If" | "While") => {
            // Without these, TensorFlow assumes that a loop keeps the shapes that it starts with.
            attributes.insert("output_shapes".to_owned(), shapes(results));
            let is_stateless = matches!(attributes.remove("is_stateless"), Some(Attribute::Bool(true)));
            if is_stateless { format!("Stateless{op}") } else { op.to_owned() }
        }
        op => op.to_owned(),
    };
    (op, attributes)
}
