//! A loop's body, and what its values are in terms of the trips.

use xconv_ir::{Graph, Node, Op, Tensor, ValueId};

use super::trips::Known;

pub(super) struct Body<'a> {
    pub graph: &'a Graph,
    pub trips: Vec<Known>,
    producers: Vec<Option<usize>>,
}

/// The rows of a sequence that the trips take, one after the other.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    /// The sequence's place among the loop's values.
    pub slot: usize,
    pub axis: usize,
    pub is_reversed: bool,
}

impl<'a> Body<'a> {
    pub fn new(graph: &'a Graph, trips: Vec<Known>) -> Self {
        Self { graph, trips, producers: graph.producers() }
    }

    pub fn producer(&self, id: ValueId) -> Option<&'a Node> {
        self.producers[id.0].map(|index| &self.graph.nodes[index])
    }

    pub fn slot(&self, id: ValueId) -> Option<usize> {
        self.graph.inputs.iter().position(|&input| input == id)
    }

    pub fn is_unchanged(&self, slot: usize) -> bool {
        self.graph.inputs[slot] == self.graph.outputs[slot]
    }

    /// The value, if it is the same in every trip of every run.
    pub fn invariant(&self, id: ValueId) -> Option<&Tensor> {
        let first = self.trips.first()?.get(self.graph, id)?;
        let is_same = |trip: &Known| trip.get(self.graph, id) == Some(first);
        (self.graph[id].constant.is_some() || self.trips.iter().all(is_same)).then_some(first)
    }

    /// The earliest value that has the same elements in the same order.
    pub fn origin(&self, id: ValueId) -> ValueId {
        let same = |&id: &ValueId| {
            let node = self.producer(id)?;
            let operand = match node.op {
                Op::Reshape => node.inputs[0],
                // TensorFlow 1 selects by the sequences' lengths, even where they are all whole.
                Op::Select => node.inputs[if self.invariant(node.inputs[0])?.splat()? == 0.0 { 2 } else { 1 }],
                _ => return None,
            };
            (self.graph[operand].ty.element_count() == self.graph[id].ty.element_count()).then_some(operand)
        };
        std::iter::successors(Some(id), same).last().unwrap_or(id)
    }

    /// The sequence that the value is a row of.
    pub fn read_rows(&self, id: ValueId) -> Option<Rows> {
        let node = self.producer(id)?;
        let slot = self.slot(*node.inputs.first()?).filter(|&slot| self.is_unchanged(slot))?;
        match node.op {
            Op::Gather { axis, batch_dims: 0 } => {
                self.rows(slot, axis, |trip| match self.ints(trip, node.inputs[1])?[..] {
                    [index] => Some(index),
                    _ => None,
                })
            }
            Op::Slice => self.rows_at(slot, id, node.inputs[1]),
            _ => None,
        }
    }

    /// If the trips fill the slot row by row: those rows, and the value that each trip writes.
    pub fn written_rows(&self, slot: usize) -> Option<(Rows, ValueId)> {
        let node = self.producer(self.graph.outputs[slot]).filter(|node| node.op == Op::DynamicUpdateSlice)?;
        let &[list, row, start] = &node.inputs[..] else { return None };
        Some((self.rows_at(slot, row, start).filter(|_| list == self.graph.inputs[slot])?, row))
    }

    /// For a window that has the shape of `row`, and starts at `start`.
    fn rows_at(&self, slot: usize, row: ValueId, start: ValueId) -> Option<Rows> {
        let [whole, part] = [self.graph.inputs[slot], row].map(|id| self.graph[id].ty.fixed_shape());
        let (mut whole, part) = (whole?, part?);
        let axis = whole.iter().zip(&part).position(|(whole, part)| whole != part)?;
        whole[axis] = 1;
        self.rows(slot, axis, |trip| self.ints(trip, start)?.get(axis).copied()).filter(|_| whole == part)
    }

    fn rows(&self, slot: usize, axis: usize, index: impl Fn(&Known) -> Option<i64>) -> Option<Rows> {
        let length = self.graph[self.graph.inputs[slot]].ty.shape[axis].fixed()? as i64;
        let indices = self.trips.iter().map(index).collect::<Option<Vec<i64>>>()?;
        let is_forward = indices.iter().copied().eq(0..length);
        let is_backward = indices.into_iter().eq((0..length).rev());
        (is_forward || is_backward).then_some(Rows { slot, axis, is_reversed: !is_forward })
    }

    fn ints(&self, trip: &Known, id: ValueId) -> Option<Vec<i64>> {
        trip.get(self.graph, id).map(Tensor::to_i64s)
    }
}
