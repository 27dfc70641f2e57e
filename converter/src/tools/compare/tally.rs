//! Adds up, sample by sample, how one output differs between the two models, and how often each is right.

use serde::Serialize;
use xconv_ir::{DType, Tensor};
use xconv_quant::Distance;

use crate::data::Classes;

/// A row that sums to one within this holds probabilities. Rounding to 8 bits can move the sum that far.
const SUM_TOLERANCE: f64 = 0.1;
/// A probability that was rounded to zero counts as this, or the divergence would be infinite.
const LEAST_PROBABILITY: f64 = 1e-6;

#[derive(Serialize)]
pub(crate) struct Output {
    pub name: String,
    pub sqnr_db: f64,
    pub largest_error: f64,
    /// How often the greatest element of the last axis is the same one. For integers, how often they are equal.
    pub agreement: Option<f64>,
    /// Of the second model's rows from the reference's, in nats, with rows taken as logits or as probabilities.
    pub kl_divergence: Option<f64>,
    /// How often each model chooses the true class.
    pub accuracy: Option<[f64; 2]>,
}

#[derive(Clone, Default)]
pub(super) struct Tally {
    values: Distance,
    choices: Distance,
    divergence: f64,
    rows: usize,
    /// The length of the rows that were chosen from.
    classes: Option<usize>,
    chosen: usize,
    right: [usize; 2],
}

impl Tally {
    /// `results` are the reference's and the other model's, and have one shape.
    pub fn add(&mut self, results: [&Tensor; 2], truth: &[i64]) {
        let [expected, got] = results;
        self.values += Distance::between(got, expected);
        let [Some(first), Some(second)] = results.map(choices) else { return };
        self.choices += Distance::between(&second, &first);
        for (right, chosen) in self.right.iter_mut().zip([&first, &second]) {
            let pairs = chosen.to_i64s().into_iter().zip(truth.iter().skip(self.chosen));
            *right += pairs.filter(|(chosen, truth)| chosen == *truth).count();
        }
        self.chosen += first.len();
        if let Some(&length) = expected.shape().last().filter(|_| expected.dtype().is_float()) {
            self.classes = Some(length);
            let [expected, got] = results.map(Tensor::to_f64s);
            for (expected, got) in expected.chunks(length).zip(got.chunks(length)) {
                self.divergence += divergence(expected, got);
                self.rows += 1;
            }
        }
    }

    /// Whether the output chooses once for each label, among classes that fit the labels.
    fn fits(&self, Classes { numbers, count, .. }: &Classes) -> bool {
        let is_class = |&number: &i64| self.classes.is_none_or(|classes| (0..classes as i64).contains(&number));
        let has_count = count.zip(self.classes).is_none_or(|(wanted, own)| wanted == own);
        self.chosen > 0 && self.chosen == numbers.len() && has_count && numbers.iter().all(is_class)
    }

    pub fn finish(self, name: &str, classes: Option<&Classes>) -> Output {
        let is_labelled = classes.is_some_and(|classes| self.fits(classes));
        Output {
            name: name.to_owned(),
            sqnr_db: self.values.sqnr(),
            largest_error: self.values.largest_error,
            agreement: (!self.choices.is_empty()).then(|| self.choices.agreement()),
            kl_divergence: Some(self.divergence / self.rows as f64).filter(|mean| mean.is_finite()),
            accuracy: is_labelled.then(|| self.right.map(|right| right as f64 / self.chosen as f64)),
        }
    }
}

/// What an output decides: its own integers, or the greatest element of each row.
fn choices(tensor: &Tensor) -> Option<Tensor> {
    if !tensor.dtype().is_float() && tensor.dtype() != DType::C64 {
        return Some(tensor.clone());
    }
    let best =
        |row: &[f64]| (1..row.len()).fold(0, |best, index| if row[index] > row[best] { index } else { best }) as i64;
    let length = tensor.shape().last().copied().filter(|&length| length > 1)?;
    Some(Tensor::vector(tensor.to_f64s().chunks(length).map(best).collect()))
}

fn divergence(expected: &[f64], got: &[f64]) -> f64 {
    let sums_to_one = (expected.iter().sum::<f64>() - 1.0).abs() < SUM_TOLERANCE;
    let holds_probabilities = sums_to_one && expected.iter().all(|&value| value >= 0.0);
    let [expected, got] = [expected, got].map(|row| match holds_probabilities {
        true => log_softmax(&row.iter().map(|share| share.max(LEAST_PROBABILITY).ln()).collect::<Vec<_>>()),
        false => log_softmax(row),
    });
    // A masked class adds nothing.
    let terms = expected.iter().zip(got).filter(|&(&own, _)| own != f64::NEG_INFINITY);
    terms.map(|(own, other)| own.exp() * (own - other)).sum()
}

fn log_softmax(row: &[f64]) -> Vec<f64> {
    let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total = greatest + row.iter().map(|value| (value - greatest).exp()).sum::<f64>().ln();
    row.iter().map(|value| value - total).collect()
}

#[test]
fn logits_and_their_probabilities_diverge_alike() {
    let by_hand = 0.5 * (0.5f64 / 0.25).ln() + 0.5 * (0.5f64 / 0.75).ln();
    assert!((divergence(&[0.5, 0.5], &[0.25, 0.75]) - by_hand).abs() < 1e-12);
    assert!((divergence(&[7.0, 7.0], &[0.0, 3f64.ln()]) - by_hand).abs() < 1e-12);
}
