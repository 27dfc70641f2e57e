//! Batched products of two activations, whose right side is packed during the run, one strip at a time.
//!
//! With `x'` staged, `Σ (x - zx)(y - zy)` is `Σ x' y`, less `(zx + shift) Σ y` for each column and `zy Σ (x - zx)` for
//! each row. The first of those is the product with one more row, of zero points.

use std::iter::zip;

use bytemuck::cast_slice_mut;
use xconv_ir::Result;

use super::pool::row_sum;
use super::requantize::{Requantizer, requantizer};
use super::rescale::{Method, fits};
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::reference::quantized::Affine;
use crate::simd::batch::Batch;
use crate::simd::offsets::Offsets;
use crate::simd::product::{
    BLOCK_ROWS, Block, Matrix, MicroKernel, Order, PerColumn, Rows, Sizes, ZEROS, micro_kernel,
};
use crate::simd::vector::{MAX_BYTES, Simd, compiled};
use crate::simd::{split_scratch, total_scratch, transpose};
use crate::threads::Tile;

pub(super) struct MatMul<S: Simd> {
    simd: S,
    kernel: Box<dyn MicroKernel>,
    batch: Batch,
    zero_points: [i32; 2],
    requantizer: Box<dyn Requantizer>,
    row_offsets: Offsets,
    offsets: Offsets,
}

impl<S: Simd> MatMul<S> {
    pub fn new(simd: S, isa: Isa, batch: Batch, [x, y, out]: [Affine; 3], factor: f64, method: Method) -> Option<Self> {
        let Batch { rows, depth, .. } = batch;
        let kernel = micro_kernel(isa);
        let Sizes { step, activation_bytes: size, .. } = kernel.sizes();
        if !fits(depth, 0, factor) {
            return None;
        }
        Some(Self {
            simd,
            kernel,
            batch,
            zero_points: [x.zero_point, y.zero_point],
            requantizer: requantizer(simd, method, &[PerColumn([factor; MAX_BYTES])], out),
            row_offsets: Offsets::spaced(rows + 1, depth * size)?,
            offsets: Offsets::spaced(depth.div_ceil(step), step * size)?,
        })
    }

    /// The bytes of the left side transposed, staged and gathered, of its row corrections, of a strip, and of a block's sums.
    fn scratch_parts(&self) -> [usize; 6] {
        let Batch { rows, depth, transposed, .. } = self.batch;
        let sizes = self.kernel.sizes();
        [
            if transposed[0] { rows * depth } else { 0 },
            ((rows + 1) * depth + sizes.step) * sizes.activation_bytes,
            self.kernel.gathered_bytes(rows, self.offsets.len()),
            rows * size_of::<i32>(),
            sizes.packed_bytes(self.offsets.len(), sizes.strip),
            BLOCK_ROWS * sizes.strip * size_of::<i32>(),
        ]
    }

    fn compute(&self, [x, y]: [&[u8]; 2], tile: &mut Tile<'_, u8>, scratch: &mut [u8]) {
        let s = self.simd;
        let sizes = self.kernel.sizes();
        let Batch { depth, columns, transposed, .. } = self.batch;
        let [upright, staged, room, corrections, packed, sums] = split_scratch(scratch, self.scratch_parts());
        let corrections: &mut [i32] = cast_slice_mut(corrections);
        let sums: &mut [i32] = cast_slice_mut(sums);
        let x = if transposed[0] {
            transpose(x, depth, upright);
            &*upright
        } else {
            x
        };
        let (own, last) = staged.split_at_mut(x.len() * sizes.activation_bytes);
        self.kernel.stage(x, own);
        self.kernel.pad(self.zero_points[0] as i8, last);
        compiled!(s, {
            for (row, correction) in zip(x.chunks(depth), &mut *corrections) {
                *correction = row_sum(s, row, self.zero_points[0]).wrapping_mul(-self.zero_points[1]);
            }
        });

        let rows = self.kernel.gather(Rows::new(staged, &self.row_offsets, 0..self.batch.rows, &self.offsets), room);
        let zero_points = Rows::new(staged, &self.row_offsets, self.batch.rows..self.batch.rows + 1, &self.offsets);
        let order = if transposed[1] { Order::Columns } else { Order::Rows(columns) };
        let y = Matrix { bytes: y, order, depth, columns, run: depth };
        let all = tile.columns();
        for first in all.clone().step_by(sizes.strip) {
            let strip = y.part(first..all.end.min(first + sizes.strip));
            let mut starts = ZEROS;
            self.kernel.pack(&strip, packed);
            self.kernel.multiply(&zero_points, packed, strip.columns, &ZEROS.0, sums);
            zip(&mut starts.0, &sums[..sizes.strip]).for_each(|(start, sum)| *start = sum.wrapping_neg());
            let left = first - all.start;
            for block in rows.blocks(sizes.strip) {
                self.kernel.multiply(&block, packed, strip.columns, &starts.0, sums);
                let rows = block.range(tile.rows().start);
                let sums = Block { rows, strip: 0, columns: left..left + strip.columns, sums };
                self.requantizer.write(&sums, &corrections[block.range(0)], tile);
            }
        }
    }
}

impl<S: Simd> Kernel for MatMul<S> {
    fn name(&self) -> &'static str {
        "int8 batch product"
    }

    fn thread_scratch_bytes(&self) -> usize {
        total_scratch(&self.scratch_parts())
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let Batch { rows, depth, columns, .. } = self.batch;
        let cycles = outputs[0].len().saturating_mul(depth + 16) / 64 + inputs[1].len();
        let across = threads.sharing(cycles).div_ceil(outputs[0].len() / (rows * columns));
        let width = columns.div_ceil(across).next_multiple_of(self.kernel.sizes().strip);
        threads.tiles(outputs[0], columns, [rows, width], cycles, &|mut tile, scratch| {
            self.compute(self.batch.matrices([inputs[0], inputs[1]], tile.rows().start), &mut tile, scratch);
        });
        Ok(())
    }
}
