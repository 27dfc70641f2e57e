//! Four-bit weights, with a float16 scale for each block of a row.

mod cholesky;
mod frontier;
mod moments;
mod round;
mod sequential;

use std::collections::HashMap;

use xconv_ir::{Node, Op, ValueId};

pub(crate) use self::round::{Blocks, round_to_nearest};
pub(crate) use self::sequential::round_with_feedback;
use crate::facts::Facts;
use crate::format::Range;
use crate::scaling::constant;
use crate::sharing::Identity;
use crate::weights::WEIGHTS;

/// XNNPACK takes multiples of this.
pub(crate) const BLOCK: usize = 32;
/// Outside these, the scales would vanish in float16 or overflow it.
const MAGNITUDES: std::ops::Range<f32> = 1e-3..4e5;

/// The weights that were rounded ahead, on the samples.
pub(crate) type Rounded = HashMap<Identity, Blocks>;

/// Says which weights are worth blocks, or why not.
pub(crate) struct Selection<'a> {
    facts: &'a Facts<'a>,
}

impl<'a> Selection<'a> {
    pub fn new(facts: &'a Facts<'a>) -> Self {
        Self { facts }
    }

    /// Why a layer keeps 8-bit weights, if it does.
    pub fn layer_objection(&self, node: &Node) -> Option<&'static str> {
        let weights = node.inputs[WEIGHTS];
        if !matches!(node.op, Op::FullyConnected { .. }) {
            Some("since only dense layers take blocks")
        } else if self.facts.sharing.is_last(self.facts.graph, weights) {
            Some("since nothing after the last layer evens out its error")
        } else {
            self.matrix_objection(weights)
        }
    }

    /// Why an embedding table keeps 8 bits, if it does. Its error reaches every layer, and it costs no time.
    pub fn table_objection(&self, table: ValueId) -> Option<&'static str> {
        let elements = self.facts.graph[table].ty.element_count().unwrap_or(0);
        let is_minor = 2 * elements < self.facts.sharing.total_elements();
        self.matrix_objection(table).or(is_minor.then_some("as a table that is under half of the weights"))
    }

    fn matrix_objection(&self, id: ValueId) -> Option<&'static str> {
        let graph = self.facts.graph;
        let has_whole_blocks = graph[id].ty.shape[1].fixed().is_some_and(|depth| depth.is_multiple_of(BLOCK));
        if self.facts.sharing.is_tied(graph, id) {
            Some("as a table that is a layer's weights too")
        } else if self.facts.trained.contains_key(&id) {
            Some("as they were trained")
        } else if !has_whole_blocks {
            Some("since their rows are no multiple of 32 long")
        } else if !constant(graph, id).is_some_and(|values| MAGNITUDES.contains(&Range::of(values).magnitude())) {
            Some("since float16 cannot hold their scales")
        } else {
            None
        }
    }
}
