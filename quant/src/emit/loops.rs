//! Loops that carry integers from trip to trip, so that their bodies need no float at all.
//!
//! The body decides the format of each value that it carries. The condition and the graph around follow its inputs.

use xconv_ir::{Graph, Location, Node, Op, ValueId};

use super::values::Form;
use super::{Emitter, Plan};
use crate::format::{Format, Precision};
use crate::scaling::is_real;

/// The form of each of the graph's inputs and outputs, if it is the body of such a loop.
pub(super) fn carried_forms(plan: &Plan<'_>) -> Option<Vec<Form>> {
    let Plan { facts, precisions, groups } = plan;
    let form = |(&input, &output): (&ValueId, &ValueId)| {
        let readers = facts.readers[input.0].iter().map(|&reader| precisions[reader]);
        let written = facts.producers[output.0].map(|producer| precisions[producer]);
        // Where float reads the value or writes it, integers would only round it.
        let precision = readers.chain(written).max().filter(|&own| own != Precision::Float)?;
        let format = groups.format(output, precision).filter(|_| is_real(facts.graph, output));
        format.filter(|_| format == groups.format(input, precision))
    };
    facts.carries_integers.then(|| facts.graph.inputs.iter().zip(&facts.graph.outputs).map(form).collect())
}

impl Emitter<'_> {
    pub(super) fn carried(&self, position: usize) -> Form {
        self.carried.as_ref()?[position]
    }

    pub(super) fn repeat(&mut self, node: &Node, mut regions: Vec<Graph>) {
        let body = &regions[1];
        let forms: Vec<Form> = body.inputs.iter().map(|&id| Format::of_type(&body[id].ty)).collect();
        take_integers(&mut regions[0], &forms, &node.location);
        let fetch = |(&id, &form)| self.values.fetch(id, form, &node.location);
        let inputs = node.inputs.iter().zip(&forms).map(fetch).collect();
        let outputs = node.outputs.iter().zip(&forms).map(|(&id, &form)| self.values.define(id, form)).collect();
        self.push(node, Node { op: Op::While, inputs, outputs, regions, location: node.location.clone() });
    }
}

/// Gives a condition's inputs these forms. It seldom reads any but a counter.
fn take_integers(condition: &mut Graph, forms: &[Form], location: &Location) {
    for (position, form) in forms.iter().enumerate() {
        let Some(format) = form else { continue };
        let real = condition.inputs[position];
        let stored = condition.add_value(format.ty(&condition[real].ty));
        condition.inputs[position] = stored;
        let (inputs, outputs, location) = (vec![stored], vec![real], location.clone());
        condition.nodes.insert(0, Node { op: Op::Dequantize, inputs, outputs, regions: Vec::new(), location });
    }
    condition.prune();
}
