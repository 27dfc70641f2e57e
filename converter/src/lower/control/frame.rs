//! The graph of a branch or a loop while it is built, and how items pass in and out of it as tensors.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use xconv_ir::{Dim, Graph, Result, Type, ValueId, invalid, unsupported};

use super::{Body, List};
use crate::lower::builder::Builder;
use crate::lower::{Call, Item, Scope};

pub(in crate::lower) struct Frame<'a> {
    outer: &'a Builder,
    pub builder: Builder,
    /// The input that stands for each outer value that the region uses.
    captures: RefCell<BTreeMap<ValueId, ValueId>>,
}

impl<'a> Frame<'a> {
    pub fn new(c: &Call<'a>) -> Self {
        let builder = Builder::default();
        builder.locate(c.node.location.clone());
        Self { outer: c.builder, builder, captures: RefCell::default() }
    }

    /// An item of the graph around the region, as one of the region.
    pub fn import(&self, item: &Item) -> Result<Item> {
        Ok(match item {
            Item::Value(value) => Item::Value(self.import_value(*value)?),
            Item::List(list) => Item::List(Rc::new(list.map(|value| self.import_value(value))?)),
            Item::Tuple(items) => Item::Tuple(self.import_all(items)?),
            other => other.clone(),
        })
    }

    pub fn import_all(&self, items: &[Item]) -> Result<Vec<Item>> {
        items.iter().map(|item| self.import(item)).collect()
    }

    fn import_value(&self, value: ValueId) -> Result<ValueId> {
        if let Some(&input) = self.captures.borrow().get(&value) {
            return Ok(input);
        }
        if let Some(copy) = self.builder.copy_of(self.outer, value)? {
            return Ok(copy);
        }
        let input = self.builder.input_for(self.outer, value)?;
        self.captures.borrow_mut().insert(value, input);
        Ok(input)
    }

    /// Gives `work` a call like `c` that adds to the region.
    pub fn enter<T>(&self, c: &Call<'_>, work: impl FnOnce(&Call<'_>) -> Result<T>) -> Result<T> {
        let scope = Scope { outer: Some(c.scope), frame: Some(self), ..Scope::default() };
        work(&Call::new(c.lowering, &self.builder, c.functions, c.node, &[], &scope))
    }

    pub fn run(&self, c: &Call<'_>, body: Body<'_>, arguments: &[Item]) -> Result<Vec<Item>> {
        c.lowering.spend(1)?;
        self.enter(c, |inner| body(inner, arguments))
    }

    /// The outer values that either region uses. TFLite gives both the same operands.
    pub fn captured(frames: [&Self; 2]) -> Vec<ValueId> {
        let all = frames.into_iter().flat_map(|frame| frame.captures.borrow().keys().copied().collect::<Vec<_>>());
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The inputs that stand for the captured values.
    pub fn inputs_for(&self, captured: &[ValueId]) -> Result<Vec<ValueId>> {
        captured.iter().map(|&value| self.import_value(value)).collect()
    }

    pub fn finish(self, inputs: Vec<ValueId>, outputs: Vec<ValueId>) -> Graph {
        self.builder.finish_region(inputs, outputs)
    }
}

/// How an item crosses a region's border: as one tensor, which may hold a list's elements.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Form {
    pub ty: Type,
    list: Option<List>,
}

impl Form {
    /// The item as a tensor of `c`. `other` is what takes its place in the other branch or in the next trip, and
    /// `other_builder` its graph: a list with no element yet takes its shape from there.
    pub fn of(c: &Call<'_>, item: &Item, (other, other_builder): (&Item, &Builder)) -> Result<(Self, ValueId)> {
        let (value, list) = match (item, other) {
            (Item::List(list), _) => {
                let like = if let Item::List(other) = other { other.element_shape(other_builder) } else { None };
                let value = list.stacked(c, like.as_deref())?;
                (value, Some(list.holding(ValueId(0))))
            }
            (Item::Variable(name), Item::Variable(_)) if c.lowering.variables.is_assigned(name) => {
                return Err(unsupported!("it chooses between variables at run time"));
            }
            _ => (c.value(item)?, None),
        };
        Ok((Self { ty: c.ty(value), list }, value))
    }

    /// A form that fits this one's tensors and `other`'s. A size that is open in `widened` stays as it is.
    pub fn joined(&self, other: &Self, widened: impl Fn(usize) -> bool) -> Result<Self> {
        let (ours, theirs) = (&self.ty, &other.ty);
        if ours.dtype != theirs.dtype || self.list.is_some() != other.list.is_some() {
            return Err(invalid!("one of its values is both {ours} and {theirs}"));
        }
        if ours.rank() != theirs.rank() {
            return Err(unsupported!("one of its values changes rank, between {ours} and {theirs}"));
        }
        let size = |axis: usize| match ours.shape[axis] {
            size if size == theirs.shape[axis] || widened(axis) => size,
            _ => Dim::open(),
        };
        let list = self.list.as_ref().zip(other.list.as_ref()).map(|(ours, theirs)| ours.joined(theirs));
        Ok(Self { ty: Type::new(ours.dtype, (0..ours.rank()).map(size).collect()), list })
    }

    pub fn item(&self, value: ValueId) -> Item {
        self.list.as_ref().map_or(Item::Value(value), |list| Item::List(Rc::new(list.holding(value))))
    }
}

/// The items with each tuple replaced by its members.
pub(super) fn flatten(items: &[Item]) -> Vec<Item> {
    let members = |item: &Item| if let Item::Tuple(members) = item { flatten(members) } else { vec![item.clone()] };
    items.iter().flat_map(members).collect()
}

/// Puts flattened items back into the tuples of `model`.
pub(super) fn nest(model: &[Item], flat: &mut impl Iterator<Item = Item>) -> Vec<Item> {
    let like = |item: &Item| match item {
        Item::Tuple(members) => Some(Item::Tuple(nest(members, flat))),
        _ => flat.next(),
    };
    model.iter().filter_map(like).collect()
}

/// Flattens `items` to as many as `model` has. A blocked item may stand for a whole tuple.
pub(super) fn flatten_like(model: &[Item], items: &[Item]) -> Result<Vec<Item>> {
    xconv_ir::require!(model.len() == items.len(), "a region gives {} results, not {}", items.len(), model.len());
    let mut flat = Vec::new();
    for pair in model.iter().zip(items) {
        match pair {
            (Item::Tuple(model), Item::Tuple(members)) => flat.extend(flatten_like(model, members)?),
            (Item::Tuple(model), Item::Blocked(_)) => flat.extend(flatten(model).iter().map(|_| pair.1.clone())),
            (Item::Blocked(_), Item::Tuple(_)) => flat.push(pair.0.clone()),
            (Item::Tuple(_), _) | (_, Item::Tuple(_)) => return Err(invalid!("a region's tuples do not match")),
            (_, item) => flat.push(item.clone()),
        }
    }
    Ok(flat)
}

/// The value of a single boolean, if it is known ahead of a run.
pub(super) fn decided(c: &Call<'_>, predicate: &Item) -> Option<bool> {
    let Item::Value(value) = predicate else { return None };
    c.evaluated(*value).filter(|tensor| tensor.len() == 1).map(|tensor| tensor.to_i64s() != [0])
}
