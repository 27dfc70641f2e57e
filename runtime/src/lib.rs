//! Runs `.tflite` models on SIMD kernels.
//!
//! ```
//! use xconv_runtime::ndarray::array;
//! use xconv_runtime::{Input, Model, Options};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/square.tflite");
//! let model = Model::open(path, Options::default())?;
//! let mut interpreter = model.interpreter()?;
//! let outputs = interpreter.run(&[Input::new("x", &array![2.0f32, 3.0])])?;
//! assert_eq!(outputs.get::<f32>("y")?, array![4.0, 9.0].into_dyn());
//! # Ok::<(), xconv_runtime::Error>(())
//! ```
//!
//! An [`Input`] is a copy. An [`InputView`] lends the caller's array for one run:
//!
//! ```
//! # use xconv_runtime::ndarray::array;
//! # use xconv_runtime::{InputView, Model, Options};
//! # let model = Model::from_bytes(include_bytes!("../examples/square.tflite"), Options::default())?;
//! # let mut interpreter = model.interpreter()?;
//! let frame = array![2.0f32, 3.0];
//! let inputs = [InputView::new("x", &frame)?];
//! assert_eq!(interpreter.run_borrowed(&inputs)?.get::<f32>("y")?, array![4.0, 9.0].into_dyn());
//! # assert!(InputView::new("x", &array![[1, 2], [3, 4]].t()).is_err());
//! # Ok::<(), xconv_runtime::Error>(())
//! ```
//!
//! Threads share a [`Model`], and each has an [`Interpreter`] of its own:
//!
//! ```
//! # use xconv_runtime::ndarray::array;
//! # use xconv_runtime::{Input, Model, Options};
//! # let model = Model::from_bytes(include_bytes!("../examples/square.tflite"), Options::default())?;
//! let square = |x: f32| -> xconv_runtime::Result<f32> {
//!     Ok(model.interpreter()?.run(&[Input::new("x", &array![x])])?.get("y")?[0])
//! };
//! std::thread::scope(|scope| {
//!     let other = scope.spawn(|| square(4.0));
//!     assert_eq!((square(5.0)?, other.join().unwrap()?), (25.0, 16.0));
//!     Ok::<(), xconv_runtime::Error>(())
//! })?;
//! # Ok::<(), xconv_runtime::Error>(())
//! ```

mod aligned;
mod api;
mod isa;
mod kernel;
mod options;
mod plan;
mod program;
mod session;
mod simd;
mod threads;

pub use api::{Element, Error, Input, InputView, Interpreter, Model, Outputs, Result, Signature, TensorInfo};
pub use isa::Isa;
pub use ndarray;
pub use options::{Options, Rounding};

// The rest serves xconv's other crates, and may change in any release.
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod reference;
#[doc(hidden)]
pub use program::Program;
#[doc(hidden)]
pub use session::{LayerProfile, Observation, Results, Session, View};
