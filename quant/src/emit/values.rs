//! The values of the quantized graph, with a conversion wherever one is read in another form than it has.

use xconv_capabilities::Feature;
use xconv_ir::{DType, Graph, Location, Op, Tensor, Type, ValueId};

use crate::facts::Facts;
use crate::flow::halvable_values;
use crate::format::{Format, Range};
use crate::recipe::WeightFormat;
use crate::report::{NoteKind, Notes};
use crate::weights::Stored;

/// A smaller constant takes less space than the operator that would widen it from float16.
const LEAST_HALVED: usize = 64;
/// Constants whose largest value lies outside these would all but vanish in float16, or overflow it.
const HALVABLE_MAGNITUDES: std::ops::RangeInclusive<f32> = 1e-3..=65504.0;

/// How a real value is stored. `None` is as in the float graph.
pub(super) type Form = Option<Format>;

pub(super) struct Values<'a> {
    facts: &'a Facts<'a>,
    pub notes: &'a mut Notes,
    pub graph: Graph,
    is_halvable: std::cell::OnceCell<Vec<bool>>,
    /// For each value of the float graph, its forms in the new one. The first is the one that is computed.
    forms: Vec<Vec<(Form, ValueId)>>,
}

impl<'a> Values<'a> {
    pub fn new(facts: &'a Facts<'a>, notes: &'a mut Notes) -> Self {
        let forms = vec![Vec::new(); facts.graph.values.len()];
        Self { facts, notes, graph: Graph::default(), is_halvable: Default::default(), forms }
    }

    /// A new value that is `id` of the float graph in the given form.
    pub fn define(&mut self, id: ValueId, form: Form) -> ValueId {
        let new = self.graph.add_value(self.ty(id, form));
        self.alias(id, form, new);
        new
    }

    /// Makes an existing value a form of `id`.
    pub fn alias(&mut self, id: ValueId, form: Form, new: ValueId) {
        self.forms[id.0].push((form, new));
    }

    /// The value in the form that it was computed in.
    pub fn computed(&self, id: ValueId) -> Option<ValueId> {
        self.forms[id.0].first().map(|&(_, new)| new)
    }

    pub fn store(&mut self, Stored { tensor, quantization }: Stored) -> ValueId {
        let id = self.graph.add_constant(tensor);
        self.graph[id].ty.quantization = Some(quantization);
        id
    }

    pub fn store_rounded(&mut self, format: Format, shape: &[usize], values: &[f32]) -> ValueId {
        self.store(Stored { tensor: format.quantize(shape, values), quantization: format.quantization() })
    }

    /// A value in the given form, for the node at `location`.
    pub fn fetch(&mut self, id: ValueId, form: Form, location: &Location) -> ValueId {
        if let Some(&(_, found)) = self.forms[id.0].iter().find(|(own, _)| *own == form) {
            return found;
        }
        let new = match &self.facts.graph[id].constant {
            Some(tensor) => self.constant(id, tensor, form, location),
            None => self.converted(id, form, location),
        };
        self.alias(id, form, new);
        new
    }

    fn ty(&self, id: ValueId, form: Form) -> Type {
        let float = &self.facts.graph[id].ty;
        form.map_or_else(|| float.clone(), |format| format.ty(float))
    }

    fn converted(&mut self, id: ValueId, form: Form, location: &Location) -> ValueId {
        let source = self.convertible(id, form, location);
        let op = form.map_or(Op::Dequantize, |format| Op::Quantize { to: format.dtype });
        self.graph.add_node(op, &[source], vec![self.ty(id, form)], location.clone())[0]
    }

    /// A form of the value from which one operator leads to `wanted`.
    fn convertible(&mut self, id: ValueId, wanted: Form, location: &Location) -> ValueId {
        let (form, computed) = self.forms[id.0][0];
        let Some((from, to)) = form.zip(wanted) else { return computed };
        match (from.dtype, to.dtype) {
            (DType::I8 | DType::U8, DType::I16) if !self.facts.settings.capabilities.has(Feature::Int8ToInt16) => {
                self.notes.add(NoteKind::NoKernel, "the target goes from 8 to 16 bits only through float", location);
                self.fetch(id, None, location)
            }
            // No kernel leads between uint8 and int16.
            (DType::I16, DType::U8) => self.fetch(id, Some(to.stored_as(DType::I8)), location),
            (DType::U8, DType::I16) => self.fetch(id, Some(from.stored_as(DType::I8)), location),
            _ => computed,
        }
    }

    fn constant(&mut self, id: ValueId, tensor: &Tensor, form: Form, location: &Location) -> ValueId {
        match (form, tensor.values::<f32>()) {
            (Some(format), Ok(values)) => self.store_rounded(format, tensor.shape(), values),
            (None, Ok(values)) if self.is_halved(id, values, location) => {
                let half = self.graph.add_constant(tensor.cast(DType::F16));
                self.graph.add_node(Op::Dequantize, &[half], vec![tensor.ty()], location.clone())[0]
            }
            _ => {
                self.graph.values.push(self.facts.graph[id].clone());
                ValueId(self.graph.values.len() - 1)
            }
        }
    }

    fn is_halved(&self, id: ValueId, values: &[f32], reader: &Location) -> bool {
        let is_for_layers = || self.facts.readers(id).all(|node| node.op.traits().is_layer());
        self.facts.recipe.scheme(reader).weights == WeightFormat::Float16
            && values.len() >= LEAST_HALVED
            && (self.facts.settings.capabilities.has(Feature::AnyHalfOperand) || is_for_layers())
            && self.is_halvable.get_or_init(|| halvable_values(self.facts.graph))[id.0]
            && HALVABLE_MAGNITUDES.contains(&Range::of(values).magnitude())
    }
}
