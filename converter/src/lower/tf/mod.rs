//! Ordinary TensorFlow operators.

pub(super) const TABLES: &[super::rules::Table] = &[];
