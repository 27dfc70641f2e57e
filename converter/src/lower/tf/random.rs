//! The random operators that keep a generator of their own, as TFLite's do.

use xconv_ir::op::Distribution;
use xconv_ir::{DType, Op, Result, ValueId};

use crate::lower::compose::ROWS_OF;
use crate::lower::compose::draws::{draw, integers, truncated_normal};
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("RandomUniform", Rule::One(|c| floats(c, Distribution::Uniform))),
    ("RandomStandardNormal", Rule::One(|c| floats(c, Distribution::Normal))),
    ("TruncatedNormal", Rule::One(|c| truncated_normal(c, floats(c, Distribution::Uniform)?))),
    ("RandomUniformInt", Rule::One(|c| integers(c, seeds(c)?, c.int32_input(0)?, [c.input(1)?, c.input(2)?]))),
    ("Multinomial", Rule::One(categorical)),
    ("RandomShuffle", Rule::One(shuffle)),
];

/// TFLite's have 32 bits, as do all that TensorFlow's Python functions make.
fn seeds(c: &Call<'_>) -> Result<[i32; 2]> {
    Ok([c.get_or("seed", 0i64)?, c.get_or("seed2", 0i64)?].map(|seed| seed as i32))
}

fn floats(c: &Call<'_>, distribution: Distribution) -> Result<ValueId> {
    c.type_or("dtype", DType::F32)?;
    draw(c, distribution, seeds(c)?, &[c.int32_input(0)?])
}

fn categorical(c: &Call<'_>) -> Result<ValueId> {
    let distribution = Distribution::Categorical { to: c.type_or("output_dtype", DType::I64)? };
    draw(c, distribution, seeds(c)?, &[c.cast(c.input(0)?, DType::F32)?, c.int32_input(1)?])
}

/// Sorts the rows by a random key.
fn shuffle(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let seeds = seeds(c)?;
    let Some(&rows) = c.shape(x).first() else { return Ok(x) };
    let keys = draw(c, Distribution::Uniform, seeds, &[c.sizes(&[rows])?])?;
    let order = c.node(Op::TopK, &[keys, c.size(rows)?], Vec::new())?[1];
    c.op(ROWS_OF, &[x, order])
}
