//! Builtins that the core graph spells with other operators.

use super::ints;
use super::options::{pooling, required};
use super::subgraph::{Operator, SubgraphReader, axis_of, single};
use crate::op::{Activation, Binary, Comparison, PoolKind, Reduction, Unary};
use crate::tflite::Builtin;
use crate::{DType, Dim, Op, Result, Tensor, ValueId, invalid, require, unsupported};

/// Gives the operator's only result, as the output of a new node.
type Rule = fn(&mut SubgraphReader<'_, '_>, &Operator<'_>) -> Result<ValueId>;

pub(super) fn rule(builtin: Builtin) -> Option<Rule> {
    Some(match builtin {
        Builtin::ADD_N => add_n,
        Builtin::BROADCAST_ARGS => broadcast_args,
        Builtin::BUCKETIZE => bucketize,
        // A sparse constant is dense once it is read.
        Builtin::DENSIFY => |reader, operator| reader.operand(operator, 0),
        Builtin::EXPAND_DIMS => expand_dims,
        Builtin::L2_POOL_2D => l2_pool,
        Builtin::MATRIX_DIAG => diagonal,
        Builtin::RANK => rank,
        Builtin::RESHAPE => reshape,
        Builtin::REVERSE_V2 => reverse,
        Builtin::SEGMENT_SUM => segment_sum,
        Builtin::SELECT => select,
        Builtin::SPARSE_TO_DENSE => super::sparse::to_dense,
        Builtin::SQUEEZE => squeeze,
        Builtin::STRIDED_SLICE => |reader, operator| reader.strided_slice(operator),
        _ => return None,
    })
}

impl SubgraphReader<'_, '_> {
    /// A reshape to constant sizes, if at most one is open.
    fn reshape_to(&mut self, x: ValueId, shape: &[Dim]) -> Option<Result<ValueId>> {
        let open = shape.iter().filter(|dim| dim.is_open()).count();
        (open == 0 || (open == 1 && !shape.contains(&Dim::Fixed(0)))).then(|| {
            let sizes = self.int32s(shape.iter().map(|dim| dim.fixed().map_or(-1, |size| size as i32)));
            self.step(Op::Reshape, &[x, sizes])
        })
    }

    /// Inserts an axis of size 1.
    pub(super) fn expand(&mut self, x: ValueId, axis: usize) -> Result<ValueId> {
        let mut shape = self.graph[x].ty.shape.clone();
        require!(axis <= shape.len(), "the result has no axis {axis}");
        shape.insert(axis, 1.into());
        self.reshape_to(x, &shape).unwrap_or_else(|| self.step(Op::Pack { axis }, &[x]))
    }

    fn scalar(&mut self, value: i32, like: ValueId) -> ValueId {
        self.graph.add_constant(Tensor::scalar(value).cast(self.graph[like].ty.dtype))
    }
}

fn reshape(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let x = reader.operand(operator, 0)?;
    let operand = operator.inputs.get(1).filter(|&&index| index >= 0).map(|&index| reader.value(index)).transpose()?;
    let shape = match operand.filter(|&id| reader.graph[id].ty.rank() == 1 && reader.graph[id].ty.dtype == DType::I32) {
        Some(shape) => shape,
        // Old files hold the shape in the options, and write a scalar's as [0].
        None => match ints(operator.table.builtin_options_as_reshape_options().and_then(|table| table.new_shape())) {
            sizes if sizes == [0] => reader.int32s([]),
            sizes => reader.int32s(sizes),
        },
    };
    reader.step(Op::Reshape, &[x, shape])
}

fn expand_dims(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let x = reader.operand(operator, 0)?;
    let axis = axis_of(single(reader.attribute(operator, 1)?)?, reader.graph[x].ty.rank() + 1)?;
    reader.expand(x, axis)
}

fn squeeze(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let x = reader.operand(operator, 0)?;
    let shape = reader.graph[x].ty.shape.clone();
    let stated = ints(operator.table.builtin_options_as_squeeze_options().and_then(|table| table.squeeze_dims()));
    let mut axes = stated.into_iter().map(|axis| axis_of(axis, shape.len())).collect::<Result<Vec<_>>>()?;
    if axes.is_empty() {
        if shape.iter().any(|dim| dim.is_open()) {
            return Err(unsupported!("without axes, the rank of the result depends on an open size"));
        }
        axes.extend((0..shape.len()).filter(|&axis| shape[axis] == Dim::Fixed(1)));
    }
    require!(axes.iter().all(|&axis| shape[axis].may_equal(1.into())), "a squeezed size is not 1");
    let kept: Vec<Dim> = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
    reader.reshape_to(x, &kept).unwrap_or_else(|| {
        let mut squeezed = (0..shape.len()).rev().filter(|axis| axes.contains(axis));
        squeezed.try_fold(x, |x, axis| reader.step(Op::Unpack { axis, count: 1 }, &[x]))
    })
}

fn reverse(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let (x, axes) = (reader.operand(operator, 0)?, reader.attribute(operator, 1)?);
    let rank = reader.graph[x].ty.rank();
    require!((1..=rank).contains(&axes.len()), "cannot reverse {} axes of {rank}", axes.len());
    axes.into_iter().try_fold(x, |x, axis| reader.step(Op::Reverse { axis: axis_of(axis, rank)? }, &[x]))
}

/// The first `SELECT` lets a vector choose whole rows.
fn select(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let (mut condition, x, y) =
        (reader.operand(operator, 0)?, reader.operand(operator, 1)?, reader.operand(operator, 2)?);
    if let ([rows], rank @ 2..) = (&reader.graph[condition].ty.shape[..], reader.graph[x].ty.rank()) {
        let rows = rows.fixed().map_or(-1, |rows| rows as i32);
        let shape = reader.int32s([rows].into_iter().chain(vec![1; rank - 1]));
        condition = reader.step(Op::Reshape, &[condition, shape])?;
    }
    reader.step(Op::Select, &[condition, x, y])
}

fn add_n(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let terms = reader.values(&operator.inputs)?;
    require!(terms.len() >= 2, "expected two operands or more");
    terms[1..].iter().try_fold(terms[0], |sum, &term| reader.step(Binary::Add, &[sum, term]))
}

fn rank(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let x = reader.operand(operator, 0)?;
    Ok(reader.graph.add_constant(Tensor::scalar(reader.graph[x].ty.rank() as i32)))
}

fn l2_pool(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let x = reader.operand(operator, 0)?;
    let pooling = pooling(PoolKind::Average, operator)?;
    if pooling.activation != Activation::None {
        return Err(unsupported!("a fused activation is not supported"));
    }
    let squares = reader.step(Unary::Square, &[x])?;
    let means = reader.step(Op::Pool2D(pooling), &[squares])?;
    reader.step(Unary::Sqrt, &[means])
}

/// Counts the boundaries that a value has reached.
fn bucketize(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let x = reader.operand(operator, 0)?;
    let boundaries =
        required(operator.table.builtin_options_as_bucketize_options())?.boundaries().iter().flatten().collect();
    let boundaries = reader.graph.add_constant(Tensor::vector::<f32>(boundaries));
    let (axis, dtype) = (reader.graph[x].ty.rank(), reader.graph[x].ty.dtype);
    if dtype == DType::F64 {
        return Err(unsupported!("float64 is not supported"));
    }
    let x = if dtype == DType::F32 { x } else { reader.step(Op::Cast { to: DType::F32 }, &[x])? };
    let column = reader.expand(x, axis)?;
    let below = reader.step(Comparison::Less, &[column, boundaries])?;
    let reached = reader.step(Unary::LogicalNot, &[below])?;
    let ones = reader.step(Op::Cast { to: DType::I32 }, &[reached])?;
    reader.step(Op::Reduce { kind: Reduction::Sum, axes: vec![axis], keep_dims: false }, &[ones])
}

/// The ids ascend, and the last one tells the number of segments.
fn segment_sum(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let (x, ids) = (reader.operand(operator, 0)?, reader.operand(operator, 1)?);
    let last = reader.step(Op::Reduce { kind: Reduction::Max, axes: vec![0], keep_dims: false }, &[ids])?;
    let one = reader.scalar(1, ids);
    let count = reader.step(Binary::Add, &[last, one])?;
    reader.step(Op::SegmentReduce(Reduction::Sum), &[x, ids, count])
}

fn broadcast_args(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let mut shapes = [reader.operand(operator, 0)?, reader.operand(operator, 1)?];
    let lengths =
        shapes.map(|shape| reader.graph[shape].ty.element_count().and_then(|count| i32::try_from(count).ok()));
    let [Some(first), Some(second)] = lengths else { return Err(invalid!("the ranks must be known")) };
    let one = reader.scalar(1, shapes[0]);
    let shorter = &mut shapes[usize::from(second < first)];
    let paddings = reader.graph.add_constant(Tensor::new(&[1, 2], vec![(first - second).abs(), 0]));
    *shorter = reader.step(Op::Pad, &[*shorter, paddings, one])?;
    let stretches = reader.step(Comparison::Equal, &[shapes[0], one])?;
    reader.step(Op::Select, &[stretches, shapes[1], shapes[0]])
}

/// The operand on the diagonal of a square matrix of zeros.
fn diagonal(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let entries = reader.operand(operator, 0)?;
    if reader.graph[entries].ty.quantization.is_some() {
        return Err(unsupported!("it needs plain numbers"));
    }
    let axis = axis_of(-1, reader.graph[entries].ty.rank())?;
    let [first, step, last] = [0, 1, axis as i32].map(|number| reader.graph.add_constant(Tensor::scalar(number)));
    let shape = reader.step(Op::Shape { to: DType::I32 }, &[entries])?;
    let size = reader.step(Op::Gather { axis: 0, batch_dims: 0 }, &[shape, last])?;
    let columns = reader.step(Op::Range, &[first, size, step])?;
    let rows = reader.expand(columns, 1)?;
    let is_on = reader.step(Comparison::Equal, &[rows, columns])?;
    let rest = reader.scalar(0, entries);
    let entries = reader.expand(entries, axis + 1)?;
    reader.step(Op::Select, &[is_on, entries, rest])
}
