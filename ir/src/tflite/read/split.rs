//! A `SPLIT_V` whose sizes only a run can tell, as a slice for each part.

use super::subgraph::{Operator, SubgraphReader, axis_of, single};
use crate::op::{Binary, Comparison, Reduction};
use crate::tflite::Builtin;
use crate::{Op, Result, Tensor};

impl SubgraphReader<'_, '_> {
    /// Whether the sizes are computed, or one of them is the rest of an open axis.
    pub(super) fn splits_at_run_time(&mut self, operator: &Operator<'_>) -> bool {
        let mut is_unknown = || -> Result<bool> {
            let x = self.operand(operator, 0)?;
            let axis = axis_of(single(self.attribute(operator, 2)?)?, self.graph[x].ty.rank())?;
            let is_open = self.graph[x].ty.shape[axis].is_open();
            Ok(self.attribute(operator, 1).map_or(true, |sizes| is_open && sizes.contains(&-1)))
        };
        operator.builtin == Builtin::SPLIT_V && is_unknown().unwrap_or(false)
    }

    pub(super) fn split_by_slices(&mut self, operator: &Operator<'_>) -> Result<()> {
        let x = self.operand(operator, 0)?;
        let rank = self.graph[x].ty.rank();
        let axis = axis_of(single(self.attribute(operator, 2)?)?, rank)?;
        let stated = self.operand(operator, 1)?;
        let stated = self.int32(stated)?;
        let [zero, whole] = [0, -1].map(|number| self.graph.add_constant(Tensor::scalar(number)));

        let known = self.step(Binary::Maximum, &[stated, zero])?;
        let taken = self.step(Op::Reduce { kind: Reduction::Sum, axes: vec![0], keep_dims: false }, &[known])?;
        let total = self.size(x, axis)?;
        let rest = self.step(Binary::Sub, &[total, taken])?;
        let is_rest = self.step(Comparison::Less, &[stated, zero])?;
        let sizes = self.step(Op::Select, &[is_rest, rest, stated])?;

        let (mut start, mut parts) = (zero, Vec::new());
        for size in self.node(Op::Unpack { axis: 0, count: operator.outputs.len() }, &[sizes], Vec::new())? {
            let bounds = [self.on_axis(start, axis, zero, rank)?, self.on_axis(size, axis, whole, rank)?];
            parts.push(self.step(Op::Slice, &[x, bounds[0], bounds[1]])?);
            start = self.step(Binary::Add, &[start, size])?;
        }
        self.bind(&operator.outputs, &parts)
    }
}
