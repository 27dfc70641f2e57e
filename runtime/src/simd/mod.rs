//! Quantized kernels for each instruction set.
