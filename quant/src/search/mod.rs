//! `--min-sqnr`: gives wider formats to as few layers as will bring every output to a ratio.
//!
//! Each mode has a next wider one. The [`candidates`] take that [`step`], the most harmful first, until they are
//! enough. If all of them together are not, the search goes on to the step after.

mod candidates;
mod gains;
mod step;

use xconv_ir::Location;

use self::step::Step;
use crate::job::{Job, Outcome};
use crate::recipe::Widened;
use crate::report::{NoteKind, weight_bytes};
use crate::scope::nodes;
use crate::{Error, Mode, OutputQuality, Result};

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
    if plain.outputs.is_empty() {
        return Err(Error::Settings("--min-sqnr needs an output that can be measured, and that is not random".into()));
    }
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

fn worst(outputs: &[OutputQuality]) -> Option<&OutputQuality> {
    outputs.iter().min_by(|a, b| a.decibels().total_cmp(&b.decibels()))
}

fn decibels(outputs: &[OutputQuality]) -> f64 {
    worst(outputs).map_or(f64::INFINITY, OutputQuality::decibels)
}

impl Search<'_> {
    fn is_reached(&self, outcome: &Outcome) -> bool {
        decibels(&outcome.outputs) >= self.asked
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
            current = mode.wider();
            let Some(step) = Step::new(self, mode, &widest.widened, &rounded)? else { continue };
            let all = step.take_all()?;
            if self.is_reached(&all.outcome) {
                return step.take_fewest(all);
            }
            widest = all;
        }
        let outputs = &widest.outcome.outputs;
        let output = worst(outputs).map(|output| output.name.clone()).unwrap_or_default();
        Err(Error::OutOfReach { asked: self.asked, best: decibels(outputs), output })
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
