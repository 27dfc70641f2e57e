//! Determinants, inverses, decompositions and systems of equations.

use xconv_ir::{Result, ValueId};

use crate::lower::compose::algebra::{
    cholesky, determinant, inverse, log_determinant, solve, solve_triangular, transposed,
};
use crate::lower::compose::householder::{least_squares, qr, ridge};
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("MatrixDeterminant", Rule::One(|c| determinant(c, c.input(0)?))),
    ("LogMatrixDeterminant", Rule::Many(|c| log_determinant(c, c.input(0)?).map(Vec::from))),
    ("MatrixInverse", Rule::One(|c| inverse(c, matrix(c)?))),
    ("MatrixSolve", Rule::One(|c| solve(c, matrix(c)?, c.input(1)?))),
    ("MatrixTriangularSolve", Rule::One(substitute)),
    ("MatrixSolveLs", Rule::One(fit)),
    ("Cholesky", Rule::One(|c| cholesky(c, c.input(0)?))),
    ("Qr", Rule::Many(|c| qr(c, c.input(0)?, c.flag("full_matrices")?).map(Vec::from))),
];

const FULL_RANK: &str = "least squares need a matrix of full rank, where the source also takes one of lower rank";

fn matrix(c: &Call<'_>) -> Result<ValueId> {
    if c.flag("adjoint")? { transposed(c, c.input(0)?) } else { c.input(0) }
}

fn substitute(c: &Call<'_>) -> Result<ValueId> {
    solve_triangular(c, matrix(c)?, c.input(1)?, c.get_or("lower", true)? != c.flag("adjoint")?)
}

/// Only the fast form heeds the penalty.
fn fit(c: &Call<'_>) -> Result<ValueId> {
    let [a, rhs, penalty] = c.operands()?;
    let is_fast = c.get_or("fast", true)?;
    if !is_fast {
        c.warn(FULL_RANK);
    }
    if is_fast && c.splat(penalty) != Some(0.0) { ridge(c, a, rhs, penalty) } else { least_squares(c, a, rhs) }
}
