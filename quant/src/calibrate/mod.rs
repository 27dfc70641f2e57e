//! Runs the float model on samples as they arrive, several at a time.
//!
//! Each sample is summarized on its own, and the summaries are merged in the samples' order, so the result does not
//! depend on the number of threads.

mod statistics;

use rayon::prelude::*;
use xconv_ir::{Graph, Model, Op, Tensor};
use xconv_runtime::{Observation, Options, Program, Session};

use self::statistics::Summary;
pub(crate) use self::statistics::{Statistics, channel_count};
use crate::scope::Scopes;
use crate::{Error, Result};

/// Samples are kept for the self-check only while they take less than this, or are one.
const MOST_KEPT_BYTES: usize = 32 << 20;

/// A sample, with the float model's answers to it.
#[derive(Debug, Clone)]
pub(crate) struct Example {
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

/// What one signature has been fed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Feed {
    pub count: usize,
    /// Every `1 << halvings`th sample, so that they spread evenly over data of any length.
    pub examples: Vec<Example>,
    /// Whether any sample differs from the first.
    pub varies: bool,
    halvings: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Calibrated {
    /// For each scope, those of each value.
    pub statistics: Vec<Vec<Statistics>>,
    pub feeds: Vec<Feed>,
}

pub(crate) struct Calibrator {
    program: Program,
    scopes: Scopes,
    /// For each scope and value, the node whose operands show it, if no node computes it.
    first_readers: Vec<Vec<Option<usize>>>,
    workers: Vec<Worker>,
    waiting: Vec<(usize, Vec<Tensor>)>,
    most_examples: usize,
    result: Calibrated,
}

struct Worker {
    session: Session,
    summaries: Vec<Vec<Summary>>,
}

impl Calibrator {
    pub fn new(model: &Model, most_examples: usize) -> Result<Self> {
        let scopes = Scopes::of(model);
        let graphs = || scopes.list.iter().map(|scope| scope.graph(model));
        Ok(Self {
            program: Program::observable(model.clone(), Options::default())?,
            first_readers: graphs().map(first_readers).collect(),
            workers: Vec::new(),
            waiting: Vec::new(),
            most_examples,
            result: Calibrated {
                statistics: graphs().map(|graph| vec![Statistics::default(); graph.values.len()]).collect(),
                feeds: vec![Feed::default(); model.signatures.len()],
            },
            scopes,
        })
    }

    pub fn push(&mut self, signature: usize, inputs: Vec<Tensor>) -> Result<()> {
        self.waiting.push((signature, inputs));
        // With variables, each sample must see the state that the one before it left.
        let width = if self.program.model().variables.is_empty() { rayon::current_num_threads() } else { 1 };
        if self.waiting.len() >= width { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Calibrated> {
        self.flush()?;
        Ok(self.result)
    }

    fn flush(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let mut workers = std::mem::take(&mut self.workers);
        while workers.len() < waiting.len() {
            let summaries = self.first_readers.iter().map(|values| vec![Summary::default(); values.len()]).collect();
            workers.push(Worker { session: self.program.session()?, summaries });
        }
        let view = (self.program.model(), &self.scopes, &self.first_readers[..]);
        let work = workers.par_iter_mut().zip(&waiting);
        let answers: Vec<_> = work.map(|(worker, (signature, inputs))| worker.run(view, *signature, inputs)).collect();

        for ((worker, (signature, inputs)), outputs) in workers.iter_mut().zip(waiting).zip(answers) {
            let feed = &mut self.result.feeds[signature];
            let outputs = outputs.map_err(|cause| Error::Sample { sample: feed.count, cause })?;
            feed.add(Example { inputs, outputs }, self.most_examples);
            let summaries = worker.summaries.iter_mut().flatten();
            self.result.statistics.iter_mut().flatten().zip(summaries).for_each(|(all, one)| all.absorb(one));
        }
        self.workers = workers;
        Ok(())
    }
}

impl Worker {
    fn run(
        &mut self,
        (model, scopes, first_readers): (&Model, &Scopes, &[Vec<Option<usize>>]),
        signature: usize,
        inputs: &[Tensor],
    ) -> Result<Vec<Tensor>, String> {
        let (entry, top) = (&model.signatures[signature], scopes.place(signature, &[]));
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
            let (graph, summaries) = (scopes.list[scope].graph(model), &mut self.summaries[scope]);
            let node = &graph.nodes[seen.node];
            let is_new = |position: usize| {
                let id = node.inputs[position];
                scope != top && first_readers[scope][id.0] == Some(seen.node) && !node.inputs[..position].contains(&id)
            };
            let operands = node.inputs.iter().zip(seen.inputs).enumerate().filter(|&(position, _)| is_new(position));
            for (&id, view) in operands.map(|(_, operand)| operand).chain(node.outputs.iter().zip(seen.outputs)) {
                if view.ty.dtype == xconv_ir::DType::F32 {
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

impl Feed {
    fn add(&mut self, example: Example, most: usize) {
        self.varies = self.varies || self.examples.first().is_some_and(|first| first.inputs != example.inputs);
        if self.count.is_multiple_of(1 << self.halvings) {
            self.examples.push(example);
            let tensors = self.examples.iter().flat_map(|example| example.inputs.iter().chain(&example.outputs));
            let bytes: usize = tensors.map(|tensor| tensor.bytes().len()).sum();
            if self.examples.len() > most || (bytes > MOST_KEPT_BYTES && self.examples.len() > 1) {
                self.examples = std::mem::take(&mut self.examples).into_iter().step_by(2).collect();
                self.halvings += 1;
            }
        }
        self.count += 1;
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
