//! Keeps in float the moves that are a part of a float operator.
//!
//! One source operator may become a float one between reshapes or slices. Where no integer arithmetic lies on either
//! side, running those on integers would only round values that nothing else rounds.

use std::collections::HashSet;

use xconv_ir::{Location, Node, ValueId};

use crate::IoType;
use crate::facts::Facts;
use crate::format::Precision;
use crate::scaling::{Scaling, real_inputs, real_outputs};

pub(super) fn return_to_float(facts: &Facts<'_>, precisions: &mut [Precision]) {
    let graph = facts.graph;
    let is_move = |node: &Node| Scaling::of(node) == Scaling::Selects;
    let computes_in_float = |&(node, &precision): &(&Node, &Precision)| {
        let carries_integers = node.op == xconv_ir::Op::While && facts.settings.capabilities.keeps_cells_rolled();
        precision == Precision::Float
            && !is_move(node)
            && !carries_integers
            && real_inputs(graph, node).next().is_some()
    };
    let float_operators: HashSet<&Location> =
        graph.nodes.iter().zip(&*precisions).filter(computes_in_float).map(|(node, _)| &node.location).collect();
    let is_float_io = |io: IoType| io == IoType::Float32 || facts.is_region;

    let mut is_float: Vec<bool> = precisions.iter().map(|&precision| precision == Precision::Float).collect();
    for (index, node) in graph.nodes.iter().enumerate() {
        let arrives_in_float = |id: ValueId| match facts.producers[id.0] {
            Some(producer) => is_float[producer],
            None if facts.is_constant(id) => !matches!(node.op, xconv_ir::Op::Gather { .. }),
            None => is_float_io(facts.settings.input_type),
        };
        let is_part = is_move(node) && float_operators.contains(&node.location);
        is_float[index] |= is_part && real_inputs(graph, node).all(arrives_in_float);
    }
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let leaves_in_float = |id: ValueId| {
            let is_read_in_float = facts.readers[id.0].iter().all(|&reader| precisions[reader] == Precision::Float);
            is_read_in_float && (is_float_io(facts.settings.output_type) || !facts.is_output(id))
        };
        if is_float[index] && real_outputs(graph, node).all(leaves_in_float) {
            precisions[index] = Precision::Float;
        }
    }
}
