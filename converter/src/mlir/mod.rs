//! MLIR text and bytecode.
