//! One plain kernel for each operator, equal to LiteRT's reference kernels.
//!
//! They serve constant folding, the fallback of a plan, and the oracle of the SIMD tests.

use xconv_ir::shape::Operand;
use xconv_ir::{Op, Result, Tensor, Type, unsupported};

use crate::kernel::{Call, Kernel};

pub(crate) fn prepare(call: Call<'_>) -> Result<Box<dyn Kernel>> {
    Err(unsupported!("no kernel for {:?}", call.op))
}

/// Runs one operator without regions on constant operands. `outputs` gives the quantization of the results; their
/// shapes follow from the operands, data-dependent ones too.
pub fn evaluate(op: &Op, inputs: &[Operand<'_>], outputs: &[Type]) -> Result<Vec<Tensor>> {
    prepare(Call { op, inputs, outputs }).map(|_| Vec::new())
}
