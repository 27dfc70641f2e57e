//! A pass is a copy of a graph in which any node may be replaced.

use xconv_ir::{Graph, Node, Result, ValueId};

use super::Builder;

/// Copies `graph` into a new builder. `emit` gets each node with its operands as values of the copy, adds it or a
/// replacement, and returns the outputs. Regions are its business too.
pub(crate) fn rebuild(
    graph: &Graph,
    mut emit: impl FnMut(&Builder, &Node, &[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Graph> {
    let builder = Builder::default();
    let mut copies = vec![ValueId(0); graph.values.len()];
    for (copy, value) in copies.iter_mut().zip(&graph.values) {
        if let Some(tensor) = &value.constant {
            *copy = builder.constant(tensor.clone());
        }
    }
    for &input in &graph.inputs {
        copies[input.0] = builder.add_input(graph[input].ty.clone());
    }
    for node in &graph.nodes {
        builder.locate(node.location.clone());
        let inputs: Vec<ValueId> = node.inputs.iter().map(|input| copies[input.0]).collect();
        let outputs = emit(&builder, node, &inputs).map_err(|error| error.at(&node.location))?;
        for (old, new) in node.outputs.iter().zip(outputs) {
            copies[old.0] = new;
        }
    }
    Ok(builder.finish(graph.outputs.iter().map(|output| copies[output.0]).collect()))
}
