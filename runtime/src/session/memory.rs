//! Finds the bytes of a slot, and lends a kernel its parts of the arena.

use std::mem;

use xconv_ir::{Result, Tensor, Type};

use super::{Inputs, View};
use crate::aligned::Aligned;
use crate::kernel::{Buffers, Kernel};
use crate::plan::{Plan, Purpose, Slot, Storage};
use crate::threads::Threads;

pub(super) struct Memory {
    arena: Aligned,
    dynamic_buffers: Vec<Option<(Type, Tensor)>>,
    /// Empty lists, kept for their capacity.
    spare: [Vec<&'static [u8]>; 2],
}

/// All that a slot can name during a run.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub plan: &'a Plan,
    pub inputs: Inputs<'a>,
    pub memory: &'a Memory,
}

impl<'a> Frame<'a> {
    pub fn view(self, slot: &'a Slot) -> View<'a> {
        let bytes = match &slot.storage {
            Storage::Constant(tensor) => tensor.bytes(),
            Storage::Input(position) => self.inputs.get(*position).bytes(),
            Storage::Arena(buffer) => &self.memory.arena[self.plan.buffers[*buffer].clone()],
            Storage::Dynamic(buffer) => {
                let (ty, tensor) = self.dynamic_buffer(*buffer);
                return View { ty, bytes: tensor.bytes() };
            }
        };
        View { ty: &slot.ty, bytes }
    }

    /// Only a buffer of the arena is copied.
    pub fn tensor(self, slot: &Slot) -> Result<Tensor> {
        let shared = match &slot.storage {
            Storage::Constant(tensor) => return Ok(tensor.clone()),
            Storage::Dynamic(buffer) => return Ok(self.dynamic_buffer(*buffer).1.clone()),
            Storage::Input(position) => self.inputs.get(*position).bytes().clone(),
            Storage::Arena(_) => return self.view(slot).to_tensor(),
        };
        Tensor::from_bytes(slot.ty.dtype, &slot.ty.fixed_shape().unwrap_or_default(), shared)
    }

    fn dynamic_buffer(self, buffer: usize) -> &'a (Type, Tensor) {
        self.memory.dynamic_buffers[buffer].as_ref().expect("a plan writes a dynamic buffer before it reads it")
    }
}

impl Memory {
    pub fn new() -> Self {
        Self { arena: Aligned::zeroed(0), dynamic_buffers: Vec::new(), spare: Default::default() }
    }

    pub fn fit(&mut self, plan: &Plan) -> Result<()> {
        self.arena.reserve(plan.arena_bytes)?;
        self.dynamic_buffers.clear();
        self.dynamic_buffers.resize(plan.buffers.len(), None);
        Ok(())
    }

    pub fn release(&mut self, dynamic_buffers: &[usize]) {
        dynamic_buffers.iter().for_each(|&buffer| self.dynamic_buffers[buffer] = None);
    }

    /// Writes a result whose shape, if the slot is in the arena, is the planned one.
    pub fn store(&mut self, plan: &Plan, slot: &Slot, tensor: Tensor) {
        match slot.storage {
            Storage::Dynamic(buffer) => {
                self.dynamic_buffers[buffer] = Some((crate::plan::with_shape(&slot.ty, tensor.shape()), tensor));
            }
            _ => self.buffer_mut(plan, slot).copy_from_slice(tensor.bytes()),
        }
    }

    pub fn buffer_mut(&mut self, plan: &Plan, slot: &Slot) -> &mut [u8] {
        let Storage::Arena(buffer) = slot.storage else { unreachable!("only the arena is written in place") };
        &mut self.arena[plan.buffers[buffer].clone()]
    }

    /// Runs the kernel of a step that has no dynamic buffers.
    pub fn run(
        &mut self,
        kernel: &dyn Kernel,
        (plan, index): (&Plan, usize),
        given: Inputs<'_>,
        threads: &mut Threads,
    ) -> Result<()> {
        let step = &plan.steps[index];
        let mut inputs: Vec<&[u8]> = mem::take(&mut self.spare[0]);
        inputs.extend(step.inputs.iter().map(|slot| match &slot.storage {
            Storage::Constant(tensor) => &**tensor.bytes(),
            Storage::Input(position) => &**given.get(*position).bytes(),
            Storage::Arena(_) | Storage::Dynamic(_) => &[],
        }));
        let mut outputs: Vec<&mut [u8]> = recycle(mem::take(&mut self.spare[1]));
        outputs.resize_with(step.outputs.len(), Default::default);
        let mut scratch: &mut [u8] = &mut [];

        let mut rest = &mut *self.arena;
        let mut reached = 0;
        let mut last_input = &[][..];
        for access in &plan.accesses[index] {
            // Only an input that is given twice can start in what is already lent.
            if let Purpose::Input(position) = access.purpose
                && access.bytes.start < reached
            {
                inputs[position] = last_input;
                continue;
            }
            let (bytes, after) = rest[access.bytes.start - reached..].split_at_mut(access.bytes.len());
            rest = after;
            reached = access.bytes.end;
            match access.purpose {
                Purpose::Input(position) => {
                    last_input = bytes;
                    inputs[position] = last_input;
                }
                Purpose::Output(position) => outputs[position] = bytes,
                Purpose::Scratch => scratch = bytes,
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
