//! TensorFlow's calls, conditionals and loops.

use xconv_ir::op::Comparison;
use xconv_ir::{DType, Dim, Result, ValueId, invalid, unsupported};

use super::branches::{branch, case};
use super::loops::repeat;
use super::region::{Body, decided};
use crate::lower::walk::{Call, Item, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("PartitionedCall StatefulPartitionedCall", Rule::Items(call)),
    ("Identity IdentityN RefIdentity", Rule::Items(identity)),
    ("NoOp ControlTrigger", Rule::Items(no_op)),
    ("If StatelessIf", Rule::Items(conditional)),
    ("Case StatelessCase", Rule::Items(indexed)),
    ("While StatelessWhile", Rule::Items(while_loop)),
    ("ToBool", Rule::One(|c| truth(c, c.input(0)?))),
    ("Switch RefSwitch", Rule::Items(switch)),
    ("Merge RefMerge", Rule::Items(merge)),
];

fn call(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&["config", "config_proto", "executor_type"]);
    c.inline(c.function("f")?, c.items)
}

/// `Print` and `Assert` are read as these two, with the attributes that shaped their messages.
fn identity(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&["U", "first_n", "message", "summarize"]);
    Ok(c.items.to_vec())
}

fn no_op(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&["end", "output_stream", "summarize"]);
    Ok(Vec::new())
}

/// A scalar is true unless it is zero, and any other tensor unless it is empty.
fn truth(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    match c.shape(x)[..] {
        [] if c.dtype(x) == DType::Bool => Ok(x),
        [] => c.binary(Comparison::NotEqual, x, 0.0),
        ref shape => c.binary(Comparison::NotEqual, c.size(c.product(shape)?)?, 0.0),
    }
}

fn predicate(c: &Call<'_>, item: &Item) -> Result<Item> {
    if let Item::Blocked(_) = item { Ok(item.clone()) } else { truth(c, c.value(item)?).map(Item::Value) }
}

fn selector<'a>(c: &Call<'a>) -> Result<(&'a Item, &'a [Item])> {
    c.ignore(&["output_shapes"]);
    c.items.split_first().ok_or_else(|| invalid!("it has no operands"))
}

fn conditional(c: &Call<'_>) -> Result<Vec<Item>> {
    let (first, arguments) = selector(c)?;
    let (then, otherwise) = (c.function("then_branch")?, c.function("else_branch")?);
    let then: Body<'_> = &|inner, items| inner.inline(then, items);
    branch(c, &predicate(c, first)?, arguments, [then, &|inner, items| inner.inline(otherwise, items)])
}

fn indexed(c: &Call<'_>) -> Result<Vec<Item>> {
    let ((index, arguments), names) = (selector(c)?, c.get::<Vec<&str>>("branches")?);
    case(c, index, arguments, names.len(), &|number, inner, items| inner.inline(c.named(names[number])?, items))
}

fn while_loop(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&["output_shapes", "parallel_iterations"]);
    let (condition, body) = (c.function("cond")?, c.function("body")?);
    let condition: Body<'_> =
        &|inner, items| inner.inline(condition, items)?.iter().map(|item| predicate(inner, item)).collect();
    repeat(c, c.items, condition, &|inner, items| inner.inline(body, items))
}

/// What is left of TensorFlow 1's conditionals where they could not be read as an `If`.
fn switch(c: &Call<'_>) -> Result<Vec<Item>> {
    let [data, predicate] = c.items else { return Err(invalid!("it needs two operands")) };
    let predicate =
        if let Item::Variable(_) = predicate { Item::Value(c.value(predicate)?) } else { predicate.clone() };
    Ok(match decided(c, &predicate) {
        Some(true) => vec![Item::Dead, data.clone()],
        Some(false) => vec![data.clone(), Item::Dead],
        None => {
            let blockage =
                c.block(&unsupported!("it is not part of a regular `tf.cond`, so it needs a constant predicate"));
            c.lowering.variables.doubt(blockage);
            vec![Item::Blocked(blockage); 2]
        }
    })
}

fn merge(c: &Call<'_>) -> Result<Vec<Item>> {
    let live: Vec<usize> = (0..c.items.len()).filter(|&index| c.items[index] != Item::Dead).collect();
    match live[..] {
        [] => Ok(vec![Item::Dead; 2]),
        [only] => Ok(vec![c.items[only].clone(), Item::Value(c.size(Dim::Fixed(only))?)]),
        _ => Err(unsupported!("it is not part of a regular `tf.cond`, and several of its operands may be computed")),
    }
}
