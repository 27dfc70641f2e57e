//! Gives a layer the padding before it and the map and the sum after it, which saves their trips through memory.

use std::collections::HashMap;

use xconv_ir::Op;
use xconv_ir::op::{Binary, Padding};

use super::select::Prepared;
use super::{Action, Slot, Step, readers};
use crate::Options;
use crate::simd::{self, Border, Fusion, Residual};

/// The pairs of steps that a cell alone joins, with no barrier between them.
struct Links {
    /// By cell: the step that writes it, and the one that reads it.
    pairs: HashMap<usize, [usize; 2]>,
}

impl Links {
    fn new(steps: &[Step], outputs: &[Slot]) -> Self {
        let (counts, mut written, mut pairs) = (readers(steps, outputs), HashMap::new(), HashMap::new());
        for (index, step) in steps.iter().enumerate() {
            if step.is_barrier() {
                written.clear();
                continue;
            }
            // A bitcast reads the same cell as another type.
            let typed = |slot: &Slot| Some((slot.cell()?, slot.ty.dtype));
            for key @ (cell, _) in step.inputs.iter().filter_map(typed).filter(|(cell, _)| counts[cell] == 1) {
                pairs.extend(written.get(&key).map(|&writer| (cell, [writer, index])));
            }
            written.extend(step.outputs.iter().filter_map(typed).map(|key| (key, index)));
        }
        Self { pairs }
    }

    fn of(&self, slot: &Slot) -> Option<[usize; 2]> {
        self.pairs.get(&slot.cell()?).copied()
    }
}

pub(super) fn layers(steps: &mut Vec<Step>, outputs: &[Slot], options: &Options) {
    let links = Links::new(steps, outputs);
    let mut absorbed = vec![false; steps.len()];
    // From the end, so that a sum of two layers goes to the later one, when the other's result is there to be read.
    for index in (0..steps.len()).rev() {
        if let Some((fused, mut members)) = fuse(steps, index, &links, options) {
            let last = members.pop().unwrap_or(index);
            members.into_iter().for_each(|member| absorbed[member] = true);
            steps[last] = fused;
        }
    }
    let mut absorbed = absorbed.into_iter();
    steps.retain(|_| absorbed.next() == Some(false));
}

/// One step for the layer at `index` and its neighbours, and all their indices in order.
fn fuse(steps: &[Step], index: usize, links: &Links, options: &Options) -> Option<(Step, Vec<usize>)> {
    let layer = &steps[index];
    let op = layer.planned()?;
    let (padding, has_tail) = match op {
        Op::Conv2D(layer) | Op::DepthwiseConv2D(layer) => (Some(layer.padding), true),
        Op::FullyConnected { .. } => (None, true),
        Op::Pool2D(pooling) => (Some(pooling.padding), false),
        _ => return None,
    };
    let (mut fusion, mut members, mut inputs) = (Fusion::default(), vec![index], layer.inputs.clone());
    let mut names = vec![op.name()];
    if padding == Some(Padding::Valid)
        && let Some([before, _]) = links.of(&inputs[0])
        && let Some(border) = border(&steps[before], &inputs[0])
    {
        (fusion.border, inputs[0]) = (border, steps[before].inputs[0].clone());
        members.insert(0, before);
        names.insert(0, Op::Pad.name());
    }
    let alone = Step { action: Action::Copy, inputs, outputs: layer.outputs.clone(), location: layer.location.clone() };
    let (mut inputs, mut result) = (alone.inputs.clone(), &layer.outputs[0]);
    let next = |result: &Slot| links.of(result).filter(|_| has_tail).map(|[_, after]| (after, &steps[after]));
    if let Some((after, Step { action: Action::Map(map, operators), outputs, .. })) = next(result) {
        (fusion.map, result) = (Some(map.clone()), &outputs[0]);
        members.push(after);
        names.push(operators);
    }
    if let Some((after, sum)) = next(result)
        && let Some(add @ &Op::Binary(Binary::Add, activation)) = sum.planned()
        && sum.inputs.iter().all(|operand| operand.ty.element_count() == sum.outputs[0].ty.element_count())
    {
        let own = usize::from(sum.inputs[1].cell() == result.cell());
        let types = [&sum.inputs[own], &sum.inputs[1 - own], &sum.outputs[0]].map(|slot| slot.ty.clone());
        (fusion.residual, result) = (Some(Residual { activation, types }), &sum.outputs[0]);
        inputs.push(sum.inputs[1 - own].clone());
        members.push(after);
        names.push(add.name());
    }
    if members.len() == 1 {
        return None;
    }
    let prepared = alone.with_call(op, |call| Some(Prepared::new(simd::prepare(call, &fusion, options)?, call)))?;
    let action = Action::Kernel(Prepared { operator: names.join("+"), ..prepared });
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
