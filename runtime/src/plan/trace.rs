//! Walks a graph with concrete shapes, folding what it can and emitting steps for the rest.

use xconv_ir::shape::Operand;
use xconv_ir::{Graph, Location, Node, Op, Result, Tensor, Type, ValueId, invalid, require};

use super::select::fixed_outputs;
use super::{Action, Context, Slot, Step, Storage, halves};
use crate::reference;

/// A loop is traced again when a carried shape turns out to change, so nested loops multiply the work.
const MAX_TRACED_NODES: usize = 1 << 24;

/// A result may be folded if it is this small, or at most `MAX_FOLD_GROWTH` times its operands.
const FREELY_FOLDED_BYTES: usize = 1 << 16;
const MAX_FOLD_GROWTH: usize = 4;

pub(super) struct Tracer<'a> {
    context: Context<'a>,
    pub steps: Vec<Step>,
    /// The size of each buffer, or `None` for a dynamic one.
    pub buffers: Vec<Option<usize>>,
    pub label_count: usize,
    /// The node and the region of it, for each region that is being traced.
    path: Vec<(usize, usize)>,
    traced: usize,
}

impl<'a> Tracer<'a> {
    pub fn new(context: Context<'a>) -> Self {
        Self { context, steps: Vec::new(), buffers: Vec::new(), label_count: 0, path: Vec::new(), traced: 0 }
    }

    /// Emits the steps of `graph`, and returns its outputs.
    pub fn graph(&mut self, graph: &Graph, inputs: &[Slot]) -> Result<Vec<Slot>> {
        require!(
            inputs.len() == graph.inputs.len(),
            "a graph takes {} inputs, not {}",
            graph.inputs.len(),
            inputs.len()
        );
        let constant = |ty: &Type, tensor: &Tensor| Slot {
            ty: super::with_shape(ty, tensor.shape()),
            storage: Storage::Constant(tensor.clone()),
        };
        let mut slots: Vec<Option<Slot>> = graph
            .values
            .iter()
            .map(|value| value.constant.as_ref().map(|tensor| constant(&value.ty, tensor)))
            .collect();
        bind(graph, &mut slots, &graph.inputs, inputs)?;
        let kept_halves = if self.context.observable { Default::default() } else { halves::weights(graph) };
        for (index, node) in graph.nodes.iter().enumerate() {
            self.traced += 1;
            require!(self.traced <= MAX_TRACED_NODES, "planning is over the limit of {MAX_TRACED_NODES} operators");
            if let [result] = node.outputs[..]
                && kept_halves.contains(&result)
            {
                slots[result.0] = slots[node.inputs[0].0].clone();
                continue;
            }
            self.bound_node(graph, &mut slots, index).map_err(|error| error.at(&node.location))?;
        }
        look_up(&slots, &graph.outputs)
    }

    /// Emits the steps of a region of the node at `index`.
    pub fn region(&mut self, node: &Node, index: usize, region: usize, inputs: &[Slot]) -> Result<Vec<Slot>> {
        let graph = node.regions.get(region).ok_or_else(|| invalid!("a region is missing"))?;
        self.path.push((index, region));
        let outputs = self.graph(graph, inputs);
        self.path.pop();
        outputs
    }

    fn bound_node(&mut self, graph: &Graph, slots: &mut [Option<Slot>], index: usize) -> Result<()> {
        let node = &graph.nodes[index];
        let inputs = look_up(slots, &node.inputs)?;
        let declared: Vec<Type> = node.outputs.iter().map(|&id| graph[id].ty.clone()).collect();
        let outputs = match &node.op {
            Op::If => self.branch(node, index, &inputs)?,
            Op::While => self.repeat(node, index, &inputs)?,
            Op::Composite(_) => self.region(node, index, 0, &inputs)?,
            Op::ReadVariable { name, ty } => {
                let output = self.allocate(ty.clone());
                self.emit(
                    Action::ReadVariable(self.variable(name)?),
                    &[],
                    std::slice::from_ref(&output),
                    &node.location,
                );
                vec![output]
            }
            Op::AssignVariable { name } => {
                require!(inputs.len() == 1, "an assignment takes one value");
                self.emit(Action::AssignVariable(self.variable(name)?), &inputs, &[], &node.location);
                Vec::new()
            }
            Op::Custom(custom) => {
                return Err(xconv_ir::unsupported!("xconv cannot run the custom operator {}", custom.name));
            }
            op => {
                let has_step = op.traits().is_pure || matches!(op, Op::Random(_));
                require!(has_step, "the planner has no step for {}", op.name());
                self.operator(node, inputs, declared)
            }
        };
        bind(graph, slots, &node.outputs, &outputs)?;
        if self.context.observable {
            let shown = [look_up(slots, &node.inputs)?, look_up(slots, &node.outputs)?].concat();
            let report = Action::Report { path: self.path.clone(), node: index, inputs: node.inputs.len() };
            self.emit(report, &shown, &[], &node.location);
        }
        Ok(())
    }

    /// What cannot be worked out here, errors included, is left to the run: it may lie in a branch that is not taken.
    fn operator(&mut self, node: &Node, mut inputs: Vec<Slot>, declared: Vec<Type>) -> Vec<Slot> {
        let widened = halves::declared_type(&node.op, &inputs);
        let mut operands: Vec<Operand<'_>> = inputs.iter().map(Slot::operand).collect();
        if let Some(ty) = &widened {
            halves::declare(&mut operands, ty);
        }
        let known = !inputs.iter().any(Slot::is_dynamic);
        let types = known.then(|| fixed_outputs(&node.op, &operands, &declared)).flatten();
        if let Some(outputs) = fold(&node.op, &operands, types.as_deref(), &declared) {
            return outputs;
        }
        if let (Some(ty), None) = (widened, &types) {
            halves::widen(&mut inputs, ty);
        }
        let (action, outputs) = match (&node.op, types, &inputs[..]) {
            (Op::Reshape | Op::Bitcast { .. }, Some(mut types), [source, ..]) if types.len() == 1 => {
                let ty = types.remove(0);
                // A caller's tensor is aligned only for its own element type.
                if ty.dtype.size() <= source.ty.dtype.size() {
                    return vec![Slot { ty, storage: source.storage.clone() }];
                }
                (Action::Copy, vec![self.allocate(ty)])
            }
            (op, Some(types), _) => {
                (Action::Compute(op.clone()), types.into_iter().map(|ty| self.allocate(ty)).collect())
            }
            (op, None, _) => {
                (Action::Compute(op.clone()), declared.into_iter().map(|ty| self.dynamic_buffer(ty)).collect())
            }
        };
        let is_empty = |slot: &Slot| !slot.is_dynamic() && slot.ty.byte_size() == Some(0);
        if !outputs.iter().all(is_empty) {
            self.emit(action, &inputs, &outputs, &node.location);
        }
        outputs
    }

    fn variable(&self, name: &str) -> Result<usize> {
        let position = self.context.variables.iter().position(|variable| variable.name == name);
        position.ok_or_else(|| invalid!("the model has no variable `{name}`"))
    }

    /// A buffer of the arena, or a dynamic one if the shape is open.
    pub fn allocate(&mut self, ty: Type) -> Slot {
        let Some(bytes) = ty.byte_size() else { return self.dynamic_buffer(ty) };
        self.buffers.push(Some(bytes));
        Slot { ty, storage: Storage::Arena(self.buffers.len() - 1) }
    }

    pub fn dynamic_buffer(&mut self, ty: Type) -> Slot {
        self.buffers.push(None);
        Slot { ty, storage: Storage::Dynamic(self.buffers.len() - 1) }
    }

    pub fn emit(&mut self, action: Action, inputs: &[Slot], outputs: &[Slot], location: &Location) {
        self.steps.push(Step {
            action,
            inputs: inputs.to_vec(),
            outputs: outputs.to_vec(),
            location: location.clone(),
        });
    }
}

/// The results as constants, if they do not depend on the run.
fn fold(op: &Op, operands: &[Operand<'_>], types: Option<&[Type]>, declared: &[Type]) -> Option<Vec<Slot>> {
    let tensors = if let (Op::Shape { to }, [operand], Some(_)) = (op, operands, types) {
        let sizes = operand.ty.fixed_shape()?.into_iter().map(|size| size as i64).collect();
        vec![Tensor::vector(sizes).cast(*to)]
    } else {
        let read: usize = operands.iter().map(|operand| Some(operand.constant?.bytes().len())).sum::<Option<_>>()?;
        let written: usize = types.unwrap_or_default().iter().filter_map(Type::byte_size).sum();
        if written > FREELY_FOLDED_BYTES.max(read * MAX_FOLD_GROWTH) {
            return None;
        }
        reference::evaluate(op, operands, declared).ok()?
    };
    let slot = |(tensor, declared): (Tensor, &Type)| Slot {
        ty: Type { quantization: declared.quantization.clone(), ..tensor.ty() },
        storage: Storage::Constant(tensor),
    };
    Some(tensors.into_iter().zip(declared).map(slot).collect())
}

/// Names `values` by `ids`. Each takes the quantization that its graph declares.
fn bind(graph: &Graph, slots: &mut [Option<Slot>], ids: &[ValueId], values: &[Slot]) -> Result<()> {
    require!(ids.len() == values.len(), "there are {} results for {} outputs", values.len(), ids.len());
    for (&id, value) in ids.iter().zip(values) {
        let declared = &graph[id].ty;
        require!(declared.dtype == value.ty.dtype, "a {} value is declared as {}", value.ty.dtype, declared.dtype);
        let ty = Type { quantization: declared.quantization.clone(), ..value.ty.clone() };
        slots[id.0] = Some(Slot { ty, storage: value.storage.clone() });
    }
    Ok(())
}

fn look_up(slots: &[Option<Slot>], ids: &[ValueId]) -> Result<Vec<Slot>> {
    let slot = |id: &ValueId| slots.get(id.0).cloned().flatten();
    ids.iter().map(|id| slot(id).ok_or_else(|| invalid!("value {} is used before it is computed", id.0))).collect()
}
