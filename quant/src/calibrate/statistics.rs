//! What calibration remembers of one tensor: a fixed amount for each channel, however many samples it sees.

use std::iter::zip;

use crate::format::{Range, greater, lesser};

/// How many of the samples' extremes each channel keeps.
const KEPT: usize = 4;
/// A longer last axis is treated as one channel.
const MOST_CHANNELS: usize = 1 << 16;
/// Short rows are joined until they are this long, so that the loops vectorize.
const LEAST_LANES: usize = 32;

/// The channels that are told apart in a tensor of this shape: those of its last axis.
pub(crate) fn channel_count(ty: &xconv_ir::Type) -> usize {
    ty.shape.last().and_then(|dim| dim.fixed()).filter(|size| (1..=MOST_CHANNELS).contains(size)).unwrap_or(1)
}

/// One sample's share. Lane `i` belongs to channel `i % channels`.
#[derive(Debug, Clone, Default)]
pub(super) struct Summary {
    channels: usize,
    elements: u64,
    low: Vec<f32>,
    high: Vec<f32>,
    sum: Vec<f32>,
    squares: Vec<f32>,
    pub rows: RowMaxima,
}

/// The greatest element of each row of a softmax's input.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RowMaxima {
    all: Range,
    /// Without the rows that look wholly masked.
    unmasked: Range,
}

impl Default for RowMaxima {
    fn default() -> Self {
        Self { all: Range::EMPTY, unmasked: Range::EMPTY }
    }
}

impl RowMaxima {
    /// Masks are -10,000 and below.
    const MASKED: f32 = -9000.0;

    pub(super) fn add(&mut self, values: &[f32], length: usize) {
        for row in values.chunks_exact(length.max(1)) {
            let top = row.iter().fold(f32::NEG_INFINITY, |top, &x| greater(x, top));
            self.all = self.all.hull(Range::new(top, top));
            if top > Self::MASKED {
                self.unmasked = self.unmasked.hull(Range::new(top, top));
            }
        }
    }

    /// Their range, without masked rows if the others are too small to be mistaken for them.
    pub fn range(&self) -> Range {
        let is_clear = !self.unmasked.is_empty() && self.unmasked.magnitude() < -Self::MASKED / 10.0;
        if is_clear { self.unmasked } else { self.all }
    }
}

impl Summary {
    /// Makes it ready for the next sample, and keeps its buffers.
    pub fn clear(&mut self) {
        self.elements = 0;
        self.rows = RowMaxima::default();
    }

    pub fn add(&mut self, values: &[f32], channels: usize) {
        if self.elements == 0 {
            let lanes = channels * LEAST_LANES.div_ceil(channels).min(values.len() / channels).max(1);
            self.channels = channels;
            let initial = [f32::INFINITY, f32::NEG_INFINITY, 0.0, 0.0];
            for (lane, value) in zip([&mut self.low, &mut self.high, &mut self.sum, &mut self.squares], initial) {
                lane.clear();
                lane.resize(lanes, value);
            }
        }
        self.elements += values.len() as u64;
        let lanes = self.low.len();
        let (low, high) = (&mut self.low[..lanes], &mut self.high[..lanes]);
        let (sum, squares) = (&mut self.sum[..lanes], &mut self.squares[..lanes]);
        // Four rows at a time spare most of the loads and stores of the totals.
        let blocks = values.chunks_exact(4 * lanes);
        let rest = blocks.remainder();
        for block in blocks {
            let [a, b, c, d]: [&[f32]; 4] = std::array::from_fn(|row| &block[row * lanes..][..lanes]);
            for i in 0..lanes {
                let (a, b, c, d) = (a[i], b[i], c[i], d[i]);
                low[i] = lesser(lesser(lesser(a, b), lesser(c, d)), low[i]);
                high[i] = greater(greater(greater(a, b), greater(c, d)), high[i]);
                sum[i] += (a + b) + (c + d);
                squares[i] += (a * a + b * b) + (c * c + d * d);
            }
        }
        for row in rest.chunks(lanes) {
            for (i, &x) in row.iter().enumerate() {
                (low[i], high[i]) = (lesser(x, low[i]), greater(x, high[i]));
                sum[i] += x;
                squares[i] += x * x;
            }
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Channel {
    /// The greatest of the samples' maxima, greatest first.
    highs: [f32; KEPT],
    /// The same for the negated values.
    depths: [f32; KEPT],
    sum: f64,
    squares: f64,
}

impl Channel {
    const NEW: Self =
        Self { highs: [f32::NEG_INFINITY; KEPT], depths: [f32::NEG_INFINITY; KEPT], sum: 0.0, squares: 0.0 };

    pub fn range(&self) -> Range {
        if self.sum.is_nan() { Range::ALL } else { Range::new(-self.depths[0], self.highs[0]) }
    }

    /// The range, with headroom for unseen samples: at each end, the spread of its extremes once more. It doubles at
    /// most, since a mask that only some samples have makes a spread that says nothing of the other values.
    pub fn likely_range(&self) -> Range {
        let end = |kept: [f32; KEPT]| {
            let spread = if kept[KEPT - 1].is_finite() { kept[0] - kept[KEPT - 1] } else { 0.0 };
            (kept[0] + spread.min(kept[0].abs())).min(f32::MAX)
        };
        Range::new(-end(self.depths), end(self.highs)).hull(self.range())
    }
}

/// Without channels, the tensor was never seen.
#[derive(Debug, Clone, Default)]
pub(crate) struct Statistics {
    pub channels: Vec<Channel>,
    pub samples: usize,
    /// The elements of each channel, in all samples together.
    pub count: u64,
    pub rows: RowMaxima,
}

impl Statistics {
    /// Takes in one sample's summary.
    pub(super) fn absorb(&mut self, summary: &Summary) {
        if summary.elements == 0 {
            return;
        }
        self.channels.resize(summary.channels, Channel::NEW);
        for (first, channel) in self.channels.iter_mut().enumerate() {
            let (mut low, mut high) = (f32::INFINITY, f32::NEG_INFINITY);
            for lane in (first..summary.low.len()).step_by(summary.channels) {
                (low, high) = (lesser(summary.low[lane], low), greater(summary.high[lane], high));
                channel.sum += f64::from(summary.sum[lane]);
                channel.squares += f64::from(summary.squares[lane]);
            }
            insert(&mut channel.highs, high);
            insert(&mut channel.depths, -low);
        }
        self.samples += 1;
        self.count += summary.elements / summary.channels as u64;
        let RowMaxima { all, unmasked } = summary.rows;
        self.rows = RowMaxima { all: self.rows.all.hull(all), unmasked: self.rows.unmasked.hull(unmasked) };
    }

    /// The statistics of several tensors as if they were one, if they have the same channels.
    pub fn pooled<'a>(all: impl IntoIterator<Item = Option<&'a Self>>) -> Option<Self> {
        let mut all = all.into_iter();
        let mut pooled = all.next()??.clone();
        for other in all {
            let other = other.filter(|other| other.channels.len() == pooled.channels.len())?;
            for (channel, theirs) in zip(&mut pooled.channels, &other.channels) {
                theirs.highs.iter().for_each(|&high| insert(&mut channel.highs, high));
                theirs.depths.iter().for_each(|&depth| insert(&mut channel.depths, depth));
                channel.sum += theirs.sum;
                channel.squares += theirs.squares;
            }
            pooled.samples += other.samples;
            pooled.count += other.count;
        }
        Some(pooled)
    }

    /// Follows the tensor as each channel is multiplied by a positive factor.
    pub fn scale(&mut self, factors: &[f32]) {
        for (channel, &factor) in zip(&mut self.channels, factors) {
            channel.highs.iter_mut().chain(&mut channel.depths).for_each(|extreme| *extreme *= factor);
            channel.sum *= f64::from(factor);
            channel.squares *= f64::from(factor * factor);
        }
    }

    /// Follows the extremes as the tensor saturates at `bounds`.
    pub fn clamp(&mut self, bounds: Range) {
        for channel in &mut self.channels {
            channel.highs.iter_mut().for_each(|high| *high = high.min(bounds.high));
            channel.depths.iter_mut().for_each(|depth| *depth = depth.min(-bounds.low));
        }
    }

    /// Moves the extremes outward by a factor, for the values that calibration missed.
    pub fn add_headroom(&mut self, factor: f32) {
        let extremes = self.channels.iter_mut().flat_map(|channel| channel.highs.iter_mut().chain(&mut channel.depths));
        extremes.for_each(|extreme| *extreme = extreme.max(*extreme * factor));
    }

    pub fn range(&self) -> Option<Range> {
        self.channels.iter().map(Channel::range).reduce(Range::hull)
    }

    pub fn likely_range(&self) -> Option<Range> {
        self.channels.iter().map(Channel::likely_range).reduce(Range::hull)
    }

    /// The standard deviation of the median channel, among those that vary at all.
    pub fn typical_deviation(&self) -> Option<f32> {
        self.root_of_median(|channel| self.variance(channel))
    }

    /// The same for the root mean square.
    pub fn typical_magnitude(&self) -> Option<f32> {
        self.root_of_median(|channel| self.mean_square(channel))
    }

    pub fn mean_square(&self, channel: usize) -> f32 {
        (self.channels[channel].squares / self.count as f64) as f32
    }

    /// The mean square of all elements.
    pub fn power(&self) -> f64 {
        let squares: f64 = self.channels.iter().map(|channel| channel.squares).sum();
        squares / (self.count as f64 * self.channels.len() as f64)
    }

    fn root_of_median(&self, square: impl Fn(usize) -> f32) -> Option<f32> {
        let mut squares: Vec<f32> = (0..self.channels.len()).map(square).filter(|&square| square > 0.0).collect();
        squares.sort_unstable_by(f32::total_cmp);
        Some(squares.get(squares.len() / 2)?.sqrt())
    }

    pub fn mean(&self, channel: usize) -> f32 {
        (self.channels[channel].sum / self.count as f64) as f32
    }

    pub fn deviation(&self, channel: usize) -> f32 {
        self.variance(channel).sqrt()
    }

    /// The root of the harmonic mean of the variances, among the channels that vary at all.
    pub fn harmonic_deviation(&self) -> Option<f32> {
        let varies = |&channel: &usize| self.channels[channel].range().low < self.channels[channel].range().high;
        let variances = (0..self.channels.len()).filter(varies).map(|channel| self.variance(channel));
        let inverses: Vec<f32> = variances.filter(|&variance| variance > 0.0).map(f32::recip).collect();
        (!inverses.is_empty()).then(|| (inverses.len() as f32 / inverses.iter().sum::<f32>()).sqrt())
    }

    fn variance(&self, channel: usize) -> f32 {
        let Channel { sum, squares, .. } = self.channels[channel];
        (squares / self.count as f64 - (sum / self.count as f64).powi(2)).max(0.0) as f32
    }
}

fn insert(kept: &mut [f32; KEPT], mut x: f32) {
    for slot in kept {
        (*slot, x) = (greater(x, *slot), lesser(x, *slot));
    }
}
