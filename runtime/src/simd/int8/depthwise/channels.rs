//! The constants of a depthwise layer, for one vector of channels.

use std::ops::Range;

use crate::simd::geometry::{Axis, Geometry};
use crate::simd::int8::parameters::Int8Parameters;
use crate::simd::int8::rescale::Rescale;
use crate::simd::vector::{Clamp, Quad, Simd, build, quad, spread};

/// Four taps for each of a vector's channels.
pub(super) type Taps<S> = [<S as Simd>::Weights; 4];

/// The line and column of each of four taps, and their weights.
pub(super) type TapGroup<S> = ([[usize; 2]; 4], Taps<S>);

/// Its vectors are in [`spread`] order. Its methods stay out of line, so that they are not compiled again for each
/// window and rounding.
pub(super) struct Channels<'a, S> {
    pub simd: S,
    pub layer: &'a Int8Parameters<'a>,
    pub range: Range<usize>,
    /// Whether the channels fit half a vector, so that the other half takes them in the next line.
    pub is_paired: bool,
}

impl<S: Simd> Channels<'_, S> {
    /// Spare lanes repeat the last channel.
    fn at(&self, part: usize, lane: usize) -> usize {
        let width = if self.is_paired { S::BYTES / 2 } else { S::BYTES };
        (self.range.start + spread(part, lane) % width).min(self.range.end - 1)
    }

    fn weight(&self, tap: usize, channel: usize) -> i8 {
        self.layer.weights[tap * self.layer.columns() + channel]
    }

    #[inline(never)]
    fn taps(&self, taps: [Option<usize>; 4]) -> Taps<S> {
        let four = |channel| quad!(|index| taps[index].map_or(0, |tap| self.weight(tap, channel)));
        let part = |part| self.simd.weights(build(&|lane| four(self.at(part, lane))));
        quad!(|index| part(index))
    }

    /// The folded biases of a window in which `taps` are added.
    #[inline(never)]
    fn biases(&self, taps: &[usize]) -> Quad<S> {
        let total =
            |channel| taps.iter().fold(0i32, |total, &tap| total.wrapping_add(self.weight(tap, channel).into()));
        let bias = |channel| self.layer.folded_bias(channel, total(channel), S::FLIP);
        let part = |part| build(&|lane| bias(self.at(part, lane)));
        quad!(|index| part(index))
    }

    /// The weights of a square window that slides.
    #[inline(never)]
    pub fn window_columns(&self, columns: &mut [[Taps<S>; 2]]) {
        let size = columns.len();
        for (column, groups) in columns.iter_mut().enumerate() {
            let tap = |line: usize| (line < size).then_some(line * size + column);
            *groups = [self.taps(quad!(|line| tap(line))), self.taps(quad!(|line| tap(4 + line)))];
        }
    }

    /// The biases that a sliding window has at different places, and which of them each step opens.
    #[inline(never)]
    pub fn window_biases(&self, width: &Axis) -> (Vec<Quad<S>>, Vec<u8>) {
        let size = width.taps;
        let mut biases = Vec::new();
        let mut opened = Vec::new();
        let mut previous = None;
        for output in 0..width.output {
            let is_inside = |column: usize| width.source(output, column).is_some();
            let inside = ((0..size).position(is_inside), (0..size).rposition(is_inside));
            if previous.replace(inside) != Some(inside) {
                let taps: Vec<usize> = (0..size * size).filter(|tap| is_inside(tap % size)).collect();
                biases.push(self.biases(&taps));
            }
            opened.push((biases.len() - 1) as u8);
        }
        // The last windows are still open for some more steps.
        opened.resize(width.output + size.div_ceil(width.stride) - 1, 0);
        (biases, opened)
    }

    /// The taps of any window, and its biases.
    #[inline(never)]
    pub fn tap_groups(&self, geometry: &Geometry) -> (Vec<TapGroup<S>>, Quad<S>) {
        let all: Vec<usize> = (0..geometry.taps()).collect();
        let place = |tap: usize| [tap / geometry.width.taps, tap % geometry.width.taps];
        let group = |taps: &[usize]| {
            let taps = quad!(|index| taps.get(index).copied());
            (quad!(|index| taps[index].map_or([0, 0], place)), self.taps(taps))
        };
        (all.chunks(4).map(group).collect(), self.biases(&all))
    }

    #[inline(never)]
    pub fn output_stage<R: Rescale<S>>(&self) -> OutputStage<S, R> {
        let part = |part| R::new(&|lane| self.layer.factors[self.at(part, lane)]);
        let scales = quad!(|index| part(index));
        OutputStage { scales, clamp: Clamp::new(self.layer.output), first: self.range.start, count: self.range.len() }
    }
}

/// Turns sums into the output's channels.
#[derive(Clone, Copy)]
pub(super) struct OutputStage<S: Simd, R> {
    scales: [R; 4],
    clamp: Clamp<S>,
    pub first: usize,
    pub count: usize,
}

impl<S: Simd, R: Rescale<S>> OutputStage<S, R> {
    #[inline(always)]
    pub fn bytes(&self, s: S, sums: Quad<S>) -> S::Vector {
        s.narrow(quad!(|part| self.scales[part].apply(s, sums[part])), &self.clamp)
    }
}
