//! Lowering a region into a frame, and how items pass in and out of it as tensors.

use std::rc::Rc;

use xconv_ir::{Dim, Result, Type, ValueId, invalid, unsupported};

use crate::lower::builder::Builder;
use crate::lower::walk::{Call, Frame, Item, List, Scope};

/// Lowers a branch, a condition or a loop's body into the graph of the call that it is given. It may run many times.
pub(in crate::lower) type Body<'f> = &'f dyn Fn(&Call<'_>, &[Item]) -> Result<Vec<Item>>;

/// A loop over items that are not tuples.
#[derive(Clone, Copy)]
pub(super) struct Loop<'f> {
    /// Gives one boolean.
    pub condition: Body<'f>,
    pub body: Body<'f>,
}

impl<'a> Frame<'a> {
    /// An empty region of the node that `c` lowers.
    pub fn inside(c: &Call<'a>) -> Self {
        Self::new(c.builder, c.node.location.clone())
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
