//! The values whose last bit may show in a result, since they are rounded or compared before a layer has blurred them.
//! Their arithmetic may not be regrouped: `41 * (1 / 41)` is under one, where `41 / 41` is not.

use xconv_ir::op::{Binary, Unary};
use xconv_ir::{DType, Graph, Node, Op};

/// For each value, whether it is exact. `has_exact_outputs` is for the regions of a node whose results are.
pub(super) fn values(graph: &Graph, has_exact_outputs: bool) -> Vec<bool> {
    let mut exact = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|id| exact[id.0] = has_exact_outputs);
    for node in graph.nodes.iter().rev() {
        let has_exact_result = node.outputs.iter().any(|id| exact[id.0]);
        let is_exact = magnifies_last_bit(&node.op) || has_exact_result && !blurs(graph, node);
        for &id in node.inputs.iter().filter(|&&id| graph[id].ty.dtype.is_float()) {
            exact[id.0] |= is_exact;
        }
        for region in &node.regions {
            let inner = values(region, false);
            let operands = node.inputs.iter().rev().zip(region.inputs.iter().rev());
            operands.for_each(|(operand, argument)| exact[operand.0] |= inner[argument.0]);
        }
    }
    exact
}

fn magnifies_last_bit(op: &Op) -> bool {
    match op {
        Op::Unary(kind) => matches!(kind, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign),
        Op::Binary(kind, _) => matches!(kind, Binary::FloorDiv | Binary::FloorMod),
        Op::Cast { to } => !to.is_float(),
        _ => matches!(op, Op::Compare(_) | Op::Bitcast { .. } | Op::Range | Op::Unique { .. }),
    }
}

/// Whether the results tell nothing of the operands' last bits. Weights that are whole numbers may only pick or count.
fn blurs(graph: &Graph, node: &Node) -> bool {
    let is_learnt = |id: &xconv_ir::ValueId| {
        let constant = graph[*id].constant.as_ref().filter(|tensor| tensor.dtype() == DType::F32);
        // Weights that are yet to be computed are large, and so learnt.
        constant.is_some_and(|tensor| {
            tensor.bytes().is_pending()
                || tensor.values::<f32>().is_ok_and(|values| values.iter().any(|x| x.fract() != 0.0))
        })
    };
    matches!(node.op, Op::Shape { .. } | Op::FakeQuant(_))
        || node.op.traits().is_product() && node.inputs.iter().any(is_learnt)
}
