//! What each value of a graph has become in its function.

use std::collections::BTreeMap;

use xconv_ir::{Graph, ValueId};

use super::body::{Body, stored_type};
use crate::read::source::{ElementType, Id, Type};

/// One graph, and the function that it is becoming.
pub(super) struct Scope<'m> {
    pub graph: &'m Graph,
    pub body: Body,
    values: Vec<Option<Id>>,
    pub handles: BTreeMap<&'m str, Id>,
}

impl<'m> Scope<'m> {
    pub fn new(graph: &'m Graph) -> Self {
        let mut scope =
            Self { graph, body: Body::default(), values: vec![None; graph.values.len()], handles: [].into() };
        for &input in &graph.inputs {
            scope.values[input.0] = Some(scope.body.argument(stored_type(&graph[input].ty)));
        }
        scope
    }

    /// The value as it was made, which for a quantized one may be `qint8`.
    pub fn value(&mut self, id: ValueId) -> Id {
        let constant = || self.graph[id].constant.clone().expect("a verified graph defines a value before its use");
        *self.values[id.0].get_or_insert_with(|| self.body.constant(constant()))
    }

    /// The values in their plain element types.
    pub fn stored(&mut self, ids: &[ValueId]) -> Vec<Id> {
        let plain = |&id: &ValueId| {
            let value = self.value(id);
            self.body.viewed(value, ElementType::Plain(self.graph[id].ty.dtype))
        };
        ids.iter().map(plain).collect()
    }

    pub fn types(&self, ids: &[ValueId]) -> Vec<Type> {
        ids.iter().map(|&id| stored_type(&self.graph[id].ty)).collect()
    }

    pub fn is_bound(&self, id: ValueId) -> bool {
        self.values[id.0].is_some()
    }

    pub fn bind(&mut self, ids: &[ValueId], values: Vec<Id>) {
        ids.iter().zip(values).for_each(|(id, value)| self.values[id.0] = Some(value));
    }
}
