//! A counted loop, for the operators whose steps must run in order.

use xconv_ir::op::Comparison;
use xconv_ir::{Dim, Op, Result, ValueId};

use crate::lower::builder::Builder;
use crate::lower::walk::Call;

/// Runs `step` on the int32 counter, the `carried` values and the `shared` ones, `count` times. It gives the next
/// carried values, and may use nothing of the graph around it but these.
pub(super) fn repeat(
    c: &Call<'_>,
    count: Dim,
    carried: &[ValueId],
    shared: &[ValueId],
    step: impl Fn(&Builder, ValueId, &[ValueId], &[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Vec<ValueId>> {
    let operands = [&[c.int(0)?, c.size(count)?], carried, shared].concat();
    let region = || {
        let b = Builder::default();
        b.locate(c.node.location.clone());
        let inputs: Vec<ValueId> = operands.iter().map(|&operand| b.add_input(c.ty(operand))).collect();
        (b, inputs)
    };
    let (b, inputs) = region();
    let goes_on = b.binary(Comparison::Less, inputs[0], inputs[1])?;
    let condition = b.finish(vec![goes_on]);

    let (b, inputs) = region();
    let (before, shared) = inputs[2..].split_at(carried.len());
    let outputs = [&[b.add(inputs[0], 1.0)?, inputs[1]], &step(&b, inputs[0], before, shared)?[..], shared].concat();
    let results = c.node(Op::While, &operands, vec![condition, b.finish(outputs)])?;
    Ok(results[2..][..carried.len()].to_vec())
}
