//! Follows a loop through its trips with the constants alone, which tells how many there are and what its counters hold.

use std::collections::HashMap;

use xconv_ir::shape::Operand;
use xconv_ir::{Graph, Node, Tensor, Type, ValueId};
use xconv_runtime::reference::evaluate;

/// The values of a region that are the same in every run, but for its own constants.
#[derive(Default)]
pub(super) struct Known(HashMap<ValueId, Tensor>);

impl Known {
    fn of(region: &Graph, arguments: &[Option<Tensor>]) -> Self {
        let given = region.inputs.iter().zip(arguments).filter_map(|(&id, tensor)| Some((id, tensor.clone()?)));
        let mut known = Self(given.collect());
        for node in region.nodes.iter().filter(|node| node.op.traits().is_pure) {
            let results = known.results(region, node).unwrap_or_default();
            known.0.extend(node.outputs.iter().copied().zip(results));
        }
        known
    }

    fn results(&self, region: &Graph, node: &Node) -> Option<Vec<Tensor>> {
        let operand =
            |&id: &ValueId| Some(Operand { ty: &region[id].ty, constant: Some(self.get(region, id)?), partial: None });
        let operands = node.inputs.iter().map(operand).collect::<Option<Vec<_>>>()?;
        let types: Vec<Type> = node.outputs.iter().map(|&id| region[id].ty.clone()).collect();
        evaluate(&node.op, &operands, &types).ok()
    }

    pub fn get<'a>(&'a self, region: &'a Graph, id: ValueId) -> Option<&'a Tensor> {
        region[id].constant.as_ref().or_else(|| self.0.get(&id))
    }
}

/// What is known of the body in each trip. `None` if their number is not known, or is over `most`.
pub(super) fn trips(node: &Node, mut arguments: Vec<Option<Tensor>>, most: usize) -> Option<Vec<Known>> {
    let [condition, body] = &node.regions[..] else { return None };
    let is_fixed = |region: &Graph| region.values.iter().all(|value| value.ty.fixed_shape().is_some());
    if node.has_effect() || !is_fixed(condition) || !is_fixed(body) {
        return None;
    }
    let mut trips = Vec::new();
    while Known::of(condition, &arguments).get(condition, condition.outputs[0])?.to_i64s() != [0] {
        if trips.len() == most {
            return None;
        }
        let known = Known::of(body, &arguments);
        arguments = body.outputs.iter().map(|&id| known.get(body, id).cloned()).collect();
        trips.push(known);
    }
    Some(trips)
}
