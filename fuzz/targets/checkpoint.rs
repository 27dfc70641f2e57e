//! A SavedModel whose index is the input, or whose graph is, if the input starts as a graph does.

#![no_main]

use xconv_fuzz::{TESTDATA, convert, write};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let fuzzed = if data.starts_with(b"\x08\x01\x12") { 0 } else { 1 };
    let parts = ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
    let paths = [0, 1, 2].map(|part| {
        let whole = std::fs::read(format!("{TESTDATA}/networks/running_total.model/{}", parts[part])).expect("a part");
        write(parts[part], if part == fuzzed { data } else { &whole })
    });
    convert(&paths[0]);
});
