//! An operator's operands in the core's order, with the weights and biases of old files made regular.

use super::subgraph::{Operator, Slot, SubgraphReader};
use crate::tflite::ABSENT;
use crate::tflite::schema::TensorType;
use crate::traits::Role;
use crate::{DType, Op, Quantization, Result, Tensor, ValueId, unsupported};

impl SubgraphReader<'_, '_> {
    pub(super) fn operands(&mut self, op: &Op, operator: &Operator<'_>) -> Result<Vec<ValueId>> {
        let mut inputs = self.values(&reordered(op, operator.inputs.clone()))?;
        if matches!(op, Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::FullyConnected { .. }) {
            self.regularize_layer(op, &mut inputs)?;
        }
        Ok(inputs)
    }

    /// The file has the rows first, and the table second.
    pub(super) fn embedding_lookup(&mut self, operator: &Operator<'_>) -> Result<()> {
        let rows = self.operand(operator, 0)?;
        let mut table = self.operand(operator, 1)?;
        let dequantizes = self.result_dtype(operator, 0)? != self.graph[table].ty.dtype;
        if dequantizes {
            table = self.signed_weights(table)?;
        }
        let results = self.node(Op::EmbeddingLookup { dequantizes }, &[table, rows], Vec::new())?;
        self.bind(&operator.outputs, &results)
    }

    /// A result of four bits is held in a byte, within the levels that it may have.
    pub(super) fn quantize(&mut self, operator: &Operator<'_>) -> Result<()> {
        let (x, index) = (self.operand(operator, 0)?, operator.output(0)?);
        let declared = self.declared(index)?;
        let levels = self.node(Op::Quantize { to: declared.dtype }, &[x], Vec::new())?[0];
        let ends = match self.tensor(index)?.type_() {
            TensorType::INT4 => [-8.0, 7.0],
            TensorType::UINT4 => [0.0, 15.0],
            _ => return self.bind(&operator.outputs, &[levels]),
        };
        if declared.quantization.as_ref().is_some_and(Quantization::is_per_axis) {
            return Err(unsupported!("a result of four bits must have one scale"));
        }
        self.graph[levels].ty.quantization = declared.quantization;
        let narrow = self.clamped(levels, ends)?;
        self.slots.insert(index, Slot::Value(narrow));
        Ok(())
    }

    /// Too few operands are left for the shape rule to refuse.
    fn regularize_layer(&mut self, op: &Op, inputs: &mut Vec<ValueId>) -> Result<()> {
        let [x, weights, ..] = inputs[..] else { return Ok(()) };
        if self.graph[x].ty.dtype == DType::F32 {
            inputs[1] = self.signed_weights(weights)?;
        }
        let traits = op.traits();
        let needs_bias = !matches!(op, Op::FullyConnected { .. });
        if let Some(bias) = traits.position(Role::Bias).and_then(|position| inputs.get_mut(position)) {
            *bias = self.flat_bias(*bias)?;
        } else if needs_bias && let Some(axis) = traits.channel_axis() {
            inputs.push(self.zero_bias(x, weights, axis)?);
        }
        Ok(())
    }

    /// Early converters labelled the int8 weights of a float layer as uint8.
    pub(super) fn signed_weights(&mut self, weights: ValueId) -> Result<ValueId> {
        let value = self.graph[weights].clone();
        let Some(tensor) = value.constant.filter(|tensor| tensor.dtype() == DType::U8) else { return Ok(weights) };
        let id = self.graph.add_constant(Tensor::from_bytes(DType::I8, tensor.shape(), tensor.bytes().clone())?);
        self.graph[id].ty.quantization = value.ty.quantization;
        Ok(id)
    }

    /// The kernels count a bias's elements, whatever its shape.
    fn flat_bias(&mut self, bias: ValueId) -> Result<ValueId> {
        let value = self.graph[bias].clone();
        let Some(tensor) = value.constant.filter(|tensor| tensor.shape().len() != 1) else { return Ok(bias) };
        let id = self.graph.add_constant(tensor.reshaped(&[tensor.len()])?);
        self.graph[id].ty.quantization = value.ty.quantization.map(|scales| Quantization { axis: 0, ..scales });
        Ok(id)
    }

    fn zero_bias(&mut self, x: ValueId, filter: ValueId, axis: usize) -> Result<ValueId> {
        // A constant filter's sizes are backed by data, so the bias stays in proportion to the file.
        let channels = self.graph[filter].constant.as_ref().filter(|tensor| !tensor.is_empty());
        let channels = channels.and_then(|tensor| tensor.shape().get(axis).copied());
        let channels = channels.ok_or_else(|| unsupported!("a convolution without a bias needs a constant filter"))?;
        let (x, filter) = (&self.graph[x].ty, &self.graph[filter].ty);
        let dtype = match x.dtype {
            DType::I8 | DType::U8 => DType::I32,
            DType::I16 => DType::I64,
            other => other,
        };
        let quantization = x.quantization.as_ref().zip(filter.quantization.as_ref()).map(|(x, filter)| {
            let scales: Vec<f32> = filter.scales.iter().map(|scale| scale * x.scales[0]).collect();
            Quantization { zero_points: vec![0; scales.len()], scales, axis: 0 }
        });
        let id = self.graph.add_constant(Tensor::filled(dtype, &[channels], 0.0)?);
        self.graph[id].ty.quantization = quantization;
        Ok(id)
    }
}

/// Leaves out an absent last operand, and those that `op` holds as attributes.
fn reordered(op: &Op, mut indices: Vec<i32>) -> Vec<i32> {
    indices.pop_if(|last| *last == ABSENT);
    match op {
        Op::TransposeConv2D(_) | Op::TransposeConv3D(_) if indices.len() > 2 => indices.swap(0, 2),
        Op::Reduce { .. } | Op::Transpose { .. } | Op::ArgReduce { .. } | Op::Cumsum { .. } => indices.truncate(1),
        Op::SplitSizes { .. } => indices.truncate(1),
        Op::Split { .. } | Op::ReadVariable { .. } | Op::AssignVariable { .. } => drop(indices.remove(0)),
        _ => {}
    }
    indices
}
