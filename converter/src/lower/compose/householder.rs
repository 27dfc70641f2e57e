//! The QR decomposition by Householder's reflections, and the least squares that it solves.

use xconv_ir::op::{Comparison, Reduction, Unary};
use xconv_ir::{Result, ValueId};

use super::algebra::{
    block, identities, only, onward, places, require_rows, sides, solve_triangular, transposed, with_rows,
};
use crate::lower::builder::{Builder, Span};

/// The matrix `1 - weight * vector @ vectorᵀ`, which is its own inverse.
struct Reflection {
    vector: ValueId,
    weight: ValueId,
}

impl Reflection {
    /// The one that clears a column below the diagonal. Its signs are LAPACK's, on which Q and R depend.
    fn clearing(b: &Builder, a: ValueId, column: usize) -> Result<Self> {
        let head = block(b, a, only(column), only(column))?;
        let tail = block(b, a, onward(column + 1), only(column))?;
        let tail_energy = column_sums(b, b.mul(tail, tail)?)?;
        let norm = b.op(Unary::Sqrt, &[b.add(b.mul(head, head)?, tail_energy)?])?;
        let signed_norm = b.select(b.binary(Comparison::Less, head, 0.0)?, b.op(Unary::Neg, &[norm])?, norm)?;
        let reach = b.add(head, signed_norm)?;
        let is_clear = b.binary(Comparison::Equal, tail_energy, 0.0)?;
        let scaled = b.div(tail, b.select(is_clear, 1.0, reach)?)?;
        Ok(Self {
            vector: with_rows(b, with_rows(b, scaled, [1, 0], 1.0)?, [column, 0], 0.0)?,
            weight: b.select(is_clear, 0.0, b.div(reach, signed_norm)?)?,
        })
    }

    fn apply(&self, b: &Builder, x: ValueId) -> Result<ValueId> {
        let along = b.mul(column_sums(b, b.mul(self.vector, x)?)?, self.weight)?;
        Ok(b.materialized(b.sub(x, b.mul(self.vector, along)?)?))
    }
}

fn column_sums(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.reduce(Reduction::Sum, x, &[b.rank(x) - 2], true)
}

/// The reflections whose product is Q, and a matrix whose upper triangle is R.
fn reflections(b: &Builder, mut a: ValueId) -> Result<(Vec<Reflection>, ValueId)> {
    let [rows, columns] = sides(b, a)?;
    let mut all = Vec::new();
    for column in 0..columns.min(rows - 1) {
        let reflection = Reflection::clearing(b, a, column)?;
        a = reflection.apply(b, a)?;
        all.push(reflection);
    }
    Ok((all, a))
}

fn times_q(b: &Builder, reflections: &[Reflection], x: ValueId) -> Result<ValueId> {
    reflections.iter().rev().try_fold(x, |x, reflection| reflection.apply(b, x))
}

/// Q and R. Unless they are `full`, Q has no more columns than `a`.
pub fn qr(b: &Builder, a: ValueId, full: bool) -> Result<[ValueId; 2]> {
    let [rows, columns] = sides(b, a)?;
    let inner = if full { rows } else { rows.min(columns) };
    let (reflections, reflected) = reflections(b, a)?;
    let top = block(b, reflected, Span::range(0, inner), Span::ALL)?;
    let r = b.select(places(b, Comparison::LessEqual, [inner, columns])?, top, 0.0)?;
    Ok([times_q(b, &reflections, identities(b, a, [rows, inner])?)?, r])
}

/// The `x` that brings `a @ x` nearest to `rhs`, and the shortest of those. `a` must have full rank.
pub fn least_squares(b: &Builder, a: ValueId, rhs: ValueId) -> Result<ValueId> {
    let [rows, columns] = sides(b, a)?;
    require_rows(b, rhs, rows)?;
    let top = |x| block(b, x, Span::range(0, rows.min(columns)), Span::ALL);
    if rows < columns {
        let (reflections, reflected) = reflections(b, transposed(b, a)?)?;
        let leading = solve_triangular(b, transposed(b, top(reflected)?)?, rhs, true)?;
        return times_q(b, &reflections, with_rows(b, leading, [0, columns - rows], 0.0)?);
    }
    let (reflections, reflected) = reflections(b, a)?;
    let turned = reflections.iter().try_fold(rhs, |x, reflection| reflection.apply(b, x))?;
    solve_triangular(b, top(reflected)?, top(turned)?, false)
}

/// [`least_squares`], where `penalty` times the squares of `x` counts too.
pub fn ridge(b: &Builder, a: ValueId, rhs: ValueId, penalty: ValueId) -> Result<ValueId> {
    let [rows, columns] = sides(b, a)?;
    require_rows(b, rhs, rows)?;
    let pull = b.mul(identities(b, a, [columns; 2])?, b.op(Unary::Sqrt, &[penalty])?)?;
    least_squares(b, b.concat(&[a, pull], b.rank(a) - 2)?, with_rows(b, rhs, [0, columns], 0.0)?)
}
