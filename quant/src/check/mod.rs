//! Runs a quantized model on examples, and measures how far its answers are from the float model's.

mod distance;
mod synthetic;

use rayon::prelude::*;
use xconv_ir::{Model, Result, Tensor};
use xconv_runtime::{Options, Program, Session};

pub use self::distance::Distance;
pub(crate) use self::synthetic::synthetic_examples;
use crate::OutputQuality;

/// A sample of one signature, with the float model's answers to it.
#[derive(Debug, Clone)]
pub(crate) struct Example {
    pub signature: usize,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// One that does not count is only there to bring a model's variables to their state.
    pub counts: bool,
}

impl Example {
    pub fn byte_size(&self) -> usize {
        self.inputs.iter().chain(&self.outputs).map(|tensor| tensor.bytes().len()).sum()
    }
}

/// The quality of each output that an example counts for, but for random ones. With variables, the examples run in their order.
pub(crate) fn measure(model: &Model, examples: &[Example]) -> Result<Vec<OutputQuality>> {
    if examples.is_empty() {
        return Ok(Vec::new());
    }
    let program = Program::brief(model.clone(), Options::default())?;
    let tasks = if model.variables.is_empty() { rayon::current_num_threads() } else { 1 };
    let run_all = |examples: &[Example]| {
        let mut session = program.session()?;
        examples.iter().map(|example| distances(model, &mut session, example)).collect::<Result<Vec<_>>>()
    };
    let parts: Vec<_> = examples.par_chunks(examples.len().div_ceil(tasks)).map(run_all).collect::<Result<_>>()?;
    let counted: Vec<_> = examples.iter().zip(parts.iter().flatten()).filter(|(example, _)| example.counts).collect();

    let is_random = model.random_outputs();
    let mut qualities = Vec::new();
    for (index, signature) in model.signatures.iter().enumerate() {
        let own = counted.iter().filter(|(example, _)| example.signature == index);
        let Some((first, _)) = own.clone().next() else { continue };
        for (position, name) in
            signature.output_names.iter().enumerate().filter(|(position, _)| !is_random[index][*position])
        {
            let mut total = Distance::default();
            own.clone().for_each(|(_, distances)| total += distances[position]);
            let is_real = first.outputs[position].dtype().is_float();
            qualities.push(OutputQuality {
                signature: signature.key.clone(),
                name: name.clone(),
                sqnr_db: is_real.then(|| total.sqnr()),
                agreement: (!is_real).then(|| total.agreement()),
            });
        }
    }
    Ok(qualities)
}

/// For each output.
fn distances(model: &Model, session: &mut Session, example: &Example) -> Result<Vec<Distance>> {
    let graph = &model.signatures[example.signature].graph;
    let inputs = example.inputs.iter().zip(&graph.inputs).map(|(tensor, &id)| Distance::stored(tensor, &graph[id].ty));
    let outputs = session.run(example.signature, &inputs.collect::<Result<Vec<_>>>()?)?;
    let real = outputs.iter().zip(&graph.outputs).map(|(tensor, &id)| Distance::real(tensor, &graph[id].ty));
    real.zip(&example.outputs).map(|(got, expected)| Ok(Distance::between(&got?, expected))).collect()
}

/// Each output of `qualities`, or the same one of `others` where that is worse.
pub(crate) fn worse_of(qualities: Vec<OutputQuality>, others: &[OutputQuality]) -> Vec<OutputQuality> {
    let worse = |own: OutputQuality| {
        let other = others.iter().find(|other| other.signature == own.signature && other.name == own.name);
        other.filter(|other| other.decibels() < own.decibels()).cloned().unwrap_or(own)
    };
    qualities.into_iter().map(worse).collect()
}
