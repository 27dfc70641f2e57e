//! Tensors, the core graph and the `.tflite` format of xconv.

mod bytes;
mod custom;
mod dim;
mod dtype;
mod error;
mod fed_axes;
mod graph;
pub mod lstm;
pub mod op;
mod random;
pub mod shape;
mod tensor;
mod text;
pub mod tflite;
pub mod traits;
mod types;
mod verify;

pub use bytes::{Bytes, Mapping};
pub use dim::{Dim, OpenDim, PartialInt};
pub use dtype::{Bool, Complex, DType, Element};
pub use error::{Error, Result};
pub use graph::{Graph, Location, Model, Node, Signature, Value, ValueId, Variable};
pub use op::Op;
pub use tensor::Tensor;
pub use types::{Quantization, Type};
pub use verify::{MAX_NESTING, verify, verify_model};

#[doc(hidden)]
pub use half;
