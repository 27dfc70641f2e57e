//! A model's graphs as JSON has them.

use serde::Serialize;
use xconv_ir::{Model, ValueId};

#[derive(Serialize)]
pub(crate) struct Graph {
    /// A signature has one, and a region none.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// These, and those of the nodes, are places in `values`.
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    values: Vec<Value>,
    nodes: Vec<Node>,
}

#[derive(Serialize)]
struct Value {
    dtype: &'static str,
    shape: Vec<Option<usize>>,
    constant: bool,
    scales: Vec<f32>,
    zero_points: Vec<i64>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    operator: &'static str,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    regions: Vec<Graph>,
}

pub(crate) fn graphs(model: &Model) -> Vec<Graph> {
    model.signatures.iter().map(|own| Graph { key: Some(own.key.clone()), ..graph(&own.graph) }).collect()
}

fn graph(own: &xconv_ir::Graph) -> Graph {
    let places = |ids: &[ValueId]| ids.iter().map(|id| id.0).collect();
    let node = |node: &xconv_ir::Node| Node {
        name: node.location.to_string(),
        operator: node.op.name(),
        inputs: places(&node.inputs),
        outputs: places(&node.outputs),
        regions: node.regions.iter().map(graph).collect(),
    };
    Graph {
        key: None,
        inputs: places(&own.inputs),
        outputs: places(&own.outputs),
        values: own.values.iter().map(value).collect(),
        nodes: own.nodes.iter().map(node).collect(),
    }
}

fn value(xconv_ir::Value { ty, constant }: &xconv_ir::Value) -> Value {
    Value {
        dtype: ty.dtype.name(),
        shape: ty.shape.iter().map(|dim| dim.fixed()).collect(),
        constant: constant.is_some(),
        scales: ty.quantization.iter().flat_map(|own| own.scales.clone()).collect(),
        zero_points: ty.quantization.iter().flat_map(|own| own.zero_points.clone()).collect(),
    }
}
