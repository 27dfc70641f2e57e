//! From one mode to the next wider one: which candidates go first, and how many of them it takes.

use std::collections::HashSet;
use std::iter::zip;

use xconv_ir::Location;

use super::candidates::{self, Candidate};
use super::{Attempt, Search, decibels};
use crate::job::Rounded;
use crate::recipe::Widened;
use crate::scope::nodes;
use crate::{Mode, Progress, Result};

/// The estimates drift along a deep model, so the noise of this many stretches of it is measured.
const STRETCHES: usize = 12;
/// How much the estimate of a stretch counts beside its measurement. It decides where a few samples show no harm.
const ESTIMATE_WEIGHT: f64 = 0.02;
/// The bisection ends once it is unsure of no more than one candidate in this many. An attempt may take seconds.
const RESOLUTION: usize = 32;

pub(super) struct Step<'a> {
    search: &'a Search<'a>,
    /// What the steps before have widened.
    base: Widened,
    to: Option<Mode>,
    candidates: Vec<Candidate>,
    /// The layers of no candidate, which follow once all the candidates have gone.
    others: Vec<Location>,
}

impl<'a> Step<'a> {
    /// `None` if no layer can leave `from`.
    pub fn new(search: &'a Search<'a>, from: Mode, base: &Widened, rounded: &[Rounded]) -> Result<Option<Self>> {
        let job = search.job;
        let to = from.wider();
        if to.is_none() && from.is_integer() && !job.settings.may_use_float() {
            return Ok(None);
        }
        let mut step = Self { search, base: base.clone(), to, candidates: Vec::new(), others: Vec::new() };
        if Mode::scheme_of(to).weights == from.scheme().weights {
            step.candidates = candidates::activations(job, rounded);
            step.others = nodes(job.model).map(|(_, node)| node.location.clone()).collect();
        } else {
            step.candidates = candidates::weights(job, from);
        }
        if to.is_none() {
            // With every layer in float32, nothing would be quantized.
            step.put_best_first()?;
            step.candidates.pop();
        }
        Ok(Some(step).filter(|step| !step.candidates.is_empty() || !step.others.is_empty()))
    }

    pub fn take_all(&self) -> Result<Attempt> {
        self.attempt(self.layers(), self.candidates.len())
    }

    /// `best` has all the layers widened, and suffices.
    pub fn take_fewest(mut self, mut best: Attempt) -> Result<Attempt> {
        if self.to.is_some() {
            self.put_best_first()?;
        }
        let mut too_few = 0;
        let mut enough = self.candidates.len() + usize::from(!self.others.is_empty());
        while enough - too_few > (self.candidates.len() / RESOLUTION).max(1) {
            let count = too_few.midpoint(enough);
            let attempt = self.attempt(layers_of(&self.candidates[..count]), count)?;
            if self.search.is_reached(&attempt.outcome) {
                best = attempt;
                enough = count;
            } else {
                too_few = count;
            }
        }
        Ok(best)
    }

    fn layers(&self) -> impl Iterator<Item = &Location> {
        layers_of(&self.candidates).chain(&self.others)
    }

    fn widening<'l>(&self, layers: impl Iterator<Item = &'l Location>) -> Widened {
        self.base.clone().into_iter().chain(layers.map(|layer| (layer.clone(), self.to))).collect()
    }

    /// The layers are those of `count` candidates.
    fn attempt<'l>(&self, layers: impl Iterator<Item = &'l Location>, count: usize) -> Result<Attempt> {
        let attempt = self.search.attempt(self.widening(layers))?;
        let sqnr_db = decibels(&attempt.outcome.outputs);
        self.search.job.settings.tell(Progress::Tried { count, of: self.candidates.len(), mode: self.to, sqnr_db });
        Ok(attempt)
    }

    /// Shares the measured noise of each stretch among its candidates by their estimates, and sorts them by what
    /// widening gains for its cost.
    fn put_best_first(&mut self) -> Result<()> {
        let length = self.candidates.len().div_ceil(STRETCHES).max(1);
        let measured = self.noise_of_stretches(length)?;
        let all_measured = measured.iter().sum::<f64>().max(f64::EPSILON);
        let all_estimated = estimate(&self.candidates);
        for (stretch, noise) in zip(self.candidates.chunks_mut(length), measured) {
            let factor = noise / estimate(stretch) + ESTIMATE_WEIGHT * all_measured / all_estimated;
            stretch.iter_mut().for_each(|candidate| candidate.noise *= factor);
        }
        self.candidates.sort_by(|a, b| (b.noise / b.cost).total_cmp(&(a.noise / a.cost)));
        Ok(())
    }

    /// What each stretch adds to the noise if it alone is not widened.
    fn noise_of_stretches(&self, length: usize) -> Result<Vec<f64>> {
        let job = self.search.job;
        let noise_with = |narrow: &[Candidate]| -> Result<f64> {
            let narrow: HashSet<&Location> = layers_of(narrow).collect();
            let widened = self.widening(self.layers().filter(|layer| !narrow.contains(layer)));
            Ok(10f64.powf(-decibels(&job.glance(&job.settings.recipe.with_widened(widened))?) / 10.0))
        };
        let floor = noise_with(&[])?;
        let stretches = self.candidates.chunks(length);
        let of = stretches.len();
        let of_stretch = |(index, stretch)| {
            job.settings.tell(Progress::Ranked { count: index + 1, of });
            Ok((noise_with(stretch)? - floor).max(0.0))
        };
        stretches.enumerate().map(of_stretch).collect()
    }
}

fn layers_of(candidates: &[Candidate]) -> impl Iterator<Item = &Location> {
    candidates.iter().flat_map(|candidate| &candidate.layers)
}

/// Never zero, so that it can divide.
fn estimate(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| candidate.noise).sum::<f64>().max(1e-30)
}
