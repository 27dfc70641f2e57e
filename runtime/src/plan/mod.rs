//! Turns a graph and the shapes of its inputs into a flat list of steps over one arena.
//!
//! Regions are laid out in line, between jumps, so their values share the arena. A value whose shape depends on data
//! lives in a dynamic buffer, outside the arena, as does all that is computed from it.

mod arena;
mod bands;
mod control;
mod fuse;
mod halves;
mod in_place;
mod maps;
mod rows;
pub(crate) mod select;
mod trace;

use std::collections::HashMap;
use std::ops::Range;

use xconv_ir::shape::Operand;
use xconv_ir::{Graph, Location, Op, Result, Tensor, Type, Variable};

pub(crate) use self::arena::{Access, Purpose};
use self::select::PlannedKernel;
use self::trace::Tracer;
use crate::simd::{self, Map, Target};

/// Where a value is during a run.
#[derive(Debug, Clone)]
pub(crate) enum Storage {
    Constant(Tensor),
    /// The caller's tensor at this position.
    Input(usize),
    /// A buffer of the arena. A reshaped value names the buffer of its source.
    Arena(usize),
    /// A variable's own memory, in place of a copy.
    Variable(usize),
    /// A buffer that is allocated when its shape is known. The slot's own shape means nothing.
    Dynamic(usize),
}

#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub ty: Type,
    pub storage: Storage,
}

impl Slot {
    pub fn constant(&self) -> Option<&Tensor> {
        match &self.storage {
            Storage::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub fn is_dynamic(&self) -> bool {
        matches!(self.storage, Storage::Dynamic(_))
    }

    fn buffer(&self) -> Option<usize> {
        match self.storage {
            Storage::Arena(buffer) | Storage::Dynamic(buffer) => Some(buffer),
            _ => None,
        }
    }

    fn operand(&self) -> Operand<'_> {
        Operand { ty: &self.ty, constant: self.constant(), partial: None }
    }
}

pub(crate) enum Action {
    /// An operator whose kernel is chosen during the run.
    Compute(Op),
    /// A function of each element of the one input, and the operators that it stands for. It becomes a kernel.
    Map(Map, String),
    Kernel(PlannedKernel),
    Copy,
    /// Does nothing. Jumps land on it.
    Label(usize),
    Jump(usize),
    /// Jumps if its input is false.
    JumpUnless(usize),
    ReadVariable(usize),
    AssignVariable(usize),
    /// Shows the observer a node. The step's inputs are the node's inputs, then its outputs.
    Report {
        path: Vec<(usize, usize)>,
        node: usize,
        inputs: usize,
    },
}

pub(crate) struct Step {
    pub action: Action,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub location: Location,
}

pub(crate) struct Plan {
    pub input_shapes: Vec<Vec<usize>>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Slot>,
    /// The step of each label.
    pub labels: Vec<usize>,
    /// The bytes of each buffer. Those of a dynamic one are empty.
    pub buffers: Vec<Range<usize>>,
    /// For each step, the parts of the arena that its kernel touches, in ascending order.
    pub accesses: Vec<Vec<Access>>,
    /// For each step, the dynamic buffers that nothing needs from there on.
    pub expired: Vec<Vec<usize>>,
    pub arena_bytes: usize,
    pub thread_scratch_bytes: usize,
}

/// What all the plans of a program have in common.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub variables: &'a [Variable],
    pub target: Target<'a>,
    pub observable: bool,
    pub threads: usize,
}

impl Plan {
    pub fn new(graph: &Graph, input_shapes: &[&[usize]], context: Context<'_>) -> Result<Self> {
        let input = |(position, (&id, shape)): (usize, (_, &&[usize]))| Slot {
            ty: with_shape(&graph[id].ty, shape),
            storage: Storage::Input(position),
        };
        let inputs: Vec<Slot> = graph.inputs.iter().zip(input_shapes).enumerate().map(input).collect();
        let mut tracer = Tracer::new(context);
        let mut outputs = tracer.graph(graph, &inputs)?;
        let Tracer { mut steps, buffers, label_count, .. } = tracer;
        maps::find(&mut steps, &outputs);
        fuse::layers(&mut steps, &outputs, context.target);
        rows::join(&mut steps, &outputs, context.target);
        // A band has too little work to share.
        if context.threads == 1 {
            bands::join(&mut steps, &outputs, context.target);
        }
        if !context.observable {
            in_place::share_buffers(&mut steps, &mut outputs);
        }
        steps.iter_mut().for_each(|step| prepare(step, context.target));

        let mut labels = vec![0; label_count];
        let mut thread_scratch_bytes = 0;
        for (index, step) in steps.iter().enumerate() {
            match &step.action {
                Action::Label(label) => labels[*label] = index,
                Action::Kernel(prepared) => {
                    thread_scratch_bytes = prepared.kernel.thread_scratch_bytes().max(thread_scratch_bytes);
                }
                _ => {}
            }
        }
        let layout = arena::lay_out(&steps, &outputs, &buffers, &labels)?;
        Ok(Self {
            input_shapes: input_shapes.iter().map(|shape| shape.to_vec()).collect(),
            steps,
            outputs,
            labels,
            buffers: layout.buffers,
            accesses: layout.accesses,
            expired: layout.expired,
            arena_bytes: layout.bytes,
            thread_scratch_bytes,
        })
    }

    pub fn fits<'a>(&self, input_shapes: impl Iterator<Item = &'a [usize]>) -> bool {
        self.input_shapes.iter().map(Vec::as_slice).eq(input_shapes)
    }
}

/// Gives a step its kernel if all its shapes are known. A step that has none is left to the run, where it may work
/// with its operands' values in hand, and fails only if it is reached.
fn prepare(step: &mut Step, target: Target<'_>) {
    if let Action::Map(map, operator) = &step.action {
        let kernel = simd::prepare_map(map, target);
        step.action = Action::Kernel(PlannedKernel::named(kernel, operator.clone()));
    } else if let Some(op) = step.planned()
        && let Ok(prepared) = step.with_call(op, |call| select::prepare(call, target))
    {
        step.action = Action::Kernel(prepared);
    }
}

impl Step {
    /// The operator, if all its shapes are known.
    fn planned(&self) -> Option<&Op> {
        match &self.action {
            Action::Compute(op) if !self.inputs.iter().chain(&self.outputs).any(Slot::is_dynamic) => Some(op),
            _ => None,
        }
    }

    /// Whether the step may overwrite a buffer or change what runs next, so that no work can be moved past it.
    fn is_barrier(&self) -> bool {
        !matches!(self.action, Action::Compute(_) | Action::Map(..) | Action::Kernel(_))
    }

    fn with_call<T>(&self, op: &Op, then: impl FnOnce(crate::kernel::Call<'_>) -> T) -> T {
        let inputs: Vec<Operand<'_>> = self.inputs.iter().map(Slot::operand).collect();
        let outputs: Vec<Type> = self.outputs.iter().map(|slot| slot.ty.clone()).collect();
        then(crate::kernel::Call { op, inputs: &inputs, outputs: &outputs })
    }
}

/// Puts one step in place of each run for which `join` has one. It is shown the steps from the run's first on, and
/// says how many it has taken.
fn replace_runs(steps: &mut Vec<Step>, join: &Join<'_>) {
    let mut absorbed = vec![false; steps.len()];
    let mut index = 0;
    while index < steps.len() {
        if let Some((joined, count)) = join(&steps[index..]) {
            steps[index] = joined;
            absorbed[index + 1..index + count].fill(true);
            index += count - 1;
        }
        index += 1;
    }
    let mut absorbed = absorbed.into_iter();
    steps.retain(|_| absorbed.next() == Some(false));
}

type Join<'a> = dyn Fn(&[Step]) -> Option<(Step, usize)> + 'a;

/// For each buffer that is read, how many operands and outputs name it.
fn readers(steps: &[Step], outputs: &[Slot]) -> HashMap<usize, usize> {
    let mut counts = HashMap::new();
    for buffer in steps.iter().flat_map(|step| &step.inputs).chain(outputs).filter_map(Slot::buffer) {
        *counts.entry(buffer).or_default() += 1;
    }
    counts
}

/// The declared element type and quantization, in the shape that a run gives it.
pub(crate) fn with_shape(declared: &Type, shape: &[usize]) -> Type {
    Type { quantization: declared.quantization.clone(), ..Type::fixed(declared.dtype, shape) }
}
