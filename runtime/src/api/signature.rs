//! What a model takes and gives.

use xconv_ir::{Graph, ValueId};

/// An entry point of a model.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Signature {
    pub key: String,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
}

/// An input or an output of a [`Signature`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    pub name: String,
    /// NumPy's name for the element type, such as `float32`.
    pub dtype: &'static str,
    /// `None` is a size that each run may choose.
    pub shape: Vec<Option<usize>>,
    /// The scale and the zero point of a tensor that is quantized as a whole: `real = scale * (stored - zero_point)`.
    pub quantization: Option<(f32, i64)>,
}

impl Signature {
    pub(super) fn describe(
        xconv_ir::Signature { key, input_names, output_names, graph }: &xconv_ir::Signature,
    ) -> Self {
        let inputs = describe(graph, input_names, &graph.inputs);
        Self { key: key.clone(), inputs, outputs: describe(graph, output_names, &graph.outputs) }
    }
}

fn describe(graph: &Graph, names: &[String], ids: &[ValueId]) -> Vec<TensorInfo> {
    let info = |(name, &id): (&String, &ValueId)| {
        let ty = &graph[id].ty;
        let whole = ty.quantization.as_ref().filter(|quantization| !quantization.is_per_axis());
        TensorInfo {
            name: name.clone(),
            dtype: ty.dtype.name(),
            shape: ty.shape.iter().map(|dim| dim.fixed()).collect(),
            quantization: whole.and_then(|whole| Some((*whole.scales.first()?, *whole.zero_points.first()?))),
        }
    };
    names.iter().zip(ids).map(info).collect()
}
