//! Samples for a model whose calls hand state to each other.

use xconv_ir::{Model, Signature};
use xconv_quant::state_names;

use super::{Data, Sample, all_entries};
use crate::Result;
use crate::pixels::Pixels;

/// The inputs that the samples leave to the outputs of the same names. `first` is the first sample in memory.
pub(crate) fn carried_inputs(model: &Model, first: Option<&Sample>, data: Option<&Data>) -> Result<Vec<String>> {
    let mut names = state_names(model);
    if let Some(sample) = first {
        let is_whole = sample.arrange(&model.signatures, &Pixels::default()).is_ok();
        names.retain(|name| !is_whole && !sample.names(name));
    } else if let Some(data) = data.filter(|_| !names.is_empty()) {
        let arrays = if data.holds_pictures() { Vec::new() } else { all_entries(&data.files)? };
        let has_array = |signature: &Signature, name: &str| {
            data.keys_for(signature, name).iter().any(|key| arrays.iter().any(|array| array.name == *key))
        };
        names.retain(|name| !model.signatures.iter().any(|signature| has_array(signature, name)));
    } else {
        return Ok(Vec::new());
    }
    // Samples that would feed nothing are a mistake, which reading them names.
    let is_unfed =
        |own: &Signature| !own.input_names.is_empty() && own.input_names.iter().all(|name| names.contains(name));
    Ok(if model.signatures.iter().any(is_unfed) { Vec::new() } else { names })
}

/// The signature of each call, where `counts` has the samples of each.
///
/// With state, the signatures take turns as evenly as their counts allow, so that each meets the state that the others
/// leave. One that gives nothing but state, as a language model's prefill does, goes first.
pub(crate) fn calling_order(
    counts: &[usize],
    signatures: &[Signature],
    carried: &[String],
    has_state: bool,
) -> Vec<usize> {
    let of_signature = |(index, &count): (usize, &usize)| (0..count).map(move |done| (index, done));
    let mut calls: Vec<(usize, usize)> = counts.iter().enumerate().flat_map(of_signature).collect();
    if has_state {
        let answers = |index: usize| signatures[index].output_names.iter().any(|name| !carried.contains(name));
        let share = |(index, done): (usize, usize)| done as f64 / counts[index] as f64;
        calls.sort_by(|&a, &b| share(a).total_cmp(&share(b)).then_with(|| answers(a.0).cmp(&answers(b.0))));
    }
    calls.into_iter().map(|(index, _)| index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_prefill_comes_before_its_share_of_the_decoding_steps() {
        let signature = |outputs: &[&str]| Signature {
            key: String::new(),
            input_names: Vec::new(),
            output_names: outputs.iter().map(|&name| name.into()).collect(),
            graph: Default::default(),
        };
        let signatures = [signature(&["logits", "cache"]), signature(&["cache"])];
        assert_eq!(calling_order(&[4, 2], &signatures, &["cache".into()], true), [1, 0, 0, 1, 0, 0]);
        assert_eq!(calling_order(&[2, 2], &signatures, &[], false), [0, 0, 1, 1]);
    }
}
