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
use crate::scope::{Scopes, nodes};
use crate::{Error, Recipe, Result, has_trained_ranges};

/// Where no activation gets a range, all of the first samples are run, and then only some of each doubling of their number.
const FIRST_RUN: usize = 32;
const RUN_IN_EACH_DOUBLING: usize = 8;
const MOST_WAITING: usize = 64;

/// The samples that one signature has been given.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stream {
    pub count: usize,
    /// Whether any sample differs from the first.
    pub varies: bool,
    first: Option<Vec<Tensor>>,
    /// How many of them have been run.
    ran: usize,
}

/// A sample that has yet to be summarized.
struct Waiting {
    signature: usize,
    /// Its place among those of its signature.
    number: usize,
    inputs: Vec<Tensor>,
    is_run: bool,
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
    waiting: Vec<Waiting>,
    runs_every_sample: bool,
    samples_at_once: usize,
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
    pub fn new(model: &Model, recipe: &Recipe) -> Result<Self> {
        let scopes = Scopes::of(model);
        let graphs = || scopes.list.iter().map(|scope| scope.graph(model));
        let statistics: Vec<_> = graphs().map(|graph| vec![Statistics::default(); graph.values.len()]).collect();
        let first_readers = graphs().map(first_readers).collect();
        // Each sample must see the variables that the one before it left, and draw other random numbers than it did.
        let draws = nodes(model).any(|(_, node)| matches!(node.op, Op::Random(_)));
        let is_sequential = draws || !model.variables.is_empty();
        Ok(Self {
            samples_at_once: if is_sequential { 1 } else { rayon::current_num_threads() },
            subject: Subject {
                program: Program::observable(model.clone(), Options::default())?,
                scopes,
                first_readers,
            },
            workers: Vec::new(),
            waiting: Vec::new(),
            runs_every_sample: recipe.quantizes_activations()
                || !model.variables.is_empty()
                || has_trained_ranges(model),
            keeper: Keeper::new(model.signatures.len(), !model.variables.is_empty(), recipe.feeds_back_errors()),
            result: Calibrated {
                trial_statistics: statistics.clone(),
                statistics,
                examples: Examples::default(),
                streams: vec![Stream::default(); model.signatures.len()],
            },
        })
    }

    pub fn push(&mut self, signature: usize, inputs: Vec<Tensor>) -> Result<()> {
        let stream = &mut self.result.streams[signature];
        let number = stream.count;
        stream.count += 1;
        stream.varies = stream.varies || *stream.first.get_or_insert_with(|| inputs.clone()) != inputs;
        let distance = |number: usize| (1 << number.ilog2()) / RUN_IN_EACH_DOUBLING;
        let is_run = self.runs_every_sample || number < FIRST_RUN || number.is_multiple_of(distance(number));
        self.waiting.push(Waiting { signature, number, inputs, is_run });
        let runs = self.waiting.iter().filter(|sample| sample.is_run).count();
        if runs >= self.samples_at_once || self.waiting.len() >= MOST_WAITING { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Calibrated> {
        self.flush()?;
        Ok(Calibrated { examples: self.keeper.finish(), ..self.result })
    }

    fn flush(&mut self) -> Result<()> {
        let Self { subject, workers, keeper, result, .. } = self;
        let waiting = std::mem::take(&mut self.waiting);
        let runs: Vec<&Waiting> = waiting.iter().filter(|sample| sample.is_run).collect();
        while workers.len() < runs.len() {
            let summaries = subject.first_readers.iter().map(|values| vec![Summary::default(); values.len()]).collect();
            workers.push(Worker { session: subject.program.session()?, summaries });
        }
        runs.iter().for_each(|sample| subject.plan_here(sample));
        let work = workers.par_iter_mut().zip(runs);
        let answers: Vec<_> = work.map(|(worker, own)| worker.run(subject, own.signature, &own.inputs)).collect();

        let mut finished = workers.iter_mut().zip(answers);
        for Waiting { signature, number, inputs, is_run } in waiting {
            let refused = |cause| Error::Sample { sample: number, cause };
            check_finite(&subject.program.model().signatures[signature].input_names, &inputs).map_err(refused)?;
            let Some((worker, outputs)) = is_run.then(|| finished.next()).flatten() else {
                keeper.add_for_rounding(signature, inputs);
                continue;
            };
            let stream = &mut result.streams[signature];
            let is_held_out = is_held_out(stream.ran);
            stream.ran += 1;
            keeper.add(Example { signature, inputs, outputs: outputs.map_err(refused)?, counts: true }, is_held_out);
            worker.add_to(&mut result.statistics);
            if !is_held_out {
                worker.add_to(&mut result.trial_statistics);
            }
            worker.summaries.iter_mut().flatten().for_each(Summary::clear);
        }
        Ok(())
    }
}

impl Subject {
    /// Packs the weights on the calling thread. An allocator hands freed memory to the thread that first took it, and
    /// this one will make the next copy of the weights. A fault is left for the run to report.
    fn plan_here(&self, sample: &Waiting) {
        let shapes: Vec<Vec<usize>> = sample.inputs.iter().map(|input| input.shape().to_vec()).collect();
        let _ = self.program.arena_bytes(sample.signature, &shapes);
    }
}

fn check_finite(names: &[String], inputs: &[Tensor]) -> Result<(), String> {
    for (name, input) in names.iter().zip(inputs) {
        if let Some(bad) = input.values::<f32>().unwrap_or_default().iter().find(|x| !x.is_finite()) {
            let what = if bad.is_nan() { "NaN" } else { "infinity" };
            return Err(format!("input `{name}` holds {what}; remove the sample, or replace the value"));
        }
    }
    Ok(())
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
        for (&id, input) in entry.graph.inputs.iter().zip(inputs) {
            let Ok(values) = input.values::<f32>() else { continue };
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
