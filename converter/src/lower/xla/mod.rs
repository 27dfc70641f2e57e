//! TensorFlow's own XLA and TPU operators.

pub(super) const TABLES: &[super::rules::Table] = &[];
