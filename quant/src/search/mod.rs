//! `--min-sqnr`: gives wider formats to as few layers as will bring every output to a ratio.
//!
//! Each mode has a next wider one. The layers take that step in the order of their [`ranking`], and a bisection finds how
//! many must. If all of them together are not enough, the search goes on to the step after.

mod gains;
mod ranking;

use xconv_ir::Location;

use self::ranking::Candidate;
use crate::job::{Job, Outcome, Rounded};
use crate::recipe::Widened;
use crate::report::{NoteKind, weight_bytes};
use crate::scope::nodes;
use crate::{Error, Mode, OutputQuality, Progress, Result};

/// The bisection ends once it is unsure of no more than one candidate in this many. An attempt may take seconds.
const RESOLUTION: usize = 32;

struct Search<'a> {
    job: &'a Job<'a>,
    asked: f64,
}

/// Some layers widened, and the result.
struct Attempt {
    widened: Widened,
    outcome: Outcome,
}

/// `plain` is the result with nothing widened.
pub(crate) fn reach(job: &Job<'_>, plain: Outcome, asked: f64) -> Result<Outcome> {
    let search = Search { job, asked };
    if search.is_reached(&plain) {
        return Ok(plain);
    }
    let plain_bytes = weight_bytes(&plain.quantized.model);
    let Attempt { widened, mut outcome } = match search.as_before()? {
        Some(attempt) => attempt,
        None => search.climb(plain)?,
    };
    note_weights(job, &widened, plain_bytes, &mut outcome);
    job.settings.recipe.settled.get_or_init(|| widened);
    Ok(outcome)
}

fn worst(outcome: &Outcome) -> Option<&OutputQuality> {
    outcome.outputs.iter().min_by(|a, b| a.decibels().total_cmp(&b.decibels()))
}

fn decibels(outcome: &Outcome) -> f64 {
    worst(outcome).map_or(f64::INFINITY, OutputQuality::decibels)
}

impl Search<'_> {
    fn is_reached(&self, outcome: &Outcome) -> bool {
        decibels(outcome) >= self.asked
    }

    fn attempt(&self, widened: Widened) -> Result<Attempt> {
        let outcome = self.job.attempt(&self.job.settings.recipe.with_widened(widened.clone()))?;
        Ok(Attempt { widened, outcome })
    }

    /// What an earlier search found, if that still suffices.
    fn as_before(&self) -> Result<Option<Attempt>> {
        let before = &self.job.settings.recipe.widened_before;
        let attempt = (!before.is_empty()).then(|| self.attempt(before.clone())).transpose()?;
        Ok(attempt.filter(|attempt| self.is_reached(&attempt.outcome)))
    }

    fn climb(&self, plain: Outcome) -> Result<Attempt> {
        let rounded = plain.quantized.rounded.clone();
        let mut widest = Attempt { widened: Widened::new(), outcome: plain };
        let mut current = self.job.settings.recipe.mode();
        while let Some(mode) = current {
            let candidates = self.candidates(mode, &rounded);
            current = mode.wider();
            if candidates.is_empty() {
                continue;
            }
            let step = Step { search: self, base: &widest.widened, candidates: &candidates, to: current };
            let all = step.attempt(candidates.len())?;
            if self.is_reached(&all.outcome) {
                return step.fewest(all);
            }
            widest = all;
        }
        let output = worst(&widest.outcome).map(|output| output.name.clone()).unwrap_or_default();
        Err(Error::OutOfReach { asked: self.asked, best: decibels(&widest.outcome), output })
    }

    /// What may go from `mode` to the next wider one, the most promising first.
    fn candidates(&self, mode: Mode, rounded: &[Rounded]) -> Vec<Candidate> {
        let job = self.job;
        let Some(wider) = mode.wider() else {
            if mode.is_integer() && !job.settings.may_use_float() {
                return Vec::new();
            }
            // With every layer in float32, nothing would be quantized.
            let mut layers = ranking::weights(job, mode);
            layers.pop();
            return layers;
        };
        if wider.scheme().weights != mode.scheme().weights {
            return ranking::weights(job, mode);
        }
        let mut activations = ranking::activations(job, rounded);
        activations.push(nodes(job.model).map(|(_, node)| node.location.clone()).collect());
        activations
    }
}

/// From one mode to the next wider one.
struct Step<'a> {
    search: &'a Search<'a>,
    /// What the steps before have widened.
    base: &'a Widened,
    candidates: &'a [Candidate],
    to: Option<Mode>,
}

impl Step<'_> {
    /// With the first `count` candidates widened.
    fn attempt(&self, count: usize) -> Result<Attempt> {
        let mut widened = self.base.clone();
        widened.extend(self.candidates[..count].iter().flatten().map(|location| (location.clone(), self.to)));
        let attempt = self.search.attempt(widened)?;
        let sqnr_db = decibels(&attempt.outcome);
        self.search.job.settings.tell(Progress::Tried { count, of: self.candidates.len(), mode: self.to, sqnr_db });
        Ok(attempt)
    }

    /// `best` has all the candidates widened, and suffices.
    fn fewest(&self, mut best: Attempt) -> Result<Attempt> {
        let mut too_few = 0;
        let mut enough = self.candidates.len();
        while enough - too_few > (self.candidates.len() / RESOLUTION).max(1) {
            let count = too_few.midpoint(enough);
            let attempt = self.attempt(count)?;
            if self.search.is_reached(&attempt.outcome) {
                best = attempt;
                enough = count;
            } else {
                too_few = count;
            }
        }
        Ok(best)
    }
}

/// Names the layers whose weights were widened, and what that costs. Wider activations have notes of their own.
fn note_weights(job: &Job<'_>, widened: &Widened, plain_bytes: usize, outcome: &mut Outcome) {
    let recipe = &job.settings.recipe;
    let added = weight_bytes(&outcome.quantized.model).saturating_sub(plain_bytes);
    let has_wider_weights = |location: &Location| {
        let mode = widened.get(location).filter(|_| !recipe.has_rule(location))?;
        Some(Mode::scheme_of(*mode).weights).filter(|&weights| weights != recipe.usual().weights)
    };
    for (_, node) in nodes(job.model) {
        if let Some(weights) = has_wider_weights(&node.location) {
            let message = format!("given {weights} weights for --min-sqnr, which adds {added} bytes in all");
            outcome.quantized.notes.add(NoteKind::Widened, message, &node.location);
        }
    }
}
