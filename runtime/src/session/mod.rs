//! Runs a program on tensors.

mod executor;
mod memory;

use std::sync::Arc;
use std::time::Duration;

use xconv_ir::{Bytes, DType, Element, Location, Result, Tensor, Type, invalid, require};

use self::executor::{Executor, Watch};
use self::memory::Frame;
use crate::plan::{Action, Plan, Slot, Step};
use crate::{InputView, Program};

/// One caller's arena, variables and worker threads. Variables keep their values from one run to the next.
pub struct Session {
    program: Program,
    /// The plan that each signature last ran, which spares the program's lock.
    plans: Vec<Option<Arc<Plan>>>,
    executor: Executor,
}

/// The tensors that a caller gives a run, in the signature's order.
#[derive(Clone, Copy)]
pub(crate) enum Inputs<'a> {
    Plain(&'a [Tensor]),
    Shared(&'a [Arc<Tensor>]),
    /// In any order, with the place among them of each of the signature's inputs.
    Borrowed(&'a [InputView<'a>], &'a [usize]),
}

/// One of the [`Inputs`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Given<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
    /// What can share the bytes, unless they are only borrowed.
    pub owner: Option<&'a Bytes>,
}

impl<'a> Inputs<'a> {
    fn get(self, position: usize) -> Given<'a> {
        let tensor = match self {
            Self::Plain(tensors) => &tensors[position],
            Self::Shared(tensors) => &tensors[position],
            Self::Borrowed(views, places) => return views[places[position]].given,
        };
        Given { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes(), owner: Some(tensor.bytes()) }
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Given<'a>> {
        let count = match self {
            Self::Plain(tensors) => tensors.len(),
            Self::Shared(tensors) => tensors.len(),
            Self::Borrowed(_, places) => places.len(),
        };
        (0..count).map(move |position| self.get(position))
    }
}

/// A tensor in a session's memory.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct View<'a> {
    /// Its shape is fixed.
    pub ty: &'a Type,
    pub bytes: &'a [u8],
}

impl<'a> View<'a> {
    /// The elements, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Result<&'a [T]> {
        require!(self.ty.dtype == T::DTYPE, "expected {} data, found {}", T::DTYPE, self.ty.dtype);
        Ok(bytemuck::cast_slice(self.bytes))
    }

    /// A copy that outlives the run.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let shape = self.ty.fixed_shape().ok_or_else(|| invalid!("the size of a {} value is not known", self.ty))?;
        Tensor::from_bytes(self.ty.dtype, &shape, Bytes::new(self.bytes.to_vec()))
    }
}

/// The results of [`Session::invoke`], in the signature's order.
pub struct Results<'a>(Frame<'a>);

impl<'a> Results<'a> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = View<'a>> + use<'a> {
        let frame = self.0;
        frame.plan.outputs.iter().map(move |slot| frame.view(slot))
    }

    pub fn to_tensors(&self) -> Result<Vec<Tensor>> {
        self.0.plan.outputs.iter().map(|slot| self.0.tensor(slot)).collect()
    }
}

/// A node that has just run.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Observation<'a> {
    /// From the signature's graph down to the node's: the index of a node, and of one of its regions.
    pub path: &'a [(usize, usize)],
    /// The node's index in its graph.
    pub node: usize,
    pub inputs: &'a [View<'a>],
    pub outputs: &'a [View<'a>],
}

/// One kernel's part in a run. In a loop, its figures cover all the iterations.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LayerProfile {
    pub location: Location,
    /// The operator, and those fused into it.
    pub operator: String,
    pub kernel: &'static str,
    pub output: Option<Type>,
    pub multiply_adds: u64,
    /// Of the operands and results of a layer that multiplies, as the file stores them. Other steps have 0.
    pub bytes: u64,
    pub time: Duration,
}

fn stored_bytes(step: &Step) -> u64 {
    let bytes = |slot: &Slot| match slot.constant() {
        Some(weights) if weights.is_int4() => weights.len().div_ceil(2),
        _ => slot.ty.byte_size().unwrap_or(0),
    };
    step.inputs.iter().chain(&step.outputs).map(bytes).sum::<usize>() as u64
}

impl Session {
    pub(crate) fn new(program: Program) -> Result<Self> {
        let executor = Executor::new(program.clone())?;
        Ok(Self { plans: vec![None; program.model().signatures.len()], program, executor })
    }

    /// Runs the signature at an index of the model's list, and copies out its results.
    pub fn run(&mut self, signature: usize, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.invoke(signature, inputs)?.to_tensors()
    }

    /// Runs a signature, and lends its results. It allocates nothing when the input shapes are those of the last run,
    /// unless a shape in the model depends on data.
    pub fn invoke<'a>(&'a mut self, signature: usize, inputs: &'a [Tensor]) -> Result<Results<'a>> {
        self.invoke_on(signature, Inputs::Plain(inputs))
    }

    pub(crate) fn invoke_on<'a>(&'a mut self, signature: usize, inputs: Inputs<'a>) -> Result<Results<'a>> {
        self.start(signature, inputs, Watch::Nothing)
    }

    /// Runs a signature of a [`Program::observable`], and shows `observer` each node whenever it has run.
    pub fn observe(
        &mut self,
        signature: usize,
        inputs: &[Tensor],
        observer: &mut dyn FnMut(&Observation<'_>),
    ) -> Result<Vec<Tensor>> {
        require!(self.program.is_observable(), "only a program made by `Program::observable` can be observed");
        self.start(signature, Inputs::Plain(inputs), Watch::Values(observer))?.to_tensors()
    }

    /// Runs a signature once, and times each layer. Runs on the same shapes list the same layers.
    pub fn profile(&mut self, signature: usize, inputs: &[Tensor]) -> Result<Vec<LayerProfile>> {
        let mut times = Vec::new();
        let plan = self.start(signature, Inputs::Plain(inputs), Watch::Times(&mut times))?.0.plan;
        let layers = plan.steps.iter().zip(times).filter_map(|(step, (runs, time))| {
            let (operator, kernel, multiply_adds) = match &step.action {
                Action::Kernel(prepared) => (prepared.operator.clone(), prepared.kernel.name(), prepared.multiply_adds),
                Action::Compute(op) => (op.name().to_owned(), "unplanned", 0),
                Action::Copy | Action::ReadVariable(_) | Action::AssignVariable(_) => ("COPY".to_owned(), "copy", 0),
                _ => return None,
            };
            let location = step.location.clone();
            let output = step.outputs.first().map(|slot| slot.ty.clone());
            let bytes = if multiply_adds > 0 { stored_bytes(step) * runs } else { 0 };
            Some(LayerProfile { location, operator, kernel, output, multiply_adds: multiply_adds * runs, bytes, time })
        });
        Ok(layers.collect())
    }

    /// Gives every variable its initial value again.
    pub fn reset_variables(&mut self) {
        self.executor.reset();
    }

    fn start<'a>(&'a mut self, index: usize, inputs: Inputs<'a>, watch: Watch<'_>) -> Result<Results<'a>> {
        self.program.check_inputs(index, inputs)?;
        let shapes = || inputs.iter().map(|input| input.shape);
        let plan = match self.plans[index].take().filter(|plan| plan.fits(shapes())) {
            Some(plan) => plan,
            None => self.program.plan(index, &shapes().collect::<Vec<_>>())?,
        };
        self.executor.run(self.plans[index].insert(plan), inputs, watch).map(Results)
    }
}
