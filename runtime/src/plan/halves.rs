//! Hands a layer its float16 weights as the file has them, in place of the f32 copy that folding would make.

use std::collections::HashSet;

use xconv_ir::shape::Operand;
use xconv_ir::{DType, Graph, Op, Type, ValueId};

use super::{Slot, Storage};

/// The place of a layer's weights among its operands.
const WEIGHTS: usize = 1;

fn is_layer(op: &Op) -> bool {
    matches!(op, Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::TransposeConv2D(_) | Op::FullyConnected { .. })
}

/// The values that are float16 constants made f32, and serve only as the weights of layers.
pub(super) fn weights(graph: &Graph) -> HashSet<ValueId> {
    let is_half = |id: ValueId| graph[id].ty.dtype == DType::F16 && graph[id].constant.is_some();
    let conversions = graph.nodes.iter().filter(|node| node.op == Op::Dequantize && is_half(node.inputs[0]));
    let mut found: HashSet<ValueId> = conversions.map(|node| node.outputs[0]).collect();
    if found.is_empty() {
        return found;
    }
    let other_uses = graph.nodes.iter().flat_map(|node| {
        let is_other = |&(place, _): &(usize, _)| place != WEIGHTS || !is_layer(&node.op);
        node.inputs.iter().enumerate().filter(is_other).map(|(_, id)| id)
    });
    for id in other_uses.chain(&graph.outputs) {
        found.remove(id);
    }
    found
}

/// The f32 type of a layer's weights, if [`weights`] has left them in float16.
pub(super) fn declared_type(op: &Op, inputs: &[Slot]) -> Option<Type> {
    let is_kept = is_layer(op) && inputs[0].ty.dtype == DType::F32 && inputs[WEIGHTS].ty.dtype == DType::F16;
    is_kept.then(|| Type { dtype: DType::F32, ..inputs[WEIGHTS].ty.clone() })
}

/// Shows the shape rules the type that the graph declares, without values, so that nothing is folded.
pub(super) fn declare<'a>(operands: &mut [Operand<'a>], ty: &'a Type) {
    operands[WEIGHTS] = Operand { ty, constant: None, partial: None };
}

/// For a layer whose kernel is chosen during the run, by way of the shape rules.
pub(super) fn widen(inputs: &mut [Slot], ty: Type) {
    if let Some(halves) = inputs[WEIGHTS].constant() {
        inputs[WEIGHTS] = Slot { ty, storage: Storage::Constant(halves.cast(DType::F32)) };
    }
}
