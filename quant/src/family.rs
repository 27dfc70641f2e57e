//! Finds the template function that replaces a node's chain. The quantizer has no other list of chains.

use std::collections::HashMap;

use xconv_ir::op::Activation;
use xconv_ir::{Graph, Node, Op};
use xconv_templates::{Function, Library, Operand, Opset, Output, Pattern};

use crate::role::{activation, bias_position};

/// The functions of one opset, by the chain that they replace.
#[doc(hidden)]
#[derive(Debug)]
pub struct Families<'l> {
    /// Each with its place in the library, where the earlier function wins.
    chains: HashMap<String, Vec<(usize, &'l Function, &'l Pattern)>>,
}

/// The float operators that a node has fused.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Chain {
    /// The ways to spell the main operator.
    pub mains: &'static [&'static str],
    pub becomes: &'static str,
    pub bias: bool,
    pub activation: Activation,
}

impl Chain {
    /// `None` for an operator that families do not govern.
    pub fn of(node: &Node) -> Option<Self> {
        let (mains, becomes): (&[&str], _) = match node.op {
            Op::Conv2D(_) => (&["Conv2D"], "CONV_2D"),
            Op::DepthwiseConv2D(_) => (&["DepthwiseConv2D"], "DEPTHWISE_CONV_2D"),
            Op::Conv3D(_) => (&["Conv3D"], "CONV_3D"),
            Op::TransposeConv2D(_) => (&["Conv2DTranspose"], "TRANSPOSE_CONV"),
            Op::FullyConnected { keep_dims: false, .. } => (&["MatMul"], "FULLY_CONNECTED"),
            Op::FullyConnected { .. } => (&["MatMul Reshape", "Einsum"], "FULLY_CONNECTED keep_num_dims"),
            Op::BatchMatMul { .. } => (&["BatchMatMul"], "BATCH_MATMUL"),
            Op::Gather { .. } => (&["Gather"], "GATHER"),
            _ => return None,
        };
        Some(Self {
            mains,
            becomes,
            bias: node.inputs.len() > bias_position(&node.op),
            activation: activation(&node.op),
        })
    }

    fn spelled(&self, main: &str) -> String {
        let activation = match self.activation {
            Activation::None => "",
            Activation::Relu => " Relu",
            Activation::Relu6 => " Relu6",
            Activation::ReluN1To1 => " ReluN1To1",
        };
        format!("{main}{}{activation}", if self.bias { " BiasAdd" } else { "" })
    }

    /// Whether the TFLite operator takes its operands as `pattern` quantizes them.
    fn takes(&self, pattern: &Pattern) -> bool {
        use Operand::*;
        let operands = pattern.operands.strip_suffix(&[Bias]).unwrap_or(&pattern.operands);
        let fits = match self.becomes {
            "BATCH_MATMUL" => matches!(operands, [Activation, Activation]),
            "GATHER" => matches!(operands, [Shared, Plain]),
            "TRANSPOSE_CONV" => matches!(operands, [Activation, PerChannel | PerTensor, Plain]),
            _ => matches!(operands, [Activation, PerChannel | PerTensor]),
        };
        fits && pattern.becomes == self.becomes
    }
}

impl std::fmt::Display for Chain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.spelled(self.mains[self.mains.len() - 1]))
    }
}

impl<'l> Families<'l> {
    pub fn new(library: &'l Library, opset: Opset) -> Self {
        let mut chains: HashMap<String, Vec<_>> = HashMap::new();
        for (place, function) in library.functions().iter().enumerate() {
            if let Some(pattern) = function.pattern().filter(|_| function.opset() == opset) {
                chains.entry(pattern.replaces.join(" ")).or_default().push((place, function, pattern));
            }
        }
        Self { chains }
    }

    /// The function that a float or quantized node calls. A bias of zeros, which TFLite's convolutions need where the
    /// source had none, is left out if a function allows it.
    pub fn function(&self, graph: &Graph, node: &Node, output: Output) -> Option<&'l Function> {
        self.for_node(graph, node, Chain::of(node)?, output)
    }

    pub(crate) fn for_node(&self, graph: &Graph, node: &Node, chain: Chain, output: Output) -> Option<&'l Function> {
        let bias = node.inputs.get(bias_position(&node.op)).and_then(|&bias| graph[bias].constant.as_ref());
        let is_zero = bias.is_some_and(|bias| bias.splat() == Some(0.0));
        let unbiased = is_zero.then(|| self.find(Chain { bias: false, ..chain }, output)).flatten();
        unbiased.or_else(|| self.find(chain, output))
    }

    pub(crate) fn find(&self, chain: Chain, output: Output) -> Option<&'l Function> {
        let candidates = chain.mains.iter().filter_map(|main| self.chains.get(&chain.spelled(main))).flatten();
        let fitting = candidates.filter(|(_, _, pattern)| pattern.output == output && chain.takes(pattern));
        fitting.min_by_key(|(place, ..)| *place).map(|&(_, function, _)| function)
    }
}
