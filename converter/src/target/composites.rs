//! Which composites a file keeps. A kept one stays in float, since its name promises that to the runtimes that know it.
//! Any other is replaced by its decomposition.

use std::collections::HashMap;

use xconv_capabilities::Feature;
use xconv_ir::{Graph, Model, Node, Op, ValueId};
use xconv_quant::LEAST_COMPRESSED;

use crate::{Format, Options, Target};

pub(crate) fn settle(model: &mut Model, options: &Options) {
    let runtime_takes = Target::capabilities(options.target).has(Feature::Composites);
    let may_keep = options.format == Format::Tflite && runtime_takes && !options.quantize.shuns_floats();
    let compresses = options.quantize.mode.is_some();
    let keeps = |graph: &Graph, node: &Node| may_keep && !(compresses && has_weights(graph, node));
    model.signatures.iter_mut().for_each(|signature| inline(&mut signature.graph, &keeps));
}

fn has_weights(graph: &Graph, composite: &Node) -> bool {
    let reads_weights =
        |node: &Node| node.op.traits().is_layer() || matches!(node.op, Op::Gather { .. } | Op::EmbeddingLookup { .. });
    let reads_matrix = |graph: &Graph, node: &Node| {
        let mut constants = node.inputs.iter().filter_map(|&id| graph[id].constant.as_ref());
        constants.any(|tensor| tensor.shape().len() > 1 && tensor.len() >= LEAST_COMPRESSED)
    };
    let has_matrix = |region: &Graph| region.nodes.iter().any(|node| reads_matrix(region, node));
    let is_matrix_inside = composite.regions.iter().any(|region| region.is_or_has_region(&has_matrix));
    composite.holds(&reads_weights) && (reads_matrix(graph, composite) || is_matrix_inside)
}

fn inline(graph: &mut Graph, keeps: &dyn Fn(&Graph, &Node) -> bool) {
    let mut renamed = HashMap::new();
    let mut pending = std::mem::take(&mut graph.nodes);
    pending.reverse();
    while let Some(mut node) = pending.pop() {
        node.inputs.iter_mut().for_each(|id| *id = latest(&renamed, *id));
        match node.op {
            Op::Composite(_) if keeps(graph, &node) => graph.nodes.push(node),
            Op::Composite(_) => {
                let decomposition = spliced(graph, node.regions.remove(0), &node.inputs);
                renamed.extend(node.outputs.into_iter().zip(decomposition.outputs));
                pending.extend(decomposition.nodes.into_iter().rev());
            }
            _ => {
                node.regions.iter_mut().for_each(|region| inline(region, keeps));
                graph.nodes.push(node);
            }
        }
    }
    if !renamed.is_empty() {
        graph.outputs.iter_mut().for_each(|id| *id = latest(&renamed, *id));
        graph.prune();
    }
}

/// The result of a composite may be that of another inside it.
fn latest(renamed: &HashMap<ValueId, ValueId>, id: ValueId) -> ValueId {
    std::iter::successors(Some(id), |id| renamed.get(id).copied()).last().unwrap_or(id)
}

/// Moves a region's values into `graph`, and returns the region with its nodes and outputs in that graph's terms.
fn spliced(graph: &mut Graph, mut region: Graph, operands: &[ValueId]) -> Graph {
    let first = graph.values.len();
    let mut outer: Vec<ValueId> = (first..first + region.values.len()).map(ValueId).collect();
    region.inputs.iter().zip(operands).for_each(|(input, &operand)| outer[input.0] = operand);
    graph.values.append(&mut region.values);
    let uses = region.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
    uses.chain(&mut region.outputs).for_each(|id| *id = outer[id.0]);
    region
}
