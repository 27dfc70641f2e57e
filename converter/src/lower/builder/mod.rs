//! Builds a core graph one operator at a time: checks it, infers its type, folds it if it can, and reuses an equal node.
//!
//! Methods take `&self`, so that calls nest as the formula does: `b.add(b.mul(x, y)?, 1.0)`.

mod arithmetic;
mod capture;
mod fold;
mod layout;
mod partial;
mod rebuild;
mod sizes;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};

pub(crate) use layout::{Span, inverse_permutation};
pub(crate) use rebuild::rebuild;
use xconv_ir::shape::{Operand, infer};
use xconv_ir::{DType, Dim, Graph, Location, Node, Op, PartialInt, Result, Tensor, Type, ValueId, invalid};

/// Constants up to this size are compared, so that equal operands give equal nodes.
const SHARED_CONSTANT_BYTES: usize = 128;

#[derive(Default)]
pub(crate) struct Builder(RefCell<State>);

#[derive(Default)]
struct State {
    graph: Graph,
    location: Location,
    producers: HashMap<ValueId, usize>,
    partial: HashMap<ValueId, Vec<PartialInt>>,
    /// Values that depend on constants alone, but were too large to fold.
    unfolded: HashSet<ValueId>,
    /// Where each open size can be read at run time.
    size_sources: HashMap<u64, SizeSource>,
    /// The nodes of each kind on each list of operands, for eliminating common subexpressions.
    nodes_by_operands: HashMap<(Discriminant<Op>, Vec<ValueId>), Vec<usize>>,
    small_constants: HashMap<(DType, Vec<usize>, Vec<u8>), ValueId>,
    /// By the address of their data, so that weights which are read twice are seen to be shared.
    large_constants: HashMap<(DType, Vec<usize>, usize), ValueId>,
}

#[derive(Debug, Clone, Copy)]
enum SizeSource {
    /// The earliest value that has the size, times `factor`, along `axis`.
    Axis {
        value: ValueId,
        axis: usize,
        factor: usize,
    },
    Scalar(ValueId),
}

/// The node that computes a value.
#[derive(Debug, Clone)]
pub(crate) struct Producer {
    pub op: Op,
    pub inputs: Vec<ValueId>,
    pub location: Location,
}

impl Builder {
    /// Sets the location of the nodes that follow, and returns the one before.
    pub fn locate(&self, location: Location) -> Location {
        std::mem::replace(&mut self.0.borrow_mut().location, location)
    }

    pub fn add_input(&self, ty: Type) -> ValueId {
        let mut state = self.0.borrow_mut();
        let value = state.graph.add_input(ty);
        state.note_sizes(value);
        value
    }

    pub fn constant(&self, tensor: Tensor) -> ValueId {
        let State { graph, small_constants, large_constants, .. } = &mut *self.0.borrow_mut();
        if tensor.bytes().is_pending() {
            return graph.add_constant(tensor);
        }
        if tensor.bytes().len() > SHARED_CONSTANT_BYTES {
            let key = (tensor.dtype(), tensor.shape().to_vec(), tensor.bytes().as_ptr().addr());
            return *large_constants.entry(key).or_insert_with(|| graph.add_constant(tensor));
        }
        let key = (tensor.dtype(), tensor.shape().to_vec(), tensor.bytes().to_vec());
        *small_constants.entry(key).or_insert_with(|| graph.add_constant(tensor))
    }

    /// Adds an operator that has one output.
    pub fn op(&self, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        let outputs = self.node(op.into(), inputs, Vec::new())?;
        outputs.first().copied().ok_or_else(|| invalid!("the operator has no output"))
    }

    /// Adds any operator, and returns its outputs.
    pub fn node(&self, op: Op, inputs: &[ValueId], regions: Vec<Graph>) -> Result<Vec<ValueId>> {
        let types = {
            let state = self.0.borrow();
            infer(&op, &state.operands(inputs), &regions)?
        };
        if !op.traits().is_pure {
            return Ok(self.push(op, inputs, types, regions));
        }
        // Folding this would copy weights that could stay shared, and in their file.
        if matches!(&op, Op::Transpose { permutation } if permutation.is_sorted()) {
            return Ok(vec![inputs[0]]);
        }
        if let Some(folded) = self.fold(&op, inputs, &types)? {
            return Ok(folded);
        }
        let partial = self.partial_results(&op, inputs, &types);
        let outputs = match self.simpler_layout(&op, inputs, &types)? {
            Some(simpler) => vec![simpler],
            None => self.push_once(op, inputs, types),
        };
        Ok(self.record_partial(outputs, partial))
    }

    fn push_once(&self, op: Op, inputs: &[ValueId], types: Vec<Type>) -> Vec<ValueId> {
        let is_unfolded = !matches!(op, Op::FakeQuant(_)) && inputs.iter().all(|&input| self.is_input_free(input));
        {
            let State { graph, nodes_by_operands, .. } = &mut *self.0.borrow_mut();
            let candidates = nodes_by_operands.entry((discriminant(&op), inputs.to_vec())).or_default();
            if let Some(&equal) = candidates.iter().find(|&&index| graph.nodes[index].op == op) {
                return graph.nodes[equal].outputs.clone();
            }
            candidates.push(graph.nodes.len());
        }
        let outputs = self.push(op, inputs, types, Vec::new());
        if is_unfolded {
            self.0.borrow_mut().unfolded.extend(&outputs);
        }
        outputs
    }

    fn push(&self, op: Op, inputs: &[ValueId], types: Vec<Type>, regions: Vec<Graph>) -> Vec<ValueId> {
        let state = &mut *self.0.borrow_mut();
        let outputs: Vec<ValueId> = types.into_iter().map(|ty| state.graph.add_value(ty)).collect();
        for &output in &outputs {
            state.producers.insert(output, state.graph.nodes.len());
            state.note_sizes(output);
        }
        let location = state.location.clone();
        state.graph.nodes.push(Node { op, inputs: inputs.to_vec(), outputs: outputs.clone(), regions, location });
        outputs
    }

    /// The graph that computes `outputs`, without what they do not need.
    pub fn finish(self, outputs: Vec<ValueId>) -> Graph {
        let mut graph = self.0.into_inner().graph;
        graph.outputs = outputs;
        graph.prune();
        graph
    }

    pub fn ty(&self, value: ValueId) -> Type {
        self.0.borrow().graph[value].ty.clone()
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.0.borrow().graph[value].ty.dtype
    }

    pub fn shape(&self, value: ValueId) -> Vec<Dim> {
        self.0.borrow().graph[value].ty.shape.clone()
    }

    pub fn rank(&self, value: ValueId) -> usize {
        self.0.borrow().graph[value].ty.rank()
    }

    /// The value's data, if it is a constant already. See [`Self::evaluated`] for one that is yet to be folded.
    pub fn tensor(&self, value: ValueId) -> Option<Tensor> {
        self.0.borrow().graph[value].constant.clone()
    }

    pub fn producer(&self, value: ValueId) -> Option<Producer> {
        self.producer_if(value, |_| true)
    }

    /// Copies nothing unless the operator is wanted, which keeps a rule that does not match cheap.
    pub fn producer_if(&self, value: ValueId, is_wanted: impl FnOnce(&Op) -> bool) -> Option<Producer> {
        let state = self.0.borrow();
        let Node { op, inputs, location, .. } = &state.graph.nodes[*state.producers.get(&value)?];
        is_wanted(op).then(|| Producer { op: op.clone(), inputs: inputs.clone(), location: location.clone() })
    }
}

impl State {
    fn operands(&self, values: &[ValueId]) -> Vec<Operand<'_>> {
        let operand = |id: &ValueId| Operand {
            ty: &self.graph[*id].ty,
            constant: self.graph[*id].constant.as_ref(),
            partial: self.partial.get(id).map(Vec::as_slice),
        };
        values.iter().map(operand).collect()
    }
}
