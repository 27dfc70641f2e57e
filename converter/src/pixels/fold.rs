//! Makes a model compute `(pixel - mean) / std` itself, so that its input can be raw bytes.

use xconv_ir::op::{Activation, Binary};
use xconv_ir::{DType, Location, Model, Node, Op, Signature, Tensor};

use super::{Normalization, picture_input};
use crate::{Error, Result};

/// Refuses a mean and a std that fit no input.
pub(crate) fn check(model: &Model, normalization: &Normalization) -> Result<()> {
    let layouts: Vec<_> = model.signatures.iter().filter_map(picture_input).collect();
    if layouts.is_empty() {
        let cause = "--input-mean and --input-std need one input that takes pictures, such as [1,224,224,3]";
        return Err(Error::Options(cause.into()));
    }
    layouts.iter().try_for_each(|(_, layout)| normalization.check(layout)).map_err(Error::Options)
}

pub(crate) fn fold(model: &mut Model, normalization: &Normalization) -> Result<()> {
    model.signatures.iter_mut().try_for_each(|signature| fold_into(signature, normalization))
}

fn fold_into(signature: &mut Signature, Normalization { mean, std }: &Normalization) -> Result<()> {
    let Some((position, layout)) = picture_input(signature) else { return Ok(()) };
    let name = &signature.input_names[position];
    let graph = &mut signature.graph;
    let mut result = graph.inputs[position];
    let ty = graph[result].ty.clone();
    if ty.dtype != DType::F32 {
        return Err(Error::Options(format!("a mean and a std fold into a float32 input, and `{name}` is {ty}")));
    }
    let later_axes = layout.channel_axis.map_or(0, |axis| ty.rank() - 1 - axis);
    let shifts: Vec<f32> = mean.iter().map(|mean| -mean).collect();
    let factors: Vec<f32> = std.iter().map(|std| std.recip()).collect();
    // From the last step to the first, each in front of the graph.
    for (kind, numbers, neutral, label) in [(Binary::Mul, factors, 1.0, "std"), (Binary::Add, shifts, 0.0, "mean")] {
        if numbers.iter().all(|&number| number == neutral) {
            continue;
        }
        let mut shape = vec![1; 1 + later_axes];
        shape[0] = numbers.len();
        let constant = graph.add_constant(Tensor::new(&shape, numbers));
        let operand = graph.add_value(ty.clone());
        let node = Node {
            op: Op::Binary(kind, Activation::None),
            inputs: vec![operand, constant],
            outputs: vec![result],
            regions: Vec::new(),
            location: Location::new(&format!("{name}/{label}")),
        };
        graph.nodes.insert(0, node);
        result = operand;
    }
    graph.inputs[position] = result;
    Ok(())
}
