//! Shape rules: what each operator requires of its operands, and the types that it gives.
//!
//! The rules define the operators. Which types and ranks TFLite's kernels take is a separate matter.

mod control;
mod custom;
mod dims;
mod elementwise;
mod fed;
mod indexing;
mod layout;
mod lstm;
mod network;
mod operand;
mod slicing;

pub use dims::{broadcast, convolved_size, window_span};
pub use operand::Operand;
pub use slicing::AxisSlice;

use crate::{DType, Dim, Graph, Op, Result, Type, require, unsupported};

/// The highest rank of any value.
pub const MAX_RANK: usize = 32;

/// The most outputs of one operator.
const MAX_PARTS: usize = 1 << 16;

/// The element types and shapes of an operator's outputs, without quantization.
///
/// With every shape fixed and the `sizing_operands` of its traits constant, whatever it accepts is consistent and its results are
/// fixed, except those of `Where`, `Unique`, `Custom` and the operators with regions.
pub fn infer(op: &Op, operands: &[Operand<'_>], regions: &[Graph]) -> Result<Vec<Type>> {
    let checked = || {
        let expected = op.region_roles().len();
        require!(regions.len() == expected, "expected {expected} regions, found {}", regions.len());
        operands.iter().try_for_each(|operand| check_size(operand.ty))?;
        let types = apply_rule(op, operands, regions)?;
        types.iter().try_for_each(check_size)?;
        Ok(types)
    };
    checked().map_err(|error: crate::Error| {
        let types: Vec<String> = operands.iter().take(8).map(|operand| operand.ty.to_string()).collect();
        error.at(format_args!("{}({})", op.name(), types.join(", ")))
    })
}

/// Holds when every size fits TFLite's 32 bits, and no product of sizes can overflow.
pub(crate) fn check_size(ty: &Type) -> Result<()> {
    if ty.rank() > MAX_RANK {
        return Err(unsupported!("rank {} is over the limit of {MAX_RANK}", ty.rank()));
    }
    let bytes = ty.shape.iter().filter_map(|dim| dim.fixed()).try_fold(ty.dtype.size(), |bytes, size| {
        bytes.checked_mul(size.max(1)).filter(|&bytes| i32::try_from(size).is_ok() && isize::try_from(bytes).is_ok())
    });
    require!(bytes.is_some(), "{ty} is too large");
    Ok(())
}

fn apply_rule(op: &Op, operands: &[Operand<'_>], regions: &[Graph]) -> Result<Vec<Type>> {
    use operand::{exactly, with_optional};
    let only = || exactly(operands).map(|[x]| x);
    let single = match op {
        Op::Unary(kind) => elementwise::unary(*kind, only()?),
        Op::LeakyRelu { .. } => elementwise::real_function(only()?, 0),
        Op::Binary(kind, activation) => elementwise::binary(*kind, *activation, exactly(operands)?),
        Op::Compare(kind) => elementwise::compare(*kind, exactly(operands)?),
        Op::Select => elementwise::select(exactly(operands)?),
        Op::Cast { to } => Ok(Type::new(*to, only()?.shape().to_vec())),
        Op::Bitcast { to } => elementwise::bitcast(only()?, *to),
        Op::Quantize { to } => elementwise::quantize(only()?, *to),
        Op::Dequantize => elementwise::dequantize(only()?),
        Op::FakeQuant(grid) => elementwise::fake_quant(only()?, grid),

        Op::Conv2D(conv) => network::conv_2d(conv, exactly(operands)?),
        Op::DepthwiseConv2D(conv) => network::depthwise_conv_2d(conv, exactly(operands)?),
        Op::Conv3D(conv) => network::conv_3d(conv, with_optional(operands)?),
        Op::TransposeConv2D(conv) => network::transpose_conv(conv, with_optional(operands)?),
        Op::TransposeConv3D(conv) => network::transpose_conv(conv, with_optional(operands)?),
        Op::FullyConnected { keep_dims, .. } => network::fully_connected(*keep_dims, with_optional(operands)?),
        Op::Blockwise(kind) => network::blockwise(*kind, with_optional(operands)?),
        Op::BatchMatMul { transpose_x, transpose_y, .. } => {
            network::batch_matmul([*transpose_x, *transpose_y], exactly(operands)?)
        }
        Op::Lstm(attributes) => return lstm::lstm(attributes, operands),
        Op::Pool2D(pooling) => network::pool(pooling, only()?),
        Op::Softmax { .. } | Op::LogSoftmax | Op::L2Normalize | Op::LocalResponseNorm { .. } => {
            elementwise::real_function(only()?, 1)
        }

        Op::Reduce { kind, axes, keep_dims } => indexing::reduce(*kind, axes, *keep_dims, only()?),
        Op::ArgReduce { axis, to, .. } => indexing::arg_reduce(*axis, *to, only()?),
        Op::Cumsum { axis, .. } => indexing::cumsum(*axis, only()?),
        Op::FedAxes(op) => return fed::fed_axes(*op, exactly(operands)?),
        Op::TopK => return indexing::top_k(exactly(operands)?),

        Op::Reshape => layout::reshape(exactly(operands)?),
        Op::Transpose { permutation } => layout::transpose(permutation, only()?),
        Op::Concat { axis } => layout::concat(*axis, operands),
        Op::Pack { axis } => layout::pack(*axis, operands),
        Op::Unpack { axis, count } => return slicing::unpack(*axis, *count, only()?),
        Op::Split { axis, count } => return slicing::split(*axis, *count, only()?),
        Op::SplitSizes { axis, sizes } => return slicing::split_sizes(*axis, sizes, only()?),
        Op::Slice => slicing::slice(exactly(operands)?),
        Op::StridedSlice { begin_mask, end_mask, shrink_mask } => {
            slicing::strided_slice([*begin_mask, *end_mask, *shrink_mask], exactly(operands)?)
        }
        Op::DynamicUpdateSlice => slicing::dynamic_update(exactly(operands)?),
        Op::SetDiagonal => slicing::set_diagonal(exactly(operands)?),
        Op::Pad => layout::pad(with_optional(operands)?),
        Op::MirrorPad { symmetric } => layout::mirror_pad(*symmetric, exactly(operands)?),
        Op::Reverse { axis } => only().and_then(|x| x.dim(*axis).map(|_| x.plain_type())),
        Op::ReverseSequence { sequence_axis, batch_axis } => {
            indexing::reverse_sequence(*sequence_axis, *batch_axis, exactly(operands)?)
        }
        Op::Tile => layout::tile(exactly(operands)?),
        Op::BroadcastTo => layout::broadcast_to(exactly(operands)?),
        Op::DepthToSpace { block } => layout::depth_to_space(*block, only()?),
        Op::SpaceToDepth { block } => layout::space_to_depth(*block, only()?),
        Op::SpaceToBatch => layout::space_to_batch(exactly(operands)?),
        Op::BatchToSpace => layout::batch_to_space(exactly(operands)?),
        Op::Resize { .. } => network::resize(exactly(operands)?),

        Op::Gather { axis, batch_dims } => indexing::gather(*axis, *batch_dims, exactly(operands)?),
        Op::GatherNd => indexing::gather_nd(exactly(operands)?),
        Op::EmbeddingLookup { dequantizes } => indexing::embedding_lookup(*dequantizes, exactly(operands)?),
        Op::ScatterNd => indexing::scatter_nd(exactly(operands)?),
        Op::OneHot { axis } => indexing::one_hot(*axis, exactly(operands)?),
        Op::SegmentReduce(kind) => indexing::segment_reduce(*kind, exactly(operands)?),
        Op::Where => Ok(Type::new(DType::I64, vec![Dim::open(), only()?.rank().into()])),
        Op::Unique { index } => return indexing::unique(*index, only()?),

        Op::Shape { to } => Ok(Type::fixed(operand::index_type(*to)?, &[only()?.rank()])),
        Op::Fill => layout::fill(exactly(operands)?),
        Op::Random(random) => fed::random(random.distribution, operands),
        Op::Range => indexing::range(exactly(operands)?),
        Op::Rfft2D => network::rfft_2d(exactly(operands)?),
        Op::NonMaxSuppression { soft } => return network::non_max_suppression(*soft, with_optional(operands)?),
        Op::Detection(detection) => return custom::detection(detection, exactly(operands)?),
        Op::Custom(operator) => return Ok(custom::stated(operator)),

        Op::If => return control::branch(operands, regions),
        Op::While => return control::repeat(operands, regions),
        Op::Composite(_) => return control::call(operands, &regions[0]),
        Op::ReadVariable { ty, .. } => exactly::<0>(operands).map(|_| Type::new(ty.dtype, ty.shape.clone())),
        Op::AssignVariable { .. } => return only().map(|_| Vec::new()),
    };
    single.map(|ty| vec![ty])
}
