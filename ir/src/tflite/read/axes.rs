//! The operators whose attributes are axes, which a file may count from the end.

use super::options::{count, field, require_unfused};
use super::subgraph::{Operator, SubgraphReader, axis_of, single};
use crate::op::Extreme;
use crate::tflite::builtin::to_reduction;
use crate::{Op, Result, unsupported};

impl SubgraphReader<'_, '_> {
    fn operand_rank(&mut self, operator: &Operator<'_>, position: usize) -> Result<usize> {
        let operand = self.operand(operator, position)?;
        Ok(self.graph[operand].ty.rank())
    }

    /// A constant operand that names one axis among `rank`.
    fn axis_operand(&mut self, operator: &Operator<'_>, position: usize, rank: usize) -> Result<usize> {
        axis_of(single(self.attribute(operator, position)?)?, rank)
    }

    fn axes_operand(&mut self, operator: &Operator<'_>, position: usize, rank: usize) -> Result<Vec<usize>> {
        self.attribute(operator, position)?.into_iter().map(|axis| axis_of(axis, rank)).collect()
    }
}

pub(super) fn reduce(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let kind = to_reduction(operator.builtin).ok_or_else(|| unsupported!("the operator is not supported"))?;
    let rank = reader.operand_rank(operator, 0)?;
    let mut axes = if rank == 0 { Vec::new() } else { reader.axes_operand(operator, 1, rank)? };
    axes.sort_unstable();
    axes.dedup();
    Ok(Op::Reduce { kind, axes, keep_dims: keeps_dims(operator) })
}

pub(super) fn keeps_dims(operator: &Operator<'_>) -> bool {
    field(operator.table.builtin_options_as_reducer_options(), |table| table.keep_dims())
}

pub(super) fn arg_reduce(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>, extreme: Extreme) -> Result<Op> {
    let rank = reader.operand_rank(operator, 0)?;
    let axis = reader.axis_operand(operator, 1, rank)?;
    Ok(Op::ArgReduce { extreme, axis, to: reader.result_dtype(operator, 0)? })
}

pub(super) fn cumsum(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let rank = reader.operand_rank(operator, 0)?;
    let [exclusive, reverse] = cumsum_flags(operator);
    Ok(Op::Cumsum { axis: reader.axis_operand(operator, 1, rank)?, exclusive, reverse })
}

/// Whether it is exclusive, and whether it runs in reverse.
pub(super) fn cumsum_flags(operator: &Operator<'_>) -> [bool; 2] {
    field(operator.table.builtin_options_as_cumsum_options(), |table| [table.exclusive(), table.reverse()])
}

pub(super) fn transpose(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let rank = reader.operand_rank(operator, 0)?;
    Ok(Op::Transpose { permutation: reader.axes_operand(operator, 1, rank)? })
}

pub(super) fn concatenation(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let rank = reader.operand_rank(operator, 0)?;
    let table = operator.table.builtin_options_as_concatenation_options();
    require_unfused(field(table, |table| table.fused_activation_function()))?;
    Ok(Op::Concat { axis: axis_of(field(table, |table| table.axis()), rank)? })
}

pub(super) fn pack(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let rank = reader.operand_rank(operator, 0)?;
    let table = operator.table.builtin_options_as_pack_options();
    Ok(Op::Pack { axis: axis_of(field(table, |table| table.axis()), rank + 1)? })
}

pub(super) fn unpack(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let rank = reader.operand_rank(operator, 0)?;
    let table = operator.table.builtin_options_as_unpack_options();
    Ok(Op::Unpack { axis: axis_of(field(table, |table| table.axis()), rank)?, count: operator.outputs.len() })
}

pub(super) fn one_hot(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let rank = reader.operand_rank(operator, 0)?;
    let table = operator.table.builtin_options_as_one_hot_options();
    Ok(Op::OneHot { axis: axis_of(field(table, |table| table.axis()), rank + 1)? })
}

pub(super) fn gather(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let rank = reader.operand_rank(operator, 0)?;
    let indices_rank = reader.operand_rank(operator, 1)?;
    let table = operator.table.builtin_options_as_gather_options();
    let axis = axis_of(field(table, |table| table.axis()), rank)?;
    let stated = field(table, |table| table.batch_dims());
    let batch_dims = count(if stated < 0 { stated + indices_rank as i32 } else { stated })?;
    Ok(Op::Gather { axis, batch_dims })
}

/// Its axis comes before its data.
pub(super) fn split(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let rank = reader.operand_rank(operator, 1)?;
    Ok(Op::Split { axis: reader.axis_operand(operator, 0, rank)?, count: operator.outputs.len() })
}

pub(super) fn split_v(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let x = reader.operand(operator, 0)?;
    let axis = reader.axis_operand(operator, 2, reader.graph[x].ty.rank())?;
    let total = reader.graph[x].ty.shape[axis].fixed();
    Ok(Op::SplitSizes { axis, sizes: split_sizes(&reader.attribute(operator, 1)?, total)? })
}

/// One size may be -1, for the rest of the axis.
fn split_sizes(stated: &[i64], total: Option<usize>) -> Result<Vec<usize>> {
    let known = stated.iter().filter_map(|&size| usize::try_from(size).ok()).fold(0, usize::saturating_add);
    let rest = total.and_then(|total| total.checked_sub(known));
    let size = |&size: &i64| if size == -1 { rest } else { usize::try_from(size).ok() };
    stated.iter().map(size).collect::<Option<_>>().ok_or_else(|| unsupported!("a part's size is negative or open"))
}
