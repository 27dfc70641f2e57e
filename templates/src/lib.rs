//! The quantized function families of xconv and their expander.
