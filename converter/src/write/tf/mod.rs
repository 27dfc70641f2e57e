//! The core graph as TensorFlow operators.
//!
//! A [`Program`] is a source graph again, so the bodies of template functions join it just as the MLIR reader gives
//! them. Every value in it has a type.

mod body;
mod family;
mod levels;
mod plain;
mod program;
mod scaling;
mod scope;
mod translate;

pub(super) use body::resource_type;
pub(crate) use program::Program;
