//! Builds a module from operations in the order that a file states them.

use std::collections::BTreeMap;

use xconv_ir::{Location, Result, invalid, require};

use super::canonical;
use crate::read::source::{Attribute, Attributes, Definition, Entry, Id, Module, Node, Region, Type, implementation};

const TERMINATORS: [&str; 4] = ["func.return", "hlo.return", "sdy.return", "tf.Yield"];

/// Operators that hand their operands on unchanged, when there is one device.
const TRANSPARENT: [&str; 5] = [
    "builtin.unrealized_conversion_cast",
    "sdy.propagation_barrier",
    "sdy.reshard",
    "sdy.sharding_constraint",
    "sdy.sharding_group",
];

const COLLECTIVES: [&str; 7] = [
    "hlo.all_gather",
    "hlo.all_reduce",
    "hlo.all_to_all",
    "hlo.collective_broadcast",
    "hlo.collective_permute",
    "hlo.collective_reduce",
    "hlo.reduce_scatter",
];

/// An operation as the file states it, under its canonical name.
#[derive(Default)]
pub(super) struct Operation {
    pub op: String,
    pub operands: Vec<Id>,
    pub result_types: Vec<Type>,
    pub attributes: Attributes,
    pub regions: Vec<Block>,
    pub location: Location,
}

/// A region that is being read.
#[derive(Default)]
pub(super) struct Block {
    region: Region,
    terminated: bool,
}

impl Block {
    /// The number of values that the terminator returns, once there is one.
    pub fn result_count(&self) -> Option<usize> {
        self.terminated.then_some(self.region.results.len())
    }
}

#[derive(Default)]
pub(super) struct Assembler {
    functions: BTreeMap<String, Region>,
    public: Vec<String>,
    in_function: bool,
    next_id: Id,
}

impl Assembler {
    /// Announces an operation, ahead of its regions.
    pub fn begin(&mut self, op: &str) -> Result<()> {
        if op == "func.func" || op == "builtin.module" {
            require!(!self.in_function, "`{op}` cannot stand inside a function; is a `}}` missing?");
            self.in_function = op == "func.func";
            self.next_id = 0;
        }
        Ok(())
    }

    pub fn add_argument(&mut self, block: &mut Block, ty: Type) -> Id {
        let definition = self.define(ty);
        let id = definition.id;
        block.region.arguments.push(definition);
        id
    }

    /// Appends an operation that was begun, and returns its results.
    pub fn add(&mut self, block: &mut Block, operation: Operation) -> Result<Vec<Id>> {
        let op = operation.op.as_str();
        require!(!block.terminated, "`{op}` follows its region's return");
        if op == "func.func" {
            self.add_function(operation)?;
        } else if !self.in_function {
            self.add_declaration(&operation)?;
        } else if TERMINATORS.contains(&op) {
            (block.region.results, block.terminated) = (operation.operands, true);
        } else if TRANSPARENT.contains(&op) {
            return Ok(operation.operands.into_iter().take(operation.result_types.len()).collect());
        } else {
            let node = self.node(operation)?;
            let results = node.results.iter().map(|result| result.id).collect();
            block.region.nodes.push(node);
            return Ok(results);
        }
        Ok(Vec::new())
    }

    /// The module, with an entry for `main` or the only public function.
    pub fn finish(self) -> Module {
        let only_public = || self.public.first().filter(|_| self.public.len() == 1).map(|name| &self.functions[name]);
        let entries = self.functions.get("main").or_else(only_public).map(entry).into_iter().collect();
        Module { entries, functions: self.functions, ..Module::default() }
    }

    fn define(&mut self, ty: Type) -> Definition {
        self.next_id += 1;
        Definition { id: self.next_id - 1, ty: Some(ty) }
    }

    fn node(&mut self, operation: Operation) -> Result<Node> {
        let Operation { op, operands, result_types, attributes, regions, location } = operation;
        require!(regions.iter().all(|block| block.terminated), "a region of `{op}` does not end in a return");
        Ok(Node {
            attributes: canonical::attributes(&op, attributes)?,
            op,
            operands,
            controls: Vec::new(),
            results: result_types.into_iter().map(|ty| self.define(ty)).collect(),
            regions: regions.into_iter().map(|block| block.region).collect(),
            location,
        })
    }

    fn add_function(&mut self, Operation { attributes, mut regions, .. }: Operation) -> Result<()> {
        self.in_function = false;
        let Some(Attribute::Text(name)) = attributes.get("sym_name") else {
            return Err(invalid!("a function has no name"));
        };
        // A declaration has no body. Only a call to it is an error.
        let Some(body) = regions.pop().filter(|body| body.terminated || !body.region.nodes.is_empty()) else {
            return Ok(());
        };
        require!(body.terminated, "the function @{name} does not end in a return");
        let body = body.region;
        let body = match attributes.get("tf._implements") {
            None => body,
            Some(Attribute::Text(stated) | Attribute::Opaque(stated)) => {
                implementation(name, body, stated, Attributes::new())
            }
            Some(other) => implementation(name, body, &format!("{other:?}"), Attributes::new()),
        };
        require!(self.functions.insert(name.clone(), body).is_none(), "the function @{name} is defined twice");
        if !matches!(attributes.get("sym_visibility"), Some(Attribute::Text(text)) if text == "private") {
            self.public.push(name.clone());
        }
        Ok(())
    }

    /// Takes what stands outside any function: a module, whose functions are in already, or something like a mesh.
    fn add_declaration(&mut self, operation: &Operation) -> Result<()> {
        require!(operation.result_types.is_empty(), "`{}` must stand inside a function", operation.op);
        for name in ["num_replicas", "num_partitions"] {
            if let Some(&Attribute::Int(count @ 2..)) = operation.attributes.get(&format!("mhlo.{name}")) {
                self.functions.values_mut().for_each(|body| mark_collectives(body, name, count));
            }
        }
        Ok(())
    }
}

fn mark_collectives(region: &mut Region, name: &str, count: i64) {
    for node in &mut region.nodes {
        if COLLECTIVES.contains(&node.op.as_str()) {
            node.attributes.insert(name.to_owned(), Attribute::Int(count));
        }
        node.regions.iter_mut().for_each(|inner| mark_collectives(inner, name, count));
    }
}

fn entry(body: &Region) -> Entry {
    let definitions = body.arguments.iter().chain(body.nodes.iter().flat_map(|node| &node.results));
    let types: BTreeMap<Id, &Type> = definitions.filter_map(|value| Some((value.id, value.ty.as_ref()?))).collect();
    Entry {
        key: "serving_default".to_owned(),
        input_names: (0..body.arguments.len()).map(|index| format!("arg{index}")).collect(),
        output_names: (0..body.results.len()).map(|index| format!("output_{index}")).collect(),
        output_types: body.results.iter().map(|id| types.get(id).map(|ty| ty.element.clone())).collect(),
        body: body.clone(),
    }
}
