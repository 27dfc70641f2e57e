//! What in a quantizing run calls for the user's attention.

use super::{CheckedOn, NoteKind, Report};
use crate::format::Range;
use crate::job::Job;

/// With fewer samples, at most one is held out.
const ENOUGH_SAMPLES: usize = 8;

pub(super) fn warnings(job: &Job<'_>, report: &Report) -> Vec<String> {
    let mut warnings: Vec<String> =
        (0..job.calibrated.streams.len()).flat_map(|index| of_samples(job, index)).collect();
    if job.settings.default_range.is_some() && report.calibration_samples == 0 {
        warnings
            .push("--default-range is a guess, so the results may be far off; --calibration measures ranges".into());
    }
    warnings.extend(of_quality(report));
    // An app that does not know of the state gets wrong answers from its second call on.
    let has_state = report.notes.iter().any(|note| note.kind == NoteKind::State);
    warnings.extend(has_state.then(|| "reset the model before each sequence: its fused LSTM keeps its state".into()));
    warnings.extend(of_random_outputs(job).filter(|_| report.checked_on.is_some()));
    warnings.extend(of_sample_count(job, report));
    warnings
}

fn of_quality(report: &Report) -> Option<String> {
    let poor = report.outputs.iter().filter(|output| output.is_poor());
    let names: Vec<String> = poor.map(|output| format!("`{}`", output.name)).collect();
    let layers = match &report.worst_layers[..] {
        [] => String::new(),
        layers => format!(" The coarsest layers are {}.", layers.join(", ")),
    };
    let advice = match (report.checked_on, report.mode) {
        (Some(CheckedOn::Synthetic), _) => "That is on synthetic inputs; --calibration checks it on real ones",
        (_, Some(_)) => "--min-sqnr 20 widens the layers that need it",
        _ => "--keep-float PATTERN leaves layers in float",
    };
    (!names.is_empty())
        .then(|| format!("the quantized model is far from the float one in {}.{layers} {advice}", names.join(", ")))
}

fn of_random_outputs(job: &Job<'_>) -> Option<String> {
    let names = job.model.signatures.iter().flat_map(|signature| &signature.output_names);
    let random = names.zip(job.model.random_outputs().concat()).filter(|(_, is_random)| *is_random);
    let names: Vec<String> = random.map(|(name, _)| format!("`{name}`")).collect();
    (!names.is_empty()).then(|| {
        format!("random outputs cannot be compared, so nothing tells how near to float these are: {}", names.join(", "))
    })
}

fn of_sample_count(job: &Job<'_>, report: &Report) -> Option<String> {
    let fewest = job.calibrated.streams.iter().map(|stream| stream.count).min()?;
    let is_too_few = fewest < ENOUGH_SAMPLES || report.checked_on == Some(CheckedOn::Calibration);
    (is_too_few && (job.settings.recipe.quantizes_activations() || !job.rounded.is_empty())).then(|| {
        format!(
            "too few samples could be held out of the {fewest} to measure the result on, so other data may fare far \
             worse than these figures say. Give 100 or more"
        )
    })
}

fn of_samples(job: &Job<'_>, signature: usize) -> Vec<String> {
    let inputs = 0..job.model.signatures[signature].input_names.len();
    let mut warnings: Vec<String> = inputs.filter_map(|input| of_input(job, signature, input)).collect();
    let stream = &job.calibrated.streams[signature];
    if warnings.is_empty() && stream.count > 1 && !stream.varies {
        warnings.push("all the calibration samples are the same, so the ranges will not fit others".into());
    }
    warnings
}

fn of_input(job: &Job<'_>, signature: usize, input: usize) -> Option<String> {
    let name = &job.model.signatures[signature].input_names[input];
    let statistics = job.input_statistics(signature, input).filter(|_| !job.settings.carried.contains(name))?;
    let Range { low, high } = statistics.range()?;
    if low == high {
        return Some(format!(
            "input `{name}` is {low} in all the calibration data, so the ranges will not fit real samples"
        ));
    }
    let is_far_past = |&[least, most]: &[f32; 2]| (least - low).max(high - most) > Range::new(least, most).span();
    if job.settings.input_ranges.get(name).is_some_and(is_far_past) {
        return Some(format!("input `{name}` runs from {low} to {high} in the samples, far past its given range"));
    }
    let expectation = job.settings.expectations.iter().find(|own| own.signature == signature && own.input == input)?;
    let mismatch = expectation.mismatch(statistics)?;
    Some(format!(
        "input `{name}` runs from {low} to {high} in the samples, but the model {mismatch}. Prepare the samples as the \
         model's real inputs are, or the ranges will not fit those"
    ))
}
