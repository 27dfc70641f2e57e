//! Rewrites that keep a graph within the types and ranks that TFLite has kernels for.
