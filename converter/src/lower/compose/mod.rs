//! Operations that TensorFlow and HLO share, composed of core operators.

pub(super) mod algebra;
pub(super) mod bits;
pub(super) mod complex;
pub(super) mod contraction;
pub(super) mod convolution;
pub(super) mod draws;
pub(super) mod fourier;
pub(super) mod householder;
pub(super) mod math;
pub(super) mod philox;
pub(super) mod scatter;
pub(super) mod special;

/// Picks rows of its first operand by the numbers in its second.
pub const ROWS_OF: xconv_ir::Op = xconv_ir::Op::Gather { axis: 0, batch_dims: 0 };
