//! The core graph: operators in execution order over typed values.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use crate::{Op, Tensor, Type};

/// Everything that one `.tflite` file holds.
#[derive(Debug, Clone, Default)]
pub struct Model {
    pub signatures: Vec<Signature>,
    pub variables: Vec<Variable>,
}

/// An entry point. The names run parallel to the graph's inputs and outputs.
#[derive(Debug, Clone)]
pub struct Signature {
    pub key: String,
    pub input_names: Vec<String>,
    pub output_names: Vec<String>,
    pub graph: Graph,
}

/// State that lasts from one call to the next, shared by all signatures.
#[derive(Debug, Clone)]
pub struct Variable {
    pub name: String,
    pub initial: Tensor,
}

/// A value is a graph input, a constant, or the output of one node that precedes all its users.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub usize);

#[derive(Debug, Clone)]
pub struct Value {
    pub ty: Type,
    pub constant: Option<Tensor>,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// The graphs that `If`, `While` and `Composite` run. They see nothing but their own inputs.
    pub regions: Vec<Graph>,
    pub location: Location,
}

/// Where a node came from: a TensorFlow node's name, `file:line:column`, or a `.tflite` tensor's name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location(Arc<str>);

impl Location {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Node {
    /// Whether the node must run even if nothing uses its outputs.
    pub fn has_effect(&self) -> bool {
        // Nothing is known of what a custom operator does.
        self.holds(&|node| matches!(node.op, Op::AssignVariable { .. } | Op::Custom(_)))
    }

    /// Whether it is of the wanted kind, or a node in one of its regions is, however deep.
    pub fn holds(&self, is_wanted: &dyn Fn(&Self) -> bool) -> bool {
        is_wanted(self) || self.regions.iter().any(|region| region.holds(is_wanted))
    }
}

impl Graph {
    pub fn add_value(&mut self, ty: Type) -> ValueId {
        self.values.push(Value { ty, constant: None });
        ValueId(self.values.len() - 1)
    }

    pub fn add_input(&mut self, ty: Type) -> ValueId {
        let id = self.add_value(ty);
        self.inputs.push(id);
        id
    }

    pub fn add_constant(&mut self, tensor: Tensor) -> ValueId {
        self.values.push(Value { ty: tensor.ty(), constant: Some(tensor) });
        ValueId(self.values.len() - 1)
    }

    /// Appends a node without regions, and returns its outputs.
    pub fn add_node(&mut self, op: Op, inputs: &[ValueId], types: Vec<Type>, location: Location) -> Vec<ValueId> {
        let outputs: Vec<ValueId> = types.into_iter().map(|ty| self.add_value(ty)).collect();
        self.nodes.push(Node { op, inputs: inputs.to_vec(), outputs: outputs.clone(), regions: Vec::new(), location });
        outputs
    }

    /// For each value, the index of the node that computes it.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            for output in &node.outputs {
                producers[output.0] = Some(index);
            }
        }
        producers
    }

    /// For each value, how many operands and graph outputs name it.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        for value in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs) {
            counts[value.0] += 1;
        }
        counts
    }

    /// Whether one of its nodes [holds](Node::holds) one of the wanted kind.
    pub fn holds(&self, is_wanted: &dyn Fn(&Node) -> bool) -> bool {
        self.nodes.iter().any(|node| node.holds(is_wanted))
    }

    /// Whether it is of the wanted kind, or one of its regions is, however deep.
    pub fn is_or_has_region(&self, is_wanted: &dyn Fn(&Self) -> bool) -> bool {
        let mut regions = self.nodes.iter().flat_map(|node| &node.regions);
        is_wanted(self) || regions.any(|region| region.is_or_has_region(is_wanted))
    }

    /// The number of nodes, those of regions included.
    pub fn node_count(&self) -> usize {
        self.nodes.iter().map(|node| 1 + node.regions.iter().map(Self::node_count).sum::<usize>()).sum()
    }

    /// Drops the nodes and values that neither an output nor an effect needs, and renumbers the rest in order of use.
    pub fn prune(&mut self) {
        let mut live = vec![false; self.values.len()];
        self.outputs.iter().for_each(|output| live[output.0] = true);
        let mut kept = Vec::new();
        for node in std::mem::take(&mut self.nodes).into_iter().rev() {
            if node.outputs.iter().any(|output| live[output.0]) || node.has_effect() {
                node.inputs.iter().for_each(|input| live[input.0] = true);
                kept.push(node);
            }
        }
        kept.reverse();

        let mut old: Vec<Option<Value>> = std::mem::take(&mut self.values).into_iter().map(Some).collect();
        let mut renamed = vec![ValueId(0); old.len()];
        let operands = kept.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        for id in self.inputs.iter_mut().chain(operands).chain(&mut self.outputs) {
            if let Some(value) = old[id.0].take() {
                renamed[id.0] = ValueId(self.values.len());
                self.values.push(value);
            }
            *id = renamed[id.0];
        }
        self.nodes = kept;
    }
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl IndexMut<ValueId> for Graph {
    fn index_mut(&mut self, id: ValueId) -> &mut Value {
        &mut self.values[id.0]
    }
}
