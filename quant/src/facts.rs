//! What is known of one graph before anything is decided.

use std::collections::HashMap;
use std::sync::OnceLock;

use xconv_ir::{Graph, Node, ValueId};

use crate::calibrate::Statistics;
use crate::family::Families;
use crate::format::Range;
use crate::precision::delicate::{self, Delicacy};
use crate::prepare::TrainedWeights;
use crate::recipe::Scheme;
use crate::sharing::Sharing;
use crate::{Recipe, Settings, blocks};

pub(crate) struct Facts<'a> {
    pub graph: &'a Graph,
    pub settings: &'a Settings<'a>,
    /// The recipe of this attempt, which a search may have edited.
    pub recipe: &'a Recipe,
    pub families: &'a Families<'a>,
    /// For each value, or empty without calibration.
    pub statistics: &'a [Statistics],
    pub trained: &'a TrainedWeights,
    pub sharing: &'a Sharing,
    pub rounded: &'a blocks::Rounded,
    /// The ranges that the user gave to inputs.
    pub given: HashMap<ValueId, Range>,
    /// Whether the graph is the body or a branch of a node, whose inputs and outputs stay in float.
    pub is_region: bool,
    /// Whether it is the body of a loop whose values may stay integers from trip to trip after all.
    pub carries_integers: bool,
    /// For each value, the nodes that read it.
    pub readers: Vec<Vec<usize>>,
    pub producers: Vec<Option<usize>>,
    /// For each value, once it is asked for.
    pub delicacies: OnceLock<Vec<Option<Delicacy>>>,
}

impl<'a> Facts<'a> {
    pub fn statistics(&self, id: ValueId) -> Option<&'a Statistics> {
        self.statistics.get(id.0).filter(|statistics| statistics.samples > 0)
    }

    /// The extremes that calibration saw.
    pub fn observed(&self, id: ValueId) -> Option<Range> {
        self.statistics(id)?.range()
    }

    pub fn readers(&self, id: ValueId) -> impl Iterator<Item = &'a Node> + Clone {
        self.readers[id.0].iter().map(|&index| &self.graph.nodes[index])
    }

    pub fn producer(&self, id: ValueId) -> Option<&'a Node> {
        self.producers[id.0].map(|index| &self.graph.nodes[index])
    }

    pub fn is_constant(&self, id: ValueId) -> bool {
        self.graph[id].constant.is_some()
    }

    pub fn is_output(&self, id: ValueId) -> bool {
        self.graph.outputs.contains(&id)
    }

    /// Why the node must compute in float, whatever its scheme is.
    pub fn delicacy(&self, node: &Node) -> Option<Delicacy> {
        let delicacies = self.delicacies.get_or_init(|| delicate::find(self));
        node.outputs.iter().find_map(|id| delicacies[id.0])
    }

    pub fn scheme(&self, node: &Node) -> Scheme {
        self.recipe.scheme(&node.location)
    }
}

pub(crate) fn readers(graph: &Graph) -> Vec<Vec<usize>> {
    let mut readers = vec![Vec::new(); graph.values.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        node.inputs.iter().for_each(|id| readers[id.0].push(index));
    }
    readers
}
