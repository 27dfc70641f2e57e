//! Respells a float graph, without changing its results, so that more of it has integer kernels.

use std::collections::{HashMap, HashSet};

use xconv_ir::op::{Activation, Binary, Grid, Unary};
use xconv_ir::{Graph, Node, Op, Quantization, Result, Tensor, ValueId};
use xconv_runtime::reference::evaluate;
use xconv_templates::Output;

use crate::Settings;
use crate::family::{Chain, Families};
use crate::flow::exact_values;
use crate::scaling::{constant, is_real};

/// The grids that training gave to the constants of one graph.
pub(crate) type TrainedWeights = HashMap<ValueId, Grid>;

/// Rounds each constant that a `FakeQuant` reads, and returns the grids of the results.
pub(crate) fn round_trained_weights(graph: &mut Graph) -> Result<TrainedWeights> {
    let mut grids = TrainedWeights::new();
    for node in std::mem::take(&mut graph.nodes) {
        match &node.op {
            Op::FakeQuant(grid) if graph[node.inputs[0]].constant.is_some() => {
                let output = node.outputs[0];
                let rounded = evaluate(&node.op, &graph.operands(&node.inputs), &[graph[output].ty.clone()])?;
                graph[output].constant = rounded.into_iter().next();
                grids.insert(output, grid.clone());
            }
            Op::FakeQuant(grid) if grid.quantization.is_per_axis() => spell_out(graph, &node, grid),
            _ => graph.nodes.push(node),
        }
    }
    Ok(grids)
}

/// TFLite's activations have one scale, so a grid with one for each channel becomes float arithmetic.
fn spell_out(graph: &mut Graph, node: &Node, grid: &Grid) {
    let Quantization { scales, zero_points, axis } = &grid.quantization;
    let ty = graph[node.inputs[0]].ty.clone();
    let shape: Vec<usize> = (*axis..ty.rank()).map(|other| if other == *axis { scales.len() } else { 1 }).collect();
    let from_zero = |level: i32| zero_points.iter().map(|&zero| (i64::from(level) - zero) as f32).collect();
    let steps: [(Op, Option<Vec<f32>>); 5] = [
        (Binary::Div.into(), Some(scales.clone())),
        (Unary::Round.into(), None),
        (Binary::Maximum.into(), Some(from_zero(grid.lowest))),
        (Binary::Minimum.into(), Some(from_zero(grid.highest))),
        (Binary::Mul.into(), Some(scales.clone())),
    ];
    let mut value = node.inputs[0];
    for (op, operand) in steps {
        let inputs: Vec<ValueId> =
            [value].into_iter().chain(operand.map(|values| graph.add_constant(Tensor::new(&shape, values)))).collect();
        value = graph.add_node(op, &inputs, vec![ty.clone()], node.location.clone())[0];
    }
    graph.nodes.last_mut().into_iter().for_each(|last| last.outputs.clone_from(&node.outputs));
}

pub(crate) fn respell(graph: &mut Graph, families: &Families<'_>, settings: &Settings<'_>) {
    let recipe = &settings.recipe;
    if recipe.quantizes_activations() {
        square_differences(graph);
    } else if recipe.mode().is_some() {
        return;
    }
    // A product by a scalar broadcasts, which the kernels do on fewer axes.
    let most_axes = settings.capabilities.most_axes(&Binary::Mul.into(), true).unwrap_or(usize::MAX);
    // A product by a reciprocal is not the quotient to its last bit.
    let is_exact = exact_values(graph);
    for mut node in std::mem::take(&mut graph.nodes) {
        let result =
            node.outputs.first().copied().filter(|&y| is_real(graph, y) && !recipe.keeps_float(&node.location));
        if result.is_some_and(|y| graph[y].ty.rank() <= most_axes && !is_exact[y.0]) {
            as_product(graph, &mut node);
        }
        let clamp = result.and_then(|_| unfuse_activation(graph, &mut node, families));
        graph.nodes.push(node);
        graph.nodes.extend(clamp);
    }
}

/// `SQUARED_DIFFERENCE` has no 16-bit kernel. Where the graph has the difference too, as a layer norm does, squaring that
/// costs no operator.
fn square_differences(graph: &mut Graph) {
    let is_difference = |node: &&Node| node.op == Binary::Sub.into() && is_real(graph, node.outputs[0]);
    let differences: HashMap<Vec<ValueId>, Node> =
        graph.nodes.iter().filter(is_difference).map(|node| (node.inputs.clone(), node.clone())).collect();
    let mut written = HashSet::new();
    for node in std::mem::take(&mut graph.nodes) {
        let squares = node.op == Binary::SquaredDifference.into();
        let Some(difference) = differences.get(&node.inputs).filter(|own| squares || own.outputs == node.outputs)
        else {
            graph.nodes.push(node);
            continue;
        };
        // The difference moves up to its first user.
        if written.insert(difference.outputs[0]) {
            graph.nodes.push(difference.clone());
        }
        if squares {
            graph.nodes.push(Node { op: Binary::Mul.into(), inputs: difference.outputs.repeat(2), ..node });
        }
    }
}

/// Negation, squaring and division by a constant have no usable integer kernels, but `MUL` has.
fn as_product(graph: &mut Graph, node: &mut Node) {
    let (factor, activation) = match node.op {
        Op::Unary(Unary::Square) => (node.inputs[0], Activation::None),
        Op::Unary(Unary::Neg) => (graph.add_constant(Tensor::scalar(-1.0f32)), Activation::None),
        Op::Binary(Binary::Div, activation) => {
            let Some(divisors) = constant(graph, node.inputs[1]) else { return };
            let Some(shape) = graph[node.inputs[1]].ty.fixed_shape() else { return };
            let reciprocals: Vec<f32> = divisors.iter().map(|divisor| divisor.recip()).collect();
            if !reciprocals.iter().all(|reciprocal| reciprocal.is_normal()) {
                return;
            }
            (graph.add_constant(Tensor::new(&shape, reciprocals)), activation)
        }
        _ => return,
    };
    node.op = Op::Binary(Binary::Mul, activation);
    node.inputs = vec![node.inputs[0], factor];
}

/// Where a family has the chain only without its activation, that becomes a node of its own, which is returned.
fn unfuse_activation(graph: &mut Graph, node: &mut Node, families: &Families<'_>) -> Option<Node> {
    let chain = Chain::of(node)?;
    let clamp = node.op.activation().unfused()?;
    let has = |chain| families.for_node(graph, node, chain, Output::Int8).is_some();
    if has(chain) || !has(Chain { activation: Activation::None, ..chain }) {
        return None;
    }
    *node.op.activation_mut()? = Activation::None;
    let sums = graph.add_value(graph[node.outputs[0]].ty.clone());
    let outputs = std::mem::replace(&mut node.outputs, vec![sums]);
    Some(Node { op: clamp.into(), inputs: vec![sums], outputs, regions: Vec::new(), location: node.location.clone() })
}
