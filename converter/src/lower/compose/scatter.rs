//! Writing rows into a tensor, where several updates may name one row.

use xconv_ir::op::{Comparison, Reduction};
use xconv_ir::{DType, Op, Result, ValueId, require};

use crate::lower::builder::Builder;
use crate::lower::compose::ROWS_OF;

/// What an update does to its row.
#[derive(Debug, Clone, Copy)]
pub enum Combine {
    /// The last update of a row wins.
    Replace,
    /// The reduction joins the old row and its updates.
    With(Reduction),
}

/// `x [rows, …]` after `updates [count, …]` go to the int32 `positions [count]`. A negative position is dropped.
pub fn scatter_rows(b: &Builder, how: Combine, x: ValueId, positions: ValueId, updates: ValueId) -> Result<ValueId> {
    require!(b.rank(x) > 0 && b.rank(positions) == 1, "cannot scatter {} into {}", b.ty(updates), b.ty(x));
    let (rows, count) = (b.size(b.shape(x)[0])?, b.shape(positions)[0]);
    if let Combine::With(kind) = how {
        return by_segments(b, kind, x, positions, updates);
    }
    // A row without an update gets the lowest int32, and a row with some gets the number of its last.
    let winners = b.op(Op::SegmentReduce(Reduction::Max), &[b.iota(count)?, positions, rows])?;
    let kept = b.binary(Comparison::Less, winners, 0.0)?;
    let source = b.select(kept, b.iota(b.shape(x)[0])?, b.add(b.maximum(winners, 0.0)?, rows)?)?;
    b.op(ROWS_OF, &[b.concat(&[x, updates], 0)?, source])
}

fn by_segments(b: &Builder, kind: Reduction, x: ValueId, numbers: ValueId, update: ValueId) -> Result<ValueId> {
    if let Reduction::Any | Reduction::All = kind {
        let kind = if kind == Reduction::Any { Reduction::Max } else { Reduction::Min };
        return b
            .cast(by_segments(b, kind, b.cast(x, DType::I32)?, numbers, b.cast(update, DType::I32)?)?, DType::Bool);
    }
    let reduced = |update| b.op(Op::SegmentReduce(kind), &[update, numbers, b.size(b.shape(x)[0])?]);
    let total = reduced(update)?;
    let (combined, empty) = match kind {
        Reduction::Max => (b.maximum(x, total)?, f32::MIN),
        Reduction::Min => (b.minimum(x, total)?, f32::MAX),
        Reduction::Prod => return b.mul(x, total),
        _ if b.splat(x) == Some(0.0) => return Ok(total),
        _ => return b.add(x, total),
    };
    let start = b.splat(x);
    if b.dtype(x) != DType::F32 || start.is_some_and(f64::is_finite) {
        return Ok(combined);
    }
    // A row without updates holds the last finite number, which must not replace an infinity. Masks use that number
    // too, so where all rows start from infinity, halving tells the two apart.
    let probe = if start.is_some() { reduced(b.mul(update, 0.5)?)? } else { total };
    b.select(b.binary(Comparison::Equal, probe, f64::from(empty))?, x, combined)
}
