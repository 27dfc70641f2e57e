//! A quantizing run, from the float model and its samples to the checked result.

use xconv_ir::{Model, Op, Tensor};
use xconv_templates::Opset;

use crate::calibrate::{Calibrated, Calibrator};
use crate::check::synthetic_examples;
use crate::equalize::equalize;
use crate::family::Families;
use crate::job::Job;
use crate::prepare::{TrainedWeights, respell, round_trained_weights};
use crate::report;
use crate::scope::{Scopes, each_graph_mut, nodes};
use crate::sharing::Sharing;
use crate::tables::scale_rows;
use crate::{Error, Report, Result, Settings, blocks, outliers, search, state};

/// Whether a model carries its own quantization.
#[doc(hidden)]
pub fn has_trained_ranges(model: &Model) -> bool {
    nodes(model).any(|(_, node)| matches!(node.op, Op::FakeQuant(_)))
}

#[doc(hidden)]
pub struct Quantizer<'a> {
    model: Model,
    settings: &'a Settings<'a>,
    families: Families<'a>,
    /// For each scope.
    trained: Vec<TrainedWeights>,
    calibrator: Option<Calibrator>,
    float_weight_bytes: usize,
}

impl<'a> Quantizer<'a> {
    pub fn new(mut model: Model, settings: &'a Settings<'a>) -> Result<Self> {
        settings.check(&model)?;
        let families = Families::new(settings.library, settings.opset.unwrap_or(Opset::Tf));
        let float_weight_bytes = report::weight_bytes(&model);
        let sharing = Sharing::of(&model);
        let mut trained = Vec::new();
        each_graph_mut(&mut model, &mut |graph| {
            let grids = round_trained_weights(graph)?;
            scale_rows(graph, &grids, &sharing, settings);
            trained.push(grids);
            respell(graph, &families, settings);
            Ok::<_, Error>(())
        })?;
        Ok(Self { model, settings, families, trained, calibrator: None, float_weight_bytes })
    }

    /// Calibrates on one sample of a signature, which lacks the carried inputs.
    pub fn push(&mut self, signature: usize, inputs: Vec<Tensor>) -> Result<()> {
        let calibrator = match &mut self.calibrator {
            Some(calibrator) => calibrator,
            empty => {
                let subject = state::hiding(&self.model, &self.settings.carried)?;
                empty.insert(Calibrator::new(&subject, &self.settings.recipe)?)
            }
        };
        calibrator.push(signature, inputs)
    }

    pub fn finish(self) -> Result<(Model, Report)> {
        let Self { mut model, settings, families, trained, calibrator, float_weight_bytes } = self;
        let mut calibrated = match calibrator {
            Some(calibrator) => calibrator.finish()?,
            None => without_samples(&model, settings),
        };
        let context = Context { settings, families: &families, trained: &trained };
        if calibrated.sample_count() > 0 {
            context.balance(&mut model, &mut calibrated);
            let scopes = Scopes::of(&model);
            equalize(&mut model, &scopes, &mut calibrated, &trained, settings);
        }
        let scopes = Scopes::of(&model);
        let sharing = Sharing::of(&model);
        let unrounded = blocks::Rounded::new();
        let job = context.job(&model, &scopes, &calibrated, &sharing, &unrounded);
        let rounded = blocks::round_with_feedback(&job)?;
        let job = Job { rounded: &rounded, ..job };
        let mut outcome = job.attempt(&settings.recipe)?;
        if let Some(asked) = settings.min_sqnr {
            outcome = search::reach(&job, outcome, asked)?;
        }
        let report = report::compose(&job, &outcome, float_weight_bytes);
        let in_float: Vec<_> = report.notes.iter().filter(|note| note.kind.leaves_float()).cloned().collect();
        if settings.strict && !in_float.is_empty() {
            return Err(Error::NotInteger(in_float));
        }
        Ok((outcome.quantized.model, report))
    }
}

/// What every step after calibration needs, whatever has become of the model.
struct Context<'a> {
    settings: &'a Settings<'a>,
    families: &'a Families<'a>,
    trained: &'a [TrainedWeights],
}

impl<'a> Context<'a> {
    fn job(
        &self,
        model: &'a Model,
        scopes: &'a Scopes,
        calibrated: &'a Calibrated,
        sharing: &'a Sharing,
        rounded: &'a blocks::Rounded,
    ) -> Job<'a> {
        let Self { settings, families, trained } = *self;
        Job { model, scopes, settings, families, trained, calibrated, sharing, rounded }
    }

    fn balance(&self, model: &mut Model, calibrated: &mut Calibrated) {
        let scopes = Scopes::of(model);
        let sharing = Sharing::of(model);
        let unrounded = blocks::Rounded::new();
        let job = self.job(model, &scopes, calibrated, &sharing, &unrounded);
        let edits = outliers::plan(&job.all_facts());
        outliers::apply(model, &scopes, calibrated, &edits);
    }
}

/// Rounded weights can be checked on any inputs. Trained or guessed ranges fit only the data that they were meant for.
fn without_samples(model: &Model, settings: &Settings<'_>) -> Calibrated {
    let mut calibrated = Calibrated::default();
    if settings.recipe.mode().is_some() && !settings.recipe.quantizes_activations() {
        calibrated.examples.seen = synthetic_examples(model);
    }
    calibrated
}
