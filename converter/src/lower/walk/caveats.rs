//! Where the converted model will differ from its source, for the user to be warned.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use xconv_ir::Location;

/// The nodes that each caveat holds for.
#[derive(Default)]
pub(in crate::lower) struct Caveats(RefCell<BTreeMap<String, BTreeSet<Location>>>);

impl Caveats {
    pub fn add(&self, caveat: &str, location: &Location) {
        self.0.borrow_mut().entry(caveat.to_owned()).or_default().insert(location.clone());
    }

    /// One for each caveat, however many nodes have it.
    pub fn into_warnings(self) -> impl Iterator<Item = String> {
        self.0.into_inner().into_iter().filter_map(|(caveat, locations)| {
            let others = if locations.len() > 1 { " and elsewhere" } else { "" };
            Some(format!("{caveat} (at {}{others})", locations.first()?))
        })
    }
}
