//! Orders the operators so that their tensors fit a smaller arena.
//!
//! A beam search goes through the sets of nodes that can have run, and keeps those that reached the lowest peak of
//! memory. For a graph with few branches the beam holds every set, and the order is the best there is.

use std::collections::HashSet;

use xconv_ir::{Graph, Model, Node, ValueId};

use super::arena::planner::{Buffer, MOST_BUFFERS, planned_bytes};

const WIDEST_BEAM: usize = 64;
/// The beam narrows as the graph grows, to copy about this many entries in all.
const BUDGET: usize = 1 << 24;

/// The graphs may be quantized.
pub(crate) fn lower_peak(model: &mut Model) {
    model.signatures.iter_mut().for_each(|signature| reorder(&mut signature.graph));
}

fn reorder(graph: &mut Graph) {
    graph.nodes.iter_mut().flat_map(|node| &mut node.regions).for_each(reorder);
    let count = graph.nodes.len();
    if count < 3 || graph.values.len() > MOST_BUFFERS || count * count > BUDGET {
        return;
    }
    let order = Search::new(graph).best_order((BUDGET / (count * count)).min(WIDEST_BEAM));
    // The planner leaves gaps, so a lower peak need not be a smaller arena.
    if arena_bytes(graph, &order) < arena_bytes(graph, &Vec::from_iter(0..count)) {
        let mut nodes: Vec<Option<Node>> = std::mem::take(&mut graph.nodes).into_iter().map(Some).collect();
        graph.nodes = order.into_iter().filter_map(|index| nodes[index].take()).collect();
    }
}

/// Constants stay in flash.
fn bytes_of(graph: &Graph, id: ValueId) -> usize {
    graph[id].ty.byte_size().filter(|_| graph[id].constant.is_none()).unwrap_or(0)
}

fn arena_bytes(graph: &Graph, order: &[usize]) -> usize {
    let of_node = |&index: &usize| [&graph.nodes[index].inputs[..], &graph.nodes[index].outputs].concat();
    let steps = [graph.inputs.clone()].into_iter().chain(order.iter().map(of_node)).chain([graph.outputs.clone()]);
    // The buffers come in the order in which the file numbers its tensors, since that decides between equal ones.
    let mut places = vec![None; graph.values.len()];
    let mut buffers: Vec<Buffer> = Vec::new();
    for &id in graph.inputs.iter().chain(&graph.outputs) {
        places[id.0] = Some(buffers.len());
        buffers.push(Buffer { bytes: bytes_of(graph, id), first: usize::MAX, last: 0, offset: None });
    }
    for (step, id) in steps.enumerate().flat_map(|(step, ids)| ids.into_iter().map(move |id| (step, id))) {
        let place = *places[id.0].get_or_insert(buffers.len());
        if place == buffers.len() {
            buffers.push(Buffer { bytes: bytes_of(graph, id), first: step, last: step, offset: None });
        }
        buffers[place].first = buffers[place].first.min(step);
        buffers[place].last = step;
    }
    buffers.retain(|buffer| buffer.bytes > 0 && buffer.first <= buffer.last);
    planned_bytes(&buffers)
}

struct Search<'a> {
    graph: &'a Graph,
    /// For each node, those that must run before it, and those that it must run before.
    earlier: Vec<Vec<usize>>,
    later: Vec<Vec<usize>>,
    /// For each value, the nodes that read it.
    readers: Vec<Vec<usize>>,
    is_output: Vec<bool>,
}

/// The start of an order.
#[derive(Clone)]
struct Prefix {
    order: Vec<usize>,
    has_run: Vec<bool>,
    ready: Vec<usize>,
    live_bytes: usize,
    peak: usize,
}

/// A prefix with one more node. The fields compare in the order of their weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Extension {
    peak: usize,
    live_bytes: usize,
    prefix: usize,
    node: usize,
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph) -> Self {
        let producers = graph.producers();
        let mut search = Self {
            graph,
            earlier: Vec::new(),
            later: vec![Vec::new(); graph.nodes.len()],
            readers: vec![Vec::new(); graph.values.len()],
            is_output: vec![false; graph.values.len()],
        };
        graph.outputs.iter().for_each(|id| search.is_output[id.0] = true);
        let mut last_impure = None;
        for (index, node) in graph.nodes.iter().enumerate() {
            let mut earlier: Vec<usize> = node.inputs.iter().filter_map(|id| producers[id.0]).collect();
            // Whatever may read or write a variable keeps its order.
            if !node.op.traits().is_pure {
                earlier.extend(last_impure.replace(index));
            }
            earlier.sort_unstable();
            earlier.dedup();
            earlier.iter().for_each(|&other| search.later[other].push(index));
            search.earlier.push(earlier);
            distinct(&node.inputs).for_each(|id| search.readers[id.0].push(index));
        }
        search
    }

    fn total(&self, ids: impl Iterator<Item = ValueId>) -> usize {
        ids.map(|id| bytes_of(self.graph, id)).sum()
    }

    fn best_order(&self, width: usize) -> Vec<usize> {
        let Graph { nodes, inputs, .. } = self.graph;
        let alone = |node: &Node| self.total(distinct(&node.inputs).chain(node.outputs.iter().copied()));
        let mut beam = vec![Prefix {
            order: Vec::new(),
            has_run: vec![false; nodes.len()],
            ready: (0..nodes.len()).filter(|&index| self.earlier[index].is_empty()).collect(),
            live_bytes: self.total(distinct(inputs)),
            // No order gets under this, so a peak below it is no reason to prefer a prefix.
            peak: nodes.iter().map(alone).max().unwrap_or(0),
        }];
        for _ in nodes {
            let of_prefix = |(index, prefix): (usize, &Prefix)| {
                prefix.ready.iter().map(|&node| self.extension(index, prefix, node)).collect::<Vec<_>>()
            };
            let mut extensions: Vec<Extension> = beam.iter().enumerate().flat_map(of_prefix).collect();
            extensions.sort_unstable();
            // The ready nodes tell which have run.
            let mut seen = HashSet::new();
            let extended = extensions.iter().map(|extension| self.extended(&beam[extension.prefix], extension));
            beam = extended.filter(|prefix| seen.insert(prefix.ready.clone())).take(width).collect();
        }
        beam.swap_remove(0).order
    }

    fn extension(&self, index: usize, prefix: &Prefix, node: usize) -> Extension {
        let Node { inputs, outputs, .. } = &self.graph.nodes[node];
        let during = prefix.live_bytes + self.total(outputs.iter().copied());
        let is_done = |id: &ValueId| {
            !self.is_output[id.0] && self.readers[id.0].iter().all(|&reader| reader == node || prefix.has_run[reader])
        };
        let freed = self.total(distinct(inputs).chain(outputs.iter().copied()).filter(is_done));
        Extension { peak: prefix.peak.max(during), live_bytes: during - freed, prefix: index, node }
    }

    fn extended(&self, prefix: &Prefix, &Extension { peak, live_bytes, node, .. }: &Extension) -> Prefix {
        let Prefix { mut order, mut has_run, mut ready, .. } = prefix.clone();
        order.push(node);
        has_run[node] = true;
        ready.retain(|&other| other != node);
        ready.extend(self.later[node].iter().filter(|&&next| self.earlier[next].iter().all(|&own| has_run[own])));
        ready.sort_unstable();
        Prefix { order, has_run, ready, live_bytes, peak }
    }
}

fn distinct(ids: &[ValueId]) -> impl Iterator<Item = ValueId> + '_ {
    ids.iter().enumerate().filter(|&(position, id)| !ids[..position].contains(id)).map(|(_, &id)| id)
}

#[cfg(test)]
mod tests {
    use xconv_ir::op::{Binary, Unary};
    use xconv_ir::{DType, Location, Op, Type};

    use super::*;

    fn add(graph: &mut Graph, op: impl Into<Op>, inputs: &[ValueId], size: usize) -> ValueId {
        graph.add_node(op.into(), inputs, vec![Type::fixed(DType::I8, &[size])], Location::default())[0]
    }

    #[test]
    fn each_branch_shrinks_before_the_next_grows() {
        let mut graph = Graph::default();
        let x = graph.add_input(Type::fixed(DType::I8, &[16]));
        let wide = [(); 4].map(|()| add(&mut graph, Unary::Abs, &[x], 1024));
        let narrow = wide.map(|value| add(&mut graph, Unary::Neg, &[value], 16));
        let sum = narrow.into_iter().reduce(|sum, term| add(&mut graph, Binary::Add, &[sum, term], 16));
        graph.outputs.extend(sum);
        let unchanged = Vec::from_iter(0..graph.nodes.len());
        assert!(arena_bytes(&graph, &unchanged) > 4096);
        reorder(&mut graph);
        assert!(arena_bytes(&graph, &unchanged) < 1200);
        let producers = graph.producers();
        for (index, node) in graph.nodes.iter().enumerate() {
            assert!(node.inputs.iter().all(|id| producers[id.0].is_none_or(|producer| producer < index)));
        }
    }

    #[test]
    fn a_variable_is_read_before_it_is_assigned() {
        let mut graph = Graph::default();
        let x = graph.add_input(Type::fixed(DType::I8, &[16]));
        let ty = Type::fixed(DType::I8, &[1024]);
        let old = add(&mut graph, Op::ReadVariable { name: "state".into(), ty }, &[], 1024);
        let new = add(&mut graph, Unary::Abs, &[x], 1024);
        graph.add_node(Op::AssignVariable { name: "state".into() }, &[new], Vec::new(), Location::default());
        graph.outputs.push(old);
        reorder(&mut graph);
        let place = |name: &str| graph.nodes.iter().position(|node| node.op.name() == name);
        assert!(place("READ_VARIABLE").is_some() && place("READ_VARIABLE") < place("ASSIGN_VARIABLE"));
    }
}
