//! What a model's first steps tell of the inputs that it was trained on.
//!
//! Samples in other units, such as pixels from 0 to 1 for a model that takes 0 to 255, give ranges that fit no real
//! input. The quantized model still agrees with the float one on them, so only the model itself can show the mistake.

use xconv_ir::op::Binary;
use xconv_ir::traits::Origin;
use xconv_ir::{Graph, Model, Node, Op, ValueId};

use crate::calibrate::Statistics;
use crate::facts::readers;
use crate::scaling::{constant, is_real};
use crate::weights::Filter;

/// A smaller factor is there to bring large numbers, such as pixels, down to about one.
const RESCALING_FACTOR: f32 = 1.0 / 16.0;
/// What was rescaled deviates by a quarter or more. A wrong unit is off by a factor of 50 to 255.
const LEAST_RESCALED_DEVIATION: f32 = 0.01;
/// What a normalization leaves deviates by about one, within this factor.
const TOLERANCE: f32 = 30.0;

/// One float input's way to the first layer. The rewrites fold it into that layer, so it is read before them.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub struct Expectation {
    pub(crate) signature: usize,
    pub(crate) input: usize,
    /// The layer gets `factor * x + shift`, with one entry for all channels or one for each.
    factors: Vec<f32>,
    shifts: Vec<f32>,
    /// How much the first layer and its batch norm magnify the deviation of noise, if it has a batch norm.
    normalized_gain: Option<f32>,
}

#[doc(hidden)]
pub fn expectations(model: &Model) -> Vec<Expectation> {
    let mut found = Vec::new();
    for (signature, entry) in model.signatures.iter().enumerate() {
        let path = Path { graph: &entry.graph, readers: readers(&entry.graph) };
        for (input, &id) in entry.graph.inputs.iter().enumerate().filter(|&(_, &id)| is_real(&entry.graph, id)) {
            let mut expectation =
                Expectation { signature, input, factors: vec![1.0], shifts: vec![0.0], normalized_gain: None };
            found.extend(path.follow(id, &mut expectation).map(|()| expectation));
        }
    }
    found
}

struct Path<'a> {
    graph: &'a Graph,
    readers: Vec<Vec<usize>>,
}

impl Path<'_> {
    /// The one node that reads the elements of a value.
    fn next(&self, id: ValueId) -> Option<&Node> {
        let readers = self.readers[id.0].iter().map(|&index| &self.graph.nodes[index]);
        let mut readers = readers.filter(|node| !matches!(node.op, Op::Shape { .. }));
        readers.next().filter(|node| readers.next().is_none() && node.outputs.len() == 1)
    }

    /// The kind and the constant of a node that scales or shifts `x`.
    fn step(&self, node: &Node, x: ValueId) -> Option<(Binary, &[f32])> {
        let Op::Binary(kind @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div), _) = node.op else {
            return None;
        };
        let other = match node.inputs[..] {
            [first, other] if first == x => other,
            [other, _] if matches!(kind, Binary::Add | Binary::Mul) => other,
            _ => return None,
        };
        constant(self.graph, other).filter(|values| !values.is_empty()).map(|values| (kind, values))
    }

    /// Gathers the steps from an input up to a layer. Anything else on the way leaves nothing to expect.
    fn follow(&self, mut id: ValueId, expectation: &mut Expectation) -> Option<()> {
        loop {
            let node = self.next(id)?;
            if let Some(filter) = Filter::of(self.graph, node) {
                expectation.normalized_gain = self.normalized_gain(&filter, node.outputs[0]);
                return Some(());
            }
            match self.step(node, id) {
                Some((kind, values)) => expectation.apply(kind, values),
                None if matches!(node.op.traits().origin, Origin::Copied | Origin::Averaged) => {}
                None => return None,
            }
            id = node.outputs[0];
        }
    }

    /// A batch norm shows as a factor for each channel, after a bias and the subtracted mean.
    fn normalized_gain(&self, filter: &Filter<'_>, mut id: ValueId) -> Option<f32> {
        loop {
            let node = self.next(id)?;
            match self.step(node, id)? {
                (Binary::Mul, factors) if factors.len() == filter.channels() && factors.len() > 1 => {
                    let norm = |weights: &[f32]| weights.iter().map(|x| x * x).sum::<f32>().sqrt();
                    return median(filter.each_channel(|channel, weights| norm(weights) * factors[channel].abs()));
                }
                (Binary::Add | Binary::Sub, _) => id = node.outputs[0],
                _ => return None,
            }
        }
    }
}

fn median(mut values: Vec<f32>) -> Option<f32> {
    values.sort_unstable_by(f32::total_cmp);
    values.get(values.len() / 2).copied()
}

fn combined(own: &[f32], other: &[f32], combine: impl Fn(f32, f32) -> f32) -> Vec<f32> {
    (0..own.len().max(other.len())).map(|index| combine(own[index % own.len()], other[index % other.len()])).collect()
}

impl Expectation {
    fn apply(&mut self, kind: Binary, values: &[f32]) {
        let operation = |x: f32, y: f32| match kind {
            Binary::Add => x + y,
            Binary::Sub => x - y,
            Binary::Mul => x * y,
            _ => x / y,
        };
        self.shifts = combined(&self.shifts, values, operation);
        if matches!(kind, Binary::Mul | Binary::Div) {
            self.factors = combined(&self.factors, values, operation);
        }
    }

    /// How the samples of the input, as `statistics` has them, belie the model.
    pub(crate) fn mismatch(&self, statistics: &Statistics) -> Option<&'static str> {
        let channels = statistics.channels.len();
        let entry = |values: &[f32], channel: usize| match values.len() == channels {
            true => values[channel],
            false => values[values.len() / 2],
        };
        let deviation_of = |channel| statistics.deviation(channel) * entry(&self.factors, channel).abs();
        let mean_of = |channel| statistics.mean(channel) * entry(&self.factors, channel) + entry(&self.shifts, channel);
        let varying = (0..channels).filter(|&channel| deviation_of(channel) > 0.0);
        let deviation = median(varying.clone().map(deviation_of).collect())?;
        let offset = median(varying.clone().map(|channel| mean_of(channel).abs()).collect())?;
        let energy = varying.clone().map(|channel| deviation_of(channel).powi(2)).sum::<f32>() / varying.count() as f32;

        let rescales = self.factors.iter().all(|factor| factor.abs() <= RESCALING_FACTOR);
        let centres = self.shifts.iter().any(|&shift| shift != 0.0);
        let normalizes = centres && self.factors.len() > 1;
        let after_batch_norm = self.normalized_gain.map(|gain| gain * energy.sqrt());
        if rescales && deviation < LEAST_RESCALED_DEVIATION {
            Some("rescales it as if its numbers were far larger")
        } else if normalizes && deviation > TOLERANCE {
            Some("normalizes it as if its numbers were far smaller")
        } else if centres && offset > TOLERANCE * deviation {
            Some("subtracts a mean that is far from theirs")
        } else if after_batch_norm.is_some_and(|deviation| deviation < TOLERANCE.recip()) {
            Some("has batch statistics of far larger numbers")
        } else if after_batch_norm.is_some_and(|deviation| deviation > TOLERANCE) {
            Some("has batch statistics of far smaller numbers")
        } else {
            None
        }
    }
}
