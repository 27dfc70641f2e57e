//! Sequences of tensors whose length is known ahead of a run, and optional values that are known to be there or not.

use xconv_ir::{DType, Dim, Result, ValueId, invalid, require};

use super::operands::MOST_ENTRIES;
use super::slicing::parts;
use crate::lower::walk::{Call, Item, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("SequenceConstruct", Rule::Handles(|c| sequence(c.inputs()?))),
    ("SequenceEmpty", Rule::Handles(|c| c.numbered_type("dtype").and_then(|_| sequence(Vec::new())))),
    ("SequenceLength", Rule::One(|c| Ok(c.scalar(DType::I64, members(c)?.len() as f64)))),
    ("SequenceAt", Rule::One(|c| members(c).and_then(|members| Ok(members[position(c, members.len())?])))),
    ("SequenceInsert", Rule::Handles(insert)),
    ("SequenceErase", Rule::Handles(erase)),
    ("SplitToSequence", Rule::Handles(split)),
    ("ConcatFromSequence", Rule::One(join)),
    ("OptionalGetElement", Rule::Handles(|c| Ok(c.items.to_vec()))),
    ("OptionalHasElement", Rule::One(has_element)),
];

fn sequence(members: Vec<ValueId>) -> Result<Vec<Item>> {
    Ok(vec![Item::Tuple(members.into_iter().map(Item::Value).collect())])
}

fn members(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let Some(Item::Tuple(members)) = c.items.first() else { return Err(invalid!("its operand is no sequence")) };
    members.iter().map(|member| c.value(member)).collect()
}

/// The member that the second operand names, or else the last.
fn position(c: &Call<'_>, length: usize) -> Result<usize> {
    let position = c.given(1)?.map_or(Ok(-1), |position| c.known_int(position, "position"))?;
    resolve_axis(position, length).map_err(|_| invalid!("a sequence of {length} has no member {position}"))
}

fn insert(c: &Call<'_>) -> Result<Vec<Item>> {
    let mut members = members(c)?;
    let length = members.len() as i64;
    let position = c.given(2)?.map_or(Ok(length), |position| c.known_int(position, "position"))?;
    require!((-length..=length).contains(&position), "a sequence of {length} has no place {position}");
    members.insert(if position < 0 { position + length } else { position } as usize, c.input(1)?);
    sequence(members)
}

fn erase(c: &Call<'_>) -> Result<Vec<Item>> {
    let mut members = members(c)?;
    members.remove(position(c, members.len())?);
    sequence(members)
}

fn split(c: &Call<'_>) -> Result<Vec<Item>> {
    let x = c.input(0)?;
    let axis = c.axis_or(0, c.rank(x))?;
    let keeps_axis = c.is_set("keepdims", true)?;
    let share = match c.given(1)? {
        Some(sizes) if c.rank(sizes) > 0 => return sequence(parts(c, x, axis, &c.dims_in(sizes)?)?),
        Some(share) => c.known_int(share, "split")?,
        None => 1,
    };
    require!(share > 0, "its split cannot be {share}");
    let total = c.fixed_size(x, axis)?;
    require!(total.div_ceil(share as usize) <= MOST_ENTRIES, "it makes over {MOST_ENTRIES} parts");
    let size = |start: usize| Dim::Fixed((total - start).min(share as usize));
    let parts = parts(c, x, axis, &(0..total).step_by(share as usize).map(size).collect::<Vec<_>>())?;
    if keeps_axis || c.given(1)?.is_some() {
        return sequence(parts);
    }
    sequence(parts.into_iter().map(|part| c.squeeze(part, &[axis])).collect::<Result<_>>()?)
}

fn join(c: &Call<'_>) -> Result<ValueId> {
    let members = members(c)?;
    let rank = c.rank(*members.first().ok_or_else(|| invalid!("its sequence is empty"))?);
    match c.is_set("new_axis", false)? {
        true => c.pack(&members, resolve_axis(c.get("axis")?, rank + 1)?),
        false => c.concat(&members, resolve_axis(c.get("axis")?, rank)?),
    }
}

fn has_element(c: &Call<'_>) -> Result<ValueId> {
    let is_given = c.items.first().is_some_and(|item| *item != Item::Token);
    Ok(c.scalar(DType::Bool, f64::from(u8::from(is_given))))
}
