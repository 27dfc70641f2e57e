//! The command and the library, as users meet them.

mod bad_files;
mod commands;
mod exactness;
mod golden;
mod limits;
mod ordinary_files;
mod quantization;
mod reducers;
mod support;
mod templates;
