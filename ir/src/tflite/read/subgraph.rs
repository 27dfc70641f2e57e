//! One subgraph as a graph: what each tensor stands for, and the nodes that its operators become.

use std::collections::HashMap;

use super::tensor::{declared_type, is_packed, quantization};
use super::{File, builtin, entry, ints};
use crate::op::Binary;
use crate::shape::infer;
use crate::tflite::{Builtin, schema};
use crate::{
    DType, Graph, Location, Node, Op, Quantization, Result, Tensor, Type, ValueId, invalid, require, unsupported,
};

/// What a tensor stands for.
#[derive(Debug, Clone)]
pub(super) enum Slot {
    Value(ValueId),
    /// A handle on the variable of this name.
    Variable(String),
}

/// One operator of the file. Operands and results are tensor indices.
pub(super) struct Operator<'a> {
    pub builtin: Builtin,
    pub table: schema::Operator<'a>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
}

impl Operator<'_> {
    pub fn input(&self, position: usize) -> Result<i32> {
        self.inputs.get(position).copied().ok_or_else(|| invalid!("operand {position} is missing"))
    }

    pub fn output(&self, position: usize) -> Result<i32> {
        self.outputs.get(position).copied().ok_or_else(|| invalid!("result {position} is missing"))
    }
}

pub(super) struct SubgraphReader<'a, 'f> {
    pub file: &'f mut File<'a>,
    pub table: schema::SubGraph<'a>,
    pub graph: Graph,
    pub slots: HashMap<i32, Slot>,
    /// How many regions enclose this one.
    pub depth: usize,
    pub location: Location,
}

impl<'a, 'f> SubgraphReader<'a, 'f> {
    pub fn new(file: &'f mut File<'a>, table: schema::SubGraph<'a>, depth: usize) -> Self {
        Self { file, table, graph: Graph::default(), slots: HashMap::new(), depth, location: Location::default() }
    }

    pub fn add_input(&mut self, index: i32, ty: Type) {
        self.slots.insert(index, Slot::Value(self.graph.add_input(ty)));
    }

    pub fn read_operators(&mut self) -> Result<()> {
        for (position, table) in self.table.operators().iter().flatten().enumerate() {
            let builtin = builtin(entry(self.file.root.operator_codes(), table.opcode_index(), "operator code")?);
            let operator = Operator { builtin, table, inputs: ints(table.inputs()), outputs: ints(table.outputs()) };
            let name = operator.outputs.first().and_then(|&index| self.tensor(index).ok()?.name());
            self.location = match name {
                Some(name) if !name.is_empty() => Location::new(name),
                _ => Location::new(&format!("operator {position}")),
            };
            self.operator(&operator).map_err(|error| error.at(format_args!("{} {}", builtin.name(), self.location)))?;
        }
        Ok(())
    }

    pub fn finish(mut self, outputs: &[i32]) -> Result<Graph> {
        self.graph.outputs = self.values(outputs)?;
        self.graph.prune();
        Ok(self.graph)
    }

    pub fn tensor(&self, index: i32) -> Result<schema::Tensor<'a>> {
        entry(self.table.tensors(), index, "tensor")
    }

    pub fn declared(&self, index: i32) -> Result<Type> {
        let tensor = self.tensor(index)?;
        declared_type(tensor).map_err(|error| error.at(describe(tensor)))
    }

    /// The scales that a tensor states, as those of `dtype`, whatever type it claims to have.
    pub fn stated_quantization(&self, index: i32, dtype: DType) -> Result<Option<Quantization>> {
        let ty = Type { dtype, ..self.declared(index)? };
        Ok(self.tensor(index)?.quantization().and_then(|table| quantization(table, &ty)))
    }

    pub fn result_dtype(&self, operator: &Operator<'_>, position: usize) -> Result<DType> {
        Ok(self.declared(operator.output(position)?)?.dtype)
    }

    pub fn slot(&mut self, index: i32) -> Result<Slot> {
        if let Some(slot) = self.slots.get(&index) {
            return Ok(slot.clone());
        }
        let (tensor, ty) = (self.tensor(index)?, self.declared(index)?);
        if tensor.is_variable() {
            let state = Slot::Value(self.read_state(index).map_err(|error| error.at(describe(tensor)))?);
            self.slots.insert(index, state.clone());
            return Ok(state);
        }
        let constant = self.file.constant(tensor, ty.dtype).map_err(|error| error.at(describe(tensor)))?;
        let id = self.graph.add_constant(constant);
        self.graph[id].ty.quantization = ty.quantization;
        self.slots.insert(index, Slot::Value(id));
        Ok(Slot::Value(id))
    }

    pub fn value(&mut self, index: i32) -> Result<ValueId> {
        match self.slot(index)? {
            Slot::Value(id) => Ok(id),
            Slot::Variable(name) => Err(unsupported!("the handle of the variable {name:?} is used as a value")),
        }
    }

    pub fn values(&mut self, indices: &[i32]) -> Result<Vec<ValueId>> {
        indices.iter().map(|&index| self.value(index)).collect()
    }

    pub fn operand(&mut self, operator: &Operator<'_>, position: usize) -> Result<ValueId> {
        self.value(operator.input(position)?)
    }

    /// The elements of an operand that the core graph holds as an attribute.
    pub fn attribute(&mut self, operator: &Operator<'_>, position: usize) -> Result<Vec<i64>> {
        let id = self.operand(operator, position)?;
        let tensor = self.graph[id].constant.as_ref().filter(|tensor| tensor.dtype().is_integer());
        tensor.map(Tensor::to_i64s).ok_or_else(|| unsupported!("operand {position} must be an integer constant"))
    }

    pub fn int32s(&mut self, values: impl IntoIterator<Item = i32>) -> ValueId {
        self.graph.add_constant(Tensor::vector(values.into_iter().collect()))
    }

    /// Adds a node, with the types that its shape rule gives.
    pub fn node(&mut self, op: Op, inputs: &[ValueId], regions: Vec<Graph>) -> Result<Vec<ValueId>> {
        let types = infer(&op, &self.graph.operands(inputs), &regions)?;
        let outputs = self.graph.add_node(op, inputs, types, self.location.clone());
        self.graph.nodes.last_mut().expect("a node was just added").regions = regions;
        Ok(outputs)
    }

    /// Adds a node with one result, quantized as its first operand is if it keeps that type.
    pub fn step(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        let id = self.node(op.into(), inputs, Vec::new())?[0];
        if self.graph[id].ty.dtype == self.graph[inputs[0]].ty.dtype {
            self.graph[id].ty.quantization = self.graph[inputs[0]].ty.quantization.clone();
        }
        Ok(id)
    }

    /// Lets tensors stand for the results of nodes, which take on the tensors' quantization and stated sizes.
    pub fn bind(&mut self, indices: &[i32], results: &[ValueId]) -> Result<()> {
        require!(indices.len() == results.len(), "expected {} results, found {}", results.len(), indices.len());
        for (&index, &id) in indices.iter().zip(results) {
            // Files from before `has_rank` state a size of 1 where they mean an open one.
            let (declared, is_exact) = (self.result_type(index, id)?, self.tensor(index)?.has_rank());
            require!(!is_packed(self.tensor(index)?), "only weights and the results of QUANTIZE may have under 8 bits");
            let ty = &mut self.graph[id].ty;
            if ty.dtype != declared.dtype {
                return Err(unsupported!("the result is {}, where xconv expects {}", declared.dtype, ty.dtype));
            }
            if is_exact && ty.may_equal(&declared) {
                let open =
                    ty.shape.iter_mut().zip(declared.shape).filter(|(dim, stated)| dim.is_open() && !stated.is_open());
                open.for_each(|(dim, stated)| *dim = stated);
            }
            ty.quantization = declared.quantization;
            self.slots.insert(index, Slot::Value(id));
            self.keep_state(index, id)?;
        }
        Ok(())
    }

    /// LiteRT gives a sum or a difference the type of its operands, so a file may leave a quantized one as float32.
    fn result_type(&self, index: i32, result: ValueId) -> Result<Type> {
        let declared = self.declared(index)?;
        let dtype = self.graph[result].ty.dtype;
        let is_sum =
            |node: &Node| node.outputs == [result] && matches!(node.op, Op::Binary(Binary::Add | Binary::Sub, _));
        if declared.dtype != DType::F32 || !self.graph.nodes.last().is_some_and(is_sum) {
            return Ok(declared);
        }
        Ok(match self.stated_quantization(index, dtype)? {
            Some(levels) => Type { dtype, shape: declared.shape, quantization: Some(levels) },
            None => declared,
        })
    }
}

fn describe(tensor: schema::Tensor<'_>) -> String {
    format!("tensor {:?}", tensor.name().unwrap_or_default())
}

/// An axis that counts from the end if it is negative.
pub(super) fn axis_of(axis: impl Into<i64>, rank: usize) -> Result<usize> {
    let axis = axis.into();
    let counted = if axis < 0 { rank as i64 + axis } else { axis };
    usize::try_from(counted).ok().filter(|&axis| axis < rank).ok_or_else(|| invalid!("rank {rank} has no axis {axis}"))
}

/// The only element of an attribute.
pub(super) fn single(values: Vec<i64>) -> Result<i64> {
    require!(values.len() == 1, "expected one axis, found {}", values.len());
    Ok(values[0])
}
