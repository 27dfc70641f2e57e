//! Runs `.tflite` models on SIMD kernels.
//!
//! ```
//! use xconv_ir::op::Binary;
//! use xconv_ir::{DType, Graph, Location, Model, Signature, Tensor, Type};
//! use xconv_runtime::{Options, Program};
//!
//! let mut graph = Graph::default();
//! let ty = Type::fixed(DType::F32, &[2]);
//! let x = graph.add_input(ty.clone());
//! graph.outputs = graph.add_node(Binary::Mul.into(), &[x, x], vec![ty], Location::new("square"));
//! let signature =
//!     Signature { key: "main".into(), input_names: vec!["x".into()], output_names: vec!["y".into()], graph };
//!
//! let program = Program::new(Model { signatures: vec![signature], variables: Vec::new() }, Options::default())?;
//! let outputs = program.session()?.run(0, &[Tensor::vector(vec![2.0f32, 3.0])])?;
//! assert_eq!(outputs[0].values::<f32>()?, [4.0, 9.0]);
//! # Ok::<(), xconv_ir::Error>(())
//! ```

mod aligned;
mod kernel;
mod options;
mod plan;
mod program;
pub mod reference;
mod session;
mod simd;
mod threads;

pub use options::{Isa, Options, Rounding};
pub use program::Program;
pub use session::{Layer, Observation, Outputs, Session, View};
