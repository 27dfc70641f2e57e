//! An input of unknown rank is lowered as a vector. That is right only if no step could tell the difference.

use super::item::Item;
use super::lowering::Lowering;
use super::rule::Rule;
use crate::lower::builder::Builder;
use crate::read::source::Node;

/// Operators that treat every rank alike, or hand their operands on, and whose rules do not show it by their form.
const RANK_BLIND: &str = "tf.AccumulateNV2 tf.AddN tf.ApproximateEqual tf.BiasAdd tf.Cast tf.CheckNumerics \
    tf.CheckNumericsV2 tf.ClipByValue tf.DebugIdentity tf.DeepCopy tf.Equal tf.Identity tf.IdentityN tf.If tf.LeakyRelu \
    tf.Log1p tf.NotEqual tf.PartitionedCall tf.PreventGradient tf.SelectV2 tf.Snapshot tf.StatefulPartitionedCall \
    tf.Softplus tf.StatelessIf tf.StopGradient func.call hlo.clamp hlo.compare hlo.convert hlo.log_plus_one \
    hlo.maximum hlo.minimum hlo.select";

impl Lowering<'_> {
    /// Notes a node that may look at a rank which was only assumed. Folding would leave no trace of that in the graph.
    pub(super) fn watch_rank(&self, builder: &Builder, node: &Node, rule: Rule, operands: &[Item]) {
        if !self.assumes_rank.get() {
            return;
        }
        let mut varying = operands.iter().filter_map(|item| match item {
            Item::Value(value) if !builder.is_input_free(*value) => Some(*value),
            _ => None,
        });
        let reads_rank = match rule {
            // A formula that is not elementwise leaves operators in the graph that show it.
            Rule::Unary(_) | Rule::Binary(_) | Rule::Compare(_) | Rule::Formula(_) | Rule::Formula2(_) => false,
            // It becomes a constant where the sizes seem fixed.
            _ if node.op == "tf.ZerosLike" => varying.any(|value| builder.ty(value).fixed_shape().is_some()),
            _ => varying.next().is_some() && !RANK_BLIND.split_whitespace().any(|op| op == node.op),
        };
        self.needs_rank.set(self.needs_rank.get() || reads_rank);
    }
}
