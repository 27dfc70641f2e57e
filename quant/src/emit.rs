//! Writes the quantized graph, with a conversion wherever a value is read in another form than it has.

use xconv_ir::op::{Binary, Grid};
use xconv_ir::{DType, Graph, Location, Node, Op, Type, ValueId};
use xconv_templates::Output;

use crate::facts::Facts;
use crate::flow::halvable_values;
use crate::format::{Format, Precision, Range, grid_range};
use crate::groups::Groups;
use crate::report::{NoteKind, Notes};
use crate::role::{Role, bias_position, constant, is_real, real_outputs, role};
use crate::weights::{self, LEAST_COMPRESSED, Stored};
use crate::{Error, IoType, Mode, Result};

/// A smaller constant takes less room than the operator that would widen it from float16.
const LEAST_HALVED: usize = 64;
const LARGEST_HALF: f32 = 65504.0;

/// How a real value is stored. `None` is as in the float graph.
type Form = Option<Format>;

struct Emitter<'a> {
    facts: &'a Facts<'a>,
    groups: &'a Groups,
    notes: &'a mut Notes,
    graph: Graph,
    is_halvable: Vec<bool>,
    /// For each value of the float graph, its forms in the new one. The first is the one that is computed.
    forms: Vec<Vec<(Form, ValueId)>>,
}

/// `io` has the types of the float inputs and outputs, and `regions` gives the quantized regions of a node.
pub(crate) fn emit(
    facts: &Facts<'_>,
    (precisions, groups): (&[Precision], &Groups),
    io: [IoType; 2],
    mut regions: impl FnMut(usize) -> Vec<Graph>,
    notes: &mut Notes,
) -> Result<Graph> {
    let float = facts.graph;
    let (is_halvable, forms) = (halvable_values(float), vec![Vec::new(); float.values.len()]);
    let mut emitter = Emitter { facts, groups, notes, graph: Graph::default(), is_halvable, forms };
    for &id in &float.inputs {
        let form = emitter.boundary(id, io[0], "an input")?;
        let new = emitter.define(id, form);
        emitter.graph.inputs.push(new);
    }
    for (index, (node, &precision)) in float.nodes.iter().zip(precisions).enumerate() {
        match (&node.op, precision) {
            (Op::FakeQuant(grid), _) => emitter.trained(node, grid),
            (_, Precision::Float) => emitter.float(node, regions(index)),
            _ => emitter.integer(node, precision),
        }
    }
    for &id in &float.outputs {
        let form = emitter.boundary(id, io[1], "an output")?;
        let location =
            facts.producers[id.0].map_or(Location::new("output"), |index| float.nodes[index].location.clone());
        let new = emitter.fetch(id, form, &location);
        emitter.graph.outputs.push(new);
    }
    emitter.graph.prune();
    Ok(emitter.graph)
}

impl Emitter<'_> {
    fn boundary(&self, id: ValueId, io: IoType, what: &str) -> Result<Form> {
        let Some(dtype) = io.storage().filter(|_| is_real(self.facts.graph, id)) else { return Ok(None) };
        let format = self.groups.format(id, if dtype == DType::I16 { Precision::Int16 } else { Precision::Int8 });
        let missing = || {
            let cause = if self.facts.statistics(id).is_some() {
                "it is NaN or infinite in a sample"
            } else {
                "give --calibration"
            };
            Error::Settings(format!("{what} has no range to become {dtype}: {cause}. It can stay float32"))
        };
        Ok(Some(format.ok_or_else(missing)?.stored_as(dtype)))
    }

    fn define(&mut self, id: ValueId, form: Form) -> ValueId {
        let like = &self.facts.graph[id].ty;
        let new = self.graph.add_value(form.map_or_else(|| like.clone(), |format| format.ty(like)));
        self.forms[id.0].push((form, new));
        new
    }

    fn store(&mut self, Stored { tensor, quantization }: Stored) -> ValueId {
        let id = self.graph.add_constant(tensor);
        self.graph[id].ty.quantization = Some(quantization);
        id
    }

    fn store_values(&mut self, format: Format, shape: &[usize], values: &[f32]) -> ValueId {
        self.store(Stored { tensor: format.quantize(shape, values), quantization: format.quantization() })
    }

    /// A value in the given form.
    fn fetch(&mut self, id: ValueId, form: Form, location: &Location) -> ValueId {
        if let Some(&(_, found)) = self.forms[id.0].iter().find(|(own, _)| *own == form) {
            return found;
        }
        let float = self.facts.graph;
        let Some(tensor) = &float[id].constant else {
            let (had, mut source) = self.forms[id.0][0];
            match had.zip(form).map(|(had, format)| (had.dtype, format.dtype, had, format)) {
                Some((DType::I8 | DType::U8, DType::I16, ..)) if !self.facts.settings.widens_int8 => {
                    self.notes.add(
                        NoteKind::NoKernel,
                        "the target goes from 8 to 16 bits only through float",
                        location,
                    );
                    source = self.fetch(id, None, location);
                }
                Some((DType::I16, DType::U8, _, bytes) | (DType::U8, DType::I16, bytes, _)) => {
                    source = self.fetch(id, Some(bytes.stored_as(DType::I8)), location);
                }
                _ => {}
            }
            let (op, new) =
                (form.map_or(Op::Dequantize, |format| Op::Quantize { to: format.dtype }), self.define(id, form));
            self.push(op, vec![source], vec![new], location);
            return new;
        };
        let new = match (form, constant(float, id)) {
            (Some(format), Some(values)) => self.store_values(format, tensor.shape(), values),
            (None, Some(values))
                if self.is_halvable[id.0] && self.is_halved(values) && !self.facts.settings.keeps_float(location) =>
            {
                let half = self.graph.add_constant(tensor.cast(DType::F16));
                self.graph.add_node(Op::Dequantize, &[half], vec![tensor.ty()], location.clone())[0]
            }
            _ => {
                self.graph.values.push(float[id].clone());
                ValueId(self.graph.values.len() - 1)
            }
        };
        self.forms[id.0].push((form, new));
        new
    }

    /// Values that would overflow float16, or all but vanish in it, stay as they are.
    fn is_halved(&self, values: &[f32]) -> bool {
        self.facts.settings.mode == Some(Mode::Float16)
            && values.len() >= LEAST_HALVED
            && (1e-3..=LARGEST_HALF).contains(&Range::of(values).magnitude())
    }

    fn push(&mut self, op: Op, inputs: Vec<ValueId>, outputs: Vec<ValueId>, location: &Location) {
        self.graph.nodes.push(Node { op, inputs, outputs, regions: Vec::new(), location: location.clone() });
    }

    /// A trained grid is a format, and a clamp for each end that the format passes.
    fn trained(&mut self, node: &Node, grid: &Grid) {
        let ((format, is_exact), range) = (Format::of_grid(grid), grid_range(grid, 0));
        if !is_exact {
            self.notes.add(NoteKind::Regridded, "moved a trained range to the symmetric grid of int16", &node.location);
        }
        let mut value = self.fetch(node.inputs[0], Some(format), &node.location);
        let (held, slack) = (format.range(), 1.5 * format.scale);
        let ends =
            [(Binary::Maximum, range.low, range.low - held.low), (Binary::Minimum, range.high, held.high - range.high)];
        for (kind, end, _) in ends.into_iter().filter(|&(.., spare)| spare > slack) {
            let (end, ty) = (self.store_values(format, &[], &[end]), self.graph[value].ty.clone());
            value = self.graph.add_node(kind.into(), &[value, end], vec![ty], node.location.clone())[0];
        }
        self.forms[node.outputs[0].0].push((Some(format), value));
    }

    fn float(&mut self, node: &Node, regions: Vec<Graph>) {
        let (mut op, compressed) = (node.op.clone(), self.compressed_weights(node));
        if let (Op::FullyConnected { asymmetric_inputs, .. }, Some(_)) = (&mut op, compressed) {
            *asymmetric_inputs = true;
        }
        let operand = |(position, &id): (usize, &ValueId)| match (&node.op, compressed, self.forms[id.0].first()) {
            (_, Some(weights), _) if position == 1 => weights,
            (Op::Shape { .. }, _, Some(&(_, computed))) => computed,
            _ => self.fetch(id, None, &node.location),
        };
        let inputs = node.inputs.iter().enumerate().map(operand).collect();
        let outputs = node.outputs.iter().map(|&id| self.define(id, None)).collect();
        self.graph.nodes.push(Node { op, inputs, outputs, regions, location: node.location.clone() });
    }

    /// In the dynamic mode, a layer's weights as int8.
    fn compressed_weights(&mut self, node: &Node) -> Option<ValueId> {
        let facts = self.facts;
        let is_open = facts.settings.mode == Some(Mode::Dynamic) && !facts.settings.keeps_float(&node.location);
        let values = constant(facts.graph, *node.inputs.get(1).filter(|_| is_open && role(node) == Role::Layer)?)?;
        facts.families.function(facts.graph, node, Output::Float32)?;
        if values.len() < LEAST_COMPRESSED || !Range::of(values).is_finite() {
            return None;
        }
        let stored = weights::quantize(facts, node, None, self.notes)?.0;
        let (ty, id) = (Type::fixed(DType::F32, stored.tensor.shape()), self.store(stored));
        let is_grouped = |x: ValueId| facts.graph[x].ty.shape.last() != ty.shape.last();
        Some(match node.op {
            Op::DepthwiseConv2D(_) | Op::FullyConnected { .. } => id,
            Op::Conv2D(_) if !is_grouped(node.inputs[0]) => id,
            _ => self.graph.add_node(Op::Dequantize, &[id], vec![ty], node.location.clone())[0],
        })
    }

    fn integer(&mut self, node: &Node, precision: Precision) {
        let (facts, groups, role) = (self.facts, self.groups, role(node));
        let own = |id: ValueId| groups.format(id, precision).filter(|_| is_real(facts.graph, id));
        let result = real_outputs(facts.graph, node).next().and_then(own);
        let mut parameters = Vec::new();
        if role == Role::Layer
            && let Some((weights, bias)) =
                weights::quantize(facts, node, own(node.inputs[0]).zip(result).map(Into::into), self.notes)
        {
            parameters.push((1, self.store(weights)));
            parameters.extend(bias.map(|bias| (bias_position(&node.op), self.store(bias))));
        }
        parameters.extend(self.lowered_factor(node, precision));
        let operand = |(position, &id): (usize, &ValueId)| match parameters.iter().find(|(place, _)| *place == position)
        {
            Some(&(_, stored)) => stored,
            None if role.shares_format() && is_real(facts.graph, id) => self.fetch(id, result, &node.location),
            None => self.fetch(id, own(id), &node.location),
        };
        let inputs = node.inputs.iter().enumerate().map(operand).collect();
        let outputs = node.outputs.iter().map(|&id| self.define(id, own(id))).collect();
        self.push(node.op.clone(), inputs, outputs, &node.location);
    }

    /// For a product with a factor so large that one step of the other operand saturates it, as a mask's does: the
    /// factor's place, and the least that does the same. The factor itself would overflow the kernel's multiplier.
    fn lowered_factor(&mut self, node: &Node, precision: Precision) -> Option<(usize, ValueId)> {
        let place = node.inputs.iter().position(|&id| self.facts.is_constant(id))?;
        let tensor = self.facts.graph[node.inputs[place]]
            .constant
            .as_ref()
            .filter(|_| matches!(node.op, Op::Binary(Binary::Mul, _)))?;
        let (x, out) =
            (self.groups.format(node.inputs[1 - place], precision)?, self.groups.format(node.outputs[0], precision)?);
        let (factor, enough) = (tensor.splat()? as f32, 1.01 * out.range().magnitude() / x.scale);
        let lowered = enough.copysign(factor);
        let format = Format::covering(Range::new(lowered, lowered), x.dtype);
        (factor.abs() > enough)
            .then(|| (place, self.store_values(format, tensor.shape(), &vec![lowered; tensor.len()])))
    }
}
