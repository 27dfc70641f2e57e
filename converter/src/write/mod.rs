//! Writes the core graph, in one module for each format. `tf` makes the program that `saved_model` and `mlir` share.

pub(crate) mod c;
mod mlir;
pub(crate) mod saved_model;
mod tf;
pub(crate) mod tflite;

pub(crate) use tf::Program;
