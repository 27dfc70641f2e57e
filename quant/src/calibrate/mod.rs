//! Runs the float model on samples as they arrive, several at a time.
//!
//! Each sample is summarized on its own, and the summaries are merged in the samples' order, so the result does not
//! depend on the number of threads.

mod examples;
mod statistics;

use rayon::prelude::*;
use xconv_ir::{DType, Graph, Model, Op, Tensor};
use xconv_runtime::{Observation, Options, Program, Session};

use self::examples::{Examples, Keeper, is_held_out};
use self::statistics::Summary;
pub(crate) use self::statistics::{Statistics, channel_count};
use crate::check::Example;
use crate::scope::Scopes;
use crate::{Error, Result};

/// The samples that one signature has been given.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stream {
    pub count: usize,
    /// Whether any sample differs from the first.
    pub varies: bool,
    first: Option<Vec<Tensor>>,
}

#[derive(Debug, Default)]
pub(crate) struct Calibrated {
    /// For each scope, those of each value.
    pub statistics: Vec<Vec<Statistics>>,
    /// The same without the held-out samples.
    pub trial_statistics: Vec<Vec<Statistics>>,
    pub examples: Examples,
    /// For each signature.
    pub streams: Vec<Stream>,
}

impl Calibrated {
    pub fn sample_count(&self) -> usize {
        self.streams.iter().map(|stream| stream.count).sum()
    }
}

pub(crate) struct Calibrator {
    subject: Subject,
    workers: Vec<Worker>,
    waiting: Vec<(usize, Vec<Tensor>)>,
    keeper: Keeper,
    result: Calibrated,
}

/// The model, as all workers see it.
struct Subject {
    program: Program,
    scopes: Scopes,
    /// For each scope and value, the node whose operands show it, if no node computes it.
    first_readers: Vec<Vec<Option<usize>>>,
}

struct Worker {
    session: Session,
    /// For each scope and value, of the sample that it ran last.
    summaries: Vec<Vec<Summary>>,
}

impl Calibrator {
    /// With `keeps_for_rounding`, many more samples are kept than the check needs.
    pub fn new(model: &Model, keeps_for_rounding: bool) -> Result<Self> {
        let scopes = Scopes::of(model);
        let graphs = || scopes.list.iter().map(|scope| scope.graph(model));
        let statistics: Vec<_> = graphs().map(|graph| vec![Statistics::default(); graph.values.len()]).collect();
        let first_readers = graphs().map(first_readers).collect();
        Ok(Self {
            subject: Subject {
                program: Program::observable(model.clone(), Options::default())?,
                scopes,
                first_readers,
            },
            workers: Vec::new(),
            waiting: Vec::new(),
            keeper: Keeper::new(model.signatures.len(), !model.variables.is_empty(), keeps_for_rounding),
            result: Calibrated {
                trial_statistics: statistics.clone(),
                statistics,
                examples: Examples::default(),
                streams: vec![Stream::default(); model.signatures.len()],
            },
        })
    }

    pub fn push(&mut self, signature: usize, inputs: Vec<Tensor>) -> Result<()> {
        self.waiting.push((signature, inputs));
        // With variables, each sample must see the state that the one before it left.
        let width = if self.subject.program.model().variables.is_empty() { rayon::current_num_threads() } else { 1 };
        if self.waiting.len() >= width { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Calibrated> {
        self.flush()?;
        Ok(Calibrated { examples: self.keeper.finish(), ..self.result })
    }

    fn flush(&mut self) -> Result<()> {
        let Self { subject, workers, keeper, result, .. } = self;
        let waiting = std::mem::take(&mut self.waiting);
        while workers.len() < waiting.len() {
            let summaries = subject.first_readers.iter().map(|values| vec![Summary::default(); values.len()]).collect();
            workers.push(Worker { session: subject.program.session()?, summaries });
        }
        let work = workers.par_iter_mut().zip(&waiting);
        let answers: Vec<_> =
            work.map(|(worker, (signature, inputs))| worker.run(subject, *signature, inputs)).collect();

        for ((worker, (signature, inputs)), outputs) in workers.iter_mut().zip(waiting).zip(answers) {
            let stream = &mut result.streams[signature];
            let outputs = outputs.map_err(|cause| Error::Sample { sample: stream.count, cause })?;
            let is_held_out = is_held_out(stream.count);
            stream.count += 1;
            stream.varies = stream.varies || *stream.first.get_or_insert_with(|| inputs.clone()) != inputs;
            keeper.add(Example { signature, inputs, outputs, counts: true }, is_held_out);
            worker.add_to(&mut result.statistics);
            if !is_held_out {
                worker.add_to(&mut result.trial_statistics);
            }
            worker.summaries.iter_mut().flatten().for_each(Summary::clear);
        }
        Ok(())
    }
}

impl Worker {
    fn add_to(&self, statistics: &mut [Vec<Statistics>]) {
        statistics.iter_mut().flatten().zip(self.summaries.iter().flatten()).for_each(|(all, one)| all.absorb(one));
    }

    fn run(&mut self, subject: &Subject, signature: usize, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
        let Subject { program, scopes, first_readers } = subject;
        let model = program.model();
        let entry = &model.signatures[signature];
        let top = scopes.place(signature, &[]);
        for ((name, &id), input) in entry.input_names.iter().zip(&entry.graph.inputs).zip(inputs) {
            let Ok(values) = input.values::<f32>() else { continue };
            if let Some(bad) = values.iter().find(|x| !x.is_finite()) {
                let what = if bad.is_nan() { "NaN" } else { "infinity" };
                return Err(format!("input `{name}` holds {what}; remove the sample, or replace the value"));
            }
            self.summaries[top][id.0].add(values, channel_count(&entry.graph[id].ty));
        }
        let mut observe = |seen: &Observation<'_>| {
            let scope = scopes.place(signature, seen.path);
            let graph = scopes.list[scope].graph(model);
            let summaries = &mut self.summaries[scope];
            let node = &graph.nodes[seen.node];
            let is_new = |position: usize| {
                let id = node.inputs[position];
                scope != top && first_readers[scope][id.0] == Some(seen.node) && !node.inputs[..position].contains(&id)
            };
            let operands = node.inputs.iter().zip(seen.inputs).enumerate().filter(|&(position, _)| is_new(position));
            for (&id, view) in operands.map(|(_, operand)| operand).chain(node.outputs.iter().zip(seen.outputs)) {
                if view.ty.dtype == DType::F32 {
                    summaries[id.0].add(view.values().unwrap_or_default(), channel_count(&graph[id].ty));
                }
            }
            if let (Op::Softmax { .. }, [scores]) = (&node.op, seen.inputs) {
                let length = scores.ty.shape.last().and_then(|dim| dim.fixed()).unwrap_or(1);
                summaries[node.outputs[0].0].rows.add(scores.values().unwrap_or_default(), length);
            }
        };
        self.session.observe(signature, inputs, &mut observe).map_err(|error| error.to_string())
    }
}

fn first_readers(graph: &Graph) -> Vec<Option<usize>> {
    let mut is_input = vec![false; graph.values.len()];
    graph.inputs.iter().for_each(|id| is_input[id.0] = true);
    let mut readers = vec![None; graph.values.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        node.inputs.iter().filter(|id| is_input[id.0]).for_each(|id| readers[id.0] = Some(index));
    }
    readers
}
