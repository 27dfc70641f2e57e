//! The `.tflite` file format: [`read`] takes files from any converter, and [`encode`] makes one.

mod builtin;
mod codes;
pub mod flexbuffer;
mod int4;
mod read;
mod releases;
#[allow(unsafe_code, unsafe_op_in_unsafe_fn, unused, clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
#[path = "schema_generated.rs"]
mod schema;
mod versions;
mod write;

pub use read::{is_tflite, metadata, operators, outline, read};
pub use releases::{OperatorUse, Release, first_release, oldest_release};
pub use schema::BuiltinOperator as Builtin;
pub use versions::least_version;
pub use write::{Encoded, encode, encode_with, name_stem, without_state_variables};

/// A named buffer that travels with a model, and that no operator reads.
#[derive(Debug, Clone)]
pub struct Metadata {
    pub name: String,
    pub data: crate::Bytes,
}

/// The entry of the metadata that names the oldest runtime. The writer works it out anew.
const RELEASE_ENTRY: &str = "min_runtime_version";

/// The operand index that stands for an absent operand.
const ABSENT: i32 = -1;

/// The only version of the format that runtimes load.
const FORMAT_VERSION: u32 = 3;
