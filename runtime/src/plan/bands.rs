//! Joins consecutive convolutions whose images outgrow the cache, such as those that expand, filter and project.

use xconv_ir::shape::Operand;
use xconv_ir::{Op, Type};

use super::select::PlannedKernel;
use super::{Action, Slot, Step, readers, replace_runs};
use crate::kernel::Call;
use crate::simd::{Bands, Fusion, Stage, Target, band_lines};

/// The most layers in a chain, which keeps planning linear.
const MAX_STAGES: usize = 8;

/// A convolution's step, taken apart.
struct Layer<'a> {
    op: &'a Op,
    operands: Vec<Operand<'a>>,
    result: [Type; 1],
    fusion: Fusion,
    residual: Option<&'a Slot>,
    operator: &'a str,
}

impl<'a> Layer<'a> {
    fn of(step: &'a Step) -> Option<Self> {
        let (op, result, fusion, operator) = match &step.action {
            Action::Kernel(planned) => {
                let fused = planned.fused.as_ref()?;
                (&fused.op, &fused.result, fused.fusion.clone(), &planned.operator[..])
            }
            _ => step.planned().map(|op| (op, &step.outputs[0].ty, Fusion::default(), op.name()))?,
        };
        let (own, residual) = step.inputs.split_at(step.inputs.len() - usize::from(fusion.residual.is_some()));
        let layer = || {
            let operands = own.iter().map(Slot::operand).collect();
            Self { op, operands, result: [result.clone()], fusion, residual: residual.first(), operator }
        };
        matches!(op, Op::Conv2D(_) | Op::DepthwiseConv2D(_)).then(layer)
    }

    fn call(&self) -> Call<'_> {
        Call { op: self.op, inputs: &self.operands, outputs: &self.result }
    }
}

pub(super) fn join(steps: &mut Vec<Step>, outputs: &[Slot], target: Target<'_>) {
    let counts = readers(steps, outputs);
    let feeds = |step: &Step, layer: &Layer<'_>, next: &Step| {
        let buffer = step.outputs[0].buffer().filter(|buffer| counts.get(buffer) == Some(&1));
        buffer.is_some() && next.inputs[0].buffer() == buffer && next.inputs[0].ty.shape == layer.result[0].shape
    };
    replace_runs(steps, &|steps| {
        let layers: Vec<Layer<'_>> = steps.iter().take(MAX_STAGES).map_while(Layer::of).collect();
        let mut stages: Vec<Stage<'_>> = Vec::new();
        for (index, layer) in layers.iter().enumerate() {
            let is_linked = |before: usize| {
                stages[before].outgrows_cache() && feeds(&steps[before], &layers[before], &steps[index])
            };
            match Stage::new(layer.call(), &layer.fusion) {
                Some(stage) if index.checked_sub(1).is_none_or(is_linked) => stages.push(stage),
                _ => break,
            }
        }
        let count = (2..=stages.len()).rfind(|&count| band_lines(&stages[..count]) > 0)?;
        Some((chain(&steps[..count], &layers[..count], &stages[..count], target)?, count))
    });
}

fn chain(steps: &[Step], layers: &[Layer<'_>], stages: &[Stage<'_>], target: Target<'_>) -> Option<Step> {
    let mut inputs = vec![steps[0].inputs[0].clone()];
    let mut residuals = Vec::new();
    for (step, layer) in steps.iter().zip(layers) {
        inputs.extend_from_slice(&step.inputs[1..]);
        residuals.push(layer.residual.map(|_| inputs.len() - 1));
    }
    let kernel = Box::new(Bands::new(stages, residuals, target)?);
    let operator = layers.iter().map(|layer| layer.operator).collect::<Vec<_>>().join("+");
    let multiply_adds = layers.iter().filter_map(|layer| super::select::multiply_adds(layer.call())).sum();
    let action = Action::Kernel(PlannedKernel { multiply_adds, ..PlannedKernel::named(kernel, operator) });
    Some(Step { action, inputs, outputs: steps.last()?.outputs.clone(), location: steps[0].location.clone() })
}
