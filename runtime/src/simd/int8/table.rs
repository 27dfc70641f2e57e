//! Tables of 256 entries.

use xconv_ir::Result;

use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::vector::with_simd;

/// Any function from one byte to another.
pub(in crate::simd) struct Table {
    pub isa: Isa,
    pub entries: [u8; 256],
}

impl Table {
    pub(super) fn apply(&self, bytes: &mut [u8]) {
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
