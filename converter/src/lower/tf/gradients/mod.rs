//! The operators that `tf.GradientTape` adds to a graph. `dy` is the gradient of an operator's result.

pub(super) mod elementwise;
pub(super) mod layers;
pub(super) mod layout;
mod spread;
pub(super) mod windows;
