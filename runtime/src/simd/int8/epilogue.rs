//! Tables of 256 entries, and the epilogue: the work that follows a layer while its results are still in the cache.

use xconv_ir::Result;

use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::broadcast::Combine;
use crate::simd::vector::with_simd;
use crate::threads::Tile;

/// Any function from one byte to another.
pub(in crate::simd) struct Table {
    pub isa: Isa,
    pub entries: [u8; 256],
}

impl Table {
    fn apply(&self, bytes: &mut [u8]) {
        with_simd!(self.isa, s => s.look_up(&self.entries, bytes));
    }
}

impl Kernel for Table {
    fn name(&self) -> &'static str {
        "int8 table"
    }

    fn run(&self, buffers: Buffers<'_, '_>) -> Result<()> {
        const CHUNK: usize = 4096;
        let input = buffers.inputs[0];
        buffers.threads.bands(buffers.outputs[0], 1, input.len() / 8, &|range, output, _| {
            for (input, output) in input[range].chunks(CHUNK).zip(output.chunks_mut(CHUNK)) {
                output.copy_from_slice(input);
                self.apply(output);
            }
        });
        Ok(())
    }
}

pub(super) struct Epilogue {
    pub table: Option<Table>,
    /// Its first operand is the layer's result, and its second the kernel's last input.
    pub residual: Option<Box<dyn Combine<u8>>>,
}

impl Epilogue {
    /// `tile` is part of a matrix of `row_len` columns, which starts at `start` in the kernel's output.
    pub fn apply(&self, tile: &mut Tile<'_, u8>, row_len: usize, inputs: &[&[u8]], start: usize) {
        if self.table.is_none() && self.residual.is_none() {
            return;
        }
        let rows = tile.rows();
        let start = start + tile.columns().start;
        let finish = |row: usize, bytes: &mut [u8]| {
            if let Some(table) = &self.table {
                table.apply(bytes);
            }
            if let (Some(residual), Some(other)) = (&self.residual, inputs.last()) {
                residual.combine(None, &other[start + row * row_len..][..bytes.len()], bytes);
            }
        };
        match tile.whole_rows() {
            Some(bytes) => finish(rows.start, bytes),
            None => rows.for_each(|row| finish(row, tile.row(row))),
        }
    }
}
