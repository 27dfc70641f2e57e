//! Spares the copies of state: a variable is read where it lies, and a slice is written into the buffer that holds
//! the rest. So a decoder's step writes one row of its cache, and copies none.
//!
//! Nothing here looks past a jump or a label, so the steps that it compares run once each, and in order.

use xconv_ir::Op;

use super::select::PlannedKernel;
use super::{Action, Slot, Step, Storage};
use crate::kernel::Call;
use crate::reference;

/// Each candidate costs a pass over the steps. Those of a huge plan that lie past this much work keep their copies.
const MAX_VISITS: usize = 1 << 25;

/// Memory that steps write.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Arena(usize),
    Variable(usize),
}

impl Place {
    fn of(slot: &Slot) -> Option<Self> {
        match slot.storage {
            Storage::Arena(buffer) => Some(Self::Arena(buffer)),
            Storage::Variable(variable) => Some(Self::Variable(variable)),
            Storage::Constant(_) | Storage::Input(_) | Storage::Dynamic(_) => None,
        }
    }

    fn is_among(self, slots: &[Slot]) -> bool {
        slots.iter().any(|slot| Self::of(slot) == Some(self))
    }

    fn is_read_by(self, step: &Step) -> bool {
        match step.action {
            Action::ReadVariable(variable) => self == Self::Variable(variable),
            _ => self.is_among(&step.inputs),
        }
    }

    fn is_written_by(self, step: &Step) -> bool {
        match step.action {
            Action::AssignVariable(variable) => self == Self::Variable(variable),
            // It only lends the variable.
            Action::ReadVariable(_) if matches!(self, Self::Variable(_)) => false,
            _ => self.is_among(&step.outputs),
        }
    }
}

fn is_control(step: &Step) -> bool {
    matches!(step.action, Action::Label(_) | Action::Jump(_) | Action::JumpUnless(_))
}

struct Steps<'a> {
    steps: &'a mut [Step],
    outputs: &'a mut [Slot],
}

pub(super) fn share_buffers(steps: &mut Vec<Step>, outputs: &mut [Slot]) {
    let candidates = |wanted: fn(&Step) -> bool| -> Vec<usize> {
        (0..steps.len()).filter(|&index| wanted(&steps[index])).take(MAX_VISITS / steps.len().max(1)).collect()
    };
    let reads = candidates(|step| matches!(step.action, Action::ReadVariable(_)));
    let updates = candidates(|step| step.planned() == Some(&Op::DynamicUpdateSlice));
    let mut all = Steps { steps, outputs };
    reads.into_iter().for_each(|index| all.lend_variable(index));
    updates.into_iter().for_each(|index| all.update_in_place(index));
    let is_idle = |step: &Step| {
        matches!(step.action, Action::Copy) && Place::of(&step.inputs[0]).is_some_and(|own| own.is_among(&step.outputs))
    };
    steps.retain(|step| !is_idle(step));
}

impl Steps<'_> {
    /// The first step after `index` that is `wanted`.
    fn next(&self, index: usize, wanted: impl Fn(&Step) -> bool) -> Option<usize> {
        (index + 1..self.steps.len()).find(|&later| wanted(&self.steps[later]))
    }

    /// Whether a step from `index` on reads `place`, or the caller does.
    fn is_needed_from(&self, index: usize, place: Place) -> bool {
        place.is_among(self.outputs) || self.steps[index..].iter().any(|step| place.is_read_by(step))
    }

    /// Whether `home` keeps what it holds after the step `index` for as long as `value` is needed.
    fn can_stand_for(&self, home: Place, value: Place, index: usize) -> bool {
        let end = self.next(index, |step| is_control(step) || home.is_written_by(step));
        end.is_none_or(|end| !self.is_needed_from(end, value))
    }

    fn rename(&mut self, old: Place, new: &Storage) {
        let slots = self.steps.iter_mut().flat_map(|step| step.inputs.iter_mut().chain(&mut step.outputs));
        for slot in slots.chain(&mut *self.outputs).filter(|slot| Place::of(slot) == Some(old)) {
            slot.storage = new.clone();
        }
    }

    fn lend_variable(&mut self, index: usize) {
        let step = &self.steps[index];
        if let Action::ReadVariable(variable) = step.action
            && let Some(copy) = Place::of(&step.outputs[0])
            && self.can_stand_for(Place::Variable(variable), copy, index)
        {
            self.rename(copy, &Storage::Variable(variable));
        }
    }

    fn update_in_place(&mut self, index: usize) {
        let step = &self.steps[index];
        let (Some(home), Some(result)) = (Place::of(&step.inputs[0]), Place::of(&step.outputs[0])) else { return };
        let is_free = self.is_spent(home, index) || self.is_written_back(home, result, index);
        if home.is_among(&step.inputs[1..]) || !is_free {
            return;
        }
        let prepare = |call: Call<'_>| reference::prepare_update(call).map(|kernel| PlannedKernel::new(kernel, call));
        let Ok(kernel) = step.with_call(&Op::DynamicUpdateSlice, prepare) else { return };
        let step = &mut self.steps[index];
        step.action = Action::Kernel(kernel);
        let storage = step.inputs.remove(0).storage;
        self.rename(result, &storage);
    }

    /// Whether `home` is a buffer that is written anew before each run of the step `index`, and is of no use after it.
    fn is_spent(&self, home: Place, index: usize) -> bool {
        let mut before = self.steps[..index].iter().rev().take_while(|step| !is_control(step));
        // An earlier update in place makes nothing anew.
        let is_fresh = before.any(|step| home.is_written_by(step) && !is_update(step));
        let is_unused =
            !self.is_needed_from(index + 1, home) && self.next(index, |step| home.is_written_by(step)).is_none();
        matches!(home, Place::Arena(_)) && is_fresh && is_unused
    }

    /// Whether the next thing to happen to `home` after the step `index` is that `result` is copied there.
    fn is_written_back(&self, home: Place, result: Place, index: usize) -> bool {
        let next = self.next(index, |step| is_control(step) || home.is_read_by(step) || home.is_written_by(step));
        next.is_some_and(|next| {
            let step = &self.steps[next];
            let is_copy = matches!(step.action, Action::Copy | Action::AssignVariable(_));
            is_copy && result.is_among(&step.inputs) && self.can_stand_for(home, result, next)
        })
    }
}

fn is_update(step: &Step) -> bool {
    matches!(&step.action, Action::Kernel(planned) if planned.operator == Op::DynamicUpdateSlice.name())
}

#[cfg(test)]
mod tests {
    use xconv_ir::op::{Activation, Binary, Comparison};
    use xconv_ir::{DType, Graph, Location, Model, Signature, Tensor, Type, ValueId, Variable};

    use super::*;
    use crate::{Options, Program};

    fn state() -> Type {
        Type::fixed(DType::F32, &[6])
    }

    fn node(graph: &mut Graph, op: Op, inputs: &[ValueId], ty: Type) -> ValueId {
        graph.add_node(op, inputs, vec![ty], Location::default())[0]
    }

    /// Random reads, writes, updates, sums and loops, on the values at hand. Returns the last value and two others.
    fn grow(graph: &mut Graph, mut values: Vec<ValueId>, random: &mut fastrand::Rng, may_loop: bool) -> [ValueId; 3] {
        let pick = |random: &mut fastrand::Rng, values: &[ValueId]| match random.u8(..3) {
            0 => values[random.usize(..values.len())],
            _ => values[values.len() - 1],
        };
        for _ in 0..random.usize(1..10) {
            let name = ["a", "b"][random.usize(..3) / 2].to_owned();
            let [x, y] = [(); 2].map(|()| pick(random, &values));
            let value = match random.u8(..9) {
                0 | 1 => node(graph, Op::ReadVariable { name, ty: state() }, &[], state()),
                2 | 3 => {
                    graph.add_node(Op::AssignVariable { name }, &[x], Vec::new(), Location::default());
                    continue;
                }
                4 => node(graph, Op::Binary(Binary::Add, Activation::None), &[x, y], state()),
                5 if may_loop => repeat(graph, [x, y], random),
                _ => {
                    let slice = graph.add_constant(Tensor::vector(vec![random.f32(), random.f32()]));
                    let corner = graph.add_constant(Tensor::vector(vec![random.i32(0..5)]));
                    let slice = if random.u8(..8) == 0 { y } else { slice };
                    node(graph, Op::DynamicUpdateSlice, &[x, slice, corner], state())
                }
            };
            values.push(value);
        }
        [values[values.len() - 1], pick(random, &values), pick(random, &values)]
    }

    /// Three rounds of a random body that carries two values.
    fn repeat(graph: &mut Graph, [x, y]: [ValueId; 2], random: &mut fastrand::Rng) -> ValueId {
        let count = Type::fixed(DType::I32, &[1]);
        let types = vec![count.clone(), state(), state()];
        let [mut condition, mut body] = [(); 2].map(|()| Graph::default());
        let inputs = |region: &mut Graph| types.iter().map(|ty| region.add_input(ty.clone())).collect::<Vec<_>>();

        let operands = [inputs(&mut condition)[0], condition.add_constant(Tensor::vector(vec![3]))];
        let is_less = node(&mut condition, Op::Compare(Comparison::Less), &operands, Type::fixed(DType::Bool, &[1]));
        condition.outputs = vec![is_less];
        let carried = inputs(&mut body);
        let one = body.add_constant(Tensor::vector(vec![1]));
        let next = node(&mut body, Op::Binary(Binary::Add, Activation::None), &[carried[0], one], count);
        let [first, second, _] = grow(&mut body, vec![carried[2], carried[1]], random, false);
        body.outputs = vec![next, first, if random.bool() { second } else { carried[2] }];

        let zero = graph.add_constant(Tensor::vector(vec![0]));
        let results = graph.add_node(Op::While, &[zero, x, y], types, Location::default());
        graph.nodes.last_mut().unwrap().regions = vec![condition, body];
        results[random.usize(1..3)]
    }

    fn model(graph: Graph) -> Model {
        let names = |count: usize| (0..count).map(|index| index.to_string()).collect();
        let signature =
            Signature { key: "main".into(), input_names: names(1), output_names: names(graph.outputs.len()), graph };
        let variable = |name: &str| Variable { name: name.into(), initial: Tensor::vector(vec![0.5f32; 6]) };
        Model { signatures: vec![signature], variables: vec![variable("a"), variable("b")] }
    }

    /// An observable program shares nothing.
    #[test]
    fn sharing_changes_no_result() {
        for seed in 0..3000 {
            let mut graph = Graph::default();
            let x = graph.add_input(state());
            let results = grow(&mut graph, vec![x], &mut fastrand::Rng::with_seed(seed), true);
            graph.outputs = results[..1 + seed as usize % 3].to_vec();
            let programs = [Program::new, Program::observable].map(|new| new(model(graph.clone()), Options::default()));
            let [mut shared, mut copied] = programs.map(|program| program.unwrap().session().unwrap());
            for run in 0..3 {
                let input = [Tensor::vector((0..6).map(|index| (index + 10 * run) as f32).collect())];
                assert_eq!(shared.run(0, &input).unwrap(), copied.run(0, &input).unwrap(), "seed {seed}\n{graph}");
            }
        }
    }

    #[test]
    fn a_cache_is_updated_where_it_lies() {
        let mut graph = Graph::default();
        let row = graph.add_input(Type::fixed(DType::F32, &[2]));
        let corner = graph.add_constant(Tensor::vector(vec![3]));
        let old = node(&mut graph, Op::ReadVariable { name: "a".into(), ty: state() }, &[], state());
        let new = node(&mut graph, Op::DynamicUpdateSlice, &[old, row, corner], state());
        graph.add_node(Op::AssignVariable { name: "a".into() }, &[new], Vec::new(), Location::default());
        graph.outputs = vec![new];
        let program = Program::new(model(graph), Options::default()).unwrap();
        assert_eq!(program.arena_bytes(0, &[vec![2]]).unwrap(), 0);
        let results = program.session().unwrap().run(0, &[Tensor::vector(vec![1f32, 2.0])]).unwrap();
        assert_eq!(results, [Tensor::vector(vec![0.5f32, 0.5, 0.5, 1.0, 2.0, 0.5])]);
    }
}
