//! The operators whose attributes are all in their table of options.

use super::subgraph::Operator;
use crate::op::{Binary, Convolution, Interpolation, PoolKind, Pooling, Unary};
use crate::tflite::schema::{ActivationFunctionType, FullyConnectedOptionsWeightsFormat, MirrorPadMode};
use crate::{Op, Result, invalid, require, unsupported};

pub(super) fn required<T>(table: Option<T>) -> Result<T> {
    table.ok_or_else(|| invalid!("the options are missing"))
}

/// A field of options that a file may leave out. TFLite then takes it for zero.
pub(super) fn field<T, F: Default>(table: Option<T>, read: impl FnOnce(T) -> F) -> F {
    table.map(read).unwrap_or_default()
}

pub(super) fn count(value: i32) -> Result<usize> {
    usize::try_from(value).map_err(|_| invalid!("an option of {value} cannot be negative"))
}

fn positive<const N: usize>(values: [i32; N]) -> Result<[usize; N]> {
    require!(values.iter().all(|&value| value > 0), "strides, dilations and windows must be positive: {values:?}");
    Ok(values.map(|value| value as usize))
}

pub(super) fn require_unfused(activation: ActivationFunctionType) -> Result<()> {
    match activation {
        ActivationFunctionType::NONE => Ok(()),
        other => Err(unsupported!("the fused activation {other:?} is not supported")),
    }
}

pub(super) fn add(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_add_options();
    Ok(Op::Binary(Binary::Add, field(table, |table| table.fused_activation_function()).try_into()?))
}

pub(super) fn sub(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_sub_options();
    Ok(Op::Binary(Binary::Sub, field(table, |table| table.fused_activation_function()).try_into()?))
}

pub(super) fn mul(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_mul_options();
    Ok(Op::Binary(Binary::Mul, field(table, |table| table.fused_activation_function()).try_into()?))
}

pub(super) fn div(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_div_options();
    Ok(Op::Binary(Binary::Div, field(table, |table| table.fused_activation_function()).try_into()?))
}

pub(super) fn gelu(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_gelu_options();
    Ok(Op::Unary(if field(table, |table| table.approximate()) { Unary::GeluTanh } else { Unary::Gelu }))
}

pub(super) fn leaky_relu(operator: &Operator<'_>) -> Result<Op> {
    let table = required(operator.table.builtin_options_as_leaky_relu_options())?;
    Ok(Op::LeakyRelu { alpha: table.alpha() })
}

pub(super) fn softmax(operator: &Operator<'_>) -> Result<Op> {
    let table = required(operator.table.builtin_options_as_softmax_options())?;
    Ok(Op::Softmax { beta: table.beta() })
}

pub(super) fn conv_2d(operator: &Operator<'_>) -> Result<Op> {
    let table = required(operator.table.builtin_options_as_conv_2_doptions())?;
    Ok(Op::Conv2D(Convolution {
        padding: table.padding().try_into()?,
        strides: positive([table.stride_h(), table.stride_w()])?,
        dilations: positive([table.dilation_h_factor(), table.dilation_w_factor()])?,
        activation: table.fused_activation_function().try_into()?,
    }))
}

pub(super) fn depthwise_conv_2d(operator: &Operator<'_>) -> Result<Op> {
    let table = required(operator.table.builtin_options_as_depthwise_conv_2_doptions())?;
    Ok(Op::DepthwiseConv2D(Convolution {
        padding: table.padding().try_into()?,
        strides: positive([table.stride_h(), table.stride_w()])?,
        dilations: positive([table.dilation_h_factor(), table.dilation_w_factor()])?,
        activation: table.fused_activation_function().try_into()?,
    }))
}

pub(super) fn transpose_conv(operator: &Operator<'_>) -> Result<Op> {
    let table = required(operator.table.builtin_options_as_transpose_conv_options())?;
    Ok(Op::TransposeConv2D(Convolution {
        padding: table.padding().try_into()?,
        strides: positive([table.stride_h(), table.stride_w()])?,
        dilations: [1, 1],
        activation: table.fused_activation_function().try_into()?,
    }))
}

pub(super) fn conv_3d(operator: &Operator<'_>) -> Result<Convolution<3>> {
    let table = required(operator.table.builtin_options_as_conv_3_doptions())?;
    Ok(Convolution {
        padding: table.padding().try_into()?,
        strides: positive([table.stride_d(), table.stride_h(), table.stride_w()])?,
        dilations: positive([table.dilation_d_factor(), table.dilation_h_factor(), table.dilation_w_factor()])?,
        activation: table.fused_activation_function().try_into()?,
    })
}

pub(super) fn fully_connected(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_fully_connected_options();
    if field(table, |table| table.weights_format()) != FullyConnectedOptionsWeightsFormat::DEFAULT {
        return Err(unsupported!("shuffled weights are not supported"));
    }
    Ok(Op::FullyConnected {
        activation: field(table, |table| table.fused_activation_function()).try_into()?,
        keep_dims: field(table, |table| table.keep_num_dims()),
        asymmetric_inputs: field(table, |table| table.asymmetric_quantize_inputs()),
    })
}

pub(super) fn batch_matmul(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_batch_mat_mul_options();
    Ok(Op::BatchMatMul {
        transpose_x: field(table, |table| table.adj_x()),
        transpose_y: field(table, |table| table.adj_y()),
        asymmetric_inputs: field(table, |table| table.asymmetric_quantize_inputs()),
    })
}

pub(super) fn pooling(kind: PoolKind, operator: &Operator<'_>) -> Result<Pooling> {
    let table = required(operator.table.builtin_options_as_pool_2_doptions())?;
    Ok(Pooling {
        kind,
        padding: table.padding().try_into()?,
        window: positive([table.filter_height(), table.filter_width()])?,
        strides: positive([table.stride_h(), table.stride_w()])?,
        activation: table.fused_activation_function().try_into()?,
    })
}

pub(super) fn l2_normalization(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_l2_norm_options();
    require_unfused(field(table, |table| table.fused_activation_function()))?;
    Ok(Op::L2Normalize)
}

pub(super) fn local_response_normalization(operator: &Operator<'_>) -> Result<Op> {
    let table = required(operator.table.builtin_options_as_local_response_normalization_options())?;
    let radius = count(table.radius())?;
    Ok(Op::LocalResponseNorm { radius, bias: table.bias(), alpha: table.alpha(), beta: table.beta() })
}

pub(super) fn mirror_pad(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_mirror_pad_options();
    Ok(Op::MirrorPad { symmetric: field(table, |table| table.mode()) != MirrorPadMode::REFLECT })
}

pub(super) fn depth_to_space(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_depth_to_space_options();
    Ok(Op::DepthToSpace { block: count(field(table, |table| table.block_size()))? })
}

pub(super) fn space_to_depth(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_space_to_depth_options();
    Ok(Op::SpaceToDepth { block: count(field(table, |table| table.block_size()))? })
}

pub(super) fn resize_bilinear(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_resize_bilinear_options();
    Ok(Op::Resize {
        method: Interpolation::Bilinear,
        align_corners: field(table, |table| table.align_corners()),
        half_pixel_centers: field(table, |table| table.half_pixel_centers()),
    })
}

pub(super) fn resize_nearest_neighbor(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_resize_nearest_neighbor_options();
    Ok(Op::Resize {
        method: Interpolation::Nearest,
        align_corners: field(table, |table| table.align_corners()),
        half_pixel_centers: field(table, |table| table.half_pixel_centers()),
    })
}

pub(super) fn reverse_sequence(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.builtin_options_as_reverse_sequence_options();
    Ok(Op::ReverseSequence {
        sequence_axis: count(field(table, |table| table.seq_dim()))?,
        batch_axis: count(field(table, |table| table.batch_dim()))?,
    })
}
