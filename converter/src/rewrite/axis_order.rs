//! Chooses, over the whole graph, which operators work on transposed values, so that the fewest transposes remain.
//!
//! For one permutation, such as channels first to last, each value has a plain form and a turned one. An operator that
//! works in any order of axes may take either side. A value costs a transpose if its producer and its users are not
//! all on one side, so the best choice is a minimum cut.

use std::collections::BTreeMap;

use xconv_ir::{Dim, Graph, Node, Op, Result, ValueId};

use super::cut::{Network, SINK as PLAIN, SOURCE as TURNED, UNBOUNDED};
use super::site::is_unit;
use crate::lower::builder::{Builder, inverse_permutation, rebuild};

/// A transpose that only moves axes of size one becomes a reshape, which copies nothing.
const RESHAPE_COST: u32 = 1;
const TRANSPOSE_COST: u32 = 16;
/// Only a graph's commonest permutations are tried.
const MOST_PERMUTATIONS: usize = 6;

/// Says whether it changed the graph.
pub(super) fn choose(graph: &mut Graph) -> Result<bool> {
    let mut is_changed = false;
    for permutation in common_permutations(graph) {
        let Some(turned) = cheapest_sides(graph, &permutation).filter(|turned| turned.contains(&true)) else {
            continue;
        };
        let mut sides = turned.into_iter();
        let next = rebuild(graph, |builder, node, inputs| match sides.next() {
            Some(true) => turn(builder, &node.op, inputs, &permutation),
            _ => builder.node(node.op.clone(), inputs, node.regions.clone()),
        })?;
        if total_cost(&next) < total_cost(graph) {
            *graph = next;
            is_changed = true;
        }
    }
    Ok(is_changed)
}

fn common_permutations(graph: &Graph) -> Vec<Vec<usize>> {
    let mut counts = BTreeMap::<Vec<usize>, usize>::new();
    for node in &graph.nodes {
        if let Op::Transpose { permutation } = &node.op {
            *counts.entry(permutation.clone()).or_default() += 1;
            *counts.entry(inverse_permutation(permutation)).or_default() += 1;
        }
    }
    let mut counted: Vec<_> = counts.into_iter().collect();
    counted.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counted.into_iter().take(MOST_PERMUTATIONS).map(|(permutation, _)| permutation).collect()
}

/// What it costs to transpose a value, which broadcasting may first give more axes.
fn cost(shape: &[Dim], permutation: &[usize]) -> u32 {
    let added = permutation.len() - shape.len();
    let long = permutation.iter().filter(|&&axis| axis >= added && !is_unit(&shape[axis - added]));
    if long.is_sorted() { RESHAPE_COST } else { TRANSPOSE_COST }
}

fn total_cost(graph: &Graph) -> u32 {
    let own = |node: &Node| match &node.op {
        Op::Transpose { permutation } => cost(&graph[node.inputs[0]].ty.shape, permutation),
        _ => 1,
    };
    graph.nodes.iter().map(own).sum()
}

/// How many of its first operands an operator takes turned, if it works in any order of `rank` axes.
fn turned_operands(graph: &Graph, node: &Node, rank: usize) -> Option<usize> {
    node.outputs.iter().all(|&output| graph[output].ty.rank() == rank).then_some(())?;
    let first = &graph[*node.inputs.first()?];
    // One that adds or drops axes numbers those of its result in another way.
    (node.op.traits().is_elementwise || first.ty.rank() == rank).then_some(())?;
    match &node.op {
        // The quantizer looks for a weight's grid right at its layer.
        Op::FakeQuant(_) if first.constant.is_some() => None,
        Op::Gather { batch_dims: 0, .. } => (graph[node.inputs[1]].ty.rank() == 1).then_some(1),
        Op::Concat { .. } => Some(node.inputs.len()),
        Op::FakeQuant(_) | Op::Split { .. } | Op::SplitSizes { .. } | Op::Reverse { .. } | Op::Cumsum { .. } => Some(1),
        Op::Pad | Op::MirrorPad { .. } | Op::Slice | Op::StridedSlice { .. } | Op::Tile | Op::Reduce { .. } => Some(1),
        op => op.traits().is_elementwise.then_some(node.inputs.len()),
    }
}

/// For each node, whether it had best be turned.
fn cheapest_sides(graph: &Graph, permutation: &[usize]) -> Option<Vec<bool>> {
    let rank = permutation.len();
    let inverse = inverse_permutation(permutation);
    let mut network = Network::new();
    // For each value, the vertices that make it or use it.
    let mut parties = vec![Vec::new(); graph.values.len()];
    graph.inputs.iter().chain(&graph.outputs).for_each(|value| parties[value.0].push(PLAIN));
    let mut vertices = Vec::new();
    for node in &graph.nodes {
        let turned = turned_operands(graph, node, rank);
        let vertex = turned.map(|_| network.add_vertex());
        vertices.push(vertex);
        let (operand_side, result_side) = match &node.op {
            Op::Transpose { permutation: own } => {
                // Another transpose takes on the permutation at no cost.
                ((own == permutation).then_some(TURNED), (*own == inverse).then_some(TURNED))
            }
            Op::Shape { .. } => (None, Some(PLAIN)),
            _ => (vertex.or(Some(PLAIN)), vertex.or(Some(PLAIN))),
        };
        for (position, input) in node.inputs.iter().enumerate() {
            parties[input.0].extend(if turned.is_some_and(|count| position >= count) {
                Some(PLAIN)
            } else {
                operand_side
            });
        }
        node.outputs.iter().for_each(|output| parties[output.0].extend(result_side));
    }
    for (value, parties) in graph.values.iter().zip(&parties) {
        let is_free = value.constant.is_some() || !(1..=rank).contains(&value.ty.rank());
        if is_free || parties.iter().all(|&party| party == parties[0]) {
            continue;
        }
        // The edge between these two is cut if some parties are turned and some are plain.
        let any_turned = network.add_vertex();
        let all_turned = network.add_vertex();
        network.connect(any_turned, all_turned, cost(&value.ty.shape, permutation));
        for &party in parties {
            network.connect(party, any_turned, UNBOUNDED);
            network.connect(all_turned, party, UNBOUNDED);
        }
    }
    let is_turned = network.source_side()?;
    let is_shape_of_turned = |node: &Node| {
        let is_shape = matches!(node.op, Op::Shape { .. }) && graph[node.inputs[0]].ty.rank() == rank;
        is_shape && parties[node.inputs[0].0].iter().all(|&party| is_turned[party])
    };
    let side =
        |(node, vertex): (&Node, Option<usize>)| vertex.map_or_else(|| is_shape_of_turned(node), |at| is_turned[at]);
    Some(graph.nodes.iter().zip(vertices).map(side).collect())
}

/// The operator on turned operands, with its results turned back. The builder cancels the transposes that meet.
fn turn(b: &Builder, op: &Op, inputs: &[ValueId], permutation: &[usize]) -> Result<Vec<ValueId>> {
    let inverse = inverse_permutation(permutation);
    let turned = |x| if b.rank(x) == 0 { Ok(x) } else { b.transpose(b.with_rank(x, permutation.len())?, permutation) };
    let reordered = |table, order: &[usize]| b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[table, b.ints(order)?]);
    let mut op = op.clone();
    let mut operands = inputs.to_vec();
    let mut data_count = 1;
    // How many operands after the data have an entry for each axis.
    let mut table_count = 0;
    match &mut op {
        Op::Shape { .. } => return Ok(vec![reordered(b.op(op, &[turned(inputs[0])?])?, &inverse)?]),
        Op::Concat { axis } => {
            *axis = inverse[*axis];
            data_count = inputs.len();
        }
        Op::Split { axis, .. }
        | Op::SplitSizes { axis, .. }
        | Op::Reverse { axis }
        | Op::Cumsum { axis, .. }
        | Op::Gather { axis, .. } => *axis = inverse[*axis],
        Op::FakeQuant(grid) if grid.quantization.is_per_axis() => {
            grid.quantization.axis = inverse[grid.quantization.axis]
        }
        Op::Reduce { axes, .. } => {
            axes.iter_mut().for_each(|axis| *axis = inverse[*axis]);
            axes.sort_unstable();
        }
        Op::Pad | Op::MirrorPad { .. } | Op::Tile => table_count = 1,
        Op::Slice => table_count = 2,
        Op::StridedSlice { begin_mask, end_mask, .. } => {
            for mask in [begin_mask, end_mask] {
                *mask = permutation.iter().rev().fold(0, |bits, &axis| bits << 1 | *mask >> axis & 1);
            }
            table_count = 3;
        }
        _ => data_count = inputs.len(),
    }
    for operand in &mut operands[..data_count] {
        *operand = turned(*operand)?;
    }
    for table in &mut operands[data_count..][..table_count] {
        *table = reordered(*table, permutation)?;
    }
    b.node(op, &operands, Vec::new())?.into_iter().map(|result| b.transpose(result, &inverse)).collect()
}
