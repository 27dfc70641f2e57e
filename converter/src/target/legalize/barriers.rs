//! Copies that keep a GPU from joining operators which it would get wrong together.
//!
//! They come last, since the builder would undo them. The graphs may be quantized.

use xconv_ir::op::{Binary, Unary};
use xconv_ir::{Graph, Location, Model, Node, Op, Tensor, Type, ValueId};

/// A GPU pads the channels to a multiple of this.
const LANES: usize = 4;

pub(in super::super) fn insert_barriers(model: &mut Model) {
    for graph in model.signatures.iter_mut().map(|signature| &mut signature.graph) {
        if graph.values.iter().all(|value| value.ty.fixed_shape().is_some()) {
            shield_operands(graph);
            shield_outputs(graph);
        }
    }
}

/// The GPU folds a node into its only reader without writing its result, even if that is an output too.
fn shield_outputs(graph: &mut Graph) {
    let uses = graph.use_counts();
    for position in 0..graph.outputs.len() {
        let output = graph.outputs[position];
        if uses[output.0] > 1 {
            let ty = graph[output].ty.clone();
            let shape = graph.add_constant(Tensor::vector(sizes(&ty).into_iter().map(|size| size as i32).collect()));
            graph.outputs[position] = graph.add_node(Op::Reshape, &[output, shape], vec![ty], Location::new("copy"))[0];
        }
    }
}

fn shield_operands(graph: &mut Graph) {
    // For each value: whether the lanes past its channels may hold infinity or NaN, and the `Pad` that it comes from.
    let mut is_spoiled = vec![false; graph.values.len()];
    let mut padding: Vec<Option<Padding>> = vec![None; graph.values.len()];
    for mut node in std::mem::take(&mut graph.nodes) {
        let operands = node.inputs.clone();
        let sums = sums_channels(graph, &node);
        for (input, &operand) in node.inputs.iter_mut().zip(&operands) {
            let is_misfolded = padding[operand.0].is_some_and(|padding| is_folded_wrongly(padding, &node.op));
            if is_misfolded || sums && is_spoiled[operand.0] && graph[operand].ty.rank() > 1 {
                *input = channel_by_channel(graph, operand, &node.location);
            }
        }
        for &result in &node.outputs {
            let width = channels(&graph[result].ty);
            // A broadcast reads the first lane alone, and a reshape lays the channels out anew.
            let reads_elements = node.op == Op::Reshape || node.op.traits().is_elementwise;
            let keeps_lanes = |&operand: &ValueId| !reads_elements || channels(&graph[operand].ty) == width;
            let inherits = !sums && operands.iter().any(|operand| is_spoiled[operand.0] && keeps_lanes(operand));
            is_spoiled[result.0] = !width.is_multiple_of(LANES) && (inherits || spoils_lanes(graph, &node));
            padding[result.0] = match node.op {
                Op::Pad if operands.len() == 2 => Some(Padding::Zeros),
                Op::Pad | Op::MirrorPad { .. } => Some(Padding::Other),
                _ => None,
            };
        }
        graph.nodes.push(node);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Zeros,
    Other,
}

/// The GPU makes a `Pad` the padding of the window after it. That is zeros for a convolution, and nothing for a pool.
fn is_folded_wrongly(padding: Padding, reader: &Op) -> bool {
    matches!(reader, Op::Pool2D(_))
        || padding == Padding::Other && matches!(reader, Op::Conv2D(_) | Op::DepthwiseConv2D(_))
}

/// The lanes past the channels hold zeros or whatever became of them, and these are not finite at every number.
fn spoils_lanes(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Unary(Unary::Log | Unary::Rsqrt | Unary::Sqrt) | Op::Binary(Binary::Pow | Binary::Atan2, _) => true,
        Op::Binary(Binary::Div | Binary::FloorDiv | Binary::FloorMod, _) => {
            let divisor = &graph[node.inputs[1]];
            let is_broadcast = channels(&divisor.ty) < channels(&graph[node.outputs[0]].ty);
            !is_broadcast && divisor.constant.as_ref().is_none_or(|tensor| tensor.len() > 1)
        }
        _ => false,
    }
}

/// These multiply the lanes past the channels by zero, and add them in.
fn sums_channels(graph: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::Reduce { axes, .. } => {
            axes.last().is_some_and(|&axis| axis > 0 && axis + 1 == graph[node.inputs[0]].ty.rank())
        }
        Op::Softmax { .. } => true,
        op => op.traits().is_product(),
    }
}

fn sizes(ty: &Type) -> Vec<usize> {
    ty.fixed_shape().unwrap_or_default()
}

/// A vector's one axis is its batch.
fn channels(ty: &Type) -> usize {
    sizes(ty).into_iter().skip(1).next_back().unwrap_or(1)
}

/// A copy that reads no lane past the channels, and that the GPU folds into nothing.
fn channel_by_channel(graph: &mut Graph, x: ValueId, location: &Location) -> ValueId {
    let ty = graph[x].ty.clone();
    let all = graph.add_constant(Tensor::vector((0..channels(&ty) as i32).collect()));
    graph.add_node(Op::Gather { axis: ty.rank() - 1, batch_dims: 0 }, &[x, all], vec![ty], location.clone())[0]
}
