//! Joins consecutive float steps that work on each row alone, such as those of a norm, a gate or a masked softmax.

use std::collections::HashMap;

use xconv_ir::op::{Activation, Binary, Reduction, Unary};
use xconv_ir::{DType, Op};

use super::select::PlannedKernel;
use super::{Action, Slot, Step, readers, replace_runs};
use crate::simd::rows::{self, MAX_STEPS, Operation, Place, RowStep, Source, WIDTHS};
use crate::simd::{Map, Target};

pub(super) fn join(steps: &mut Vec<Step>, outputs: &[Slot], target: Target<'_>) {
    let counts = readers(steps, outputs);
    replace_runs(steps, &|steps| {
        let mut group = Group::starting_at(&steps[0])?;
        let taken = steps.iter().take(MAX_STEPS).take_while(|step| group.take(step).is_some()).count();
        let count = (2..=taken).rfind(|&count| has_one_result(&steps[..count], &counts))?;
        let mut group = Group::starting_at(&steps[0])?;
        steps[..count].iter().try_for_each(|step| group.take(step))?;
        let kernel = rows::kernel(group.steps, group.width, target);
        let action = Action::Kernel(PlannedKernel::named(kernel, group.operators.join("+")));
        let last = &steps[count - 1];
        Some((
            Step { action, inputs: group.inputs, outputs: last.outputs.clone(), location: last.location.clone() },
            count,
        ))
    });
}

/// Whether only the last step's result is read by anything else.
fn has_one_result(steps: &[Step], counts: &HashMap<usize, usize>) -> bool {
    let inside = readers(steps, &[]);
    let mut results = steps[..steps.len() - 1].iter().filter_map(|step| step.outputs[0].buffer());
    results.all(|buffer| inside.get(&buffer) == counts.get(&buffer))
}

/// What a step does to a row, to which operands, and under which name.
fn operation(step: &Step) -> Option<(Operation, [&Slot; 2], &str)> {
    if !step.inputs.iter().chain(&step.outputs).all(|slot| slot.ty.dtype == DType::F32) {
        return None;
    }
    let operands = [step.inputs.first()?, step.inputs.last()?];
    if let Action::Map(Map::Function(function), operators) = &step.action {
        return Some((Operation::Function(*function), operands, operators));
    }
    let op = step.planned()?;
    let operation = match *op {
        Op::Binary(kind, Activation::None) => Operation::binary(kind)?,
        Op::Unary(Unary::Square) => Operation::binary(Binary::Mul)?,
        Op::Softmax { beta } if beta > 0.0 => Operation::Softmax(beta),
        Op::Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean | Reduction::Max), ref axes, keep_dims: true }
            if axes.len() == 1 && axes[0] + 1 == operands[0].ty.rank() =>
        {
            Operation::Reduce(kind)
        }
        _ => return None,
    };
    Some((operation, operands, op.name()))
}

/// Steps whose results all have `rows` rows, of `width` values or of one.
struct Group<'a> {
    rows: usize,
    width: usize,
    steps: Vec<RowStep>,
    /// The buffer of each step's result.
    buffers: Vec<usize>,
    inputs: Vec<Slot>,
    operators: Vec<&'a str>,
}

/// The sizes before a value's last, and that last.
fn split_shape(slot: &Slot) -> Option<(Vec<usize>, usize)> {
    let mut shape = slot.ty.fixed_shape()?;
    let width = shape.pop().unwrap_or(1);
    Some((shape, width))
}

impl<'a> Group<'a> {
    fn starting_at(step: &Step) -> Option<Self> {
        let (operation, [x, _], _) = operation(step)?;
        let (leading, width) =
            split_shape(if matches!(operation, Operation::Reduce(_)) { x } else { &step.outputs[0] })?;
        let rows = leading.iter().product();
        let group =
            Self { rows, width, steps: Vec::new(), buffers: Vec::new(), inputs: Vec::new(), operators: Vec::new() };
        WIDTHS.contains(&width).then_some(group)
    }

    fn take(&mut self, step: &'a Step) -> Option<()> {
        let (operation, operands, name) = operation(step)?;
        let (leading, width) = split_shape(&step.outputs[0])?;
        if leading.iter().product::<usize>() != self.rows || ![1, self.width].contains(&width) {
            return None;
        }
        let sources = [self.source(operands[0], &leading)?, self.source(operands[1], &leading)?];
        self.steps.push(RowStep { operation, sources, width });
        self.buffers.push(step.outputs[0].buffer()?);
        self.operators.push(name);
        Some(())
    }

    /// `result` has the leading sizes of the step's result, to which the operand is broadcast.
    fn source(&mut self, operand: &Slot, result: &[usize]) -> Option<Source> {
        let (leading, width) = split_shape(operand)?;
        let repeated = &leading[leading.iter().take_while(|&&size| size == 1).count()..];
        if !result.ends_with(repeated) || ![1, self.width].contains(&width) {
            return None;
        }
        let rows = repeated.iter().product();
        let place = match self.buffers.iter().position(|&buffer| Some(buffer) == operand.buffer()) {
            // A reshape may have cut it into other rows.
            Some(step) => (self.steps[step].width == width).then_some(Place::Step(step))?,
            None => {
                self.inputs.push(operand.clone());
                Place::Input(self.inputs.len() - 1)
            }
        };
        Some(Source { place, rows, width })
    }
}
