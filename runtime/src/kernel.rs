//! What the planner needs from an operator's implementation, reference or SIMD.

use xconv_ir::shape::Operand;
use xconv_ir::traits::Role;
use xconv_ir::{Bytes, Op, Result, Tensor, Type, invalid};

use crate::aligned::Aligned;
use crate::threads::Threads;

/// One operator with every shape fixed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Call<'a> {
    pub op: &'a Op,
    pub inputs: &'a [Operand<'a>],
    pub outputs: &'a [Type],
}

impl<'a> Call<'a> {
    /// The first operand that has `role`, unless it is left out.
    pub fn operand(&self, role: Role) -> Option<Operand<'a>> {
        self.inputs.get(self.op.traits().position(role)?).copied()
    }
}

/// The memory of one run. Each slice has its tensor's exact size and is aligned for its element type.
pub(crate) struct Buffers<'a, 'm> {
    pub inputs: &'a [&'m [u8]],
    /// They overlap nothing. They hold stale bytes, unless the kernel was prepared to work in place.
    pub outputs: &'a mut [&'m mut [u8]],
    /// Stale bytes too, aligned to 64.
    pub scratch: &'a mut [u8],
    pub threads: &'a mut Threads,
}

/// A [`Call`] with all its checking, packing and allocating done.
pub(crate) trait Kernel: Send + Sync {
    /// The implementation's name, for profiles.
    fn name(&self) -> &'static str;

    fn scratch_bytes(&self) -> usize {
        0
    }

    /// The least that the tasks of [`Threads`] find in their own scratch memory, which is stale and aligned to 64.
    fn thread_scratch_bytes(&self) -> usize {
        0
    }

    /// Allocates nothing. It fails only on data, such as an index out of range.
    fn run(&self, buffers: Buffers<'_, '_>) -> Result<()>;
}

/// Runs a kernel outside a plan, in memory of its own.
pub(crate) fn run_once(
    kernel: &dyn Kernel,
    inputs: &[&[u8]],
    outputs: &[Type],
    threads: &mut Threads,
) -> Result<Vec<Tensor>> {
    let mut shapes = Vec::new();
    let mut memory = Vec::new();
    for ty in outputs {
        let shape = ty.fixed_shape().ok_or_else(|| invalid!("the size of a {ty} result is not known"))?;
        memory.push(Aligned::try_zeroed(Tensor::allowed_len(ty.dtype, &shape)? * ty.dtype.size())?);
        shapes.push(shape);
    }
    threads.reserve(kernel.thread_scratch_bytes())?;
    let mut slices: Vec<&mut [u8]> = memory.iter_mut().map(|bytes| &mut **bytes).collect();
    let scratch = &mut Aligned::try_zeroed(kernel.scratch_bytes())?;
    kernel.run(Buffers { inputs, outputs: &mut slices, scratch, threads })?;
    let results = outputs.iter().zip(&shapes).zip(memory);
    results.map(|((ty, shape), bytes)| Tensor::from_bytes(ty.dtype, shape, Bytes::new(bytes))).collect()
}
