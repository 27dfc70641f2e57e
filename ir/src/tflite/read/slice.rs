//! `STRIDED_SLICE` in its plain form, with one entry for each axis of its input.

use super::options::required;
use super::subgraph::{Operator, SubgraphReader};
use crate::op::Binary;
use crate::shape::MAX_RANK;
use crate::{DType, Op, Result, Tensor, ValueId, require, unsupported};

impl SubgraphReader<'_, '_> {
    pub(super) fn strided_slice(&mut self, operator: &Operator<'_>) -> Result<ValueId> {
        let masks = required(operator.table.builtin_options_as_strided_slice_options())?;
        let mut x = self.operand(operator, 0)?;
        let begin = self.operand(operator, 1)?;
        let mut end = self.operand(operator, 2)?;
        let strides = self.operand(operator, 3)?;
        if masks.offset() {
            end = self.step(Binary::Add, &[begin, end])?;
        }
        let count = self.graph[begin].ty.element_count().filter(|&count| count <= MAX_RANK);
        let count = count.ok_or_else(|| unsupported!("the number of slice bounds must be known and small"))?;
        let is_set = |mask: i32, entry: usize| mask >> entry & 1 == 1;

        // For each axis, the entry that slices it. New axes are added to the input first, and taken whole.
        let mut entries: Vec<Option<usize>> = Vec::new();
        for entry in 0..count {
            if is_set(masks.ellipsis_mask(), entry) {
                let later = (entry + 1..count).filter(|&later| !is_set(masks.new_axis_mask(), later)).count();
                entries.resize(self.graph[x].ty.rank().saturating_sub(later).max(entries.len()), None);
            } else if is_set(masks.new_axis_mask(), entry) {
                x = self.expand(x, entries.len())?;
                entries.push(None);
            } else {
                entries.push(Some(entry));
            }
        }
        let rank = self.graph[x].ty.rank();
        require!(entries.len() <= rank, "{} bounds for {rank} axes", entries.len());
        entries.resize(rank, None);

        let spread = |mask: i32, whole: bool| {
            let bits = entries.iter().map(|entry| entry.map_or(whole, |entry| is_set(mask, entry)));
            bits.enumerate().fold(0, |spread, (axis, bit)| spread | u32::from(bit) << axis)
        };
        let op = Op::StridedSlice {
            begin_mask: spread(masks.begin_mask(), true),
            end_mask: spread(masks.end_mask(), true),
            shrink_mask: spread(masks.shrink_axis_mask(), false),
        };
        let mut inputs = vec![x];
        for (bounds, filler) in [(begin, 0), (end, 0), (strides, 1)] {
            inputs.push(self.spread(bounds, count, &entries, filler)?);
        }
        self.step(op, &inputs)
    }

    /// One of the `count` bounds, or else `filler`, for each axis.
    fn spread(&mut self, bounds: ValueId, count: usize, entries: &[Option<usize>], filler: i32) -> Result<ValueId> {
        if entries.iter().copied().eq((0..count).map(Some)) {
            return Ok(bounds);
        }
        require!(self.graph[bounds].ty.element_count() == Some(count), "the bounds differ in length");
        if let Some(tensor) = &self.graph[bounds].constant {
            let values = tensor.cast(DType::I32).values::<i32>()?.to_vec();
            return Ok(self.int32s(entries.iter().map(|entry| entry.map_or(filler, |entry| values[entry]))));
        }
        let filler = self.graph.add_constant(Tensor::vector(vec![filler]).cast(self.graph[bounds].ty.dtype));
        let choices = self.step(Op::Concat { axis: 0 }, &[bounds, filler])?;
        let picks = self.int32s(entries.iter().map(|entry| entry.unwrap_or(count) as i32));
        self.step(Op::Gather { axis: 0, batch_dims: 0 }, &[choices, picks])
    }
}
