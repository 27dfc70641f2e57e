//! Finds the template function whose `replaces` chain a node computes.

use xconv_ir::op::Activation;
use xconv_ir::{Graph, Node, Op};
use xconv_templates::{Function, Library, Operator, Opset, Output, Pattern, Step};

/// The functions of one opset that replace a chain, in the library's order: the earlier one wins.
#[doc(hidden)]
#[derive(Debug)]
pub struct Families<'l> {
    functions: Vec<(&'l Function, &'l Pattern)>,
}

/// The float operators that a node has fused.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Chain {
    pub operator: Operator,
    pub has_bias: bool,
    pub activation: Activation,
}

impl Chain {
    /// `None` for an operator that no template can become.
    pub fn of(node: &Node) -> Option<Self> {
        let operator = match node.op {
            Op::Conv2D(_) => Operator::Conv2D,
            Op::DepthwiseConv2D(_) => Operator::DepthwiseConv2D,
            Op::Conv3D(_) => Operator::Conv3D,
            Op::TransposeConv2D(_) => Operator::TransposeConv,
            Op::FullyConnected { keep_dims: false, .. } => Operator::FullyConnected,
            Op::FullyConnected { keep_dims: true, .. } => Operator::FullyConnectedKeepDims,
            Op::BatchMatMul { .. } => Operator::BatchMatMul,
            Op::Gather { .. } => Operator::Gather,
            _ => return None,
        };
        Some(Self { operator, has_bias: node.bias().is_some(), activation: node.op.activation() })
    }

    /// Each list of steps that a function may give as `replaces`.
    fn spellings(self) -> impl Iterator<Item = Vec<Step>> {
        self.operator.chains(self.has_bias, self.activation)
    }
}

impl std::fmt::Display for Chain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Step::spell(&self.spellings().next().unwrap_or_default()))
    }
}

impl<'l> Families<'l> {
    pub fn new(library: &'l Library, opset: Opset) -> Self {
        let of_opset = library.functions().iter().filter(|function| function.opset() == opset);
        Self { functions: of_opset.filter_map(|function| Some((function, function.pattern()?))).collect() }
    }

    /// The function that a float or quantized node calls. A bias of zeros, which TFLite's convolutions need where the
    /// source had none, is left out if a function allows it.
    pub fn function(&self, graph: &Graph, node: &Node, output: Output) -> Option<&'l Function> {
        self.for_node(graph, node, Chain::of(node)?, output)
    }

    pub(crate) fn for_node(&self, graph: &Graph, node: &Node, chain: Chain, output: Output) -> Option<&'l Function> {
        let bias = node.bias().and_then(|bias| graph[bias].constant.as_ref());
        let is_zero = bias.is_some_and(|bias| bias.splat() == Some(0.0));
        let unbiased = is_zero.then(|| self.find(Chain { has_bias: false, ..chain }, output)).flatten();
        unbiased.or_else(|| self.find(chain, output))
    }

    fn find(&self, chain: Chain, output: Output) -> Option<&'l Function> {
        let spellings: Vec<Vec<Step>> = chain.spellings().collect();
        let fits = |pattern: &Pattern| pattern.output == output && spellings.contains(&pattern.replaces);
        self.functions.iter().find(|(_, pattern)| fits(pattern)).map(|&(function, _)| function)
    }
}
