//! A GraphDef, in text if it starts as one.

#![no_main]

use xconv_fuzz::{convert, write};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    convert(&write(if data.starts_with(b"node") { "model.pbtxt" } else { "model.pb" }, data));
});
