//! What the planner needs from an operator's implementation, reference or SIMD.

use xconv_ir::shape::Operand;
use xconv_ir::{Op, Result, Type};

/// One operator with every shape fixed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Call<'a> {
    pub op: &'a Op,
    pub inputs: &'a [Operand<'a>],
    pub outputs: &'a [Type],
}

/// The memory of one run. Each slice has its tensor's exact size and is aligned for its element type.
pub(crate) struct Buffers<'a, 'm> {
    pub inputs: &'a [&'m [u8]],
    /// They hold stale bytes, and overlap nothing.
    pub outputs: &'a mut [&'m mut [u8]],
    /// Stale bytes too, aligned to 64.
    pub scratch: &'a mut [u8],
}

/// A [`Call`] with all its checking, packing and allocating done.
pub(crate) trait Kernel: Send + Sync {
    /// The implementation's name, for profiles.
    fn name(&self) -> &'static str;

    fn scratch_bytes(&self) -> usize {
        0
    }

    /// Allocates nothing. It fails only on data, such as an index out of range.
    fn run(&self, buffers: Buffers<'_, '_>) -> Result<()>;
}
