//! Small formulas that the readers of several operators share.

use super::subgraph::SubgraphReader;
use crate::op::Binary;
use crate::{DType, Op, Result, Tensor, ValueId};

impl SubgraphReader<'_, '_> {
    pub(super) fn reshaped(&mut self, x: ValueId, sizes: &[i32]) -> Result<ValueId> {
        let shape = self.int32s(sizes.iter().copied());
        self.step(Op::Reshape, &[x, shape])
    }

    /// The stored integers as plain int32.
    pub(super) fn int32(&mut self, x: ValueId) -> Result<ValueId> {
        let value = &self.graph[x];
        if value.ty.dtype == DType::I32 && value.ty.quantization.is_none() {
            return Ok(x);
        }
        match value.constant.clone() {
            Some(tensor) => Ok(self.graph.add_constant(tensor.cast(DType::I32))),
            None => Ok(self.node(Op::Cast { to: DType::I32 }, &[x], Vec::new())?[0]),
        }
    }

    /// The size of an axis, as a scalar.
    pub(super) fn size(&mut self, x: ValueId, axis: usize) -> Result<ValueId> {
        if let Some(size) = self.graph[x].ty.shape[axis].fixed() {
            return Ok(self.graph.add_constant(Tensor::scalar(size as i32)));
        }
        let shape = self.step(Op::Shape { to: DType::I32 }, &[x])?;
        let axis = self.graph.add_constant(Tensor::scalar(axis as i32));
        self.step(Op::Gather { axis: 0, batch_dims: 0 }, &[shape, axis])
    }

    /// A vector with `entry` for one of `rank` axes, and `other` for the rest.
    pub(super) fn on_axis(&mut self, entry: ValueId, axis: usize, other: ValueId, rank: usize) -> Result<ValueId> {
        let entries: Vec<ValueId> = (0..rank).map(|own| if own == axis { entry } else { other }).collect();
        self.step(Op::Pack { axis: 0 }, &entries)
    }

    /// `kind(x, number)`, with the number stored as the elements of `x` are.
    pub(super) fn with_number(&mut self, kind: Binary, x: ValueId, number: f64) -> Result<ValueId> {
        let ty = self.graph[x].ty.clone();
        let number = self.graph.add_constant(Tensor::filled(ty.dtype, &[], number)?);
        self.graph[number].ty.quantization = ty.quantization;
        self.step(kind, &[x, number])
    }

    pub(super) fn clamped(&mut self, x: ValueId, [low, high]: [f64; 2]) -> Result<ValueId> {
        let lowered = self.with_number(Binary::Minimum, x, high)?;
        self.with_number(Binary::Maximum, lowered, low)
    }
}
