//! Finds the bytes of a slot, and lends a kernel its parts of the arena.

use std::mem;
use std::ops::Range;

use xconv_ir::{Result, Tensor, Type, Variable, require};

use super::{Inputs, View};
use crate::aligned::{Aligned, Slabs};
use crate::kernel::{Buffers, Kernel};
use crate::plan::{Plan, Purpose, Slot, Storage};
use crate::threads::Threads;

pub(super) struct Memory {
    arena: Aligned,
    pub variables: Vec<State>,
    dynamic_buffers: Vec<Option<(Type, Tensor)>>,
    /// Empty lists, kept for their capacity.
    spare: [Vec<&'static [u8]>; 2],
}

/// The value of a variable.
pub(super) struct State {
    pub ty: Type,
    storage: Aligned,
    len: usize,
}

impl State {
    pub fn new(Variable { initial, .. }: &Variable, slabs: &mut Slabs) -> Self {
        let len = initial.bytes().len();
        let mut storage = slabs.take(len);
        storage.copy_from_slice(initial.bytes());
        Self { ty: initial.ty(), storage, len }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[..self.len]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[..self.len]
    }
}

/// The variables but one, which a step writes.
struct Others<'a> {
    before: &'a [State],
    after: &'a [State],
}

impl<'a> Others<'a> {
    fn split(variables: &'a mut [State], written: Option<usize>) -> (Self, Option<&'a mut State>) {
        let (before, rest) = variables.split_at_mut(written.unwrap_or(variables.len()));
        match rest.split_first_mut() {
            Some((written, after)) => (Self { before, after }, Some(written)),
            None => (Self { before, after: &[] }, None),
        }
    }

    /// The bytes of a slot that lies outside the arena and the dynamic buffers.
    fn bytes(&self, slot: &'a Slot, given: Inputs<'a>) -> Option<&'a [u8]> {
        Some(match slot.storage {
            Storage::Constant(ref tensor) => tensor.bytes(),
            Storage::Input(position) => given.get(position).bytes,
            Storage::Variable(variable) if variable < self.before.len() => self.before[variable].bytes(),
            Storage::Variable(variable) => self.after[variable - self.before.len() - 1].bytes(),
            Storage::Arena(_) | Storage::Dynamic(_) => return None,
        })
    }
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
            Storage::Input(position) => self.inputs.get(*position).bytes,
            Storage::Variable(variable) => self.memory.variables[*variable].bytes(),
            Storage::Arena(buffer) => &self.memory.arena[self.plan.buffers[*buffer].clone()],
            Storage::Dynamic(buffer) => {
                let (ty, tensor) = self.dynamic_buffer(*buffer);
                return View { ty, bytes: tensor.bytes() };
            }
        };
        View { ty: &slot.ty, bytes }
    }

    /// It shares what is a tensor already, and copies the rest.
    pub fn tensor(self, slot: &Slot) -> Result<Tensor> {
        let owner = match &slot.storage {
            Storage::Constant(tensor) => return Ok(tensor.clone()),
            Storage::Dynamic(buffer) => return Ok(self.dynamic_buffer(*buffer).1.clone()),
            Storage::Input(position) => self.inputs.get(*position).owner,
            Storage::Arena(_) | Storage::Variable(_) => None,
        };
        match owner {
            Some(bytes) => Tensor::from_bytes(slot.ty.dtype, &slot.ty.fixed_shape().unwrap_or_default(), bytes.clone()),
            None => self.view(slot).to_tensor(),
        }
    }

    fn dynamic_buffer(self, buffer: usize) -> &'a (Type, Tensor) {
        written(&self.memory.dynamic_buffers[buffer])
    }
}

impl Memory {
    pub fn new() -> Self {
        Self {
            arena: Aligned::zeroed(0),
            variables: Vec::new(),
            dynamic_buffers: Vec::new(),
            spare: Default::default(),
        }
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
            _ => self.arena[in_arena(plan, slot)].copy_from_slice(tensor.bytes()),
        }
    }

    pub fn copy_variable(&mut self, variable: usize, plan: &Plan, slot: &Slot) {
        self.arena[in_arena(plan, slot)].copy_from_slice(self.variables[variable].bytes());
    }

    pub fn assign(&mut self, variable: usize, (plan, slot): (&Plan, &Slot), given: Inputs<'_>) -> Result<()> {
        let (others, state) = Others::split(&mut self.variables, Some(variable));
        let state = state.expect("a plan names the model's variables");
        let (ty, bytes) = match slot.storage {
            Storage::Variable(source) if source == variable => (&slot.ty, None),
            Storage::Arena(_) => (&slot.ty, Some(&self.arena[in_arena(plan, slot)])),
            Storage::Dynamic(buffer) => {
                let (ty, tensor) = written(&self.dynamic_buffers[buffer]);
                (ty, Some(&**tensor.bytes()))
            }
            _ => (&slot.ty, others.bytes(slot, given)),
        };
        require!(ty.dtype == state.ty.dtype, "{ty} is assigned to a {} variable", state.ty.dtype);
        if let Some(bytes) = bytes {
            state.storage.reserve(bytes.len())?;
            state.len = bytes.len();
            state.bytes_mut().copy_from_slice(bytes);
        }
        state.ty.shape.clone_from(&ty.shape);
        Ok(())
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
        let updated = match step.outputs[..] {
            [Slot { storage: Storage::Variable(variable), .. }] => Some(variable),
            _ => None,
        };
        let (others, updated) = Others::split(&mut self.variables, updated);
        inputs.extend(step.inputs.iter().map(|slot| others.bytes(slot, given).unwrap_or_default()));
        let mut outputs: Vec<&mut [u8]> = recycle(mem::take(&mut self.spare[1]));
        outputs.resize_with(step.outputs.len(), Default::default);
        if let Some(state) = updated {
            outputs[0] = state.bytes_mut();
        }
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

fn written(buffer: &Option<(Type, Tensor)>) -> &(Type, Tensor) {
    buffer.as_ref().expect("a plan writes a dynamic buffer before it reads it")
}

fn in_arena(plan: &Plan, slot: &Slot) -> Range<usize> {
    let Storage::Arena(buffer) = slot.storage else { unreachable!("the slot is not in the arena") };
    plan.buffers[buffer].clone()
}

/// Empties a list of borrows, so that its allocation can hold others. `collect` reuses it when the layouts match.
fn recycle<A, B>(mut list: Vec<A>) -> Vec<B> {
    list.clear();
    list.into_iter().map(|_| unreachable!("the list is empty")).collect()
}
