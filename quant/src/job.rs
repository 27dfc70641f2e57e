//! One attempt: a recipe applied to the calibrated model, and the result measured.
//!
//! A model fits the samples that set its ranges better than any others. So a trial model is made without the held-out
//! samples and measured on them, and the real one is made from all. Each output gets the worse of the two's figures.

use std::collections::HashMap;

use xconv_ir::{Graph, Model, ValueId};

use crate::calibrate::{Calibrated, Statistics};
use crate::check::{Example, measure, worse_of};
use crate::emit::{Plan, emit};
use crate::facts::{Facts, readers};
use crate::family::Families;
use crate::format::{Format, Precision, Range};
use crate::groups::Groups;
use crate::outliers::{Treatment, treatments};
use crate::prepare::TrainedWeights;
use crate::ranges::Ranges;
use crate::report::Notes;
use crate::scaling::{Scaling, is_real, real_outputs};
use crate::scope::Scopes;
use crate::sharing::Sharing;
use crate::{OutputQuality, Recipe, Result, Settings, blocks, precision, state};

/// For each signature.
const GLANCED_EXAMPLES: usize = 4;

/// All that stays the same from one attempt to the next.
pub(crate) struct Job<'a> {
    pub model: &'a Model,
    pub scopes: &'a Scopes,
    pub settings: &'a Settings<'a>,
    pub families: &'a Families<'a>,
    /// For each scope.
    pub trained: &'a [TrainedWeights],
    pub calibrated: &'a Calibrated,
    pub sharing: &'a Sharing,
    pub rounded: &'a blocks::Rounded,
}

pub(crate) struct Quantized {
    pub model: Model,
    pub notes: Notes,
    /// In the order of their scopes and nodes.
    pub rounded: Vec<Rounded>,
}

/// An activation that is rounded to int8.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rounded {
    pub scope: usize,
    pub id: ValueId,
    pub format: Format,
}

pub(crate) struct Outcome {
    pub quantized: Quantized,
    pub outputs: Vec<OutputQuality>,
}

impl Job<'_> {
    /// Whether there is a trial: the samples shape the result, and some were held out.
    pub fn has_trial(&self) -> bool {
        self.settings.recipe.quantizes_activations() && !self.calibrated.examples.held_out.is_empty()
    }

    /// Whether the weights were rounded on all samples but the held-out ones. That takes too long to do twice.
    pub fn checks_only_held_out(&self) -> bool {
        !self.rounded.is_empty() && !self.calibrated.examples.held_out.is_empty()
    }

    pub fn attempt(&self, recipe: &Recipe) -> Result<Outcome> {
        let Calibrated { statistics, trial_statistics, examples, .. } = self.calibrated;
        let on_held_out = match self.has_trial() {
            true => self.measure(&self.quantize(recipe, trial_statistics)?.model, &examples.held_out)?,
            false => Vec::new(),
        };
        let quantized = self.quantize(recipe, statistics)?;
        if self.checks_only_held_out() {
            return Ok(Outcome { outputs: self.measure(&quantized.model, &examples.held_out)?, quantized });
        }
        let outputs = worse_of(self.measure(&quantized.model, &examples.seen)?, &on_held_out);
        Ok(Outcome { quantized, outputs })
    }

    /// A quick figure, from a few of the samples that set the ranges.
    pub fn glance(&self, recipe: &Recipe) -> Result<Vec<OutputQuality>> {
        let seen = &self.calibrated.examples.seen;
        let most = if self.has_state() { seen.len() } else { GLANCED_EXAMPLES };
        let by_signature = seen.chunk_by(|a, b| a.signature == b.signature);
        let examples: Vec<Example> = by_signature.flat_map(|own| own.iter().take(most).cloned()).collect();
        self.measure(&self.quantize(recipe, &self.calibrated.statistics)?.model, &examples)
    }

    /// Whether a call depends on those before it.
    pub fn has_state(&self) -> bool {
        !self.model.variables.is_empty() || !self.settings.carried.is_empty()
    }

    fn measure(&self, quantized: &Model, examples: &[Example]) -> Result<Vec<OutputQuality>> {
        Ok(measure(&state::hiding(quantized, &self.settings.carried)?, examples)?)
    }

    /// Those of each scope, by the recipe as it was given and by all the samples.
    pub fn all_facts(&self) -> Vec<Facts<'_>> {
        let of_scope = |place| self.facts(place, &self.settings.recipe, &self.calibrated.statistics);
        (0..self.scopes.list.len()).map(of_scope).collect()
    }

    /// The facts of the scope at `place`. `statistics` has those of each scope, or none.
    pub fn facts<'f>(&'f self, place: usize, recipe: &'f Recipe, statistics: &'f [Vec<Statistics>]) -> Facts<'f> {
        let scope = &self.scopes.list[place];
        let graph = scope.graph(self.model);
        let names = if scope.is_region() { &[][..] } else { &self.model.signatures[scope.signature].input_names };
        let given = |(name, &id): (&String, &ValueId)| {
            self.settings.input_ranges.get(name).map(|&[low, high]| (id, Range::new(low, high)))
        };
        Facts {
            graph,
            settings: self.settings,
            recipe,
            families: self.families,
            statistics: statistics.get(place).map_or(&[], Vec::as_slice),
            trained: &self.trained[place],
            sharing: self.sharing,
            rounded: self.rounded,
            given: names.iter().zip(&graph.inputs).filter_map(given).collect(),
            is_region: scope.is_region(),
            carries_integers: self.settings.capabilities.keeps_cells_rolled() && scope.is_loop_body(self.model),
            readers: readers(graph),
            producers: graph.producers(),
            delicacies: Default::default(),
        }
    }

    /// What calibration saw of an input of a signature.
    pub fn input_statistics(&self, signature: usize, input: usize) -> Option<&Statistics> {
        let id = self.model.signatures[signature].graph.inputs[input];
        Some(&self.calibrated.statistics.get(self.scopes.place(signature, &[]))?[id.0])
    }

    fn quantize(&self, recipe: &Recipe, statistics: &[Vec<Statistics>]) -> Result<Quantized> {
        let mut notes = Notes::default();
        let mut rounded = Vec::new();
        let mut done: HashMap<usize, Graph> = HashMap::new();
        // From the end, so that regions are ready before the graphs that hold them.
        for place in (0..self.scopes.list.len()).rev() {
            let facts = self.facts(place, recipe, statistics);
            if self.scopes.list[place].is_decomposition(self.model) {
                done.insert(place, facts.graph.clone());
                continue;
            }
            // The trial gets the real model's treatment, which its layers have been balanced for.
            let treatments = treatments(&self.facts(place, recipe, &self.calibrated.statistics));
            let plan = plan(&facts, &treatments, &mut notes);
            let regions = |index: usize| {
                let places = self.scopes.regions(place, index, facts.graph.nodes[index].regions.len());
                places.filter_map(|inner| done.remove(&inner)).collect()
            };
            let graph = emit(&plan, regions, &mut notes)?;
            done.insert(place, graph);
            rounded.push(rounded_activations(&plan, place));
        }
        let mut model = self.model.clone();
        for (index, signature) in model.signatures.iter_mut().enumerate() {
            signature.graph = done.remove(&self.scopes.place(index, &[])).unwrap_or_default();
        }
        Ok(Quantized { model, notes, rounded: rounded.into_iter().rev().flatten().collect() })
    }
}

fn plan<'a>(facts: &'a Facts<'a>, treatments: &[Treatment], notes: &mut Notes) -> Plan<'a> {
    let ranges = Ranges::new(facts, notes);
    let precisions = precision::choose(facts, &ranges, treatments, notes);
    Plan { facts, groups: Groups::new(facts, &ranges, &precisions), precisions }
}

fn rounded_activations(Plan { facts, precisions, groups }: &Plan<'_>, scope: usize) -> Vec<Rounded> {
    let graph = facts.graph;
    let is_int8 = |&index: &usize| precisions[index] == Precision::Int8;
    let is_rounded = |id: &ValueId| match facts.producers[id.0].filter(is_int8) {
        Some(index) => !matches!(Scaling::of(&graph.nodes[index]), Scaling::Selects | Scaling::Trained),
        None => facts.readers[id.0].iter().any(is_int8),
    };
    let inputs = graph.inputs.iter().copied().filter(|&id| is_real(graph, id));
    let activations = inputs.chain(graph.nodes.iter().flat_map(|node| real_outputs(graph, node)));
    let with_format = |id| Some(Rounded { scope, id, format: groups.format(id, Precision::Int8)? });
    activations.filter(is_rounded).filter_map(with_format).collect()
}
