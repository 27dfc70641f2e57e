//! Runs `.tflite` models on SIMD kernels.

mod aligned;
mod kernel;
mod options;
pub mod reference;
mod simd;
mod threads;

pub use options::{Isa, Options, Rounding};
