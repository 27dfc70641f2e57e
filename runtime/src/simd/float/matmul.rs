//! Batched products whose right side is packed during the run, one panel at a time.
//!
//! A few rows, such as a decoder's queries, do not repay packing the whole of its cache. That is read where it lies.

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::fold::{PARTIALS, dots};
use super::gemm::MAX_ROWS;
use super::panels::{Packed, Panels};
use super::tiles::{HEIGHT, Rows};
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::batch::Batch;
use crate::simd::offsets::Offsets;
use crate::simd::prefetch;
use crate::simd::vector::{compiled, quad, with_simd};
use crate::threads::Tile;

pub(super) struct MatMul {
    isa: Isa,
    /// Those of the right side.
    panels: Panels,
    batch: Batch,
    /// Of the rows of the left side.
    starts: Offsets,
    steps: Offsets,
    /// Whether a transposed right side is multiplied as it is stored.
    is_dots: bool,
    /// Whether an upright one is.
    is_unpacked: bool,
}

impl MatMul {
    pub fn new(isa: Isa, batch: Batch) -> Option<Self> {
        let Batch { rows, depth, columns, transposed, .. } = batch;
        let [pitch, step] = if transposed[0] { [1, rows] } else { [depth, 1] };
        let starts = Offsets::spaced(rows, pitch)?;
        let steps = Offsets::spaced(depth, step)?;
        let is_dots = transposed == [false, true] && rows <= HEIGHT && depth >= PARTIALS;
        let panels = Panels::new(isa, 1, depth, columns);
        let is_unpacked = !transposed[1] && rows <= HEIGHT && columns.is_multiple_of(panels.lanes);
        Some(Self { isa, panels, batch, starts, steps, is_dots, is_unpacked })
    }

    fn compute(&self, [x, y]: [&[f32]; 2], tile: &mut Tile<'_, f32>, packed: &mut [f32]) {
        let Batch { depth, columns, transposed, .. } = self.batch;
        let rows = Rows { values: x, starts: &self.starts, steps: &self.steps, group_step: 0 };
        let left = tile.columns().start;
        let panels = self.panels.narrowed(tile.columns().len());
        if self.is_unpacked {
            if left == 0 {
                prefetch::load(cast_slice(y));
            }
            return panels.multiply(Packed::Unpacked(&y[left..], columns), &rows, 0, &[], super::UNBOUNDED, tile);
        }
        let (column_step, step) = if transposed[1] { (depth, 1) } else { (1, columns) };
        panels.pack(packed, y, |column| (left + column) * column_step, step);
        panels.multiply(Packed::Floats(packed), &rows, 0, &[], super::UNBOUNDED, tile);
    }

    /// The right side is transposed, so each result is the dot product of two rows.
    fn compute_dots(&self, [x, y]: [&[f32]; 2], all: &[f32], tile: &mut Tile<'_, f32>) {
        let depth = self.batch.depth;
        let columns = y[tile.columns().start * depth..tile.columns().end * depth].chunks(4 * depth);
        with_simd!(self.isa, s => compiled!(s, {
            for (left, stored) in zip((0..).step_by(4), columns) {
                prefetch::stream(s, cast_slice(stored), cast_slice(all));
                // The last column stands in for those that are lacking.
                let four = quad!(|column| &stored[(column * depth).min(stored.len() - depth)..][..depth]);
                let right = tile.columns().len().min(left + 4);
                for (row, results) in zip(x.chunks_exact(depth), tile.lines(tile.rows(), left..right)) {
                    let sums = dots(s, row, four);
                    match results.first_chunk_mut() {
                        Some(whole) => *whole = sums,
                        None => results.copy_from_slice(&sums[..results.len()]),
                    }
                }
            }
        }));
    }
}

impl Kernel for MatMul {
    fn name(&self) -> &'static str {
        "f32 batch product"
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.panels.narrowed(self.panels.width).len() * size_of::<f32>()
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let Batch { rows, depth, columns, .. } = self.batch;
        let operands: [&[f32]; 2] = [cast_slice(inputs[0]), cast_slice(inputs[1])];
        let output: &mut [f32] = cast_slice_mut(outputs[0]);
        let cycles = output.len().saturating_mul(depth) / 12 + operands[1].len();
        let width = if self.is_dots { MAX_ROWS } else { self.panels.width };
        threads.tiles(output, columns, [rows, width], cycles, &|mut tile, scratch| {
            let matrices = self.batch.matrices(operands, tile.rows().start);
            match self.is_dots {
                true => self.compute_dots(matrices, operands[1], &mut tile),
                false => self.compute(matrices, &mut tile, cast_slice_mut(&mut scratch[..self.thread_scratch_bytes()])),
            }
        });
        Ok(())
    }
}
