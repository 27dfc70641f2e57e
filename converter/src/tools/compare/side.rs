//! One of the two models that are compared.

use std::path::Path;

use xconv_ir::{Signature, Tensor, Type, ValueId};
use xconv_quant::Distance;
use xconv_runtime::{Program, Session};

use crate::convert::import;
use crate::{Error, Options, Result};

/// One of the two models, with the signature that is compared.
pub(super) struct Side {
    pub program: Program,
    pub index: usize,
}

impl Side {
    pub(super) fn load(path: &Path, options: &Options, key: Option<&str>) -> Result<Self> {
        let model = import(path, options)?.model;
        let program = Program::observable(model, Default::default()).map_err(|cause| Error::file(path, cause))?;
        let index = program.find_signature(key).map_err(|cause| Error::file(path, cause))?;
        Ok(Self { program, index })
    }

    pub(super) fn signature(&self) -> &Signature {
        &self.program.model().signatures[self.index]
    }

    pub(super) fn types(&self, ids: fn(&xconv_ir::Graph) -> &[ValueId]) -> impl Iterator<Item = &Type> {
        let graph = &self.signature().graph;
        ids(graph).iter().map(|&id| &graph[id].ty)
    }

    /// Real inputs in `names`' order, as this model takes them.
    pub(super) fn stored(&self, names: &[String], real: &[Tensor]) -> Result<Vec<Tensor>> {
        let order = partners(&self.signature().input_names, names, "input")?;
        let stored =
            order.iter().zip(self.types(|graph| &graph.inputs)).map(|(&place, ty)| Distance::stored(&real[place], ty));
        Ok(stored.collect::<xconv_ir::Result<_>>()?)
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
