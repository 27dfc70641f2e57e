//! Batched products whose right side is packed during the run, one panel at a time.

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::gemm::MAX_ROWS;
use super::panels::{Panels, Rows};
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::batch::Batch;

pub(super) struct MatMul {
    panels: Panels,
    batch: Batch,
    /// Where a row's values lie from its start, if they do not adjoin.
    segments: Vec<usize>,
}

impl MatMul {
    pub fn new(isa: Isa, batch: Batch) -> Self {
        let segments = (0..if batch.transposed[0] { batch.depth } else { 1 }).map(|k| k * batch.rows).collect();
        Self { panels: Panels::new(isa, 1, batch.depth, batch.columns), batch, segments }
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
        let Panels { depth, columns, width, .. } = self.panels;
        let x: &[f32] = cast_slice(inputs[0]);
        let y: &[f32] = cast_slice(inputs[1]);
        let output: &mut [f32] = cast_slice_mut(outputs[0]);
        let row_step = if self.batch.transposed[0] { 1 } else { depth };
        let (column_step, step) = if self.batch.transposed[1] { (depth, 1) } else { (1, columns) };
        let cycles = output.len().saturating_mul(depth) / 12 + y.len();
        threads.tiles(output, columns, [self.batch.rows, width], cycles, &|mut tile, scratch| {
            let top = tile.rows().start;
            let left = tile.columns().start;
            let [values, y] = self.batch.matrices([x, y], top);
            let panels = self.panels.narrowed(tile.columns().len());
            let packed = cast_slice_mut(&mut scratch[..self.thread_scratch_bytes()]);
            panels.pack(packed, y, |column| (left + column) * column_step, step);
            for first in (0..self.batch.rows).step_by(MAX_ROWS) {
                let row_offsets = &mut [0; MAX_ROWS][..MAX_ROWS.min(self.batch.rows - first)];
                row_offsets.iter_mut().zip(first..).for_each(|(start, row)| *start = row * row_step);
                let segments = &self.segments;
                let rows = Rows { values, row_offsets, segments, length: depth / segments.len(), group_step: 0 };
                let mut part = tile.part(top + first..top + first + row_offsets.len());
                panels.multiply(packed, &rows, 0, &[], super::UNBOUNDED, &mut part);
            }
        });
        Ok(())
    }
}
