//! Calls, control flow, lists and variables.
//!
//! [`branch`], [`case`] and [`repeat`] serve every dialect. Each lowers its bodies into graphs of their own, so a body
//! must not use a `ValueId` of the caller: it takes it as an argument, which costs nothing if it stays the same.

mod branches;
mod frame;
mod list;
mod list_rules;
mod liveness;
mod loops;
mod recurrent;
mod rolled;
mod rules;
mod variables;

pub(super) use branches::{branch, case};
pub(super) use frame::Frame;
pub(super) use list::List;
pub(super) use liveness::drop_unneeded;
pub(super) use loops::repeat;
pub(super) use variables::{Variables, read_variable};
use xconv_ir::Result;

use super::rules::Table;
use super::{Call, Item};
use crate::read::source::Node;

pub(super) const TABLES: &[Table] = &[
    ("tf", rules::ROWS),
    ("tf", list_rules::ROWS),
    ("tf", recurrent::ROWS),
    ("tf", variables::ROWS),
    ("xconv", variables::HANDLES),
];

/// Lowers a branch, a condition or a loop's body into the graph of the call that it is given. It may run many times.
pub(super) type Body<'f> = &'f dyn Fn(&Call<'_>, &[Item]) -> Result<Vec<Item>>;

/// Whether a node runs although some of its operands are dead.
pub(super) fn joins_branches(node: &Node) -> bool {
    matches!(node.op.as_str(), "tf.Merge" | "tf.RefMerge")
}
