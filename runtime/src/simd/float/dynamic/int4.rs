//! Dense layers with 4-bit weights, which are read at that width.

use std::iter::zip;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use xconv_ir::op::Blockwise;
use xconv_ir::{Bytes, Result};

use super::{DynamicParameters, Quantizer, biases};
use crate::kernel::{Buffers, Call, Kernel};
use crate::reference::quantized::hybrid::Grid;
use crate::simd::cache::Cached;
use crate::simd::epilogue::Epilogue;
use crate::simd::product::nibbles::{CHUNK, Nibbles, Staged};
use crate::simd::vector::floats::within;
use crate::simd::vector::vectorized;
use crate::simd::{Target, prefetch, split_scratch, total_scratch};
use crate::threads::Tile;

/// Every task reads all the weights of its columns, for this many rows.
const TASK_ROWS: usize = 64;
/// The scales of so many columns can be asked for at once, and arrive while the task multiplies.
const TASK_COLUMNS: usize = 128;

/// Up to this length, f32 holds a sum of steps times levels exactly.
const MAX_EXACT_DEPTH: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 8);

pub(in crate::simd) struct Int4 {
    quantizer: Quantizer,
    /// With the scales of the blocks, whose address is a part of the key.
    weights: Arc<Cached<(Nibbles, Option<Bytes>)>>,
    rows: usize,
    depth: usize,
    /// For each column.
    scales: Vec<f32>,
    biases: Vec<f32>,
    bounds: (f32, f32),
    epilogue: Epilogue<f32>,
}

impl Int4 {
    /// With a scale for each block of a column.
    pub fn blockwise(call: Call<'_>, epilogue: Epilogue<f32>, target: Target<'_>) -> Option<Self> {
        let levels = call.inputs[1].constant?;
        let scales = call.inputs[2].constant?;
        let columns = levels.shape()[0];
        let depth = 2 * levels.shape()[1];
        if !(depth / scales.shape()[1]).is_multiple_of(CHUNK) {
            return None;
        }
        let layout = ("int4 blocks", [columns, scales.len(), scales.bytes().as_ptr().addr(), 0]);
        let weights = target.cache.get(levels.bytes(), layout, &|| {
            let packed = Nibbles::new(target, levels.bytes(), cast_slice(scales.bytes()), columns)?;
            Some((packed, Some(scales.bytes().clone())))
        })?;
        Some(Self {
            quantizer: Quantizer { isa: target.isa, asymmetric: true },
            weights,
            rows: call.inputs[0].ty.element_count()? / depth,
            depth,
            scales: vec![1.0; columns],
            biases: biases(call, columns)?,
            bounds: call.op.activation().bounds(),
            epilogue,
        })
    }

    /// Whether [`Self::per_column`] gives the numbers that int8 weights of the same values do.
    pub(super) fn is_exact(depth: usize) -> bool {
        depth.is_multiple_of(CHUNK) && depth <= MAX_EXACT_DEPTH
    }

    /// With a scale for each column. The filter's values must fit four bits.
    pub(super) fn per_column(layer: DynamicParameters<'_>, rows: usize, epilogue: Epilogue<f32>) -> Option<Self> {
        let DynamicParameters { target, filter, quantizer, scales, biases, bounds } = layer;
        let weights = target.cache.get(&filter.bytes, ("int4", [filter.columns, 0, 0, 0]), &|| {
            let levels: Vec<u8> = cast_slice(&filter.bytes).iter().copied().map(Blockwise::pack).collect();
            Some((Nibbles::new(target, &levels, &vec![f16::ONE; filter.columns], filter.columns)?, None))
        })?;
        Some(Self { quantizer, weights, rows, depth: filter.depth(), scales, biases, bounds, epilogue })
    }

    /// The bytes of the input's grids, stored values and corrections.
    fn scratch_parts(&self) -> [usize; 3] {
        [size_of::<Grid>(), self.depth, self.depth / CHUNK * size_of::<i32>()].map(|bytes| self.rows * bytes)
    }

    #[inline(always)]
    fn scale(&self, grids: &[Grid], tile: &mut Tile<'_, f32>) {
        let left = tile.columns().start;
        let totals = &self.weights.packed.0.totals[left..];
        let bounds = self.bounds;
        for row in tile.rows() {
            let grid = grids[row];
            let columns = zip(totals, zip(&self.scales[left..], &self.biases[left..]));
            for (sum, (total, (scale, bias))) in zip(tile.row(row), columns) {
                *sum = within((*sum - grid.zero_point * total) * (scale * grid.scale) + bias, bounds);
            }
        }
    }
}

impl Kernel for Int4 {
    fn name(&self) -> &'static str {
        "int4 dense"
    }

    fn scratch_bytes(&self) -> usize {
        total_scratch(&self.scratch_parts())
    }

    fn run(&self, Buffers { inputs, outputs, scratch, threads }: Buffers<'_, '_>) -> Result<()> {
        let weights = &self.weights.packed.0;
        weights.prefetch();
        let [grids, activations, corrections] = split_scratch(scratch, self.scratch_parts());
        let grids: &mut [Grid] = cast_slice_mut(grids);
        let corrections = cast_slice_mut(corrections);
        self.quantizer.rows(cast_slice(inputs[0]), self.depth, grids, activations);
        weights.stage(activations, corrections);

        let columns = self.scales.len();
        let cycles = (self.rows + 4).saturating_mul(self.depth * columns) / 64;
        let width = columns.div_ceil(threads.sharing(cycles)).min(TASK_COLUMNS).next_multiple_of(weights.width);
        threads.tiles(cast_slice_mut(outputs[0]), columns, [TASK_ROWS, width], cycles, &|mut tile, _| {
            for values in [&weights.totals, &self.scales, &self.biases] {
                prefetch::whole(&values[tile.columns()]);
            }
            weights.multiply(Staged { activations, corrections }, &mut tile);
            vectorized!(self.quantizer.isa, self.scale(grids, &mut tile));
            self.epilogue.finish_tile(&mut tile, 0, inputs);
        });
        Ok(())
    }
}
