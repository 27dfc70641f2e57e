//! Finds the layer normalizations that 8 bits cannot serve.
//!
//! A trained transformer's residual stream has a few huge channels. They set the step, the others get a level or two, and
//! the squares in the variance round to zero. The stream's arithmetic then gets 16 bits; its layers keep 8.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::{Node, Op, ValueId};

use crate::Mode;
use crate::facts::Facts;
use crate::role::real_inputs;

/// A channel whose root mean square is fewer steps has a signal-to-noise ratio under 25 dB.
const LEAST_STEPS: f32 = 5.0;

/// For each node, whether it computes on such a stream.
pub(crate) fn coarse_streams(facts: &Facts<'_>) -> Vec<bool> {
    let (graph, settings) = (facts.graph, facts.settings);
    let mut marked = vec![false; graph.nodes.len()];
    if settings.mode != Some(Mode::Int8) || settings.min_max {
        return marked;
    }
    let averages_channels = |node: &Node| matches!(&node.op, Op::Reduce { kind: Reduction::Mean, axes, .. } if axes[..] == [graph[node.inputs[0]].ty.rank() - 1]);
    let centres = |mean: &&Node| {
        let subtracts = |node: &Node| node.op == Binary::Sub.into() && node.inputs == [mean.inputs[0], mean.outputs[0]];
        averages_channels(mean) && facts.readers(mean.outputs[0]).any(subtracts)
    };
    let is_coarse = |id: &ValueId| {
        let statistics = facts.statistics(*id);
        let figures = statistics.and_then(|own| own.typical_magnitude().zip(own.range()));
        figures.is_some_and(|(magnitude, range)| magnitude < LEAST_STEPS * range.span() / 255.0)
    };
    let mut pending: Vec<ValueId> =
        graph.nodes.iter().filter(centres).map(|mean| mean.inputs[0]).filter(is_coarse).collect();
    while let Some(id) = pending.pop() {
        for &index in facts.producers[id.0].iter().chain(&facts.readers[id.0]) {
            let node = &graph.nodes[index];
            let is_arithmetic =
                matches!(node.op, Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _) | Op::Unary(Unary::Rsqrt));
            if (is_arithmetic || averages_channels(node)) && !std::mem::replace(&mut marked[index], true) {
                pending.extend(
                    real_inputs(graph, node).filter(|&id| !facts.is_constant(id)).chain(node.outputs.iter().copied()),
                );
            }
        }
    }
    marked
}
