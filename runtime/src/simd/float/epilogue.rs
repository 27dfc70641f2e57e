//! The work that follows a layer while its results are still in the cache.

use bytemuck::cast_slice;

use super::elementwise::{Arithmetic, Function};
use crate::Isa;
use crate::simd::broadcast::Combine;
use crate::threads::Tile;

pub(super) struct Epilogue {
    pub isa: Isa,
    pub function: Option<Function>,
    /// Its first operand is the layer's result, and its second the kernel's last input.
    pub residual: Option<Arithmetic>,
}

impl Epilogue {
    pub fn none(isa: Isa) -> Self {
        Self { isa, function: None, residual: None }
    }

    pub fn is_empty(&self) -> bool {
        self.function.is_none() && self.residual.is_none()
    }

    /// `results` lie at `start` in the kernel's output.
    pub fn finish(&self, results: &mut [f32], start: usize, inputs: &[&[u8]]) {
        if let Some(function) = self.function {
            function.apply(self.isa, results);
        }
        if let (Some(residual), Some(other)) = (&self.residual, inputs.last()) {
            residual.combine(None, &cast_slice(other)[start..][..results.len()], results);
        }
    }

    pub fn finish_tile(&self, tile: &mut Tile<'_, f32>, inputs: &[&[u8]]) {
        if self.is_empty() {
            return;
        }
        let rows = tile.rows();
        let left = tile.columns().start;
        let stride = tile.stride();
        match tile.whole_rows() {
            Some(results) => self.finish(results, rows.start * stride, inputs),
            None => rows.for_each(|row| self.finish(tile.row(row), row * stride + left, inputs)),
        }
    }
}
