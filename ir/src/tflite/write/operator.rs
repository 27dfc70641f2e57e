//! One node as an operator, with its operands in TFLite's order. Some of its attributes become constant operands.

use super::options;
use super::subgraph::SubgraphWriter;
use crate::op::{Blockwise, Detection, FedAxes};
use crate::tflite::versions::version;
use crate::tflite::{ABSENT, Builtin};
use crate::{Node, Op, Result, Tensor, unsupported};

impl SubgraphWriter<'_> {
    pub(super) fn node(&mut self, node: &Node) -> Result<()> {
        if let Op::FakeQuant(_) = node.op {
            return Err(unsupported!("FAKE_QUANT must be quantized before the model is written"));
        }
        if let Op::Lstm(lstm) = &node.op {
            return self.lstm(node, lstm, version(self.graph, node, &self.is_packed));
        }
        let inputs = self.operands(node);
        let subgraphs = self.regions(node)?;
        let options = options::of_node(&mut self.file.builder, self.graph, node, &subgraphs);
        let builtin = if node.op == Op::Pad && inputs.len() == 3 { Builtin::PADV2 } else { node.op.builtin() };
        let outputs = self.results(node);
        let version = version(self.graph, node, &self.is_packed);
        match &node.op {
            Op::Detection(detection) => self.custom(Detection::NAME, version, &inputs, &outputs, detection.options()),
            Op::Custom(custom) => self.custom(&custom.name, version, &inputs, &outputs, &custom.options),
            Op::Composite(composite) => self.composite(composite, subgraphs[0], &inputs, &outputs),
            _ => self.operator(builtin, version, &inputs, &outputs, options),
        }
        Ok(())
    }

    /// Writes the node's regions, and returns the indices of their subgraphs.
    fn regions(&mut self, node: &Node) -> Result<Vec<i32>> {
        node.regions.iter().zip(node.op.region_roles()).map(|(graph, role)| self.file.region(graph, role)).collect()
    }

    fn operands(&mut self, node: &Node) -> Vec<i32> {
        let mut inputs = match (&node.op, &node.inputs[..]) {
            (Op::Blockwise(_), &[x, levels, scales, ref bias @ ..]) => {
                [self.values(&[x], "const"), vec![self.blockwise(levels, scales)], self.values(bias, "const")].concat()
            }
            _ => self.values(&node.inputs, "const"),
        };
        let scalar = |value: usize| Tensor::scalar(value as i32);
        let vector = |values: &[usize]| Tensor::vector(values.iter().map(|&value| value as i32).collect());
        match &node.op {
            Op::TransposeConv2D(_) | Op::TransposeConv3D(_) => inputs.swap(0, 2),
            Op::EmbeddingLookup { .. } | Op::FedAxes(FedAxes::Split { .. }) => inputs.swap(0, 1),
            Op::FullyConnected { .. } | Op::Blockwise(Blockwise::Dense { .. }) => inputs.resize(3, ABSENT),
            Op::Reduce { axes: list, .. } | Op::Transpose { permutation: list } => {
                inputs.push(self.constant(&vector(list)));
            }
            Op::ArgReduce { axis, .. } | Op::Cumsum { axis, .. } => inputs.push(self.constant(&scalar(*axis))),
            Op::Reverse { axis } => inputs.push(self.constant(&vector(&[*axis]))),
            Op::Split { axis, .. } => inputs.insert(0, self.constant(&scalar(*axis))),
            Op::SplitSizes { axis, sizes } => {
                inputs.extend([vector(sizes), scalar(*axis)].map(|tensor| self.constant(&tensor)));
            }
            Op::ReadVariable { name, .. } | Op::AssignVariable { name } => inputs.insert(0, self.handle(name)),
            Op::Unary(..)
            | Op::Blockwise(Blockwise::Lookup)
            | Op::LeakyRelu { .. }
            | Op::Binary(..)
            | Op::Compare(..)
            | Op::Select
            | Op::Cast { .. }
            | Op::Bitcast { .. }
            | Op::Quantize { .. }
            | Op::Dequantize
            | Op::FakeQuant(..)
            | Op::Conv2D(..)
            | Op::DepthwiseConv2D(..)
            | Op::Conv3D(..)
            | Op::BatchMatMul { .. }
            | Op::Pool2D(..)
            | Op::Lstm(_)
            | Op::Softmax { .. }
            | Op::LogSoftmax
            | Op::L2Normalize
            | Op::LocalResponseNorm { .. }
            | Op::TopK
            | Op::FedAxes(_)
            | Op::SetDiagonal
            | Op::Random(_)
            | Op::Reshape
            | Op::Concat { .. }
            | Op::Pack { .. }
            | Op::Unpack { .. }
            | Op::Slice
            | Op::StridedSlice { .. }
            | Op::DynamicUpdateSlice
            | Op::Pad
            | Op::MirrorPad { .. }
            | Op::ReverseSequence { .. }
            | Op::Tile
            | Op::BroadcastTo
            | Op::DepthToSpace { .. }
            | Op::SpaceToDepth { .. }
            | Op::SpaceToBatch
            | Op::BatchToSpace
            | Op::Resize { .. }
            | Op::Gather { .. }
            | Op::GatherNd
            | Op::ScatterNd
            | Op::OneHot { .. }
            | Op::SegmentReduce(..)
            | Op::Where
            | Op::Unique { .. }
            | Op::Shape { .. }
            | Op::Fill
            | Op::Range
            | Op::Rfft2D
            | Op::NonMaxSuppression { .. }
            | Op::Detection(_)
            | Op::Custom(_)
            | Op::Composite(_)
            | Op::If
            | Op::While => {}
        }
        inputs
    }
}
