//! Writing rows into a tensor, where several updates may name one row.

use xconv_ir::op::{Binary, Comparison, Reduction};
use xconv_ir::{Op, Result, ValueId, require};

use crate::builder::Builder;

/// What an update does to its row.
#[derive(Debug, Clone, Copy)]
pub enum Combine {
    /// The last update of a row wins.
    Replace,
    /// The reduction joins a row's updates, and the operator joins that with the old row.
    With(Reduction, Binary),
}

/// `x [rows, …]` after `updates [count, …]` go to the int32 `positions [count]`. A negative position is dropped.
pub fn scatter_rows(b: &Builder, how: Combine, x: ValueId, positions: ValueId, updates: ValueId) -> Result<ValueId> {
    require!(b.rank(x) > 0 && b.rank(positions) == 1, "cannot scatter {} into {}", b.ty(updates), b.ty(x));
    let (rows, count) = (b.size(b.shape(x)[0])?, b.shape(positions)[0]);
    if let Combine::With(reduction, operator) = how {
        return b.binary(operator, x, b.op(Op::SegmentReduce(reduction), &[updates, positions, rows])?);
    }
    // A row without an update gets the lowest int32, and a row with some gets the number of its last.
    let winners = b.op(Op::SegmentReduce(Reduction::Max), &[b.iota(count)?, positions, rows])?;
    let kept = b.binary(Comparison::Less, winners, 0.0)?;
    let source = b.select(kept, b.iota(b.shape(x)[0])?, b.add(b.maximum(winners, 0.0)?, rows)?)?;
    b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[b.concat(&[x, updates], 0)?, source])
}
