//! Which loops are recurrent cells that a small device keeps rolled.

use xconv_capabilities::Capabilities;
use xconv_ir::traits::Role;
use xconv_ir::{Graph, Node, Op};

/// Whether the body reads a sequence row by row, and can run on integers as it is. Any other is better unrolled, which
/// makes its weights, its sizes and its indices constant.
pub(super) fn is_cell(body: &Graph, capabilities: Capabilities) -> bool {
    let is_sequence = |node: &Node| body.inputs.contains(&node.inputs[0]) && body.outputs.contains(&node.inputs[0]);
    let reads_row = |node: &Node| matches!(node.op, Op::Gather { .. } | Op::Slice) && is_sequence(node);
    let suits = |node: &Node| {
        let has_weights = || node.inputs.iter().any(|&id| body[id].constant.is_some());
        let is_real = node.operands(Role::Data).all(|id| body[id].ty.dtype.is_float());
        match node.op {
            Op::FakeQuant(_) | Op::If | Op::While => false,
            _ if reads_row(node) => true,
            _ if node.op.traits().is_layer() => node.weights().is_some_and(|id| body[id].constant.is_some()),
            _ if node.op.traits().is_product() => has_weights(),
            // Legalizing has other spellings for functions of floats, but none for bounds that change.
            _ if is_real && node.op.traits().sizing_operands.is_empty() => true,
            _ => capabilities.fault(body, node).is_none(),
        }
    };
    let has_fixed_sizes = body.values.iter().all(|value| value.ty.fixed_shape().is_some());
    has_fixed_sizes && body.nodes.iter().any(reads_row) && body.nodes.iter().all(suits)
}
