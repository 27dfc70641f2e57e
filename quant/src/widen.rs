//! `--min-sqnr`: finds the activations whose rounding harms the outputs most, and widens as few of them as will do.

use rayon::prelude::*;
use xconv_ir::op::Grid;
use xconv_ir::{Location, Model, Op, ValueId};

use crate::check::measure;
use crate::format::Format;
use crate::quantizer::{Job, Outcome, Widened};
use crate::{Error, OutputQuality, Result};

/// Neighbours are tried together once there are more activations than this.
const MOST_TRIALS: usize = 256;
const TRIAL_EXAMPLES: usize = 4;

/// An activation that the plain int8 model rounds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rounded {
    pub scope: usize,
    pub id: ValueId,
    pub format: Format,
}

/// Integer outputs count by their share of wrong elements.
fn decibels(output: &OutputQuality) -> f64 {
    output.sqnr_db.unwrap_or_else(|| -20.0 * (1.0 - output.agreement.unwrap_or(1.0)).max(1e-10).log10())
}

fn worst(outputs: &[OutputQuality]) -> Option<&OutputQuality> {
    outputs.iter().min_by(|a, b| decibels(a).total_cmp(&decibels(b)))
}

fn reaches(outcome: &Outcome, asked: f64) -> bool {
    worst(&outcome.outputs).is_none_or(|output| decibels(output) >= asked)
}

/// `plain` is the result with nothing widened.
pub(crate) fn reach(job: &Job<'_>, plain: Outcome, asked: f64) -> Result<Outcome> {
    if reaches(&plain, asked) {
        return Ok(plain);
    }
    let mut best = job.attempt(&job.each_node(true))?;
    if let Some(output) = worst(&best.outputs).filter(|_| !reaches(&best, asked)) {
        return Err(Error::OutOfReach { asked, best: decibels(output), output: output.name.clone() });
    }
    let trials: Vec<&[Rounded]> = plain.rounded.chunks(plain.rounded.len().div_ceil(MOST_TRIALS).max(1)).collect();
    let alone = |trial: &&[Rounded]| {
        let outputs = measure(&with_rounding(job, trial), job.feeds, TRIAL_EXAMPLES)?;
        Ok(worst(&outputs).map_or(0.0, decibels))
    };
    let figures: Vec<f64> = trials.par_iter().map(alone).collect::<Result<_>>()?;
    let mut order: Vec<usize> = (0..trials.len()).collect();
    order.sort_by(|&a, &b| figures[a].total_cmp(&figures[b]));
    let (mut failing, mut passing) = (0, trials.len() + 1);
    while passing - failing > 1 {
        let count = failing.midpoint(passing);
        let outcome = job.attempt(&around(job, order[..count].iter().flat_map(|&trial| trials[trial])))?;
        if reaches(&outcome, asked) {
            (best, passing) = (outcome, count);
        } else {
            failing = count;
        }
    }
    Ok(best)
}

/// The float model, with these activations alone rounded.
fn with_rounding(job: &Job<'_>, rounded: &[Rounded]) -> Model {
    let mut model = job.model.clone();
    // From the end, since a new node moves those after it, and their regions.
    for &Rounded { scope, id, format } in rounded.iter().rev() {
        let graph = job.scopes.list[scope].graph_mut(&mut model);
        let (result, grid) = (
            graph.add_value(graph[id].ty.clone()),
            Grid { quantization: format.quantization(), lowest: -128, highest: 127 },
        );
        let place = graph.nodes.iter().position(|node| node.outputs.contains(&id)).map_or(0, |index| index + 1);
        let uses = graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut graph.outputs);
        uses.filter(|operand| **operand == id).for_each(|operand| *operand = result);
        let node = xconv_ir::Node {
            op: Op::FakeQuant(grid),
            inputs: vec![id],
            outputs: vec![result],
            regions: Vec::new(),
            location: Location::default(),
        };
        graph.nodes.insert(place, node);
    }
    model
}

/// The nodes that write or read the values, and those beyond that only pass them on.
fn around<'r>(job: &Job<'_>, values: impl Iterator<Item = &'r Rounded>) -> Widened {
    let mut widened = job.each_node(false);
    for &Rounded { scope, id, .. } in values {
        let (facts, mut pending) = (&job.facts[scope], vec![id]);
        facts.producers[id.0].into_iter().for_each(|index| widened[scope][index] = true);
        while let Some(id) = pending.pop() {
            for &index in &facts.readers[id.0] {
                let node = &facts.graph.nodes[index];
                if crate::role::role(node).shares_format() {
                    pending.extend(node.outputs.iter().filter(|_| !widened[scope][index]));
                }
                widened[scope][index] = true;
            }
        }
    }
    widened
}
