//! What the values of a source graph become.

use std::rc::Rc;

use xconv_ir::ValueId;

use super::ledger::Blockage;
use super::list::List;

/// What a source value has become.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::lower) enum Item {
    Value(ValueId),
    /// A handle to an entry of `Module::variables`.
    Variable(Rc<str>),
    List(Rc<List>),
    Tuple(Vec<Item>),
    /// The result of a node that is run for its order alone.
    Token,
    /// On the branch of a `Switch` that is never taken.
    Dead,
    Blocked(Blockage),
}

pub(in crate::lower) fn blockages(items: &[Item]) -> Vec<Blockage> {
    let within = |item: &Item| match item {
        Item::Blocked(blockage) => vec![*blockage],
        Item::Tuple(items) => blockages(items),
        _ => Vec::new(),
    };
    items.iter().flat_map(within).collect()
}
