//! Fewer axes for a broadcast or a transpose, by joining the neighbours that it treats alike.

use xconv_ir::{Result, ValueId};

use crate::lower::builder::Builder;

/// The operands of a broadcast to `shape`, each with one axis for every run of axes along which the same ones stretch.
pub(super) fn broadcast_operands(b: &Builder, operands: &[ValueId], shape: &[usize]) -> Result<Vec<ValueId>> {
    let stretches = |x: ValueId, axis: usize| {
        (axis + b.rank(x)).checked_sub(shape.len()).is_none_or(|own| b.shape(x)[own] == 1.into())
    };
    let axes: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] != 1).collect();
    let is_alike = |&axis: &usize, &next: &usize| operands.iter().all(|&x| stretches(x, axis) == stretches(x, next));
    let merged = |&x: &ValueId| {
        let size = |run: &[usize]| if stretches(x, run[0]) { 1 } else { run.iter().map(|&axis| shape[axis]).product() };
        b.reshape_fixed(x, &axes.chunk_by(is_alike).map(size).collect::<Vec<_>>())
    };
    operands.iter().map(merged).collect()
}

/// The shape and the permutation of the same transpose, without axes of size one and with those that stay together as one.
pub(super) fn transpose(shape: &[usize], permutation: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let moved: Vec<usize> = permutation.iter().copied().filter(|&axis| shape[axis] != 1).collect();
    let follows = |&axis: &usize, &next: &usize| axis < next && shape[axis + 1..next].iter().all(|&size| size == 1);
    let runs: Vec<&[usize]> = moved.chunk_by(follows).collect();
    let mut in_source_order = runs.clone();
    in_source_order.sort_unstable();
    let sizes = in_source_order.iter().map(|run| run.iter().map(|&axis| shape[axis]).product()).collect();
    (sizes, runs.iter().map(|run| in_source_order.partition_point(|other| other < run)).collect())
}
