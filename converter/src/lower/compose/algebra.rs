//! Linear algebra on small matrices, with a few operators for each column. Any leading axes are a batch.
//!
//! On constants every step folds, so only the result reaches the file.

use xconv_ir::op::{Comparison, Extreme, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid, require, unsupported};

use super::contraction::matmul;
use crate::lower::builder::{Builder, Span};

/// The most columns that are eliminated one by one.
const MOST_COLUMNS: usize = 256;
/// The most columns times elements of a constant. Each step of its folding stays in memory for a while.
const MOST_FOLDED_WORK: usize = 1 << 24;

/// The rows and columns of matrices that are small enough.
pub fn sides(b: &Builder, a: ValueId) -> Result<[usize; 2]> {
    let ty = b.ty(a);
    if ty.dtype != DType::F32 {
        return Err(unsupported!("linear algebra needs real floats, not {ty}"));
    }
    let sizes = ty.shape.last_chunk::<2>().ok_or_else(|| invalid!("{ty} is no matrix"))?;
    let [Some(rows @ 1..), Some(columns @ 1..)] = sizes.map(Dim::fixed) else {
        return Err(unsupported!("the rows and columns of {ty} must be fixed, and not zero: pass --input-shape"));
    };
    let steps = rows.min(columns);
    if steps > MOST_COLUMNS {
        return Err(unsupported!("{ty} is over the limit of {MOST_COLUMNS} columns"));
    }
    if b.is_input_free(a) && ty.element_count().is_some_and(|count| count.saturating_mul(steps) > MOST_FOLDED_WORK) {
        return Err(unsupported!("the constant {ty} is over the limit of {MOST_FOLDED_WORK} columns times elements"));
    }
    Ok([rows, columns])
}

fn side(b: &Builder, a: ValueId) -> Result<usize> {
    let [rows, columns] = sides(b, a)?;
    require!(rows == columns, "{} is not square", b.ty(a));
    Ok(rows)
}

pub fn transposed(b: &Builder, a: ValueId) -> Result<ValueId> {
    require!(b.rank(a) >= 2, "{} is no matrix", b.ty(a));
    b.move_axis(a, b.rank(a) - 1, b.rank(a) - 2)
}

/// Some rows and columns of each matrix.
pub(super) fn block(b: &Builder, a: ValueId, rows: Span, columns: Span) -> Result<ValueId> {
    b.slice(a, &[vec![Span::ALL; b.rank(a) - 2], vec![rows, columns]].concat())
}

pub(super) fn only(place: usize) -> Span {
    Span::range(place, place + 1)
}

pub(super) fn onward(start: usize) -> Span {
    Span { start: Some(start as i64), ..Span::ALL }
}

/// Adds rows of `value` above and below.
pub(super) fn with_rows(b: &Builder, a: ValueId, amounts: [usize; 2], value: f64) -> Result<ValueId> {
    b.pad(a, &[vec![[0, 0]; b.rank(a) - 2], vec![amounts, [0, 0]]].concat(), Some(b.scalar(DType::F32, value)))
}

/// For each element of a matrix, whether its row compares so with its column.
pub fn places(b: &Builder, comparison: Comparison, [rows, columns]: [usize; 2]) -> Result<ValueId> {
    b.binary(comparison, b.expand_dims(b.iota(rows.into())?, &[1])?, b.iota(columns.into())?)
}

/// An identity matrix for each matrix of `a`.
pub(super) fn identities(b: &Builder, a: ValueId, sides: [usize; 2]) -> Result<ValueId> {
    let batch = &b.shape(a)[..b.rank(a) - 2];
    let identity = b.cast(places(b, Comparison::Equal, sides)?, DType::F32)?;
    b.broadcast_to(identity, &[batch, &sides.map(Dim::Fixed)].concat())
}

pub(super) fn require_rows(b: &Builder, rhs: ValueId, rows: usize) -> Result<()> {
    let fits = b.shape(rhs).last_chunk::<2>().is_some_and(|sizes| sizes[0].may_equal(rows.into()));
    require!(fits, "the right-hand side {} does not have {rows} rows", b.ty(rhs));
    Ok(())
}

/// A constant result is finite unless the source would have stopped on its matrix.
fn checked(b: &Builder, result: ValueId, fault: &str) -> Result<ValueId> {
    let result = b.materialized(result);
    let is_finite = b.tensor(result).is_none_or(|known| known.to_f64s().into_iter().all(f64::is_finite));
    require!(is_finite, "its constant matrix is {fault}");
    Ok(result)
}

/// What Gauss-Jordan elimination leaves. Rows stay in their places, and `order` tells how they would be exchanged.
struct Eliminated {
    /// `[..., 1, size]`
    pivots: ValueId,
    /// `[..., size]`: the row of each column's pivot.
    order: ValueId,
    /// The columns past the square.
    rest: ValueId,
}

/// The largest element of each column that has no pivot in its row yet becomes the pivot.
fn eliminate(b: &Builder, mut matrix: ValueId, size: usize, may_be_singular: bool) -> Result<Eliminated> {
    let row_axis = b.rank(matrix) - 2;
    let row_numbers = b.expand_dims(b.iota(size.into())?, &[1])?;
    let mut is_taken = None;
    let mut pivots = Vec::new();
    let mut order = Vec::new();
    for _ in 0..size {
        let column = block(b, matrix, Span::ALL, only(0))?;
        let sizes = b.op(Unary::Abs, &[column])?;
        let candidates = is_taken.map_or(Ok(sizes), |is_taken| b.select(is_taken, -1.0, sizes))?;
        let chosen = b.op(Op::ArgReduce { extreme: Extreme::Max, axis: row_axis, to: DType::I32 }, &[candidates])?;
        let is_chosen = b.binary(Comparison::Equal, row_numbers, b.expand_dims(chosen, &[row_axis])?)?;
        is_taken = Some(is_taken.map_or(Ok(is_chosen), |is_taken| b.or(is_taken, is_chosen))?);

        let row = b.op(Op::Gather { axis: row_axis, batch_dims: row_axis }, &[matrix, chosen])?;
        let pivot = block(b, row, Span::ALL, only(0))?;
        let is_zero = || b.binary(Comparison::Equal, pivot, 0.0);
        let divisor = if may_be_singular { b.select(is_zero()?, 1.0, pivot)? } else { pivot };
        let scaled = b.div(block(b, row, Span::ALL, onward(1))?, divisor)?;
        let others = b.sub(block(b, matrix, Span::ALL, onward(1))?, b.mul(column, scaled)?)?;
        matrix = b.materialized(b.select(is_chosen, scaled, others)?);
        pivots.push(pivot);
        order.push(chosen);
    }
    Ok(Eliminated { pivots: b.concat(&pivots, row_axis + 1)?, order: b.concat(&order, row_axis)?, rest: matrix })
}

/// The `x` for which `a @ x` is `rhs`.
pub fn solve(b: &Builder, a: ValueId, rhs: ValueId) -> Result<ValueId> {
    let size = side(b, a)?;
    require_rows(b, rhs, size)?;
    if b.is_input_free(a) && !b.is_input_free(rhs) {
        return matmul(b, inverse(b, a)?, rhs, false, false);
    }
    let row_axis = b.rank(a) - 2;
    let Eliminated { order, rest, .. } = eliminate(b, b.concat(&[a, rhs], row_axis + 1)?, size, false)?;
    checked(b, b.op(Op::Gather { axis: row_axis, batch_dims: row_axis }, &[rest, order])?, "singular")
}

pub fn inverse(b: &Builder, a: ValueId) -> Result<ValueId> {
    solve(b, a, identities(b, a, [side(b, a)?; 2])?)
}

/// The determinant is 1 or -1, times the product of the pivots along their last axis.
fn sign_and_pivots(b: &Builder, a: ValueId) -> Result<[ValueId; 2]> {
    let size = side(b, a)?;
    let row_axis = b.rank(a) - 2;
    let Eliminated { pivots, order, .. } = eliminate(b, a, size, true)?;
    // Each pair of rows that is out of order turns the sign.
    let [down, across] = [row_axis + 1, row_axis].map(|axis| b.expand_dims(order, &[axis]));
    let is_exchanged =
        b.and(b.binary(Comparison::Greater, down?, across?)?, places(b, Comparison::Less, [size; 2])?)?;
    let sign = b.reduce(Reduction::Prod, b.select(is_exchanged, -1.0, 1.0)?, &[row_axis, row_axis + 1], false)?;
    Ok([sign, b.squeeze(pivots, &[row_axis])?])
}

pub fn determinant(b: &Builder, a: ValueId) -> Result<ValueId> {
    let [sign, pivots] = sign_and_pivots(b, a)?;
    Ok(b.materialized(b.mul(sign, b.reduce(Reduction::Prod, pivots, &[b.rank(sign)], false)?)?))
}

/// The determinant's sign, and the logarithm of its size.
pub fn log_determinant(b: &Builder, a: ValueId) -> Result<[ValueId; 2]> {
    let [sign, pivots] = sign_and_pivots(b, a)?;
    let over_pivots = |kind, x| b.reduce(kind, x, &[b.rank(sign)], false);
    let logarithms = b.op(Unary::Log, &[b.op(Unary::Abs, &[pivots])?])?;
    let sign = b.mul(sign, over_pivots(Reduction::Prod, b.op(Unary::Sign, &[pivots])?)?)?;
    Ok([b.materialized(sign), over_pivots(Reduction::Sum, logarithms)?])
}

/// [`solve`] by substitution, which reads only the lower or only the upper triangle. The batches broadcast.
pub fn solve_triangular(b: &Builder, a: ValueId, mut rhs: ValueId, is_lower: bool) -> Result<ValueId> {
    let size = side(b, a)?;
    require_rows(b, rhs, size)?;
    if b.is_input_free(a) && !b.is_input_free(rhs) {
        let inverse = solve_triangular(b, a, identities(b, a, [size; 2])?, is_lower)?;
        return matmul(b, inverse, rhs, false, false);
    }
    let mut solved = Vec::new();
    for unsolved in (0..size).rev() {
        // `rhs` keeps only the rows that are still to be solved.
        let (place, own_row, other_rows, factors) = match is_lower {
            true => (size - 1 - unsolved, only(0), onward(1), onward(size - unsolved)),
            false => (unsolved, only(unsolved), Span::range(0, unsolved), Span::range(0, unsolved)),
        };
        let row = b.div(block(b, rhs, own_row, Span::ALL)?, block(b, a, only(place), only(place))?)?;
        let share = b.mul(block(b, a, factors, only(place))?, row)?;
        rhs = b.materialized(b.sub(block(b, rhs, other_rows, Span::ALL)?, share)?);
        solved.push(row);
    }
    if !is_lower {
        solved.reverse();
    }
    checked(b, b.concat(&solved, b.rank(solved[0]) - 2)?, "singular")
}

/// The lower triangular `l` for which `l @ lᵀ` is `a`. It reads only the lower triangle.
pub fn cholesky(b: &Builder, mut a: ValueId) -> Result<ValueId> {
    let mut columns = Vec::new();
    for done in 0..side(b, a)? {
        let root = b.op(Unary::Sqrt, &[block(b, a, only(0), only(0))?])?;
        let column = b.div(block(b, a, Span::ALL, only(0))?, root)?;
        let below = block(b, column, onward(1), Span::ALL)?;
        a = b.materialized(b.sub(block(b, a, onward(1), onward(1))?, b.mul(below, transposed(b, below)?)?)?);
        columns.push(with_rows(b, column, [done, 0], 0.0)?);
    }
    checked(b, b.concat(&columns, b.rank(a) - 1)?, "not positive definite")
}

/// LAPACK's LU decomposition: both triangles in one matrix, and for each column the row that is exchanged with its own.
pub fn lu(b: &Builder, mut a: ValueId) -> Result<[ValueId; 2]> {
    let [rows, columns] = sides(b, a)?;
    let row_axis = b.rank(a) - 2;
    let row_numbers = b.iota(rows.into())?;
    let column_numbers = b.iota(columns.into())?;
    let mut exchanges = Vec::new();
    for step in 0..rows.min(columns) {
        let sizes = b.op(Unary::Abs, &[block(b, a, onward(step), only(step))?])?;
        let largest = b.op(Op::ArgReduce { extreme: Extreme::Max, axis: row_axis, to: DType::I32 }, &[sizes])?;
        let chosen = b.add(largest, step as f64)?;
        exchanges.push(chosen);
        if step + 1 == rows {
            break;
        }
        let moved_down = b.select(b.binary(Comparison::Equal, row_numbers, chosen)?, step as f64, row_numbers)?;
        let order = b.select(b.binary(Comparison::Equal, row_numbers, step as f64)?, chosen, moved_down)?;
        a = b.op(Op::Gather { axis: row_axis, batch_dims: row_axis }, &[a, order])?;

        let pivot = block(b, a, only(step), only(step))?;
        let divisor = b.select(b.binary(Comparison::Equal, pivot, 0.0)?, 1.0, pivot)?;
        let below = block(b, a, onward(step + 1), Span::ALL)?;
        let factors = b.div(block(b, below, Span::ALL, only(step))?, divisor)?;
        let is_later = b.binary(Comparison::Greater, column_numbers, step as f64)?;
        let reduced = b.sub(below, b.mul(factors, b.select(is_later, block(b, a, only(step), Span::ALL)?, 0.0)?)?)?;
        let below = b.select(b.binary(Comparison::Equal, column_numbers, step as f64)?, factors, reduced)?;
        a = b.materialized(b.concat(&[block(b, a, Span::range(0, step + 1), Span::ALL)?, below], row_axis)?);
    }
    Ok([a, b.concat(&exchanges, row_axis)?])
}
