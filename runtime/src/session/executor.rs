//! Steps through a plan.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use xconv_ir::shape::Operand;
use xconv_ir::{DType, Op, Result, Tensor, Type, require};

use super::memory::{Frame, Memory, State};
use super::{Inputs, Observation, View};
use crate::kernel::{Buffers, Call, Kernel, run_once};
use crate::plan::{Action, Plan, Slot, Step, Storage, select};
use crate::random::Streams;
use crate::simd::prefetch;
use crate::threads::Threads;
use crate::{Program, reference};

/// The iterations of all loops in one run, beyond which it is taken to be endless.
const MAX_ITERATIONS: usize = if cfg!(fuzzing) { 1 << 8 } else { 1 << 24 };

pub(super) enum Watch<'a> {
    Nothing,
    Values(&'a mut dyn FnMut(&Observation<'_>)),
    /// For each step, how often and how long it ran.
    Times(&'a mut Vec<(u64, Duration)>),
}

pub(super) struct Executor {
    program: Program,
    memory: Memory,
    threads: Threads,
    /// The plan that ran last, and for its unplanned steps, the last operand types and their kernel.
    plan: Weak<Plan>,
    kernels: HashMap<usize, (Vec<Type>, Box<dyn Kernel>)>,
    streams: Streams,
}

struct CopyKernel;

impl Kernel for CopyKernel {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn run(&self, buffers: Buffers<'_, '_>) -> Result<()> {
        buffers.outputs[0].copy_from_slice(buffers.inputs[0]);
        Ok(())
    }
}

/// The weights of a large model drive its plan out of the caches. Then finding a small step takes longer than running it.
fn prefetch_step(plan: &Plan, index: usize) {
    let Some(step) = plan.steps.get(index) else { return };
    if let Some(next) = plan.steps.get(index + 1) {
        prefetch::whole(next);
    }
    prefetch::whole(&step.inputs[..]);
    prefetch::whole(&step.outputs[..]);
    prefetch::whole(&plan.accesses[index][..]);
    if let Action::Kernel(prepared) = &step.action {
        prefetch::whole(&*prepared.kernel);
    }
}

impl Executor {
    pub fn new(program: Program) -> Result<Self> {
        let threads = Threads::new(program.options().threads.get())?;
        let memory = Memory::new();
        let plan = Weak::new();
        let kernels = HashMap::new();
        let streams = Streams::new(program.is_observable());
        let mut executor = Self { program, memory, threads, plan, kernels, streams };
        executor.reset();
        Ok(executor)
    }

    pub fn reset(&mut self) {
        let slabs = &mut self.program.slabs();
        self.memory.variables =
            self.program.model().variables.iter().map(|variable| State::new(variable, slabs)).collect();
    }

    pub fn run<'a>(&'a mut self, plan: &'a Arc<Plan>, inputs: Inputs<'a>, mut watch: Watch<'_>) -> Result<Frame<'a>> {
        if self.plan.as_ptr() != Arc::as_ptr(plan) {
            self.threads.reserve(plan.thread_scratch_bytes)?;
            self.memory.fit(plan)?;
            self.kernels.clear();
            self.plan = Arc::downgrade(plan);
        }
        if let Watch::Times(times) = &mut watch {
            times.resize(plan.steps.len(), (0, Duration::ZERO));
        }
        let mut index = 0;
        let mut iterations = 0;
        while let Some(step) = plan.steps.get(index) {
            prefetch_step(plan, index + 1);
            self.memory.release(&plan.expired[index]);
            let start = matches!(watch, Watch::Times(_)).then(Instant::now);
            let jump = self.step(plan, index, inputs, &mut watch).map_err(|error| error.at(&step.location))?;
            if let (Watch::Times(times), Some(start)) = (&mut watch, start) {
                times[index] = (times[index].0 + 1, times[index].1 + start.elapsed());
            }
            let next = jump.map_or(index + 1, |label| plan.labels[label]);
            iterations += usize::from(next < index);
            require!(
                iterations <= MAX_ITERATIONS,
                "{}: the loop is over the limit of {MAX_ITERATIONS} iterations",
                step.location
            );
            index = next;
        }
        Ok(Frame { plan, inputs, memory: &self.memory })
    }

    /// Returns the label to jump to, if any.
    fn step(&mut self, plan: &Plan, index: usize, inputs: Inputs<'_>, watch: &mut Watch<'_>) -> Result<Option<usize>> {
        let step = &plan.steps[index];
        let frame = Frame { plan, inputs, memory: &self.memory };
        match &step.action {
            Action::Kernel(prepared) => self.memory.run(&*prepared.kernel, (plan, index), inputs, &mut self.threads)?,
            Action::Map(..) => unreachable!("a plan gives every map its kernel"),
            Action::Compute(op) => {
                let operands = step.inputs.iter().map(|slot| frame.tensor(slot)).collect::<Result<Vec<_>>>()?;
                let results = self.compute(op, step, index, &operands)?;
                require!(results.len() == step.outputs.len(), "there are {} results", results.len());
                step.outputs.iter().zip(results).for_each(|(slot, result)| self.memory.store(plan, slot, result));
            }
            Action::Copy if step.outputs[0].is_dynamic() => {
                let value = frame.tensor(&step.inputs[0])?;
                self.memory.store(plan, &step.outputs[0], value);
            }
            Action::Copy => self.memory.run(&CopyKernel, (plan, index), inputs, &mut self.threads)?,
            Action::Label(_) => {}
            Action::Jump(label) => return Ok(Some(*label)),
            Action::JumpUnless(label) => {
                let View { ty, bytes } = frame.view(&step.inputs[0]);
                require!(ty.dtype == DType::Bool && bytes.len() == 1, "a condition must be one bool, not {ty}");
                return Ok((bytes[0] == 0).then_some(*label));
            }
            Action::ReadVariable(variable) => self.read(*variable, plan, &step.outputs[0])?,
            Action::AssignVariable(variable) => self.memory.assign(*variable, (plan, &step.inputs[0]), inputs)?,
            Action::Report { path, node, inputs } => {
                if let Watch::Values(observer) = watch {
                    let views: Vec<View<'_>> = step.inputs.iter().map(|slot| frame.view(slot)).collect();
                    let (inputs, outputs) = views.split_at(*inputs);
                    observer(&Observation { path, node: *node, inputs, outputs });
                }
            }
        }
        Ok(None)
    }

    fn read(&mut self, variable: usize, plan: &Plan, slot: &Slot) -> Result<()> {
        let state = &self.memory.variables[variable];
        let ty = &state.ty;
        require!(ty.may_equal(&slot.ty), "the variable holds {ty}, not {}", slot.ty);
        match slot.storage {
            Storage::Variable(_) => {}
            Storage::Dynamic(_) => self.memory.store(plan, slot, View { ty, bytes: state.bytes() }.to_tensor()?),
            _ => self.memory.copy_variable(variable, plan, slot),
        }
        Ok(())
    }

    /// Runs an unplanned step: on the kernel that a plan would have chosen, if its operands' shapes settle those of
    /// its results, and else on the reference kernel, with every operand's value in hand.
    fn compute(&mut self, op: &Op, step: &Step, index: usize, values: &[Tensor]) -> Result<Vec<Tensor>> {
        if let Op::Random(random) = op {
            return Ok(vec![self.streams.draw(*random, &step.location, values)?]);
        }
        let typed = step.inputs.iter().zip(values);
        let types: Vec<Type> = typed.map(|(slot, value)| crate::plan::with_shape(&slot.ty, value.shape())).collect();
        let mut operands: Vec<Operand<'_>> = types
            .iter()
            .zip(&step.inputs)
            .map(|(ty, slot)| Operand { ty, constant: slot.constant(), partial: None })
            .collect();
        let declared: Vec<Type> = step.outputs.iter().map(|slot| slot.ty.clone()).collect();

        let outputs = select::fixed_outputs(op, &operands, &declared);
        if let Some(outputs) = outputs.filter(|outputs| outputs.iter().any(|ty| ty.byte_size() != Some(0))) {
            if self.kernels.get(&index).is_none_or(|(prepared_for, _)| *prepared_for != types) {
                match select::prepare(Call { op, inputs: &operands, outputs: &outputs }, self.program.target()) {
                    Ok(prepared) => self.kernels.insert(index, (types.clone(), prepared.kernel)),
                    Err(_) => self.kernels.remove(&index),
                };
            }
            if let Some((_, kernel)) = self.kernels.get(&index) {
                let bytes: Vec<&[u8]> = values.iter().map(|value| &**value.bytes()).collect();
                return run_once(&**kernel, &bytes, &outputs, &mut self.threads);
            }
        }
        operands.iter_mut().zip(values).for_each(|(operand, value)| operand.constant = Some(value));
        reference::evaluate(op, &operands, &declared)
    }
}
