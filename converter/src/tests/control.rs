//! Graphs and regions whose results are constants, inputs, or the same value twice.

use xconv_ir::op::Comparison;
use xconv_ir::{DType, Dim, Graph, Op, Result, Tensor, ValueId, require};

use super::cases::Cases;
use super::sample::Sample;
use crate::lower::builder::Builder;

fn region(
    s: &Sample,
    operands: &[ValueId],
    body: impl Fn(&Builder, &[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Graph> {
    let b = Builder::default();
    let inputs: Vec<ValueId> = operands.iter().map(|&operand| b.add_input(s.b.ty(operand))).collect();
    let outputs = body(&b, &inputs)?;
    Ok(b.finish(outputs))
}

/// Runs `body` three times on `carried`.
fn repeat(
    s: &Sample,
    carried: &[ValueId],
    body: impl Fn(&Builder, &[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Vec<ValueId>> {
    require!(s.rank <= 3, "the rank does not matter");
    let operands = [&[s.b.int(0)?], carried].concat();
    let condition = region(s, &operands, |b, values| Ok(vec![b.binary(Comparison::Less, values[0], 3.0)?]))?;
    let body = region(s, &operands, |b, values| Ok([vec![b.add(values[0], 1.0)?], body(b, &values[1..])?].concat()))?;
    Ok(s.b.node(Op::While, &operands, vec![condition, body])?.split_off(1))
}

pub fn cases(cases: &mut Cases) {
    cases.many("outputs", |s| {
        let x = s.x();
        let (flipped, constant) = (s.b.expand_dims(x, &[0])?, s.weights(&s.sizes));
        Ok(vec![x, x, flipped, flipped, constant, constant])
    });
    cases.many("unused_input", |s| Ok(vec![[s.x(), s.x()][1]]));
    cases.many("loop_swaps", |s| repeat(s, &[s.x(), s.x()], |_, values| Ok(vec![values[1], values[0]])));
    cases.many("loop_shifts", |s| repeat(s, &[s.x(), s.x(), s.x()], |b, v| Ok(vec![b.add(v[0], v[2])?, v[0], v[1]])));
    cases.many("loop_repeats", |s| repeat(s, &[s.x(), s.x()], |b, values| Ok(vec![b.add(values[0], values[1])?; 2])));
    cases.many("loop_keeps", |s| {
        repeat(s, &[s.x(), s.x()], |b, values| Ok(vec![b.add(values[0], values[1])?, values[1]]))
    });
    cases.many("loop_shares_operand", |s| {
        repeat(s, &[s.x(); 2], |b, v| Ok(vec![b.add(v[0], v[1])?, b.sub(v[0], v[1])?]))
    });
    cases.many("loop_sets", |s| {
        repeat(s, &[s.shaped(&[]), s.x()], |b, v| Ok(vec![b.scalar(s.dtype, 2.0), b.add(v[0], v[1])?]))
    });
    cases.many("loop_updates", |s| {
        repeat(s, &[s.x(), s.x(), s.shaped(&vec![1.into(); s.rank])], |b, v| {
            let updated = b.op(Op::DynamicUpdateSlice, &[v[0], v[2], b.ints(&vec![1; s.rank])?])?;
            Ok(vec![updated, b.add(v[0], v[1])?, b.add(v[2], v[2])?])
        })
    });
    cases.many("loop_grows", |s| {
        let start =
            s.b.op(Op::Slice, &[s.shaped(&[Dim::Fixed(2)]), s.b.ints(&[0])?, s.given(Tensor::vector(vec![1]))])?;
        repeat(s, &[start], |b, values| Ok(vec![b.concat(&[values[0]; 2], 0)?]))
    });
    for (verdict, rank) in [(true, 0), (false, 2)] {
        cases.many(format!("branch_{verdict}"), move |s| {
            require!(s.rank <= 3, "the rank does not matter");
            let condition = s.given(Tensor::filled(DType::Bool, &vec![1; rank], verdict.into())?);
            let operands = [s.x(), s.x(), s.shaped(&[])];
            let one = |b: &Builder| b.scalar(s.dtype, 1.0);
            let then = region(s, &operands, |b, v| Ok(vec![v[1], v[1], one(b), v[0], one(b)]))?;
            let otherwise = region(s, &operands, |b, v| {
                let sum = b.add(v[0], v[1])?;
                Ok(vec![sum, sum, v[2], b.sub(sum, v[2])?, v[2]])
            })?;
            s.b.node(Op::If, &[&[condition], &operands[..]].concat(), vec![then, otherwise])
        });
    }
}
