//! Graphs and local functions as regions. An operator `Conv` is the node `onnx.Conv`, and one of another domain is
//! `onnx.com.microsoft.Gelu`.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use prost::Message;
use xconv_ir::{Location, Result, Tensor, invalid, require, unsupported};

use super::tensor::{Storage, declared_type, element_type};
use super::{OPSET, proto};
use crate::Error;
use crate::lower::{MOST_DEPTH, MOST_NODES};
use crate::read::Selection;
use crate::read::source::{Attribute, Definition, Elements, Entry, Id, Module, Node, Region, Type};

/// A later one may change any operator's meaning. What opsets 1 to 6 do otherwise, they mostly say in attributes that
/// no rule reads.
const OPSETS: RangeInclusive<i64> = 1..=29;

/// Attributes by name, as a caller gives them to a function.
type Bindings<'m> = BTreeMap<&'m str, &'m proto::Attribute>;

/// The same as bytes, which can be compared.
type EncodedBindings<'m> = Vec<(&'m str, Vec<u8>)>;

/// A domain, a name and an overload.
type FunctionKey<'m> = [&'m str; 3];

/// What the nodes of the main graph, or of one function, can see.
struct Context<'m> {
    opset: Option<i64>,
    bindings: Bindings<'m>,
    /// The names of each graph that is being read, the innermost last.
    scopes: Vec<HashMap<&'m str, Id>>,
}

impl<'m> Context<'m> {
    fn find(&self, name: &str) -> Result<Id> {
        let found = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        found.copied().ok_or_else(|| invalid!("the value {name} is used before any node computes it"))
    }

    /// The first definition stands, which is how `--inputs` cuts a graph.
    fn define(&mut self, name: &'m str, id: Id) {
        self.scopes.last_mut().expect("a graph is being read").entry(name).or_insert(id);
    }

    /// A reference to an attribute that the caller left out leaves the node without it too.
    fn attributes(&self, node: &'m proto::Node) -> Bindings<'m> {
        let resolved = |attribute: &'m proto::Attribute| match attribute.reference() {
            "" => Some((attribute.name(), attribute)),
            reference => Some((attribute.name(), *self.bindings.get(reference)?)),
        };
        node.attributes.iter().filter_map(resolved).collect()
    }
}

struct Reader<'m> {
    storage: Storage,
    model_opset: Option<i64>,
    library: HashMap<FunctionKey<'m>, &'m proto::Function>,
    /// A function is read once for each set of attributes that it is called with.
    instances: HashMap<(FunctionKey<'m>, EncodedBindings<'m>), String>,
    functions: BTreeMap<String, Region>,
    /// The 8-bit copy of each 4-bit constant, which only `DequantizeLinear` may see.
    widened: HashMap<Id, Id>,
    value_count: usize,
    depth: usize,
}

pub(super) fn module(model: &proto::Model, storage: Storage, selection: &Selection) -> crate::Result<Module> {
    let graph = model.graph.as_ref().filter(|graph| !graph.outputs.is_empty());
    let graph = graph.ok_or_else(|| invalid!("not an ONNX model, or one with no outputs"))?;
    require!(!model.opsets.is_empty(), "it names no opset, so it is cut short or not an ONNX model");
    let library = model.functions.iter().map(|own| ([own.domain(), own.name(), own.overload()], own));
    let mut reader = Reader {
        storage,
        model_opset: standard_opset(&model.opsets)?,
        library: library.collect(),
        instances: HashMap::new(),
        functions: BTreeMap::new(),
        widened: HashMap::new(),
        value_count: 0,
        depth: 0,
    };
    let entry = reader.entry(graph, selection)?;
    let weight_files = reader.storage.weight_files();
    Ok(Module { entries: vec![entry], functions: reader.functions, weight_files, ..Module::default() })
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn standard_opset(opsets: &[proto::Opset]) -> Result<Option<i64>> {
    let version = opsets.iter().filter(|opset| is_standard(opset.domain())).map(proto::Opset::version).max();
    match version {
        Some(version) if !OPSETS.contains(&version) => Err(unsupported!(
            "its opset is {version}, and xconv reads {} to {}: export it with another opset_version",
            OPSETS.start(),
            OPSETS.end()
        )),
        _ => Ok(version),
    }
}

/// Old files list their weights among the inputs too.
fn true_inputs(graph: &proto::Graph) -> Vec<&proto::Declaration> {
    let weights: std::collections::HashSet<&str> = graph.initializers.iter().map(proto::Tensor::name).collect();
    graph.inputs.iter().filter(|input| !weights.contains(input.name())).collect()
}

fn constant(data: Tensor) -> Attribute {
    Attribute::Elements(Elements { shape: data.shape().to_vec(), data })
}

impl<'m> Reader<'m> {
    fn entry(&mut self, graph: &'m proto::Graph, selection: &Selection) -> crate::Result<Entry> {
        let declarations = || graph.inputs.iter().chain(&graph.outputs).chain(&graph.inner_values);
        let declaration = |name: &str| declarations().find(|declared| declared.name() == name);
        let typed = |name: &String| {
            let missing = || format!("--inputs names {name}, but the model declares no value of that name");
            declaration(name).ok_or_else(|| Error::Options(missing()))
        };
        let inputs = match &selection.inputs[..] {
            [] => true_inputs(graph),
            names => names.iter().map(typed).collect::<crate::Result<_>>()?,
        };
        let output_names: Vec<String> = match &selection.outputs[..] {
            [] => graph.outputs.iter().map(|output| output.name().to_owned()).collect(),
            names => names.to_vec(),
        };

        let mut context = Context { opset: self.model_opset, bindings: Bindings::new(), scopes: Vec::new() };
        let mut body = self.body(graph, &inputs, &mut context)?;
        for name in &output_names {
            let missing = |_| match selection.outputs.is_empty() {
                true => invalid!("no node computes the output {name}").into(),
                false => Error::Options(format!("--outputs names {name}, but the model has no value of that name")),
            };
            body.results.push(context.find(name).map_err(missing)?);
        }
        let element = |name: &String| Some(declared_type(declaration(name)?)?.element);
        Ok(Entry {
            key: "serving_default".into(),
            input_names: inputs.iter().map(|input| input.name().to_owned()).collect(),
            output_types: output_names.iter().map(element).collect(),
            output_names,
            body,
        })
    }

    fn new_value(&mut self, ty: Option<Type>) -> Definition {
        self.value_count += 1;
        Definition { id: self.value_count, ty }
    }

    /// Adds a node that has no operands and one result.
    fn source(&mut self, region: &mut Region, op: &str, name: &str, value: Option<Attribute>) -> Id {
        let result = self.new_value(None);
        let id = result.id;
        let attributes = value.map(|value| ("value".to_owned(), value)).into_iter().collect();
        region.nodes.push(Node { results: vec![result], attributes, ..Node::named(op, Location::new(name)) });
        id
    }

    /// All of a graph but its results. It leaves the graph's names in `context`.
    fn body(
        &mut self,
        graph: &'m proto::Graph,
        inputs: &[&'m proto::Declaration],
        context: &mut Context<'m>,
    ) -> Result<Region> {
        let mut region = Region::default();
        context.scopes.push(HashMap::new());
        for input in inputs {
            let argument = self.new_value(declared_type(input));
            context.define(input.name(), argument.id);
            region.arguments.push(argument);
        }
        for stored in &graph.initializers {
            let name = stored.name();
            let id = self.initializer(&mut region, stored).map_err(|error| error.at(format_args!("tensor {name}")))?;
            context.define(name, id);
        }
        for stored in graph.sparse_initializers.iter().filter_map(|sparse| sparse.values.as_ref()) {
            let value = Attribute::Opaque("a sparse tensor".into());
            context.define(stored.name(), self.source(&mut region, "onnx.Constant", stored.name(), Some(value)));
        }
        for input in &graph.inputs {
            if context.find(input.name()).is_err() {
                context.define(input.name(), self.source(&mut region, "xconv.left_out", input.name(), None));
            }
        }
        self.nodes(&graph.nodes, &mut region, context)?;
        Ok(region)
    }

    fn initializer(&mut self, region: &mut Region, stored: &proto::Tensor) -> Result<Id> {
        let value = self.tensor(stored)?;
        let id = self.source(region, "onnx.Constant", stored.name(), Some(value));
        if let Some(data) = self.storage.widened(stored)? {
            let copy = self.source(region, "onnx.Constant", stored.name(), Some(constant(data)));
            self.widened.insert(id, copy);
        }
        Ok(id)
    }

    fn tensor(&mut self, stored: &proto::Tensor) -> Result<Attribute> {
        let opaque = || Attribute::Opaque(format!("of the type {}", element_type(stored.element().into())));
        Ok(self.storage.tensor(stored)?.map_or_else(opaque, constant))
    }

    fn nodes(&mut self, nodes: &'m [proto::Node], region: &mut Region, context: &mut Context<'m>) -> Result<()> {
        require!(
            self.depth < MOST_DEPTH,
            "graphs and calls nest more than {MOST_DEPTH} deep; is a function recursive?"
        );
        self.depth += 1;
        for stored in nodes {
            require!(self.value_count <= MOST_NODES, "the model is over the limit of {MOST_NODES} nodes");
            let node = self.node(stored, region, context)?;
            region.nodes.push(node);
        }
        self.depth -= 1;
        Ok(())
    }

    fn node(&mut self, stored: &'m proto::Node, region: &mut Region, context: &mut Context<'m>) -> Result<Node> {
        let name = match stored.name() {
            "" => stored.outputs.first().map_or(stored.operator(), String::as_str),
            name => name,
        };
        let mut node = Node::named("", Location::new(name));
        let mut operands: Vec<&str> = without_omitted(&stored.inputs).iter().map(String::as_str).collect();
        let key = [stored.domain(), stored.operator(), stored.overload()];
        if let Some(&function) = self.library.get(&key) {
            require!(operands.len() <= function.inputs.len(), "{name} gives its function too many operands");
            operands.resize(function.inputs.len(), "");
            node.op = "xconv.call".into();
            let instance = self.instance(key, function, context.attributes(stored))?;
            node.attributes.insert("callee".into(), Attribute::Function(instance));
        } else {
            self.operator(stored, &mut node, context)?;
        }
        for operand in operands {
            let id = match operand {
                "" => self.source(region, "xconv.omitted", name, None),
                _ => context.find(operand).map_err(|error| error.at(name))?,
            };
            let widened = self.widened.get(&id).filter(|_| stored.operator() == "DequantizeLinear");
            node.operands.push(*widened.unwrap_or(&id));
        }
        for output in without_omitted(&stored.outputs) {
            let result = self.new_value(None);
            context.define(output, result.id);
            node.results.push(result);
        }
        Ok(node)
    }

    /// Gives `node` its name, its attributes, and its regions in the order of their names.
    fn operator(&mut self, stored: &'m proto::Node, node: &mut Node, context: &mut Context<'m>) -> Result<()> {
        if is_standard(stored.domain()) {
            let opset = context.opset.ok_or_else(|| invalid!("it names no opset for ONNX's own operators"))?;
            node.op = format!("onnx.{}", stored.operator());
            node.attributes.insert(OPSET.into(), Attribute::Int(opset));
        } else {
            node.op = format!("onnx.{}.{}", stored.domain(), stored.operator());
        }
        for (name, attribute) in context.attributes(stored).into_iter().filter(|(name, _)| *name != OPSET) {
            let value = match &attribute.graph {
                Some(graph) => {
                    node.regions.push(self.subgraph(graph, context)?);
                    Attribute::Int(node.regions.len() as i64 - 1)
                }
                None => self.attribute(attribute).map_err(|error| error.at(&node.location))?,
            };
            node.attributes.insert(name.to_owned(), value);
        }
        Ok(())
    }

    fn subgraph(&mut self, graph: &'m proto::Graph, context: &mut Context<'m>) -> Result<Region> {
        let mut region = self.body(graph, &true_inputs(graph), context)?;
        region.results = graph.outputs.iter().map(|output| context.find(output.name())).collect::<Result<_>>()?;
        context.scopes.pop();
        Ok(region)
    }

    fn attribute(&mut self, stored: &proto::Attribute) -> Result<Attribute> {
        let text = |bytes: &[u8]| Attribute::Text(String::from_utf8_lossy(bytes).into_owned());
        Ok(match (stored.kind(), &stored.tensor) {
            (1, _) => Attribute::Float(stored.real().into()),
            (2, _) => Attribute::Int(stored.integer()),
            (3, _) => text(stored.text()),
            (4, Some(tensor)) => self.tensor(tensor)?,
            (6, _) => Attribute::List(stored.reals.iter().map(|&real| Attribute::Float(real.into())).collect()),
            (7, _) => Attribute::integers(stored.integers.iter().copied()),
            (8, _) => Attribute::List(stored.texts.iter().map(|bytes| text(bytes)).collect()),
            (kind, _) => Attribute::Opaque(format!("of a kind that xconv does not read (number {kind})")),
        })
    }

    /// The name of the function's body with these attributes filled in.
    fn instance(&mut self, key: FunctionKey<'m>, function: &'m proto::Function, given: Bindings<'m>) -> Result<String> {
        let mut bindings: Bindings<'m> = function.default_attributes.iter().map(|own| (own.name(), own)).collect();
        bindings.extend(given);
        let identity = (key, bindings.iter().map(|(&name, value)| (name, value.encode_to_vec())).collect());
        if let Some(name) = self.instances.get(&identity) {
            return Ok(name.clone());
        }

        let opset = standard_opset(&function.opsets)?.or(self.model_opset);
        let mut context = Context { opset, bindings, scopes: vec![HashMap::new()] };
        let mut region = Region::default();
        for input in &function.inputs {
            let argument = self.new_value(None);
            context.define(input, argument.id);
            region.arguments.push(argument);
        }
        self.nodes(&function.nodes, &mut region, &mut context)?;
        region.results = function.outputs.iter().map(|output| context.find(output)).collect::<Result<_>>()?;

        let name = format!("{}#{}", function.name(), self.functions.len());
        self.functions.insert(name.clone(), region);
        self.instances.insert(identity, name.clone());
        Ok(name)
    }
}

/// An empty name stands for an optional operand or result that is left out. At the end of a list it says nothing.
fn without_omitted(names: &[String]) -> &[String] {
    &names[..names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)]
}
