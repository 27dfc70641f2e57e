//! Runs rules over a graph.

use std::cell::RefCell;

use xconv_ir::op::{Binary, PoolKind, Reduction, Unary};
use xconv_ir::{Graph, Op, Result, ValueId};

use super::site::{Root, Site, Usage, is_elementwise};
use super::{Rule, view};
use crate::lower::builder::rebuild;

/// A pass follows a chain of any length, so real graphs settle in three or four. The limit keeps the time linear.
pub(super) const MOST_ROUNDS: usize = 10;

/// Applies the rules until none matches.
pub(super) fn settle(graph: &mut Graph, rules: &[Rule]) -> Result<()> {
    for _ in 0..MOST_ROUNDS {
        let Some(next) = once(graph, |site, root| Some(vec![improved(site, root, rules)?]))? else { break };
        *graph = next;
    }
    Ok(())
}

/// Tries the rules on the root, then on what replaces it, and so on.
fn improved(site: &Site<'_>, root: &Root, rules: &[Rule]) -> Option<ValueId> {
    let step = |root: &Root| {
        let apply = |rule: &Rule| rule(site, root).filter(|&value| value != root.value && site.fits(value, root.value));
        rules.iter().find_map(apply)
    };
    let mut value = step(root)?;
    for _ in 0..MOST_ROUNDS {
        // A value from before the root has had its turn, and has other users than the root's.
        match site.root(value, root.is_exact).filter(|_| value > root.value).and_then(|root| step(&root)) {
            Some(next) => value = next,
            None => break,
        }
    }
    Some(value)
}

/// The graph with each node that `replace` answers for replaced, or `None` if it answers for none.
pub(super) fn once(graph: &Graph, replace: impl Fn(&Site<'_>, &Root) -> Option<Vec<ValueId>>) -> Result<Option<Graph>> {
    let (before, exact) = (usages(graph), exact_values(graph));
    let (usage, mut changed) = (RefCell::new(Vec::<Usage>::new()), false);
    let mut unseen_inputs = graph.inputs.iter().any(|input| before[input.0].count > 0);
    let next = rebuild(graph, |builder, node, inputs| {
        let site = Site { builder, usage: &usage };
        if std::mem::take(&mut unseen_inputs) {
            builder.inputs().into_iter().zip(&graph.inputs).for_each(|(new, old)| site.add_usage(new, before[old.0]));
        }
        let mut outputs = builder.node(node.op.clone(), inputs, node.regions.clone())?;
        let root = outputs.first().filter(|first| !inputs.contains(first) && node.regions.is_empty());
        let root = root.and_then(|&first| site.root(first, exact[node.outputs[0].0]));
        if let Some(replaced) = root.and_then(|root| replace(&site, &root)).filter(|new| new.len() == outputs.len()) {
            (outputs, changed) = (replaced, true);
        }
        for (&new, old) in outputs.iter().zip(&node.outputs) {
            // An operand that stands in for the node has lost the node as a user.
            let count = before[old.0].count.saturating_sub(usize::from(inputs.contains(&new)));
            site.add_usage(new, Usage { count, ..before[old.0] });
        }
        Ok(outputs)
    })?;
    Ok((changed || next.nodes.len() < graph.nodes.len()).then_some(next))
}

fn usages(graph: &Graph) -> Vec<Usage> {
    let mut usages: Vec<Usage> =
        graph.use_counts().into_iter().map(|count| Usage { count, is_pinned: false }).collect();
    let pinning = graph.nodes.iter().filter(|node| !view::lets_views_pass(&node.op));
    pinning.flat_map(|node| &node.inputs).chain(&graph.outputs).for_each(|value| usages[value.0].is_pinned = true);
    usages
}

/// The values whose last bit may show in a result, since plain arithmetic leads from them to a rounding or a comparison.
fn exact_values(graph: &Graph) -> Vec<bool> {
    let mut exact = vec![false; graph.values.len()];
    for node in graph.nodes.iter().rev() {
        let is_exact = match &node.op {
            Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign) => true,
            Op::Binary(Binary::FloorDiv | Binary::FloorMod, _) | Op::Compare(_) | Op::Bitcast { .. } | Op::Range => {
                true
            }
            Op::Cast { to } if !to.is_float() => true,
            op => (is_elementwise(op) || moves_data(op)) && node.outputs.iter().any(|output| exact[output.0]),
        };
        node.inputs.iter().for_each(|input| exact[input.0] |= is_exact);
        for region in &node.regions {
            let inner = exact_values(region);
            let operands = node.inputs.iter().rev().zip(region.inputs.iter().rev());
            operands.for_each(|(operand, argument)| exact[operand.0] |= inner[argument.0]);
        }
    }
    exact
}

fn moves_data(op: &Op) -> bool {
    use Op::*;
    matches!(op, Reshape | Transpose { .. } | BroadcastTo | Tile | Slice | StridedSlice { .. } | Gather { .. })
        || matches!(op, Concat { .. } | Pack { .. } | Unpack { .. } | Split { .. } | SplitSizes { .. })
        || matches!(op, Pad | MirrorPad { .. } | Reverse { .. } | GatherNd | DynamicUpdateSlice | TopK)
        || matches!(op, Reduce { kind: Reduction::Max | Reduction::Min, .. })
        || matches!(op, Pool2D(pooling) if pooling.kind == PoolKind::Max)
}
