//! Rules for operators whose axes or elements are chosen during a run.

use super::operand::{exactly, index_type};
use super::{Operand, apply_rule};
use crate::op::{Distribution, FedAxes};
use crate::{DType, Dim, Result, Type, require, unsupported};

pub(super) fn fed_axes(op: FedAxes, [x, axes]: [Operand<'_>; 2]) -> Result<Vec<Type>> {
    axes.require_integer("axes")?;
    if let Some(known) = axes.constant {
        return apply_rule(&op.resolved(&known.to_i64s(), x.rank())?, &[x], &[]);
    }
    let count = axes.ty.element_count().filter(|_| axes.rank() < 2);
    let count = count.ok_or_else(|| unsupported!("the axes must be a vector of known length, or one number"))?;
    require!(count <= x.rank() + 1, "{count} axes are too many");
    // Any choice of axes gives the same element types and ranks.
    let blurred = x.shaped(x.shape().iter().map(|_| Dim::open()).collect());
    let first_axes: Vec<i64> = (0..count as i64).collect();
    let example = Operand { ty: &blurred, constant: None, partial: None };
    let mut types = apply_rule(&op.resolved(&first_axes, x.rank())?, &[example], &[])?;
    let common_size = x.shape().first().copied().filter(|first| x.shape().iter().all(|size| size == first));
    let size = |axis: usize| match op {
        FedAxes::Cumsum { .. } | FedAxes::Reverse => x.shape()[axis],
        FedAxes::Transpose | FedAxes::ArgReduce { .. } | FedAxes::Reduce { keep_dims: false, .. } => {
            common_size.unwrap_or_else(Dim::open)
        }
        FedAxes::Reduce { keep_dims: true, .. } | FedAxes::ExpandDims | FedAxes::Split { .. } => Dim::open(),
    };
    let shape: Vec<Dim> = (0..types[0].rank()).map(size).collect();
    types.iter_mut().for_each(|ty| ty.shape.clone_from(&shape));
    Ok(types)
}

pub(super) fn random(distribution: Distribution, operands: &[Operand<'_>]) -> Result<Type> {
    let Distribution::Categorical { to } = distribution else {
        let [shape] = exactly(operands)?;
        shape.require_dtype(DType::I32, "shape")?;
        return Ok(Type::new(DType::F32, shape.sizes("shape")?));
    };
    let [logits, count] = exactly(operands)?;
    logits.require_dtype(DType::F32, "logits")?;
    count.require_dtype(DType::I32, "count")?;
    count.dims::<0>("count")?;
    let [rows, classes] = logits.dims("logits")?;
    require!(classes != Dim::Fixed(0), "there is no class to draw");
    Ok(Type::new(index_type(to)?, vec![rows, count.size("count")?]))
}
