//! A graph's functions, decoded only when something reaches them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};

use prost::Message;
use prost::bytes::Bytes;
use xconv_ir::{Result, invalid};

use super::graph::{Cut, Graph, Port};
use super::proto::attr_value::Value;
use super::proto::{FunctionDef, FunctionHead, GraphDef, NodeDef};
use super::{ops, types};
use crate::read::source::{Attribute, Attributes, Region, implementation};

pub(super) struct Library {
    functions: HashMap<String, Function>,
}

struct Function {
    encoded: Bytes,
    /// Kept only for a function that is called by its own name.
    output_names: OnceCell<Vec<String>>,
}

impl Function {
    fn decode(&self) -> Result<FunctionDef> {
        FunctionDef::decode(self.encoded.clone()).map_err(damaged)
    }
}

fn damaged(cause: prost::DecodeError) -> xconv_ir::Error {
    invalid!("the function library is damaged ({cause})")
}

impl Library {
    pub fn new(graph: &GraphDef) -> Result<Self> {
        let functions = graph.library.iter().flat_map(|library| &library.function).map(|encoded| {
            let name = FunctionHead::decode(encoded.clone()).map_err(damaged)?.signature.unwrap_or_default().name;
            Ok((name, Function { encoded: encoded.clone(), output_names: OnceCell::new() }))
        });
        Ok(Self { functions: functions.collect::<Result<_>>()? })
    }

    pub fn has(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    pub fn definition(&self, name: &str) -> Result<Option<FunctionDef>> {
        self.functions.get(name).map(Function::decode).transpose()
    }

    /// The position of a named output of an operator or a function.
    pub fn output_position(&self, op: &str, output: &str) -> Option<usize> {
        let Some(function) = self.functions.get(op) else { return ops::output_position(op, output) };
        let names = function.output_names.get_or_init(|| {
            let signature = function.decode().ok().and_then(|def| def.signature).unwrap_or_default();
            signature.output_arg.into_iter().map(|argument| argument.name).collect()
        });
        names.iter().position(|name| name == output)
    }

    /// Every function that the regions reach.
    pub fn reached_from<'r>(&self, regions: impl Iterator<Item = &'r Region>) -> Result<BTreeMap<String, Region>> {
        let mut reached = BTreeMap::new();
        let mut pending: Vec<String> = regions.flat_map(callees).collect();
        while let Some(name) = pending.pop() {
            // A function that the library lacks is reported by the node that needs it.
            if let Some(function) = self.functions.get(&name).filter(|_| !reached.contains_key(&name)) {
                let body = function.decode().and_then(|def| self.body(def));
                let body = body.map_err(|error| error.at(format_args!("function '{name}'")))?;
                pending.extend(callees(&body));
                reached.insert(name, body);
            }
        }
        Ok(reached)
    }

    fn body(&self, def: FunctionDef) -> Result<Region> {
        let (signature, mut nodes) = (def.signature.unwrap_or_default(), def.node_def);
        let arguments = nodes.len()..nodes.len() + signature.input_arg.len();
        nodes.extend(signature.input_arg.into_iter().map(|argument| NodeDef {
            name: argument.name,
            op: "Placeholder".to_owned(),
            ..NodeDef::default()
        }));
        let graph = Graph::new(&nodes, self)?;
        let find =
            |name: &String| graph.port(name).ok_or_else(|| invalid!("it returns '{name}', which it does not have"));
        let fetches = signature.output_arg.iter().map(|output| find(def.ret.get(&output.name).unwrap_or(&output.name)));
        let mut targets = def.control_ret.values().map(|name| Ok(find(name)?.node)).collect::<Result<Vec<_>>>()?;
        // TensorFlow runs a function's assignments even if nothing waits for them.
        targets.extend((0..arguments.start).filter(|&node| ops::writes_a_variable(&nodes[node].op)));
        targets.retain(|node| !arguments.contains(node));
        let feeds = arguments.map(|node| (Port { node, index: 0 }, None)).collect();
        let body = graph.region(&Cut { feeds, fetches: fetches.collect::<Result<_>>()?, targets })?;
        Ok(match def.attr.get("_implements").and_then(|attribute| attribute.value.as_ref()) {
            Some(Value::S(name)) => {
                implementation(&signature.name, body, &String::from_utf8_lossy(name), Attributes::new())
            }
            Some(Value::Func(stated)) => {
                let options = stated.attr.iter().map(|(name, value)| Ok((name.clone(), types::attribute(value)?)));
                implementation(&signature.name, body, &stated.name, options.collect::<Result<_>>()?)
            }
            _ => body,
        })
    }
}

fn callees(region: &Region) -> impl Iterator<Item = String> {
    // A function that says what it implements may keep its body in a region.
    let inner = region.nodes.iter().flat_map(|node| &node.regions).flat_map(|inner| &inner.nodes);
    let attributes = region.nodes.iter().chain(inner).flat_map(|node| node.attributes.values());
    let items = attributes.flat_map(|attribute| match attribute {
        Attribute::List(items) => items,
        single => std::slice::from_ref(single),
    });
    items.filter_map(|item| match item {
        Attribute::Function(name) => Some(name.clone()),
        _ => None,
    })
}
