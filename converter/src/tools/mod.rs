//! What users do with a model besides converting it.

pub(crate) mod compare;
pub(crate) mod golden;
pub(crate) mod graph;
pub(crate) mod inspect;
