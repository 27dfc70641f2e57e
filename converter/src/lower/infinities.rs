//! Warns where a mask of infinities reaches a kernel that starts from the largest float, and so never returns one.

use xconv_ir::op::{Binary, PoolKind, Pooling, Reduction, Unary};
use xconv_ir::traits::{Origin, Role};
use xconv_ir::{Graph, Op, ValueId};

use super::walk::Caveats;

const CAVEAT: &str =
    "where all of a pool's window or of a segment is masked by an infinity, TFLite gives the largest float";

pub(super) fn note_masked_extremes(graph: &Graph, caveats: &Caveats) {
    let is_infinity = |id: ValueId| {
        let number = graph[id].constant.as_ref().filter(|tensor| tensor.len() == 1).and_then(|tensor| tensor.splat());
        number.is_some_and(f64::is_infinite)
    };
    let mut is_masked = vec![false; graph.values.len()];
    for node in &graph.nodes {
        node.regions.iter().for_each(|region| note_masked_extremes(region, caveats));
        let reads_masked = node.operands(Role::Data).any(|id| is_masked[id.0]);
        let gives_masked = match node.op {
            Op::Pool2D(Pooling { kind: PoolKind::Max, .. }) | Op::SegmentReduce(Reduction::Max | Reduction::Min) => {
                if reads_masked {
                    caveats.add(CAVEAT, &node.location);
                }
                false
            }
            // Padding by an infinity is no mask: each window still holds an element.
            Op::Select => reads_masked || node.operands(Role::Data).any(is_infinity),
            Op::Binary(Binary::Add | Binary::Sub, _) | Op::Unary(Unary::Neg) => reads_masked,
            _ => reads_masked && node.op.traits().origin == Origin::Copied,
        };
        node.outputs.iter().for_each(|id| is_masked[id.0] = gives_masked);
    }
}
