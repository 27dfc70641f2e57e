//! Finds the lowering of an operator by its name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use xconv_ir::op::{Binary, Comparison, Unary};
use xconv_ir::{Result, ValueId};

use super::{Call, Item, control, hlo, quantized, tf, xla};
use crate::lower::builder::Builder;

#[derive(Clone, Copy)]
pub(super) enum Rule {
    Unary(Unary),
    Binary(Binary),
    Compare(Comparison),
    /// A function of the one operand, composed of core operators.
    Formula(fn(&Builder, ValueId) -> Result<ValueId>),
    /// A function of the two operands.
    Formula2(fn(&Builder, ValueId, ValueId) -> Result<ValueId>),
    One(fn(&Call<'_>) -> Result<ValueId>),
    Many(fn(&Call<'_>) -> Result<Vec<ValueId>>),
    /// Some of its results are not tensors.
    Handles(fn(&Call<'_>) -> Result<Vec<Item>>),
    /// It runs even if an operand is blocked, so that it can pass that operand on or look inside a function.
    Items(fn(&Call<'_>) -> Result<Vec<Item>>),
}

/// Operator names without their dialect, separated by spaces, and the rule that they share.
pub(super) type Row = (&'static str, Rule);

/// A dialect and some of its rows.
pub(super) type Table = (&'static str, &'static [Row]);

static RULES: LazyLock<BTreeMap<String, Rule>> = LazyLock::new(|| {
    let tables = [tf::TABLES, control::TABLES, quantized::TABLES, hlo::TABLES, xla::TABLES].concat();
    let mut rules = BTreeMap::new();
    for (dialect, rows) in tables {
        for (names, rule) in rows {
            for name in names.split_whitespace() {
                let earlier = rules.insert(format!("{dialect}.{name}"), *rule);
                debug_assert!(earlier.is_none(), "{dialect}.{name} has two rules");
            }
        }
    }
    rules
});

pub(super) fn find(op: &str) -> Option<Rule> {
    RULES.get(op).copied()
}

/// Every operator that has a rule, with its dialect, in alphabetical order.
#[cfg(test)]
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    RULES.keys().map(String::as_str)
}
