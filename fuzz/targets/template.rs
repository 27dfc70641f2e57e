//! A template, laid over the built-in ones and used in an export.

#![no_main]

use xconv_fuzz::{TESTDATA, write};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut options = xconv::Options::default();
    options.quantize.templates = write("templates/mine.mlir", data).parent().map(Into::into);
    (options.quantize.mode, options.quantize.default_range) = (Some(xconv::Mode::Int8), Some([-4.0, 4.0]));
    options.format = xconv::Format::SavedModel;
    options.opset = [xconv::Opset::Tf, xconv::Opset::Uniform][data.len() % 2];
    if let Ok(converted) = xconv::convert(format!("{TESTDATA}/fusions/squeeze_and_excite.pb"), &options) {
        let _ = converted.save(write("out/mark", b"").with_file_name("model"));
    }
});
