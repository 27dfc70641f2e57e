//! `--min-sqnr`: finds the activations whose rounding harms the outputs most, and widens as few of them as will do.

use std::collections::HashSet;

use rayon::prelude::*;
use xconv_ir::op::Grid;
use xconv_ir::{Location, Model, Node, Op};

use crate::check::measure;
use crate::facts::Facts;
use crate::job::{Job, Outcome, Rounded};
use crate::scaling::Scaling;
use crate::scope::nodes;
use crate::{Error, OutputQuality, Result};

/// Neighbours are tried together once there are more activations than this.
const MOST_TRIALS: usize = 256;
/// For each signature.
const RANKING_EXAMPLES: usize = 4;

fn worst(outputs: &[OutputQuality]) -> Option<&OutputQuality> {
    outputs.iter().min_by(|a, b| a.decibels().total_cmp(&b.decibels()))
}

fn reaches(outcome: &Outcome, asked: f64) -> bool {
    worst(&outcome.outputs).is_none_or(|output| output.decibels() >= asked)
}

/// `plain` is the result with nothing widened.
pub(crate) fn reach(job: &Job<'_>, plain: Outcome, asked: f64) -> Result<Outcome> {
    if reaches(&plain, asked) {
        return Ok(plain);
    }
    let recipe = &job.settings.recipe;
    let settle = |outcome: Outcome, widened: HashSet<Location>| {
        recipe.settled.get_or_init(|| widened);
        Ok(outcome)
    };
    if !recipe.widened_before.is_empty() {
        let widened: HashSet<Location> = recipe.widened_before.iter().cloned().collect();
        let outcome = job.attempt(&recipe.with_widened(widened.clone()))?;
        if reaches(&outcome, asked) {
            return settle(outcome, widened);
        }
    }
    let mut widened: HashSet<Location> = nodes(job.model).map(|(_, node)| node.location.clone()).collect();
    let mut best = job.attempt(&recipe.with_widened(widened.clone()))?;
    if let Some(output) = worst(&best.outputs).filter(|_| !reaches(&best, asked)) {
        return Err(Error::OutOfReach { asked, best: output.decibels(), output: output.name.clone() });
    }
    let ranked = most_harmful_first(job, &plain.quantized.rounded)?;
    let facts: Vec<Facts<'_>> = (0..job.scopes.list.len()).map(|place| job.facts(place, recipe, &[])).collect();
    let mut too_few = 0;
    let mut enough = ranked.len() + 1;
    while enough - too_few > 1 {
        let count = too_few.midpoint(enough);
        let fewer = around(&facts, &ranked[..count].concat());
        let outcome = job.attempt(&recipe.with_widened(fewer.clone()))?;
        if reaches(&outcome, asked) {
            best = outcome;
            widened = fewer;
            enough = count;
        } else {
            too_few = count;
        }
    }
    settle(best, widened)
}

/// Runs of neighbouring activations, by the harm that rounding them alone does.
fn most_harmful_first<'r>(job: &Job<'_>, rounded: &'r [Rounded]) -> Result<Vec<&'r [Rounded]>> {
    let by_signature = job.calibrated.examples.seen.chunk_by(|a, b| a.signature == b.signature);
    let has_state = !job.model.variables.is_empty();
    let most = if has_state { usize::MAX } else { RANKING_EXAMPLES };
    let examples: Vec<_> = by_signature.flat_map(|own| own.iter().take(most).cloned()).collect();
    let alone = |run: &'r [Rounded]| {
        let outputs = measure(&with_rounding(job, run), &examples)?;
        Ok((worst(&outputs).map_or(0.0, OutputQuality::decibels), run))
    };
    let runs = rounded.par_chunks(rounded.len().div_ceil(MOST_TRIALS).max(1));
    let mut figures: Vec<(f64, &[Rounded])> = runs.map(alone).collect::<Result<_>>()?;
    figures.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(figures.into_iter().map(|(_, run)| run).collect())
}

/// The float model, with these activations alone rounded.
fn with_rounding(job: &Job<'_>, rounded: &[Rounded]) -> Model {
    let mut model = job.model.clone();
    // From the end, since a new node moves those after it, and their regions.
    for &Rounded { scope, id, format } in rounded.iter().rev() {
        let graph = job.scopes.list[scope].graph_mut(&mut model);
        let result = graph.add_value(graph[id].ty.clone());
        let place = graph.nodes.iter().position(|node| node.outputs.contains(&id)).map_or(0, |index| index + 1);
        let uses = graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut graph.outputs);
        uses.filter(|operand| **operand == id).for_each(|operand| *operand = result);
        let op = Op::FakeQuant(Grid { quantization: format.quantization(), lowest: -128, highest: 127 });
        let node =
            Node { op, inputs: vec![id], outputs: vec![result], regions: Vec::new(), location: Location::default() };
        graph.nodes.insert(place, node);
    }
    model
}

/// The layers that write or read the values, and those beyond that only pass them on. `facts` has each scope's.
fn around(facts: &[Facts<'_>], values: &[Rounded]) -> HashSet<Location> {
    let mut layers = HashSet::new();
    let mut passed = HashSet::new();
    for &Rounded { scope, id, .. } in values {
        let facts = &facts[scope];
        layers.extend(facts.producer(id).map(|node| node.location.clone()));
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            for reader in facts.readers(id) {
                layers.insert(reader.location.clone());
                if Scaling::of(reader).shares_format() {
                    pending.extend(reader.outputs.iter().filter(|&&result| passed.insert((scope, result))));
                }
            }
        }
    }
    layers
}
