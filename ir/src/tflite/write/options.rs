//! The attributes of each operator as a table of options.

use flatbuffers::{UnionWIPOffset, WIPOffset};

use super::Builder;
use crate::op::{Activation, Binary, Blockwise, Convolution, Extreme, FedAxes, Interpolation, Pooling, Unary};
use crate::tflite::schema::{self, BuiltinOptions, MirrorPadMode};
use crate::{DType, Graph, Node, Op};

/// An operator's options table, with its kind.
pub(super) type Attached = Option<(BuiltinOptions, WIPOffset<UnionWIPOffset>)>;

macro_rules! attach {
    ($builder:expr, $table:ident, $args:ident $fields:tt) => {
        Some((BuiltinOptions::$table, schema::$table::create($builder, &schema::$args $fields).as_union_value()))
    };
}

/// `subgraphs` are the indices of the node's regions.
pub(super) fn of_node(b: &mut Builder, graph: &Graph, node: &Node, subgraphs: &[i32]) -> Attached {
    let input = |index: usize| &graph[node.inputs[index]].ty;
    match node.op {
        Op::Unary(kind @ (Unary::Gelu | Unary::GeluTanh)) => {
            attach!(b, GeluOptions, GeluOptionsArgs { approximate: kind == Unary::GeluTanh })
        }
        Op::LeakyRelu { alpha } => attach!(b, LeakyReluOptions, LeakyReluOptionsArgs { alpha }),
        Op::Softmax { beta } => attach!(b, SoftmaxOptions, SoftmaxOptionsArgs { beta }),
        Op::Binary(kind, activation) => binary(b, kind, activation, input(0).dtype),
        Op::Conv2D(conv) => conv_2d(b, conv),
        Op::DepthwiseConv2D(conv) => {
            let channels = input(1).shape[3].fixed().zip(input(0).shape[3].fixed());
            depthwise_conv_2d(b, conv, channels.map_or(0, |(output, input)| (output / input) as i32))
        }
        Op::TransposeConv2D(conv) => transpose_conv(b, conv),
        Op::Conv3D(conv) | Op::TransposeConv3D(conv) => conv_3d(b, conv),
        Op::Pool2D(pooling) => pool_2d(b, pooling),
        Op::Lstm(ref lstm) => attach!(
            b,
            UnidirectionalSequenceLSTMOptions,
            UnidirectionalSequenceLSTMOptionsArgs {
                fused_activation_function: schema::ActivationFunctionType::TANH,
                cell_clip: lstm.cell_clip,
                proj_clip: lstm.projection_clip,
                time_major: lstm.time_major,
                ..Default::default()
            }
        ),
        Op::FullyConnected { activation, keep_dims, asymmetric_inputs } => {
            fully_connected(b, activation, keep_dims, asymmetric_inputs)
        }
        Op::Blockwise(Blockwise::Dense { activation, keep_dims }) => fully_connected(b, activation, keep_dims, true),
        Op::BatchMatMul { transpose_x, transpose_y, asymmetric_inputs } => attach!(
            b,
            BatchMatMulOptions,
            BatchMatMulOptionsArgs {
                adj_x: transpose_x,
                adj_y: transpose_y,
                asymmetric_quantize_inputs: asymmetric_inputs
            }
        ),
        Op::L2Normalize => attach!(b, L2NormOptions, L2NormOptionsArgs { ..Default::default() }),
        Op::LocalResponseNorm { radius, bias, alpha, beta } => {
            let radius = radius.min(i32::MAX as usize / 2) as i32;
            attach!(
                b,
                LocalResponseNormalizationOptions,
                LocalResponseNormalizationOptionsArgs { radius, bias, alpha, beta }
            )
        }
        Op::Reduce { keep_dims, .. } => attach!(b, ReducerOptions, ReducerOptionsArgs { keep_dims }),
        Op::ArgReduce { extreme: Extreme::Max, to, .. } => {
            attach!(b, ArgMaxOptions, ArgMaxOptionsArgs { output_type: to.into() })
        }
        Op::ArgReduce { extreme: Extreme::Min, to, .. } => {
            attach!(b, ArgMinOptions, ArgMinOptionsArgs { output_type: to.into() })
        }
        Op::Shape { to } => attach!(b, ShapeOptions, ShapeOptionsArgs { out_type: to.into() }),
        Op::Unique { index } => attach!(b, UniqueOptions, UniqueOptionsArgs { idx_out_type: index.into() }),
        Op::Cumsum { exclusive, reverse, .. } => attach!(b, CumsumOptions, CumsumOptionsArgs { exclusive, reverse }),
        Op::Concat { axis } => {
            attach!(b, ConcatenationOptions, ConcatenationOptionsArgs { axis: axis as i32, ..Default::default() })
        }
        Op::Pack { axis } => {
            attach!(b, PackOptions, PackOptionsArgs { values_count: node.inputs.len() as i32, axis: axis as i32 })
        }
        Op::Unpack { axis, count } => {
            attach!(b, UnpackOptions, UnpackOptionsArgs { num: count as i32, axis: axis as i32 })
        }
        Op::Split { count, .. } => attach!(b, SplitOptions, SplitOptionsArgs { num_splits: count as i32 }),
        Op::SplitSizes { ref sizes, .. } => {
            attach!(b, SplitVOptions, SplitVOptionsArgs { num_splits: sizes.len() as i32 })
        }
        Op::StridedSlice { begin_mask, end_mask, shrink_mask } => attach!(
            b,
            StridedSliceOptions,
            StridedSliceOptionsArgs {
                begin_mask: begin_mask.cast_signed(),
                end_mask: end_mask.cast_signed(),
                shrink_axis_mask: shrink_mask.cast_signed(),
                ..Default::default()
            }
        ),
        Op::MirrorPad { symmetric } => {
            let mode = if symmetric { MirrorPadMode::SYMMETRIC } else { MirrorPadMode::REFLECT };
            attach!(b, MirrorPadOptions, MirrorPadOptionsArgs { mode })
        }
        Op::ReverseSequence { sequence_axis, batch_axis } => attach!(
            b,
            ReverseSequenceOptions,
            ReverseSequenceOptionsArgs { seq_dim: sequence_axis as i32, batch_dim: batch_axis as i32 }
        ),
        Op::DepthToSpace { block } => {
            attach!(b, DepthToSpaceOptions, DepthToSpaceOptionsArgs { block_size: block as i32 })
        }
        Op::SpaceToDepth { block } => {
            attach!(b, SpaceToDepthOptions, SpaceToDepthOptionsArgs { block_size: block as i32 })
        }
        Op::Resize { method: Interpolation::Bilinear, align_corners, half_pixel_centers } => {
            attach!(b, ResizeBilinearOptions, ResizeBilinearOptionsArgs { align_corners, half_pixel_centers })
        }
        Op::Resize { method: Interpolation::Nearest, align_corners, half_pixel_centers } => attach!(
            b,
            ResizeNearestNeighborOptions,
            ResizeNearestNeighborOptionsArgs { align_corners, half_pixel_centers }
        ),
        Op::Gather { axis, batch_dims } => {
            attach!(b, GatherOptions, GatherOptionsArgs { axis: axis as i32, batch_dims: batch_dims as i32 })
        }
        Op::OneHot { axis } => attach!(b, OneHotOptions, OneHotOptionsArgs { axis: axis as i32 }),
        Op::FedAxes(FedAxes::ExpandDims) => None,
        Op::FedAxes(op) => of_node(b, graph, &Node { op: op.ordinary(), ..node.clone() }, subgraphs),
        Op::Random(random) => {
            let [seed, seed2] = random.seeds.map(i64::from);
            attach!(b, RandomOptions, RandomOptionsArgs { seed, seed2 })
        }
        Op::If => attach!(
            b,
            IfOptions,
            IfOptionsArgs { then_subgraph_index: subgraphs[0], else_subgraph_index: subgraphs[1] }
        ),
        Op::While => attach!(
            b,
            WhileOptions,
            WhileOptionsArgs { cond_subgraph_index: subgraphs[0], body_subgraph_index: subgraphs[1] }
        ),
        Op::Unary(..)
        | Op::Compare(..)
        | Op::Select
        | Op::Cast { .. }
        | Op::Bitcast { .. }
        | Op::Quantize { .. }
        | Op::Dequantize
        | Op::FakeQuant(..)
        | Op::LogSoftmax
        | Op::TopK
        | Op::SetDiagonal
        | Op::Reshape
        | Op::Transpose { .. }
        | Op::Slice
        | Op::DynamicUpdateSlice
        | Op::Pad
        | Op::Reverse { .. }
        | Op::Tile
        | Op::BroadcastTo
        | Op::SpaceToBatch
        | Op::BatchToSpace
        | Op::GatherNd
        | Op::ScatterNd
        | Op::SegmentReduce(..)
        | Op::Where
        | Op::Fill
        | Op::Range
        | Op::Rfft2D
        | Op::NonMaxSuppression { .. }
        | Op::EmbeddingLookup { .. }
        | Op::Blockwise(Blockwise::Lookup)
        | Op::Detection(_)
        | Op::Custom(_)
        | Op::Composite(_)
        | Op::ReadVariable { .. }
        | Op::AssignVariable { .. } => None,
    }
}

pub(super) fn call_once(b: &mut Builder, init_subgraph_index: i32) -> Attached {
    attach!(b, CallOnceOptions, CallOnceOptionsArgs { init_subgraph_index })
}

pub(super) fn var_handle(b: &mut Builder, variable: &str) -> Attached {
    let container = Some(b.create_shared_string(""));
    let shared_name = Some(b.create_shared_string(variable));
    attach!(b, VarHandleOptions, VarHandleOptionsArgs { container, shared_name })
}

fn binary(b: &mut Builder, kind: Binary, activation: Activation, dtype: DType) -> Attached {
    let fused_activation_function = activation.into();
    // Only int16 heeds this field. True is its default, and so takes no space.
    let pot_scale_int16 = dtype != DType::I16;
    match kind {
        Binary::Add => attach!(b, AddOptions, AddOptionsArgs { fused_activation_function, pot_scale_int16 }),
        Binary::Sub => attach!(b, SubOptions, SubOptionsArgs { fused_activation_function, pot_scale_int16 }),
        Binary::Mul => attach!(b, MulOptions, MulOptionsArgs { fused_activation_function }),
        Binary::Div => attach!(b, DivOptions, DivOptionsArgs { fused_activation_function }),
        Binary::Atan2
        | Binary::BitwiseXor
        | Binary::FloorDiv
        | Binary::FloorMod
        | Binary::LogicalAnd
        | Binary::LogicalOr
        | Binary::Maximum
        | Binary::Minimum
        | Binary::Pow
        | Binary::Prelu
        | Binary::RightShift
        | Binary::SquaredDifference => None,
    }
}

fn conv_2d(b: &mut Builder, conv: Convolution<2>) -> Attached {
    let [stride_h, stride_w] = narrow(conv.strides);
    let [dilation_h_factor, dilation_w_factor] = narrow(conv.dilations);
    attach!(
        b,
        Conv2DOptions,
        Conv2DOptionsArgs {
            padding: conv.padding.into(),
            stride_h,
            stride_w,
            dilation_h_factor,
            dilation_w_factor,
            fused_activation_function: conv.activation.into()
        }
    )
}

fn depthwise_conv_2d(b: &mut Builder, conv: Convolution<2>, depth_multiplier: i32) -> Attached {
    let [stride_h, stride_w] = narrow(conv.strides);
    let [dilation_h_factor, dilation_w_factor] = narrow(conv.dilations);
    attach!(
        b,
        DepthwiseConv2DOptions,
        DepthwiseConv2DOptionsArgs {
            padding: conv.padding.into(),
            stride_h,
            stride_w,
            dilation_h_factor,
            dilation_w_factor,
            depth_multiplier,
            fused_activation_function: conv.activation.into()
        }
    )
}

fn transpose_conv(b: &mut Builder, conv: Convolution<2>) -> Attached {
    let [stride_h, stride_w] = narrow(conv.strides);
    attach!(
        b,
        TransposeConvOptions,
        TransposeConvOptionsArgs {
            padding: conv.padding.into(),
            stride_h,
            stride_w,
            fused_activation_function: conv.activation.into()
        }
    )
}

fn conv_3d(b: &mut Builder, conv: Convolution<3>) -> Attached {
    let [stride_d, stride_h, stride_w] = narrow(conv.strides);
    let [dilation_d_factor, dilation_h_factor, dilation_w_factor] = narrow(conv.dilations);
    attach!(
        b,
        Conv3DOptions,
        Conv3DOptionsArgs {
            padding: conv.padding.into(),
            stride_d,
            stride_h,
            stride_w,
            dilation_d_factor,
            dilation_h_factor,
            dilation_w_factor,
            fused_activation_function: conv.activation.into()
        }
    )
}

fn pool_2d(b: &mut Builder, pooling: Pooling) -> Attached {
    let [stride_h, stride_w] = narrow(pooling.strides);
    let [filter_height, filter_width] = narrow(pooling.window);
    attach!(
        b,
        Pool2DOptions,
        Pool2DOptionsArgs {
            padding: pooling.padding.into(),
            stride_h,
            stride_w,
            filter_height,
            filter_width,
            fused_activation_function: pooling.activation.into()
        }
    )
}

/// The shape rules keep strides and windows within 32 bits. Only the dilation of a single tap, which has no effect,
/// can be larger.
fn narrow<const N: usize>(values: [usize; N]) -> [i32; N] {
    values.map(|value| i32::try_from(value).unwrap_or(1))
}

fn fully_connected(b: &mut Builder, activation: Activation, keep_dims: bool, asymmetric_inputs: bool) -> Attached {
    attach!(
        b,
        FullyConnectedOptions,
        FullyConnectedOptionsArgs {
            fused_activation_function: activation.into(),
            keep_num_dims: keep_dims,
            asymmetric_quantize_inputs: asymmetric_inputs,
            ..Default::default()
        }
    )
}
