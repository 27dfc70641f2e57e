//! Which weights several operators read, in one signature or in many. They are stored once only while they stay equal.

use std::collections::HashMap;

use xconv_ir::{Graph, Model, Op, ValueId};

use crate::scope::nodes;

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
}

pub(crate) struct Sharing(HashMap<Identity, Uses>);

impl Sharing {
    pub fn of(model: &Model) -> Self {
        let mut all: HashMap<Identity, Uses> = HashMap::new();
        for (graph, node) in nodes(model) {
            for identity in node.inputs.iter().filter_map(|&id| Identity::of(graph, id)) {
                let uses = all.entry(identity).or_default();
                *(if matches!(node.op, Op::Gather { .. }) { &mut uses.lookups } else { &mut uses.others }) += 1;
            }
        }
        Self(all)
    }

    pub fn is_shared(&self, graph: &Graph, id: ValueId) -> bool {
        let Uses { lookups, others } = self.uses(graph, id);
        lookups + others > 1
    }

    /// Whether a matrix is both an embedding table and a layer's weights.
    pub fn is_tied(&self, graph: &Graph, id: ValueId) -> bool {
        let Uses { lookups, others } = self.uses(graph, id);
        lookups > 0 && others > 0
    }

    /// The elements of all the model's weights and tables.
    pub fn total_elements(&self) -> usize {
        self.0.keys().map(|identity| identity.elements).sum()
    }

    fn uses(&self, graph: &Graph, id: ValueId) -> Uses {
        Identity::of(graph, id).and_then(|identity| self.0.get(&identity)).copied().unwrap_or_default()
    }
}
