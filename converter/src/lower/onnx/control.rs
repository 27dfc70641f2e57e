//! Calls, conditionals and loops.

use xconv_ir::op::Comparison;
use xconv_ir::{DType, Op, Result, ValueId, invalid, require, unsupported};

use super::operands::gather;
use crate::lower::builder::Span;
use crate::lower::control::{branch, repeat};
use crate::lower::walk::{Call, Item, List, Row, Rule, blockages, resolve_axis};
use crate::read::source::Region;

pub(super) const ROWS: &[Row] = &[
    ("Identity", Rule::Items(|c| Ok(c.items.to_vec()))),
    ("If", Rule::Items(conditional)),
    ("Loop", Rule::Handles(general_loop)),
    ("Scan", Rule::Handles(scan_operator)),
];

/// The nodes that the reader adds.
pub(super) const STRUCTURE: &[Row] = &[
    ("call", Rule::Items(|c| c.inline(c.function("callee")?, c.items))),
    ("omitted", Rule::Handles(|_| Ok(vec![Item::Token]))),
    ("left_out", Rule::One(|_| Err(unsupported!("an output needs it, but --inputs leaves it out")))),
];

/// The reader leaves a graph's number among the node's regions in its attribute.
fn graph<'a>(c: &Call<'a>, name: &str) -> Result<&'a Region> {
    c.node.regions.get(c.get::<usize>(name)?).ok_or_else(|| invalid!("its attribute {name} is no graph"))
}

fn truth(c: &Call<'_>, item: &Item) -> Result<Item> {
    if let Item::Blocked(_) = item {
        return Ok(item.clone());
    }
    Ok(Item::Value(c.reshape(c.cast(c.value(item)?, DType::Bool)?, &[])?))
}

fn conditional(c: &Call<'_>) -> Result<Vec<Item>> {
    let [predicate] = c.items else { return Err(invalid!("it needs one operand")) };
    let then = graph(c, "then_branch")?;
    let otherwise = graph(c, "else_branch")?;
    branch(
        c,
        &truth(c, predicate)?,
        &[],
        [&|inner, _| inner.inline(then, &[]), &|inner, _| inner.inline(otherwise, &[])],
    )
}

fn values(c: &Call<'_>, items: &[Item]) -> Result<Vec<ValueId>> {
    items.iter().map(|item| c.value(item)).collect()
}

/// A list of `length` for each of the results that a trial of the body gave.
fn lists_for(c: &Call<'_>, results: &[Item], length: ValueId) -> Result<Vec<Item>> {
    let list = |item: &Item| {
        let Item::Value(value) = *item else { return Ok(item.clone()) };
        let hint = c.shape(value).into_iter().map(|size| size.fixed().map(Into::into)).collect();
        Ok(Item::List(List::blank(c, c.dtype(value), Some(hint), length)?.into()))
    };
    results.iter().map(list).collect()
}

/// Each list with its new element, which `add` puts in place.
fn collected(
    c: &Call<'_>,
    lists: &[Item],
    elements: &[Item],
    add: impl Fn(&List, ValueId) -> Result<List>,
) -> Result<Vec<Item>> {
    let next = |(list, element): (&Item, &Item)| match (list, element) {
        (Item::List(list), Item::Value(element)) => Ok(Item::List(add(list, *element)?.into())),
        _ if blockages(&[list.clone(), element.clone()]).is_empty() => Err(invalid!("a scan output is no tensor")),
        _ => Ok(c.blocked_by(&[list.clone(), element.clone()])),
    };
    lists.iter().zip(elements).map(next).collect()
}

fn stacked(c: &Call<'_>, item: &Item) -> Result<Item> {
    if let Item::List(list) = item { list.stacked(c, None).map(Item::Value) } else { Ok(item.clone()) }
}

/// The loop's items are the trip's number, the most trips, the condition, the carried values, and the lists.
fn general_loop(c: &Call<'_>) -> Result<Vec<Item>> {
    const CARRIED: usize = 3;
    let region = graph(c, "body")?;
    let most = match c.given(0)? {
        Some(count) => c.entries(c.reshape(count, &[])?)?[0],
        None => c.int(i32::MAX)?,
    };
    let holds = c.given(1)?.unwrap_or_else(|| c.scalar(DType::Bool, 1.0));
    let mut items = vec![Item::Value(c.int(0)?), Item::Value(most), truth(c, &Item::Value(holds))?];
    items.extend(c.items.iter().skip(2).cloned());
    let first_list = items.len();
    require!(region.results.len() >= first_list - 2, "its body gives too few results");

    // The condition and the carried values, and then the scan outputs.
    let trip = |inner: &Call<'_>, items: &[Item]| {
        let number = Item::Value(inner.cast(inner.value(&items[0])?, DType::I64)?);
        // A body only runs while the condition holds. If it passes that on, the number of trips stays known.
        let holds = Item::Value(inner.scalar(DType::Bool, 1.0));
        let mut results = inner.inline(region, &[&[number, holds], &items[CARRIED..first_list]].concat())?;
        let scanned = results.split_off(first_list - 2);
        Ok::<_, xconv_ir::Error>((results, scanned))
    };
    if region.results.len() > first_list - 2 {
        // LiteRT cannot grow an empty tensor in a loop, so each list starts with a row that is cut off afterward.
        items.extend(lists_for(c, &trip(c, &items)?.1, c.int(1)?)?);
    }
    let ended = repeat(
        c,
        &items,
        &|inner, items| {
            let Item::Value(holds) = items[2] else { return Ok(vec![items[2].clone()]) };
            let is_early = inner.binary(Comparison::Less, inner.value(&items[0])?, inner.value(&items[1])?)?;
            Ok(vec![Item::Value(inner.and(is_early, holds)?)])
        },
        &|inner, items| {
            let (results, scanned) = trip(inner, items)?;
            let count = Item::Value(inner.add(inner.value(&items[0])?, 1.0)?);
            let counters = [count, items[1].clone(), truth(inner, &results[0])?];
            let lists = collected(inner, &items[first_list..], &scanned, |list, element| list.push(inner, element))?;
            Ok([&counters, &results[1..], &lists].concat())
        },
    )?;
    for (first, last) in items.iter().zip(&ended).take(first_list) {
        if let (Item::Value(first), Item::Value(last)) = (first, last)
            && c.ty(*first).element_count() == Some(0)
            && c.producer_if(*last, |op| *op == Op::While).is_some()
        {
            c.warn(
                "LiteRT fails on a loop that carries an empty tensor; start it with a row, and cut that off afterward",
            );
        }
    }
    let without_first_row = |list: &Item| match stacked(c, list)? {
        Item::Value(rows) => c.slice_axis(rows, 0, Span { start: Some(1), ..Span::ALL }).map(Item::Value),
        blocked => Ok(blocked),
    };
    ended[CARRIED..first_list]
        .iter()
        .cloned()
        .map(Ok)
        .chain(ended[first_list..].iter().map(without_first_row))
        .collect()
}

/// The operands of a loop over the rows of some sequences.
pub(super) struct Scan<'s> {
    pub states: &'s [ValueId],
    pub sequences: &'s [ValueId],
    /// What every step reads, such as weights.
    pub shared: &'s [ValueId],
}

/// From the states, a row of each sequence and the shared values, gives the next states and a row of each result.
type Step<'f> = &'f dyn Fn(&Call<'_>, &[ValueId]) -> Result<Vec<Item>>;

impl Scan<'_> {
    /// The last states, and then the rows of each result, stacked.
    pub fn run(&self, c: &Call<'_>, step: Step<'_>) -> Result<Vec<Item>> {
        const STATES: usize = 2;
        let length = self.sequences.first().and_then(|&first| c.shape(first).first().copied());
        let length = c.size(length.ok_or_else(|| invalid!("it has no sequence to scan"))?)?;
        let operands = [&[c.int(0)?, length], self.states, self.sequences, self.shared].concat();
        let state_count = self.states.len();
        let first_list = operands.len();
        let trip = |inner: &Call<'_>, operands: &[ValueId]| {
            let mut arguments = operands[STATES..].to_vec();
            for row in &mut arguments[state_count..][..self.sequences.len()] {
                *row = gather(inner, *row, 0, operands[0])?;
            }
            let results = step(inner, &arguments)?;
            require!(results.len() >= state_count, "its body gives too few results");
            Ok::<_, xconv_ir::Error>(results)
        };
        let trial = trip(c, &operands)?;
        if !blockages(&trial).is_empty() {
            return Ok(vec![c.blocked_by(&trial); trial.len()]);
        }
        let mut items: Vec<Item> = operands.into_iter().map(Item::Value).collect();
        items.extend(lists_for(c, &trial[state_count..], length)?);
        let ended = repeat(
            c,
            &items,
            &|inner, items| Ok(vec![Item::Value(inner.op(Comparison::Less, &values(inner, &items[..STATES])?)?)]),
            &|inner, items| {
                let operands = values(inner, &items[..first_list])?;
                let results = trip(inner, &operands)?;
                let mut next = items[..first_list].to_vec();
                next[0] = Item::Value(inner.add(operands[0], 1.0)?);
                next[STATES..][..state_count].clone_from_slice(&results[..state_count]);
                let set = |list: &List, row| list.set(inner, operands[0], row);
                next.extend(collected(inner, &items[first_list..], &results[state_count..], set)?);
                Ok(next)
            },
        )?;
        ended[STATES..][..state_count].iter().chain(&ended[first_list..]).map(|item| stacked(c, item)).collect()
    }

    /// The same for a step that is made of core operators alone.
    pub fn compute(
        &self,
        c: &Call<'_>,
        step: impl Fn(&Call<'_>, &[ValueId]) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let results =
            self.run(c, &|inner, operands| Ok(step(inner, operands)?.into_iter().map(Item::Value).collect()))?;
        values(c, &results)
    }
}

/// The axis and the direction of the scan's input or output with this number.
fn course(c: &Call<'_>, side: &str, number: usize, rank: usize) -> Result<(usize, bool)> {
    let entry = |what: &str| match c.optional::<Vec<i64>>(&format!("scan_{side}_{what}"))? {
        Some(entries) => entries.get(number).copied().ok_or_else(|| invalid!("its scan_{side}_{what} are too few")),
        None => Ok(0),
    };
    Ok((resolve_axis(entry("axes")?, rank)?, entry("directions")? != 0))
}

pub(super) fn reversed_if(c: &Call<'_>, is_reversed: bool, x: ValueId) -> Result<ValueId> {
    if is_reversed { c.op(Op::Reverse { axis: 0 }, &[x]) } else { Ok(x) }
}

fn scan_operator(c: &Call<'_>) -> Result<Vec<Item>> {
    c.require_opset(9)?;
    c.ignore(&["scan_output_axes", "scan_output_directions"]);
    let region = graph(c, "body")?;
    let mut states = c.inputs()?;
    let state_count = states.len().checked_sub(c.get("num_scan_inputs")?);
    let state_count = state_count.ok_or_else(|| invalid!("its num_scan_inputs is too large"))?;
    let mut sequences = states.split_off(state_count);
    for (number, sequence) in sequences.iter_mut().enumerate() {
        let (axis, is_reversed) = course(c, "input", number, c.rank(*sequence))?;
        *sequence = reversed_if(c, is_reversed, c.move_axis(*sequence, axis, 0)?)?;
    }
    let mut results = Scan { states: &states, sequences: &sequences, shared: &[] }.run(c, &|inner, operands| {
        inner.inline(region, &operands.iter().copied().map(Item::Value).collect::<Vec<_>>())
    })?;
    for (number, result) in results[state_count..].iter_mut().enumerate() {
        if let Item::Value(rows) = result {
            let (axis, is_reversed) = course(c, "output", number, c.rank(*rows))?;
            *rows = c.move_axis(reversed_if(c, is_reversed, *rows)?, 0, axis)?;
        }
    }
    Ok(results)
}
