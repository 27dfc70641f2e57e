//! Gives a layer the padding before it and the map and the sum after it, which saves their trips through memory.

use std::collections::HashMap;

use xconv_ir::Op;
use xconv_ir::op::{Binary, Blockwise, Padding};

use super::select::{Fused, PlannedKernel};
use super::{Action, Slot, Step, readers};
use crate::simd::{self, Border, Fusion, Residual, Target};

/// The pairs of steps that a buffer alone joins, with no barrier between them.
struct Links {
    /// By buffer: the step that writes it, and the one that reads it.
    pairs: HashMap<usize, [usize; 2]>,
}

impl Links {
    fn new(steps: &[Step], outputs: &[Slot]) -> Self {
        let counts = readers(steps, outputs);
        let mut written = HashMap::new();
        let mut pairs = HashMap::new();
        for (index, step) in steps.iter().enumerate() {
            if step.is_barrier() {
                written.clear();
                continue;
            }
            // A bitcast reads the same buffer as another type.
            let typed = |slot: &Slot| Some((slot.buffer()?, slot.ty.dtype));
            for key @ (buffer, _) in step.inputs.iter().filter_map(typed).filter(|(buffer, _)| counts[buffer] == 1) {
                pairs.extend(written.get(&key).map(|&writer| (buffer, [writer, index])));
            }
            written.extend(step.outputs.iter().filter_map(typed).map(|key| (key, index)));
        }
        Self { pairs }
    }

    fn of(&self, slot: &Slot) -> Option<[usize; 2]> {
        self.pairs.get(&slot.buffer()?).copied()
    }
}

pub(super) fn layers(steps: &mut Vec<Step>, outputs: &[Slot], target: Target<'_>) {
    let links = Links::new(steps, outputs);
    let mut absorbed = vec![false; steps.len()];
    // From the end, so that a sum of two layers goes to the later one, when the other's result is there to be read.
    for index in (0..steps.len()).rev() {
        if let Some((fused, mut members)) = fuse(steps, index, &links, target) {
            let last = members.pop().unwrap_or(index);
            members.into_iter().for_each(|member| absorbed[member] = true);
            steps[last] = fused;
        }
    }
    let mut absorbed = absorbed.into_iter();
    steps.retain(|_| absorbed.next() == Some(false));
}

/// One step for the layer at `index` and its neighbours, and all their indices in order.
fn fuse(steps: &[Step], index: usize, links: &Links, target: Target<'_>) -> Option<(Step, Vec<usize>)> {
    let layer = &steps[index];
    let op = layer.planned()?;
    let (padding, has_epilogue) = match op {
        Op::Conv2D(layer) | Op::DepthwiseConv2D(layer) => (Some(layer.padding), true),
        Op::FullyConnected { .. } | Op::Blockwise(Blockwise::Dense { .. }) => (None, true),
        Op::Pool2D(pooling) => (Some(pooling.padding), false),
        _ => return None,
    };
    let mut fusion = Fusion::default();
    let mut members = vec![index];
    let mut inputs = layer.inputs.clone();
    let mut names = vec![op.name()];
    if padding == Some(Padding::Valid)
        && let Some([before, _]) = links.of(&inputs[0])
        && let Some(border) = border(&steps[before], &inputs[0])
    {
        fusion.border = border;
        inputs[0] = steps[before].inputs[0].clone();
        members.insert(0, before);
        names.insert(0, Op::Pad.name());
    }
    // The kernel is prepared for the layer's own operands and result, and is told of the rest by `fusion`.
    let alone = Step { action: Action::Copy, inputs, outputs: layer.outputs.clone(), location: layer.location.clone() };
    let mut inputs = alone.inputs.clone();
    let mut result = &layer.outputs[0];
    let next = |result: &Slot| links.of(result).filter(|_| has_epilogue).map(|[_, after]| (after, &steps[after]));
    if let Some((after, Step { action: Action::Map(map, operators), outputs, .. })) = next(result) {
        fusion.map = Some(map.clone());
        result = &outputs[0];
        members.push(after);
        names.push(operators);
    }
    if let Some((after, sum)) = next(result)
        && let Some(add @ &Op::Binary(Binary::Add, activation)) = sum.planned()
        && sum.inputs.iter().all(|operand| operand.ty.element_count() == sum.outputs[0].ty.element_count())
    {
        let own = usize::from(sum.inputs[1].buffer() == result.buffer());
        let types = [&sum.inputs[own], &sum.inputs[1 - own], &sum.outputs[0]].map(|slot| slot.ty.clone());
        fusion.residual = Some(Residual { activation, types });
        result = &sum.outputs[0];
        inputs.push(sum.inputs[1 - own].clone());
        members.push(after);
        names.push(add.name());
    }
    if members.len() == 1 {
        return None;
    }
    let prepared = alone.with_call(op, |call| Some(PlannedKernel::new(simd::prepare(call, &fusion, target)?, call)))?;
    let fused = Some(Box::new(Fused { op: op.clone(), result: layer.outputs[0].ty.clone(), fusion }));
    let action = Action::Kernel(PlannedKernel { operator: names.join("+"), fused, ..prepared });
    Some((Step { action, inputs, outputs: vec![result.clone()], ..alone }, members))
}

/// The zeros that a step puts around an image, if that is all it does, and `read` is its result as it stands.
fn border(step: &Step, read: &Slot) -> Option<Border> {
    let (Some(Op::Pad), [x, amounts]) = (step.planned(), &step.inputs[..]) else { return None };
    let unchanged = step.outputs[0].ty == read.ty && x.ty.quantization == read.ty.quantization;
    match amounts.constant()?.to_i64s()[..] {
        [0, 0, top, bottom, left, right, 0, 0] if unchanged => {
            Some([[top, bottom], [left, right]].map(|sides| sides.map(|side| side as usize)))
        }
        _ => None,
    }
}
