//! Dynamic-range dense layers and batched products, which have one grid for each row.

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::{DynamicParameters, Quantizer, Scaled};
use crate::kernel::{Buffers, Kernel};
use crate::reference::quantized::hybrid::Grid;
use crate::simd::batch::Batch;
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::Geometry;
use crate::simd::product::{Band, Filter, Product};
use crate::simd::{split_scratch, total_scratch, transpose};
use crate::threads::Tile;

pub(super) struct Dense {
    quantizer: Quantizer,
    batch: Batch,
    /// For each matrix of the weights.
    matrices: Vec<Scaled>,
    epilogue: Epilogue<f32>,
}

impl Dense {
    /// `x` is the shape of the input.
    pub fn new(layer: &DynamicParameters<'_>, batch: Batch, x: &[usize], epilogue: Epilogue<f32>) -> Option<Self> {
        let Batch { depth, columns, transposed, .. } = batch;
        let count = layer.filter.bytes.len() / (depth * columns);
        let batch = match count == 1 && !transposed[0] {
            true => Batch::single(x.iter().product::<usize>() / depth, depth, columns),
            false => batch,
        };
        let matrix = |index: usize| {
            let bytes = layer.filter.bytes.window(index * depth * columns, depth * columns)?;
            let filter = Filter { bytes, ..layer.filter };
            Some(Scaled::new(layer, Product::new(layer.target, Geometry::dense(batch.rows, depth), &filter)?))
        };
        let matrices = (0..count).map(matrix).collect::<Option<_>>()?;
        Some(Self { quantizer: layer.quantizer, batch, matrices, epilogue })
    }

    /// The bytes of a product, and of the grids and stored values of a band.
    fn scratch_parts(&self) -> [usize; 3] {
        let product = &self.matrices[0].product;
        [product.scratch_bytes(), product.task_rows() * size_of::<Grid>(), product.task_rows() * self.batch.depth]
    }

    fn compute(&self, x: &[f32], weights: &Scaled, tile: &mut Tile<'_, f32>, scratch: &mut [u8]) {
        let depth = self.batch.depth;
        let rows = tile.rows();
        let [scratch, grids, stored] = split_scratch(scratch, self.scratch_parts());
        let grids: &mut [Grid] = cast_slice_mut(grids);
        self.quantizer.rows(&x[rows.start * depth..rows.end * depth], depth, grids, stored);
        // The band's rows stand for the first of the matrix.
        let band = Band { pixels: 0..rows.len(), ..Band::new(stored, 0, &[], tile) };
        weights.compute(&band, grids, tile, scratch);
    }
}

impl Kernel for Dense {
    fn name(&self) -> &'static str {
        "dynamic dense"
    }

    fn scratch_bytes(&self) -> usize {
        if self.batch.transposed[0] { self.batch.rows * self.batch.depth * size_of::<f32>() } else { 0 }
    }

    fn thread_scratch_bytes(&self) -> usize {
        total_scratch(&self.scratch_parts())
    }

    fn run(&self, Buffers { inputs, outputs, scratch, threads }: Buffers<'_, '_>) -> Result<()> {
        let Batch { rows, depth, columns, transposed, .. } = self.batch;
        for (index, output) in cast_slice_mut(outputs[0]).chunks_mut(rows * columns).enumerate() {
            let [left, right] = self.batch.indices(index);
            let mut x = &cast_slice::<u8, f32>(inputs[0])[left * rows * depth..][..rows * depth];
            if transposed[0] {
                let upright = cast_slice_mut(&mut scratch[..self.scratch_bytes()]);
                transpose(x, depth, upright);
                x = upright;
            }
            let weights = &self.matrices[right];
            weights.product.prefetch();
            weights.product.share(threads, output, &|mut tile, scratch| {
                self.compute(x, weights, &mut tile, scratch);
                self.epilogue.finish_tile(&mut tile, index * rows * columns, inputs);
            });
        }
        Ok(())
    }
}
