//! Greedy decoding of a network that was trained with connectionist temporal classification.

use xconv_ir::op::{Comparison, Extreme, Reduction, Unary};
use xconv_ir::{DType, Op, Result, ValueId, invalid};

use crate::lower::builder::Span;
use crate::lower::compose::ROWS_OF;
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[("CTCGreedyDecoder", Rule::Many(greedy))];

/// The indices, values and shape of a sparse tensor of labels, and each sequence's cost.
fn greedy(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let [scores, lengths] = c.operands()?;
    let [steps, batch, _] = c.shape(scores)[..] else { return Err(invalid!("{} is no batch of scores", c.ty(scores))) };
    let blank = resolve_axis(c.get_or("blank_index", -1)?, c.fixed_size(scores, 2)?)?;
    let scores = c.transpose(scores, &[1, 0, 2])?;
    let labels = c.op(Op::ArgReduce { extreme: Extreme::Max, axis: 2, to: DType::I32 }, &[scores])?;

    let is_within = c.binary(Comparison::Less, c.iota(steps)?, c.expand_dims(lengths, &[1])?)?;
    let mut is_kept = c.and(is_within, c.binary(Comparison::NotEqual, labels, blank as f64)?)?;
    if c.flag("merge_repeated")? {
        let shifted = c.pad(labels, &[[0, 0], [1, 0]], Some(c.int(-1)?))?;
        let previous = c.slice_axis(shifted, 1, Span { end: Some(-1), ..Span::ALL })?;
        is_kept = c.and(is_kept, c.binary(Comparison::NotEqual, labels, previous)?)?;
    }
    let ones = c.cast(is_kept, DType::I32)?;
    let places = c.op(Op::Cumsum { axis: 1, exclusive: true, reverse: false }, &[ones])?;
    let sequences = c.broadcast_to(c.expand_dims(c.iota(batch)?, &[1])?, &[batch, steps])?;

    // Gathering by a vector is right even where no label is kept.
    let cells = c.product(&[batch, steps])?;
    let kept = c.squeeze(c.op(Op::Where, &[c.reshape(is_kept, &[cells])?])?, &[1])?;
    let coordinates = c.reshape(c.pack(&[sequences, places], 2)?, &[cells, 2.into()])?;
    let of_kept = |table| c.op(ROWS_OF, &[c.cast(table, DType::I64)?, kept]);
    let longest = c.reduce(Reduction::Max, c.reduce(Reduction::Sum, ones, &[1], false)?, &[0], false)?;

    let best = c.select(is_within, c.reduce(Reduction::Max, scores, &[2], false)?, 0.0)?;
    Ok(vec![
        of_kept(coordinates)?,
        of_kept(c.reshape(labels, &[cells])?)?,
        c.cast(c.pack(&[c.size(batch)?, longest], 0)?, DType::I64)?,
        c.op(Unary::Neg, &[c.reduce(Reduction::Sum, best, &[1], true)?])?,
    ])
}
