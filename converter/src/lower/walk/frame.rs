//! The graph of a branch or a loop while it is built, and the outer values that it captures.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use xconv_ir::{Graph, Location, Result, ValueId};

use super::item::Item;
use crate::lower::builder::Builder;

pub(in crate::lower) struct Frame<'a> {
    outer: &'a Builder,
    pub builder: Builder,
    /// The input that stands for each outer value that the region uses.
    captures: RefCell<BTreeMap<ValueId, ValueId>>,
}

impl<'a> Frame<'a> {
    pub fn new(outer: &'a Builder, location: Location) -> Self {
        let builder = Builder::default();
        builder.locate(location);
        Self { outer, builder, captures: RefCell::default() }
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
