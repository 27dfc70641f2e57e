//! Batched products of two activations, whose right side is packed during the run, one panel at a time.
//!
//! With `x'` flipped, `Σ (x - zx)(y - zy)` is `Σ x' y`, less `(zx + flip) Σ y` for each column and `zy Σ (x - zx)` for
//! each row.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};
use xconv_ir::Result;

use super::pool::row_sum;
use super::rescale::{Method, fits};
use super::tiles::{self, Panel, Requantizer, Rows, flip_into, panel_vectors};
use crate::aligned::ALIGNMENT;
use crate::kernel::{Buffers, Kernel};
use crate::reference::quantized::Affine;
use crate::simd::batch::Batch;
use crate::simd::vector::{Clamp, MAX_BYTES, Simd, compiled};
use crate::threads::Tile;

pub(super) struct MatMul<S: Simd> {
    simd: S,
    batch: Batch,
    zero_points: [i32; 2],
    requantizer: Box<dyn Requantizer<S>>,
    clamp: Clamp<S>,
    row_offsets: Vec<u32>,
    offsets: Vec<u32>,
}

impl<S: Simd> MatMul<S> {
    pub fn new(simd: S, batch: Batch, [x, y, out]: [Affine; 3], factor: f64, method: Method) -> Option<Self> {
        let Batch { rows, depth, .. } = batch;
        let bytes = u32::try_from(rows * depth + 4).ok().filter(|_| fits(depth, 0, factor))? - 4;
        Some(Self {
            simd,
            batch,
            zero_points: [x.zero_point, y.zero_point],
            requantizer: tiles::requantizer(method, panel_vectors::<S>(), &|_| factor),
            clamp: super::clamp(out),
            row_offsets: (0..bytes).step_by(depth).collect(),
            offsets: (0..depth as u32).step_by(4).collect(),
        })
    }

    /// The scratch bytes of the left side, its row corrections and a panel.
    fn scratch_parts(&self) -> [usize; 3] {
        let Batch { rows, depth, .. } = self.batch;
        let panel = self.offsets.len() * panel_vectors::<S>() * size_of::<S::Weights>();
        [rows * depth + 3, rows * size_of::<i32>(), panel].map(|bytes| bytes.next_multiple_of(ALIGNMENT))
    }

    #[inline(always)]
    fn stage(&self, x: &[u8], staged: &mut [u8], row_corrections: &mut [i32]) {
        let s = self.simd;
        let Batch { rows, depth, transposed, .. } = &self.batch;
        let staged = &mut staged[..x.len()];
        if transposed[0] {
            for (row, target) in staged.chunks_mut(*depth).enumerate() {
                target.iter_mut().zip(x[row..].iter().step_by(*rows)).for_each(|(target, &value)| *target = value);
            }
        }
        for (row, correction) in if transposed[0] { &*staged } else { x }.chunks(*depth).zip(row_corrections) {
            *correction = row_sum(s, row, self.zero_points[0]).wrapping_mul(-self.zero_points[1]);
        }
        if transposed[0] {
            staged.iter_mut().for_each(|value| *value = value.wrapping_add(S::FLIP as u8));
        } else {
            flip_into(s, x, staged);
        }
    }

    /// Four values from `top` down, for a vector of columns. Those past the matrix's depth are zero.
    #[inline(always)]
    fn gather(&self, y: &[u8], top: usize, columns: Range<usize>) -> S::Vector {
        let Batch { depth, columns: width, transposed, .. } = self.batch;
        let mut lanes = [[0; 4]; MAX_BYTES / 4];
        let whole = top + 4 <= depth && columns.len() == S::LANES;
        if whole && transposed[1] {
            for (lane, four) in lanes[..S::LANES].iter_mut().enumerate() {
                four.copy_from_slice(&y[(columns.start + lane) * depth + top..][..4]);
            }
        } else if whole {
            let [a, b, c, d] = [0, 1, 2, 3].map(|row| &y[(top + row) * width + columns.start..][..S::LANES]);
            for lane in 0..S::LANES {
                let four =
                    u32::from(a[lane]) | u32::from(b[lane]) << 8 | u32::from(c[lane]) << 16 | u32::from(d[lane]) << 24;
                lanes[lane] = four.to_le_bytes();
            }
        } else {
            for (four, column) in lanes.iter_mut().zip(columns) {
                for (value, row) in four.iter_mut().zip(top..depth) {
                    *value = y[if transposed[1] { column * depth + row } else { row * width + column }];
                }
            }
        }
        self.simd.load(lanes.as_flattened())
    }

    #[inline(always)]
    fn pack(&self, y: &[u8], columns: &Range<usize>, weights: &mut [S::Weights], biases: &mut [S::Vector]) {
        let s = self.simd;
        let vectors = biases.len();
        for (vector, bias) in biases.iter_mut().enumerate() {
            let first = columns.start + vector * S::LANES;
            let mut sums = S::Vector::zeroed();
            for (index, &top) in self.offsets.iter().enumerate() {
                let packed = s.weights(self.gather(y, top as usize, first..columns.end.min(first + S::LANES)));
                sums = s.dot(sums, s.splat(i32::from_ne_bytes([1; 4])), packed);
                weights[index * vectors + vector] = packed;
            }
            *bias = s.mul(sums, s.splat(-self.zero_points[0] - S::FLIP));
        }
    }

    fn compute(&self, [x, y]: [&[u8]; 2], tile: &mut Tile<'_, u8>, scratch: &mut [u8]) {
        let [staged_bytes, corrections_bytes, panel_bytes] = self.scratch_parts();
        let (staged, rest) = scratch.split_at_mut(staged_bytes);
        let (row_corrections, weights) = rest[..corrections_bytes + panel_bytes].split_at_mut(corrections_bytes);
        let row_corrections = cast_slice_mut(row_corrections);
        let weights = cast_slice_mut(weights);
        compiled!(self.simd, self.stage(x, staged, row_corrections));
        let rows = Rows {
            bytes: staged,
            row_offsets: &self.row_offsets,
            offsets: &self.offsets,
            row_corrections: Some(row_corrections),
        };
        let all = tile.columns();
        let width = panel_vectors::<S>() * S::LANES;
        for first in all.clone().step_by(width) {
            let columns = first..all.end.min(first + width);
            let biases = &mut [S::Vector::zeroed(); 4][..columns.len().div_ceil(S::LANES)];
            compiled!(self.simd, self.pack(y, &columns, weights, biases));
            let columns = columns.start - all.start..columns.end - all.start;
            let panel = Panel { weights, biases, clamp: &self.clamp, columns };
            self.requantizer.multiply(self.simd, &rows, &panel, tile);
        }
    }
}

impl<S: Simd> Kernel for MatMul<S> {
    fn name(&self) -> &'static str {
        "int8 batch product"
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.scratch_parts().iter().sum()
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let Batch { rows, depth, columns, .. } = self.batch;
        let cycles = outputs[0].len().saturating_mul(depth + 16) / 64 + inputs[1].len();
        let across = threads.sharing(cycles).div_ceil(outputs[0].len() / (rows * columns));
        let width = columns.div_ceil(across).next_multiple_of(panel_vectors::<S>() * S::LANES);
        threads.tiles(outputs[0], columns, [rows, width], cycles, &|mut tile, scratch| {
            self.compute(self.batch.matrices([inputs[0], inputs[1]], tile.rows().start), &mut tile, scratch);
        });
        Ok(())
    }
}
