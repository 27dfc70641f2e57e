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
use crate::tables::scale_rows;
use crate::{Error, Report, Result, Settings, search};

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
        let mut trained = Vec::new();
        each_graph_mut(&mut model, &mut |graph| {
            let grids = round_trained_weights(graph)?;
            scale_rows(graph, &grids, settings);
            trained.push(grids);
            respell(graph, &families, settings);
            Ok::<_, Error>(())
        })?;
        Ok(Self { model, settings, families, trained, calibrator: None, float_weight_bytes })
    }

    /// Calibrates on one sample of a signature.
    pub fn push(&mut self, signature: usize, inputs: Vec<Tensor>) -> Result<()> {
        let calibrator = match &mut self.calibrator {
            Some(calibrator) => calibrator,
            empty => empty.insert(Calibrator::new(&self.model)?),
        };
        calibrator.push(signature, inputs)
    }

    pub fn finish(self) -> Result<(Model, Report)> {
        let Self { mut model, settings, families, trained, calibrator, float_weight_bytes } = self;
        let scopes = Scopes::of(&model);
        let calibrated = match calibrator {
            Some(calibrator) => {
                let mut calibrated = calibrator.finish()?;
                equalize(&mut model, &scopes, &mut calibrated, &trained, settings);
                calibrated
            }
            None => without_samples(&model, settings),
        };
        let job = Job {
            model: &model,
            scopes: &scopes,
            settings,
            families: &families,
            trained: &trained,
            calibrated: &calibrated,
        };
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

/// Rounded weights can be checked on any inputs. Trained or guessed ranges fit only the data that they were meant for.
fn without_samples(model: &Model, settings: &Settings<'_>) -> Calibrated {
    let mut calibrated = Calibrated::default();
    if settings.recipe.mode().is_some() && !settings.recipe.quantizes_activations() {
        calibrated.examples.seen = synthetic_examples(model);
    }
    calibrated
}
