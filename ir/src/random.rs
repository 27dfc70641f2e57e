//! Operators that draw random numbers, and the outputs that depend on them.

use std::collections::BTreeSet;

use crate::{DType, Graph, Model, Node, Op};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Random {
    pub distribution: Distribution,
    /// Two zeros ask for other numbers each time that the model is loaded.
    pub seeds: [i32; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Distribution {
    /// `(int32 shape)`: float32 from 0 up to, but without, 1.
    Uniform,
    /// `(int32 shape)`: float32 with a mean of 0 and a deviation of 1.
    Normal,
    /// `(logits [rows, classes], int32 count)`: classes, as `[rows, count]`.
    Categorical { to: DType },
}

impl Random {
    pub fn is_seeded(&self) -> bool {
        self.seeds != [0, 0]
    }
}

impl Model {
    /// For each output of each signature, whether it depends on a random draw, in this run or through a variable.
    pub fn random_outputs(&self) -> Vec<Vec<bool>> {
        let mut variables = BTreeSet::new();
        loop {
            let known = variables.len();
            let graphs = self.signatures.iter().map(|signature| &signature.graph);
            let outputs = graphs.map(|graph| random_results(graph, false, &mut variables)).collect();
            if variables.len() == known {
                return outputs;
            }
        }
    }
}

/// Adds the variables that get random values. In a region that `is_driven` by a draw, everything counts as random.
fn random_results<'g>(graph: &'g Graph, is_driven: bool, variables: &mut BTreeSet<&'g str>) -> Vec<bool> {
    let mut is_random = vec![is_driven; graph.values.len()];
    for node in &graph.nodes {
        let reads_random = is_driven || node.inputs.iter().any(|id| is_random[id.0]);
        let gives_random = match &node.op {
            Op::AssignVariable { name } => {
                variables.extend(reads_random.then_some(name.as_str()));
                false
            }
            _ => reads_random || draws(node, variables),
        };
        node.regions.iter().for_each(|region| drop(random_results(region, gives_random, variables)));
        node.outputs.iter().for_each(|id| is_random[id.0] = gives_random);
    }
    graph.outputs.iter().map(|id| is_random[id.0]).collect()
}

/// Whether the node, or one in its regions, is a source of random values.
fn draws(node: &Node, variables: &BTreeSet<&str>) -> bool {
    node.holds(&|node| match &node.op {
        Op::Random(_) => true,
        Op::ReadVariable { name, .. } => variables.contains(name.as_str()),
        _ => false,
    })
}
