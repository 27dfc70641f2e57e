//! How much of the noise in each value reaches the outputs, from one pass backward through the graph.
//!
//! The noise of different elements is taken to be independent. An operator then multiplies its power by the square of
//! its slope, whose mean follows from the weights and from what calibration saw. That is good enough to compare
//! neighbours. Over many layers it drifts, since a trained network damps noise in ways that independence cannot show.

use std::iter::zip;

use rayon::prelude::*;
use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::{Node, Op, ValueId};

use crate::calibrate::Statistics;
use crate::facts::Facts;
use crate::scaling::{constant, real_inputs, real_outputs};
use crate::weights::Filter;

/// The rows of weights in one parallel task. Their sums are added in order, whatever the number of threads.
const ROWS_AT_ONCE: usize = 256;

pub(super) struct Gains<'a> {
    facts: &'a Facts<'a>,
    /// For each value and channel, the outputs' ratio of noise to signal that noise of power 1 in it causes.
    by_channel: Vec<Vec<f64>>,
}

impl<'a> Gains<'a> {
    pub fn of(facts: &'a Facts<'a>) -> Self {
        let graph = facts.graph;
        let channels = |index| facts.statistics(ValueId(index)).map_or(0, |own| own.channels.len());
        let mut gains = Self { facts, by_channel: (0..graph.values.len()).map(|id| vec![0.0; channels(id)]).collect() };
        graph.outputs.iter().for_each(|&id| gains.add(id, &gains.as_output(id)));
        for node in graph.nodes.iter().rev() {
            for id in real_inputs(graph, node).filter(|&id| facts.statistics(id).is_some()) {
                gains.add(id, &gains.through(node, id));
            }
        }
        gains
    }

    /// For noise in all of a value's channels.
    pub fn total(&self, id: ValueId) -> f64 {
        self.by_channel[id.0].iter().sum()
    }

    /// A value's gains as those of this many channels: its own, or else an even share of their total.
    pub fn spread(&self, id: ValueId, channels: usize) -> Vec<f64> {
        match &self.by_channel[id.0] {
            own if own.len() == channels => own.clone(),
            _ => vec![self.total(id) / channels as f64; channels],
        }
    }

    /// The gains of an operand that come by way of one node.
    pub fn through(&self, node: &Node, x: ValueId) -> Vec<f64> {
        let channels = self.by_channel[x.0].len();
        let Some(result) = real_outputs(self.facts.graph, node).next() else {
            // It becomes an index, a truth value or a variable.
            return if matches!(node.op, Op::Shape { .. }) { Vec::new() } else { self.as_output(x) };
        };
        if let Some(filter) = Filter::of(self.facts.graph, node) {
            return through_layer(&filter, &self.spread(result, filter.channels()), channels);
        }
        if let Op::Binary(Binary::Mul, _) = node.op {
            return self.through_product(other_operand(node, x), result, channels);
        }
        let slope_squared = self.slope_squared(node, x, result).unwrap_or(1.0);
        let mut gains = vec![0.0; channels];
        for id in real_outputs(self.facts.graph, node) {
            zip(&mut gains, self.spread(id, channels)).for_each(|(gain, own)| *gain += own * slope_squared);
        }
        gains
    }

    fn add(&mut self, id: ValueId, gains: &[f64]) {
        let pairs = zip(&mut self.by_channel[id.0], gains);
        pairs.filter(|(_, gain)| gain.is_finite()).for_each(|(own, gain)| *own += gain);
    }

    fn as_output(&self, id: ValueId) -> Vec<f64> {
        let channels = self.by_channel[id.0].len();
        vec![self.facts.statistics(id).map_or(0.0, |own| (own.power() * channels as f64).recip()); channels]
    }

    fn through_product(&self, factor: ValueId, result: ValueId, channels: usize) -> Vec<f64> {
        let own = &self.by_channel[result.0];
        let gains: Vec<f64> = zip(own, self.powers(factor, own.len())).map(|(gain, power)| gain * power).collect();
        if gains.len() == channels { gains } else { vec![gains.iter().sum::<f64>() / channels as f64; channels] }
    }

    /// The mean square of a value or a constant in each of this many channels, or else in all of them.
    fn powers(&self, id: ValueId, channels: usize) -> Vec<f64> {
        let own: Vec<f64> = match (constant(self.facts.graph, id), self.facts.statistics(id)) {
            (Some(values), _) => values.iter().map(|&x| f64::from(x).powi(2)).collect(),
            (None, Some(seen)) => (0..seen.channels.len()).map(|channel| seen.mean_square(channel).into()).collect(),
            (None, None) => vec![1.0],
        };
        if own.len() == channels { own } else { vec![own.iter().sum::<f64>() / own.len() as f64; channels] }
    }

    /// By how much the node multiplies the power of noise in `x`, where that is not 1.
    fn slope_squared(&self, node: &Node, x: ValueId, result: ValueId) -> Option<f64> {
        let operand = self.facts.statistics(x)?;
        let own = self.facts.statistics(result)?;
        let terms = || elements(operand) / elements(own);
        match node.op {
            Op::Binary(Binary::Add | Binary::Sub, _) => None,
            _ if node.op.traits().moves_data() => None,
            Op::Reduce { kind: Reduction::Mean, .. } | Op::Pool2D(_) => Some(terms().recip()),
            Op::Reduce { kind: Reduction::Sum, .. } => Some(terms()),
            Op::BatchMatMul { .. } => {
                let depth = node.accumulated_terms(self.facts.graph).fixed()?;
                // What all keys or values have in common changes nothing after a softmax.
                let other = other_operand(node, x);
                Some(depth as f64 * self.facts.statistics(other).map_or_else(|| self.powers(other, 1)[0], variance))
            }
            // Masks and outliers would make these two look flat by their variances.
            Op::Softmax { beta } => Some(own.power() * f64::from(beta).powi(2)),
            Op::Unary(Unary::Rsqrt) => Some(own.power().powi(3) / 4.0),
            _ => Some(variance(own) / variance(operand)).filter(|ratio| ratio.is_finite()),
        }
    }
}

fn other_operand(node: &Node, x: ValueId) -> ValueId {
    node.inputs[usize::from(node.inputs[0] == x)]
}

fn elements(statistics: &Statistics) -> f64 {
    statistics.count as f64 * statistics.channels.len() as f64
}

/// The mean over the channels.
fn variance(statistics: &Statistics) -> f64 {
    let channels = statistics.channels.len();
    (0..channels).map(|channel| f64::from(statistics.deviation(channel)).powi(2)).sum::<f64>() / channels as f64
}

/// Each input channel reaches each output channel by the squares of the weights between them.
fn through_layer(filter: &Filter<'_>, outputs: &[f64], channels: usize) -> Vec<f64> {
    if filter.axis == 0 && filter.shape.last() == Some(&channels) {
        return through_columns(filter, outputs, channels);
    }
    let energy = |weights: &[f32]| weights.iter().map(|&weight| f64::from(weight).powi(2)).sum::<f64>();
    let gains = filter.each_channel(|channel, weights| outputs[channel] * energy(weights));
    let is_depthwise = filter.axis != 0 && gains.len() == channels;
    if is_depthwise { gains } else { vec![gains.iter().sum::<f64>() / channels as f64; channels] }
}

fn through_columns(filter: &Filter<'_>, outputs: &[f64], channels: usize) -> Vec<f64> {
    let of_rows = |(rows, outputs): (&[f32], &[f64])| {
        let mut gains = vec![0.0; channels];
        for (row, output) in zip(rows.chunks(filter.depth()), outputs) {
            for tap in row.chunks(channels) {
                zip(&mut gains, tap).for_each(|(gain, &weight)| *gain += output * f64::from(weight * weight));
            }
        }
        gains
    };
    let tasks = filter.values.par_chunks(ROWS_AT_ONCE * filter.depth()).zip(outputs.par_chunks(ROWS_AT_ONCE));
    let parts: Vec<Vec<f64>> = tasks.map(of_rows).collect();
    (0..channels).map(|channel| parts.iter().map(|part| part[channel]).sum()).collect()
}
