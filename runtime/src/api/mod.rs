//! The stable interface: a [`Model`] that threads share, and an [`Interpreter`] for each.

mod arrays;
mod error;
mod signature;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use xconv_ir::{Bytes, Tensor, tflite};

pub use self::arrays::{Element, Input, Outputs};
use self::error::sorted;
pub use self::error::{Error, Result};
pub use self::signature::{Signature, TensorInfo};
use crate::program::position;
use crate::session::Inputs;
use crate::{Options, Program, Session};

/// A `.tflite` model. Its clones and interpreters, on any thread, share one copy of the packed weights.
///
/// Weights are packed when a signature first meets a set of input shapes, so that run is slower than the rest.
#[derive(Clone)]
pub struct Model(Program);

impl Model {
    /// Reads a `.tflite` file into memory.
    pub fn open(path: impl AsRef<Path>, options: Options) -> Result<Self> {
        let path = path.as_ref();
        Self::from_bytes(fs::read(path).map_err(|cause| Error::Io { path: path.to_owned(), cause })?, options)
    }

    /// Takes the contents of a `.tflite` file without copying them: a `Vec<u8>`, `include_bytes!` or a memory map.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static, options: Options) -> Result<Self> {
        let program = tflite::read(Bytes::new(bytes)).and_then(|model| Program::new(model, options));
        program.map(Self).map_err(sorted(Error::Invalid))
    }

    /// The entry points. A file that declares none has one, named after its input and output tensors.
    pub fn signatures(&self) -> Vec<Signature> {
        self.0.model().signatures.iter().map(Signature::describe).collect()
    }

    /// Starts an interpreter, with its own activations, variables and worker threads.
    pub fn interpreter(&self) -> Result<Interpreter> {
        let session = self.0.session().map_err(sorted(Error::Unsupported))?;
        Ok(Interpreter { model: self.clone(), session, inputs: Vec::new() })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("signatures", &self.signatures()).field("options", self.0.options()).finish()
    }
}

/// Runs a [`Model`], one inference at a time. The model's variables keep their values from one run to the next.
pub struct Interpreter {
    model: Model,
    session: Session,
    /// Those of the last run, which its outputs may be views of.
    inputs: Vec<Arc<Tensor>>,
}

impl Interpreter {
    /// Runs `serving_default`, or the only signature. Give each input once, in any order.
    pub fn run(&mut self, inputs: &[Input]) -> Result<Outputs<'_>> {
        self.start(None, inputs)
    }

    /// Runs the signature called `key`.
    pub fn run_signature(&mut self, key: &str, inputs: &[Input]) -> Result<Outputs<'_>> {
        self.start(Some(key), inputs)
    }

    /// Gives every variable its initial value again.
    pub fn reset_variables(&mut self) {
        self.session.reset_variables();
    }

    fn start(&mut self, key: Option<&str>, given: &[Input]) -> Result<Outputs<'_>> {
        let program = &self.model.0;
        let index = program.find_signature(key).map_err(sorted(Error::Mismatch))?;
        let signature = &program.model().signatures[index];
        let names = || signature.input_names.iter().map(String::as_str);
        for input in given {
            position("input", names(), &input.name).map_err(Error::Mismatch)?;
        }
        self.inputs.clear();
        for name in names() {
            let mut named = given.iter().filter(|input| input.name == name);
            match (named.next(), named.next()) {
                (Some(input), None) => self.inputs.push(Arc::clone(&input.tensor)),
                (None, _) => return Err(Error::Mismatch(format!("input `{name}` is not given"))),
                (Some(_), Some(_)) => return Err(Error::Mismatch(format!("input `{name}` is given twice"))),
            }
        }
        let inputs = Inputs::Shared(&self.inputs);
        program.check_inputs(index, inputs).map_err(sorted(Error::Mismatch))?;
        let results = self.session.invoke_on(index, inputs).map_err(sorted(Error::Failed))?;
        Ok(Outputs { names: &signature.output_names, results })
    }
}

impl fmt::Debug for Interpreter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interpreter").field("model", &self.model).finish_non_exhaustive()
    }
}
