//! Runs rules over a graph.

use std::cell::RefCell;

use xconv_ir::{Graph, Op, Result, ValueId};

use super::exact;
use super::site::{Goal, Root, Site, Usage, lets_views_pass};
use crate::lower::builder::rebuild;

pub(super) type Rule = fn(&Site<'_>, &Root) -> Option<ValueId>;

/// A pass follows a chain of any length, so real graphs settle in three or four. The limit keeps the time linear.
pub(super) const MOST_ROUNDS: usize = 10;

/// Applies the rules until none matches.
pub(super) fn settle(graph: &mut Graph, goal: Goal<'_>, rules: &[Rule]) -> Result<()> {
    for _ in 0..MOST_ROUNDS {
        let Some(next) = once(graph, goal, |site, root| Some(vec![improved(site, root, rules)?]))? else { break };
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
pub(super) fn once(
    graph: &Graph,
    goal: Goal<'_>,
    replace: impl Fn(&Site<'_>, &Root) -> Option<Vec<ValueId>>,
) -> Result<Option<Graph>> {
    let before = usages(graph);
    let exact = exact::values(graph, goal.has_exact_outputs);
    let usage = RefCell::new(Vec::<Usage>::new());
    let mut changed = false;
    // No node computes an input or a constant, so its usage is carried over where it is first read.
    let mut is_uncounted: Vec<bool> = graph.producers().iter().map(Option::is_none).collect();
    let next = rebuild(graph, |builder, node, inputs| {
        let site = Site { builder, usage: &usage, goal };
        for (&new, old) in inputs.iter().zip(&node.inputs) {
            if std::mem::take(&mut is_uncounted[old.0]) {
                site.add_usage(new, before[old.0]);
            }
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
        graph.use_counts().into_iter().map(|count| Usage { count, ..Usage::default() }).collect();
    let pinning = graph.nodes.iter().filter(|node| !lets_views_pass(&node.op));
    pinning.flat_map(|node| &node.inputs).chain(&graph.outputs).for_each(|value| usages[value.0].is_pinned = true);
    let lookups = graph.nodes.iter().filter(|node| matches!(node.op, Op::Gather { .. }));
    lookups.for_each(|node| usages[node.inputs[0].0].is_table = true);
    usages
}
