//! Lays out `If` and `While` as jumps around their regions' steps.

use std::slice;

use xconv_ir::{Location, Node, Result, invalid, require};

use super::trace::Tracer;
use super::{Action, Slot};

impl Tracer<'_> {
    pub(super) fn branch(&mut self, node: &Node, index: usize, inputs: &[Slot]) -> Result<Vec<Slot>> {
        let (condition, operands) = inputs.split_first().ok_or_else(|| invalid!("a branch lacks its condition"))?;
        if let Some(constant) = condition.constant().filter(|constant| constant.len() == 1) {
            return self.region(node, index, usize::from(constant.to_i64s() == [0]), operands);
        }
        let place = &node.location;
        let [otherwise, end] = self.labels();
        self.emit(Action::JumpUnless(otherwise), slice::from_ref(condition), &[], place);
        let first = self.region(node, index, 0, operands)?;

        // Where the results go depends on both branches, so the second is traced before the first is closed.
        let start = self.steps.len();
        let second = self.region(node, index, 1, operands)?;
        let second_steps = self.steps.split_off(start);
        require!(first.len() == second.len(), "the branches give {} and {} results", first.len(), second.len());
        let results: Vec<Slot> =
            first.iter().zip(&second).map(|(a, b)| self.buffer_like(a, same_shape(a, b))).collect();

        self.copy(&first, &results, place)?;
        self.emit(Action::Jump(end), &[], &[], place);
        self.emit(Action::Label(otherwise), &[], &[], place);
        self.steps.extend(second_steps);
        self.copy(&second, &results, place)?;
        self.emit(Action::Label(end), &[], &[], place);
        Ok(results)
    }

    /// Supposes that each carried value keeps its shape, and starts again with a dynamic buffer for each that does not.
    pub(super) fn repeat(&mut self, node: &Node, index: usize, inputs: &[Slot]) -> Result<Vec<Slot>> {
        let body = node.regions.get(1).ok_or_else(|| invalid!("a loop lacks its body"))?;
        let count = inputs.len();
        require!(body.inputs.len() == count && body.outputs.len() == count, "the body must carry {count} values");
        // A value that the body hands on untouched stays where it is, so that constant weights are still packed.
        let changing: Vec<usize> = (0..count).filter(|&i| body.inputs[i] != body.outputs[i]).collect();
        let changed = |slots: &[Slot]| changing.iter().map(|&i| slots[i].clone()).collect::<Vec<_>>();
        let mut keeps_shape: Vec<bool> = inputs.iter().map(|input| !input.is_dynamic()).collect();
        let place = &node.location;
        let first_step = self.steps.len();
        let first_buffer = self.buffers.len();
        let [top, end] = self.labels();
        loop {
            let mut state = inputs.to_vec();
            changing.iter().for_each(|&i| state[i] = self.buffer_like(&inputs[i], keeps_shape[i]));
            self.copy(&changed(inputs), &changed(&state), place)?;
            self.emit(Action::Label(top), &[], &[], place);
            let condition = self.region(node, index, 0, &state)?;
            require!(condition.len() == 1, "a loop's condition must be one value");
            self.emit(Action::JumpUnless(end), &condition, &[], place);
            let next = self.region(node, index, 1, &state)?;

            let reshaped: Vec<usize> =
                changing.iter().copied().filter(|&i| keeps_shape[i] && !same_shape(&state[i], &next[i])).collect();
            if reshaped.is_empty() {
                self.carry(changed(&next), &changed(&state), place)?;
                self.emit(Action::Jump(top), &[], &[], place);
                self.emit(Action::Label(end), &[], &[], place);
                return Ok(state);
            }
            reshaped.into_iter().for_each(|i| keeps_shape[i] = false);
            self.steps.truncate(first_step);
            self.buffers.truncate(first_buffer);
        }
    }

    /// Overwrites a loop's state. A result that is itself a part of the state is set aside first.
    fn carry(&mut self, mut next: Vec<Slot>, state: &[Slot], place: &Location) -> Result<()> {
        for result in next.iter_mut().filter(|result| state.iter().any(|part| part.buffer() == result.buffer())) {
            let aside = self.buffer_like(result, !result.is_dynamic());
            self.copy(slice::from_ref(result), slice::from_ref(&aside), place)?;
            *result = aside;
        }
        self.copy(&next, state, place)
    }

    fn copy(&mut self, sources: &[Slot], targets: &[Slot], place: &Location) -> Result<()> {
        for (source, target) in sources.iter().zip(targets) {
            let given = source.ty.dtype;
            let needed = target.ty.dtype;
            require!(given == needed, "a region gives {given} where {needed} is needed");
            self.emit(Action::Copy, slice::from_ref(source), slice::from_ref(target), place);
        }
        Ok(())
    }

    fn buffer_like(&mut self, model: &Slot, fixed: bool) -> Slot {
        if fixed { self.allocate(model.ty.clone()) } else { self.dynamic_buffer(model.ty.clone()) }
    }

    fn labels(&mut self) -> [usize; 2] {
        self.label_count += 2;
        [self.label_count - 2, self.label_count - 1]
    }
}

fn same_shape(a: &Slot, b: &Slot) -> bool {
    !a.is_dynamic() && !b.is_dynamic() && a.ty.shape == b.ty.shape
}
