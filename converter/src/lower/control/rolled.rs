//! A loop as a `While`.
//!
//! The body is first lowered as if no trip changed anything, and again with less assumed until its results bear the
//! assumptions out. So weights stay constants, sizes stay as fixed as they are, and two equal counters become one.

use std::collections::HashMap;

use xconv_ir::{Error, Graph, Op, Result, ValueId};

use super::region::{Body, Form, Loop};
use crate::lower::walk::{Blockage, Call, Frame, Item, blockages};

/// What is assumed of one of the loop's items.
#[derive(Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a loop has few items")]
enum Role {
    Unchanged,
    Carried { form: Form, first: ValueId, first_form: Form },
    Blocked(Blockage),
}

struct Slot {
    initial: Item,
    role: Role,
    /// The earliest slot that always has the same value.
    leader: usize,
}

pub(super) struct Rolled {
    slots: Vec<Slot>,
    /// The operands and regions, unless the condition is blocked.
    node: Option<(Vec<ValueId>, Vec<Graph>)>,
}

/// The condition or the body, lowered under the present assumptions.
struct Trial<'a> {
    frame: Frame<'a>,
    /// One for each slot that the `While` carries.
    inputs: Vec<ValueId>,
    arguments: Vec<Item>,
    results: Vec<Item>,
}

impl Rolled {
    pub fn new(c: &Call<'_>, parts: Loop<'_>, initial: &[Item]) -> Result<Self> {
        let slot = |item: &Item| {
            let role = match item {
                Item::Blocked(cause) => Role::Blocked(c.lowering.ledger.record(None, vec![*cause])),
                _ => Role::Unchanged,
            };
            Slot { initial: item.clone(), role, leader: 0 }
        };
        let mut rolled = Self { slots: initial.iter().map(slot).collect(), node: None };
        rolled.split_unequal(initial);
        let mark = c.lowering.mark();
        let (body, next) = loop {
            let body = rolled.trial(c, parts.body)?;
            if let Some(next) = rolled.revise(c, &body) {
                break (body, next);
            }
            c.lowering.rewind(mark);
        };
        for (slot, result) in rolled.slots.iter().zip(&body.results) {
            if let Role::Blocked(blockage) = slot.role {
                c.lowering.ledger.add_causes(blockage, blockages(std::slice::from_ref(result)));
            }
        }
        let condition = rolled.trial(c, parts.condition)?;
        if let Item::Blocked(cause) = condition.results[0] {
            c.lowering.variables.spoil_since(mark.writes, cause);
            rolled.block_all(c, cause);
            return Ok(rolled);
        }
        let verdict = condition.frame.enter(c, |inner| inner.value(&condition.results[0]))?;
        let captured = Frame::captured([&condition.frame, &body.frame]);
        let [tested, passed] = [condition.frame.inputs_for(&captured)?, body.frame.inputs_for(&captured)?];
        let regions = vec![
            condition.frame.finish([condition.inputs, tested].concat(), vec![verdict]),
            body.frame.finish([&body.inputs[..], &passed].concat(), [next, passed].concat()),
        ];
        let firsts = rolled.slots.iter().enumerate().filter_map(|(index, slot)| match slot.role {
            Role::Carried { first, .. } if slot.leader == index => Some(first),
            _ => None,
        });
        rolled.node = Some((firsts.chain(captured).collect(), regions));
        Ok(rolled)
    }

    pub fn body(&self) -> Option<&Graph> {
        self.node.as_ref().map(|(_, regions)| &regions[1])
    }

    pub fn blocked_count(&self) -> usize {
        self.slots.iter().filter(|slot| matches!(slot.role, Role::Blocked(_))).count()
    }

    /// Adds the `While`, and returns the items after it.
    pub fn add_to(mut self, c: &Call<'_>) -> Result<Vec<Item>> {
        let results = self.node.take().map(|(operands, regions)| c.node(Op::While, &operands, regions)).transpose()?;
        let mut results = results.into_iter().flatten();
        self.items(|item| Ok(item.clone()), |_| results.next().expect("a While has a result for each operand"))
    }

    fn items(
        &self,
        unchanged: impl Fn(&Item) -> Result<Item>,
        mut carried: impl FnMut(&Form) -> ValueId,
    ) -> Result<Vec<Item>> {
        let mut items: Vec<Item> = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            items.push(match &slot.role {
                Role::Unchanged => unchanged(&slot.initial)?,
                Role::Carried { form, .. } if slot.leader == index => form.item(carried(form)),
                Role::Carried { .. } => items[slot.leader].clone(),
                Role::Blocked(blockage) => Item::Blocked(*blockage),
            });
        }
        Ok(items)
    }

    fn trial<'a>(&self, c: &Call<'a>, part: Body<'_>) -> Result<Trial<'a>> {
        c.lowering.spend(self.slots.len())?;
        let (frame, mut inputs) = (Frame::inside(c), Vec::new());
        let add_input = |form: &Form| {
            inputs.push(frame.builder.add_input(form.ty.clone()));
            inputs[inputs.len() - 1]
        };
        let arguments = self.items(|item| frame.import(item), add_input)?;
        let results = frame.run(c, part, &arguments)?;
        Ok(Trial { frame, inputs, arguments, results })
    }

    /// Weakens the assumptions that the body does not bear out. If there are none, returns the carried results.
    fn revise(&mut self, c: &Call<'_>, body: &Trial<'_>) -> Option<Vec<ValueId>> {
        let mut is_revised = self.split_unequal(&body.results);
        let (mut next, mut faults) = (Vec::new(), Vec::new());
        for index in 0..self.slots.len() {
            let leader = self.slots[index].leader;
            let revised = match self.slots[index].revised(c, body, index) {
                _ if leader != index => self.slots[leader].role.clone(),
                Ok((role, value)) => {
                    next.extend(value);
                    role
                }
                Err(error) => {
                    faults.push((index, error));
                    continue;
                }
            };
            is_revised |= std::mem::replace(&mut self.slots[index].role, revised) != self.slots[index].role;
        }
        // A fault may come of a false assumption, so it counts only once the others are settled.
        if !is_revised && faults.is_empty() {
            return Some(next);
        }
        for (index, error) in faults.into_iter().filter(|_| !is_revised) {
            self.slots[index].role = Role::Blocked(match body.results[index] {
                Item::Blocked(cause) => c.lowering.ledger.record(None, vec![cause]),
                _ => c.block(&error),
            });
        }
        None
    }

    /// Keeps slots together only where `items` has the same tensor for them. Returns whether any parted.
    fn split_unequal(&mut self, items: &[Item]) -> bool {
        let (mut leaders, mut has_parted) = (HashMap::new(), false);
        for (index, (slot, item)) in self.slots.iter_mut().zip(items).enumerate() {
            let leader = match item {
                Item::Value(value) => *leaders.entry((slot.leader, *value)).or_insert(index),
                _ => index,
            };
            if std::mem::replace(&mut slot.leader, leader) != leader {
                has_parted = true;
                // Its open sizes were its leader's, and need no longer be.
                if let Role::Carried { .. } = slot.role {
                    slot.role = Role::Unchanged;
                }
            }
        }
        has_parted
    }

    fn block_all(&mut self, c: &Call<'_>, cause: Blockage) {
        for slot in &mut self.slots {
            match slot.role {
                Role::Unchanged => {}
                Role::Carried { .. } => slot.role = Role::Blocked(cause),
                Role::Blocked(blockage) => c.lowering.ledger.add_causes(blockage, vec![cause]),
            }
        }
    }
}

impl Slot {
    /// The role that fits the body's result, and that result as a tensor if it is carried.
    fn revised(&self, c: &Call<'_>, body: &Trial<'_>, index: usize) -> Result<(Role, Option<ValueId>), Error> {
        let (argument, result) = (&body.arguments[index], &body.results[index]);
        match &self.role {
            Role::Unchanged if argument != result => {
                let (form, first) = Form::of(c, &self.initial, (result, &body.frame.builder))?;
                let role = Role::Carried { first_form: form.clone(), form, first };
                // The first trip's sizes already tell much, which spares lowering the body once more.
                let carried = Self { initial: self.initial.clone(), role, leader: index };
                Ok(carried.revised(c, body, index).unwrap_or((carried.role, None)))
            }
            Role::Carried { form, first, first_form } => {
                let (given, value) =
                    body.frame.enter(c, |inner| Form::of(inner, result, (argument, &body.frame.builder)))?;
                let form = form.joined(&given, |axis| form.ty.shape[axis] != first_form.ty.shape[axis])?;
                Ok((Role::Carried { form, first: *first, first_form: first_form.clone() }, Some(value)))
            }
            role => Ok((role.clone(), None)),
        }
    }
}
