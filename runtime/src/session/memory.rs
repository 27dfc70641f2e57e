//! Finds the bytes of a slot, and lends a kernel its parts of the arena.

use std::mem;

use xconv_ir::{Result, Tensor, Type};

use super::View;
use crate::aligned::Aligned;
use crate::kernel::{Buffers, Kernel};
use crate::plan::{Plan, Role, Slot, Storage};
use crate::threads::Threads;

pub(super) struct Memory {
    arena: Aligned,
    registers: Vec<Option<(Type, Tensor)>>,
    /// Empty lists, kept for their capacity.
    spare: [Vec<&'static [u8]>; 2],
}

/// All that a slot can name during a run.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub plan: &'a Plan,
    pub inputs: &'a [Tensor],
    pub memory: &'a Memory,
}

impl<'a> Frame<'a> {
    pub fn view(self, slot: &'a Slot) -> View<'a> {
        let bytes = match &slot.storage {
            Storage::Constant(tensor) => tensor.bytes(),
            Storage::Input(position) => self.inputs[*position].bytes(),
            Storage::Arena(cell) => &self.memory.arena[self.plan.cells[*cell].clone()],
            Storage::Register(cell) => {
                let (ty, tensor) = self.register(*cell);
                return View { ty, bytes: tensor.bytes() };
            }
        };
        View { ty: &slot.ty, bytes }
    }

    /// Only a cell of the arena is copied.
    pub fn tensor(self, slot: &Slot) -> Result<Tensor> {
        let shared = match &slot.storage {
            Storage::Constant(tensor) => return Ok(tensor.clone()),
            Storage::Register(cell) => return Ok(self.register(*cell).1.clone()),
            Storage::Input(position) => self.inputs[*position].bytes().clone(),
            Storage::Arena(_) => return self.view(slot).to_tensor(),
        };
        Tensor::from_bytes(slot.ty.dtype, &slot.ty.fixed_shape().unwrap_or_default(), shared)
    }

    fn register(self, cell: usize) -> &'a (Type, Tensor) {
        self.memory.registers[cell].as_ref().expect("a plan writes a register before it reads it")
    }
}

impl Memory {
    pub fn new() -> Self {
        Self { arena: Aligned::zeroed(0), registers: Vec::new(), spare: Default::default() }
    }

    pub fn fit(&mut self, plan: &Plan) -> Result<()> {
        self.arena.reserve(plan.arena_bytes)?;
        self.registers.clear();
        self.registers.resize(plan.cells.len(), None);
        Ok(())
    }

    pub fn release(&mut self, registers: &[usize]) {
        registers.iter().for_each(|&cell| self.registers[cell] = None);
    }

    /// Writes a result whose shape, if the slot is in the arena, is the planned one.
    pub fn store(&mut self, plan: &Plan, slot: &Slot, tensor: Tensor) {
        match slot.storage {
            Storage::Register(cell) => {
                self.registers[cell] = Some((crate::plan::with_shape(&slot.ty, tensor.shape()), tensor));
            }
            _ => self.cell_mut(plan, slot).copy_from_slice(tensor.bytes()),
        }
    }

    pub fn cell_mut(&mut self, plan: &Plan, slot: &Slot) -> &mut [u8] {
        let Storage::Arena(cell) = slot.storage else { unreachable!("only cells are written") };
        &mut self.arena[plan.cells[cell].clone()]
    }

    /// Runs the kernel of a step that has no registers.
    pub fn run(
        &mut self,
        kernel: &dyn Kernel,
        (plan, index): (&Plan, usize),
        given: &[Tensor],
        threads: &mut Threads,
    ) -> Result<()> {
        let step = &plan.steps[index];
        let mut inputs: Vec<&[u8]> = mem::take(&mut self.spare[0]);
        inputs.extend(step.inputs.iter().map(|slot| match &slot.storage {
            Storage::Constant(tensor) => &**tensor.bytes(),
            Storage::Input(position) => &**given[*position].bytes(),
            Storage::Arena(_) | Storage::Register(_) => &[],
        }));
        let mut outputs: Vec<&mut [u8]> = recycle(mem::take(&mut self.spare[1]));
        outputs.resize_with(step.outputs.len(), Default::default);
        let mut scratch: &mut [u8] = &mut [];

        let (mut rest, mut reached, mut last_input) = (&mut *self.arena, 0, &[][..]);
        for access in &plan.accesses[index] {
            if let (Role::Input(position), true) = (access.role, access.bytes.start < reached) {
                inputs[position] = last_input;
                continue;
            }
            let (bytes, after) = rest[access.bytes.start - reached..].split_at_mut(access.bytes.len());
            (rest, reached) = (after, access.bytes.end);
            match access.role {
                Role::Input(position) => {
                    last_input = bytes;
                    inputs[position] = last_input;
                }
                Role::Output(position) => outputs[position] = bytes,
                Role::Scratch => scratch = bytes,
            }
        }
        let result = kernel.run(Buffers { inputs: &inputs, outputs: &mut outputs, scratch, threads });
        self.spare = [recycle(inputs), recycle(outputs)];
        result
    }
}

/// Empties a list of borrows, so that its allocation can hold others. `collect` reuses it when the layouts match.
fn recycle<A, B>(mut list: Vec<A>) -> Vec<B> {
    list.clear();
    list.into_iter().map(|_| unreachable!("the list is empty")).collect()
}
