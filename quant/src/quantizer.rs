//! A quantizing run, from the float model and its samples to the checked result.

use std::collections::HashMap;

use xconv_ir::{DType, Graph, Model, Op, Signature, Tensor, ValueId};
use xconv_templates::Opset;

use crate::calibrate::{Calibrated, Calibrator, Feed};
use crate::check::measure;
use crate::emit::emit;
use crate::equalize::equalize;
use crate::facts::{Facts, readers};
use crate::family::Families;
use crate::format::{Precision, Range};
use crate::groups::Groups;
use crate::prepare::{TrainedWeights, respell, round_trained_weights};
use crate::ranges::Ranges;
use crate::report::Notes;
use crate::role::{Role, is_real, real_outputs, role};
use crate::scope::{Scopes, each_graph_mut, graphs, nodes};
use crate::settings::matches_name;
use crate::tables::scale_rows;
use crate::warnings::warnings;
use crate::widen::{self, Rounded};
use crate::{Error, IoType, Mode, OperatorCounts, OutputQuality, Report, Result, Settings, precision};

/// The most samples that a result is checked on. A search needs more, or it would fit them rather than the data.
const CHECKED_SAMPLES: usize = 8;
const SEARCHED_SAMPLES: usize = 32;
const NAMED_LAYERS: usize = 3;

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
        check_settings(&model, settings)?;
        let (families, float_weight_bytes) =
            (Families::new(settings.library, settings.opset.unwrap_or(Opset::Tf)), weight_bytes(&model));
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
        let most = if self.settings.min_sqnr.is_some() { SEARCHED_SAMPLES } else { CHECKED_SAMPLES };
        match &mut self.calibrator {
            Some(calibrator) => calibrator,
            empty => empty.insert(Calibrator::new(&self.model, most)?),
        }
        .push(signature, inputs)
    }

    pub fn finish(self) -> Result<(Model, Report)> {
        let Self { mut model, settings, families, trained, calibrator, float_weight_bytes } = self;
        let Calibrated { mut statistics, feeds } = calibrator.map(Calibrator::finish).transpose()?.unwrap_or_default();
        let scopes = Scopes::of(&model);
        if settings.mode == Some(Mode::Int8) && !settings.min_max && !settings.per_tensor && !settings.dense_per_tensor
        {
            for ((scope, statistics), trained) in scopes.list.iter().zip(&mut statistics).zip(&trained) {
                equalize(scope.graph_mut(&mut model), statistics, trained, settings);
            }
        }
        let of_scope = |(place, scope): (usize, &crate::scope::Scope)| {
            let (graph, names) = (scope.graph(&model), &model.signatures[scope.signature].input_names);
            let given = |(name, &id): (&String, &ValueId)| {
                settings.input_ranges.get(name).map(|&[low, high]| (id, Range::new(low, high)))
            };
            Facts {
                graph,
                settings,
                families: &families,
                statistics: statistics.get(place).map_or(&[], Vec::as_slice),
                trained: &trained[place],
                given: names.iter().zip(&graph.inputs).filter(|_| !scope.is_region()).filter_map(given).collect(),
                readers: readers(graph),
                producers: graph.producers(),
            }
        };
        let (facts, mut notes): (Vec<Facts<'_>>, _) =
            (scopes.list.iter().enumerate().map(of_scope).collect(), Notes::default());
        let ranges = facts.iter().map(|facts| Ranges::new(facts, &mut notes)).collect();
        let job = Job { model: &model, scopes: &scopes, facts, ranges, notes, feeds: &feeds };
        let mut outcome = job.attempt(&job.each_node(false))?;
        if let Some(asked) = settings.min_sqnr {
            outcome = widen::reach(&job, outcome, asked)?;
        }
        let worst_layers =
            if outcome.outputs.iter().any(OutputQuality::is_poor) { job.coarsest(&outcome) } else { Vec::new() };
        let notes = outcome.notes.finish();
        if settings.strict && notes.iter().any(|note| note.kind.leaves_float()) {
            return Err(Error::NotInteger(notes.into_iter().filter(|note| note.kind.leaves_float()).collect()));
        }
        let report = Report {
            mode: settings.mode,
            calibration_samples: feeds.iter().map(|feed| feed.count).sum(),
            checked_samples: feeds
                .iter()
                .map(|feed| if model.variables.is_empty() { feed.examples.len() } else { feed.count.min(1) })
                .sum(),
            float_weight_bytes,
            weight_bytes: weight_bytes(&outcome.model),
            operators: count_operators(&outcome.model),
            warnings: warnings(&job, &outcome.outputs, &worst_layers),
            outputs: outcome.outputs,
            worst_layers,
            notes,
        };
        Ok((outcome.model, report))
    }
}

/// For each scope and node, whether it is to have 16 bits.
pub(crate) type Widened = Vec<Vec<bool>>;

/// All that stays the same from one attempt to the next.
pub(crate) struct Job<'a> {
    pub model: &'a Model,
    pub scopes: &'a Scopes,
    pub facts: Vec<Facts<'a>>,
    ranges: Vec<Ranges>,
    notes: Notes,
    pub feeds: &'a [Feed],
}

pub(crate) struct Outcome {
    model: Model,
    notes: Notes,
    pub outputs: Vec<OutputQuality>,
    pub rounded: Vec<Rounded>,
}

impl Job<'_> {
    pub fn each_node(&self, is_widened: bool) -> Widened {
        self.facts.iter().map(|facts| vec![is_widened; facts.graph.nodes.len()]).collect()
    }

    /// Quantizes the model, and checks the result.
    pub fn attempt(&self, widened: &Widened) -> Result<Outcome> {
        let (mut notes, mut rounded, mut done) = (self.notes.clone(), Vec::new(), HashMap::new());
        // From the end, so that regions are ready before the graphs that hold them.
        for (place, (scope, facts)) in self.scopes.list.iter().zip(&self.facts).enumerate().rev() {
            let precisions = precision::choose(facts, &self.ranges[place], &widened[place], &mut notes);
            let groups = Groups::new(facts, &self.ranges[place], &precisions);
            let io = if scope.is_region() {
                [IoType::Float32; 2]
            } else {
                [facts.settings.input_type, facts.settings.output_type]
            };
            let regions = |index: usize| {
                let inner =
                    |number| self.scopes.place(scope.signature, &[&scope.path[..], &[(index, number)]].concat());
                (0..facts.graph.nodes[index].regions.len()).filter_map(|number| done.remove(&inner(number))).collect()
            };
            let graph = emit(facts, (&precisions, &groups), io, regions, &mut notes)?;
            done.insert(place, graph);
            let is_rounded = |id: &ValueId| match facts.producers[id.0] {
                Some(index) if precisions[index] == Precision::Int8 => {
                    !matches!(role(&facts.graph.nodes[index]), Role::Selects | Role::Trained)
                }
                _ => facts.readers[id.0].iter().any(|&index| precisions[index] == Precision::Int8),
            };
            let inputs = facts.graph.inputs.iter().copied().filter(|&id| is_real(facts.graph, id));
            let values = inputs
                .chain(facts.graph.nodes.iter().flat_map(|node| real_outputs(facts.graph, node)))
                .filter(is_rounded);
            rounded.splice(
                ..0,
                values.filter_map(|id| Some(Rounded { scope: place, id, format: groups.format(id, Precision::Int8)? })),
            );
        }
        let mut model = self.model.clone();
        for (index, signature) in model.signatures.iter_mut().enumerate() {
            signature.graph = done.remove(&self.scopes.place(index, &[])).unwrap_or_default();
        }
        Ok(Outcome { outputs: measure(&model, self.feeds, usize::MAX)?, model, notes, rounded })
    }

    /// The nodes whose results vary over the fewest levels.
    fn coarsest(&self, outcome: &Outcome) -> Vec<String> {
        let levels = |&Rounded { scope, id, format }: &Rounded| {
            let (facts, statistics) = (&self.facts[scope], self.facts[scope].statistics(id)?);
            let node = &facts.graph.nodes[facts.producers[id.0]?];
            Some((statistics.typical_deviation()? / format.scale, node.location.as_str()))
        };
        let mut ranked: Vec<(f32, &str)> = outcome.rounded.iter().filter_map(levels).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.iter().take(NAMED_LAYERS).map(|(_, name)| name.to_string()).collect()
    }
}

fn check_settings(model: &Model, settings: &Settings<'_>) -> Result<()> {
    let refuse = |message: String| Err(Error::Settings(message));
    if settings.mode.is_some()
        && graphs(model).iter().flat_map(|graph| &graph.values).any(|value| value.ty.quantization.is_some())
    {
        return refuse("the model is quantized already; quantize its float source instead".into());
    }
    for pattern in &settings.keep_float {
        if !nodes(model).any(|(_, node)| matches_name(pattern, node.location.as_str())) {
            return refuse(format!(
                "--keep-float {pattern} matches no layer; `xconv inspect --graph` lists their names"
            ));
        }
    }
    let inputs = model.signatures.iter().flat_map(|Signature { input_names, graph, .. }| {
        input_names.iter().zip(&graph.inputs).filter(|&(_, &id)| is_real(graph, id)).map(|(name, _)| name)
    });
    for name in settings.input_ranges.keys() {
        if !inputs.clone().any(|input| input == name) {
            return refuse(format!("a range is given for `{name}`, but the model has no such float input"));
        }
    }
    let mut ranges = settings.input_ranges.values().chain(&settings.default_range);
    match ranges.find(|[low, high]| !(low < high && (high - low).is_finite())) {
        Some([low, high]) => {
            refuse(format!("{low} to {high} is no range: both ends must be finite, and the first lower"))
        }
        None => Ok(()),
    }
}

fn weight_bytes(model: &Model) -> usize {
    let of_graph = |graph: &Graph| {
        graph.values.iter().filter_map(|value| Some(value.constant.as_ref()?.bytes().len())).sum::<usize>()
    };
    graphs(model).into_iter().map(of_graph).sum()
}

fn count_operators(model: &Model) -> OperatorCounts {
    let mut counts = OperatorCounts::default();
    for (graph, node) in nodes(model) {
        let ty = node.outputs.first().map(|&id| &graph[id].ty).filter(|_| node.regions.is_empty());
        *match (&node.op, ty.map(|ty| (ty.dtype, ty.quantization.is_some()))) {
            (Op::Quantize { .. } | Op::Dequantize, _) => &mut counts.conversions,
            (_, Some((DType::I16, true))) => &mut counts.int16,
            (_, Some((_, true))) => &mut counts.int8,
            (_, Some((DType::F32, _))) => &mut counts.float,
            _ => &mut counts.other,
        } += 1;
    }
    counts
}
