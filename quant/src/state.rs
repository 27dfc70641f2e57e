//! State that a caller carries: an input that takes what the output of the same name gave in the call before, as the
//! cache of a language model does. Samples may leave such inputs out. They are then run with variables in their place.

use xconv_ir::{Graph, Location, Model, Node, Op, Result, Signature, Tensor, Type, ValueId, Variable};

/// The inputs that are outputs too, with one fixed float or integer type wherever the name stands.
#[doc(hidden)]
pub fn state_names(model: &Model) -> Vec<String> {
    let inputs = || model.signatures.iter().flat_map(inputs);
    let outputs = || model.signatures.iter().flat_map(outputs);
    let mut names: Vec<String> = Vec::new();
    for (name, ty) in inputs() {
        let is_plain = ty.quantization.is_none() && ty.fixed_shape().is_some();
        let is_given_back = outputs().any(|(own, _)| own == name);
        let has_one_type = inputs().chain(outputs()).all(|(own, own_type)| own != name || own_type == ty);
        if is_plain && is_given_back && has_one_type && !names.contains(name) {
            names.push(name.clone());
        }
    }
    names
}

fn inputs(Signature { input_names, graph, .. }: &Signature) -> impl Iterator<Item = (&String, &Type)> {
    input_names.iter().zip(graph.inputs.iter().map(|&id| &graph[id].ty))
}

fn outputs(Signature { output_names, graph, .. }: &Signature) -> impl Iterator<Item = (&String, &Type)> {
    output_names.iter().zip(graph.outputs.iter().map(|&id| &graph[id].ty))
}

/// The model without the inputs in `carried`. Each is read from a variable that starts at zero, and that the output of
/// its name is assigned to. Every value keeps its id.
#[doc(hidden)]
pub fn carrying(model: &Model, carried: &[String]) -> Result<Model> {
    let mut closed = model.clone();
    for name in carried {
        let Some((_, ty)) = model.signatures.iter().flat_map(inputs).find(|&(own, _)| own == name) else { continue };
        let variable = format!("carried {name}");
        let initial = Tensor::filled(ty.dtype, &ty.fixed_shape().unwrap_or_default(), 0.0)?;
        closed.variables.push(Variable { name: variable.clone(), initial });
        let node =
            |op, inputs, outputs| Node { op, inputs, outputs, regions: Vec::new(), location: Location::new(name) };
        for Signature { input_names, output_names, graph, .. } in &mut closed.signatures {
            if let Some(id) = take_port(input_names, &mut graph.inputs, name) {
                let read = Op::ReadVariable { name: variable.clone(), ty: ty.clone() };
                graph.nodes.insert(0, node(read, Vec::new(), vec![id]));
            }
            if let Some(position) = output_names.iter().position(|own| own == name) {
                let assign = Op::AssignVariable { name: variable.clone() };
                graph.nodes.push(node(assign, vec![graph.outputs[position]], Vec::new()));
            }
        }
    }
    Ok(closed)
}

/// [`carrying`], without those outputs either if there are others. They are large, and the others show their errors.
pub(crate) fn hiding(model: &Model, carried: &[String]) -> Result<Model> {
    let mut closed = carrying(model, carried)?;
    if model.signatures.iter().flat_map(outputs).any(|(name, _)| !carried.contains(name)) {
        for Signature { output_names, graph, .. } in &mut closed.signatures {
            carried.iter().for_each(|name| _ = take_port(output_names, &mut graph.outputs, name));
        }
    }
    Ok(closed)
}

fn take_port(names: &mut Vec<String>, ids: &mut Vec<ValueId>, name: &str) -> Option<ValueId> {
    let position = names.iter().position(|own| own == name)?;
    names.remove(position);
    Some(ids.remove(position))
}

/// A signature's graph as its first call runs it, with constants for its state. Every value and node keeps its place.
/// `None` if a region uses a variable, or if random numbers make one first call differ from the next.
pub(crate) fn first_call(signature: &Signature, variables: &[Variable], carried: &[String]) -> Option<Graph> {
    let Signature { mut input_names, mut graph, .. } = signature.clone();
    for name in carried {
        let Some(id) = take_port(&mut input_names, &mut graph.inputs, name) else { continue };
        graph[id].constant = Some(Tensor::filled(graph[id].ty.dtype, &graph[id].ty.fixed_shape()?, 0.0).ok()?);
    }
    let mut held: Vec<ValueId> = variables.iter().map(|own| graph.add_constant(own.initial.clone())).collect();
    let place = |name: &str| variables.iter().position(|own| own.name == name);
    for index in 0..graph.nodes.len() {
        let node = graph.nodes[index].clone();
        // A cast to its own type stands for each access.
        let (source, result) = match &node.op {
            Op::ReadVariable { name, .. } => (held[place(name)?], node.outputs[0]),
            Op::AssignVariable { name } => {
                held[place(name)?] = node.inputs[0];
                (node.inputs[0], graph.add_value(graph[node.inputs[0]].ty.clone()))
            }
            Op::Random(_) => return None,
            _ if node.regions.iter().any(has_state) => return None,
            _ => continue,
        };
        let op = Op::Cast { to: graph[source].ty.dtype };
        graph.nodes[index] = Node { op, inputs: vec![source], outputs: vec![result], ..node };
    }
    Some(graph)
}

fn has_state(graph: &Graph) -> bool {
    graph.holds(&|node| matches!(node.op, Op::ReadVariable { .. } | Op::AssignVariable { .. } | Op::Random(_)))
}
