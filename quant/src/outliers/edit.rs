//! Divides the channels of activations by their factors, and lets the weights make up for it.

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;

use rayon::prelude::*;
use xconv_ir::op::Binary;
use xconv_ir::{Graph, Model, Node, Tensor, ValueId};

use crate::calibrate::{Calibrated, Statistics};
use crate::facts::readers;
use crate::format::Range;
use crate::scope::Scopes;
use crate::sharing::Identity;
use crate::weights::WEIGHTS;

/// Every balanced channel fills the range, so each will pass it on other data unless the range is this much wider.
const HEADROOM: f32 = 1.25;

/// A node, by its scope's place and its index there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Layer {
    pub scope: usize,
    pub index: usize,
}

/// Divides each channel of some activations by its factor.
pub(crate) enum Edit {
    /// Before the layers read them.
    Inputs { layers: Vec<Layer>, factors: Vec<f32> },
    /// While the layers write them. Their readers need nothing past `needed`.
    Outputs { layers: Vec<Layer>, needed: Range, factors: Vec<f32> },
}

impl Edit {
    fn layers(&self) -> &[Layer] {
        let (Self::Inputs { layers, .. } | Self::Outputs { layers, .. }) = self;
        layers
    }

    /// Changes the row of weights of one output channel.
    fn scale_row(&self, channel: usize, row: &mut [f32]) {
        match self {
            Self::Inputs { factors, .. } => zip(row, factors).for_each(|(x, by)| *x *= by),
            Self::Outputs { factors, .. } => row.iter_mut().for_each(|x| *x *= factors[channel].recip()),
        }
    }
}

/// The statistics follow the edits.
pub(crate) fn apply(model: &mut Model, scopes: &Scopes, calibrated: &mut Calibrated, edits: &[Edit]) {
    edits.iter().for_each(|edit| scale_weights(model, scopes, edit));
    // From the end, since new nodes move the regions after them.
    for (place, scope) in scopes.list.iter().enumerate().rev() {
        let statistics = [&mut calibrated.statistics[place], &mut calibrated.trial_statistics[place]];
        let graph = scope.graph_mut(model);
        let mut editor =
            Editor { readers: readers(graph), producers: graph.producers(), graph, statistics, added: HashMap::new() };
        for edit in edits {
            let own = edit.layers().iter().filter(|layer| layer.scope == place);
            editor.edit(edit, own.map(|layer| layer.index));
        }
        editor.finish();
    }
}

/// A matrix that several layers share is scaled once, and stays shared.
fn scale_weights(model: &mut Model, scopes: &Scopes, edit: &Edit) {
    let mut holders: HashMap<Option<Identity>, Vec<(usize, ValueId)>> = HashMap::new();
    for &Layer { scope, index } in edit.layers() {
        let graph = scopes.list[scope].graph(model);
        let weights = graph.nodes[index].inputs[WEIGHTS];
        holders.entry(Identity::of(graph, weights)).or_default().push((scope, weights));
    }
    for holders in holders.into_values() {
        let (scope, weights) = holders[0];
        let tensor = scaled(scopes.list[scope].graph(model), weights, |channel, row| edit.scale_row(channel, row));
        holders.into_iter().for_each(|(scope, id)| scopes.list[scope].graph_mut(model)[id].constant = tensor.clone());
    }
}

/// A float constant with each row changed.
fn scaled(graph: &Graph, id: ValueId, change: impl Fn(usize, &mut [f32]) + Sync) -> Option<Tensor> {
    let tensor = graph[id].constant.as_ref()?;
    let mut values = tensor.values::<f32>().ok()?.to_vec();
    tensor.bytes().release();
    values.par_chunks_mut(*tensor.shape().last()?).enumerate().for_each(|(index, row)| change(index, row));
    Some(Tensor::new(tensor.shape(), values))
}

/// The products that go around a layer.
#[derive(Default)]
struct Neighbours {
    before: Option<Node>,
    after: Option<Node>,
}

struct Editor<'a> {
    graph: &'a mut Graph,
    statistics: [&'a mut Vec<Statistics>; 2],
    /// These two are of the graph as it was.
    readers: Vec<Vec<usize>>,
    producers: Vec<Option<usize>>,
    /// By the layer's index.
    added: HashMap<usize, Neighbours>,
}

impl Editor<'_> {
    /// `layers` are the indices of those of the edit that this graph has. Their weights have been scaled.
    fn edit(&mut self, edit: &Edit, layers: impl Iterator<Item = usize>) {
        match edit {
            Edit::Inputs { factors, .. } => {
                let mut by_input: BTreeMap<ValueId, Vec<usize>> = BTreeMap::new();
                layers.for_each(|layer| by_input.entry(self.graph.nodes[layer].inputs[0]).or_default().push(layer));
                by_input.into_iter().for_each(|(value, layers)| self.divide_input(value, &layers, factors));
            }
            Edit::Outputs { needed, factors, .. } => {
                layers.for_each(|layer| self.divide_output(layer, *needed, factors))
            }
        }
    }

    fn finish(self) {
        let Self { graph, statistics, mut added, .. } = self;
        let nodes = std::mem::take(&mut graph.nodes).into_iter().enumerate();
        let with_added = |(index, node): (usize, Node)| {
            let Neighbours { before, after } = added.remove(&index).unwrap_or_default();
            before.into_iter().chain([node]).chain(after)
        };
        graph.nodes = nodes.flat_map(with_added).collect();
        statistics.into_iter().for_each(|own| own.resize(graph.values.len(), Statistics::default()));
    }

    fn divide_input(&mut self, value: ValueId, layers: &[usize], factors: &[f32]) {
        let inverses: Vec<f32> = factors.iter().map(|factor| factor.recip()).collect();
        let has_no_other_reader = self.readers[value.0].len() == layers.len();
        let balanced = if has_no_other_reader && self.fold_into_norm(value, &inverses) {
            value
        } else {
            let balanced = self.copy_of(value);
            self.added.entry(layers[0]).or_default().before = Some(self.product(layers[0], value, &inverses, balanced));
            balanced
        };
        self.each_statistics(balanced, |statistics| statistics.scale(&inverses));
        layers.iter().for_each(|&layer| self.graph.nodes[layer].inputs[0] = balanced);
    }

    fn divide_output(&mut self, layer: usize, needed: Range, factors: &[f32]) {
        let inverses: Vec<f32> = factors.iter().map(|factor| factor.recip()).collect();
        let node = self.graph.nodes[layer].clone();
        if let Some(bias) = node.bias() {
            self.graph.nodes[layer].inputs[WEIGHTS + 1] = self.times_channels(bias, &inverses);
        }
        let balanced = self.copy_of(node.outputs[0]);
        self.each_statistics(balanced, |statistics| {
            statistics.clamp(needed);
            statistics.scale(&inverses);
            statistics.add_headroom(HEADROOM);
        });
        self.graph.nodes[layer].outputs[0] = balanced;
        self.added.entry(layer).or_default().after = Some(self.product(layer, balanced, factors, node.outputs[0]));
    }

    /// Multiplies the gain and the offset that a value comes from, if it comes from nothing else.
    fn fold_into_norm(&mut self, value: ValueId, factors: &[f32]) -> bool {
        let offset = self.step_by_channel(value, Binary::Add, factors.len());
        let scaled = offset.map_or(value, |(index, position)| self.graph.nodes[index].inputs[1 - position]);
        let is_own = offset.is_none() || self.readers[scaled.0].len() == 1;
        let Some(gain) = self.step_by_channel(scaled, Binary::Mul, factors.len()).filter(|_| is_own) else {
            return false;
        };
        for (index, position) in offset.into_iter().chain([gain]) {
            self.graph.nodes[index].inputs[position] =
                self.times_channels(self.graph.nodes[index].inputs[position], factors);
        }
        if offset.is_some() {
            self.each_statistics(scaled, |statistics| statistics.scale(factors));
        }
        true
    }

    /// The node that computes a value with a constant vector, and the vector's place among its operands.
    fn step_by_channel(&self, value: ValueId, kind: Binary, channels: usize) -> Option<(usize, usize)> {
        let index = self.producers[value.0].filter(|_| !self.graph.outputs.contains(&value))?;
        let node = Some(&self.graph.nodes[index]).filter(|node| node.op == kind.into())?;
        let is_vector = |&id: &ValueId| {
            let tensor = self.graph[id].constant.as_ref();
            tensor.is_some_and(|tensor| tensor.len() == channels && tensor.shape().last() == Some(&channels))
        };
        Some((index, node.inputs.iter().position(is_vector)?))
    }

    /// A new value with the type and the statistics of `like`.
    fn copy_of(&mut self, like: ValueId) -> ValueId {
        let id = self.graph.add_value(self.graph[like].ty.clone());
        for statistics in &mut self.statistics {
            statistics.resize(id.0, Statistics::default());
            statistics.push(statistics[like.0].clone());
        }
        id
    }

    fn each_statistics(&mut self, id: ValueId, change: impl Fn(&mut Statistics)) {
        self.statistics.iter_mut().for_each(|statistics| change(&mut statistics[id.0]));
    }

    /// `result = x * factors`, under the name of the layer of that index.
    fn product(&mut self, layer: usize, x: ValueId, factors: &[f32], result: ValueId) -> Node {
        let inputs = vec![x, self.graph.add_constant(Tensor::vector(factors.to_vec()))];
        let location = self.graph.nodes[layer].location.clone();
        Node { op: Binary::Mul.into(), inputs, outputs: vec![result], regions: Vec::new(), location }
    }

    /// A new constant, since small ones are shared.
    fn times_channels(&mut self, vector: ValueId, factors: &[f32]) -> ValueId {
        let product = scaled(self.graph, vector, |_, row| zip(row, factors).for_each(|(x, by)| *x *= by));
        product.map_or(vector, |tensor| self.graph.add_constant(tensor))
    }
}
