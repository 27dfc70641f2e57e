//! An ONNX model.

#![no_main]

use xconv_fuzz::{convert, write};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    convert(&write("model.onnx", data));
});
