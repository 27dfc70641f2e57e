//! Runs a graph on many samples at once, a few nodes at a time.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;
use xconv_ir::{Graph, Model, Node, Result, Signature, Tensor, ValueId};
use xconv_runtime::{Options, Program};

use super::Rounded;
use crate::sharing::Identity;

/// Every sample's live values, after the first nodes of a graph have run.
pub(super) struct Frontier<'a> {
    graph: &'a Graph,
    done: usize,
    /// For each value, one more than the index of the last node that reads it.
    ends: Vec<usize>,
    samples: Vec<HashMap<ValueId, Tensor>>,
}

impl<'a> Frontier<'a> {
    pub fn new(graph: &'a Graph, samples: Vec<Vec<Tensor>>) -> Self {
        let mut ends = vec![0; graph.values.len()];
        for (index, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|id| ends[id.0] = index + 1);
        }
        let samples = samples.into_iter().map(|inputs| graph.inputs.iter().copied().zip(inputs).collect()).collect();
        Self { graph, done: 0, ends, samples }
    }

    pub fn all_of(&self, id: ValueId) -> Vec<&Tensor> {
        self.samples.iter().filter_map(|live| live.get(&id)).collect()
    }

    /// Runs the nodes before the one at `end`.
    pub fn advance(&mut self, end: usize, rounded: &Rounded) -> Result<()> {
        let nodes = &self.graph.nodes[std::mem::replace(&mut self.done, end)..end];
        let is_live = |id: &ValueId| self.ends[id.0] > end;
        let outputs: Vec<ValueId> = nodes.iter().flat_map(|node| &node.outputs).copied().filter(is_live).collect();
        if outputs.is_empty() {
            return Ok(());
        }
        let (segment, inputs) = segment(self.graph, nodes, &outputs, rounded);
        let program = program(segment)?;
        let share = self.samples.len().div_ceil(rayon::current_num_threads());
        self.samples.par_chunks_mut(share).try_for_each(|samples| {
            let mut session = program.session()?;
            for live in samples {
                let results = session.run(0, &inputs.iter().map(|id| live[id].clone()).collect::<Vec<_>>())?;
                live.retain(|id, _| is_live(id));
                live.extend(outputs.iter().copied().zip(results));
            }
            Ok(())
        })
    }
}

/// Some nodes as a graph of their own, with their weights as rounded, and the values of `whole` that are its inputs.
fn segment(whole: &Graph, nodes: &[Node], outputs: &[ValueId], rounded: &Rounded) -> (Graph, Vec<ValueId>) {
    let mut graph = Graph::default();
    let mut copies: BTreeMap<ValueId, ValueId> = BTreeMap::new();
    let mut inputs = Vec::new();
    for node in nodes {
        let mut operand = |&id: &ValueId| {
            *copies.entry(id).or_insert_with(|| match &whole[id].constant {
                Some(tensor) => {
                    let blocks = Identity::of(whole, id).and_then(|identity| rounded.get(&identity));
                    graph.add_constant(blocks.map_or_else(|| tensor.clone(), |blocks| blocks.dequantized()))
                }
                None => {
                    inputs.push(id);
                    graph.add_input(whole[id].ty.clone())
                }
            })
        };
        let operands = node.inputs.iter().map(&mut operand).collect();
        let results: Vec<ValueId> = node.outputs.iter().map(|&id| graph.add_value(whole[id].ty.clone())).collect();
        copies.extend(node.outputs.iter().copied().zip(results.iter().copied()));
        graph.nodes.push(Node { inputs: operands, outputs: results, ..node.clone() });
    }
    graph.outputs = outputs.iter().map(|id| copies[id]).collect();
    (graph, inputs)
}

pub(super) fn program(graph: Graph) -> Result<Program> {
    let names = |ids: &[ValueId]| (0..ids.len()).map(|index| index.to_string()).collect();
    let signature =
        Signature { key: String::new(), input_names: names(&graph.inputs), output_names: names(&graph.outputs), graph };
    Program::brief(Model { signatures: vec![signature], ..Model::default() }, Options::default())
}
