//! Calls, control flow, lists and variables.

use xconv_ir::{Result, ValueId, Variable, invalid};

use super::rules::Table;
use super::{Call, Item, Rule};
use crate::source::{Module, Node};

pub(super) const TABLES: &[Table] = &[
    (
        "tf",
        &[
            ("PartitionedCall StatefulPartitionedCall", Rule::Items(call)),
            ("Identity IdentityN", Rule::Items(|c| Ok(c.items.to_vec()))),
            ("NoOp", Rule::Items(|_| Ok(Vec::new()))),
            ("ReadVariableOp", Rule::One(read)),
            ("Switch", Rule::Items(switch)),
            ("Merge", Rule::Items(merge)),
        ],
    ),
    ("xconv", &[("variable", Rule::Items(|c| Ok(vec![Item::Variable(c.get::<&str>("name")?.into())])))]),
];

/// A value that exists only during lowering.
#[derive(Debug, Clone)]
pub(super) enum Handle {}

/// What control flow and variables keep for the whole walk.
pub(super) struct State;

impl State {
    pub fn new(_module: &Module) -> Self {
        Self
    }

    /// The variables that stay variables in the converted model.
    pub fn into_variables(self) -> Vec<Variable> {
        Vec::new()
    }
}

/// Whether a node runs although some of its operands are dead.
pub(super) fn joins_branches(node: &Node) -> bool {
    node.op == "tf.Merge"
}

pub(super) fn read_variable(c: &Call<'_>, name: &str) -> Result<ValueId> {
    let stored = c.lowering.module.variables.get(name).ok_or_else(|| invalid!("the checkpoint lacks {name}"))?;
    Ok(c.constant(c.lowering.computed_tensor(stored)?))
}

fn read(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["dtype"]);
    c.input(0)
}

fn call(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&["config", "config_proto", "executor_type"]);
    c.inline(c.function("f")?, c.items)
}

fn switch(c: &Call<'_>) -> Result<Vec<Item>> {
    let taken = c.known(c.input(1)?, "predicate")?.splat() != Some(0.0);
    let data = c.items[0].clone();
    Ok(if taken { vec![Item::Dead, data] } else { vec![data, Item::Dead] })
}

fn merge(c: &Call<'_>) -> Result<Vec<Item>> {
    Ok(match c.items.iter().position(|item| !matches!(item, Item::Dead)) {
        Some(live) => vec![c.items[live].clone(), Item::Value(c.int(live)?)],
        None => vec![Item::Dead; 2],
    })
}
