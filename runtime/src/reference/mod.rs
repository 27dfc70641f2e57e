//! One plain kernel for each operator, equal to LiteRT's reference kernels.
//!
//! They serve constant folding, the fallback of a plan, and the oracle of the SIMD tests. They trust the shape rules:
//! operands that [`infer`] accepts can fail only on their type or their data.

mod cast;
mod detection;
mod elementwise;
mod fft;
mod image;
mod indexed;
mod layout;
mod lstm;
mod normalize;
mod number;
mod product;
pub(crate) mod quantized;
mod reduce;
mod selection;
mod site;
mod walk;
mod window;

use xconv_ir::op::{Binary, Interpolation, Unary};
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
    kernel(&site)
}

/// A `DynamicUpdateSlice` whose result's buffer holds its first operand. The kernel takes the other two.
pub(crate) fn prepare_update(call: Call<'_>) -> Result<Box<dyn Kernel>> {
    layout::dynamic_update_slice(&Site::new(call)?, true)
}

/// Names every operator, so that the compiler asks for the kernel of a new one.
fn kernel(site: &Site<'_>) -> Prepared {
    let is_quantized = site.inputs.iter().chain(&site.outputs).any(|tensor| tensor.quantization.is_some());
    let reads = |dtype: DType| site.x().dtype == dtype;
    match *site.op {
        // These treat elements as bytes, quantized or not.
        Op::Reshape | Op::Bitcast { .. } => layout::same_bytes(),
        Op::Unary(Unary::ZerosLike) => layout::zeros(site),
        Op::Fill => layout::fill(site),
        Op::Transpose { ref permutation } => layout::transpose(site, permutation),
        Op::Concat { axis } if site.rescales_uint8() => quantized::convert::rescaling_concat(site, axis),
        Op::Concat { axis } | Op::Pack { axis } => layout::join(site, axis),
        Op::Unpack { axis, .. } | Op::Split { axis, .. } | Op::SplitSizes { axis, .. } => layout::split(site, axis),
        Op::Slice => layout::slice(site),
        Op::StridedSlice { begin_mask, end_mask, shrink_mask } => {
            layout::strided_slice(site, [begin_mask, end_mask, shrink_mask])
        }
        Op::DynamicUpdateSlice => layout::dynamic_update_slice(site, false),
        Op::SetDiagonal => indexed::set_diagonal(site),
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
        Op::EmbeddingLookup { dequantizes: false } => indexed::gather(site, 0, 0),
        Op::OneHot { axis } => indexed::one_hot(site, axis),
        Op::Select => elementwise::select(site),
        Op::Shape { .. } => elementwise::shape(site),

        // If these are quantized, operands and results share one scale, so stored values can stand for real ones.
        Op::Binary(kind @ (Binary::Maximum | Binary::Minimum), activation) => {
            elementwise::binary(site, kind, activation)
        }
        Op::ArgReduce { extreme, axis, .. } => reduce::arg_reduce(site, extreme, axis),
        Op::TopK => reduce::top_k(site),
        Op::ScatterNd => indexed::scatter_nd(site),
        Op::Cast { .. } => cast::cast(site),

        // These have one kernel for quantized tensors, and another for plain ones.
        Op::Quantize { .. } if !is_quantized => Err(site.no_kernel()),
        Op::Quantize { .. } if reads(DType::F32) => quantized::convert::quantize(site),
        Op::Quantize { .. } => quantized::convert::requantize(site),
        Op::Dequantize if is_quantized => quantized::convert::dequantize(site),
        Op::Dequantize if reads(DType::F16) => cast::cast(site),
        Op::Dequantize => Err(site.no_kernel()),
        Op::Unary(kind) if is_quantized => quantized::unary::unary(site, kind),
        Op::Unary(kind) => elementwise::unary(site, kind),
        Op::LeakyRelu { alpha } if is_quantized => quantized::unary::leaky_relu(site, alpha),
        Op::LeakyRelu { alpha } => elementwise::leaky_relu(site, alpha),
        Op::Binary(kind, activation) if is_quantized => quantized::binary::binary(site, kind, activation),
        Op::Binary(kind, activation) => elementwise::binary(site, kind, activation),
        Op::Compare(comparison) if is_quantized => quantized::binary::compare(site, comparison),
        Op::Compare(comparison) => elementwise::compare(site, comparison),
        Op::Conv2D(_)
        | Op::DepthwiseConv2D(_)
        | Op::Conv3D(_)
        | Op::TransposeConv2D(_)
        | Op::TransposeConv3D(_)
        | Op::FullyConnected { .. }
        | Op::BatchMatMul { .. } => match is_quantized {
            true if reads(DType::F32) => quantized::hybrid::layer(site),
            true => quantized::layer::layer(site),
            false => product::layer(site),
        },
        Op::Lstm(ref lstm) if is_quantized => quantized::lstm::prepare(site, lstm),
        Op::Lstm(ref lstm) => lstm::float(site, lstm),
        Op::Pool2D(ref pooling) if is_quantized => quantized::image::pool(site, pooling),
        Op::Pool2D(ref pooling) => image::pool(site, pooling),
        Op::Resize { method: Interpolation::Bilinear, align_corners, half_pixel_centers } => {
            let resize = if is_quantized { quantized::image::resize_bilinear } else { image::resize_bilinear };
            resize(site, Sampling { align_corners, half_pixel_centers })
        }
        Op::Softmax { beta } if is_quantized => quantized::softmax::softmax(site, beta),
        Op::Softmax { beta } => normalize::softmax(site, beta),
        Op::LogSoftmax if is_quantized => quantized::softmax::log_softmax(site),
        Op::LogSoftmax => normalize::log_softmax(site),
        Op::L2Normalize if is_quantized => quantized::reduce::l2_normalize(site),
        Op::L2Normalize => normalize::l2_normalize(site),
        Op::Reduce { kind, ref axes, .. } if is_quantized => quantized::reduce::reduce(site, kind, axes),
        Op::Reduce { kind, ref axes, .. } => reduce::reduce(site, kind, axes),
        Op::EmbeddingLookup { dequantizes: true } => indexed::dequantized_rows(site),
        Op::Blockwise(kind) => quantized::blockwise::prepare(site, kind),
        Op::Detection(ref detection) => detection::post_process(site, detection),

        // These have no kernel for quantized tensors.
        _ if is_quantized => Err(site.no_kernel()),
        Op::Range => elementwise::range(site),
        Op::FakeQuant(ref grid) => quantized::convert::fake_quant(site, grid),
        Op::LocalResponseNorm { radius, bias, alpha, beta } => {
            normalize::local_response_norm(site, radius, [bias, alpha, beta])
        }
        Op::Cumsum { axis, exclusive, reverse } => reduce::cumsum(site, axis, exclusive, reverse),
        Op::SegmentReduce(kind) => indexed::segment_reduce(site, kind),
        Op::Rfft2D => fft::rfft2d(site),
        Op::NonMaxSuppression { soft } => selection::non_max_suppression(site, soft),

        // A kernel needs the sizes of its results, so only `evaluate` runs these.
        Op::Where | Op::Unique { .. } | Op::FedAxes(_) => Err(site.no_kernel()),
        // Its generator belongs to a session, which also keeps it from being folded.
        Op::Random(_) => Err(site.no_kernel()),
        // The planner turns these into steps of its own, or refuses them.
        Op::Custom(_) | Op::Composite(_) | Op::If | Op::While | Op::ReadVariable { .. } | Op::AssignVariable { .. } => {
            Err(site.no_kernel())
        }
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
        Op::FedAxes(op) => {
            return evaluate(&op.resolved(&tensors[1].to_i64s(), inputs[0].ty.rank())?, &inputs[..1], outputs);
        }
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
