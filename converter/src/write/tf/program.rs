//! A model as TensorFlow functions.

use std::collections::BTreeMap;

use crate::read::source::{Entry, Region};

#[derive(Debug)]
pub(crate) struct Program {
    pub entries: Vec<Entry>,
    /// Branches, loop bodies and the quantized functions in use.
    pub functions: BTreeMap<String, Region>,
    /// Gives the variables their first values, if there are any.
    pub initializer: Option<Region>,
}
