//! Hands a graph to the quantizer.
