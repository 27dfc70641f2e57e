//! The `.tflite` file format.

mod builtin;
#[allow(unsafe_code, unused, clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
#[path = "schema_generated.rs"]
mod schema;

pub use schema::Builtin;
