//! The `.tflite` file. Its encoding lives in `xconv_ir`, beside the reader that the runtime needs.

pub(crate) use xconv_ir::tflite::{Encoded, encode};
