//! What the check must know of TensorFlow's operators.

use std::collections::HashSet;
use std::sync::LazyLock;

/// The names in TensorFlow 2.21's `tf.raw_ops`, and the `Xla*` operators of its registry.
const REGISTERED: &str = include_str!("tensorflow_operators.txt");

/// Only MLIR's `tf` dialect has these.
const DIALECT_ONLY: &str = "CaseRegion IfRegion LegacyCall WhileRegion Yield";

/// Tells an operator that TensorFlow has, and xconv perhaps lacks, from an invented one.
pub(super) fn has_operator(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> =
        LazyLock::new(|| REGISTERED.split_whitespace().chain(DIALECT_ONLY.split_whitespace()).collect());
    NAMES.contains(name)
}
