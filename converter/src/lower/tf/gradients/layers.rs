//! The gradients of biases and normalizations.

use xconv_ir::op::{Binary, Comparison, Reduction, Unary};
use xconv_ir::{DType, Result, ValueId};

use crate::lower::compose::contraction::matmul;
use crate::lower::tf::layer::{all_but_channels, by_channel};
use crate::lower::walk::{Call, Row, Rule};

pub(in crate::lower::tf) const ROWS: &[Row] = &[
    ("BiasAddGrad", Rule::One(|c| channel_sums(c, c.input(0)?))),
    ("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", Rule::Many(batch_norm)),
    ("LRNGrad", Rule::One(local_response_norm)),
];

fn channel_sums(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    c.reduce(Reduction::Sum, x, &all_but_channels(c, x)?, false)
}

/// The gradients of the input, the scale and the offset.
fn batch_norm(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["U"]);
    let dy = c.input(0)?;
    let x = c.input(1)?;
    let [scale, mean, variance] = [2, 3, 4].map(|position| by_channel(c, x, c.input(position)?));
    let inverse_deviation = c.op(Unary::Rsqrt, &[c.add(variance?, c.get_or("epsilon", 1e-4)?)?])?;
    let normalized = c.mul(c.sub(x, mean?)?, inverse_deviation)?;
    let weighted = c.mul(dy, normalized)?;
    let mut direct = dy;
    if c.get_or("is_training", true)? {
        // Each element also moves the mean and the variance of its batch.
        let mean = |x| c.reduce(Reduction::Mean, x, &all_but_channels(c, x)?, true);
        direct = c.sub(c.sub(dy, mean(dy)?)?, c.mul(normalized, mean(weighted)?)?)?;
    }
    let dx = c.mul(direct, c.mul(scale?, inverse_deviation)?)?;
    Ok(vec![dx, channel_sums(c, weighted)?, channel_sums(c, dy)?])
}

fn local_response_norm(c: &Call<'_>) -> Result<ValueId> {
    let [dy, x, y] = c.operands()?;
    let alpha = c.get_or("alpha", 1.0)?;
    let beta = c.get_or("beta", 0.5)?;
    let radius = c.get_or::<usize>("depth_radius", 5)?.min(i32::MAX as usize);
    let channels = c.iota(c.fixed_size(x, 3)?.into())?;
    let distances = c.op(Unary::Abs, &[c.sub(channels, c.expand_dims(channels, &[1])?)?])?;
    let band = c.cast(c.binary(Comparison::LessEqual, distances, radius as f64)?, DType::F32)?;
    let window_sums = |x| matmul(c, x, band, false, false);

    let norm = c.add(c.mul(window_sums(c.mul(x, x)?)?, alpha)?, c.get_or("bias", 1.0)?)?;
    let through_norms = c.mul(x, window_sums(c.div(c.mul(dy, y)?, norm)?)?)?;
    c.sub(c.mul(dy, c.binary(Binary::Pow, norm, -beta)?)?, c.mul(through_norms, 2.0 * alpha * beta)?)
}
