//! The default target avoids the forms that LiteRT's own kernels, XNNPACK and the GPU do not agree on.

use xconv_ir::op::{Activation, Convolution, Padding};
use xconv_ir::{DType, Graph, Node, Op, Tensor};

use super::sample::{Sample, Sizes, Variant};
use super::sweep::{Case, legalized};
use crate::{IoType, Mode};

#[test]
fn no_legalized_graph_has_a_form_that_the_gpu_gets_wrong() {
    let is_disputed = |graph: &Graph, node: &Node| match node.op {
        Op::LeakyRelu { alpha } => !(0.0..=1.0).contains(&alpha),
        Op::Select => (1..graph[node.outputs[0]].ty.rank()).contains(&graph[node.inputs[0]].ty.rank()),
        _ => false,
    };
    for Case { name, model, .. } in legalized(None).0 {
        let graph = &model.signatures[0].graph;
        assert!(!graph.nodes.iter().any(|node| is_disputed(graph, node)), "{name}:\n{model}");
    }
}

/// The GPU misreads such weights behind a `DEQUANTIZE`, and LiteRT's kernel refuses them if their scales are all equal.
#[test]
fn a_grouped_convolution_takes_its_int8_weights_itself() {
    let sample = Sample::new(Variant { dtype: DType::F32, rank: 3, sizes: Sizes::Fixed });
    let layer =
        Convolution { padding: Padding::Same, strides: [1; 2], dilations: [1; 2], activation: Activation::None };
    let ones = sample.b.constant(Tensor::filled(DType::F32, &[32, 3, 3, 4], 1.0).unwrap());
    let y = sample.b.op(Op::Conv2D(layer), &[sample.image(&[4, 4, 8]).unwrap(), ones, sample.weights(&[32])]).unwrap();
    let (model, inputs) = sample.finish(vec![y]);
    let quantized =
        Case { name: "grouped".into(), model, inputs, is_real: true }.quantized((Mode::Dynamic, IoType::Float32), None);
    let graph = &quantized.signatures[0].graph;
    let [node] = &graph.nodes[..] else { panic!("{quantized}") };
    let scales = &graph[node.inputs[1]].ty.quantization.as_ref().unwrap().scales;
    assert!(scales.len() == 32 && scales.iter().any(|&scale| scale != scales[0]));
}
