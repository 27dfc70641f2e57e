//! The walk over a model: signatures, control flow and variables.

use std::collections::{BTreeMap, BTreeSet};

use xconv_ir::{Location, Model, Node, Op, ValueId, unsupported};
use xconv_templates::{Library, Opset};

use super::body::{Body, resource_type, stored_type, text};
use super::family::Families;
use super::program::Program;
use super::scope::Scope;
use super::{plain, scaling};
use crate::read::source::{Attribute, ElementType, Entry, Id, Region};
use crate::{Error, Result};

impl Program {
    /// Quantized layers become calls to the functions that `library` has for `opset`.
    pub fn new(model: &Model, library: &Library, opset: Opset) -> Result<Self> {
        program(model, library, opset)
    }
}

fn program(model: &Model, library: &Library, opset: Opset) -> Result<Program> {
    xconv_ir::verify_model(model)?;
    let mut translator = Translator { model, families: Families::new(library, opset), functions: BTreeMap::new() };
    let mut entries = Vec::new();
    for signature in &model.signatures {
        let mut scope = Scope::new(&signature.graph);
        for name in variables_of(&signature.graph.nodes) {
            scope.handles.insert(name, translator.handle(&scope.body, name)?);
        }
        let results = translator.nodes(&mut scope)?;
        entries.push(Entry {
            key: signature.key.clone(),
            input_names: signature.input_names.clone(),
            output_names: signature.output_names.clone(),
            output_types: results.iter().map(|&id| Some(scope.body.ty(id).element)).collect(),
            body: scope.body.finish(results),
        });
    }
    let initializer = (!model.variables.is_empty()).then(|| translator.initializer()).transpose()?;
    translator.functions.extend(translator.families.finish());
    Ok(Program { entries, functions: translator.functions, initializer })
}

fn variables_of(nodes: &[Node]) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for node in nodes {
        if let Op::ReadVariable { name, .. } | Op::AssignVariable { name } = &node.op {
            names.insert(name.as_str());
        }
        names.extend(node.regions.iter().flat_map(|region| variables_of(&region.nodes)));
    }
    names
}

struct Translator<'m> {
    model: &'m Model,
    families: Families<'m>,
    functions: BTreeMap<String, Region>,
}

impl<'m> Translator<'m> {
    fn handle(&self, body: &Body, name: &str) -> Result<Id> {
        let variable = self.model.variables.iter().find(|variable| variable.name == name);
        let initial = &variable.ok_or_else(|| xconv_ir::invalid!("the variable '{name}' has no first value"))?.initial;
        let attributes = [
            ("shared_name", text(name)),
            ("dtype", Attribute::Element(ElementType::Plain(initial.dtype()))),
            ("shape", Attribute::Shape(stored_type(&initial.ty()).shape)),
        ];
        body.locate(&Location::new(name));
        Ok(body.one("VarHandleOp", &[], &attributes, resource_type()))
    }

    fn initializer(&self) -> Result<Region> {
        let body = Body::default();
        for variable in &self.model.variables {
            let operands = [self.handle(&body, &variable.name)?, body.constant(variable.initial.clone())];
            body.many("AssignVariableOp", &operands, &[], Vec::new());
        }
        Ok(body.finish(Vec::new()))
    }

    /// Translates a graph's nodes, and returns its outputs.
    fn nodes(&mut self, scope: &mut Scope<'m>) -> Result<Vec<Id>> {
        let graph = scope.graph;
        let uses = graph.use_counts();
        let dequantizers = graph.nodes.iter().filter(|node| node.op == Op::Dequantize && uses[node.inputs[0].0] == 1);
        let dequantized: BTreeMap<ValueId, ValueId> =
            dequantizers.map(|node| (node.inputs[0], node.outputs[0])).collect();
        for node in &graph.nodes {
            // A function with a float output has done this `Dequantize` already.
            if node.outputs.first().is_some_and(|&output| scope.is_bound(output)) {
                continue;
            }
            scope.body.locate(&node.location);
            let real = node.outputs.first().and_then(|output| dequantized.get(output));
            self.node(scope, node, real.copied()).map_err(|error| match error {
                Error::Graph(cause) => cause.at(format_args!("{} at '{}'", node.op.name(), node.location)).into(),
                other => other,
            })?;
        }
        Ok(scope.stored(&graph.outputs))
    }

    /// `real` is the dequantized result, if the graph has no other use for the node.
    fn node(&mut self, scope: &mut Scope<'m>, node: &'m Node, real: Option<ValueId>) -> Result<()> {
        if let Some(real) = real
            && let Some(result) = self.families.call(scope, node, true)?
        {
            scope.bind(&[real], vec![result]);
            return Ok(());
        }
        let types = scope.types(&node.outputs);
        let results = match &node.op {
            Op::If | Op::While => self.control(scope, node)?,
            Op::Detection(_) | Op::Blockwise(_) | Op::Lstm(_) => {
                return Err(unsupported!("only TFLite has this operator").into());
            }
            Op::Custom(custom) => return Err(unsupported!("only TFLite has the operator {}", custom.name).into()),
            Op::ReadVariable { name, .. } => scope.body.many("ReadVariableOp", &[scope.handles[&**name]], &[], types),
            Op::AssignVariable { name } => {
                let operands = [scope.handles[&**name], scope.stored(&node.inputs)[0]];
                scope.body.many("AssignVariableOp", &operands, &[], types)
            }
            _ => match self.families.call(scope, node, false)? {
                Some(result) => vec![result],
                None if scaling::is_needed(scope.graph, node) => scaling::in_float(&mut self.families, scope, node)?,
                None => {
                    let operands = scope.stored(&node.inputs);
                    plain::operator(&scope.body, &node.op, &operands, types)?
                }
            },
        };
        scope.bind(&node.outputs, results);
        Ok(())
    }

    /// The handles of the variables that the regions use follow the operands, and a loop carries them.
    fn control(&mut self, scope: &mut Scope<'m>, node: &'m Node) -> Result<Vec<Id>> {
        let is_loop = node.op == Op::While;
        let variables = variables_of(std::slice::from_ref(node));
        let (mut operands, mut types) = (scope.stored(&node.inputs), scope.types(&node.outputs));
        operands.extend(variables.iter().map(|name| scope.handles[name]));
        if is_loop {
            types.resize(operands.len(), resource_type());
        } else {
            operands[0] = scope.body.scalar(operands[0])?;
        }

        let (op, roles) = if is_loop { ("While", ["cond", "body"]) } else { ("If", ["then_branch", "else_branch"]) };
        let mut attributes = vec![("is_stateless", Attribute::Bool(variables.is_empty()))];
        for (role, region) in roles.into_iter().zip(&node.regions) {
            let mut inner = Scope::new(region);
            inner.handles = variables.iter().map(|&name| (name, inner.body.argument(resource_type()))).collect();
            let mut results = self.nodes(&mut inner)?;
            match role {
                "cond" => results[0] = inner.body.scalar(results[0])?,
                "body" => results.extend(inner.handles.values()),
                _ => {}
            }
            let name = format!("{}_{role}_{}", op.to_lowercase(), self.functions.len());
            self.functions.insert(name.clone(), inner.body.finish(results));
            attributes.push((role, Attribute::Function(name)));
        }
        Ok(scope.body.many(op, &operands, &attributes, types))
    }
}
