//! One plain kernel for each operator, equal to LiteRT's reference kernels.
//!
//! They serve constant folding, the fallback of a plan, and the oracle of the SIMD tests. They trust the shape rules:
//! operands that [`infer`] accepts can fail only on their type or their data.

mod cast;
mod elementwise;
mod fft;
mod image;
mod indexed;
mod layout;
mod normalize;
mod number;
mod product;
pub(crate) mod quantized;
mod reduce;
mod selection;
mod site;
mod walk;
mod window;

use xconv_ir::op::{Interpolation, Unary};
use xconv_ir::shape::{Operand, infer};
use xconv_ir::{DType, Op, Result, Tensor, Type, invalid};

use self::image::Sampling;
use self::site::{Prepared, Site};
use crate::kernel::{Call, Kernel, run_once};
use crate::threads::Threads;

pub(crate) fn prepare(call: Call<'_>) -> Result<Box<dyn Kernel>> {
    let site = Site::new(call)?;
    // With this case gone, no kernel has to guard its row lengths against zero.
    if site.outputs.iter().all(|output| output.len() == 0) {
        return site::general(0, |_| Ok(()));
    }
    let quantized = site.inputs.iter().chain(&site.outputs).any(|slot| slot.quantization.is_some());
    movement(&site).unwrap_or_else(|| if quantized { quantized::prepare(&site) } else { arithmetic(&site) })
}

/// The operators that treat elements as bytes, quantized or not.
fn movement(site: &Site<'_>) -> Option<Prepared> {
    Some(match *site.op {
        Op::Reshape | Op::Bitcast { .. } => layout::same_bytes(),
        Op::Unary(Unary::ZerosLike) => layout::zeros(site),
        Op::Fill => layout::fill(site),
        Op::Transpose { ref permutation } => layout::transpose(site, permutation),
        Op::Concat { axis } if site.rescales_uint8() => quantized::rescaling_concat(site, axis),
        Op::Concat { axis } | Op::Pack { axis } => layout::join(site, axis),
        Op::Unpack { axis, .. } | Op::Split { axis, .. } | Op::SplitSizes { axis, .. } => layout::split(site, axis),
        Op::Slice => layout::slice(site),
        Op::StridedSlice { begin_mask, end_mask, shrink_mask } => {
            layout::strided_slice(site, [begin_mask, end_mask, shrink_mask])
        }
        Op::DynamicUpdateSlice => layout::dynamic_update_slice(site),
        Op::Pad => layout::pad(site),
        Op::MirrorPad { symmetric } => layout::mirror_pad(site, symmetric),
        Op::Reverse { axis } => layout::reverse(site, axis),
        Op::Tile => layout::tile(site),
        Op::BroadcastTo => layout::broadcast_to(site),
        Op::DepthToSpace { block } => layout::depth_to_space(site, block),
        Op::SpaceToDepth { block } => layout::space_to_depth(site, block),
        Op::SpaceToBatch => layout::space_and_batch(site, true),
        Op::BatchToSpace => layout::space_and_batch(site, false),
        Op::Resize { method: Interpolation::Nearest, align_corners, half_pixel_centers } => {
            image::resize_nearest(site, Sampling { align_corners, half_pixel_centers })
        }
        Op::ReverseSequence { sequence_axis, batch_axis } => indexed::reverse_sequence(site, sequence_axis, batch_axis),
        Op::Gather { axis, batch_dims } => indexed::gather(site, axis, batch_dims),
        Op::GatherNd => indexed::gather_nd(site),
        Op::OneHot { axis } => indexed::one_hot(site, axis),
        Op::Select => elementwise::select(site),
        Op::Shape { .. } => elementwise::shape(site),
        _ => return None,
    })
}

/// The operators that compute on the stored values as they are.
fn arithmetic(site: &Site<'_>) -> Prepared {
    match *site.op {
        Op::Unary(kind) => elementwise::unary(site, kind),
        Op::LeakyRelu { alpha } => elementwise::leaky_relu(site, alpha),
        Op::Binary(kind, activation) => elementwise::binary(site, kind, activation),
        Op::Compare(comparison) => elementwise::compare(site, comparison),
        Op::Range => elementwise::range(site),
        Op::Cast { .. } => cast::cast(site),
        Op::Dequantize if site.x().dtype == DType::F16 => cast::cast(site),
        Op::FakeQuant(ref grid) => quantized::fake_quant(site, grid),
        Op::Conv2D(_)
        | Op::DepthwiseConv2D(_)
        | Op::Conv3D(_)
        | Op::TransposeConv2D(_)
        | Op::TransposeConv3D(_)
        | Op::FullyConnected { .. }
        | Op::BatchMatMul { .. } => product::layer(site),
        Op::Pool2D(ref pooling) => image::pool(site, pooling),
        Op::Resize { align_corners, half_pixel_centers, .. } => {
            image::resize_bilinear(site, Sampling { align_corners, half_pixel_centers })
        }
        Op::Softmax { beta } => normalize::softmax(site, beta),
        Op::LogSoftmax => normalize::log_softmax(site),
        Op::L2Normalize => normalize::l2_normalize(site),
        Op::LocalResponseNorm { radius, bias, alpha, beta } => {
            normalize::local_response_norm(site, radius, [bias, alpha, beta])
        }
        Op::Reduce { kind, ref axes, .. } => reduce::reduce(site, kind, axes),
        Op::ArgReduce { extreme, axis, .. } => reduce::arg_reduce(site, extreme, axis),
        Op::Cumsum { axis, exclusive, reverse } => reduce::cumsum(site, axis, exclusive, reverse),
        Op::TopK => reduce::top_k(site),
        Op::ScatterNd => indexed::scatter_nd(site),
        Op::SegmentReduce(kind) => indexed::segment_reduce(site, kind),
        Op::Rfft2D => fft::rfft2d(site),
        Op::NonMaxSuppression { soft } => selection::non_max_suppression(site, soft),
        _ => Err(site.no_kernel()),
    }
}

/// Runs one operator without regions on constant operands. `outputs` gives the quantization of the results; their
/// shapes follow from the operands, data-dependent ones too.
pub fn evaluate(op: &Op, inputs: &[Operand<'_>], outputs: &[Type]) -> Result<Vec<Tensor>> {
    let tensors: Option<Vec<&Tensor>> = inputs.iter().map(|operand| operand.constant).collect();
    let tensors = tensors.ok_or_else(|| invalid!("{op:?} cannot be evaluated without the values of its operands"))?;
    let mut types = infer(op, inputs, &[])?;
    types.iter_mut().zip(outputs).for_each(|(ty, given)| ty.quantization.clone_from(&given.quantization));
    match *op {
        Op::Where => return Ok(vec![selection::coordinates_of_true(tensors[0])?]),
        Op::Unique { index } => return selection::unique(tensors[0], index),
        _ => {}
    }
    let call = Call { op, inputs, outputs: &types };
    let site = Site::new(call)?;
    if *op == Op::Reshape {
        return Ok(vec![tensors[0].reshaped(&site.out().shape)?]);
    }
    // Some kernels keep tables that grow with their results.
    site.outputs.iter().try_for_each(|output| Tensor::allowed_len(output.dtype, &output.shape).map(drop))?;
    let bytes: Vec<&[u8]> = tensors.iter().map(|tensor| &**tensor.bytes()).collect();
    run_once(&*prepare(call)?, &bytes, &types, &mut Threads::single())
}
