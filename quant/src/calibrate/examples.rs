//! Which samples are held out of the ranges, and which are kept to check the result on.

use xconv_ir::Tensor;

use crate::check::Example;

/// One sample in this many is held out.
const HELD_OUT_ONE_IN: usize = 4;
const MOST_HELD_OUT: usize = 32;
const MOST_SEEN: usize = 8;
/// More samples make the rounding of weights slower, and hardly better.
const MOST_FOR_ROUNDING: usize = 128;
/// Each selection of samples takes less than this, or is one sample.
const MOST_KEPT_BYTES: usize = 32 << 20;

/// The place moves from one group of four to the next, so that no class is left out of data whose classes take turns.
pub(super) fn is_held_out(number: usize) -> bool {
    (number + number / HELD_OUT_ONE_IN + 1).is_multiple_of(HELD_OUT_ONE_IN)
}

#[derive(Debug, Default)]
pub(crate) struct Examples {
    /// Those that the trial's ranges have not seen.
    pub held_out: Vec<Example>,
    /// A selection from all the samples.
    pub seen: Vec<Example>,
    /// The inputs that 4-bit weights are rounded on. None of them is among the held-out ones.
    pub for_rounding: Vec<Example>,
}

pub(super) enum Keeper {
    /// For each signature.
    Stateless(Vec<Selections>),
    /// With variables, a sample can only be run again after all those before it.
    Stateful { first: Vec<Example>, is_full: bool, for_rounding: Vec<Spread> },
}

#[derive(Clone)]
pub(super) struct Selections {
    held_out: Spread,
    seen: Spread,
    for_rounding: Option<Spread>,
}

impl Keeper {
    pub fn new(signatures: usize, has_variables: bool, keeps_for_rounding: bool) -> Self {
        if has_variables {
            let for_rounding = vec![Spread::new(MOST_FOR_ROUNDING); if keeps_for_rounding { signatures } else { 0 }];
            return Self::Stateful { first: Vec::new(), is_full: false, for_rounding };
        }
        // What is held out of the rounding is lost to it, so it is less.
        let held_out = Spread::new(if keeps_for_rounding { MOST_SEEN } else { MOST_HELD_OUT });
        let for_rounding = keeps_for_rounding.then(|| Spread::new(MOST_FOR_ROUNDING));
        Self::Stateless(vec![Selections { held_out, seen: Spread::new(MOST_SEEN), for_rounding }; signatures])
    }

    pub fn add(&mut self, example: Example, is_held_out: bool) {
        match self {
            Self::Stateless(signatures) => {
                let Selections { held_out, seen, for_rounding } = &mut signatures[example.signature];
                if is_held_out {
                    held_out.add(example.clone());
                }
                for_rounding.iter_mut().for_each(|own| own.add(Example { outputs: Vec::new(), ..example.clone() }));
                seen.add(example);
            }
            Self::Stateful { first, is_full, for_rounding } => {
                let counts = is_held_out && !*is_full;
                if let Some(own) = for_rounding.get_mut(example.signature).filter(|_| !counts) {
                    own.add(Example { outputs: Vec::new(), ..example.clone() });
                }
                if !*is_full {
                    first.push(Example { counts, ..example });
                    *is_full = first.len() >= MOST_HELD_OUT || byte_size(first) > MOST_KEPT_BYTES;
                }
            }
        }
    }

    /// A sample that was not run, which only a model without variables has.
    pub fn add_for_rounding(&mut self, signature: usize, inputs: Vec<Tensor>) {
        let Self::Stateless(signatures) = self else { return };
        if let Some(kept) = &mut signatures[signature].for_rounding {
            kept.add(Example { signature, inputs, outputs: Vec::new(), counts: true });
        }
    }

    pub fn finish(self) -> Examples {
        match self {
            Self::Stateless(signatures) => {
                let mut examples = Examples::default();
                for Selections { held_out, seen, for_rounding } in signatures {
                    let is_fit = |sample: &Example| held_out.kept.iter().all(|other| other.inputs != sample.inputs);
                    examples.for_rounding.extend(for_rounding.into_iter().flat_map(|own| own.kept).filter(is_fit));
                    examples.held_out.extend(held_out.kept);
                    examples.seen.extend(seen.kept);
                }
                examples
            }
            Self::Stateful { first, for_rounding, .. } => {
                let seen =
                    first.iter().take(MOST_SEEN).map(|example| Example { counts: true, ..example.clone() }).collect();
                let needed = first.iter().rposition(|example| example.counts).map_or(0, |last| last + 1);
                let for_rounding = for_rounding.into_iter().flat_map(|own| own.kept).collect();
                Examples { held_out: first[..needed].to_vec(), seen, for_rounding }
            }
        }
    }
}

fn byte_size(examples: &[Example]) -> usize {
    examples.iter().map(Example::byte_size).sum()
}

/// Examples at even distances over a stream of any length.
#[derive(Debug, Clone)]
pub(super) struct Spread {
    kept: Vec<Example>,
    most: usize,
    count: usize,
    distance: usize,
}

impl Spread {
    fn new(most: usize) -> Self {
        Self { kept: Vec::new(), most, count: 0, distance: 1 }
    }

    fn add(&mut self, example: Example) {
        if self.count.is_multiple_of(self.distance) {
            self.kept.push(example);
        }
        self.count += 1;
        let is_too_large = self.kept.len() > 1 && byte_size(&self.kept) > MOST_KEPT_BYTES;
        if self.kept.len() > self.most || is_too_large {
            self.kept = std::mem::take(&mut self.kept).into_iter().step_by(2).collect();
            self.distance *= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(count: i32, has_variables: bool) -> Examples {
        let mut keeper = Keeper::new(1, has_variables, false);
        for number in 0..count {
            let example =
                Example { signature: 0, inputs: vec![Tensor::scalar(number)], outputs: Vec::new(), counts: true };
            keeper.add(example, is_held_out(number as usize));
        }
        keeper.finish()
    }

    fn counted(examples: &[Example]) -> Vec<i64> {
        examples.iter().filter(|example| example.counts).map(|example| example.inputs[0].to_i64s()[0]).collect()
    }

    #[test]
    fn a_quarter_is_held_out_from_every_place_in_turn() {
        assert_eq!(counted(&kept(16, false).held_out), [3, 6, 9, 12]);
        assert!(kept(3, false).held_out.is_empty());
    }

    #[test]
    fn kept_samples_spread_over_a_long_stream() {
        let Examples { held_out, seen, .. } = kept(1000, false);
        assert_eq!(counted(&seen), [0, 128, 256, 384, 512, 640, 768, 896]);
        assert!(held_out.len() == MOST_HELD_OUT && counted(&held_out).last() > Some(&900));
    }

    #[test]
    fn with_variables_every_sample_before_a_held_out_one_is_kept() {
        let held_out = kept(11, true).held_out;
        assert_eq!((held_out.len(), counted(&held_out)), (10, vec![3, 6, 9]));
    }
}
