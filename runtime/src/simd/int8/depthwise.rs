//! Depthwise convolution on dot products.
//!
//! Interleaving four input vectors puts four taps of one channel in each lane, where one dot product takes them all.
//! The common windows interleave each input column once, and add it to every window that it lies in.

use std::ops::Range;

use bytemuck::Zeroable;
use xconv_ir::Result;

use super::parameters::Int8Parameters;
use super::rescale::{Fixed, Float, Method, Rectified, Rescale};
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::{Axis, Geometry};
use crate::simd::vector::{Clamp, MAX_BYTES, Quad, Simd, build, quad, spread, unroll, with_dot};
use crate::threads::Tile;

/// The output that a task should have for each vector of channels, so that loading their weights is worth it.
const TASK_PIXELS: usize = 96;

/// Four taps for each of a vector's channels.
type Taps<S> = [<S as Simd>::Weights; 4];

/// The line and column of each of four taps, and their weights.
type TapGroup<S> = ([[usize; 2]; 4], Taps<S>);

pub(super) struct Depthwise {
    image: Image,
    blocks: Vec<Box<dyn Block>>,
    /// The lines at the end of the input from which a vector would reach past it.
    tail_bytes: usize,
    /// For one pixel.
    cycles: usize,
    epilogue: Epilogue<u8>,
}

/// The layout of the input, with a line of padding to read in place of those that it lacks.
struct Image {
    geometry: Geometry,
    padding: Vec<u8>,
}

/// The input, in which a whole vector can be loaded at any channel. A shorter load would be a call, and spill the sums.
#[derive(Clone, Copy)]
struct Input<'a> {
    /// All of it, though only the lines before `tail_start` are read here.
    bytes: &'a [u8],
    /// A copy of the last lines, and stale bytes after them.
    tail: &'a [u8],
    tail_start: usize,
}

impl Image {
    /// The input from the line under a tap of an output line on. Lines are counted through the whole batch.
    #[inline(always)]
    fn line<'a>(&'a self, input: Input<'a>, [image, line]: [usize; 2], tap: usize) -> &'a [u8] {
        let height = &self.geometry.height;
        let Some(source) = height.source(line, tap) else { return &self.padding };
        let start = (image * height.input + source) * self.geometry.line_bytes();
        if start < input.tail_start { &input.bytes[start..] } else { &input.tail[start - input.tail_start..] }
    }

    /// Each output line of a tile, and the image and the line of that image that it is.
    #[inline(always)]
    fn places(&self, lines: Range<usize>) -> impl Iterator<Item = (usize, [usize; 2])> {
        let height = self.geometry.height.output;
        let after =
            move |&[image, line]: &[usize; 2]| Some(if line + 1 < height { [image, line + 1] } else { [image + 1, 0] });
        lines.clone().zip(std::iter::successors(Some([lines.start / height, lines.start % height]), after))
    }
}

/// The work on one vector of channels.
trait Block: Send + Sync {
    /// Writes these channels in every line of `output`.
    fn run(&self, image: &Image, input: Input<'_>, output: &mut Tile<'_, u8>);
}

/// The constants of a layer for one vector of channels, in [`spread`] order. Its methods stay out of line, so that
/// they are not compiled again for each window and rounding.
struct Channels<'a, S> {
    simd: S,
    layer: &'a Int8Parameters<'a>,
    range: Range<usize>,
}

impl<S: Simd> Channels<'_, S> {
    /// Spare lanes repeat the last channel.
    fn at(&self, part: usize, lane: usize) -> usize {
        (self.range.start + spread(part, lane)).min(self.range.end - 1)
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

    /// Fills [`Sliding::weights`].
    #[inline(never)]
    fn window_columns(&self, columns: &mut [[Taps<S>; 2]]) {
        let size = columns.len();
        for (column, groups) in columns.iter_mut().enumerate() {
            let tap = |line: usize| (line < size).then_some(line * size + column);
            *groups = [self.taps(quad!(|line| tap(line))), self.taps(quad!(|line| tap(4 + line)))];
        }
    }

    /// [`Sliding::biases`] and [`Sliding::opened`], for a square window.
    #[inline(never)]
    fn window_biases(&self, width: &Axis) -> (Vec<Quad<S>>, Vec<u8>) {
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

    /// [`Gathering::groups`], and the biases of the whole window.
    #[inline(never)]
    fn tap_groups(&self, geometry: &Geometry) -> (Vec<TapGroup<S>>, Quad<S>) {
        let all: Vec<usize> = (0..geometry.taps()).collect();
        let place = |tap: usize| [tap / geometry.width.taps, tap % geometry.width.taps];
        let group = |taps: &[usize]| {
            let taps = quad!(|index| taps.get(index).copied());
            (quad!(|index| taps[index].map_or([0, 0], place)), self.taps(taps))
        };
        (all.chunks(4).map(group).collect(), self.biases(&all))
    }

    #[inline(never)]
    fn output_stage<R: Rescale<S>>(&self) -> OutputStage<S, R> {
        let part = |part| R::new(&|lane| self.layer.factors[self.at(part, lane)]);
        let scales = quad!(|index| part(index));
        OutputStage { scales, clamp: super::clamp(self.layer.output), first: self.range.start, count: self.range.len() }
    }
}

/// Turns sums into the output's channels.
#[derive(Clone, Copy)]
struct OutputStage<S: Simd, R> {
    scales: [R; 4],
    clamp: Clamp<S>,
    first: usize,
    count: usize,
}

impl<S: Simd, R: Rescale<S>> OutputStage<S, R> {
    /// `pixel` is an offset in `line`.
    #[inline(always)]
    fn store(&self, s: S, sums: Quad<S>, line: &mut [u8], pixel: usize) {
        let bytes = s.narrow(quad!(|part| self.scales[part].apply(s, sums[part])), &self.clamp);
        s.store(&mut line[pixel + self.first..pixel + self.first + self.count], bytes);
    }
}

#[inline(always)]
fn dot<S: Simd>(s: S, sums: Quad<S>, activations: Quad<S>, taps: &Taps<S>) -> Quad<S> {
    quad!(|part| s.dot(sums[part], activations[part], taps[part]))
}

/// A square window of `SIZE` taps that moves along each line by `STRIDE`.
struct Sliding<S: Simd, R, const SIZE: usize, const STRIDE: usize> {
    simd: S,
    /// For each column of the window, its first four lines and the rest.
    weights: [[Taps<S>; 2]; SIZE],
    /// Columns of padding are skipped, so windows at the sides have other folded biases.
    biases: Vec<Quad<S>>,
    /// For each step, the index in `biases` of the window that it opens.
    opened: Vec<u8>,
    output_stage: OutputStage<S, R>,
}

impl<S: Simd, R: Rescale<S>, const SIZE: usize, const STRIDE: usize> Sliding<S, R, SIZE, STRIDE> {
    /// How many windows one input column can lie in.
    const OPEN: usize = SIZE.div_ceil(STRIDE);

    #[inline(never)]
    fn new(channels: &Channels<'_, S>, width: &Axis) -> Self {
        let mut weights = [[Taps::<S>::zeroed(); 2]; SIZE];
        channels.window_columns(&mut weights);
        let (biases, opened) = channels.window_biases(width);
        Self { simd: channels.simd, weights, biases, opened, output_stage: channels.output_stage() }
    }

    /// Adds the column at `offset` to the open windows. It is the tap `PHASE` of the newest.
    #[inline(always)]
    fn add<const PHASE: usize>(
        s: S,
        sums: &mut [Quad<S>; SIZE],
        lines: &[&[u8]; SIZE],
        offset: usize,
        weights: &[[Taps<S>; 2]; SIZE],
    ) {
        let mut column = [S::Vector::zeroed(); SIZE];
        unroll!(for line in 0..SIZE {
            column[line] = s.flip(s.load(&lines[line][offset..offset + S::BYTES]));
        });
        for group in 0..SIZE.div_ceil(4) {
            let activations = s.interleave(quad!(|line| column[(4 * group + line).min(SIZE - 1)]));
            unroll!(for age in 0..SIZE {
                if let Some(weights) = weights.get(age * STRIDE + PHASE) {
                    let taps = &weights[group];
                    sums[age] = if 4 * group + 1 == SIZE {
                        quad!(|part| s.dot_first(sums[age][part], activations[part], taps[part]))
                    } else {
                        dot(s, sums[age], activations, taps)
                    };
                }
            });
        }
    }

    #[inline(always)]
    fn slide(&self, image: &Image, input: Input<'_>, output: &mut Tile<'_, u8>) {
        // Local copies, which no store to the output can be suspected of changing.
        let Self { simd: s, weights, output_stage, .. } = *self;
        let biases = &self.biases[..];
        let Geometry { width, channels, .. } = image.geometry;
        // Lines of one length share one bounds check.
        let reach = (width.input - 1) * channels + S::BYTES;
        for (row, place) in image.places(output.rows()) {
            let mut lines = [&[][..]; SIZE];
            unroll!(for tap in 0..SIZE {
                lines[tap] = &image.line(input, place, tap)[output_stage.first..][..reach];
            });
            let target = output.row(row);
            let mut sums = [[S::Vector::zeroed(); 4]; SIZE];
            for (step, &opened) in self.opened.iter().enumerate() {
                for age in (1..Self::OPEN).rev() {
                    sums[age] = sums[age - 1];
                }
                sums[0] = biases[usize::from(opened)];
                if let Some(column) = width.unpadded(step * STRIDE) {
                    Self::add::<0>(s, &mut sums, &lines, column * channels, &weights);
                }
                if const { STRIDE == 2 }
                    && let Some(column) = width.unpadded(step * STRIDE + 1)
                {
                    Self::add::<1>(s, &mut sums, &lines, column * channels, &weights);
                }
                if let Some(done) = step.checked_sub(Self::OPEN - 1) {
                    output_stage.store(s, sums[Self::OPEN - 1], target, done * channels);
                }
            }
        }
    }
}

impl<S: Simd, R: Rescale<S>, const SIZE: usize, const STRIDE: usize> Block for Sliding<S, R, SIZE, STRIDE> {
    fn run(&self, image: &Image, input: Input<'_>, output: &mut Tile<'_, u8>) {
        self.simd.vectorize(
            #[inline(always)]
            || self.slide(image, input, output),
        );
    }
}

/// Any window: its taps are fetched four at a time for each pixel.
struct Gathering<S: Simd, R> {
    simd: S,
    groups: Vec<TapGroup<S>>,
    biases: Quad<S>,
    output_stage: OutputStage<S, R>,
}

impl<S: Simd, R: Rescale<S>> Gathering<S, R> {
    fn new(channels: &Channels<'_, S>, geometry: &Geometry) -> Self {
        let (groups, biases) = channels.tap_groups(geometry);
        Self { simd: channels.simd, groups, biases, output_stage: channels.output_stage() }
    }

    #[inline(always)]
    fn gather(&self, image: &Image, input: Input<'_>, output: &mut Tile<'_, u8>) {
        let s = self.simd;
        let Geometry { width, channels, .. } = image.geometry;
        for (row, place) in image.places(output.rows()) {
            for x in 0..width.output {
                let mut sums = self.biases;
                for (taps, weights) in &self.groups {
                    let pixels = quad!(|index| {
                        let [line, column] = taps[index];
                        let pixel = match width.source(x, column) {
                            Some(column) => &image.line(input, place, line)[column * channels..],
                            None => &image.padding[..],
                        };
                        s.flip(s.load(&pixel[self.output_stage.first..][..S::BYTES]))
                    });
                    sums = dot(s, sums, s.interleave(pixels), weights);
                }
                self.output_stage.store(s, sums, output.row(row), x * channels);
            }
        }
    }
}

impl<S: Simd, R: Rescale<S>> Block for Gathering<S, R> {
    fn run(&self, image: &Image, input: Input<'_>, output: &mut Tile<'_, u8>) {
        self.simd.vectorize(
            #[inline(always)]
            || self.gather(image, input, output),
        );
    }
}

fn block<S: Simd>(
    s: S,
    geometry: &Geometry,
    layer: &Int8Parameters<'_>,
    first: usize,
    method: Method,
) -> Box<dyn Block> {
    // The last vector overlaps its neighbour rather than be partial.
    let first = first.min(geometry.channels.saturating_sub(S::BYTES));
    let channels = Channels { simd: s, layer, range: first..geometry.channels.min(first + S::BYTES) };
    match method {
        Method::Rectified => shaped::<S, Rectified<S>>(&channels, geometry),
        Method::Fixed => shaped::<S, Fixed<S>>(&channels, geometry),
        Method::Float => shaped::<S, Float<S>>(&channels, geometry),
        Method::Double => unreachable!("only dense layers round in f64"),
    }
}

fn shaped<S: Simd, R: Rescale<S>>(channels: &Channels<'_, S>, geometry: &Geometry) -> Box<dyn Block> {
    let width = &geometry.width;
    match (geometry.height.taps, width.taps, width.stride, width.dilation) {
        (3, 3, 1, 1) => Box::new(Sliding::<S, R, 3, 1>::new(channels, width)),
        (3, 3, 2, 1) => Box::new(Sliding::<S, R, 3, 2>::new(channels, width)),
        (5, 5, 1, 1) => Box::new(Sliding::<S, R, 5, 1>::new(channels, width)),
        (5, 5, 2, 1) => Box::new(Sliding::<S, R, 5, 2>::new(channels, width)),
        _ => Box::new(Gathering::<S, R>::new(channels, geometry)),
    }
}

impl Depthwise {
    /// For one output channel for each input channel.
    pub fn new(
        isa: Isa,
        geometry: Geometry,
        layer: &Int8Parameters<'_>,
        method: Method,
        epilogue: Epilogue<u8>,
    ) -> Self {
        with_dot!(isa, s => Self::on(s, geometry, layer, method, epilogue))
    }

    fn on<S: Simd>(
        s: S,
        geometry: Geometry,
        layer: &Int8Parameters<'_>,
        method: Method,
        epilogue: Epilogue<u8>,
    ) -> Self {
        let blocks = (0..geometry.channels).step_by(S::BYTES).map(|first| {
            if geometry.channels - first <= S::Half::BYTES {
                block(s.half(), &geometry, layer, first, method)
            } else {
                block(s, &geometry, layer, first, method)
            }
        });
        let overshoots = geometry.channels < S::BYTES && geometry.channels != S::Half::BYTES;
        Self {
            image: Image { geometry, padding: vec![layer.input_zero_point as u8; geometry.line_bytes() + S::BYTES] },
            tail_bytes: if overshoots { S::BYTES.next_multiple_of(geometry.line_bytes()) } else { 0 },
            blocks: blocks.collect(),
            cycles: geometry.channels.div_ceil(S::LANES) * (2 + geometry.taps() / 2),
            epilogue,
        }
    }
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "int8 depthwise"
    }

    fn scratch_bytes(&self) -> usize {
        self.tail_bytes + MAX_BYTES
    }

    fn run(&self, buffers: Buffers<'_, '_>) -> Result<()> {
        let bytes = buffers.inputs[0];
        let tail_start = bytes.len().saturating_sub(self.tail_bytes);
        buffers.scratch[..bytes.len() - tail_start].copy_from_slice(&bytes[tail_start..]);
        let input = Input { bytes, tail: buffers.scratch, tail_start };
        let Geometry { images, height, width, channels } = self.image.geometry;
        let lines = images * height.output;
        let line_bytes = width.output * channels;
        let cycles = lines * width.output * self.cycles;
        let tasks = (lines * width.output).div_ceil(TASK_PIXELS).next_multiple_of(buffers.threads.sharing(cycles));
        buffers.threads.tiles(
            buffers.outputs[0],
            line_bytes,
            [lines.div_ceil(tasks), line_bytes],
            cycles,
            &|mut tile, _| {
                self.blocks.iter().for_each(|block| block.run(&self.image, input, &mut tile));
                self.epilogue.finish_tile(&mut tile, 0, buffers.inputs);
            },
        );
        Ok(())
    }
}
