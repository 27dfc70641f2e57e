//! What users do with a model besides converting it.

pub(crate) mod compare;
pub(crate) mod golden;
pub(crate) mod graph;
pub(crate) mod inspect;

/// The warning for an output that depends on random numbers.
fn incomparable(output: &str) -> String {
    format!("output `{output}` is random, so its values cannot be compared")
}
