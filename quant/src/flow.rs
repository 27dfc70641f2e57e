//! Where each value comes from and goes, which tells how much rounding it can bear.

use xconv_ir::op::{Binary, Comparison, Unary};
use xconv_ir::traits::{Origin, Role};
use xconv_ir::{Graph, Node, Op, ValueId};

use crate::scaling::{Scaling, is_real, real_inputs};

/// For each value, whether `holds` is true of all its readers. That is given the answer for the reader's results.
fn of_all_readers(graph: &Graph, at_outputs: bool, holds: impl Fn(&Node, bool) -> bool) -> Vec<bool> {
    let mut answers = vec![true; graph.values.len()];
    graph.outputs.iter().for_each(|id| answers[id.0] = at_outputs);
    for node in graph.nodes.iter().rev() {
        let answer = holds(node, node.outputs.iter().all(|id| answers[id.0]));
        node.inputs.iter().for_each(|id| answers[id.0] &= answer);
    }
    answers
}

/// For each value, what `holds` says of the node that computes it. That is given the answers so far.
fn of_producers(graph: &Graph, holds: impl Fn(&Node, &[bool]) -> bool) -> Vec<bool> {
    let mut answers = vec![false; graph.values.len()];
    for node in &graph.nodes {
        let answer = holds(node, &answers);
        node.outputs.iter().for_each(|id| answers[id.0] = answer);
    }
    answers
}

/// Whether the results are operands or bounds, and so lie on the operands' grid.
pub(crate) fn keeps_grid(node: &Node) -> bool {
    Scaling::of(node) == Scaling::Selects || node.op.clamp_bounds().is_some()
}

/// Whether the results lie between the operands' elements.
pub(crate) fn averages(node: &Node) -> bool {
    Scaling::of(node) == Scaling::Shares || node.op.traits().origin == Origin::Averaged
}

/// The values that are only rearranged on their way to the outputs.
pub(crate) fn final_values(graph: &Graph) -> Vec<bool> {
    of_all_readers(graph, true, |node, onward| Scaling::of(node) == Scaling::Selects && onward)
}

/// The values that reach the outputs with no layer or matrix product on any of their ways.
pub(crate) fn values_past_the_last_layer(graph: &Graph) -> Vec<bool> {
    of_all_readers(graph, true, |node, onward| match node.op {
        // What is stored, such as a decoder's keys, goes on to the layers that read it.
        Op::AssignVariable { .. } => false,
        _ => !node.op.traits().is_product() && node.regions.is_empty() && onward,
    })
}

/// The values that the graph itself rounds to a trained grid, before anything computes with them.
pub(crate) fn trained_values(graph: &Graph) -> Vec<bool> {
    of_all_readers(graph, false, |node, onward| match node.op {
        Op::FakeQuant(_) | Op::Shape { .. } => true,
        _ => keeps_grid(node) && onward,
    })
}

/// The values that no operator reads in float, if only `trained` ones are to be integers.
pub(crate) fn values_for_integers(graph: &Graph, trained: &[bool]) -> Vec<bool> {
    of_all_readers(graph, true, |node, onward| match Scaling::of(node) {
        Scaling::Trained | Scaling::Inspects => true,
        Scaling::Fixed { .. } if onward => true,
        _ => node.outputs.iter().all(|id| trained[id.0]) || (keeps_grid(node) || averages(node)) && onward,
    })
}

/// The values that float16 can hold: they become no angle, index or whole number before a layer has blurred them.
pub(crate) fn halvable_values(graph: &Graph) -> Vec<bool> {
    of_all_readers(graph, true, |node, onward| match node.op {
        Op::Unary(Unary::Sin | Unary::Cos | Unary::Floor | Unary::Ceil | Unary::Round) => false,
        Op::Cast { to } if !to.is_float() => false,
        Op::ArgReduce { .. } | Op::TopK | Op::Shape { .. } => true,
        _ => node.op.traits().is_product() || onward,
    })
}

/// The values that a layer has had a part in, and that no one can expect to be exact.
pub(crate) fn approximate_values(graph: &Graph) -> Vec<bool> {
    of_producers(graph, |node, approximate| {
        node.op.traits().is_product() || !node.regions.is_empty() || node.inputs.iter().any(|id| approximate[id.0])
    })
}

/// The values that are computed from sizes alone.
fn values_from_sizes(graph: &Graph) -> Vec<bool> {
    let is_constant = |id: ValueId| graph[id].constant.is_some();
    of_producers(graph, |node, from_sizes| {
        // A constant that is spread to a size is data, and no size itself.
        let traits = node.op.traits();
        let is_spread =
            traits.moves_data() && !traits.sizing_operands.is_empty() && node.operands(Role::Data).all(is_constant);
        let mut varying = node.inputs.iter().filter(|&&id| !is_constant(id)).peekable();
        let has_only_sizes = varying.peek().is_some() && varying.all(|id| from_sizes[id.0]);
        matches!(node.op, Op::Shape { .. }) || has_only_sizes && !is_spread
    })
}

/// The angles that are computed from whole numbers alone, as those of a position's encoding are. They grow with the
/// position, so no range fits them, and one step of 8 bits is a good part of a turn.
fn angles_of_positions(graph: &Graph) -> Vec<bool> {
    let from_integers = of_producers(graph, |node, from_integers| {
        let looks_up = matches!(node.op, Op::Gather { .. } | Op::GatherNd);
        let mut varying = node.inputs.iter().filter(|&&id| graph[id].constant.is_none());
        node.op.traits().is_pure && !looks_up && varying.all(|&id| from_integers[id.0] || !is_real(graph, id))
    });
    let mut is_angle = vec![false; graph.values.len()];
    for node in graph.nodes.iter().rev() {
        let turns = matches!(node.op, Op::Unary(Unary::Sin | Unary::Cos));
        if turns || node.outputs.iter().any(|id| is_angle[id.0]) {
            real_inputs(graph, node).for_each(|id| is_angle[id.0] |= from_integers[id.0]);
        }
    }
    is_angle
}

/// Whether the least error in an operand may change the result by a whole number.
fn needs_exact_operands(op: &Op) -> bool {
    match op {
        Op::Unary(kind) => matches!(kind, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign),
        Op::Binary(kind, _) => matches!(kind, Binary::FloorDiv | Binary::FloorMod),
        Op::Compare(kind) => matches!(kind, Comparison::Equal | Comparison::NotEqual),
        Op::Cast { to } => !to.is_float(),
        _ => matches!(op, Op::Range | Op::Bitcast { .. } | Op::Unique { .. }),
    }
}

/// The real values that come from sizes alone, the angles of positions, and the results that are rounded or tested for
/// equality before any layer has made them approximate.
pub(crate) fn exact_values(graph: &Graph) -> Vec<bool> {
    let approximate = approximate_values(graph);
    let mut is_needed_exactly = vec![false; graph.values.len()];
    for node in graph.nodes.iter().rev() {
        let hands_on = Scaling::of(node) != Scaling::Trained && node.outputs.iter().any(|id| is_needed_exactly[id.0]);
        let is_needed = needs_exact_operands(&node.op) || hands_on;
        real_inputs(graph, node).filter(|id| !approximate[id.0]).for_each(|id| is_needed_exactly[id.0] |= is_needed);
    }
    let from_sizes = values_from_sizes(graph);
    let is_angle = angles_of_positions(graph);
    let mut exact = vec![false; graph.values.len()];
    for &id in graph.nodes.iter().flat_map(|node| &node.outputs) {
        exact[id.0] = is_needed_exactly[id.0] || is_angle[id.0] || from_sizes[id.0] && is_real(graph, id);
    }
    exact
}
