//! Conditionals: inlined if the predicate is known, and an `If` otherwise.

use std::ops::Range;

use xconv_ir::op::Comparison;
use xconv_ir::{Op, Result, ValueId, require};

use super::region::{Body, Form, decided, flatten, flatten_like, nest};
use crate::lower::walk::{Call, Frame, Item, blockages};

/// One result of a conditional.
enum Outcome {
    /// An item of the graph around it.
    Settled(Item),
    Computed(Form, [ValueId; 2]),
}

/// Runs the first body if the single boolean `predicate` holds, and the second if not.
pub(in crate::lower) fn branch(
    c: &Call<'_>,
    predicate: &Item,
    arguments: &[Item],
    bodies: [Body<'_>; 2],
) -> Result<Vec<Item>> {
    if let Some(holds) = decided(c, predicate) {
        return bodies[usize::from(!holds)](c, arguments);
    }
    let mark = c.lowering.mark();
    let frames = [Frame::inside(c), Frame::inside(c)];
    let given = [frames[0].import_all(arguments)?, frames[1].import_all(arguments)?];
    let model = frames[0].run(c, bodies[0], &given[0])?;
    let results = [flatten(&model), flatten_like(&model, &frames[1].run(c, bodies[1], &given[1])?)?];
    let pairs = results[0].iter().zip(&results[1]);

    if let Item::Blocked(blockage) = predicate {
        c.lowering.variables.spoil_since(mark.writes, *blockage);
        let blocked = pairs.map(|(a, b)| c.blocked_by(&[predicate.clone(), a.clone(), b.clone()]));
        return Ok(nest(&model, &mut blocked.collect::<Vec<_>>().into_iter()));
    }
    let (arguments, given) = (flatten(arguments), given.map(|items| flatten(&items)));
    let outcome = |(a, b): (&Item, &Item)| {
        let forwarded = (0..arguments.len()).find(|&index| given[0][index] == *a && given[1][index] == *b);
        match forwarded {
            Some(index) => Outcome::Settled(arguments[index].clone()),
            None => join(c, &frames, [a, b]).unwrap_or_else(|error| Outcome::Settled(Item::Blocked(c.block(&error)))),
        }
    };
    let outcomes: Vec<Outcome> = pairs.map(outcome).collect();
    let mut computed = add_node(c, c.value(predicate)?, frames, &outcomes)?.into_iter();
    let mut items = outcomes.into_iter().filter_map(|outcome| match outcome {
        Outcome::Settled(item) => Some(item),
        Outcome::Computed(form, _) => computed.next().map(|value| form.item(value)),
    });
    Ok(nest(&model, &mut items))
}

fn join(c: &Call<'_>, frames: &[Frame<'_>; 2], items: [&Item; 2]) -> Result<Outcome> {
    let both = items.map(Item::clone);
    if !blockages(&both).is_empty() {
        return Ok(Outcome::Settled(c.blocked_by(&both)));
    }
    let constant = |side: usize| match items[side] {
        Item::Value(value) => frames[side].builder.tensor(*value),
        _ => None,
    };
    if let Some(tensor) = constant(0).filter(|tensor| Some(tensor) == constant(1).as_ref()) {
        return Ok(Outcome::Settled(Item::Value(c.constant(tensor))));
    }
    if matches!(items[0], Item::Token | Item::Variable(_)) && items[0] == items[1] {
        return Ok(Outcome::Settled(items[0].clone()));
    }
    let formed = |side: usize| {
        frames[side].enter(c, |inner| Form::of(inner, items[side], (items[1 - side], &frames[1 - side].builder)))
    };
    let ((first, a), (second, b)) = (formed(0)?, formed(1)?);
    Ok(Outcome::Computed(first.joined(&second, |_| false)?, [a, b]))
}

fn add_node(c: &Call<'_>, predicate: ValueId, frames: [Frame<'_>; 2], outcomes: &[Outcome]) -> Result<Vec<ValueId>> {
    let captured = Frame::captured([&frames[0], &frames[1]]);
    let finish = |(side, frame): (usize, Frame<'_>)| {
        let outputs = outcomes.iter().filter_map(|outcome| match outcome {
            Outcome::Computed(_, values) => Some(values[side]),
            Outcome::Settled(_) => None,
        });
        let inputs = frame.inputs_for(&captured)?;
        Ok(frame.finish(inputs, outputs.collect()))
    };
    let regions = frames.into_iter().enumerate().map(finish).collect::<Result<_>>()?;
    c.node(Op::If, &[&[predicate], &captured[..]].concat(), regions)
}

/// Lowers one of `count` branches, given its number.
type Branches<'f> = &'f dyn Fn(usize, &Call<'_>, &[Item]) -> Result<Vec<Item>>;

/// Runs the branch that the integer `index` names, or the last one if it names none.
pub(in crate::lower) fn case(
    c: &Call<'_>,
    index: &Item,
    arguments: &[Item],
    count: usize,
    branches: Branches<'_>,
) -> Result<Vec<Item>> {
    require!(count > 0, "it has no branches");
    let index = match index {
        Item::Blocked(_) => index.clone(),
        _ if count <= 2 => Item::Value(c.value(index)?),
        _ => {
            let index = c.value(index)?;
            Item::Value(c.select(c.binary(Comparison::Less, index, 0.0)?, count as f64, index)?)
        }
    };
    choose(c, &[&[index], arguments].concat(), 0..count, branches)
}

/// Halves the candidates, so that many branches do not nest deeply. `items` is the index and then the arguments.
fn choose(c: &Call<'_>, items: &[Item], candidates: Range<usize>, branches: Branches<'_>) -> Result<Vec<Item>> {
    let Range { start, end } = candidates;
    if end - start == 1 {
        return branches(start, c, &items[1..]);
    }
    let middle = start.midpoint(end);
    let is_early = match items[0] {
        Item::Value(index) if middle == start + 1 => Item::Value(c.binary(Comparison::Equal, index, start as f64)?),
        Item::Value(index) => Item::Value(c.binary(Comparison::Less, index, middle as f64)?),
        ref blocked => blocked.clone(),
    };
    let early: Body<'_> = &|inner, items| choose(inner, items, start..middle, branches);
    branch(c, &is_early, items, [early, &|inner, items| choose(inner, items, middle..end, branches)])
}
