//! Variables: constants unless the converted signatures assign them.
//!
//! Which ones are assigned shows only in lowering, which skips the branches that are never taken. So every variable
//! is first taken for a constant, and lowering starts again if that was wrong.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use xconv_ir::{Result, Tensor, Variable};

use super::ledger::Blockage;

#[derive(Default)]
pub(in crate::lower) struct Variables {
    assigned: BTreeSet<Rc<str>>,
    /// Each assignment so far, and what kept it from being converted.
    writes: RefCell<Vec<(Rc<str>, Option<Blockage>)>>,
    /// A `Switch` whose branches could not be told apart. Any later assignment might be on one of them.
    doubt: Cell<Option<Blockage>>,
    /// The stored values, in the types that they are computed in.
    values: RefCell<BTreeMap<String, Tensor>>,
}

impl Variables {
    pub fn is_assigned(&self, name: &str) -> bool {
        self.assigned.contains(name)
    }

    /// The variable's stored value. `load` gives it the first time.
    pub fn stored(&self, name: &str, load: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let mut values = self.values.borrow_mut();
        if let Some(value) = values.get(name) {
            return Ok(value.clone());
        }
        Ok(values.entry(name.to_owned()).or_insert(load()?).clone())
    }

    /// Notes an assignment, with what kept it from being converted.
    pub fn note_write(&self, name: &Rc<str>, fault: Option<Blockage>) {
        self.writes.borrow_mut().push((Rc::clone(name), fault.or(self.doubt.get())));
    }

    pub fn write_count(&self) -> usize {
        self.writes.borrow().len()
    }

    pub fn forget_writes_since(&self, count: usize) {
        self.writes.borrow_mut().truncate(count);
    }

    /// Notes that the latest assignments are in a branch or a loop that cannot be converted.
    pub fn spoil_since(&self, count: usize, cause: Blockage) {
        self.writes.borrow_mut()[count..].iter_mut().for_each(|(_, fault)| *fault = fault.or(Some(cause)));
    }

    pub fn doubt(&self, cause: Blockage) {
        self.doubt.set(Some(cause));
    }

    /// If a variable that was taken for a constant is assigned, gets ready for lowering again and returns true.
    pub fn learn_assignments(&mut self) -> bool {
        let known = self.assigned.len();
        self.assigned.extend(self.writes.get_mut().iter().map(|(name, _)| Rc::clone(name)));
        if self.assigned.len() > known {
            self.writes.get_mut().clear();
            self.doubt.set(None);
        }
        self.assigned.len() > known
    }

    /// The named variables with their first values, and whatever kept an assignment to one from being converted.
    pub fn finish(self, needed: &BTreeSet<String>) -> (Vec<Variable>, Vec<Blockage>) {
        let values = self.values.into_inner().into_iter().filter(|(name, _)| needed.contains(name));
        let writes = self.writes.into_inner().into_iter().filter(|(name, _)| needed.contains(&**name));
        (values.map(|(name, initial)| Variable { name, initial }).collect(), writes.filter_map(|(_, f)| f).collect())
    }
}
