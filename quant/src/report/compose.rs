//! Gathers the report of a finished run.

use std::collections::BTreeSet;

use xconv_ir::{DType, Model, Op};

use super::warnings::warnings;
use super::{CheckedOn, InputRange, OperatorCounts, OutputQuality, Report};
use crate::check::Example;
use crate::job::{Job, Outcome, Rounded};
use crate::scope::{graphs, nodes};

const NAMED_LAYERS: usize = 3;

pub(crate) fn compose(job: &Job<'_>, outcome: &Outcome, float_weight_bytes: usize) -> Report {
    let model = &outcome.quantized.model;
    let is_poor = outcome.outputs.iter().any(OutputQuality::is_poor);
    let (checked_on, examples) = checked_on(job);
    let checked_samples = examples.iter().filter(|example| example.counts).count();
    let mut report = Report {
        mode: job.settings.recipe.mode(),
        calibration_samples: job.calibrated.sample_count(),
        checked_samples,
        checked_on: (checked_samples > 0).then_some(checked_on),
        float_weight_bytes,
        weight_bytes: weight_bytes(model),
        operators: count_operators(model),
        inputs: input_ranges(job),
        carried_inputs: job.settings.carried.clone(),
        outputs: outcome.outputs.clone(),
        worst_layers: if is_poor { coarsest_layers(job, &outcome.quantized.rounded) } else { Vec::new() },
        notes: outcome.quantized.notes.list(),
        warnings: Vec::new(),
        widened: job.settings.recipe.settled(),
    };
    report.warnings = warnings(job, &report);
    report
}

fn checked_on<'a>(job: &Job<'a>) -> (CheckedOn, &'a [Example]) {
    let examples = &job.calibrated.examples;
    if job.has_trial() || job.checks_only_held_out() {
        (CheckedOn::HeldOut, &examples.held_out)
    } else if job.calibrated.sample_count() == 0 {
        (CheckedOn::Synthetic, &examples.seen)
    } else if job.settings.recipe.quantizes_activations() || !job.rounded.is_empty() {
        (CheckedOn::Calibration, &examples.seen)
    } else {
        (CheckedOn::HeldOut, &examples.seen)
    }
}

fn input_ranges(job: &Job<'_>) -> Vec<InputRange> {
    let mut ranges = Vec::new();
    for (index, signature) in job.model.signatures.iter().enumerate() {
        for (position, name) in
            signature.input_names.iter().enumerate().filter(|(_, name)| !job.settings.carried.contains(name))
        {
            let seen = job.input_statistics(index, position).and_then(|statistics| statistics.range());
            let named = |low, high| InputRange { signature: signature.key.clone(), name: name.clone(), low, high };
            ranges.extend(seen.map(|range| named(range.low, range.high)));
        }
    }
    ranges
}

/// The nodes whose results vary over the fewest levels.
fn coarsest_layers(job: &Job<'_>, rounded: &[Rounded]) -> Vec<String> {
    let mut ranked: Vec<(f32, &str)> = Vec::new();
    for of_scope in rounded.chunk_by(|a, b| a.scope == b.scope) {
        let facts = job.facts(of_scope[0].scope, &job.settings.recipe, &job.calibrated.statistics);
        let levels = |&Rounded { id, format, .. }: &Rounded| {
            Some((facts.statistics(id)?.typical_deviation()? / format.scale, facts.producer(id)?.location.as_str()))
        };
        ranked.extend(of_scope.iter().filter_map(levels));
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked.iter().take(NAMED_LAYERS).map(|(_, name)| name.to_string()).collect()
}

/// Equal constants of several signatures count once, as the file stores them.
pub(crate) fn weight_bytes(model: &Model) -> usize {
    let constants = graphs(model).into_iter().flat_map(|graph| &graph.values).filter_map(|own| own.constant.as_ref());
    let contents = constants.map(|tensor| &tensor.bytes()[..]);
    if model.signatures.len() == 1 {
        return contents.map(<[u8]>::len).sum();
    }
    contents.collect::<BTreeSet<_>>().into_iter().map(<[u8]>::len).sum()
}

fn count_operators(model: &Model) -> OperatorCounts {
    let mut counts = OperatorCounts::default();
    for (graph, node) in nodes(model) {
        let result = node.outputs.first().map(|&id| &graph[id].ty).filter(|_| node.regions.is_empty());
        let count = match result {
            _ if matches!(node.op, Op::Quantize { .. } | Op::Dequantize) => &mut counts.conversions,
            Some(ty) if ty.quantization.is_some() && ty.dtype == DType::I16 => &mut counts.int16,
            Some(ty) if ty.quantization.is_some() => &mut counts.int8,
            Some(ty) if ty.dtype == DType::F32 => &mut counts.float,
            _ => &mut counts.other,
        };
        *count += 1;
    }
    counts
}
