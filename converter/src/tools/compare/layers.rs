//! Pairs the layers of two models by their source names, and measures each pair.
//!
//! Equalisation multiplies the channels of a tensor, so where a gain for each channel explains most of a difference,
//! the gains are divided out. Elements beyond a layer's range are counted, not measured: many are clipped on purpose,
//! as a softmax's lowest scores are, and the harm of the others shows in the layers that follow.

use std::collections::HashMap;

use serde::Serialize;
use xconv_ir::shape::Operand;
use xconv_ir::{DType, Graph, Node, Op, Result, Tensor, Type, ValueId, tflite};
use xconv_quant::Distance;
use xconv_runtime::reference::evaluate;

use super::scope::{Scope, Values, paired_regions};
use crate::pixels::held_range;

/// Gains count if they remove all but this share of the error.
const MOST_UNEXPLAINED: f64 = 0.25;

#[derive(Serialize)]
pub(super) struct LayerDistance {
    pub name: String,
    pub operator: &'static str,
    /// The loop or branch that it is a part of.
    pub within: Option<String>,
    /// With the reference's values as its operands.
    pub own_sqnr_db: Option<f64>,
    /// In a whole run.
    pub accumulated_sqnr_db: f64,
    /// The real values that its format holds, if it is quantized.
    pub range: Option<[f32; 2]>,
    /// The least and greatest that it held.
    pub used: [f32; 2],
    /// The share of its elements that lay beyond its range.
    pub clipped: f64,
}

impl LayerDistance {
    pub fn title(&self) -> String {
        self.within.as_ref().map_or(self.name.clone(), |outer| format!("{}, in {outer}", self.name))
    }

    pub fn used_share(&self) -> Option<f32> {
        self.range.map(|[low, high]| (self.used[1] - self.used[0]) / (high - low))
    }

    /// Its own error and the share of its range, as text.
    pub fn optional_figures(&self) -> [String; 2] {
        let figures = [
            self.own_sqnr_db.map(|own| format!("{own:.1}")),
            self.used_share().map(|share| format!("{:.0}%", share * 100.0)),
        ];
        figures.map(|figure| figure.unwrap_or("-".into()))
    }
}

/// Whether the node only changes how a value is stored.
fn converts(node: &Node) -> bool {
    matches!(node.op, Op::Quantize { .. } | Op::Dequantize | Op::FakeQuant(_))
}

/// For each value, the one that it is a conversion of, or itself.
fn origins(graph: &Graph) -> Vec<ValueId> {
    let mut origins: Vec<ValueId> = (0..graph.values.len()).map(ValueId).collect();
    graph
        .nodes
        .iter()
        .filter(|node| converts(node))
        .for_each(|node| origins[node.outputs[0].0] = origins[node.inputs[0].0]);
    origins
}

/// The real values of a graph, by a key that its counterpart in another model has too.
fn keyed(scope: &Scope<'_>) -> HashMap<(String, Option<usize>, usize), ValueId> {
    let graph = scope.graph;
    let origins = origins(graph);
    let mut keys = HashMap::new();
    let ports = scope.ports();
    let ports: HashMap<ValueId, &str> = ports.map(|(name, id)| (origins[id.0], name.as_str())).collect();
    let results = graph
        .nodes
        .iter()
        .filter(|node| !converts(node))
        .flat_map(|node| node.outputs.iter().map(|&id| (id, node.location.as_str())));
    for (id, location) in graph.inputs.iter().map(|&id| (id, "")).chain(results) {
        let (ty, name) = (&graph[id].ty, ports.get(&id).copied().unwrap_or(tflite::name_stem(location)));
        if ty.dtype == DType::F32 || ty.quantization.is_some() {
            let key = |ordinal| (name.to_owned(), ty.shape.last().and_then(|dim| dim.fixed()), ordinal);
            keys.extend((0..).map(key).find(|key| !keys.contains_key(key)).map(|key| (key, id)));
        }
    }
    keys
}

/// A value of the second model and its counterpart in the first, with the sums that fit one to the other.
struct Pair {
    counterpart: ValueId,
    /// For each channel: counterpart², counterpart times own, and own².
    sums: Vec<[f64; 3]>,
    used: [f32; 2],
    /// The values that its format holds.
    held: [f32; 2],
    /// The elements that lay beyond those, and all.
    counts: [u64; 2],
    own: Distance,
}

impl Pair {
    fn add(&mut self, counterpart: &[f32], own: &[f32]) {
        let channels = self.sums.len();
        for (index, (&a, &b)) in
            counterpart.iter().zip(own).enumerate().filter(|(_, (a, b))| a.is_finite() && b.is_finite())
        {
            self.used = [self.used[0].min(b), self.used[1].max(b)];
            let is_clipped = b <= self.held[0] && a < b || b >= self.held[1] && a > b;
            self.counts = [self.counts[0] + u64::from(is_clipped), self.counts[1] + 1];
            if is_clipped {
                continue;
            }
            let ([aa, ab, bb], a, b) = (&mut self.sums[index % channels], f64::from(a), f64::from(b));
            (*aa, *ab, *bb) = (*aa + a * a, *ab + a * b, *bb + b * b);
        }
    }

    fn noise(&self, gains: &[f32]) -> f64 {
        let of_channel =
            |([aa, ab, bb], &gain): (&[f64; 3], &f32)| aa - 2.0 * ab / f64::from(gain) + bb / f64::from(gain).powi(2);
        self.sums.iter().zip(gains).map(of_channel).sum::<f64>().max(0.0)
    }

    /// What each channel of the counterpart has been multiplied by.
    fn gains(&self) -> Vec<f32> {
        let fitted: Vec<f32> =
            self.sums.iter().map(|[_, ab, bb]| if *ab > 0.0 { (bb / ab) as f32 } else { 1.0 }).collect();
        let plain = vec![1.0; fitted.len()];
        if self.noise(&fitted) < MOST_UNEXPLAINED * self.noise(&plain) { fitted } else { plain }
    }

    fn scaled(&self, counterpart: &Tensor) -> Result<Tensor> {
        let scale = |(x, gain): (&f32, f32)| (x * gain).clamp(self.held[0], self.held[1]);
        let values = counterpart.values::<f32>()?.iter().zip(self.gains().into_iter().cycle()).map(scale);
        Ok(Tensor::new(counterpart.shape(), values.collect()))
    }
}

/// `samples` has the inputs of both models.
pub(super) fn compare(scopes: &[Scope<'_>; 2], samples: &[[Vec<Tensor>; 2]]) -> Result<Vec<LayerDistance>> {
    let [reference, graph] = scopes.each_ref().map(|scope| scope.graph);
    let (counterparts, origins) = (keyed(&scopes[0]), origins(graph));
    let pair = |(key, id): ((String, Option<usize>, usize), ValueId)| {
        let sums = vec![[0.0; 3]; key.1.unwrap_or(1).max(1)];
        let held = held_range(&graph[id].ty).unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        let (counterpart, used) = (*counterparts.get(&key)?, [f32::INFINITY, f32::NEG_INFINITY]);
        Some((id, Pair { counterpart, sums, used, held, counts: [0; 2], own: Distance::default() }))
    };
    let mut pairs: HashMap<ValueId, Pair> = keyed(&scopes[1]).into_iter().filter_map(pair).collect();
    let real = |values: &[Option<Tensor>], graph: &Graph, id: ValueId| {
        Distance::real(values[id.0].as_ref()?, &graph[id].ty).ok()
    };
    let mut has_run = false;
    each_run(scopes, samples, |expected, got| {
        has_run = true;
        pairs.retain(|&id, pair| match real(expected, reference, pair.counterpart).zip(real(got, graph, id)) {
            Some((counterpart, own)) if counterpart.shape() == own.shape() => {
                pair.add(counterpart.values().unwrap_or_default(), own.values().unwrap_or_default());
                true
            }
            _ => false,
        });
    })?;
    // With the gains fitted, each layer runs alone on the reference's operands.
    each_run(scopes, samples, |expected, got| {
        for node in graph.nodes.iter().filter(|node| node.regions.is_empty() && !converts(node)) {
            let ideal = |id: ValueId| {
                let pair = pairs.get(&origins[id.0])?;
                pair.scaled(&real(expected, reference, pair.counterpart)?).ok()
            };
            let operand = |&id: &ValueId| {
                ideal(id).map_or(got[id.0].clone(), |ideal| Distance::stored(&ideal, &graph[id].ty).ok())
            };
            let operands = node.inputs.iter().map(operand).collect::<Option<Vec<_>>>();
            let result = operands.and_then(|operands| alone(graph, node, &operands));
            let distance = result
                .zip(node.outputs.first().and_then(|&id| ideal(id)))
                .map(|(result, ideal)| Distance::between(&result, &ideal));
            if let Some((distance, pair)) = distance.zip(node.outputs.first().and_then(|id| pairs.get_mut(id))) {
                pair.own += distance;
            }
        }
    })?;
    let producers = reference.producers();
    let layer = |node: &Node| {
        let (id, pair) = node.outputs.first().and_then(|id| Some((*id, pairs.get(id)?)))?;
        // No sample took this branch.
        has_run.then_some(())?;
        let (signal, noise) = (pair.sums.iter().map(|sums| sums[0]).sum::<f64>(), pair.noise(&pair.gains()));
        let named = producers[pair.counterpart.0].map_or(node, |index| &reference.nodes[index]);
        Some(LayerDistance {
            name: named.location.to_string(),
            operator: node.op.name(),
            within: None,
            own_sqnr_db: (!pair.own.is_empty()).then(|| pair.own.sqnr()),
            accumulated_sqnr_db: Distance::decibels(signal, noise),
            range: held_range(&graph[id].ty),
            used: if pair.used[0] <= pair.used[1] { pair.used } else { [0.0; 2] },
            clipped: pair.counts[0] as f64 / pair.counts[1].max(1) as f64,
        })
    };
    let regions = paired_regions(scopes);
    let mut rows = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        for region in regions.get(&index).into_iter().flatten() {
            let within = |row: LayerDistance| LayerDistance {
                within: row.within.or(Some(tflite::name_stem(node.location.as_str()).into())),
                ..row
            };
            rows.extend(compare(region, samples)?.into_iter().map(within));
        }
        rows.extend(layer(node));
    }
    Ok(rows)
}

/// Shows `visit` the values of both graphs, in each run that the samples give them.
fn each_run(
    scopes: &[Scope<'_>; 2],
    samples: &[[Vec<Tensor>; 2]],
    mut visit: impl FnMut(&Values, &Values),
) -> Result<()> {
    for [first, second] in samples {
        scopes[0]
            .record(first)?
            .iter()
            .zip(&scopes[1].record(second)?)
            .for_each(|(expected, got)| visit(expected, got));
    }
    Ok(())
}

/// The real values of a node's first result, on other operands than its run gave it.
fn alone(graph: &Graph, node: &Node, tensors: &[Tensor]) -> Option<Tensor> {
    let typed =
        |(tensor, &id): (&Tensor, &ValueId)| Type { quantization: graph[id].ty.quantization.clone(), ..tensor.ty() };
    let types: Vec<Type> = tensors.iter().zip(&node.inputs).map(typed).collect();
    let operands: Vec<Operand<'_>> =
        types.iter().zip(tensors).map(|(ty, tensor)| Operand { ty, constant: Some(tensor), partial: None }).collect();
    let outputs: Vec<Type> = node.outputs.iter().map(|&id| graph[id].ty.clone()).collect();
    Distance::real(evaluate(&node.op, &operands, &outputs).ok()?.first()?, &outputs[0]).ok()
}
