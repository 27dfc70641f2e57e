//! A matrix product (GEMM) with constant weights, cut into tiles for the caches and the threads.

use std::iter::zip;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;
use xconv_ir::{DType, Tensor};

use super::panels::{Packed, Panels};
use super::tiles::{HEIGHT, Rows};
use crate::aligned::Aligned;
use crate::simd::Target;
use crate::simd::cache::Cached;
use crate::simd::offsets::Offsets;
use crate::threads::{Threads, Tile};

/// The most rows of a tile.
pub(super) const MAX_ROWS: usize = 40 * HEIGHT;

/// Weights up to this size stay in the second-level cache while rows stream past them.
const CACHED_BYTES: usize = 384 << 10;

/// A tile of short rows has so many of them that they take this much of the first-level cache.
const FIRST_LEVEL_FLOATS: usize = 4 << 10;

/// The results of a tile stay in the second-level cache too.
const TILE_FLOATS: usize = 24 << 10;

/// Where the rows of the left side lie: one for each pixel of `[images, lines, columns]`.
pub(super) struct RowLayout {
    lines: usize,
    columns: usize,
    /// From an image, a line and a column to the next.
    pitches: [usize; 3],
    /// [`Rows`] explains these.
    steps: Offsets,
    group_step: usize,
}

impl RowLayout {
    /// There is none if a row's start needs more than 32 bits.
    pub fn new(sizes: [usize; 3], pitches: [usize; 3], steps: Offsets, group_step: usize) -> Option<Self> {
        let last = zip(sizes, pitches).map(|(size, pitch)| (size - 1).saturating_mul(pitch));
        u32::try_from(last.fold(0, usize::saturating_add)).ok()?;
        let [_, lines, columns] = sizes;
        Some(Self { lines, columns, pitches, steps, group_step })
    }

    /// At most so many plain `rows`, which are `pitch` apart. Each group takes the next `depth` values of them.
    pub fn matrix(rows: usize, pitch: usize, depth: usize) -> Option<Self> {
        Self::new([1, 1, rows], [0, 0, pitch], Offsets::spaced(depth, 1)?, depth)
    }

    /// Fills `starts` for the rows from `first` on.
    fn locate(&self, first: usize, starts: &mut [u32]) {
        let [image_pitch, line_pitch, column_pitch] = self.pitches;
        let mut done = 0;
        while done < starts.len() {
            let line = (first + done) / self.columns;
            let column = (first + done) % self.columns;
            let count = (self.columns - column).min(starts.len() - done);
            let mut next =
                (line / self.lines * image_pitch + line % self.lines * line_pitch + column * column_pitch) as u32;
            for start in &mut starts[done..done + count] {
                *start = next;
                next = next.wrapping_add(column_pitch as u32);
            }
            done += count;
        }
    }
}

/// A way to fill panels.
#[derive(Clone, Copy)]
pub(super) enum Method {
    Convolution,
    Depthwise,
    Transposed { taps: usize },
    Winograd,
}

/// Constant weights, in panels.
pub(super) struct Weights {
    panels: Panels,
    cached: Arc<Cached<Aligned>>,
    is_half: bool,
}

impl Weights {
    /// `pack` fills the panels, which start as zeros.
    pub fn new(
        target: Target<'_>,
        source: &Tensor,
        panels: Panels,
        method: Method,
        pack: &dyn Fn(&[f32], &mut [f32]),
    ) -> Option<Self> {
        let (name, taps) = match method {
            Method::Convolution => ("f32", 0),
            Method::Depthwise => ("f32 depthwise", 0),
            Method::Transposed { taps } => ("f32 transposed", taps),
            Method::Winograd => ("f32 Winograd", 0),
        };
        let bytes = panels.len().checked_mul(size_of::<f32>())?;
        // Weights that stay in the cache are better widened once, and transformed ones are no longer float16.
        let is_half = source.dtype() == DType::F16 && bytes > CACHED_BYTES && matches!(method, Method::Convolution);
        let layout = (name, [panels.groups, panels.depth, panels.columns, taps]);
        let cached = target.cache.get(source.bytes(), layout, &|| {
            let mut packed = if is_half { Aligned::try_zeroed(bytes).ok()? } else { target.room(bytes)? };
            pack(&super::widened(source), cast_slice_mut(&mut packed));
            if !is_half {
                return Some(packed);
            }
            let mut halves = target.room(bytes / 2)?;
            cast_slice_mut::<u8, f16>(&mut halves).convert_from_f32_slice(cast_slice(&packed));
            Some(halves)
        })?;
        Some(Self { panels, cached, is_half })
    }
}

pub(super) struct Gemm {
    pub panels: Panels,
    weights: Arc<Cached<Aligned>>,
    is_half: bool,
    layout: RowLayout,
    /// Empty if there is none.
    bias: Vec<f32>,
    bounds: (f32, f32),
}

impl Gemm {
    pub fn new(
        Weights { panels, cached, is_half }: Weights,
        layout: RowLayout,
        bias: &[f32],
        bounds: (f32, f32),
    ) -> Self {
        Self { panels, weights: cached, is_half, layout, bias: bias.to_vec(), bounds }
    }

    pub fn thread_scratch_bytes(&self) -> usize {
        if self.is_half { self.panels.width * self.panels.depth * size_of::<f32>() } else { 0 }
    }

    pub fn row_len(&self) -> usize {
        self.panels.groups * self.panels.columns
    }

    /// Fills `output`, and calls `then` on each tile while it is still in the cache.
    pub fn run(
        &self,
        threads: &mut Threads,
        values: &[f32],
        output: &mut [f32],
        then: impl Fn(&mut Tile<'_, f32>) + Sync,
    ) {
        let Panels { groups, depth, columns, width, .. } = self.panels;
        let row_len = self.row_len();
        let rows = output.len() / row_len;
        // Fetching a weight costs about as much as four multiplications by it.
        let cycles = (rows + 4).saturating_mul(self.panels.len()) / 16;
        let even = |count: usize| rows.div_ceil(count).next_multiple_of(HEIGHT);
        let shape = if self.panels.len() * size_of::<f32>() <= CACHED_BYTES && rows >= row_len.min(MAX_ROWS) {
            let height = (FIRST_LEVEL_FLOATS / depth.max(row_len)).clamp(8 * HEIGHT, MAX_ROWS);
            [even(rows.div_ceil(height).next_multiple_of(threads.sharing(cycles))), row_len]
        } else {
            // Several panels, so that what follows has long rows to work on, but enough tiles for every thread.
            let height = even(rows.div_ceil(MAX_ROWS));
            let tasks = if threads.sharing(cycles) > 1 { 4 * threads.sharing(cycles) } else { 1 };
            let panels = (TILE_FLOATS / height).min(columns.div_ceil(tasks)).next_multiple_of(width);
            [height, if groups > 1 { columns } else { panels }]
        };
        let RowLayout { steps, group_step, .. } = &self.layout;
        threads.tiles(output, row_len, shape, cycles, &|mut tile, scratch| {
            let starts = &mut [0; MAX_ROWS][..tile.rows().len()];
            self.layout.locate(tile.rows().start, starts);
            let rows = Rows { values, starts, steps, group_step: *group_step };
            let packed = match self.is_half {
                true => {
                    Packed::Halves(&self.weights.packed, cast_slice_mut(&mut scratch[..self.thread_scratch_bytes()]))
                }
                false => Packed::Floats(cast_slice(&self.weights.packed)),
            };
            self.panels.multiply(packed, &rows, tile.columns().start, &self.bias, self.bounds, &mut tile);
            then(&mut tile);
        });
    }
}
