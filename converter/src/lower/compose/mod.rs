//! Operations that TensorFlow and HLO share, composed of core operators.

pub(super) mod bits;
pub(super) mod complex;
pub(super) mod contraction;
pub(super) mod convolution;
pub(super) mod math;
pub(super) mod scatter;
pub(super) mod special;
