//! Matrix products and contractions.

use xconv_ir::{Result, ValueId, invalid, require};

use super::operands::{biased, gather};
use crate::lower::builder::Builder;
use crate::lower::compose::algebra::determinant;
use crate::lower::compose::contraction::matmul;
use crate::lower::walk::{Call, Item, Row, Rule};
use crate::read::source::Attribute;

pub(super) const ROWS: &[Row] = &[
    ("MatMul", Rule::Formula2(matrix_product)),
    ("Gemm", Rule::One(|c| general_product(c, c.input(0)?, c.input(1)?, c.given(2)?))),
    ("GroupedMatMul", Rule::One(grouped_product)),
    ("Det", Rule::One(|c| determinant(c, c.input(0)?))),
    ("Einsum", Rule::One(einsum)),
];

/// NumPy's `matmul`, in which a vector is a row on the left and a column on the right.
pub(super) fn matrix_product(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    if b.rank(y) == 1 {
        let column = matrix_product(b, x, b.expand_dims(y, &[1])?)?;
        return b.squeeze(column, &[b.rank(column) - 1]);
    }
    if b.rank(x) == 1 {
        let row = matrix_product(b, b.expand_dims(x, &[0])?, y)?;
        return b.squeeze(row, &[b.rank(row) - 2]);
    }
    matmul(b, x, y, false, false)
}

pub(super) fn general_product(c: &Call<'_>, x: ValueId, y: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let scaled = |value: ValueId, name| match c.get_or(name, 1.0f64)? {
        1.0 => Ok(value),
        factor if factor.fract() != 0.0 && c.dtype(value).is_integer() => Err(invalid!("its {name} is not whole")),
        factor => c.mul(value, factor),
    };
    let transposes_x = c.is_set("transA", false)?;
    let transposes_y = c.is_set("transB", false)?;
    let product = match c.rank(x) {
        1 => c.squeeze(matmul(c, c.expand_dims(x, &[0])?, y, false, transposes_y)?, &[0])?,
        _ => matmul(c, x, y, transposes_x, transposes_y)?,
    };
    let has_bias = c.get_or("beta", 1.0f64)? != 0.0;
    let bias = bias.filter(|_| has_bias).map(|bias| scaled(bias, "beta")).transpose()?;
    biased(c, scaled(product, "alpha")?, bias)
}

/// Each row against the matrices that its indices choose.
fn grouped_product(c: &Call<'_>) -> Result<ValueId> {
    let choices = c.int32_input(2)?;
    c.dims_of::<2>(choices)?;
    let rows = c.expand_dims(c.input(0)?, &[1, 2])?;
    let products = matmul(c, rows, gather(c, c.input(1)?, 0, choices)?, false, c.is_set("transB", false)?)?;
    let bias = c.given(3)?.map(|bias| gather(c, bias, 0, choices)).transpose()?;
    biased(c, c.squeeze(products, &[2])?, bias)
}

/// An ellipsis if `subscripts` has one, and then its distinct letters that `is_kept` accepts, in alphabetical order.
fn labels(subscripts: &str, is_kept: impl Fn(char) -> bool) -> String {
    let letters: std::collections::BTreeSet<char> = subscripts.chars().filter(char::is_ascii_alphabetic).collect();
    let ellipsis = if subscripts.contains("...") { "..." } else { "" };
    ellipsis.chars().chain(letters.into_iter().filter(|&letter| is_kept(letter))).collect()
}

/// As TensorFlow's operator, which needs its result spelt out, and takes at most two operands at a time.
fn einsum(c: &Call<'_>) -> Result<ValueId> {
    let equation: String = c.get::<&str>("equation")?.split_whitespace().collect();
    let (sides, result) = match equation.split_once("->") {
        Some((sides, result)) => (sides, result.to_owned()),
        None => (&equation[..], labels(&equation, |letter| equation.matches(letter).count() == 1)),
    };
    let mut subscripts: Vec<String> = sides.split(',').map(str::to_owned).collect();
    let mut operands = c.inputs()?;
    require!(subscripts.len() == operands.len(), "the equation {equation} does not fit its operands");
    let contracted = |sides: &[String], result: &str, operands: &[ValueId]| {
        let equation = Attribute::Text(format!("{}->{result}", sides.join(",")));
        let items: Vec<Item> = operands.iter().copied().map(Item::Value).collect();
        c.value(&c.stand_in("tf.Einsum", [("equation".to_owned(), equation)].into(), Vec::new(), &items)?[0])
    };
    while operands.len() > 2 {
        let needed = subscripts[2..].concat() + &result;
        let kept = labels(&subscripts[..2].concat(), |letter| needed.contains(letter));
        let product = contracted(&subscripts[..2], &kept, &operands[..2])?;
        operands.splice(..2, [product]);
        subscripts.splice(..2, [kept]);
    }
    contracted(&subscripts, &result, &operands)
}
