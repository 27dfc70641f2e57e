//! The nodes that stop a conversion, and their report.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::Item;
use crate::read::source::Node;

/// A node that an output needs and that cannot be converted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[non_exhaustive]
pub struct Obstacle {
    /// The source operator, such as `Svd` or `hlo.cholesky`.
    pub operator: String,
    /// The node's name, or its `file:line:column`.
    pub node: String,
    pub reason: String,
}

impl Obstacle {
    pub(super) fn new(node: &Node, reason: String) -> Self {
        let operator = node.op.strip_prefix("tf.").unwrap_or(&node.op).to_owned();
        Self { operator, node: node.location.to_string(), reason }
    }
}

/// Every obstacle in a model. It prints grouped by operator, on one screen; the alternate form (`{:#}`) omits nothing.
#[derive(Debug, Clone)]
pub struct Obstacles {
    list: Vec<Obstacle>,
    advice: &'static str,
}

impl Obstacles {
    pub(crate) fn new(list: Vec<Obstacle>, advice: &'static str) -> Self {
        Self { list, advice }
    }

    /// In the order in which the graph meets them.
    pub fn list(&self) -> &[Obstacle] {
        &self.list
    }
}

impl fmt::Display for Obstacles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (most_groups, most_nodes) = if f.alternate() { (usize::MAX, usize::MAX) } else { (9, 3) };
        let mut groups: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
        for obstacle in &self.list {
            groups.entry((&obstacle.operator, &obstacle.reason)).or_default().push(&obstacle.node);
        }
        let count = self.list.len();
        writeln!(f, "{count} {} cannot be converted:", if count == 1 { "node" } else { "nodes" })?;
        for ((operator, reason), nodes) in groups.iter().take(most_groups) {
            write!(f, "  {operator}: {reason}\n    at {}", nodes[..nodes.len().min(most_nodes)].join(", "))?;
            match nodes.len().saturating_sub(most_nodes) {
                0 => writeln!(f)?,
                more => writeln!(f, " and {more} more")?,
            }
        }
        if groups.len() > most_groups {
            writeln!(f, "  and {} more kinds, which `xconv check` lists", groups.len() - most_groups)?;
        }
        f.write_str(self.advice)
    }
}

/// Why a value is blocked: an index into the ledger.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Blockage(usize);

pub(super) fn blockages(items: &[Item]) -> Vec<Blockage> {
    let within = |item: &Item| match item {
        Item::Blocked(blockage) => vec![*blockage],
        Item::Tuple(items) => blockages(items),
        _ => Vec::new(),
    };
    items.iter().flat_map(within).collect()
}

/// Each blocked node's own fault, if it has one, and the blocked operands behind it.
#[derive(Default)]
pub(super) struct Ledger {
    records: RefCell<Vec<(Option<Obstacle>, Vec<Blockage>)>>,
    needed: RefCell<Vec<Blockage>>,
}

impl Ledger {
    pub fn record(&self, obstacle: Option<Obstacle>, causes: Vec<Blockage>) -> Blockage {
        let mut records = self.records.borrow_mut();
        records.push((obstacle, causes));
        Blockage(records.len() - 1)
    }

    /// Makes the blockage stop the conversion: an output or an effect needs it.
    pub fn insist(&self, blockage: Blockage) {
        self.needed.borrow_mut().push(blockage);
    }

    pub fn insisted_count(&self) -> usize {
        self.needed.borrow().len()
    }

    pub fn relent_since(&self, count: usize) {
        self.needed.borrow_mut().truncate(count);
    }

    /// For a loop's value, whose causes lie later in the body than its uses.
    pub fn add_causes(&self, blockage: Blockage, causes: Vec<Blockage>) {
        self.records.borrow_mut()[blockage.0].1.extend(causes);
    }

    /// The obstacles behind the blockages that were insisted on, each once.
    pub fn into_obstacles(self) -> Vec<Obstacle> {
        let (records, mut pending) = (self.records.into_inner(), self.needed.into_inner());
        let mut reached = BTreeSet::new();
        while let Some(Blockage(index)) = pending.pop() {
            if reached.insert(index) {
                pending.extend(&records[index].1);
            }
        }
        let mut seen = BTreeSet::new();
        let obstacles = reached.into_iter().filter_map(|index| records[index].0.as_ref());
        obstacles.filter(|&obstacle| seen.insert(obstacle)).cloned().collect()
    }
}
