//! Finds the item of a source value.

use std::collections::HashMap;

use xconv_ir::{Result, invalid};

use super::frame::Frame;
use super::item::Item;
use crate::read::source::Id;

/// The items of a region's values, and of the regions around it.
#[derive(Default)]
pub(in crate::lower) struct Scope<'a> {
    pub items: HashMap<Id, Item>,
    pub outer: Option<&'a Scope<'a>>,
    /// The branch or loop that lies between this scope and the outer one.
    pub frame: Option<&'a Frame<'a>>,
}

impl Scope<'_> {
    pub fn get(&self, id: Id) -> Result<Item> {
        match (self.items.get(&id), self.outer) {
            (Some(item), _) => Ok(item.clone()),
            (None, Some(outer)) => {
                outer.get(id).and_then(|item| self.frame.map_or(Ok(item.clone()), |f| f.import(&item)))
            }
            (None, None) => Err(invalid!("a value is used before it is defined")),
        }
    }

    pub fn all(&self, ids: &[Id]) -> Result<Vec<Item>> {
        ids.iter().map(|&id| self.get(id)).collect()
    }
}
