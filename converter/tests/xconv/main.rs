//! The command and the library, as users meet them.

mod bad_files;
mod commands;
mod cutting;
mod devices;
mod exactness;
mod golden;
#[cfg(unix)]
mod interruptions;
mod limits;
mod onnx;
mod ordinary_files;
mod pictures;
mod pipelines;
mod quantization;
mod recurrent;
mod reducers;
mod standing_in;
mod support;
mod templates;
