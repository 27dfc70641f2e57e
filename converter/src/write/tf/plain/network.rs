//! Convolutions, dense layers and pools. Weights move from TFLite's layouts to TensorFlow's.

use xconv_ir::op::{Convolution, Padding, PoolKind, Pooling};
use xconv_ir::shape::{convolved_size, window_span};
use xconv_ir::{Dim, Result, Tensor, unsupported};

use super::site::Site;
use crate::read::source::{Attribute, Id, Type};
use crate::write::tf::body::{Body, int, text};

pub(in crate::write::tf) fn padding_name(padding: Padding) -> &'static str {
    if padding == Padding::Same { "SAME" } else { "VALID" }
}

/// Values for the spatial axes, between a one for the batch and a one for the channels.
fn per_axis(spatial: &[usize]) -> Attribute {
    Attribute::List([&[1], spatial, &[1]].concat().into_iter().map(int).collect())
}

fn window(padding: Padding, strides: &[usize]) -> Vec<(&'static str, Attribute)> {
    vec![("padding", text(padding_name(padding))), ("strides", per_axis(strides))]
}

fn fixed_shape(body: &Body, filter: Id) -> Result<Vec<usize>> {
    body.shape(filter).into_iter().collect::<Option<_>>().ok_or_else(|| unsupported!("the filter has an open size"))
}

/// Adds the operand at `position`, if there is one and it is not zero.
fn add_bias(site: &Site<'_>, y: Id, position: usize) -> Id {
    match site.operands.get(position).filter(|&&bias| !site.body.is_zero(bias)) {
        Some(&bias) => site.give(if site.shape().len() < 2 { "AddV2" } else { "BiasAdd" }, &[y, bias], &[]),
        None => y,
    }
}

fn grouped(site: &Site<'_>, conv: &Convolution<2>, filter: Id) -> Id {
    let mut attributes = window(conv.padding, &conv.strides);
    attributes.extend((conv.dilations != [1; 2]).then(|| ("dilations", per_axis(&conv.dilations))));
    add_bias(site, site.give("Conv2D", &[site.operands[0], filter], &attributes), 2)
}

pub(super) fn conv_2d(site: &Site<'_>, conv: &Convolution<2>) -> Result<Id> {
    Ok(grouped(site, conv, site.body.transpose(site.operands[1], &[1, 2, 3, 0])?))
}

pub(super) fn depthwise_conv_2d(site: &Site<'_>, conv: &Convolution<2>) -> Result<Id> {
    let (body, x, filter) = (site.body, site.operands[0], site.operands[1]);
    // TensorFlow's depthwise kernel for the CPU needs equal strides, and does not dilate.
    let is_native = conv.dilations == [1; 2] && conv.strides[0] == conv.strides[1] && body.dtype(x).is_float();
    match (body.shape(x)[3], &body.shape(filter)[..]) {
        (Some(depth @ 1..), &[_, height @ Some(_), width @ Some(_), Some(channels)]) if is_native => {
            let filter = body.reshape(filter, vec![height, width, Some(depth), Some(channels / depth)])?;
            let y = site.give("DepthwiseConv2dNative", &[x, filter], &window(conv.padding, &conv.strides));
            Ok(add_bias(site, y, 2))
        }
        _ => Ok(grouped(site, conv, body.transpose(filter, &[1, 2, 0, 3])?)),
    }
}

/// A filter with zeros between its taps, since TensorFlow's 3-D kernels for the CPU do not dilate.
pub(in crate::write::tf) fn undilated(body: &Body, filter: Id, dilations: [usize; 3]) -> Result<Id> {
    if dilations == [1; 3] {
        return Ok(filter);
    }
    let open = |sizes: &[usize]| sizes.iter().copied().map(Some).collect();
    let (mut filter, mut shape) = (filter, fixed_shape(body, filter)?);
    for (axis, dilation) in dilations.into_iter().enumerate().filter(|&(_, dilation)| dilation > 1) {
        let (taps, inner) = (shape[..=axis].iter().product(), shape[axis + 1..].iter().product());
        let paddings = body.constant(Tensor::new(&[3, 2], vec![0, 0, 0, dilation as i32 - 1, 0, 0]));
        let rows = body.reshape(filter, open(&[taps, 1, inner]))?;
        shape[axis] *= dilation;
        let spread =
            body.reshape(body.shaped("Pad", &[rows, paddings], open(&[taps, dilation, inner])), open(&shape))?;
        shape[axis] -= dilation - 1;
        filter = body.shaped("Slice", &[spread, body.indices(&[0; 5]), body.indices(&shape)], open(&shape));
    }
    Ok(filter)
}

pub(super) fn conv_3d(site: &Site<'_>, conv: &Convolution<3>) -> Result<Id> {
    let operands = [site.operands[0], undilated(site.body, site.operands[1], conv.dilations)?];
    Ok(add_bias(site, site.give("Conv3D", &operands, &window(conv.padding, &conv.strides)), 2))
}

/// `filter` is `[taps..., out, in]`, and has no dilation left.
pub(super) fn transpose_conv<const N: usize>(site: &Site<'_>, conv: &Convolution<N>, filter: Id) -> Result<Id> {
    let (body, x) = (site.body, site.operands[0]);
    let (from, to, taps) = (body.shape(x), site.shape(), fixed_shape(body, filter)?);
    for axis in 0..N {
        if let (Some(from), Some(to)) = (from[axis + 1], to[axis + 1])
            && convolved_size(to.into(), window_span(taps[axis], 1), conv.strides[axis], conv.padding)?
                != Dim::Fixed(from)
        {
            return Err(unsupported!("TensorFlow has no transposed convolution from a size of {from} to {to}"));
        }
    }
    let op = if N == 2 { "Conv2DBackpropInput" } else { "Conv3DBackpropInputV2" };
    Ok(add_bias(site, site.give(op, &[site.operands[2], filter, x], &window(conv.padding, &conv.strides)), 3))
}

pub(super) fn fully_connected(site: &Site<'_>) -> Result<Id> {
    let (body, x, weights) = (site.body, site.operands[0], site.operands[1]);
    let (shape, depth) = (site.shape(), body.shape(weights)[1]);
    let by_rows = [("transpose_b", Attribute::Bool(true))];
    let y = match shape[..] {
        [channels] => {
            let ty = Type { shape: Some(vec![Some(1), channels]), ..body.ty(x) };
            let row = body.one("MatMul", &[body.reshape(x, vec![Some(1), depth])?, weights], &by_rows, ty);
            body.reshape(row, shape)?
        }
        [rows, _] => {
            let x = if body.shape(x) == [rows, depth] || depth.is_some() {
                body.reshape(x, vec![rows, depth])?
            } else {
                return Err(unsupported!("the weights have an open depth"));
            };
            site.give("MatMul", &[x, weights], &by_rows)
        }
        _ => site.give("BatchMatMulV2", &[x, weights], &[("adj_y", Attribute::Bool(true))]),
    };
    Ok(add_bias(site, y, 2))
}

pub(super) fn pool(site: &Site<'_>, pooling: &Pooling) -> Id {
    let mut attributes = window(pooling.padding, &pooling.strides);
    attributes.push(("ksize", per_axis(&pooling.window)));
    site.direct(if pooling.kind == PoolKind::Max { "MaxPool" } else { "AvgPool" }, &attributes)
}

pub(super) fn l2_normalize(site: &Site<'_>) -> Id {
    let (body, x, mut shape) = (site.body, site.operands[0], site.shape());
    let axis = shape.len() - 1;
    shape[axis] = Some(1);
    let ty = Type { shape: Some(shape), ..body.ty(x) };
    let operands = [body.alike("Square", &[x]), body.indices(&[axis])];
    let norm = body.alike("Sqrt", &[body.one("Sum", &operands, &[("keep_dims", Attribute::Bool(true))], ty)]);
    body.alike("RealDiv", &[x, body.with_number("Maximum", norm, 1e-6)])
}
