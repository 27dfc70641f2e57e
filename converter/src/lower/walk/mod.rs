//! One walk over a source graph, which inlines calls and gives each node to its rule. It knows no rule itself.
//!
//! A node that cannot be lowered does not stop the walk. Its results are *blocked*, and it is reported, with all the
//! others, only if an output needs it.

mod attribute;
mod call;
mod caveats;
mod frame;
mod inlining;
mod item;
mod ledger;
mod list;
mod lowering;
mod rank;
mod rule;
mod scope;
mod variables;

pub(super) use call::{Call, resolve_axis};
pub(super) use caveats::Caveats;
pub(super) use frame::Frame;
pub(super) use inlining::require_modest;
pub(crate) use inlining::{MOST_DEPTH, MOST_NODES};
pub(super) use item::{Item, blockages};
pub(super) use ledger::Blockage;
pub(super) use list::{Hint, List, hint_of};
pub(super) use lowering::Lowering;
pub(crate) use lowering::Settings;
pub(super) use rule::{ResultCheck, Row, Rule, Rules, Table};
pub(super) use scope::Scope;
