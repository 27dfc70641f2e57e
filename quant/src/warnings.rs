//! What in a quantizing run calls for the user's attention.

use crate::quantizer::Job;
use crate::{Mode, OutputQuality};

pub(crate) fn warnings(job: &Job<'_>, outputs: &[OutputQuality], worst_layers: &[String]) -> Vec<String> {
    let settings = job.facts[0].settings;
    let mut warnings: Vec<String> = (0..job.feeds.len()).flat_map(|signature| of_samples(job, signature)).collect();
    if settings.default_range.is_some() && job.feeds.is_empty() {
        warnings
            .push("--default-range is a guess, so the results may be far off; --calibration measures ranges".into());
    }
    let poor: Vec<String> =
        outputs.iter().filter(|output| output.is_poor()).map(|output| format!("`{}`", output.name)).collect();
    if !poor.is_empty() {
        let layers = match worst_layers {
            [] => String::new(),
            _ => format!(" The coarsest layers are {}.", worst_layers.join(", ")),
        };
        let advice = match settings.mode {
            Some(Mode::Int8) => "--min-sqnr 20 widens the layers that need it",
            _ => "--keep-float PATTERN leaves layers in float",
        };
        warnings
            .push(format!("the quantized model is far from the float one in {}.{layers} {advice}", poor.join(", ")));
    }
    warnings
}

fn of_samples(job: &Job<'_>, index: usize) -> Vec<String> {
    let (signature, facts) = (&job.model.signatures[index], &job.facts[job.scopes.place(index, &[])]);
    let mut warnings = Vec::new();
    for (name, &id) in signature.input_names.iter().zip(&signature.graph.inputs) {
        let Some(seen) = facts.statistics(id).and_then(|own| own.range()) else { continue };
        let (low, high) = (seen.low, seen.high);
        if low == high {
            warnings.push(format!(
                "input `{name}` is {low} in all the calibration data, so the ranges will not fit real samples"
            ));
        } else if facts.given.get(&id).is_some_and(|given| (given.low - low).max(high - given.high) > given.span()) {
            warnings.push(format!("input `{name}` runs from {low} to {high} in the samples, far past its given range"));
        }
    }
    if warnings.is_empty() && job.feeds[index].count > 1 && !job.feeds[index].varies {
        warnings.push("all the calibration samples are the same, so the ranges will not fit others".into());
    }
    warnings
}
