//! Repeats a quantized loop's body for each trip. Its counters become constants, and a list that the trips fill becomes
//! a concatenation.
//!
//! The `Builder` drops quantization, so this works on the graph itself.

use std::collections::HashMap;

use xconv_capabilities::MOST_JOINED;
use xconv_ir::{Dim, Graph, Location, Model, Node, Op, Type, Value, ValueId};

use super::body::{Body, Rows};
use super::trips::{Known, trips};

/// A longer loop stays one, and the warning of what the NPU leaves names it.
const MOST_NODES: usize = 30_000;

pub(crate) fn unroll(model: &mut Model) {
    for signature in &mut model.signatures {
        let graph = &mut signature.graph;
        let mut results: HashMap<ValueId, ValueId> = HashMap::new();
        for mut node in std::mem::take(&mut graph.nodes) {
            node.inputs.iter_mut().for_each(|id| *id = results.get(id).copied().unwrap_or(*id));
            match unrolled(graph, &node) {
                Some(last) => results.extend(node.outputs.iter().copied().zip(last)),
                None => graph.nodes.push(node),
            }
        }
        graph.outputs.iter_mut().for_each(|id| *id = results.get(id).copied().unwrap_or(*id));
        graph.prune();
    }
}

/// Adds the nodes of all trips, and returns the loop's results.
fn unrolled(graph: &mut Graph, node: &Node) -> Option<Vec<ValueId>> {
    let region = node.regions.get(1).filter(|_| node.op == Op::While)?;
    let arguments = node.inputs.iter().map(|&id| graph[id].constant.clone()).collect();
    let body = Body::new(region, trips(node, arguments, MOST_NODES / region.node_count().max(1))?);
    let uses = region.use_counts();
    let is_only_filled = |slot: usize| uses[region.inputs[slot].0] == 1 && uses[region.outputs[slot].0] == 1;
    let list =
        |slot| body.written_rows(slot).filter(|_| is_only_filled(slot)).map(|(rows, row)| (rows, row, Vec::new()));
    let mut lists: Vec<(Rows, ValueId, Vec<ValueId>)> = (0..node.inputs.len()).filter_map(list).collect();

    let mut copier = Copier { graph, region, copies: HashMap::new() };
    let mut carried = node.inputs.clone();
    for trip in &body.trips {
        copier.trip(trip, &carried);
        carried = region.outputs.iter().map(|&id| copier.value(id)).collect();
        lists.iter_mut().for_each(|(_, row, written)| written.push(copier.value(*row)));
    }
    for (Rows { slot, axis, is_reversed }, _, mut written) in lists {
        if is_reversed {
            written.reverse();
        }
        carried[slot] = joined(graph, &written, axis, &node.location);
    }
    Some(carried)
}

struct Copier<'a> {
    graph: &'a mut Graph,
    region: &'a Graph,
    /// The body's values in the present trip. A constant has one copy for all trips.
    copies: HashMap<ValueId, ValueId>,
}

impl Copier<'_> {
    fn value(&mut self, id: ValueId) -> ValueId {
        *self.copies.entry(id).or_insert_with(|| add(self.graph, self.region[id].clone()))
    }

    fn trip(&mut self, known: &Known, carried: &[ValueId]) {
        let region = self.region;
        self.copies.extend(region.inputs.iter().copied().zip(carried.iter().copied()));
        for node in &region.nodes {
            let inputs: Vec<ValueId> = node.inputs.iter().map(|&id| self.value(id)).collect();
            let result = |&id: &ValueId| Value { ty: region[id].ty.clone(), constant: known.get(region, id).cloned() };
            let outputs: Vec<ValueId> = node.outputs.iter().map(|id| add(self.graph, result(id))).collect();
            self.copies.extend(node.outputs.iter().copied().zip(outputs.iter().copied()));
            if outputs.iter().any(|&id| self.graph[id].constant.is_none()) {
                self.graph.nodes.push(Node { inputs, outputs, ..node.clone() });
            }
        }
    }
}

fn add(graph: &mut Graph, value: Value) -> ValueId {
    graph.values.push(value);
    ValueId(graph.values.len() - 1)
}

/// The parts have one quantization. TFLite Micro joins only a few at a time.
fn joined(graph: &mut Graph, parts: &[ValueId], axis: usize, location: &Location) -> ValueId {
    if let [only] = parts {
        return *only;
    }
    if parts.len() > MOST_JOINED {
        let groups: Vec<ValueId> =
            parts.chunks(MOST_JOINED).map(|group| joined(graph, group, axis, location)).collect();
        return joined(graph, &groups, axis, location);
    }
    let mut ty: Type = graph[parts[0]].ty.clone();
    ty.shape[axis] = Dim::Fixed(parts.iter().filter_map(|&id| graph[id].ty.shape[axis].fixed()).sum());
    graph.add_node(Op::Concat { axis }, parts, vec![ty], location.clone())[0]
}
