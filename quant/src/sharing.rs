//! Which weights several operators read, in one signature or in many. They are stored once only while they stay equal.

use std::collections::HashMap;

use xconv_ir::{Graph, Model, Op, ValueId};

use crate::flow::values_past_the_last_layer;
use crate::scope::graphs;

/// Tells one constant's data from another's, in any graph of a model that is alive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    address: usize,
    rows: usize,
    elements: usize,
}

impl Identity {
    /// That of a constant with two axes or more.
    pub fn of(graph: &Graph, id: ValueId) -> Option<Self> {
        let tensor = graph[id].constant.as_ref().filter(|tensor| tensor.shape().len() > 1)?;
        Some(Self { address: tensor.bytes().as_ptr().addr(), rows: tensor.shape()[0], elements: tensor.len() })
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Uses {
    lookups: usize,
    others: usize,
    /// Whether some reader's result goes on to a later layer.
    has_layer_after: bool,
}

pub(crate) struct Sharing(HashMap<Identity, Uses>);

impl Sharing {
    pub fn of(model: &Model) -> Self {
        let mut all: HashMap<Identity, Uses> = HashMap::new();
        for graph in graphs(model) {
            let is_past_the_last_layer = values_past_the_last_layer(graph);
            for node in &graph.nodes {
                for identity in node.inputs.iter().filter_map(|&id| Identity::of(graph, id)) {
                    let uses = all.entry(identity).or_default();
                    let is_lookup = matches!(node.op, Op::Gather { .. });
                    *(if is_lookup { &mut uses.lookups } else { &mut uses.others }) += 1;
                    uses.has_layer_after |= !is_lookup && node.outputs.iter().any(|id| !is_past_the_last_layer[id.0]);
                }
            }
        }
        Self(all)
    }

    pub fn is_shared(&self, graph: &Graph, id: ValueId) -> bool {
        self.reader_count(graph, id) > 1
    }

    /// In all the model's graphs.
    pub fn reader_count(&self, graph: &Graph, id: ValueId) -> usize {
        let Uses { lookups, others, .. } = self.uses(graph, id);
        lookups + others
    }

    /// Whether a matrix is both an embedding table and a layer's weights.
    pub fn is_tied(&self, graph: &Graph, id: ValueId) -> bool {
        let Uses { lookups, others, .. } = self.uses(graph, id);
        lookups > 0 && others > 0
    }

    /// Whether weights belong to the last layer wherever they are read. A prefill ends at layers that decoding goes past.
    pub fn is_last(&self, graph: &Graph, id: ValueId) -> bool {
        !self.uses(graph, id).has_layer_after
    }

    /// The elements of all the model's weights and tables.
    pub fn total_elements(&self) -> usize {
        self.0.keys().map(|identity| identity.elements).sum()
    }

    fn uses(&self, graph: &Graph, id: ValueId) -> Uses {
        Identity::of(graph, id).and_then(|identity| self.0.get(&identity)).copied().unwrap_or_default()
    }
}
