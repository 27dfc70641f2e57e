//! Samples in NumPy files.
