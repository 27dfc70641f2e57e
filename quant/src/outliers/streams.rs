//! Finds the residual streams that 8 bits cannot serve, and the operators around them.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::{Dim, Graph, Node, Op, ValueId};

use crate::facts::Facts;
use crate::scaling::{real_inputs, real_outputs};
use crate::weights::WEIGHTS;

/// A channel whose root mean square is fewer steps has a signal-to-noise ratio under 25 dB.
const LEAST_STEPS: f32 = 5.0;

/// What a node gets because of outliers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Treatment {
    None,
    /// 16 bits, where it must be an integer.
    Widened,
    /// Float, between int8 layers. LiteRT runs that faster than 16 bits, and it loses nothing.
    Float,
    /// A dense layer among float operators, which can scale its channels at will.
    Balanced,
}

/// For each node.
pub(crate) fn treatments(facts: &Facts<'_>) -> Vec<Treatment> {
    let graph = facts.graph;
    let mut treatments = vec![Treatment::None; graph.nodes.len()];
    if !facts.recipe.refines_int8() || !facts.settings.is_for_tflite() {
        return treatments;
    }
    let treatment = if facts.settings.may_use_float() { in_float } else { widened };
    let streams =
        graph.nodes.iter().filter_map(|node| normalized_stream(facts, node).or_else(|| composite_stream(node)));
    let mut pending: Vec<ValueId> = streams.filter(|&id| is_coarse(facts, id)).collect();
    while let Some(id) = pending.pop() {
        for &index in facts.producers[id.0].iter().chain(&facts.readers[id.0]) {
            let node = &graph.nodes[index];
            if treatments[index] != Treatment::None {
                continue;
            }
            treatments[index] = treatment(graph, node);
            let is_convolution = matches!(node.op, Op::Conv2D(_));
            if treatments[index] != Treatment::None && !is_convolution {
                pending.extend(real_inputs(graph, node).filter(|&id| !facts.is_constant(id)));
                pending.extend(real_outputs(graph, node));
            }
        }
    }
    treatments
}

/// All the way to the convolutions, if there are any: the activations between those have channels of one size.
fn in_float(graph: &Graph, node: &Node) -> Treatment {
    match node.op {
        Op::FullyConnected { .. } => Treatment::Balanced,
        Op::FakeQuant(_) => Treatment::None,
        // A patch of high contrast gives outliers in any channel, and no scale for each channel helps with those.
        _ if embeds_patches(graph, node) => Treatment::Widened,
        _ if node.op.traits().is_layer() => Treatment::None,
        _ => Treatment::Float,
    }
}

/// Whether the node is the convolution with which a vision transformer cuts a picture into tokens.
fn embeds_patches(graph: &Graph, node: &Node) -> bool {
    let Op::Conv2D(layer) = &node.op else { return false };
    layer.strides != [1, 1] && graph[node.inputs[WEIGHTS]].ty.shape[1..3] == layer.strides.map(Dim::Fixed)
}

/// The stream's own sums, and its norms.
fn widened(graph: &Graph, node: &Node) -> Treatment {
    let is_arithmetic =
        matches!(node.op, Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _) | Op::Unary(Unary::Rsqrt));
    if is_arithmetic || averages_channels(graph, node) { Treatment::Widened } else { Treatment::None }
}

fn averages_channels(graph: &Graph, node: &Node) -> bool {
    let Op::Reduce { kind: Reduction::Mean, axes, .. } = &node.op else { return false };
    axes[..] == [graph[node.inputs[0]].ty.rank() - 1]
}

/// The input of a layer norm whose mean the node is, or of an RMS norm whose mean square it is.
fn normalized_stream(facts: &Facts<'_>, mean: &Node) -> Option<ValueId> {
    let x = *mean.inputs.first().filter(|_| averages_channels(facts.graph, mean))?;
    let subtracts = |node: &Node| node.op == Binary::Sub.into() && node.inputs == [x, mean.outputs[0]];
    if facts.readers(mean.outputs[0]).any(subtracts) {
        return Some(x);
    }
    let square = facts.producer(x).filter(|node| node.op == Binary::Mul.into() && node.inputs[0] == node.inputs[1])?;
    let is_centred = facts.producer(square.inputs[0]).is_some_and(|node| node.op == Binary::Sub.into());
    (!is_centred).then_some(square.inputs[0])
}

/// The input of a composite that takes an inverse root, as norms do.
fn composite_stream(node: &Node) -> Option<ValueId> {
    let Op::Composite(_) = node.op else { return None };
    let is_norm = node.regions[0].nodes.iter().any(|step| matches!(step.op, Op::Unary(Unary::Rsqrt | Unary::Sqrt)));
    node.inputs.first().copied().filter(|_| is_norm)
}

fn is_coarse(facts: &Facts<'_>, id: ValueId) -> bool {
    let magnitude = facts.statistics(id).and_then(|statistics| statistics.typical_magnitude());
    magnitude.zip(facts.observed(id)).is_some_and(|(magnitude, range)| magnitude < LEAST_STEPS * range.span() / 255.0)
}
