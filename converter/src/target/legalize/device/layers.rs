//! Layers and pools, with the parts that a device does not take as operators of their own.

use xconv_capabilities::{Fault, Feature};
use xconv_ir::op::{Activation, Convolution, Padding, Pooling};
use xconv_ir::traits::Role;
use xconv_ir::{Op, Result, ValueId};

use super::super::{Site, one};
use super::fixed_shape;
use crate::lower::builder::Span;

pub(super) fn respell(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    if !matches!(fault, Fault::Form(_) | Fault::FusedActivation) {
        return Ok(None);
    }
    let is_npu = site.capabilities.has(Feature::Npu);
    let is_supplied = |role| {
        let operand = site.op.traits().position(role).and_then(|position| site.inputs.get(position));
        operand.is_some_and(|&own| !site.is_weight(own))
    };
    let has_activation = site.op.activation() != Activation::None;
    one(match *site.op {
        Op::Conv2D(layer @ Convolution { padding: Padding::Same, dilations: [1, 1], .. }) if is_npu => {
            let filter = fixed_shape(site, site.inputs[1])?;
            let padded = site.pad(site.inputs[0], &margins(site, [filter[1], filter[2]], layer.strides)?, None)?;
            let unpadded = Op::Conv2D(Convolution { padding: Padding::Valid, ..layer });
            site.op(unpadded, &[&[padded], &site.inputs[1..]].concat())
        }
        Op::Pool2D(pool @ Pooling { padding: Padding::Same, .. })
            if margins(site, pool.window, pool.strides)? == [[0, 0]; 4] =>
        {
            site.op(Op::Pool2D(Pooling { padding: Padding::Valid, ..pool }), site.inputs)
        }
        _ if fault == Fault::FusedActivation => unfused(site),
        _ if is_npu || !site.op.traits().is_layer() => return Ok(None),
        _ if has_activation && is_supplied(Role::Bias) => unfused(site),
        _ if is_supplied(Role::Bias) => with_bias_added(site),
        Op::FullyConnected { .. } if is_supplied(Role::Weights) && has_activation => unfused(site),
        Op::FullyConnected { .. } => return dense(site, is_supplied(Role::Weights)),
        Op::Conv2D(layer) if layer.strides != [1, 1] && fixed_shape(site, site.inputs[1])?[1..3] == [1, 1] => {
            let [rows, columns] = layer.strides.map(|stride| Span { step: stride as i64, ..Span::ALL });
            let pixels = site.slice(site.inputs[0], &[Span::ALL, rows, columns, Span::ALL])?;
            site.op(Op::Conv2D(Convolution { strides: [1, 1], ..layer }), &[&[pixels], &site.inputs[1..]].concat())
        }
        Op::TransposeConv2D(layer @ Convolution { padding: Padding::Same, .. }) => cropped(site, layer),
        _ => return Ok(None),
    })
}

/// What `SAME` padding adds to each axis of the input.
fn margins(site: &Site<'_>, window: [usize; 2], strides: [usize; 2]) -> Result<[[usize; 2]; 4]> {
    let shape = fixed_shape(site, site.inputs[0])?;
    let [rows, columns] = [0, 1].map(|axis| Padding::Same.amounts(shape[axis + 1], window[axis], strides[axis]));
    Ok([[0, 0], rows, columns, [0, 0]])
}

fn unfused(site: &Site<'_>) -> Result<ValueId> {
    let mut op = site.op.clone();
    let activation = op.activation_mut().map(std::mem::take).and_then(Activation::unfused);
    let sums = site.op(op, site.inputs)?;
    activation.map_or(Ok(sums), |clamp| site.op(clamp, &[sums]))
}

/// The bias is the last operand of every layer.
fn with_bias_added(site: &Site<'_>) -> Result<ValueId> {
    let mut inputs = site.inputs.to_vec();
    let bias = inputs[inputs.len() - 1];
    let zeros = site.materialized(site.filled(site.dtype(bias), &site.shape(bias), 0.0)?);
    inputs[site.inputs.len() - 1] = zeros;
    site.add(site.again(&inputs)?[0], bias)
}

/// A dense layer on a matrix of rows. Weights that a run supplies make it a matrix product.
fn dense(site: &Site<'_>, has_supplied_weights: bool) -> Result<Option<Vec<ValueId>>> {
    let (x, weights) = (site.inputs[0], site.inputs[1]);
    let depth = fixed_shape(site, weights)?[1];
    let rows = site.op(Op::Reshape, &[x, site.ints(&[-1, depth as i64])?])?;
    if has_supplied_weights {
        let product = Op::BatchMatMul { transpose_x: false, transpose_y: true, asymmetric_inputs: false };
        let sums = site.op(product, &[rows, weights])?;
        return one(site.restored(site.inputs.get(2).map_or(Ok(sums), |&bias| site.add(sums, bias))?));
    }
    let keeps_rank = site.rank(x) > 1 && site.rank(x) == site.rank(site.result()?);
    let has_rows = keeps_rank && site.shape(x).last() == Some(&depth.into());
    if has_rows { Ok(None) } else { one(site.restored(site.again_on(rows)?[0])) }
}

/// A transposed convolution without padding, and a slice that takes off what `SAME` would have.
fn cropped(site: &Site<'_>, layer: Convolution<2>) -> Result<ValueId> {
    let (x, filter) = (fixed_shape(site, site.inputs[0])?, fixed_shape(site, site.inputs[1])?);
    let wanted = fixed_shape(site, site.result()?)?;
    let mut whole = wanted.clone();
    for axis in [1, 2] {
        let reach = (x[axis] - 1) * layer.strides[axis - 1] + filter[axis];
        whole[axis] = reach.max(wanted[axis]);
    }
    let starts: Vec<usize> = whole.iter().zip(&wanted).map(|(whole, wanted)| (whole - wanted) / 2).collect();
    let mut inputs = site.inputs.to_vec();
    inputs[2] = site.ints(&whole)?;
    let uncropped = site.op(Op::TransposeConv2D(Convolution { padding: Padding::Valid, ..layer }), &inputs)?;
    site.op(Op::Slice, &[uncropped, site.ints(&starts)?, site.ints(&wanted)?])
}
