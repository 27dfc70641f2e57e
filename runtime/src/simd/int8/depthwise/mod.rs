//! Depthwise convolution on dot products.
//!
//! Interleaving four input vectors puts four taps of one channel in each lane, where one dot product takes them all.

mod channels;
mod sliding;

use std::ops::Range;

use xconv_ir::Result;

use self::channels::{Channels, OutputStage, TapGroup, Taps};
use self::sliding::Sliding;
use super::parameters::Int8Parameters;
use super::rescale::{Fixed, Float, Method, Rectified, Rescale};
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::Geometry;
use crate::simd::vector::{MAX_BYTES, Quad, Simd, compiled, quad, with_dot};
use crate::threads::Tile;

/// The output that a task should have for each vector of channels, so that loading their weights is worth it.
const TASK_PIXELS: usize = 192;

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

    /// Asks for its constants. On a small image, waiting for them takes as long as the work.
    fn prefetch(&self) {}
}

#[inline(always)]
fn dot<S: Simd>(s: S, sums: Quad<S>, activations: Quad<S>, taps: &Taps<S>) -> Quad<S> {
    quad!(|part| s.dot(sums[part], activations[part], taps[part]))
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
                let pixel = &mut output.row(row)[x * channels + self.output_stage.first..][..self.output_stage.count];
                s.store(pixel, self.output_stage.bytes(s, sums));
            }
        }
    }
}

impl<S: Simd, R: Rescale<S>> Block for Gathering<S, R> {
    fn run(&self, image: &Image, input: Input<'_>, output: &mut Tile<'_, u8>) {
        compiled!(self.simd, self.gather(image, input, output));
    }
}

/// The size and the stride of a window, if it is one that slides.
fn sliding_window(Geometry { height, width, .. }: &Geometry) -> Option<(usize, usize)> {
    let slides = height.taps == width.taps && matches!((width.taps, width.stride, width.dilation), (3 | 5, 1 | 2, 1));
    slides.then_some((width.taps, width.stride))
}

fn block<S: Simd>(
    s: S,
    geometry: &Geometry,
    layer: &Int8Parameters<'_>,
    first: usize,
    method: Method,
) -> Box<dyn Block> {
    let is_paired = sliding_window(geometry).is_some() && geometry.channels - first <= S::BYTES / 2;
    let width = if is_paired { S::BYTES / 2 } else { S::BYTES };
    // The last vector overlaps its neighbour rather than be partial.
    let first = first.min(geometry.channels.saturating_sub(width));
    let channels = Channels { simd: s, layer, range: first..geometry.channels.min(first + width), is_paired };
    match method {
        Method::Rectified => shaped::<S, Rectified<S>>(&channels, geometry),
        Method::Fixed => shaped::<S, Fixed<S>>(&channels, geometry),
        Method::Float => shaped::<S, Float<S>>(&channels, geometry),
        Method::Double => unreachable!("only dense layers round in f64"),
    }
}

fn shaped<S: Simd, R: Rescale<S>>(channels: &Channels<'_, S>, geometry: &Geometry) -> Box<dyn Block> {
    let width = &geometry.width;
    match sliding_window(geometry) {
        Some((3, 1)) => Box::new(Sliding::<S, R, 3, 1>::new(channels, width)),
        Some((3, 2)) => Box::new(Sliding::<S, R, 3, 2>::new(channels, width)),
        Some((5, 1)) => Box::new(Sliding::<S, R, 5, 1>::new(channels, width)),
        Some((5, 2)) => Box::new(Sliding::<S, R, 5, 2>::new(channels, width)),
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
        let blocks = (0..geometry.channels).step_by(S::BYTES).map(|first| block(s, &geometry, layer, first, method));
        let overshoots = geometry.channels < S::BYTES;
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
            // Lines may be taken in pairs.
            [lines.div_ceil(tasks).next_multiple_of(2), line_bytes],
            cycles,
            &|mut tile, _| {
                for (index, block) in self.blocks.iter().enumerate() {
                    if let Some(next) = self.blocks.get(index + 1).filter(|_| tile.rows().start == 0) {
                        next.prefetch();
                    }
                    block.run(&self.image, input, &mut tile);
                }
                self.epilogue.finish_tile(&mut tile, 0, buffers.inputs);
            },
        );
        Ok(())
    }
}
