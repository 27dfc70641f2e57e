//! The operators of a finished model that an NPU leaves to its CPU.

use std::collections::BTreeMap;

use xconv_capabilities::{Fault, Feature};
use xconv_ir::op::Binary;
use xconv_ir::traits::Role;
use xconv_ir::{DType, Graph, Model, Node, Op, Type};

use super::Target;
use super::check::visit;

const SHOWN_NODES: usize = 3;

impl Target {
    /// One warning for them all. The conversions of float inputs and outputs are the user's own choice.
    pub(crate) fn fallback_warning(self, model: &Model, is_integer_mode: bool) -> Option<String> {
        if !self.0.has(Feature::Npu) {
            return None;
        }
        let mut groups: BTreeMap<(&str, String), Vec<String>> = BTreeMap::new();
        let mut has_integers = is_integer_mode;
        for signature in &model.signatures {
            visit(&signature.graph, &mut |graph, node| {
                has_integers |= node.outputs.iter().any(|&id| graph[id].ty.quantization.is_some());
                if let Some(fault) = self.fallback(graph, node).filter(|_| !is_boundary(graph, node)) {
                    groups.entry((node.op.name(), fault.to_string())).or_default().push(node.location.to_string());
                }
            });
        }
        let count: usize = groups.values().map(Vec::len).sum();
        let line = |((operator, reason), nodes): (&(&str, String), &Vec<String>)| {
            let more = nodes.len().saturating_sub(SHOWN_NODES);
            let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
            format!("\n  {operator}, at {}{rest}: on the NPU, {reason}", nodes[..nodes.len() - more].join(", "))
        };
        let operators = if count == 1 { "operator" } else { "operators" };
        let advice = if has_integers { "" } else { ", since it takes no floats; add --quantize int8" };
        let lines: String = groups.iter().map(line).collect();
        (count > 0).then(|| format!("{count} {operators} will run on the CPU, and not on the NPU{advice}:{lines}"))
    }

    fn fallback(self, graph: &Graph, node: &Node) -> Option<Fault> {
        let is_arithmetic = matches!(node.op, Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _));
        let is_taken = |ty: &Type| ty.quantization.is_some() || is_arithmetic && ty.dtype == DType::I32;
        let mut data = node.operands(Role::Data).map(|id| &graph[id].ty);
        let unquantized = data.find(|ty| !is_taken(ty)).map(|ty| Fault::Type(ty.dtype));
        unquantized.or_else(|| self.0.fallback(graph, node))
    }
}

fn is_boundary(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Quantize { .. } => graph.inputs.contains(&node.inputs[0]),
        Op::Dequantize => graph.outputs.contains(&node.outputs[0]),
        _ => false,
    }
}
