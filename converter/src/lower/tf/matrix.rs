//! Bands and diagonals of matrices.

use xconv_ir::op::{Comparison, Reduction};
use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid, require, unsupported};

use crate::lower::builder::Span;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("MatrixBandPart", Rule::One(band)),
    ("MatrixDiag MatrixDiagV2 MatrixDiagV3", Rule::One(from_diagonal)),
    ("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", Rule::One(diagonal)),
    ("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", Rule::One(set_diagonal)),
    ("Diag", Rule::One(|c| of_rank(c, 1).and_then(|()| from_diagonal(c)))),
    ("DiagPart", Rule::One(|c| of_rank(c, 2).and_then(|()| diagonal(c)))),
    ("Cross", Rule::One(cross)),
];

fn of_rank(c: &Call<'_>, rank: usize) -> Result<()> {
    if c.rank(c.input(0)?) == rank { Ok(()) } else { Err(unsupported!("its operand must have rank {rank}")) }
}

fn last_sizes<const N: usize>(c: &Call<'_>, x: ValueId) -> Result<[Dim; N]> {
    c.shape(x).last_chunk().copied().ok_or_else(|| invalid!("{} has too few axes", c.ty(x)))
}

/// For each element of a matrix, its column less its row.
fn offsets(c: &Call<'_>, [rows, columns]: [Dim; 2]) -> Result<ValueId> {
    c.sub(c.iota(columns)?, c.expand_dims(c.iota(rows)?, &[1])?)
}

fn band(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let offsets = offsets(c, last_sizes(c, x)?)?;
    let mut inside = c.scalar(DType::Bool, 1.0);
    for (operand, comparison, sign) in [(1, Comparison::GreaterEqual, -1.0), (2, Comparison::LessEqual, 1.0)] {
        // A negative count keeps the whole triangle.
        let (count, most) = (c.input(operand)?, f64::from(i32::MAX));
        let count = c.select(c.binary(Comparison::Less, count, 0.0)?, most, c.minimum(count, most)?)?;
        if c.splat(count) != Some(most) {
            inside = c.and(inside, c.binary(comparison, offsets, c.mul(c.cast(count, DType::I32)?, sign)?)?)?;
        }
    }
    c.select(inside, x, 0.0)
}

/// Where the main diagonal lies. The later forms name a diagonal in an operand, which must be that one.
fn on_diagonal(c: &Call<'_>, choice: usize, sizes: [Dim; 2]) -> Result<ValueId> {
    c.ignore(&["align"]);
    if c.items.len() > choice && c.known_ints(c.input(choice)?, "diagonal")?.iter().any(|&offset| offset != 0) {
        return Err(unsupported!("only the main diagonal is supported"));
    }
    c.binary(Comparison::Equal, offsets(c, sizes)?, 0.0)
}

fn from_diagonal(c: &Call<'_>) -> Result<ValueId> {
    let (x, operands) = (c.input(0)?, c.inputs()?);
    let [size] = last_sizes(c, x)?;
    for &given in operands.iter().take(4).skip(2) {
        let given = c.known_int(given, "size")?;
        if given >= 0 && Dim::Fixed(given as usize) != size {
            return Err(unsupported!("only a square result is supported"));
        }
    }
    let background = operands.get(4).copied().unwrap_or_else(|| c.scalar(c.dtype(x), 0.0));
    c.select(on_diagonal(c, 1, [size; 2])?, c.expand_dims(x, &[c.rank(x)])?, background)
}

/// The axis of the last two that the main diagonal spans wholly, counted from the first of them.
fn shorter_side(sizes: [Dim; 2]) -> Result<usize> {
    match sizes.map(Dim::fixed) {
        [Some(rows), Some(columns)] => Ok(usize::from(columns < rows)),
        _ if sizes[0] == sizes[1] => Ok(0),
        _ => Err(unsupported!("the matrix must have fixed sizes: pass --input-shape")),
    }
}

fn diagonal(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let sizes = last_sizes(c, x)?;
    let alone = c.select(on_diagonal(c, 1, sizes)?, x, 0.0)?;
    c.reduce(Reduction::Sum, alone, &[c.rank(x) - 1 - shorter_side(sizes)?], false)
}

fn set_diagonal(c: &Call<'_>) -> Result<ValueId> {
    let (x, entries) = (c.input(0)?, c.input(1)?);
    let sizes = last_sizes(c, x)?;
    let is_on = on_diagonal(c, 2, sizes)?;
    // More runtimes have a select than the operator itself, which alone can tell the shorter side during a run.
    match shorter_side(sizes) {
        Ok(side) => c.select(is_on, c.expand_dims(entries, &[c.rank(x) - 1 - side])?, x),
        Err(_) => c.op(Op::SetDiagonal, &[x, entries]),
    }
}

fn cross(c: &Call<'_>) -> Result<ValueId> {
    let [x, y] = c.operands()?;
    require!(last_sizes::<1>(c, x)?[0].may_equal(3.into()), "{} does not hold vectors of three", c.ty(x));
    let axis = c.rank(x) - 1;
    let turned = |v, by| c.slice_axis(c.concat(&[v, v], axis)?, axis, Span::range(by, by + 3));
    c.sub(c.mul(turned(x, 1)?, turned(y, 2)?)?, c.mul(turned(x, 2)?, turned(y, 1)?)?)
}
