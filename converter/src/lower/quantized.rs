//! The quantization that a TensorFlow graph carries.

pub(super) const TABLES: &[super::rules::Table] = &[];
