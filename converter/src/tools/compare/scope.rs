//! The graphs of a signature, its own and those of its loops and branches, and the values that each run gives them.

use std::collections::HashMap;

use xconv_ir::{Graph, Node, Result, Tensor, ValueId};
use xconv_runtime::Observation;

use super::side::Side;

/// A loop's body is compared in its first few iterations of each sample.
const MOST_ITERATIONS: usize = 16;

/// Every value of a graph in one run of it, as it is stored.
pub(super) type Values = Vec<Option<Tensor>>;

#[derive(Clone)]
pub(super) struct Scope<'a> {
    side: &'a Side,
    pub graph: &'a Graph,
    /// As an [`Observation`] has it.
    path: Vec<(usize, usize)>,
}

impl<'a> Scope<'a> {
    pub fn of(side: &'a Side) -> Self {
        Self { side, graph: &side.signature().graph, path: Vec::new() }
    }

    /// The signature's names for its inputs and outputs. A region has none.
    pub fn ports(&self) -> impl Iterator<Item = (&'a String, &'a ValueId)> {
        let own = self.side.signature();
        let ports =
            own.input_names.iter().zip(&own.graph.inputs).chain(own.output_names.iter().zip(&own.graph.outputs));
        ports.filter(|_| self.path.is_empty())
    }

    fn region(&self, node: usize, region: usize) -> Self {
        let graph = &self.graph.nodes[node].regions[region];
        Self { side: self.side, graph, path: [&self.path[..], &[(node, region)]].concat() }
    }

    fn control_nodes(&self) -> Vec<(usize, &'a Node)> {
        self.graph.nodes.iter().enumerate().filter(|(_, node)| !node.regions.is_empty()).collect()
    }

    /// The runs of this graph within one run of the signature.
    pub fn record(&self, inputs: &[Tensor]) -> Result<Vec<Values>> {
        let graph = self.graph;
        let mut blank: Values = graph.values.iter().map(|value| value.constant.clone()).collect();
        if self.path.is_empty() {
            graph.inputs.iter().zip(inputs).for_each(|(id, input)| blank[id.0] = Some(input.clone()));
        }
        let mut runs = Vec::new();
        let mut started = 0;
        let mut last_node = usize::MAX;
        let mut keep = |seen: &Observation<'_>| {
            if seen.path != self.path {
                return;
            }
            started += usize::from(seen.node <= last_node);
            last_node = seen.node;
            if started > MOST_ITERATIONS {
                return;
            }
            runs.resize_with(started, || blank.clone());
            let node = &graph.nodes[seen.node];
            for (id, view) in node.inputs.iter().zip(seen.inputs).chain(node.outputs.iter().zip(seen.outputs)) {
                let value = &mut runs[started - 1][id.0];
                *value = value.take().or_else(|| view.to_tensor().ok());
            }
        };
        self.side.program.session()?.observe(self.side.index, inputs, &mut keep)?;
        Ok(runs)
    }
}

/// For each loop and branch of the second graph, by its index, its regions beside those of the first graph.
///
/// They pair in order, and only if both graphs have the same ones: a conversion may have unrolled some.
pub(super) fn paired_regions<'a>([first, second]: &[Scope<'a>; 2]) -> HashMap<usize, Vec<[Scope<'a>; 2]>> {
    let [ours, theirs] = [first, second].map(Scope::control_nodes);
    let is_alike = ours.iter().map(|(_, node)| &node.op).eq(theirs.iter().map(|(_, node)| &node.op));
    let paired = ours.iter().zip(&theirs).filter(|_| is_alike).map(|(&(own, node), &(other, _))| {
        let regions = (0..node.regions.len()).map(|region| [first.region(own, region), second.region(other, region)]);
        (other, regions.collect())
    });
    paired.collect()
}
