//! What is known of one graph before anything is decided.

use std::collections::HashMap;

use xconv_ir::{Graph, Node, ValueId};

use crate::Settings;
use crate::calibrate::Statistics;
use crate::family::Families;
use crate::format::Range;
use crate::prepare::TrainedWeights;

pub(crate) struct Facts<'a> {
    pub graph: &'a Graph,
    pub settings: &'a Settings<'a>,
    pub families: &'a Families<'a>,
    /// For each value, or empty without calibration.
    pub statistics: &'a [Statistics],
    pub trained: &'a TrainedWeights,
    /// The ranges that the user gave to inputs.
    pub given: HashMap<ValueId, Range>,
    /// For each value, the nodes that read it.
    pub readers: Vec<Vec<usize>>,
    pub producers: Vec<Option<usize>>,
}

impl<'a> Facts<'a> {
    pub fn statistics(&self, id: ValueId) -> Option<&'a Statistics> {
        self.statistics.get(id.0).filter(|statistics| statistics.samples > 0)
    }

    pub fn readers(&self, id: ValueId) -> impl Iterator<Item = &'a Node> + Clone {
        self.readers[id.0].iter().map(|&index| &self.graph.nodes[index])
    }

    pub fn is_constant(&self, id: ValueId) -> bool {
        self.graph[id].constant.is_some()
    }

    pub fn is_output(&self, id: ValueId) -> bool {
        self.graph.outputs.contains(&id)
    }

    /// Whether every activation is to be quantized, rather than only those that training chose.
    pub fn quantizes_all(&self) -> bool {
        self.settings.mode.is_some_and(crate::Mode::is_integer)
    }
}

pub(crate) fn readers(graph: &Graph) -> Vec<Vec<usize>> {
    let mut readers = vec![Vec::new(); graph.values.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        node.inputs.iter().for_each(|id| readers[id.0].push(index));
    }
    readers
}
