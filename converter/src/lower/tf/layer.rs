//! Dense layers, biases and normalizations, and the fused layers that Grappler leaves in a graph.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::{Op, Result, ValueId, invalid, unsupported};

use super::convolution::{convolve, convolve_depthwise};
use crate::lower::compose::contraction::matmul;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("MatMul", Rule::One(matrix_product)),
    ("BatchMatMul BatchMatMulV2 BatchMatMulV3", Rule::One(batch_product)),
    ("BiasAdd BiasAddV1", Rule::One(|c| c.operands().and_then(|[x, bias]| add_bias(c, x, bias)))),
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", Rule::Many(batch_norm)),
    ("BatchNormWithGlobalNormalization", Rule::One(global_batch_norm)),
    ("LRN", Rule::One(local_response_norm)),
    ("Softmax", Rule::One(|c| c.op(Op::Softmax { beta: 1.0 }, &c.inputs()?))),
    ("LogSoftmax", Rule::One(|c| c.op(Op::LogSoftmax, &c.inputs()?))),
    ("SoftmaxCrossEntropyWithLogits", Rule::Many(cross_entropy)),
    ("SparseSoftmaxCrossEntropyWithLogits", Rule::Many(sparse_cross_entropy)),
    ("_FusedConv2D _FusedConv3D", Rule::One(|c| fused_steps(c, convolve(c)?))),
    ("_FusedDepthwiseConv2dNative FusedDepthwiseConv2dNative", Rule::One(|c| fused_steps(c, convolve_depthwise(c)?))),
    ("_FusedMatMul", Rule::One(|c| fused_steps(c, matrix_product(c)?))),
];

fn matrix_product(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["grad_a", "grad_b"]);
    matmul(c, c.input(0)?, c.input(1)?, c.flag("transpose_a")?, c.flag("transpose_b")?)
}

fn batch_product(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["grad_x", "grad_y"]);
    let [x, y] = c.operands()?;
    let dtype = c.type_or("Tout", c.dtype(x))?;
    if dtype == xconv_ir::DType::C64 {
        return Err(unsupported!("TFLite has no product of complex matrices"));
    }
    matmul(c, c.cast(x, dtype)?, c.cast(y, dtype)?, c.flag("adj_x")?, c.flag("adj_y")?)
}

/// A vector with one entry for each channel, shaped to broadcast against `x`.
pub(super) fn by_channel(c: &Call<'_>, x: ValueId, vector: ValueId) -> Result<ValueId> {
    let trailing = if c.channels_first()? { c.rank(x).saturating_sub(2) } else { 0 };
    c.expand_dims(vector, &(1..=trailing).collect::<Vec<_>>())
}

pub(super) fn all_but_channels(c: &Call<'_>, x: ValueId) -> Result<Vec<usize>> {
    let channels = if c.channels_first()? { 1 } else { c.rank(x).saturating_sub(1) };
    Ok((0..c.rank(x)).filter(|&axis| axis != channels).collect())
}

fn add_bias(c: &Call<'_>, x: ValueId, bias: ValueId) -> Result<ValueId> {
    c.add(x, by_channel(c, x, bias)?)
}

/// As one product and one sum, which fold into the layer before.
fn normalize(c: &Call<'_>, x: ValueId, [scale, offset, mean, variance]: [ValueId; 4], epsilon: f64) -> Result<ValueId> {
    let factor = c.mul(scale, c.op(Unary::Rsqrt, &[c.add(variance, epsilon)?])?)?;
    add_bias(c, c.mul(x, by_channel(c, x, factor)?)?, c.sub(offset, c.mul(mean, factor)?)?)
}

/// The result, the running mean and variance, and what the gradient takes: the mean and variance that were used.
fn batch_norm(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["U"]);
    let [x, scale, offset, running_mean, running_variance] = c.operands()?;
    let epsilon = c.get_or("epsilon", 1e-4)?;
    let share = c.get_or("exponential_avg_factor", 1.0)?;
    let unused = c.scalar(c.dtype(x), 0.0);
    if !c.get_or("is_training", true)? {
        let y = normalize(c, x, [scale, offset, running_mean, running_variance], epsilon)?;
        return Ok(vec![y, running_mean, running_variance, running_mean, running_variance, unused]);
    }
    let others = all_but_channels(c, x)?;
    let mean = c.reduce(Reduction::Mean, x, &others, true)?;
    let variance = c.reduce(Reduction::Mean, c.binary(Binary::SquaredDifference, x, mean)?, &others, true)?;
    let factor = c.mul(by_channel(c, x, scale)?, c.op(Unary::Rsqrt, &[c.add(variance, epsilon)?])?)?;
    let y = add_bias(c, c.mul(c.sub(x, mean)?, factor)?, offset)?;

    let mean = c.squeeze(mean, &others)?;
    let variance = c.squeeze(variance, &others)?;
    let count = c.product(&others.iter().map(|&axis| c.shape(x)[axis]).collect::<Vec<_>>())?;
    let count = c.cast(c.size(count)?, c.dtype(x))?;
    let unbiased = c.mul(variance, c.div(count, c.maximum(c.sub(count, 1.0)?, 1.0)?)?)?;
    // With a share of one, the running statistics may be empty.
    let moved = |old, new| if share == 1.0 { Ok(new) } else { c.add(c.mul(old, 1.0 - share)?, c.mul(new, share)?) };
    Ok(vec![y, moved(running_mean, mean)?, moved(running_variance, unbiased)?, mean, variance, unused])
}

fn global_batch_norm(c: &Call<'_>) -> Result<ValueId> {
    let [x, mean, variance, offset, scale] = c.operands()?;
    let scale = if c.get("scale_after_normalization")? { scale } else { c.scalar(c.dtype(x), 1.0) };
    normalize(c, x, [scale, offset, mean, variance], c.get("variance_epsilon")?)
}

fn local_response_norm(c: &Call<'_>) -> Result<ValueId> {
    let op = Op::LocalResponseNorm {
        radius: c.get_or("depth_radius", 5)?,
        bias: c.get_or("bias", 1.0)?,
        alpha: c.get_or("alpha", 1.0)?,
        beta: c.get_or("beta", 0.5)?,
    };
    c.op(op, &c.inputs()?)
}

/// The loss, and its gradient.
fn cross_entropy(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let [logits, labels] = c.operands()?;
    let sums = c.reduce(Reduction::Sum, c.mul(labels, c.op(Op::LogSoftmax, &[logits])?)?, &[1], false)?;
    Ok(vec![c.op(Unary::Neg, &[sums])?, c.sub(c.op(Op::Softmax { beta: 1.0 }, &[logits])?, labels)?])
}

fn sparse_cross_entropy(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let [logits, labels] = c.operands()?;
    let operands = [c.op(Op::LogSoftmax, &[logits])?, c.expand_dims(labels, &[1])?];
    let picked = c.squeeze(c.op(Op::Gather { axis: 1, batch_dims: 1 }, &operands)?, &[1])?;
    let [on, off] = [1.0, 0.0].map(|number| c.scalar(c.dtype(logits), number));
    let targets = c.op(Op::OneHot { axis: 1 }, &[labels, c.size(c.shape(logits)[1])?, on, off])?;
    Ok(vec![c.op(Unary::Neg, &[picked])?, c.sub(c.op(Op::Softmax { beta: 1.0 }, &[logits])?, targets)?])
}

/// Applies the `fused_ops` in turn. They take their own operands from the third on.
fn fused_steps(c: &Call<'_>, mut x: ValueId) -> Result<ValueId> {
    c.ignore(&["num_args", "num_host_args", "epsilon", "leakyrelu_alpha"]);
    if c.get_or("filter_format", "HWIO")? != "HWIO" {
        return Err(unsupported!("its attribute filter_format must be HWIO"));
    }
    let mut operands = c.inputs()?.into_iter().skip(2);
    let mut next = || operands.next().ok_or_else(|| invalid!("a fused step lacks its operand"));
    for step in c.get_or::<Vec<&str>>("fused_ops", Vec::new())? {
        x = match step {
            "BiasAdd" => add_bias(c, x, next()?),
            "Add" => c.add(x, next()?),
            "FusedBatchNorm" => normalize(c, x, [next()?, next()?, next()?, next()?], c.get_or("epsilon", 1e-4)?),
            "Relu" => c.op(Unary::Relu, &[x]),
            "Relu6" => c.op(Unary::Relu6, &[x]),
            "Elu" => c.op(Unary::Elu, &[x]),
            "Tanh" => c.op(Unary::Tanh, &[x]),
            "Sigmoid" => c.op(Unary::Logistic, &[x]),
            "GeluExact" => c.op(Unary::Gelu, &[x]),
            "GeluApproximate" => c.op(Unary::GeluTanh, &[x]),
            "LeakyRelu" => c.op(Op::LeakyRelu { alpha: c.get_or("leakyrelu_alpha", 0.2)? }, &[x]),
            "Prelu" => c.binary(Binary::Prelu, x, next()?),
            other => Err(unsupported!("its fused step {other} is not supported")),
        }?;
    }
    Ok(x)
}
