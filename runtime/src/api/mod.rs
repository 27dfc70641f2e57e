//! The stable interface: a [`Model`] that threads share, and an [`Interpreter`] for each.

mod arrays;
mod error;
mod signature;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use xconv_ir::{Bytes, Tensor, tflite};

pub use self::arrays::{Element, Input, InputView, Outputs};
use self::error::sorted;
pub use self::error::{Error, Result};
pub use self::signature::{Signature, TensorInfo};
use crate::program::position;
use crate::session::Inputs;
use crate::{Options, Program, Session};

/// A `.tflite` model. Its clones and interpreters, on any thread, share one copy of the packed weights.
///
/// Weights are packed in the first run that needs them, so that run is slower than the rest.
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
        Ok(Interpreter { model: self.clone(), session, inputs: Vec::new(), places: Vec::new() })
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
    /// For each input of the last run's signature, its place among those that were given.
    places: Vec<usize>,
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

    /// [`Self::run`] on arrays that stay where they are. An output may be one of them, so it borrows them too.
    pub fn run_borrowed<'a>(&'a mut self, inputs: &'a [InputView<'a>]) -> Result<Outputs<'a>> {
        self.start_borrowed(None, inputs)
    }

    /// [`Self::run_signature`] on arrays that stay where they are.
    pub fn run_signature_borrowed<'a>(&'a mut self, key: &str, inputs: &'a [InputView<'a>]) -> Result<Outputs<'a>> {
        self.start_borrowed(Some(key), inputs)
    }

    /// Gives every variable its initial value again.
    pub fn reset_variables(&mut self) {
        self.session.reset_variables();
    }

    fn start(&mut self, key: Option<&str>, given: &[Input]) -> Result<Outputs<'_>> {
        let index = self.match_inputs(key, given.iter().map(|input| input.name.as_str()))?;
        self.inputs.extend(self.places.iter().map(|&place| Arc::clone(&given[place].tensor)));
        invoke(&self.model.0, &mut self.session, index, Inputs::Shared(&self.inputs))
    }

    fn start_borrowed<'a>(&'a mut self, key: Option<&str>, given: &'a [InputView<'a>]) -> Result<Outputs<'a>> {
        let index = self.match_inputs(key, given.iter().map(|input| input.name))?;
        invoke(&self.model.0, &mut self.session, index, Inputs::Borrowed(given, &self.places))
    }

    /// Finds the signature, whose index it returns, and the place of each of its inputs among the names `given`.
    fn match_inputs<'a>(&mut self, key: Option<&str>, given: impl Iterator<Item = &'a str> + Clone) -> Result<usize> {
        let program = &self.model.0;
        let index = program.find_signature(key).map_err(sorted(Error::Mismatch))?;
        let names = program.model().signatures[index].input_names.iter().map(String::as_str);
        for name in given.clone() {
            position("input", names.clone(), name).map_err(Error::Mismatch)?;
        }
        self.inputs.clear();
        self.places.clear();
        for name in names {
            let mut named = given.clone().enumerate().filter(|&(_, own)| own == name);
            match (named.next(), named.next()) {
                (Some((place, _)), None) => self.places.push(place),
                (None, _) => return Err(Error::Mismatch(format!("input `{name}` is not given"))),
                (Some(_), Some(_)) => return Err(Error::Mismatch(format!("input `{name}` is given twice"))),
            }
        }
        Ok(index)
    }
}

fn invoke<'a>(program: &'a Program, session: &'a mut Session, index: usize, inputs: Inputs<'a>) -> Result<Outputs<'a>> {
    program.check_inputs(index, inputs).map_err(sorted(Error::Mismatch))?;
    let results = session.invoke_on(index, inputs).map_err(sorted(Error::Failed))?;
    Ok(Outputs { names: &program.model().signatures[index].output_names, results })
}

impl fmt::Debug for Interpreter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interpreter").field("model", &self.model).finish_non_exhaustive()
    }
}
