//! Runs `.tflite` models on SIMD kernels.

mod kernel;
pub mod reference;
mod simd;
