//! Counts the nodes that inlining would make, so that too many are refused before any is lowered.

use std::collections::HashMap;

use xconv_ir::{Result, unsupported};

use crate::read::source::{Attribute, Module, Region};

/// How deeply calls and regions may nest. It also ends recursive functions.
pub(crate) const MOST_DEPTH: usize = 64;
/// How many nodes one conversion may visit, counting each inlined copy.
pub(crate) const MOST_NODES: usize = 2_000_000;

pub(in crate::lower) fn require_modest(module: &Module) -> Result<()> {
    let mut counter = Counter { module, sizes: HashMap::new() };
    match module.entries.iter().map(|entry| counter.region(&entry.body, 0)).fold(0, usize::saturating_add) {
        0..=MOST_NODES => Ok(()),
        _ => Err(unsupported!("the model is over the limit of {MOST_NODES} nodes once calls are inlined")),
    }
}

struct Counter<'a> {
    module: &'a Module,
    sizes: HashMap<&'a str, usize>,
}

impl<'a> Counter<'a> {
    fn region(&mut self, region: &'a Region, depth: usize) -> usize {
        let mut size = region.nodes.len();
        // The walk itself refuses what is deeper or recursive, and names the node.
        for node in region.nodes.iter().filter(|_| depth < MOST_DEPTH) {
            let callees = node.attributes.iter().filter_map(|(key, attribute)| match attribute {
                Attribute::Function(name) if !key.starts_with('_') => self.module.functions.get_key_value(name),
                _ => None,
            });
            for (name, body) in callees {
                if !self.sizes.contains_key(name.as_str()) {
                    self.sizes.insert(name, 0);
                    let inner = self.region(body, depth + 1);
                    self.sizes.insert(name, inner);
                }
                size = size.saturating_add(self.sizes[name.as_str()]);
            }
            size = node.regions.iter().map(|inner| self.region(inner, depth + 1)).fold(size, usize::saturating_add);
        }
        size
    }
}
