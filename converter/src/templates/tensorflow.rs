//! What the check must know of TensorFlow's operators.

use std::collections::HashSet;
use std::sync::LazyLock;

use crate::read::source::{Attribute, Region};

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

/// MLIR leaves a result's type to the signature. The lowering reads it from an attribute, as a GraphDef states it.
pub(super) fn state_result_types(region: &mut Region) {
    for node in &mut region.nodes {
        node.regions.iter_mut().for_each(state_result_types);
        let last_type = node.results.last().and_then(|result| result.ty.as_ref());
        if let Some((name, ty)) = result_type_attribute(&node.op).zip(last_type) {
            node.attributes.insert(name.to_owned(), Attribute::Element(ty.element.clone()));
        }
    }
}

fn result_type_attribute(op: &str) -> Option<&'static str> {
    Some(match op.strip_prefix("tf.")? {
        "Cast" => "DstT",
        "Bitcast" => "type",
        "Shape" | "ShapeN" | "Size" => "out_type",
        "ArgMax" | "ArgMin" => "output_type",
        "TopKV2" => "index_type",
        "Unique" => "out_idx",
        // Where an operator has no such attribute, the lowering passes over it.
        _ => "Tout",
    })
}
