//! Runs a cell along its sequences: as a copy for each step, or as a loop where their number is open or large.

use crate::op::{Binary, Comparison};
use crate::tflite::ABSENT;
use crate::tflite::read::subgraph::{Operator, Slot, SubgraphReader};
use crate::{DType, Dim, Graph, Op, Result, Tensor, Type, ValueId, invalid, require};

const MOST_UNROLLED_STEPS: usize = 4096;

/// One step of a recurrent operator. It reads its own weights, from whichever graph it is added to.
pub(super) trait Cell {
    /// For each state, its place among the operands, and that of weights whose last axis has its size.
    fn states(&self) -> Vec<[usize; 2]>;

    /// The next states, of which the first is also the output. All values are `[batch, _]`.
    fn step(&self, reader: &mut SubgraphReader<'_, '_>, rows: &[ValueId], states: &[ValueId]) -> Result<Vec<ValueId>>;
}

pub(super) struct Scan {
    pub sequences: Vec<ValueId>,
    pub axis: usize,
    pub is_reversed: bool,
}

/// The output of every step, and the last states.
type Ended = (ValueId, Vec<ValueId>);

/// Runs one step on `[batch, features]`, and returns its output.
pub(super) fn once(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>, cell: &dyn Cell) -> Result<ValueId> {
    let x = reader.operand(operator, 0)?;
    let first = first_states(reader, operator, cell)?;
    let last = cell.step(reader, &[x], &first)?;
    keep_states(reader, operator, cell, &last)?;
    Ok(last[0])
}

/// A file may give a state any shape that has the right number of elements.
fn first_states(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>, cell: &dyn Cell) -> Result<Vec<ValueId>> {
    let as_rows = |[place, sized_by]: [usize; 2]| {
        let (state, weights) = (reader.operand(operator, place)?, reader.operand(operator, sized_by)?);
        let size = reader.graph[weights].ty.shape.last().and_then(|size| size.fixed());
        reader.reshaped(state, &[-1, size.ok_or_else(|| invalid!("its weights must have known sizes"))? as i32])
    };
    cell.states().into_iter().map(as_rows).collect()
}

fn keep_states(
    reader: &mut SubgraphReader<'_, '_>,
    operator: &Operator<'_>,
    cell: &dyn Cell,
    last: &[ValueId],
) -> Result<()> {
    let mut states = cell.states().into_iter().zip(last);
    states.try_for_each(|([place, _], &value)| reader.overwrite(operator.input(place)?, value))
}

impl Scan {
    pub fn forward(sequences: Vec<ValueId>, time_major: bool) -> Self {
        Self { sequences, axis: usize::from(!time_major), is_reversed: false }
    }

    /// The output of every step, in the order of the sequences.
    pub fn run(
        &self,
        reader: &mut SubgraphReader<'_, '_>,
        operator: &Operator<'_>,
        cell: &dyn Cell,
    ) -> Result<ValueId> {
        require!(self.sequences.iter().all(|&x| reader.graph[x].ty.rank() == 3), "a sequence must have three axes");
        let first = first_states(reader, operator, cell)?;
        let (outputs, last) = match reader.graph[self.sequences[0]].ty.shape[self.axis] {
            Dim::Fixed(count @ 1..=MOST_UNROLLED_STEPS) => self.unrolled(reader, cell, first, count)?,
            _ => self.looped(reader, operator, cell, &first)?,
        };
        keep_states(reader, operator, cell, &last)?;
        Ok(outputs)
    }

    fn unrolled(
        &self,
        reader: &mut SubgraphReader<'_, '_>,
        cell: &dyn Cell,
        mut states: Vec<ValueId>,
        count: usize,
    ) -> Result<Ended> {
        let unpack = |&x: &ValueId| reader.node(Op::Unpack { axis: self.axis, count }, &[x], Vec::new());
        let sequences = self.sequences.iter().map(unpack).collect::<Result<Vec<_>>>()?;
        let mut outputs = vec![states[0]; count];
        for step in 0..count {
            let time = if self.is_reversed { count - 1 - step } else { step };
            let rows: Vec<ValueId> = sequences.iter().map(|rows| rows[time]).collect();
            states = cell.step(reader, &rows, &states)?;
            outputs[time] = states[0];
        }
        Ok((reader.step(Op::Pack { axis: self.axis }, &outputs)?, states))
    }

    /// The loop carries the step's number, the outputs and the states. After those come values that it only reads: the
    /// sequences, and the operands that are not constants.
    fn looped(
        &self,
        reader: &mut SubgraphReader<'_, '_>,
        operator: &Operator<'_>,
        cell: &dyn Cell,
        first: &[ValueId],
    ) -> Result<Ended> {
        let mut sequences = self.sequences.clone();
        for sequence in sequences.iter_mut().filter(|_| self.is_reversed) {
            *sequence = reader.step(Op::Reverse { axis: self.axis }, &[*sequence])?;
        }
        let sizes = [reader.size(sequences[0], 0)?, reader.size(sequences[0], 1)?, reader.size(first[0], 1)?];
        let shape = reader.step(Op::Pack { axis: 0 }, &sizes)?;
        let [start, zero] = [Tensor::scalar(0), Tensor::scalar(0f32)].map(|zero| reader.graph.add_constant(zero));
        let blank = reader.step(Op::Fill, &[shape, zero])?;
        let mut carried = [&[start, blank], first, &sequences].concat();
        let first_sequence = 2 + first.len();

        let indices: Vec<i32> = operator.inputs.iter().copied().filter(|&index| index != ABSENT).collect();
        let operands = reader.values(&indices)?;
        let mut body = SubgraphReader::new(reader.file, reader.table, reader.depth + 1);
        body.location = reader.location.clone();
        let outer = &reader.graph;
        let inputs: Vec<ValueId> = carried.iter().map(|&id| body.graph.add_input(outer[id].ty.clone())).collect();
        for (index, id) in indices.into_iter().zip(operands) {
            if outer[id].constant.is_some() {
                body.graph.values.push(outer[id].clone());
                body.slots.insert(index, Slot::Value(ValueId(body.graph.values.len() - 1)));
            } else {
                body.add_input(index, outer[id].ty.clone());
                carried.push(id);
            }
        }
        let body = self.body(body, cell, &inputs[..first_sequence], &inputs[first_sequence..])?;
        let types: Vec<Type> = carried.iter().map(|&id| outer[id].ty.clone()).collect();
        let condition = self.condition(reader, types, first_sequence)?;

        let results = reader.node(Op::While, &carried, vec![condition, body])?;
        let mut outputs = results[1];
        if self.is_reversed {
            outputs = reader.step(Op::Reverse { axis: self.axis }, &[outputs])?;
        }
        Ok((outputs, results[2..first_sequence].to_vec()))
    }

    fn condition(&self, outer: &mut SubgraphReader<'_, '_>, types: Vec<Type>, sequence: usize) -> Result<Graph> {
        let mut reader = SubgraphReader::new(outer.file, outer.table, outer.depth + 1);
        let inputs: Vec<ValueId> = types.into_iter().map(|ty| reader.graph.add_input(ty)).collect();
        let count = reader.size(inputs[sequence], self.axis)?;
        reader.graph.outputs = vec![reader.step(Comparison::Less, &[inputs[0], count])?];
        Ok(reader.graph)
    }

    fn body(
        &self,
        mut reader: SubgraphReader<'_, '_>,
        cell: &dyn Cell,
        changing: &[ValueId],
        sequences: &[ValueId],
    ) -> Result<Graph> {
        let time = changing[0];
        let row = |&x: &ValueId| reader.step(Op::Gather { axis: self.axis, batch_dims: 0 }, &[x, time]);
        let rows = sequences.iter().map(row).collect::<Result<Vec<_>>>()?;
        let states = cell.step(&mut reader, &rows, &changing[2..])?;
        let output = reader.expand(states[0], self.axis)?;
        let zero = reader.graph.add_constant(Tensor::filled(DType::I32, &[], 0.0)?);
        let place = reader.on_axis(time, self.axis, zero, 3)?;
        let outputs = reader.step(Op::DynamicUpdateSlice, &[changing[1], output, place])?;
        let next = reader.with_number(Binary::Add, time, 1.0)?;
        reader.graph.outputs = [&[next, outputs], &states[..], &reader.graph.inputs[changing.len()..]].concat();
        reader.graph.prune();
        Ok(reader.graph)
    }
}
