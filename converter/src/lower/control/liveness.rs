//! Drops what no output needs across regions and variables: results of branches, values that a loop carries only for
//! themselves, and state such as a random seed that nothing but its own update reads.

use std::collections::BTreeSet;

use xconv_ir::{Graph, Node, Op, Signature, ValueId};

/// Trims the signatures, and returns the variables that their outputs depend on.
pub(in crate::lower) fn drop_unneeded(signatures: &mut [Signature]) -> BTreeSet<String> {
    let is_plain = |node: &Node| node.op.traits().is_pure;
    let graphs = signatures.iter_mut().map(|signature| &mut signature.graph);
    let mut graphs: Vec<&mut Graph> = graphs.filter(|graph| !graph.nodes.iter().all(is_plain)).collect();
    let mut liveness = Liveness::default();
    loop {
        let known = liveness.variables.len();
        graphs.iter().for_each(|graph| drop(liveness.of_graph(graph, &vec![true; graph.outputs.len()])));
        if liveness.variables.len() == known {
            break;
        }
    }
    graphs.iter_mut().for_each(|graph| liveness.trim(graph, &vec![true; graph.outputs.len()], None));
    liveness.variables
}

#[derive(Default)]
struct Liveness {
    /// Those that a needed node reads.
    variables: BTreeSet<String>,
}

/// Which operands and results of a needed node are needed.
struct Needs {
    inputs: Vec<bool>,
    outputs: Vec<bool>,
}

fn marks(ids: &[ValueId], live: &[bool]) -> Vec<bool> {
    ids.iter().map(|id| live[id.0]).collect()
}

fn either(a: &[bool], b: &[bool]) -> Vec<bool> {
    a.iter().zip(b).map(|(a, b)| a | b).collect()
}

fn marked(ids: &[ValueId], marks: &[bool]) -> Vec<ValueId> {
    ids.iter().zip(marks).filter(|(_, is_marked)| **is_marked).map(|(id, _)| *id).collect()
}

impl Liveness {
    /// The needs of each node, last first, and which of the graph's inputs the wanted outputs need.
    fn of_graph(&mut self, graph: &Graph, wanted: &[bool]) -> (Vec<Option<Needs>>, Vec<bool>) {
        let mut live = vec![false; graph.values.len()];
        marked(&graph.outputs, wanted).into_iter().for_each(|id| live[id.0] = true);
        let mut all = Vec::new();
        for node in graph.nodes.iter().rev() {
            let needs = self.of_node(node, marks(&node.outputs, &live));
            needs.iter().flat_map(|needs| marked(&node.inputs, &needs.inputs)).for_each(|id| live[id.0] = true);
            all.push(needs);
        }
        (all, marks(&graph.inputs, &live))
    }

    fn has_effect(&self, node: &Node) -> bool {
        match &node.op {
            Op::AssignVariable { name } => self.variables.contains(name),
            _ => node.regions.iter().flat_map(|region| &region.nodes).any(|node| self.has_effect(node)),
        }
    }

    fn of_node(&mut self, node: &Node, used: Vec<bool>) -> Option<Needs> {
        if !used.contains(&true) && !self.has_effect(node) {
            return None;
        }
        Some(match (&node.op, &node.regions[..]) {
            (Op::If, [then, otherwise]) => {
                let arguments = either(&self.of_graph(then, &used).1, &self.of_graph(otherwise, &used).1);
                Needs { inputs: [vec![true], arguments].concat(), outputs: used }
            }
            (Op::While, [condition, body]) => {
                let mut carried = either(&used, &self.of_graph(condition, &[true]).1);
                loop {
                    let more = either(&carried, &self.of_graph(body, &carried).1);
                    if more == carried {
                        break Needs { inputs: more, outputs: carried };
                    }
                    carried = more;
                }
            }
            (op, _) => {
                if let Op::ReadVariable { name, .. } = op {
                    self.variables.insert(name.clone());
                }
                Needs { inputs: vec![true; node.inputs.len()], outputs: vec![true; used.len()] }
            }
        })
    }

    fn trim(&mut self, graph: &mut Graph, outputs: &[bool], inputs: Option<&[bool]>) {
        let needs = self.of_graph(graph, outputs).0.into_iter().rev();
        for (mut node, needs) in std::mem::take(&mut graph.nodes).into_iter().zip(needs) {
            let Some(needs) = needs else { continue };
            let is_loop = node.op == Op::While;
            for (index, region) in node.regions.iter_mut().enumerate() {
                let outputs = if is_loop && index == 0 { &[true] } else { &needs.outputs[..] };
                self.trim(region, outputs, Some(&needs.inputs[usize::from(!is_loop)..]));
            }
            (node.inputs, node.outputs) = (marked(&node.inputs, &needs.inputs), marked(&node.outputs, &needs.outputs));
            graph.nodes.push(node);
        }
        graph.outputs = marked(&graph.outputs, outputs);
        if let Some(inputs) = inputs {
            graph.inputs = marked(&graph.inputs, inputs);
        }
        graph.prune();
    }
}
