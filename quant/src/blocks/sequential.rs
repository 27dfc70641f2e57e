//! Rounds a graph's layers in their order, each on the inputs that the rounded layers before it give.
//!
//! All samples advance together, from one layer to the next. So only one layer's moments exist at a time, beside the
//! activations that are live at that point.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;
use xconv_ir::{DType, Dim, Graph, Location, Model, Node, Op, Result, Signature, Tensor, Type, ValueId};
use xconv_runtime::{Options, Program};

use super::round::Feedback;
use super::{Rounded, Selection};
use crate::facts::Facts;
use crate::recipe::WeightFormat;
use crate::scaling::constant;
use crate::sharing::Identity;
use crate::weights::{WEIGHTS, is_worth_compressing};

/// The rows that one product of the moments takes: enough to run at full speed, and few enough to stay small.
const ROWS_AT_ONCE: usize = 1024;

/// Adds the weights of a signature's graph to `rounded`. Those that an earlier signature shares are there already.
pub(crate) fn round_with_feedback(facts: &Facts<'_>, samples: Vec<Vec<Tensor>>, rounded: &mut Rounded) -> Result<()> {
    let graph = facts.graph;
    let selection = Selection::new(facts);
    let takes_blocks = |node: &Node| {
        let is_asked = facts.scheme(node).weights == WeightFormat::Int4 && is_worth_compressing(facts, node);
        is_asked && selection.layer_objection(node).is_none()
    };
    let mut frontier = Frontier::new(graph, samples);
    for (index, node) in graph.nodes.iter().enumerate() {
        let is_new =
            |layer: &Node| Identity::of(graph, layer.inputs[WEIGHTS]).is_some_and(|own| !rounded.contains_key(&own));
        if !node.op.traits().is_layer() || !is_new(node) || !takes_blocks(node) || facts.is_constant(node.inputs[0]) {
            continue;
        }
        let x = node.inputs[0];
        let depth_of = |layer: &Node| graph[layer.inputs[WEIGHTS]].ty.shape[1];
        let is_sibling = |layer: &&Node| {
            layer.op.traits().is_layer()
                && layer.inputs[0] == x
                && is_new(layer)
                && takes_blocks(layer)
                && depth_of(layer) == depth_of(node)
        };
        let layers: Vec<&Node> = facts.readers(x).filter(is_sibling).collect();
        let Some(depth) = depth_of(node).fixed() else { continue };
        frontier.advance(index, rounded)?;
        let Some(feedback) = Feedback::new(&moments(&frontier.all_of(x), depth)?, depth) else { continue };
        for weights in layers.iter().map(|layer| layer.inputs[WEIGHTS]) {
            rounded.extend(
                Identity::of(graph, weights).zip(constant(graph, weights).map(|values| feedback.round(values))),
            );
        }
    }
    Ok(())
}

fn program(graph: Graph) -> Result<Program> {
    let names = |ids: &[ValueId]| (0..ids.len()).map(|index| index.to_string()).collect();
    let signature =
        Signature { key: String::new(), input_names: names(&graph.inputs), output_names: names(&graph.outputs), graph };
    Program::new(Model { signatures: vec![signature], ..Model::default() }, Options::default())
}

/// `XᵀX` over the rows of all the tensors, summed in an order that does not depend on the threads.
fn moments(tensors: &[&Tensor], depth: usize) -> Result<Vec<f32>> {
    let mut graph = Graph::default();
    let x = graph.add_input(Type::new(DType::F32, vec![Dim::open(), depth.into()]));
    let product = Op::BatchMatMul { transpose_x: true, transpose_y: false, asymmetric_inputs: false };
    graph.outputs =
        graph.add_node(product, &[x, x], vec![Type::fixed(DType::F32, &[depth, depth])], Location::default());
    let program = program(graph)?;

    let rows_of_one = tensors.iter().map(|tensor| tensor.len() / depth).max().unwrap_or(1).max(1);
    let batches: Vec<&[&Tensor]> = tensors.chunks(ROWS_AT_ONCE.div_ceil(rows_of_one)).collect();
    let mut sessions = (0..rayon::current_num_threads()).map(|_| program.session()).collect::<Result<Vec<_>>>()?;
    let mut sums = vec![0.0; depth * depth];
    for round in batches.chunks(sessions.len()) {
        let products = sessions.par_iter_mut().zip(round).map(|(session, batch)| {
            let rows = batch.iter().map(|tensor| tensor.values::<f32>()).collect::<Result<Vec<_>>>()?.concat();
            Ok(session.run(0, &[Tensor::new(&[rows.len() / depth, depth], rows)])?.remove(0))
        });
        for product in products.collect::<Result<Vec<Tensor>>>()? {
            sums.iter_mut().zip(product.values::<f32>()?).for_each(|(sum, term)| *sum += term);
        }
    }
    Ok(sums)
}

/// Every sample's live values, after the first nodes of a graph have run.
struct Frontier<'a> {
    graph: &'a Graph,
    done: usize,
    /// For each value, one more than the index of the last node that reads it.
    ends: Vec<usize>,
    samples: Vec<HashMap<ValueId, Tensor>>,
}

impl<'a> Frontier<'a> {
    fn new(graph: &'a Graph, samples: Vec<Vec<Tensor>>) -> Self {
        let mut ends = vec![0; graph.values.len()];
        for (index, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|id| ends[id.0] = index + 1);
        }
        let samples = samples.into_iter().map(|inputs| graph.inputs.iter().copied().zip(inputs).collect()).collect();
        Self { graph, done: 0, ends, samples }
    }

    fn all_of(&self, id: ValueId) -> Vec<&Tensor> {
        self.samples.iter().map(|live| &live[&id]).collect()
    }

    /// Runs the nodes before the one at `end`.
    fn advance(&mut self, end: usize, rounded: &Rounded) -> Result<()> {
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
