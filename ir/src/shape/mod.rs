//! Shape rules: what each operator requires of its operands, and the types that it gives.

use crate::{Graph, Op, PartialInt, Result, Tensor, Type, unsupported};

/// What is known of an operand before a run.
#[derive(Debug, Clone, Copy)]
pub struct Operand<'a> {
    pub ty: &'a Type,
    pub constant: Option<&'a Tensor>,
    /// The elements of a small integer tensor that is not wholly constant.
    pub partial: Option<&'a [PartialInt]>,
}

/// The element types and shapes of an operator's outputs, without quantization.
pub fn infer(op: &Op, _operands: &[Operand<'_>], _regions: &[Graph]) -> Result<Vec<Type>> {
    Err(unsupported!("no shape rule for {op:?}"))
}
