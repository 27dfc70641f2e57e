//! Warns of the random operators that a model keeps, and gives each copy of a seeded one numbers of its own.

use std::collections::HashMap;

use xconv_ir::op::Random;
use xconv_ir::{Graph, Location, Op, Signature};

use super::walk::Caveats;

const CAVEAT: &str = "the model draws random numbers, so its results differ from run to run; if that is dropout, \
    export the model in inference mode";

/// Sources count their seeds up one by one, so a copy's lies far from those.
const SEED_STEP: i32 = 0x3779_B1A7;

pub(super) fn review_draws(signatures: &mut [Signature], caveats: &Caveats) {
    let mut copies = HashMap::new();
    signatures.iter_mut().for_each(|signature| review(&mut signature.graph, &mut copies, caveats));
}

/// Inlining and unrolling copy a node. In the source the copies take turns at one generator; in TFLite each would start
/// its own from the same seeds.
fn review(graph: &mut Graph, copies: &mut HashMap<(Location, Random), i32>, caveats: &Caveats) {
    for node in &mut graph.nodes {
        node.regions.iter_mut().for_each(|region| review(region, copies, caveats));
        let Op::Random(random) = &mut node.op else { continue };
        caveats.add(CAVEAT, &node.location);
        if random.is_seeded() {
            let earlier = copies.entry((node.location.clone(), *random)).or_default();
            random.seeds[1] = random.seeds[1].wrapping_add(earlier.wrapping_mul(SEED_STEP));
            *earlier += 1;
        }
    }
}
