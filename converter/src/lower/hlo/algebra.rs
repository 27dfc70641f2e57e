//! Triangular systems and decompositions: HLO's own operators, and the LAPACK calls that JAX makes for a CPU.

use xconv_ir::op::{Comparison, Extreme, Reduction, Unary};
use xconv_ir::{DType, Op, Result, ValueId};

use crate::lower::compose::algebra::{self, places, sides, solve_triangular, transposed};
use crate::lower::walk::Call;

/// Which system a triangular matrix stands for.
struct System {
    is_lower: bool,
    is_transposed: bool,
    has_unit_diagonal: bool,
    /// Whether the matrix multiplies the unknowns from the left.
    is_left: bool,
}

impl System {
    /// `x @ a = rhs` is `aᵀ @ xᵀ = rhsᵀ`.
    fn solve(self, c: &Call<'_>) -> Result<ValueId> {
        let [mut a, rhs] = c.operands()?;
        if self.has_unit_diagonal {
            a = c.select(places(c, Comparison::Equal, sides(c, a)?)?, 1.0, a)?;
        }
        let turns_matrix = self.is_transposed == self.is_left;
        let a = turned(c, a, turns_matrix)?;
        let x = solve_triangular(c, a, turned(c, rhs, !self.is_left)?, self.is_lower != turns_matrix)?;
        turned(c, x, !self.is_left)
    }
}

fn turned(c: &Call<'_>, a: ValueId, turns: bool) -> Result<ValueId> {
    if turns { transposed(c, a) } else { Ok(a) }
}

fn cholesky_factor(c: &Call<'_>, is_lower: bool) -> Result<ValueId> {
    turned(c, algebra::cholesky(c, turned(c, c.input(0)?, !is_lower)?)?, !is_lower)
}

pub(super) fn cholesky(c: &Call<'_>) -> Result<ValueId> {
    cholesky_factor(c, c.flag("lower")?)
}

pub(super) fn triangular_solve(c: &Call<'_>) -> Result<ValueId> {
    let system = System {
        is_lower: c.flag("lower")?,
        is_transposed: c.get::<&str>("transpose_a")? != "NO_TRANSPOSE",
        has_unit_diagonal: c.flag("unit_diagonal")?,
        is_left: c.flag("left_side")?,
    };
    system.solve(c)
}

/// Whether one of LAPACK's options is this letter.
fn has_letter(c: &Call<'_>, option: &str, letter: u8) -> Result<bool> {
    Ok(c.get::<i64>(option)? == i64::from(letter))
}

pub(super) fn lapack_triangular_solve(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let system = System {
        is_lower: has_letter(c, "uplo", b'L')?,
        is_transposed: !has_letter(c, "trans_x", b'N')?,
        has_unit_diagonal: has_letter(c, "diag", b'U')?,
        is_left: has_letter(c, "side", b'L')?,
    };
    Ok(vec![system.solve(c)?])
}

/// The other triangle stays as it was.
pub(super) fn lapack_cholesky(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let is_lower = has_letter(c, "uplo", b'L')?;
    let factor = cholesky_factor(c, is_lower)?;
    let triangle =
        places(c, if is_lower { Comparison::GreaterEqual } else { Comparison::LessEqual }, sides(c, factor)?)?;
    let is_faulty = c.op(Unary::LogicalNot, &[c.binary(Comparison::Greater, factor, 0.0)?])?;
    Ok(vec![c.select(triangle, factor, c.input(0)?)?, status(c, is_faulty)?])
}

/// LAPACK counts rows from one.
pub(super) fn lapack_lu(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let [factors, exchanges] = algebra::lu(c, c.input(0)?)?;
    let is_zero = c.binary(Comparison::Equal, factors, 0.0)?;
    Ok(vec![factors, c.add(exchanges, 1.0)?, status(c, is_zero)?])
}

/// The number of the first row whose element on the diagonal `is_faulty`, or zero.
fn status(c: &Call<'_>, is_faulty: ValueId) -> Result<ValueId> {
    let rank = c.rank(is_faulty);
    let sides = [c.fixed_size(is_faulty, rank - 2)?, c.fixed_size(is_faulty, rank - 1)?];
    let faults = c.cast(c.and(is_faulty, places(c, Comparison::Equal, sides)?)?, DType::I32)?;
    let rows = c.reduce(Reduction::Max, faults, &[rank - 1], false)?;
    let first = c.op(Op::ArgReduce { extreme: Extreme::Max, axis: rank - 2, to: DType::I32 }, &[rows])?;
    c.mul(c.add(first, 1.0)?, c.reduce(Reduction::Max, rows, &[rank - 2], false)?)
}
