//! The nodes between Switches and Merges become a `tf.If`.
//!
//! A region in which they do not pair up is left as it is, and converts only if its predicates are constant.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use xconv_ir::Result;

use super::{Outlined, definitions, inputs, kind, producers, sorted};
use crate::read::source::{Id, Node, Region};

/// Where a value lies: on which side of the outermost Switch, and under how many Switches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    depth: usize,
    side: usize,
}

#[derive(Clone, Copy)]
enum Role {
    Outside,
    Switch,
    Inside {
        side: usize,
    },
    /// Of the two operands, the one that comes from the true side.
    Merge {
        if_true: usize,
    },
}

/// The connected nodes of one conditional.
#[derive(Default)]
struct Conditional<'a> {
    switches: Vec<&'a Node>,
    /// The false side, then the true side.
    sides: [Vec<&'a Node>; 2],
    merges: Vec<(&'a Node, usize)>,
}

pub(super) fn recover(region: &mut Region, outlined: &mut Outlined, depth: usize) -> Result<()> {
    if !region.nodes.iter().any(|node| kind(node) == "Switch") {
        return Ok(());
    }
    let Some(roles) = roles(region) else { return Ok(()) };
    let producers = producers(&region.nodes);
    let conditionals = conditionals(&region.nodes, &roles, &producers);
    let origins = origins(&region.nodes);
    let predicate = |switch: &Node| origins.get(&switch.operands[1]).copied().unwrap_or(switch.operands[1]);
    if conditionals.iter().any(|one| one.switches.iter().any(|&s| predicate(s) != predicate(one.switches[0]))) {
        return Ok(());
    }
    let outside = region.nodes.iter().zip(&roles).filter(|(_, role)| matches!(role, Role::Outside));
    let mut nodes: Vec<Node> = outside.map(|(node, _)| node.clone()).collect();
    for conditional in &conditionals {
        nodes.push(conditional.replace(outlined, depth)?);
    }
    let is_switch = |id: &Id| producers.get(id).is_some_and(|&node| matches!(roles[node], Role::Switch));
    nodes.iter_mut().for_each(|node| node.controls.retain(|id| !is_switch(id)));
    // A conditional that feeds itself has no order.
    if let Ok(nodes) = sorted(&nodes) {
        region.nodes = nodes;
    }
    Ok(())
}

/// The role of each node, or `None` if the Switches and Merges do not pair up.
fn roles(region: &Region) -> Option<Vec<Role>> {
    let mut places: HashMap<Id, Place> = HashMap::new();
    // Where each node runs, under its first result. A Switch itself runs outside its two sides.
    let mut runs: HashMap<Id, Place> = HashMap::new();
    let mut roles = Vec::new();
    for node in &region.nodes {
        let operands = node.operands.iter().filter_map(|id| places.get(id));
        let from: Vec<Place> = operands.chain(node.controls.iter().filter_map(|id| runs.get(id))).copied().collect();
        let mut place = from.iter().copied().max();
        if kind(node) == "Merge" {
            let [a, b] = node.operands[..] else { return None };
            let (a, b) = (*places.get(&a)?, *places.get(&b)?);
            if a.depth != b.depth || (a.depth == 1 && (a.side == b.side || from.len() > 2 || node.results.len() > 1)) {
                return None;
            }
            if a.depth == 1 {
                roles.push(Role::Merge { if_true: b.side });
                continue;
            }
            place = Some(Place { depth: a.depth - 1, ..a });
        }
        if from.iter().any(|other| Some(other.side) != place.map(|place| place.side)) {
            return None;
        }
        runs.extend(place.map(|place| (node.results[0].id, place)));
        let is_switch = kind(node) == "Switch";
        if is_switch && (node.operands.len() != 2 || node.results.len() > 2) {
            return None;
        }
        for (index, result) in node.results.iter().enumerate() {
            let below =
                place.map_or(Place { depth: 1, side: index }, |place| Place { depth: place.depth + 1, ..place });
            places.extend(if is_switch { Some(below) } else { place }.map(|place| (result.id, place)));
        }
        roles.push(match place {
            Some(Place { side, .. }) => Role::Inside { side },
            None if is_switch => Role::Switch,
            None => Role::Outside,
        });
    }
    region.results.iter().all(|id| !places.contains_key(id)).then_some(roles)
}

/// Groups by connection, since conditionals that follow one another may share a predicate.
fn conditionals<'a>(nodes: &'a [Node], roles: &[Role], producers: &HashMap<Id, usize>) -> Vec<Conditional<'a>> {
    fn leader(links: &mut [usize], mut node: usize) -> usize {
        while links[node] != node {
            links[node] = links[links[node]];
            node = links[node];
        }
        node
    }
    let mut links: Vec<usize> = (0..nodes.len()).collect();
    for (index, node) in nodes.iter().enumerate() {
        if matches!(roles[index], Role::Inside { .. } | Role::Merge { .. }) {
            for &input in inputs(node).filter_map(|id| producers.get(&id)) {
                if matches!(roles[input], Role::Switch | Role::Inside { .. }) {
                    let (ours, theirs) = (leader(&mut links, index), leader(&mut links, input));
                    links[ours.max(theirs)] = ours.min(theirs);
                }
            }
        }
    }
    let mut groups: BTreeMap<usize, Conditional> = BTreeMap::new();
    for (index, node) in nodes.iter().enumerate().filter(|&(index, _)| !matches!(roles[index], Role::Outside)) {
        let group = groups.entry(leader(&mut links, index)).or_default();
        match roles[index] {
            Role::Inside { side } => group.sides[side].push(node),
            Role::Merge { if_true } => group.merges.push((node, if_true)),
            _ => group.switches.push(node),
        }
    }
    groups.into_values().collect()
}

/// What each chain of Identities starts from.
fn origins(nodes: &[Node]) -> HashMap<Id, Id> {
    let mut origins = HashMap::new();
    for node in nodes.iter().filter(|node| kind(node) == "Identity") {
        if let [operand] = node.operands[..] {
            origins.insert(node.results[0].id, origins.get(&operand).copied().unwrap_or(operand));
        }
    }
    origins
}

impl Conditional<'_> {
    fn replace(&self, outlined: &mut Outlined, depth: usize) -> Result<Node> {
        let passed: HashMap<Id, Id> =
            self.switches.iter().flat_map(|node| node.results.iter().map(|r| (r.id, node.operands[0]))).collect();
        let rename = |id: &Id| passed.get(id).copied().unwrap_or(*id);
        let merges = self.merges.iter().map(|(node, _)| node);
        let mut controls: Vec<Id> = self.switches.iter().chain(merges).flat_map(|node| node.controls.clone()).collect();
        let mut captured = BTreeSet::new();
        let bodies = [0, 1].map(|side| {
            let mut nodes: Vec<Node> = self.sides[side].iter().copied().cloned().collect();
            let defined = producers(&nodes);
            for node in &mut nodes {
                node.operands = node.operands.iter().map(rename).collect();
                controls.extend(node.controls.extract_if(.., |id| !defined.contains_key(id)));
            }
            let result = |&(merge, if_true): &(&Node, usize)| rename(&merge.operands[usize::from(if_true == side)]);
            let results: Vec<Id> = self.merges.iter().map(result).collect();
            let used = nodes.iter().flat_map(|node| &node.operands).chain(&results);
            captured.extend(used.filter(|id| !defined.contains_key(id)).copied());
            Region { arguments: Vec::new(), nodes, results }
        });
        let first = self.switches[0];
        let mut attributes = BTreeMap::new();
        for (name, body) in ["else_branch", "then_branch"].into_iter().zip(bodies) {
            let body = Region { arguments: definitions(captured.iter().copied()), ..body };
            attributes.insert(name.to_owned(), outlined.add(&first.location, body, depth)?);
        }
        let mut results: Vec<Id> = self.merges.iter().map(|(merge, _)| merge.results[0].id).collect();
        results.extend(results.is_empty().then(|| outlined.fresh_id()));
        Ok(Node {
            op: "tf.If".to_owned(),
            operands: [first.operands[1]].into_iter().chain(captured).collect(),
            controls,
            results: definitions(results),
            attributes,
            regions: Vec::new(),
            location: self.merges.first().map_or(first, |(merge, _)| merge).location.clone(),
        })
    }
}
