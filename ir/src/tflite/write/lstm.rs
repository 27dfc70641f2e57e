//! The fused LSTM. A file keeps its two states in variable tensors, which the operator reads and overwrites.

use super::options;
use super::subgraph::SubgraphWriter;
use crate::lstm::{Lstm, Rounding};
use crate::tflite::{ABSENT, Builtin, schema};
use crate::{DType, Graph, Model, Node, Op, Quantization, Result, Type, Value, ValueId, unsupported};

/// The model without the variables that only carry an LSTM's state from run to run, since the operator does that
/// itself. Their first values take their place.
pub fn without_state_variables(model: &Model) -> Model {
    let mut model = model.clone();
    let names: Vec<String> = model.signatures.iter().flat_map(|signature| state_names(&signature.graph)).collect();
    let (states, others): (Vec<_>, Vec<_>) = model.variables.into_iter().partition(|own| names.contains(&own.name));
    model.variables = others;
    for signature in model.signatures.iter_mut().filter(|_| !states.is_empty()) {
        let Graph { nodes, values, .. } = &mut signature.graph;
        nodes.retain(|node| {
            let (Op::ReadVariable { name, .. } | Op::AssignVariable { name }) = &node.op else { return true };
            let Some(state) = states.iter().find(|state| state.name == *name) else { return true };
            node.outputs.iter().for_each(|id| values[id.0].constant = Some(state.initial.clone()));
            false
        });
        signature.graph.prune();
    }
    model
}

/// The variables that an LSTM starts from, and that nothing else reads.
fn state_names(graph: &Graph) -> Vec<String> {
    let uses = graph.use_counts();
    let lstms = graph.nodes.iter().filter(|node| matches!(node.op, Op::Lstm(_)));
    let states: Vec<ValueId> = lstms.flat_map(|node| Lstm::STATES.map(|position| node.inputs[position])).collect();
    let is_state = |id: ValueId| states.contains(&id) && uses[id.0] == 1;
    let name = |node: &Node| match &node.op {
        Op::ReadVariable { name, .. } if is_state(node.outputs[0]) => Some(name.clone()),
        _ => None,
    };
    graph.nodes.iter().filter_map(name).collect()
}

fn is_zero(state: &Value) -> bool {
    let zero_point = state.ty.quantization.as_ref().map_or(0, |levels| levels.zero_points[0]);
    state.constant.as_ref().and_then(|tensor| tensor.splat()) == Some(zero_point as f64)
}

impl SubgraphWriter<'_> {
    pub(super) fn lstm(&mut self, node: &Node, lstm: &Lstm, version: i32) -> Result<()> {
        let graph = self.graph;
        if lstm.rounding == Rounding::Basic {
            return Err(unsupported!("xconv runs the basic uint8 LSTM, but does not write it"));
        }
        let states = Lstm::STATES.map(|position| &graph[node.inputs[position]]);
        if !states.into_iter().all(is_zero) || graph.use_counts()[node.outputs[1].0] > 0 {
            return Err(unsupported!("xconv writes no fused LSTM whose state other operators use"));
        }
        let mut inputs = [ABSENT; Lstm::PLACES];
        inputs[0] = self.values(&node.inputs[..1], "const")[0];
        let parameters = self.values(&node.inputs[Lstm::FIRST_PARAMETER..], "const");
        lstm.parameters.iter().zip(parameters).for_each(|(parameter, index)| inputs[parameter.place()] = index);
        for (place, state) in Lstm::STATE_PLACES.into_iter().zip(states) {
            inputs[place] = self.unfilled("state", &state.ty, true);
        }
        let intermediates: Vec<i32> = intermediates(lstm).iter().map(|ty| self.unfilled("gate", ty, false)).collect();
        let outputs = self.values(&node.outputs[..1], super::name_stem(node.location.as_str()));
        let options = options::of_node(&mut self.file.builder, graph, node, &[]);
        let args = self.builtin_args(Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM, version, options);
        let intermediates = Some(self.file.builder.create_vector(&intermediates));
        self.push_operator(schema::OperatorArgs { intermediates, ..args }, &inputs, &outputs);
        Ok(())
    }
}

/// The empty tensors that carry the scales inside an integer LSTM: those of the four gates, and of the output.
fn intermediates(lstm: &Lstm) -> Vec<Type> {
    let Some(hidden) = &lstm.hidden else { return Vec::new() };
    let empty = |dtype, levels| Type { quantization: Some(levels), ..Type::fixed(dtype, &[0]) };
    let gates = lstm.norm_input_scales.map(|scale| empty(DType::I16, Quantization::per_tensor(scale, 0)));
    gates.into_iter().chain([empty(DType::I8, hidden.clone())]).collect()
}
