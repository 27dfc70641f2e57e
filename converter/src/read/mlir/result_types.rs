//! The attributes that the `tf` dialect derives from the types of results.

use crate::read::source::{Attribute, Module, Region};

/// MLIR leaves a result's type to the signature. The lowering reads it from an attribute, as a GraphDef states it.
pub(crate) fn state_result_types(module: &mut Module) {
    module.functions.values_mut().for_each(state_in_region);
    module.entries.iter_mut().for_each(|entry| state_in_region(&mut entry.body));
}

fn state_in_region(region: &mut Region) {
    for node in &mut region.nodes {
        node.regions.iter_mut().for_each(state_in_region);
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
