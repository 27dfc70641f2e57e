//! The nodes that stop a conversion, and their report.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// A node that an output needs and that cannot be converted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[non_exhaustive]
pub struct Obstacle {
    /// The source operator, such as `Svd` or `hlo.cholesky`.
    pub operator: String,
    /// The node's name, or its `file:line:column`.
    pub node: String,
    pub reason: String,
    /// Whether xconv or TFLite lacks something, rather than the node being faulty.
    #[serde(skip)]
    pub(crate) is_limitation: bool,
    /// Whether it remains whatever shapes the inputs are given. Such obstacles are named first.
    #[serde(skip)]
    pub(crate) is_lasting: bool,
}

impl Obstacle {
    pub(crate) fn new(operator: &str, node: impl ToString, cause: &xconv_ir::Error) -> Self {
        let is_limitation = matches!(cause, xconv_ir::Error::Unsupported(_));
        Self {
            operator: operator.to_owned(),
            node: node.to_string(),
            reason: cause.to_string(),
            is_limitation,
            is_lasting: false,
        }
    }
}

/// Every obstacle in a model. It prints grouped by operator, on one screen; the alternate form (`{:#}`) omits nothing.
#[derive(Debug, Clone)]
pub struct Obstacles {
    list: Vec<Obstacle>,
    advice: String,
}

impl Obstacles {
    pub(crate) fn advises(&self, advice: &str) -> bool {
        self.advice == advice
    }

    pub(crate) fn new(list: Vec<Obstacle>, advice: &str) -> Self {
        Self { list, advice: advice.to_owned() }
    }

    /// Adds those of other nodes.
    pub(crate) fn joined(mut self, others: impl IntoIterator<Item = Obstacle>) -> Self {
        let known: BTreeSet<(String, String)> =
            self.list.iter().map(|own| (own.operator.clone(), own.node.clone())).collect();
        self.list.extend(others.into_iter().filter(|own| !known.contains(&(own.operator.clone(), own.node.clone()))));
        self
    }

    /// In the order in which the graph meets them.
    pub fn list(&self) -> &[Obstacle] {
        &self.list
    }
}

impl fmt::Display for Obstacles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (most_groups, most_nodes) = if f.alternate() { (usize::MAX, usize::MAX) } else { (9, 3) };
        let mut groups: BTreeMap<(bool, &str, &str), Vec<&str>> = BTreeMap::new();
        for obstacle in &self.list {
            groups
                .entry((!obstacle.is_lasting, &obstacle.operator, &obstacle.reason))
                .or_default()
                .push(&obstacle.node);
        }
        let count = self.list.len();
        writeln!(f, "{count} {} cannot be converted:", if count == 1 { "node" } else { "nodes" })?;
        for ((_, operator, reason), nodes) in groups.iter().take(most_groups) {
            write!(f, "  {operator}: {reason}\n    at {}", nodes[..nodes.len().min(most_nodes)].join(", "))?;
            match nodes.len().saturating_sub(most_nodes) {
                0 => writeln!(f)?,
                more => writeln!(f, " and {more} more")?,
            }
        }
        if groups.len() > most_groups {
            writeln!(f, "  and {} more kinds, which `xconv check` lists", groups.len() - most_groups)?;
        }
        f.write_str(&self.advice)
    }
}
