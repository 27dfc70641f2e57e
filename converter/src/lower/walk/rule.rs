//! The forms that a lowering takes, and finding one by its operator's name.

use std::collections::BTreeMap;

use xconv_ir::op::{Binary, Comparison, Unary};
use xconv_ir::{Result, ValueId};

use super::call::Call;
use super::item::Item;
use crate::lower::builder::Builder;

#[derive(Clone, Copy)]
pub(in crate::lower) enum Rule {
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
pub(in crate::lower) type Row = (&'static str, Rule);

/// A dialect and some of its rows.
pub(in crate::lower) type Table = (&'static str, &'static [Row]);

/// Looks at the results of each node of a dialect once its rule has run, and may replace them.
pub(in crate::lower) type ResultCheck = fn(&Call<'_>, &mut [Item]) -> Result<()>;

/// The rules of every dialect.
pub(in crate::lower) struct Rules {
    /// By names such as `tf.Add`.
    by_name: BTreeMap<String, Rule>,
    result_checks: &'static [(&'static str, ResultCheck)],
}

impl Rules {
    pub fn new(tables: &[Table], result_checks: &'static [(&'static str, ResultCheck)]) -> Self {
        let mut by_name = BTreeMap::new();
        for &(dialect, rows) in tables {
            for (names, rule) in rows {
                for name in names.split_whitespace() {
                    let earlier = by_name.insert(format!("{dialect}.{name}"), *rule);
                    debug_assert!(earlier.is_none(), "{dialect}.{name} has two rules");
                }
            }
        }
        Self { by_name, result_checks }
    }

    pub fn find(&self, op: &str) -> Option<Rule> {
        self.by_name.get(op).copied()
    }

    pub fn result_check(&self, op: &str) -> Option<ResultCheck> {
        let (dialect, _) = op.split_once('.')?;
        self.result_checks.iter().find(|(checked, _)| *checked == dialect).map(|&(_, check)| check)
    }

    #[cfg(test)]
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }
}
