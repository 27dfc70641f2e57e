//! Random numbers. ONNX prescribes no generator, so a seed only makes the numbers the same each time.

use xconv_ir::op::Distribution;
use xconv_ir::{DType, Result, ValueId};

use crate::lower::compose::draws::draw;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("RandomUniform RandomUniformLike", Rule::One(uniform)),
    ("RandomNormal RandomNormalLike", Rule::One(normal)),
    ("Multinomial", Rule::One(categorical)),
];

fn seeds(c: &Call<'_>) -> Result<[i32; 2]> {
    Ok(c.optional::<f32>("seed")?.map_or([0, 0], |seed| [1, seed.to_bits().cast_signed()]))
}

fn standard(c: &Call<'_>, distribution: Distribution) -> Result<ValueId> {
    c.numbered_type("dtype")?;
    let shape = match c.given(0)? {
        Some(like) => c.shape_of(like)?,
        None => c.ints(&c.get::<Vec<i64>>("shape")?)?,
    };
    draw(c, distribution, seeds(c)?, &[shape])
}

fn uniform(c: &Call<'_>) -> Result<ValueId> {
    let low: f64 = c.get_or("low", 0.0)?;
    c.add(c.mul(standard(c, Distribution::Uniform)?, c.get_or("high", 1.0)? - low)?, low)
}

fn normal(c: &Call<'_>) -> Result<ValueId> {
    c.add(c.mul(standard(c, Distribution::Normal)?, c.get_or("scale", 1.0)?)?, c.get_or("mean", 0.0)?)
}

fn categorical(c: &Call<'_>) -> Result<ValueId> {
    let distribution = Distribution::Categorical { to: c.numbered_type("dtype")?.unwrap_or(DType::I32) };
    draw(c, distribution, seeds(c)?, &[c.input(0)?, c.int(c.get_or("sample_size", 1i64)?)?])
}
