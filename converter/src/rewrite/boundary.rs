//! Puts the channels of chosen inputs and outputs last, which cancels the transposes that a network has there.

use xconv_ir::{Graph, Location, Model, Node, Op, Type, ValueId, require};

use crate::lower::builder::inverse_permutation;
use crate::{Error, Result};

pub(crate) fn put_channels_last(model: &mut Model, names: &[String]) -> Result<()> {
    let known = model.signatures.iter().flat_map(|own| own.input_names.iter().chain(&own.output_names));
    let known: Vec<&str> = known.map(String::as_str).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        let known = known.join(", ");
        return Err(Error::Options(format!(
            "--channels-last names {unknown}, but the inputs and outputs are: {known}"
        )));
    }
    for signature in &mut model.signatures {
        let graph = &mut signature.graph;
        for (index, name) in signature.input_names.iter().enumerate().filter(|(_, name)| names.contains(name)) {
            let first = graph.inputs[index];
            let (last, permutation) = channels_last(graph, first, name)?;
            graph.inputs[index] = last;
            graph.nodes.insert(0, transpose(last, first, inverse_permutation(&permutation), name));
        }
        for (index, name) in signature.output_names.iter().enumerate().filter(|(_, name)| names.contains(name)) {
            let first = graph.outputs[index];
            let (last, permutation) = channels_last(graph, first, name)?;
            graph.outputs[index] = last;
            graph.nodes.push(transpose(first, last, permutation, name));
        }
    }
    Ok(())
}

/// A new value with the shape of `first` in the other layout, and the permutation that leads to it.
fn channels_last(graph: &mut Graph, first: ValueId, name: &str) -> Result<(ValueId, Vec<usize>)> {
    let ty = &graph[first].ty;
    require!(ty.rank() >= 3, "--channels-last names {name}, but {ty} has no spatial axes");
    let permutation: Vec<usize> = [0].into_iter().chain(2..ty.rank()).chain([1]).collect();
    let turned = Type::new(ty.dtype, permutation.iter().map(|&axis| ty.shape[axis]).collect());
    Ok((graph.add_value(turned), permutation))
}

fn transpose(input: ValueId, output: ValueId, permutation: Vec<usize>, name: &str) -> Node {
    let op = Op::Transpose { permutation };
    Node { op, inputs: vec![input], outputs: vec![output], regions: Vec::new(), location: Location::new(name) }
}
