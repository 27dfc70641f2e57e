//! Lowers the source graph to the core graph.
//!
//! Each folder uses only those before it: `builder`, `compose`, `walk`, `control`, and then the rules of each source
//! format. `formats.rs` lists those, and `entry.rs` starts the walk.

pub(crate) mod builder;
mod compose;
mod control;
mod entry;
mod formats;
mod hlo;
mod infinities;
mod onnx;
mod quantized;
mod seeds;
mod tf;
mod walk;
mod xla;

pub(crate) use compose::ROWS_OF;
pub(crate) use compose::complex::{join, parts};
pub(crate) use compose::math::erf;
pub(crate) use entry::lower;
#[cfg(test)]
pub(crate) use formats::operator_names;
pub(crate) use walk::{MOST_DEPTH, MOST_NODES, Settings};
