//! The quantized function families of xconv and their expander.
//!
//! A template is MLIR-style text with loops, tables and `${key}` substitution. Each function that it expands to says
//! which float chain it replaces and which TFLite operator it becomes, and has a body in `tf.*` operators. The
//! quantizer matches the chain, and the converter checks the body against the operator and writes it into SavedModels.
//! `docs/templates.md` describes the language.
//!
//! ```
//! use xconv_templates::{Library, Operator, Opset};
//!
//! let function = Library::builtin().find("quantized_conv2d_with_bias_and_relu6_fn", Opset::Tf).unwrap();
//! assert_eq!(function.pattern().unwrap().becomes, Operator::Conv2D);
//! ```

mod chain;
mod error;
mod expand;
mod function;
mod instance;
mod library;
mod pattern;
#[cfg(test)]
mod tests;
mod words;

pub use chain::{Operator, Step};
pub use error::{Error, Origin, Result};
pub use function::{Function, Opset};
pub use instance::{Instance, Instances};
pub use library::Library;
pub use pattern::{Operand, Output, Pattern};
