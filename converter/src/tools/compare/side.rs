//! One of the two models that are compared.

use std::path::Path;

use xconv_ir::{Signature, Tensor, Type, ValueId};
use xconv_quant::{Distance, carrying};
use xconv_runtime::{Program, Session};

use super::Samples;
use crate::convert::{Imported, import};
use crate::data::state::carried_inputs;
use crate::metadata::Description;
use crate::pixels::{Pixels, picture_input};
use crate::{Error, Options, Result};

/// One of the two models, with the signature that is compared.
pub(super) struct Side {
    pub program: Program,
    pub index: usize,
    pub pixels: Pixels,
    /// The names of its classes, if its metadata has any.
    pub labels: Vec<String>,
}

impl Side {
    pub(super) fn load(path: &Path, options: &Options, key: Option<&str>, given: &Samples<'_>) -> Result<Self> {
        let Imported { model, attachments, .. } = import(path, options)?;
        let model = carrying(&model, &carried_inputs(&model, None, Some(given.data))?)?;
        let program = Program::observable(model, Default::default()).map_err(|cause| Error::file(path, cause))?;
        let index = program.find_signature(key).map_err(|cause| Error::file(path, cause))?;
        // Damaged metadata does not keep a model from running, and `inspect` reports it.
        let description = Description::of(&attachments).ok().flatten();
        let pixels = given.pixels.for_file(description.as_ref(), &program.model().signatures[index])?;
        Ok(Self { program, index, pixels, labels: description.unwrap_or_default().labels().to_vec() })
    }

    pub(super) fn signature(&self) -> &Signature {
        &self.program.model().signatures[self.index]
    }

    pub(super) fn types(&self, ids: fn(&xconv_ir::Graph) -> &[ValueId]) -> impl Iterator<Item = &Type> {
        let graph = &self.signature().graph;
        ids(graph).iter().map(|&id| &graph[id].ty)
    }

    /// The type of the input that takes pictures.
    pub(super) fn picture_type(&self) -> Option<&Type> {
        self.types(|graph| &graph.inputs).nth(picture_input(self.signature())?.0)
    }

    pub(super) fn run(&self, session: &mut Session, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let outputs = session.run(self.index, inputs)?;
        let real =
            outputs.iter().zip(self.types(|graph| &graph.outputs)).map(|(tensor, ty)| Distance::real(tensor, ty));
        Ok(real.collect::<xconv_ir::Result<_>>()?)
    }
}

/// For each of `names`, its place among `others`. Two lone tensors are partners whatever they are called.
pub(super) fn partners(names: &[String], others: &[String], role: &str) -> Result<Vec<usize>> {
    let find =
        |name| others.iter().position(|other| other == name).or((names.len() == 1 && others.len() == 1).then_some(0));
    let places: Option<Vec<usize>> = names.iter().map(find).collect();
    places.ok_or_else(|| {
        Error::Options(format!("the models differ in their {role}s: {} and {}", names.join(", "), others.join(", ")))
    })
}
