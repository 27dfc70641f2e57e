//! Calls, control flow, lists and variables.
//!
//! [`branch`], [`case`] and [`repeat`] serve every dialect. Each lowers its bodies into graphs of their own, so a body
//! must not use a `ValueId` of the caller: it takes it as an argument, which costs nothing if it stays the same.

mod branches;
mod cells;
mod lists;
mod liveness;
mod loops;
mod optimizers;
mod recurrent;
mod region;
mod rolled;
mod rules;
mod variables;

pub(super) use branches::{branch, case};
pub(super) use liveness::drop_unneeded;
pub(super) use loops::repeat;
pub(super) use variables::assign;

use crate::lower::walk::Table;

pub(super) const TABLES: &[Table] = &[
    ("tf", rules::ROWS),
    ("tf", lists::ROWS),
    ("tf", optimizers::ROWS),
    ("tf", recurrent::ROWS),
    ("tf", variables::ROWS),
    ("xconv", variables::HANDLES),
];
