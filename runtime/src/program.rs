//! A model that is ready to run, and the plans that its sessions share.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use xconv_ir::{Model, Result, Signature, invalid, require, verify_model};

use crate::aligned::Slabs;
use crate::plan::{Action, Context, Plan, Step};
use crate::session::Inputs;
use crate::simd::{Target, WeightCache};
use crate::{Options, Session};

/// Plans share their packed weights, but each has its own tables and folded constants.
const KEPT_PLANS: usize = 8;

/// A model and the options that it runs under. Clones and threads share its plans and packed weights.
#[derive(Clone)]
pub struct Program(Arc<Shared>);

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Serving,
    Checking,
    Observing,
}

struct Shared {
    model: Model,
    options: Options,
    workload: Workload,
    weights: WeightCache,
    /// For each signature, with the most recently used last.
    plans: Vec<Mutex<Vec<Arc<Plan>>>>,
}

impl Program {
    /// A plan is made when a signature first meets a set of input shapes.
    pub fn new(model: Model, options: Options) -> Result<Self> {
        Self::with(model, options, Workload::Serving)
    }

    /// A program for a few runs, as in a conversion. Those would not repay the time and the room that huge pages take.
    pub fn brief(model: Model, options: Options) -> Result<Self> {
        Self::with(model, options, Workload::Checking)
    }

    /// A brief program that fuses nothing, so that [`Session::observe`] can show every node.
    pub fn observable(model: Model, options: Options) -> Result<Self> {
        Self::with(model, options, Workload::Observing)
    }

    fn with(model: Model, options: Options, workload: Workload) -> Result<Self> {
        verify_model(&model)?;
        let plans = model.signatures.iter().map(|_| Mutex::default()).collect();
        Ok(Self(Arc::new(Shared { model, options, workload, weights: WeightCache::default(), plans })))
    }

    pub fn model(&self) -> &Model {
        &self.0.model
    }

    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// The index of the signature called `key`, or else of `serving_default` or the only one.
    pub fn find_signature(&self, key: Option<&str>) -> Result<usize> {
        let signatures = &self.model().signatures;
        if key.is_none() && signatures.len() == 1 {
            return Ok(0);
        }
        let keys = signatures.iter().map(|signature| signature.key.as_str());
        position("signature", keys, key.unwrap_or("serving_default")).map_err(xconv_ir::Error::Invalid)
    }

    /// The memory, variables and worker threads for one caller.
    pub fn session(&self) -> Result<Session> {
        Session::new(self.clone())
    }

    /// The bytes that a session needs for the activations of a signature, but for those whose size depends on data.
    pub fn arena_bytes(&self, signature: usize, input_shapes: &[Vec<usize>]) -> Result<usize> {
        let shapes: Vec<&[usize]> = input_shapes.iter().map(Vec::as_slice).collect();
        check_shapes(self.signature(signature)?, shapes.iter().copied())?;
        Ok(self.plan(signature, &shapes)?.arena_bytes)
    }

    /// The multiplications in a signature's layers, counting the body of a loop once.
    pub fn multiply_adds(&self, signature: usize, input_shapes: &[Vec<usize>]) -> Result<u64> {
        let plan = self.plan(signature, &input_shapes.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        let count = |step: &Step| if let Action::Kernel(prepared) = &step.action { prepared.multiply_adds } else { 0 };
        Ok(plan.steps.iter().map(count).fold(0, u64::saturating_add))
    }

    pub(crate) fn target(&self) -> Target<'_> {
        Target::new(&self.0.options, &self.0.weights)
    }

    pub(crate) fn is_observable(&self) -> bool {
        self.0.workload == Workload::Observing
    }

    /// Where its weights and variables get their room.
    pub(crate) fn slabs(&self) -> Slabs {
        Slabs::new(self.0.workload == Workload::Serving)
    }

    pub(crate) fn check_inputs(&self, index: usize, inputs: Inputs<'_>) -> Result<()> {
        let signature = self.signature(index)?;
        for ((name, &id), input) in signature.input_names.iter().zip(&signature.graph.inputs).zip(inputs.iter()) {
            let dtype = signature.graph[id].ty.dtype;
            require!(input.dtype == dtype, "input `{name}` is {dtype}, not {}", input.dtype);
        }
        check_shapes(signature, inputs.iter().map(|input| input.shape))
    }

    fn signature(&self, index: usize) -> Result<&Signature> {
        self.model().signatures.get(index).ok_or_else(|| invalid!("the model has no signature {index}"))
    }

    /// The plan for `shapes`, which have been checked.
    pub(crate) fn plan(&self, index: usize, shapes: &[&[usize]]) -> Result<Arc<Plan>> {
        let signature = self.signature(index)?;
        // The lock is held while planning, so that threads which start together pack the weights once.
        let mut plans = self.0.plans[index].lock().unwrap_or_else(PoisonError::into_inner);
        let plan = match plans.iter().position(|plan| plan.fits(shapes.iter().copied())) {
            Some(position) => plans.remove(position),
            None => {
                let Shared { ref model, options, .. } = *self.0;
                let threads = options.threads.get();
                let slabs = RefCell::new(self.slabs());
                let observable = self.is_observable();
                let target = self.target().packing_into(&slabs);
                let context = Context { variables: &model.variables, target, observable, threads };
                Arc::new(Plan::new(&signature.graph, shapes, context)?)
            }
        };
        if plans.len() == KEPT_PLANS {
            plans.remove(0);
        }
        plans.push(Arc::clone(&plan));
        Ok(plan)
    }
}

/// Where `name` is among `names`, or a message that lists them.
pub(crate) fn position<'a>(
    role: &str,
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Result<usize, String> {
    names.clone().position(|known| known == name).ok_or_else(|| {
        let known: Vec<String> = names.map(|known| format!("`{known}`")).collect();
        format!("the model has no {role} `{name}`: its {role}s are [{}]", known.join(", "))
    })
}

fn check_shapes<'a>(signature: &Signature, shapes: impl ExactSizeIterator<Item = &'a [usize]>) -> Result<()> {
    let Signature { key, input_names, graph, .. } = signature;
    require!(shapes.len() == input_names.len(), "`{key}` takes {} inputs, not {}", input_names.len(), shapes.len());
    for ((name, &id), shape) in input_names.iter().zip(&graph.inputs).zip(shapes) {
        let ty = &graph[id].ty;
        let fits =
            ty.rank() == shape.len() && ty.shape.iter().zip(shape).all(|(dim, &size)| dim.may_equal(size.into()));
        require!(fits, "input `{name}` is {ty}, which the shape {shape:?} does not fit");
    }
    Ok(())
}
