//! Respells a float graph, without changing its results, so that more of it has integer kernels.

use std::collections::HashMap;

use xconv_ir::op::{Activation, Binary, Grid, Unary};
use xconv_ir::{Graph, Node, Op, Quantization, Result, Tensor, ValueId};
use xconv_runtime::reference::evaluate;
use xconv_templates::Output;

use crate::family::{Chain, Families};
use crate::role::{constant, is_real};
use crate::{Mode, Settings};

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
    square_differences(graph, settings);
    for mut node in std::mem::take(&mut graph.nodes) {
        let is_open = settings.mode.is_none_or(Mode::is_integer)
            && node.outputs.first().is_some_and(|&y| is_real(graph, y))
            && !settings.keeps_float(&node.location);
        let clamp = if is_open {
            // A product by a scalar broadcasts, which the kernels do on fewer axes.
            if graph[node.outputs[0]].ty.rank() <= if settings.is_recent { 6 } else { 4 } {
                as_product(graph, &mut node);
            }
            unfuse_activation(graph, &mut node, families)
        } else {
            None
        };
        graph.nodes.push(node);
        graph.nodes.extend(clamp);
    }
}

/// `SQUARED_DIFFERENCE` has no 16-bit kernel. Where the graph has the difference too, as a layer norm does, squaring that
/// costs no operator.
fn square_differences(graph: &mut Graph, settings: &Settings<'_>) {
    let subtractions =
        graph.nodes.iter().filter(|node| node.op == Binary::Sub.into() && is_real(graph, node.outputs[0]));
    let mut differences: HashMap<Vec<ValueId>, (Node, bool)> =
        subtractions.map(|node| (node.inputs.clone(), (node.clone(), false))).collect();
    for mut node in std::mem::take(&mut graph.nodes) {
        let squares = node.op == Binary::SquaredDifference.into() && settings.mode.is_some_and(Mode::is_integer);
        match differences.get_mut(&node.inputs).filter(|(difference, _)| squares || difference.outputs == node.outputs)
        {
            Some((difference, is_written)) => {
                graph.nodes.extend((!std::mem::replace(is_written, true)).then(|| difference.clone()));
                (node.op, node.inputs) = (Binary::Mul.into(), difference.outputs.repeat(2));
                graph.nodes.extend(squares.then_some(node));
            }
            None => graph.nodes.push(node),
        }
    }
}

/// Negation, squaring and division by a constant have no usable integer kernels, but `MUL` has.
fn as_product(graph: &mut Graph, node: &mut Node) {
    let (factor, activation) = match node.op {
        Op::Unary(Unary::Square) => (node.inputs[0], Activation::None),
        Op::Unary(Unary::Neg) => (graph.add_constant(Tensor::scalar(-1.0f32)), Activation::None),
        Op::Binary(Binary::Div, activation) => {
            let (Some(divisors), Some(shape)) =
                (constant(graph, node.inputs[1]), graph[node.inputs[1]].ty.fixed_shape())
            else {
                return;
            };
            let reciprocals: Vec<f32> = divisors.iter().map(|divisor| divisor.recip()).collect();
            if !reciprocals.iter().all(|reciprocal| reciprocal.is_normal()) {
                return;
            }
            (graph.add_constant(Tensor::new(&shape, reciprocals)), activation)
        }
        _ => return,
    };
    (node.op, node.inputs) = (Op::Binary(Binary::Mul, activation), vec![node.inputs[0], factor]);
}

/// Where a family has the chain only without its activation, that becomes a node of its own, which is returned.
fn unfuse_activation(graph: &mut Graph, node: &mut Node, families: &Families<'_>) -> Option<Node> {
    let chain = Chain::of(node)?;
    let clamp = match chain.activation {
        Activation::None => return None,
        Activation::Relu => Unary::Relu,
        Activation::Relu6 => Unary::Relu6,
        Activation::ReluN1To1 => Unary::ReluN1To1,
    };
    let has = |chain| families.for_node(graph, node, chain, Output::Int8).is_some();
    if has(chain) || !has(Chain { activation: Activation::None, ..chain }) {
        return None;
    }
    *node.op.activation_mut()? = Activation::None;
    let sums = graph.add_value(graph[node.outputs[0]].ty.clone());
    let outputs = std::mem::replace(&mut node.outputs, vec![sums]);
    Some(Node { op: clamp.into(), inputs: vec![sums], outputs, regions: Vec::new(), location: node.location.clone() })
}
