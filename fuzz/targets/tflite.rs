//! A `.tflite` file, to run and to quantize.

#![no_main]

use xconv_fuzz::{convert, run, write};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    run(data.to_vec());
    convert(&write("model.tflite", data));
});
