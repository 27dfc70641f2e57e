//! The record of the nodes that could not be lowered, and of which of them matter.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::obstacle::Obstacle;
use crate::read::source::Node;

impl Obstacle {
    pub(super) fn at(node: &Node, cause: &xconv_ir::Error) -> Self {
        Self::new(node.op.strip_prefix("tf.").unwrap_or(&node.op), &node.location, cause)
    }
}

/// Why a value is blocked: an index into the ledger.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::lower) struct Blockage(usize);

/// Each blocked node's own fault, if it has one, and the blocked operands behind it.
#[derive(Default)]
pub(in crate::lower) struct Ledger {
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
