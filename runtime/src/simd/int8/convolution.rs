//! Convolutions and dense layers, as matrix products whose rows are the windows of a band of the image.
//!
//! A task first stages the input lines under its band: padded, [flipped](Simd::flip), and in its own cache. Each line
//! of a window is then a run of bytes, read four at a time. The weights are zero where a run is overshot, so a first
//! layer with three channels wastes at most three products in a run.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};
use xconv_ir::Result;

use super::epilogue::Epilogue;
use super::parameters::Int8Parameters;
use super::rescale::Method;
use super::tiles::{self, Panel, ROW_STEP, Requantizer, Rows, flip_into, panel_vectors};
use crate::kernel::{Buffers, Kernel};
use crate::simd::geometry::Geometry;
use crate::simd::vector::{Clamp, Simd, build};
use crate::threads::Tile;

/// A band's input or output should take about this much of the first-level cache.
const BAND_BYTES: usize = 16 << 10;
/// Every band reads all the weights, so it has a pixel for each of these many bytes of them.
const WEIGHT_BYTES_PER_PIXEL: usize = 2 << 10;
const BAND_PIXELS: Range<usize> = 48..512;
/// Wider dilations and strides are left to the reference kernel.
const MAX_STAGED_BYTES: usize = 1 << 28;
/// The last run of a window may be overshot by this much.
const SLACK: usize = 3;

/// The packed form of a [`Panel`].
struct Packed<S: Simd> {
    columns: Range<usize>,
    /// The first input channel of the columns' group.
    channel: usize,
    weights: Vec<S::Weights>,
    biases: Vec<S::Vector>,
    requantizer: Box<dyn Requantizer<S>>,
}

pub(super) struct Convolution<S: Simd> {
    simd: S,
    geometry: Geometry,
    columns: usize,
    groups: usize,
    panels: Vec<Packed<S>>,
    clamp: Clamp<S>,
    /// The byte that pads the staged image.
    padding: u8,
    /// The most output lines in a band.
    lines: usize,
    row_offsets: Vec<u32>,
    offsets: Vec<u32>,
    epilogue: Epilogue,
}

/// The bytes in a staged line.
fn pitch(geometry: &Geometry) -> usize {
    geometry.width.span(geometry.width.output) * geometry.channels
}

/// How many of the lines of an image a band should have.
fn band_lines(geometry: &Geometry, layer: &Int8Parameters<'_>) -> usize {
    let Geometry { height, width, .. } = geometry;
    let line_bytes = pitch(geometry).saturating_mul(height.stride).max(width.output * layer.columns());
    let pixels = (layer.weights.len() / WEIGHT_BYTES_PER_PIXEL).clamp(BAND_PIXELS.start, BAND_PIXELS.end);
    whole_tiles((BAND_BYTES / line_bytes).max(pixels.div_ceil(width.output)), width.output).min(height.output)
}

/// Rounds a count of lines up until their pixels fill whole tiles, unless it is too small to be changed so lightly.
fn whole_tiles(lines: usize, width: usize) -> usize {
    (lines..=lines + lines / 4).find(|lines| (lines * width).is_multiple_of(ROW_STEP)).unwrap_or(lines)
}

/// Each four activations of a window: their offset in the staged band, and the weights of a column that meet them.
fn quads(geometry: &Geometry, depth: usize) -> Vec<(usize, Range<usize>)> {
    let Geometry { height, width, channels, .. } = *geometry;
    let run_taps = if width.dilation == 1 && depth == channels { width.taps } else { 1 };
    let run = run_taps * depth;
    let runs = (0..geometry.taps()).step_by(run_taps).flat_map(|tap| {
        let offset =
            tap / width.taps * height.dilation * pitch(geometry) + tap % width.taps * width.dilation * channels;
        (0..run).step_by(4).map(move |at| (offset + at, tap * depth + at..tap * depth + run.min(at + 4)))
    });
    runs.collect()
}

impl<S: Simd> Packed<S> {
    fn new(
        s: S,
        layer: &Int8Parameters<'_>,
        quads: &[(usize, Range<usize>)],
        columns: Range<usize>,
        channel: usize,
        method: Method,
    ) -> Self {
        let vectors = columns.len().div_ceil(S::LANES);
        // Spare lanes repeat the last column.
        let column = |lane: usize| (columns.start + lane).min(columns.end - 1);
        let filters: Vec<&[i8]> = (0..vectors * S::LANES).map(|lane| layer.filter(column(lane))).collect();

        let mut weights = Vec::with_capacity(quads.len() * vectors);
        let mut row = vec![S::Vector::zeroed(); vectors];
        for (_, taken) in quads {
            gather_weights(&filters, taken, cast_slice_mut(&mut row));
            weights.extend(row.iter().map(|&bytes| s.weights(bytes)));
        }
        let bias = |lane: usize| layer.folded_bias::<S>(column(lane), filters[lane].iter().copied());
        let biases = (0..vectors).map(|vector| build(&|lane| bias(vector * S::LANES + lane))).collect();
        let requantizer = tiles::requantizer(method, vectors, &|lane| layer.factors[column(lane)]);
        Self { columns, channel, weights, biases, requantizer }
    }
}

/// Gives each lane the `taken` weights of its filter, and zeros after them if they are under four.
fn gather_weights(filters: &[&[i8]], taken: &Range<usize>, lanes: &mut [[i8; 4]]) {
    for (lane, filter) in lanes.iter_mut().zip(filters) {
        *lane = match filter[taken.clone()] {
            [a, b, c, d] => [a, b, c, d],
            ref few => std::array::from_fn(|index| few.get(index).copied().unwrap_or(0)),
        };
    }
}

impl<S: Simd> Convolution<S> {
    pub fn new(
        s: S,
        geometry: Geometry,
        layer: &Int8Parameters<'_>,
        method: Method,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let geometry = geometry.tall();
        let Geometry { height, width, channels, .. } = geometry;
        let pitch = pitch(&geometry);
        let lines = band_lines(&geometry, layer);
        height.span(lines).checked_mul(pitch).filter(|&bytes| bytes <= MAX_STAGED_BYTES)?;

        let columns = layer.columns();
        let depth = layer.filter(0).len() / geometry.taps();
        let groups = channels / depth;
        let quads = quads(&geometry, depth);
        let group_columns = columns / groups;
        let panel_columns = panel_vectors::<S>() * S::LANES;
        let mut panels = Vec::new();
        for group in 0..groups {
            let end = (group + 1) * group_columns;
            for first in (group * group_columns..end).step_by(panel_columns) {
                let columns = first..end.min(first + panel_columns);
                panels.push(Packed::new(s, layer, &quads, columns, group * depth, method));
            }
        }
        let row_offset =
            |pixel| pixel / width.output * height.stride * pitch + pixel % width.output * width.stride * channels;
        Some(Self {
            simd: s,
            geometry,
            columns,
            groups,
            panels,
            clamp: super::clamp(layer.output),
            padding: (i32::from(layer.input_zero_point) + S::FLIP) as u8,
            lines,
            row_offsets: (0..lines * width.output).map(|pixel| row_offset(pixel) as u32).collect(),
            offsets: quads.iter().map(|&(offset, _)| offset as u32).collect(),
            epilogue,
        })
    }

    /// The rows and columns of a task, when `threads` share an image.
    fn task_size(&self, threads: usize) -> [usize; 2] {
        let Geometry { height, width, .. } = self.geometry;
        // Threads keep to their own pixels, which they may well have written, unless there are too few to divide well.
        let few_pixels = height.output * width.output < 32 * threads;
        let across = if few_pixels && self.groups == 1 { threads.min(self.panels.len()) } else { 1 };
        let bands = height.output.div_ceil(self.lines).next_multiple_of(threads / across);
        let lines = whole_tiles(height.output.div_ceil(bands), width.output).min(self.lines);
        [lines * width.output, self.columns.div_ceil(across).next_multiple_of(panel_vectors::<S>() * S::LANES)]
    }

    /// Copies the padded lines under the output `lines`.
    #[inline(always)]
    fn stage(&self, image: &[u8], lines: Range<usize>, staged: &mut [u8]) {
        let s = self.simd;
        let Geometry { height, width, channels, .. } = self.geometry;
        let pitch = pitch(&self.geometry);
        let line_bytes = self.geometry.line_bytes();
        let top = lines.start * height.stride;
        let count = height.span(lines.len());
        let inside = height.covered(lines.start).start..height.covered(lines.end - 1).end;
        let skipped = (inside.start + height.before).saturating_sub(top).min(count);
        let source = &image[inside.start * line_bytes..inside.end * line_bytes];
        let staged = &mut staged[..count * pitch];
        let padding = s.splat(i32::from_ne_bytes([self.padding; 4]));

        let (above, rest) = staged.split_at_mut(skipped * pitch);
        let (middle, below) = rest.split_at_mut(inside.len() * pitch);
        fill(s, above, padding);
        fill(s, below, padding);
        if width.before == 0 && pitch == line_bytes {
            return flip_into(s, source, middle);
        }
        for (line, target) in source.chunks(line_bytes).zip(middle.chunks_mut(pitch)) {
            let (left, rest) = target.split_at_mut(pitch.min(width.before * channels));
            let (centre, right) = rest.split_at_mut(line_bytes.min(rest.len()));
            fill(s, left, padding);
            flip_into(s, &line[..centre.len()], centre);
            fill(s, right, padding);
        }
    }

    fn compute(&self, image: &[u8], tile: &mut Tile<'_, u8>, staged: &mut [u8]) {
        let pixels = tile.rows();
        let columns = tile.columns();
        let width = self.geometry.width.output;
        self.simd.vectorize(
            #[inline(always)]
            || self.stage(image, pixels.start / width..pixels.end / width, staged),
        );
        for packed in self.panels.iter().filter(|packed| columns.contains(&packed.columns.start)) {
            let rows = Rows {
                bytes: &staged[packed.channel..],
                row_offsets: &self.row_offsets,
                offsets: &self.offsets,
                row_corrections: None,
            };
            let panel = Panel {
                weights: &packed.weights,
                biases: &packed.biases,
                clamp: &self.clamp,
                columns: packed.columns.start - columns.start..packed.columns.end - columns.start,
            };
            packed.requantizer.multiply(self.simd, &rows, &panel, tile);
        }
    }
}

#[inline(always)]
fn fill<S: Simd>(s: S, bytes: &mut [u8], value: S::Vector) {
    for chunk in bytes.chunks_mut(S::BYTES) {
        s.store(chunk, value);
    }
}

impl<S: Simd> Kernel for Convolution<S> {
    fn name(&self) -> &'static str {
        if self.geometry.taps() == 1 { "int8 dense" } else { "int8 convolution" }
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.geometry.height.span(self.lines) * pitch(&self.geometry) + SLACK
    }

    fn run(&self, buffers: Buffers<'_, '_>) -> Result<()> {
        let pixels = self.geometry.height.output * self.geometry.width.output;
        // About a cycle for each dot product and four for each vector of results, and as long as four more pixels
        // take for the weights to arrive.
        let cycles = (pixels + 4) * self.columns.div_ceil(S::LANES) * (self.offsets.len() + 4);
        let size = self.task_size(buffers.threads.sharing(cycles));
        let images = buffers.inputs[0].chunks(self.geometry.image_bytes());
        let output_bytes = pixels * self.columns;
        for (index, (image, output)) in images.zip(buffers.outputs[0].chunks_mut(output_bytes)).enumerate() {
            buffers.threads.tiles(output, self.columns, size, cycles, &|mut tile, staged| {
                self.compute(image, &mut tile, staged);
                self.epilogue.apply(&mut tile, self.columns, buffers.inputs, index * output_bytes);
            });
        }
        Ok(())
    }
}
