//! Gives each output of a graph a tensor of its own. A signature names its outputs by their tensors, and TFLite's
//! `WHILE` and `IF` overwrite one result while they still read another that shares it.

use std::collections::HashSet;

use xconv_ir::{DType, Graph, Location, Model, Op, Tensor, Type, ValueId};

/// What a graph is to the model.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Signature,
    LoopBody,
    OtherRegion,
}

/// It runs last, since the builder would undo it. The graphs may be quantized.
pub(crate) fn separate_outputs(model: &mut Model) {
    model.signatures.iter_mut().for_each(|signature| separate(&mut signature.graph, Place::Signature));
}

fn separate(graph: &mut Graph, place: Place) {
    for node in &mut graph.nodes {
        for (index, region) in node.regions.iter_mut().enumerate() {
            let is_loop_body = node.op == Op::While && index == 1;
            separate(region, if is_loop_body { Place::LoopBody } else { Place::OtherRegion });
        }
    }
    let mut taken: HashSet<ValueId> = graph.inputs.iter().copied().collect();
    for position in 0..graph.outputs.len() {
        let output = graph.outputs[position];
        let is_handed_on = place == Place::LoopBody && graph.inputs.get(position) == Some(&output);
        if !is_handed_on && !taken.insert(output) {
            graph.outputs[position] = copy(graph, output, place);
        }
    }
}

fn copy(graph: &mut Graph, x: ValueId, place: Place) -> ValueId {
    if graph[x].constant.is_some() {
        graph.values.push(graph[x].clone());
        return ValueId(graph.values.len() - 1);
    }
    let (ty, location) = (graph[x].ty.clone(), Location::new("copy"));
    let sizes: Vec<i32> = ty.shape.iter().map(|dim| dim.fixed().map_or(-1, |size| size as i32)).collect();
    let has_constant_shape = sizes.iter().filter(|&&size| size <= 0).count() < 2 || !sizes.contains(&-1);
    // An input of unknown rank is declared as an open vector, and may be resized to any shape.
    let may_have_any_rank = sizes == [-1] && place == Place::Signature;
    let shape = if has_constant_shape && !may_have_any_rank {
        graph.add_constant(Tensor::vector(sizes))
    } else {
        let vector = Type::fixed(DType::I32, &[ty.rank()]);
        graph.add_node(Op::Shape { to: DType::I32 }, &[x], vec![vector], location.clone())[0]
    };
    graph.add_node(Op::Reshape, &[x, shape], vec![ty], location)[0]
}
