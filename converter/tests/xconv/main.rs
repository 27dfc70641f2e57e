//! The command and the library, as users meet them.

mod bad_files;
mod commands;
mod exactness;
mod golden;
#[cfg(unix)]
mod interruptions;
mod limits;
mod ordinary_files;
mod quantization;
mod reducers;
mod standing_in;
mod support;
mod templates;
