//! How one family of runtimes differs from LiteRT's builtin kernels.

use xconv_ir::{Graph, Node, Op};

use crate::{Feature, Storage};

pub(crate) trait Device: Sync {
    /// The name that `--target` takes.
    fn name(&self) -> &'static str;

    fn has(&self, feature: Feature) -> bool;

    /// What the operator's data may be. `None` is whatever LiteRT takes, and an empty list means no such operator.
    fn storages(&self, _op: &Op) -> Option<&'static [Storage]> {
        None
    }

    /// Why it cannot run a node, if it cannot.
    fn fault(&self, _graph: &Graph, _node: &Node) -> Option<String> {
        None
    }
}
