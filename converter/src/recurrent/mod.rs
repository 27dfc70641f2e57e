//! Recurrent networks on small devices, where a copy of the cell for each step would not fit.
//!
//! Lowering leaves a cell as a loop. [`fuse`] turns each loop of LSTM cells into the fused operator, and the quantizer
//! gives the others an integer body. For an NPU, which runs no loop, [`unroll`] then repeats that body, so that all steps
//! share its weights, biases and scales.

mod affine;
mod body;
mod cell;
mod fusion;
mod spellings;
#[cfg(test)]
mod tests;
mod trips;
mod unrolling;

use xconv_capabilities::Capabilities;
use xconv_ir::{Model, Op, Result};
use xconv_quant::Recipe;

pub(crate) use self::unrolling::unroll;
use crate::lower::builder::rebuild;
use crate::rewrite::rewrite;

/// Only a signature's own loops are fused. A nested one runs several times, and nothing resets its state in between.
pub(crate) fn fuse(model: &mut Model, capabilities: Capabilities, recipe: &Recipe) -> Result<()> {
    let mut has_fused = false;
    for signature in &mut model.signatures {
        let graph = &signature.graph;
        let uses = graph.use_counts();
        signature.graph = rebuild(graph, |b, node, inputs| {
            let is_used: Vec<bool> = node.outputs.iter().map(|id| uses[id.0] > 0).collect();
            let is_candidate = node.op == Op::While && !fusion::is_kept_in_float(node, recipe);
            let fused = is_candidate.then(|| fusion::fused(b, node, inputs, &is_used)).flatten();
            has_fused |= fused.is_some();
            fused.map_or_else(|| b.node(node.op.clone(), inputs, node.regions.clone()), Ok)
        })?;
    }
    if has_fused {
        // The transposes that led into the loops and out of them now cancel.
        rewrite(model, capabilities, recipe)?;
    }
    let nodes = model.signatures.iter_mut().flat_map(|signature| &mut signature.graph.nodes);
    for node in nodes.filter(|node| node.op == Op::While) {
        node.regions[1] = spellings::respell(&node.regions[1])?;
    }
    Ok(())
}
