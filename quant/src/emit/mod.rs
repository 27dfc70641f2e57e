//! Writes the quantized graph, one node at a time.

mod compressed;
mod delegated;
mod domain;
mod few_channels;
mod loops;
mod lstm;
mod values;

use xconv_capabilities::Feature;
use xconv_ir::op::{Binary, Grid};
use xconv_ir::traits::Role;
use xconv_ir::{DType, Graph, Location, Node, Op, ValueId};

use self::compressed::Compressor;
use self::values::{Form, Values};
use crate::facts::Facts;
use crate::format::{Format, Precision, Range, grid_range};
use crate::groups::Groups;
use crate::report::{NoteKind, Notes};
use crate::scaling::{Scaling, is_real, number, real_outputs};
use crate::weights::{self, Formats, WEIGHTS};
use crate::{Error, IoType, Result};

/// What has been decided for one graph.
pub(crate) struct Plan<'a> {
    pub facts: &'a Facts<'a>,
    /// For each node.
    pub precisions: Vec<Precision>,
    pub groups: Groups,
}

struct Emitter<'a> {
    facts: &'a Facts<'a>,
    groups: &'a Groups,
    values: Values<'a>,
    compressor: Compressor<'a>,
    restricted: Vec<domain::Restricted>,
    /// The forms of the inputs and of the outputs, in the body of a loop that carries integers.
    carried: Option<Vec<Form>>,
}

/// `regions` gives the quantized regions of the node of that index.
pub(crate) fn emit(plan: &Plan<'_>, mut regions: impl FnMut(usize) -> Vec<Graph>, notes: &mut Notes) -> Result<Graph> {
    let facts = plan.facts;
    let mut emitter = Emitter {
        facts,
        groups: &plan.groups,
        values: Values::new(facts, notes),
        compressor: Compressor::new(facts),
        restricted: Vec::new(),
        carried: loops::carried_forms(plan),
    };
    emitter.inputs()?;
    for (index, (node, &precision)) in facts.graph.nodes.iter().zip(&plan.precisions).enumerate() {
        emitter.note_state(node);
        match (&node.op, precision) {
            (Op::FakeQuant(grid), _) => emitter.trained(node, grid),
            (Op::While, _) => emitter.repeat(node, regions(index)),
            (_, Precision::Float) => emitter.float(node, regions(index)),
            _ => emitter.integer(node, precision),
        }
    }
    emitter.outputs()?;
    let mut graph = emitter.values.graph;
    domain::protect(facts, &mut graph, &emitter.restricted, notes);
    if facts.settings.is_for_tflite() && facts.settings.capabilities.has(Feature::Xnnpack) {
        delegated::respell(&mut graph);
        few_channels::fold_rows(&mut graph);
    }
    graph.prune();
    Ok(graph)
}

impl Emitter<'_> {
    fn inputs(&mut self) -> Result<()> {
        for (position, &id) in self.facts.graph.inputs.iter().enumerate() {
            let form = self.boundary(id, self.facts.settings.input_type, "an input")?.or(self.carried(position));
            let new = self.values.define(id, form);
            self.values.graph.inputs.push(new);
        }
        Ok(())
    }

    fn outputs(&mut self) -> Result<()> {
        for (position, &id) in self.facts.graph.outputs.iter().enumerate() {
            let form = self.boundary(id, self.facts.settings.output_type, "an output")?.or(self.carried(position));
            let location = self.facts.producer(id).map_or(Location::new("output"), |node| node.location.clone());
            let new = self.values.fetch(id, form, &location);
            self.values.graph.outputs.push(new);
        }
        Ok(())
    }

    /// The form of an input or an output that is to have the type `io`.
    fn boundary(&self, id: ValueId, io: IoType, what: &str) -> Result<Form> {
        let is_converted = !self.facts.is_region && is_real(self.facts.graph, id);
        let Some(dtype) = io.storage().filter(|_| is_converted) else { return Ok(None) };
        let precision = if dtype == DType::I16 { Precision::Int16 } else { Precision::Int8 };
        if let Some(format) = self.groups.format(id, precision) {
            return Ok(Some(format.stored_as(dtype)));
        }
        let cause = if self.facts.statistics(id).is_some() {
            "it is NaN or infinite in a sample"
        } else {
            "give --calibration"
        };
        Err(Error::Settings(format!("{what} has no range to become {dtype}: {cause}. It can stay float32")))
    }

    /// Adds the new form of `source`.
    fn push(&mut self, source: &Node, new: Node) {
        self.restricted.extend(domain::Restricted::of(self.facts.graph, source, self.values.graph.nodes.len()));
        self.values.graph.nodes.push(new);
    }

    /// A trained grid is a format, and a clamp for each end that the format passes.
    fn trained(&mut self, node: &Node, grid: &Grid) {
        let (format, is_exact) = Format::of_grid(grid);
        if !is_exact {
            let message = "moved a trained range to the symmetric grid of int16";
            self.values.notes.add(NoteKind::Regridded, message, &node.location);
        }
        let mut value = self.values.fetch(node.inputs[0], Some(format), &node.location);
        let trained = grid_range(grid, 0);
        let slack = 1.5 * format.scale;
        if trained.low - format.range().low > slack {
            value = self.clamp(Binary::Maximum, value, format, trained.low, &node.location);
        }
        if format.range().high - trained.high > slack {
            value = self.clamp(Binary::Minimum, value, format, trained.high, &node.location);
        }
        self.values.alias(node.outputs[0], Some(format), value);
    }

    fn clamp(&mut self, kind: Binary, value: ValueId, format: Format, end: f32, location: &Location) -> ValueId {
        let end = self.values.store_rounded(format, &[], &[end]);
        let ty = self.values.graph[value].ty.clone();
        self.values.graph.add_node(kind.into(), &[value, end], vec![ty], location.clone())[0]
    }

    fn float(&mut self, node: &Node, regions: Vec<Graph>) {
        if self.compressor.write(node, &mut self.values) {
            return;
        }
        let operand = |&id: &ValueId| {
            // Every form has the same sizes.
            let measured = self.values.computed(id).filter(|_| matches!(node.op, Op::Shape { .. }));
            measured.unwrap_or_else(|| self.values.fetch(id, None, &node.location))
        };
        let inputs = node.inputs.iter().map(operand).collect();
        let outputs = node.outputs.iter().map(|&id| self.values.define(id, None)).collect();
        self.push(node, Node { op: node.op.clone(), inputs, outputs, regions, location: node.location.clone() });
    }

    fn integer(&mut self, node: &Node, precision: Precision) {
        let facts = self.facts;
        let groups = self.groups;
        let own_form = |id: ValueId| groups.format(id, precision).filter(|_| is_real(facts.graph, id));
        let result = real_outputs(facts.graph, node).next().and_then(own_form);
        let shares_format = Scaling::of(node).shares_format();

        let mut inputs: Vec<Option<ValueId>> = vec![None; node.inputs.len()];
        if let Some(formats) = own_form(node.inputs[0]).zip(result).map(|(input, result)| Formats { input, result }) {
            if let Op::Lstm(lstm) = &node.op {
                return self.lstm(node, lstm, formats);
            }
            self.store_parameters(node, formats, &mut inputs);
        }
        if let Some((position, factor)) = self.lowered_factor(node, precision) {
            inputs[position] = Some(factor);
        }
        for (input, &id) in inputs.iter_mut().zip(&node.inputs).filter(|(input, _)| input.is_none()) {
            let form = if shares_format && is_real(facts.graph, id) { result } else { own_form(id) };
            *input = Some(self.values.fetch(id, form, &node.location));
        }
        let inputs = inputs.into_iter().flatten().collect();
        let outputs = node.outputs.iter().map(|&id| self.values.define(id, own_form(id))).collect();
        self.push(
            node,
            Node { op: node.op.clone(), inputs, outputs, regions: Vec::new(), location: node.location.clone() },
        );
    }

    /// Puts a layer's quantized weights and bias among its operands.
    fn store_parameters(&mut self, node: &Node, formats: Formats, inputs: &mut Vec<Option<ValueId>>) {
        let Some(bias_position) = node.op.traits().position(Role::Bias) else { return };
        let Some(parameters) = weights::quantize(self.facts, node, Some(formats), self.values.notes) else { return };
        inputs[WEIGHTS] = Some(self.values.store(parameters.weights));
        if let Some(bias) = parameters.bias {
            inputs.resize(bias_position + 1, None);
            inputs[bias_position] = Some(self.values.store(bias));
        }
    }

    /// For a product with a factor so large that one step of the other operand saturates it, as a mask's does: the
    /// factor's place, and the least that does the same. The factor itself would overflow the kernel's multiplier.
    fn lowered_factor(&mut self, node: &Node, precision: Precision) -> Option<(usize, ValueId)> {
        let Op::Binary(Binary::Mul, _) = node.op else { return None };
        let graph = self.facts.graph;
        let position = node.inputs.iter().position(|&id| self.facts.is_constant(id))?;
        let factor = number(graph, node.inputs[position])?;
        let operand = self.groups.format(node.inputs[1 - position], precision)?;
        let result = self.groups.format(node.outputs[0], precision)?;
        let enough = 1.01 * result.range().magnitude() / operand.scale;
        if factor.abs() <= enough {
            return None;
        }
        let lowered = enough.copysign(factor);
        let format = Format::covering(Range::new(lowered, lowered), operand.dtype);
        let tensor = graph[node.inputs[position]].constant.as_ref()?;
        Some((position, self.values.store_rounded(format, tensor.shape(), &vec![lowered; tensor.len()])))
    }
}
