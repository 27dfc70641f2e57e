//! The core graph as TensorFlow operators: a SavedModel, or MLIR text.
