//! The TensorFlow operators for each core operator on plain numbers.

mod elementwise;
mod layout;
mod network;
mod site;

use xconv_ir::op::{Distribution, Extreme, FedAxes, Interpolation, Reduction};
use xconv_ir::{DType, Op, Result, invalid};

pub(super) use self::network::{padding_name, undilated};
use self::site::Site;
use super::body::{Body, Named, int, text};
use super::levels::{from_levels, to_levels};
use crate::read::source::Attribute::{Bool, Float, Int};
use crate::read::source::{Id, Type};

pub(super) fn operator(body: &Body, op: &Op, operands: &[Id], types: Vec<Type>) -> Result<Vec<Id>> {
    let site = Site { body, operands, types };
    let give =
        |op: &str, operands: &[Id], attributes: Named<'_>| body.many(op, operands, attributes, site.types.clone());
    let x = operands[0];
    Ok(match op {
        Op::TopK => give("TopKV2", &site.scalars_from(1)?, &[]),
        Op::Unpack { axis, .. } => give("Unpack", operands, &[("axis", int(*axis))]),
        Op::Split { axis, .. } => give("Split", &[body.index(*axis), x], &[]),
        Op::SplitSizes { axis, sizes } => give("SplitV", &[x, body.indices(sizes), body.index(*axis)], &[]),
        Op::Unique { .. } => give("Unique", operands, &[]),
        Op::NonMaxSuppression { soft } => {
            let name = if *soft { "NonMaxSuppressionV5" } else { "NonMaxSuppressionV4" };
            give(name, &site.scalars_from(2)?, &[("pad_to_max_output_size", Bool(true))])
        }
        Op::FedAxes(FedAxes::Split { .. }) => give("Split", &[body.scalar(operands[1])?, x], &[]),
        // `single` names every operator.
        _ => vec![elementwise::activate(body, single(&site, op)?, op.activation())],
    })
}

/// The operators with one result, short of their activation.
fn single(site: &Site<'_>, op: &Op) -> Result<Id> {
    let Site { body, operands, .. } = *site;
    let x = operands[0];
    Ok(match op {
        Op::Unary(kind) => elementwise::unary(site, *kind),
        Op::LeakyRelu { alpha } => site.direct("LeakyRelu", &[("alpha", Float((*alpha).into()))]),
        Op::Binary(kind, _) => elementwise::binary(site, *kind),
        Op::Compare(comparison) => elementwise::compare(site, *comparison),
        Op::Select => site.direct("SelectV2", &[]),
        Op::Cast { to } => body.cast(x, *to),
        Op::Bitcast { .. } => site.direct("Bitcast", &[]),
        // The caller scales quantized values, which leaves float16 to widen.
        Op::Quantize { .. } | Op::Dequantize => body.cast(x, DType::F32),
        Op::FakeQuant(grid) => {
            let levels = to_levels(body, x, &grid.quantization, [grid.lowest.into(), grid.highest.into()]);
            from_levels(body, levels, &grid.quantization)
        }

        Op::Conv2D(conv) => network::conv_2d(site, conv)?,
        Op::DepthwiseConv2D(conv) => network::depthwise_conv_2d(site, conv)?,
        Op::Conv3D(conv) => network::conv_3d(site, conv)?,
        Op::TransposeConv2D(conv) => network::transpose_conv(site, conv, body.transpose(operands[1], &[1, 2, 0, 3])?)?,
        Op::TransposeConv3D(conv) => {
            network::transpose_conv(site, conv, undilated(body, operands[1], conv.dilations)?)?
        }
        Op::FullyConnected { .. } => network::fully_connected(site)?,
        Op::BatchMatMul { transpose_x, transpose_y, .. } => {
            site.direct("BatchMatMulV2", &[("adj_x", Bool(*transpose_x)), ("adj_y", Bool(*transpose_y))])
        }
        Op::Pool2D(pooling) => network::pool(site, pooling),
        Op::Softmax { beta } => {
            body.alike("Softmax", &[if *beta == 1.0 { x } else { body.with_number("Mul", x, (*beta).into()) }])
        }
        Op::LogSoftmax => site.direct("LogSoftmax", &[]),
        Op::L2Normalize => network::l2_normalize(site),
        Op::LocalResponseNorm { radius, bias, alpha, beta } => {
            let [bias, alpha, beta] = [bias, alpha, beta].map(|&value| Float(value.into()));
            site.direct("LRN", &[("depth_radius", int(*radius)), ("bias", bias), ("alpha", alpha), ("beta", beta)])
        }

        Op::Reduce { kind, axes, keep_dims } => reduce(site, *kind, body.indices(axes), *keep_dims),
        Op::ArgReduce { extreme, axis, .. } => arg_reduce(site, *extreme, body.index(*axis)),
        Op::Cumsum { axis, exclusive, reverse } => cumsum(site, body.index(*axis), *exclusive, *reverse),

        Op::Reshape => site.direct("Reshape", &[]),
        Op::Transpose { permutation } => body.transpose(x, permutation)?,
        Op::Concat { .. } if operands.len() == 1 => x,
        Op::Concat { axis } => site.give("ConcatV2", &[operands, &[body.index(*axis)]].concat(), &[]),
        Op::Pack { axis } => site.direct("Pack", &[("axis", int(*axis))]),
        Op::Slice => site.give("Slice", &[x, operands[1], body.cast(operands[2], body.dtype(operands[1]))], &[]),
        Op::StridedSlice { begin_mask, end_mask, shrink_mask } => {
            layout::strided_slice(site, [*begin_mask, *end_mask, *shrink_mask])
        }
        Op::DynamicUpdateSlice => layout::dynamic_update_slice(site),
        Op::Pad => site.give(if operands.len() == 3 { "PadV2" } else { "Pad" }, &site.scalars_from(2)?, &[]),
        Op::MirrorPad { symmetric } => {
            site.direct("MirrorPad", &[("mode", text(if *symmetric { "SYMMETRIC" } else { "REFLECT" }))])
        }
        Op::Reverse { axis } => site.give("ReverseV2", &[x, body.indices(&[*axis])], &[]),
        Op::ReverseSequence { sequence_axis, batch_axis } => {
            site.direct("ReverseSequence", &[("seq_dim", int(*sequence_axis)), ("batch_dim", int(*batch_axis))])
        }
        Op::Tile => site.direct("Tile", &[]),
        Op::BroadcastTo => site.direct("BroadcastTo", &[]),
        Op::DepthToSpace { block: 1 } | Op::SpaceToDepth { block: 1 } => x,
        Op::DepthToSpace { block } => site.direct("DepthToSpace", &[("block_size", int(*block))]),
        Op::SpaceToDepth { block } => site.direct("SpaceToDepth", &[("block_size", int(*block))]),
        Op::SpaceToBatch => site.direct("SpaceToBatchND", &[]),
        Op::BatchToSpace => site.direct("BatchToSpaceND", &[]),
        Op::Resize { method, align_corners, half_pixel_centers } => {
            let flags = [("align_corners", Bool(*align_corners)), ("half_pixel_centers", Bool(*half_pixel_centers))];
            let size = body.cast(operands[1], DType::I32);
            match method {
                Interpolation::Nearest => site.give("ResizeNearestNeighbor", &[x, size], &flags),
                Interpolation::Bilinear => Site { body, operands: &[x], types: site.types.clone() }
                    .in_type(DType::F32, |site| site.give("ResizeBilinear", &[site.operands[0], size], &flags)),
            }
        }

        Op::Gather { axis, batch_dims } => {
            let operands = [x, layout::as_index(body, operands[1]), body.index(*axis)];
            site.give("GatherV2", &operands, &[("batch_dims", int(*batch_dims))])
        }
        Op::EmbeddingLookup { .. } => site.give("GatherV2", &[x, operands[1], body.index(0)], &[]),
        Op::GatherNd => site.give("GatherNd", &[x, layout::as_index(body, operands[1])], &[]),
        Op::ScatterNd => {
            site.give("ScatterNd", &[body.cast(x, body.dtype(operands[2])), operands[1], operands[2]], &[])
        }
        Op::OneHot { axis } => {
            let mut operands = site.scalars_from(1)?;
            (operands[0], operands[1]) = (layout::as_index(body, x), body.cast(operands[1], DType::I32));
            site.give("OneHot", &operands, &[("axis", int(*axis))])
        }
        Op::SegmentReduce(kind) => {
            let operands = [x, layout::as_index(body, operands[1]), body.scalar(operands[2])?];
            site.give(&format!("UnsortedSegment{kind:?}"), &operands, &[])
        }
        Op::FedAxes(op) => along_fed_axes(site, *op)?,
        Op::SetDiagonal => site.direct("MatrixSetDiag", &[]),
        Op::Random(random) => {
            let name = match random.distribution {
                Distribution::Uniform => "RandomUniform",
                Distribution::Normal => "RandomStandardNormal",
                Distribution::Categorical { .. } => "Multinomial",
            };
            site.direct(name, &[("seed", Int(random.seeds[0].into())), ("seed2", Int(random.seeds[1].into()))])
        }
        Op::Where => site.direct("Where", &[]),
        Op::Shape { .. } => site.direct("Shape", &[]),
        Op::Fill => site.give("Fill", &site.scalars_from(1)?, &[]),
        Op::Range => site.give("Range", &site.scalars_from(0)?, &[]),
        Op::Rfft2D => site.direct("RFFT2D", &[]),

        Op::TopK
        | Op::Unpack { .. }
        | Op::Split { .. }
        | Op::SplitSizes { .. }
        | Op::Unique { .. }
        | Op::NonMaxSuppression { .. }
        | Op::Blockwise(_)
        | Op::Lstm(_)
        | Op::Detection(_)
        | Op::Custom(_)
        | Op::Composite(_)
        | Op::If
        | Op::While
        | Op::ReadVariable { .. }
        | Op::AssignVariable { .. } => return Err(invalid!("it is not a function with one result")),
    })
}

fn along_fed_axes(site: &Site<'_>, op: FedAxes) -> Result<Id> {
    let axis = || site.body.scalar(site.operands[1]);
    Ok(match op {
        FedAxes::Reduce { kind, keep_dims } => reduce(site, kind, site.operands[1], keep_dims),
        FedAxes::ArgReduce { extreme, .. } => arg_reduce(site, extreme, axis()?),
        FedAxes::Cumsum { exclusive, reverse } => cumsum(site, axis()?, exclusive, reverse),
        FedAxes::Transpose => site.direct("Transpose", &[]),
        FedAxes::ExpandDims => site.direct("ExpandDims", &[]),
        FedAxes::Reverse => site.direct("ReverseV2", &[]),
        FedAxes::Split { .. } => return Err(invalid!("it is not a function with one result")),
    })
}

fn reduce(site: &Site<'_>, kind: Reduction, axes: Id, keep_dims: bool) -> Id {
    let x = site.operands[0];
    let name = match (kind, site.body.dtype(x)) {
        (Reduction::Max, DType::Bool) => "Any".to_owned(),
        (Reduction::Min, DType::Bool) => "All".to_owned(),
        _ => format!("{kind:?}"),
    };
    site.give(&name, &[x, axes], &[("keep_dims", Bool(keep_dims))])
}

fn arg_reduce(site: &Site<'_>, extreme: Extreme, axis: Id) -> Id {
    site.give(if extreme == Extreme::Max { "ArgMax" } else { "ArgMin" }, &[site.operands[0], axis], &[])
}

fn cumsum(site: &Site<'_>, axis: Id, exclusive: bool, reverse: bool) -> Id {
    site.give("Cumsum", &[site.operands[0], axis], &[("exclusive", Bool(exclusive)), ("reverse", Bool(reverse))])
}
