//! Gives each row of an embedding table a scale of its own. A few long rows set a trained table's one scale, and no width
//! of the activations makes up for that.
//!
//! `EMBEDDING_LOOKUP` takes such scales, and gives floats. Where integers are needed, the rows are stored at full range
//! instead, and multiplied by a factor that a second `GATHER` looks up.

use rayon::prelude::*;
use xconv_capabilities::Feature;
use xconv_ir::op::Binary;
use xconv_ir::{Graph, Node, Op, Tensor, Type};

use crate::blocks::BLOCK;
use crate::format::{Precision, Range};
use crate::prepare::TrainedWeights;
use crate::recipe::WeightFormat;
use crate::scaling::constant;
use crate::sharing::Sharing;
use crate::weights::LEAST_COMPRESSED;
use crate::{Recipe, Settings};

/// A row's scale and zero point take 12 bytes, which is under 5% of a row this long.
const LEAST_WIDTH: usize = 256;

/// Whether the node looks up rows in a table that is worth a scale for each, on a runtime that takes those.
pub(crate) fn has_row_scales(
    graph: &Graph,
    node: &Node,
    settings: &Settings<'_>,
    recipe: &Recipe,
    sharing: &Sharing,
) -> bool {
    let Op::Gather { axis: 0, batch_dims: 0 } = node.op else { return false };
    let table = node.inputs[0];
    let Some(&[_, width]) = graph[table].constant.as_ref().map(Tensor::shape) else { return false };
    let format = recipe.scheme(&node.location).weights;
    let is_worth_it =
        width >= LEAST_WIDTH || sharing.is_tied(graph, table) || format == WeightFormat::Int4 && width >= BLOCK;
    let is_asked = format.is_integer() && !recipe.per_tensor && settings.is_for_tflite();
    let is_sound = || {
        constant(graph, table).is_some_and(|values| values.len() >= LEAST_COMPRESSED && Range::of(values).is_finite())
    };
    is_asked && is_worth_it && settings.capabilities.has(Feature::RowScaledLookup) && is_sound()
}

pub(crate) fn scale_rows(graph: &mut Graph, trained: &TrainedWeights, sharing: &Sharing, settings: &Settings<'_>) {
    let scheme = settings.recipe.usual();
    let asks_for_accuracy = scheme.activations == Precision::Int16 || settings.min_sqnr.is_some();
    if !scheme.weights.is_integer() || settings.recipe.min_max && !asks_for_accuracy {
        return;
    }
    // The factors lie on the levels that will store them.
    let levels = if scheme.is_hybrid() { 127.0 } else { 255.0 };
    // Two more operators must gain 6 dB where accuracy is asked for, and 18 dB elsewhere.
    let most_used = if asks_for_accuracy { 0.5 } else { 0.125 };
    for node in std::mem::take(&mut graph.nodes) {
        let is_taken = || trained.contains_key(&node.inputs[0]) || sharing.is_tied(graph, node.inputs[0]);
        let is_scaled_already =
            || scheme.is_hybrid() && has_row_scales(graph, &node, settings, &settings.recipe, sharing);
        let is_open = node.op == Op::Gather { axis: 0, batch_dims: 0 }
            && !settings.recipe.keeps_float(&node.location)
            && !is_taken()
            && !is_scaled_already();
        let Some([rows, factors]) = is_open.then(|| factored(graph, &node, levels, most_used)).flatten() else {
            graph.nodes.push(node);
            continue;
        };
        let whole = graph[node.outputs[0]].ty.clone();
        let column = Type::new(whole.dtype, [&whole.shape[..whole.rank() - 1], &[1.into()]].concat());
        let inputs = [(rows, whole), (factors, column)].map(|(table, ty)| {
            let table = graph.add_constant(table);
            graph.add_node(node.op.clone(), &[table, node.inputs[1]], vec![ty], node.location.clone())[0]
        });
        graph.nodes.push(Node { op: Binary::Mul.into(), inputs: inputs.into(), ..node });
    }
}

/// The table at full range, and the column of factors that restores it, unless the rows use over `most_used` of
/// its range already.
fn factored(graph: &Graph, node: &Node, levels: f32, most_used: f32) -> Option<[Tensor; 2]> {
    let values = constant(graph, node.inputs[0]).filter(|values| values.len() >= LEAST_COMPRESSED)?;
    let [count, width @ (16..)] = graph[node.inputs[0]].ty.fixed_shape()?[..] else { return None };
    let magnitudes: Vec<f32> = values.par_chunks(width).map(|row| Range::of(row).magnitude()).collect();
    let largest = Some(Range::of(&magnitudes).high).filter(|largest| largest.is_normal())?;
    let factors: Vec<f32> =
        magnitudes.iter().map(|magnitude| (magnitude / largest * levels).ceil().max(1.0) / levels).collect();
    let used = (factors.iter().map(|factor| factor * factor).sum::<f32>() / count as f32).sqrt();
    (used < most_used).then(|| {
        let rows = values.chunks(width).zip(&factors).flat_map(|(row, factor)| row.iter().map(move |x| x / factor));
        [Tensor::new(&[count, width], rows.collect()), Tensor::new(&[count, 1], factors)]
    })
}
