//! Raises StableHLO and mhlo operators.

pub(super) const TABLES: &[super::rules::Table] = &[];
