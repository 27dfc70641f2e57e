//! Rules for the operators that have regions.

use super::Operand;
use crate::{DType, Dim, Graph, Result, Type, ValueId, invalid, require};

fn types<'a>(region: &'a Graph, ids: &[ValueId]) -> Result<Vec<&'a Type>> {
    let ty = |id: &ValueId| region.values.get(id.0).map(|value| &value.ty);
    ids.iter().map(|id| ty(id).ok_or_else(|| invalid!("a region names a value that it lacks"))).collect()
}

fn check_operands(declared: &[&Type], operands: &[Operand<'_>], role: &str) -> Result<()> {
    require!(declared.len() == operands.len(), "{} {role} for {} operands", declared.len(), operands.len());
    for (index, (declared, operand)) in declared.iter().zip(operands).enumerate() {
        require!(declared.may_equal(operand.ty), "number {index} of the {role} is {declared}, not {}", operand.ty);
    }
    Ok(())
}

/// A size inside a region, in the terms of the graph around it.
fn outer_size(dim: Dim, inputs: &[&Type], operands: &[Operand<'_>]) -> Dim {
    if !dim.is_open() {
        return dim;
    }
    let mut pairs = inputs.iter().zip(operands).flat_map(|(inner, outer)| inner.shape.iter().zip(outer.shape()));
    pairs.find(|(inner, _)| **inner == dim).map_or_else(Dim::open, |(_, outer)| *outer)
}

fn either(a: Dim, b: Dim) -> Dim {
    if a == b { a } else { Dim::open() }
}

/// The results of running a region once.
pub(super) fn call(operands: &[Operand<'_>], region: &Graph) -> Result<Vec<Type>> {
    let inputs = types(region, &region.inputs)?;
    check_operands(&inputs, operands, "region's inputs")?;
    let outer =
        |ty: &Type| Type::new(ty.dtype, ty.shape.iter().map(|&dim| outer_size(dim, &inputs, operands)).collect());
    Ok(types(region, &region.outputs)?.into_iter().map(outer).collect())
}

pub(super) fn branch(operands: &[Operand<'_>], regions: &[Graph]) -> Result<Vec<Type>> {
    let (condition, operands) = operands.split_first().ok_or_else(|| invalid!("expected a condition"))?;
    condition.require_single(DType::Bool, "condition")?;
    let then = call(operands, &regions[0])?;
    let otherwise = call(operands, &regions[1])?;
    require!(then.len() == otherwise.len(), "the branches give {} and {} results", then.len(), otherwise.len());
    let join = |(a, b): (Type, Type)| {
        require!(a.dtype == b.dtype && a.rank() == b.rank(), "the branches give {a} and {b}");
        Ok(Type::new(a.dtype, a.shape.into_iter().zip(b.shape).map(|(a, b)| either(a, b)).collect()))
    };
    then.into_iter().zip(otherwise).map(join).collect()
}

pub(super) fn repeat(operands: &[Operand<'_>], regions: &[Graph]) -> Result<Vec<Type>> {
    let (condition, body) = (&regions[0], &regions[1]);
    let [verdict] = types(condition, &condition.outputs)?[..] else {
        return Err(invalid!("the condition must give one result"));
    };
    Operand { ty: verdict, constant: None, partial: None }.require_single(DType::Bool, "condition")?;
    check_operands(&types(condition, &condition.inputs)?, operands, "condition inputs")?;
    let (inputs, outputs) = (types(body, &body.inputs)?, types(body, &body.outputs)?);
    check_operands(&inputs, operands, "body inputs")?;
    require!(outputs.len() == inputs.len(), "the body takes {} values and gives {}", inputs.len(), outputs.len());

    let carried = |((first, before), after): ((&Operand<'_>, &Type), &Type)| {
        require!(before.may_equal(after), "the body turns {before} into {after}");
        let size = |axis: usize| match (first.shape()[axis], before.shape[axis], after.shape[axis]) {
            (_, fixed @ Dim::Fixed(_), _) => fixed,
            (first, before, after) if before == after => first,
            (first, _, after) => either(first, after),
        };
        Ok(first.shaped((0..first.rank()).map(size).collect()))
    };
    operands.iter().zip(inputs).zip(outputs).map(carried).collect()
}
