//! Calibration and quantization of xconv graphs.
