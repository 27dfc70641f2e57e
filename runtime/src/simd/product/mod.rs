//! The integer matrix product under int8, int16x8 and dynamic-range layers. Weights of four bits have [`nibbles`].
//!
//! It has three parts, none of which knows the others' business:
//! - A [`MicroKernel`] multiplies. It decides how activations are staged and weights are packed.
//! - A [`Product`] cuts a layer into bands of the image and strips of columns, and hands out each [`Block`] of sums.
//! - The layer, as a [`Sink`], turns those sums into its own type, and then runs its
//!   [`Epilogue`](super::epilogue::Epilogue).
//!
//! A task first stages the input lines under its band: padded, and in its own cache. Each line of a window is then a
//! run of activations, read a step at a time. The weights are zero where a run is overshot, so a first layer with three
//! channels wastes less than a step in a run.

#[cfg(any(target_arch = "x86_64", test))]
mod amx;
mod check;
mod finish;
mod instructions;
mod matrix;
mod micro;
pub(super) mod nibbles;
mod rows;
#[cfg(target_arch = "aarch64")]
mod smmla;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod tile_unit;
mod weights;
mod winograd;

use std::ops::Range;

use bytemuck::cast_slice_mut;

pub(crate) use self::check::multiplies_rightly;
pub(super) use self::finish::{Fused, Sink, ToBytes, ToReals};
pub(super) use self::instructions::micro_kernel;
pub(super) use self::matrix::{Matrix, Order};
pub(super) use self::micro::{MicroKernel, Sizes};
pub(super) use self::rows::{BLOCK_ROWS, Rows};
#[cfg(target_arch = "x86_64")]
pub(crate) use self::tile_unit::request_amx;
pub(super) use self::weights::Filter;
use self::weights::{Packed, Strip};
use self::winograd::Winograd;
use super::geometry::Geometry;
use super::offsets::Offsets;
use super::vector::MAX_BYTES;
use super::{Target, prefetch};
use crate::aligned::ALIGNMENT;
use crate::threads::{Threads, Tile, TileTask};

/// A band's input or output should take about this much of the first-level cache.
const BAND_BYTES: usize = 16 << 10;
/// Every band reads all the weights, so it has a pixel for each of these many bytes of them.
const WEIGHT_BYTES_PER_PIXEL: usize = 2 << 10;
const BAND_PIXELS: Range<usize> = 48..512;
/// Wider dilations and strides are left to the reference kernel.
const MAX_STAGED_BYTES: usize = 1 << 28;

/// A number for each column of a strip.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct PerColumn<T>(pub [T; MAX_BYTES]);

pub(super) static ZEROS: PerColumn<i32> = PerColumn([0; MAX_BYTES]);

/// Finished sums.
pub(super) struct Block<'a> {
    pub rows: Range<usize>,
    /// The strip's index in its product.
    pub strip: usize,
    /// Counted from the left of the task's tile.
    pub columns: Range<usize>,
    /// A whole strip for each row, aligned to 64. What lies past the columns is stale.
    pub sums: &'a [i32],
}

/// The left operand of one task.
pub(super) struct Band<'a> {
    /// A whole image of int8.
    pub image: &'a [u8],
    pub padding: i8,
    /// For each strip, what its sums start from. They start from zero if there are none.
    pub starts: &'a [PerColumn<i32>],
    pub pixels: Range<usize>,
    pub columns: Range<usize>,
}

impl<'a> Band<'a> {
    pub fn new<T>(image: &'a [u8], padding: i8, starts: &'a [PerColumn<i32>], tile: &Tile<'_, T>) -> Self {
        Self { image, padding, starts, pixels: tile.rows(), columns: tile.columns() }
    }

    fn starts(&self, strip: usize) -> &'a [i32] {
        &self.starts.get(strip).unwrap_or(&ZEROS).0
    }

    /// The strips that lie in its columns, with their indices.
    fn strips<'s>(&self, all: &'s [Strip]) -> impl Iterator<Item = (usize, &'s Strip)> + use<'s> {
        let Range { start, end } = self.columns;
        // Most bands take all of them, and a search would wait for memory at each step.
        let first = if start == 0 { 0 } else { all.partition_point(|strip| strip.columns.start < start) };
        all.iter().enumerate().skip(first).take_while(move |(_, strip)| strip.columns.start < end)
    }

    /// The columns of a strip, counted from the band's left.
    fn within(&self, strip: &Strip) -> Range<usize> {
        strip.columns.start - self.columns.start..strip.columns.end - self.columns.start
    }

    fn block<'s>(&self, rows: Range<usize>, (index, strip): (usize, &Strip), sums: &'s [i32]) -> Block<'s> {
        Block { rows, strip: index, columns: self.within(strip), sums }
    }
}

enum Algorithm {
    Direct { row_offsets: Offsets, offsets: Offsets },
    Winograd(Winograd),
}

/// A convolution or a dense layer with constant int8 weights, as a product whose rows are the windows of an image.
pub(super) struct Product {
    kernel: Box<dyn MicroKernel>,
    sizes: Sizes,
    geometry: Geometry,
    columns: usize,
    groups: usize,
    weights: Packed,
    /// The activations in a staged line.
    pitch: usize,
    /// The most output lines in a band.
    lines: usize,
    /// The steps of a window.
    steps: usize,
    algorithm: Algorithm,
}

/// How many of the lines of an image a band should have.
fn band_lines(geometry: &Geometry, pitch: usize, filter: &Filter, tile_rows: usize) -> usize {
    let Geometry { height, width, .. } = geometry;
    let line_bytes = pitch.saturating_mul(height.stride).max(width.output * filter.columns);
    let pixels = (filter.bytes.len() / WEIGHT_BYTES_PER_PIXEL).clamp(BAND_PIXELS.start, BAND_PIXELS.end);
    let lines = (BAND_BYTES / line_bytes).max(pixels.div_ceil(width.output));
    whole_tiles(lines, width.output, tile_rows).min(height.output)
}

/// Rounds a count of lines up until their pixels fill whole tiles, unless it is too small to be changed so lightly.
fn whole_tiles(lines: usize, width: usize, tile_rows: usize) -> usize {
    (lines..=lines + lines / 4).find(|lines| (lines * width).is_multiple_of(tile_rows)).unwrap_or(lines)
}

impl Product {
    pub fn new(target: Target<'_>, geometry: Geometry, filter: &Filter) -> Option<Self> {
        let kernel = micro_kernel(target.isa);
        let sizes = kernel.sizes();
        let geometry = geometry.tall();
        let Geometry { height, width, channels, .. } = geometry;
        let depth = filter.depth() / geometry.taps();
        let groups = channels / depth;
        let columns = filter.columns;
        let steps = filter.depth().div_ceil(sizes.step);
        if let Some((winograd, weights)) = Winograd::new(target, &geometry, filter) {
            let [lines, pitch] = winograd.band();
            let algorithm = Algorithm::Winograd(winograd);
            return Some(Self { kernel, sizes, geometry, columns, groups, weights, pitch, lines, steps, algorithm });
        }

        let pitch = width.span(width.output).checked_mul(channels)?;
        let lines =
            band_lines(&geometry, pitch.saturating_mul(sizes.activation_bytes), filter, kernel.tile_rows(steps));
        height.span(lines).checked_mul(pitch).filter(|&count| count <= MAX_STAGED_BYTES / sizes.activation_bytes)?;
        let run_taps = if width.dilation == 1 && groups == 1 { width.taps } else { 1 };
        let run = run_taps * depth;
        let weights = filter.packed(target, &*kernel, groups, run)?;

        let in_bytes = |offset: usize| offset * sizes.activation_bytes;
        let window =
            |pixel| pixel / width.output * height.stride * pitch + pixel % width.output * width.stride * channels;
        let tap = |tap| tap / width.taps * height.dilation * pitch + tap % width.taps * width.dilation * channels;
        let runs = (0..geometry.taps()).step_by(run_taps).map(tap);
        let algorithm = Algorithm::Direct {
            row_offsets: Offsets::new((0..lines * width.output).map(window).map(in_bytes))?,
            offsets: Offsets::new(runs.flat_map(|start| (start..start + run).step_by(sizes.step)).map(in_bytes))?,
        };
        Some(Self { kernel, sizes, geometry, columns, groups, weights, pitch, lines, steps, algorithm })
    }

    /// Asks for what [`Self::compute`] reads first. In a large model it has left the caches since the last run.
    pub fn prefetch(&self) {
        if let Algorithm::Direct { row_offsets, offsets } = &self.algorithm {
            prefetch::start(row_offsets);
            prefetch::start(offsets);
        }
        let weights = &self.weights.packed;
        weights.prefetch_strip(0);
        weights.prefetch_strip(1);
        prefetch::start(&weights.bytes);
    }

    pub fn is_dense(&self) -> bool {
        self.geometry.taps() == 1
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    /// The elements of an input image, and those of its result. Images may have been joined into one.
    pub fn image_lens(&self) -> [usize; 2] {
        [self.geometry.image_bytes(), self.pixels() * self.columns]
    }

    fn pixels(&self) -> usize {
        self.geometry.height.output * self.geometry.width.output
    }

    /// For each strip, `value(column, the sum of its weights)`. Spare lanes repeat the last column.
    pub fn per_column<T: Copy>(&self, value: &dyn Fn(usize, i32) -> T) -> Vec<PerColumn<T>> {
        let each = |strip: &Strip| {
            let of = |lane: usize| value(strip.columns.start + lane, strip.totals.0[lane]);
            let mut values = PerColumn([of(strip.columns.len() - 1); MAX_BYTES]);
            (0..strip.columns.len()).for_each(|lane| values.0[lane] = of(lane));
            values
        };
        self.weights.packed.strips.iter().map(each).collect()
    }

    /// The sum of each column's weights.
    pub fn totals(&self) -> impl Iterator<Item = i32> {
        self.weights.packed.strips.iter().flat_map(|strip| &strip.totals.0[..strip.columns.len()]).copied()
    }

    /// The most rows of a task.
    pub fn task_rows(&self) -> usize {
        self.lines * self.geometry.width.output
    }

    /// The most sums in the blocks of one task, spare lanes included.
    pub fn task_sums(&self) -> usize {
        self.task_rows() * self.weights.packed.strips.len() * self.sizes.strip
    }

    fn staged_bytes(&self) -> usize {
        // The last run of a window may be overshot.
        let activations = self.geometry.height.span(self.lines) * self.pitch + self.sizes.step;
        (activations * self.sizes.activation_bytes).next_multiple_of(ALIGNMENT)
    }

    fn block_bytes(&self) -> usize {
        BLOCK_ROWS * self.sizes.strip * size_of::<i32>()
    }

    /// What [`Self::compute`] needs. It is a multiple of 64.
    pub fn scratch_bytes(&self) -> usize {
        let rest = match &self.algorithm {
            Algorithm::Direct { row_offsets, offsets } => {
                self.block_bytes() + self.kernel.gathered_bytes(row_offsets.len(), offsets.len())
            }
            Algorithm::Winograd(winograd) => winograd.scratch_bytes(),
        };
        self.staged_bytes() + rest
    }

    /// Calls `task` on tiles that cover the result of one image.
    pub fn share<T: Send>(&self, threads: &mut Threads, output: &mut [T], task: &TileTask<'_, T>) {
        let Geometry { height, width, .. } = self.geometry;
        // About a cycle for each dot product and four for each vector of results, and as long as four more pixels
        // take for the weights to arrive.
        let cycles = (self.pixels() + 4) * self.columns.div_ceil(self.sizes.lanes) * (self.steps + 4);
        let sharing = threads.sharing(cycles);
        // Threads keep to their own pixels, which they may well have written, unless there are too few to divide well.
        let few_pixels = self.pixels() < 32 * sharing;
        let across = if few_pixels && self.groups == 1 { sharing.min(self.weights.packed.strips.len()) } else { 1 };
        let bands = height.output.div_ceil(self.lines).next_multiple_of(sharing / across);
        let lines = match self.algorithm {
            Algorithm::Direct { .. } => {
                whole_tiles(height.output.div_ceil(bands), width.output, self.kernel.tile_rows(self.steps))
            }
            Algorithm::Winograd(_) => height.output.div_ceil(bands).next_multiple_of(winograd::RESULTS),
        };
        let columns = self.columns.div_ceil(across).next_multiple_of(self.sizes.strip);
        threads.tiles(output, self.columns, [lines.min(self.lines) * width.output, columns], cycles, task);
    }

    /// Gives `sink` the sums of staged activations and weights for a tile of [`Self::share`], always in one order.
    pub fn compute(&self, band: &Band<'_>, scratch: &mut [u8], sink: &mut dyn Sink) {
        let width = self.geometry.width.output;
        let lines = band.pixels.start / width..band.pixels.end / width;
        let (staged, scratch) = scratch[..self.scratch_bytes()].split_at_mut(self.staged_bytes());
        match &self.algorithm {
            Algorithm::Direct { row_offsets, offsets } => {
                self.stage(band, lines, staged);
                let (sums, room) = scratch.split_at_mut(self.block_bytes());
                let sums = cast_slice_mut(sums);
                let mut strips = band.strips(&self.weights.packed.strips).peekable();
                while let Some(&(_, &Strip { channel, .. })) = strips.peek() {
                    let group = &staged[channel * self.sizes.activation_bytes..];
                    let rows = self.kernel.gather(Rows::new(group, row_offsets, 0..band.pixels.len(), offsets), room);
                    while let Some((index, strip)) = strips.next_if(|(_, strip)| strip.channel == channel) {
                        let packed = &self.weights.packed.bytes[strip.start..];
                        self.weights.packed.prefetch_strip(index + 2);
                        let starts = band.starts(index);
                        let fuse = |fused| self.kernel.multiply_fused(&rows, packed, band.within(strip), starts, fused);
                        for block in rows
                            .after(sink.fused(index).inspect(Fused::prefetch).map_or(0, fuse))
                            .blocks(self.sizes.strip)
                        {
                            self.kernel.multiply(&block, packed, strip.columns.len(), starts, sums);
                            sink.take(band.block(block.range(band.pixels.start), (index, strip), sums));
                        }
                    }
                }
            }
            Algorithm::Winograd(winograd) => {
                let whole_patches = lines.len().next_multiple_of(winograd::RESULTS);
                self.stage(band, lines.start..lines.start + whole_patches, staged);
                winograd.compute(band, &self.weights.packed, staged, scratch, sink);
            }
        }
    }

    /// Copies the padded lines under the output `lines`.
    fn stage(&self, band: &Band<'_>, lines: Range<usize>, staged: &mut [u8]) {
        let Geometry { height, width, channels, .. } = self.geometry;
        let size = self.sizes.activation_bytes;
        let pitch = self.pitch * size;
        let line_len = self.geometry.line_bytes();
        let count = height.span(lines.len());
        let inside = height.covered(lines.start).start..height.covered(lines.end - 1).end;
        let skipped = (inside.start + height.before).saturating_sub(lines.start * height.stride).min(count);
        let source = &band.image[inside.start * line_len..inside.end * line_len];
        let pad = |staged: &mut [u8]| {
            if !staged.is_empty() {
                self.kernel.pad(band.padding, staged);
            }
        };

        let (above, rest) = staged[..count * pitch].split_at_mut(skipped * pitch);
        let (middle, below) = rest.split_at_mut(inside.len() * pitch);
        pad(above);
        pad(below);
        if width.before == 0 && self.pitch == line_len {
            return self.kernel.stage(source, middle);
        }
        for (line, target) in source.chunks(line_len).zip(middle.chunks_mut(pitch)) {
            let (left, rest) = target.split_at_mut(pitch.min(width.before * channels * size));
            let (centre, right) = rest.split_at_mut(rest.len().min(line_len * size));
            pad(left);
            self.kernel.stage(&line[..centre.len() / size], centre);
            pad(right);
        }
    }
}
