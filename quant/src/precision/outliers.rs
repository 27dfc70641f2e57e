//! Finds the layer normalizations that 8 bits cannot serve.
//!
//! A trained transformer's residual stream has a few huge channels. They set the step, the others get a level or two, and
//! the squares in the variance round to zero. The stream's arithmetic then gets 16 bits; its layers keep 8.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::{Graph, Node, Op, ValueId};

use crate::facts::Facts;
use crate::scaling::real_inputs;

/// A channel whose root mean square is fewer steps has a signal-to-noise ratio under 25 dB.
const LEAST_STEPS: f32 = 5.0;

/// For each node, whether it computes on such a stream.
pub(super) fn coarse_streams(facts: &Facts<'_>) -> Vec<bool> {
    let graph = facts.graph;
    let mut marked = vec![false; graph.nodes.len()];
    if !facts.recipe.refines_int8() || !facts.settings.is_for_tflite() {
        return marked;
    }
    let streams = graph.nodes.iter().filter(|node| centres(facts, node)).map(|mean| mean.inputs[0]);
    let mut pending: Vec<ValueId> = streams.filter(|&id| is_coarse(facts, id)).collect();
    while let Some(id) = pending.pop() {
        for &index in facts.producers[id.0].iter().chain(&facts.readers[id.0]) {
            let node = &graph.nodes[index];
            if is_stream_arithmetic(graph, node) && !std::mem::replace(&mut marked[index], true) {
                pending.extend(real_inputs(graph, node).filter(|&id| !facts.is_constant(id)));
                pending.extend(&node.outputs);
            }
        }
    }
    marked
}

fn averages_channels(graph: &Graph, node: &Node) -> bool {
    let Op::Reduce { kind: Reduction::Mean, axes, .. } = &node.op else { return false };
    axes[..] == [graph[node.inputs[0]].ty.rank() - 1]
}

/// Whether the node is the mean that a layer norm subtracts from its input.
fn centres(facts: &Facts<'_>, mean: &Node) -> bool {
    let subtracts = |node: &Node| node.op == Binary::Sub.into() && node.inputs == [mean.inputs[0], mean.outputs[0]];
    averages_channels(facts.graph, mean) && facts.readers(mean.outputs[0]).any(subtracts)
}

fn is_coarse(facts: &Facts<'_>, id: ValueId) -> bool {
    let magnitude = facts.statistics(id).and_then(|statistics| statistics.typical_magnitude());
    magnitude.zip(facts.observed(id)).is_some_and(|(magnitude, range)| magnitude < LEAST_STEPS * range.span() / 255.0)
}

fn is_stream_arithmetic(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _) | Op::Unary(Unary::Rsqrt))
        || averages_channels(graph, node)
}
