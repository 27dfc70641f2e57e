//! An Arm Ethos-U NPU. Vela compiles the file for it, and TFLite Micro runs whatever Vela leaves.
//!
//! The limits are those of Vela 5.2 for the U55 and the U65. The U85 takes more.

use xconv_ir::op::{Convolution, Extreme, Interpolation, Padding, PoolKind, Pooling, Reduction};
use xconv_ir::tflite::Builtin;
use xconv_ir::{DType, Graph, Node, Op, ValueId};

use crate::device::{Device, F32, Q8, data_type, has_constant_indices, sizes};
use crate::micro::Micro;
use crate::{Fault, Feature, Storage};

const LONGEST_STRIDE: usize = 3;
const MOST_CLASSES: usize = 127;
const LONGEST_MEAN: usize = 4096;
/// The most that the hardware's counters of rows, columns and channels hold.
const LONGEST_AXIS: usize = 1 << 16;

pub(crate) struct EthosU;

impl Device for EthosU {
    fn name(&self) -> &'static str {
        "ethos-u"
    }

    fn has(&self, feature: Feature) -> bool {
        match feature {
            Feature::Npu => true,
            Feature::ControlFlow => false,
            _ => Micro.has(feature),
        }
    }

    fn storages(&self, op: &Op) -> Option<&'static [Storage]> {
        // Vela takes no 16-bit matrix product, so the quantizer must make none.
        if matches!(op, Op::BatchMatMul { .. }) { Some(&[F32, Q8]) } else { Micro.storages(op) }
    }

    fn most_axes(&self, op: &Op) -> Option<usize> {
        Micro.most_axes(op)
    }

    fn fault(&self, graph: &Graph, node: &Node) -> Option<Fault> {
        Micro.fault(graph, node)
    }

    fn compiler_fault(&self, graph: &Graph, node: &Node) -> Option<Fault> {
        let is_truth = |id: &&ValueId| graph[**id].ty.dtype == DType::Bool;
        let has_truth_at_boundary = node.inputs.iter().filter(is_truth).any(|id| graph.inputs.contains(id))
            || node.outputs.iter().filter(is_truth).any(|id| graph.outputs.contains(id));
        let needs_bytes = matches!(node.op.builtin(), Builtin::HARD_SWISH | Builtin::ARG_MAX);
        Fault::unless(!has_truth_at_boundary, "stops Vela, as does any input or output of type bool")
            .or_else(|| {
                Fault::unless(!needs_bytes || data_type(graph, node)?.dtype.size() == 1, "stops Vela unless it is int8")
            })
            .or_else(|| {
                Fault::unless(!has_groups_and_long_strides(graph, node), "stops Vela with groups and a stride over 3")
            })
            .or_else(|| self.fallback(graph, node).filter(|&fault| fault == Fault::Batch && is_quantized(graph, node)))
    }

    fn fallback(&self, graph: &Graph, node: &Node) -> Option<Fault> {
        if !has_operator(&node.op) {
            return Some(Fault::Operator);
        }
        if matches!(node.op, Op::BatchMatMul { .. }) && data_type(graph, node)?.dtype == DType::I16 {
            return Some(Fault::Type(DType::I16));
        }
        Fault::unless(has_constant_indices(graph, node), "takes no bounds that a run supplies")
            .or_else(|| form_fault(graph, node))
    }
}

fn has_groups_and_long_strides(graph: &Graph, node: &Node) -> bool {
    let Op::Conv2D(Convolution { strides, .. }) = node.op else { return false };
    let depth = |position: usize| graph[node.inputs[position]].ty.shape.last();
    depth(0) != depth(1) && strides.iter().any(|&stride| stride > LONGEST_STRIDE) && is_quantized(graph, node)
}

fn is_quantized(graph: &Graph, node: &Node) -> bool {
    data_type(graph, node).is_some_and(|data| data.quantization.is_some())
}

/// Of those that TFLite Micro has integer kernels for, since the file must run there too.
fn has_operator(op: &Op) -> bool {
    use Builtin as B;
    const LAYERS: &[Builtin] =
        &[B::BATCH_MATMUL, B::CONV_2D, B::DEPTHWISE_CONV_2D, B::FULLY_CONNECTED, B::TRANSPOSE_CONV];
    const CURVES: &[Builtin] = &[B::ELU, B::HARD_SWISH, B::LOGISTIC, B::RSQRT, B::SOFTMAX, B::TANH];
    const RECTIFIERS: &[Builtin] = &[B::ABS, B::LEAKY_RELU, B::PRELU, B::RELU, B::RELU6];
    const ARITHMETIC: &[Builtin] = &[B::ADD, B::MAXIMUM, B::MINIMUM, B::MUL, B::SQUARED_DIFFERENCE, B::SUB];
    const REDUCTIONS: &[Builtin] = &[B::ARG_MAX, B::MEAN, B::REDUCE_MAX, B::REDUCE_MIN, B::SUM];
    const WINDOWS: &[Builtin] = &[B::AVERAGE_POOL_2D, B::MAX_POOL_2D, B::RESIZE_BILINEAR, B::RESIZE_NEAREST_NEIGHBOR];
    const JOINS: &[Builtin] = &[B::CONCATENATION, B::MIRROR_PAD, B::PACK, B::PAD, B::RESHAPE, B::TRANSPOSE];
    const CUTS: &[Builtin] = &[B::SLICE, B::SPLIT, B::SPLIT_V, B::STRIDED_SLICE, B::UNPACK];
    const OTHERS: &[Builtin] = &[B::FAKE_QUANT, B::QUANTIZE, B::UNIDIRECTIONAL_SEQUENCE_LSTM];
    [LAYERS, CURVES, RECTIFIERS, ARITHMETIC, REDUCTIONS, WINDOWS, JOINS, CUTS, OTHERS]
        .iter()
        .any(|family| family.contains(&op.builtin()))
}

fn form_fault(graph: &Graph, node: &Node) -> Option<Fault> {
    let data = data_type(graph, node)?;
    let (x, result) = (sizes(data), sizes(&graph[*node.outputs.first()?].ty));
    let operand = |position: usize| &graph[node.inputs[position]];
    let batch_fault = (x.len() > 3 && x[0] > 1).then_some(Fault::Batch);
    match node.op {
        Op::Conv2D(Convolution { padding, strides, dilations, .. }) => {
            let has_long_stride = strides.iter().any(|&stride| stride > LONGEST_STRIDE);
            stride_fault(padding, strides, dilations).or(batch_fault.filter(|_| has_long_stride))
        }
        Op::Pad if node.inputs.len() > 2 => {
            Fault::unless(operand(2).constant.is_some(), "takes no value that a run supplies")
        }
        Op::DepthwiseConv2D(Convolution { strides, .. }) => {
            Fault::unless(strides.iter().all(|&stride| stride <= LONGEST_STRIDE), "takes no stride over 3")
        }
        Op::TransposeConv2D(convolution) => transposed_fault(convolution, &x, &sizes(&operand(1).ty), &result),
        Op::Pool2D(pooling) => pool_fault(pooling),
        Op::Resize { method, align_corners, half_pixel_centers } => {
            let is_centred_blend = half_pixel_centers && method == Interpolation::Bilinear;
            resize_fault(&x, &result, align_corners, if is_centred_blend { &[2] } else { &[2, 4, 8] }).or(batch_fault)
        }
        Op::Reduce { kind: Reduction::Mean, ref axes, .. } => mean_fault(&x, axes),
        Op::ArgReduce { extreme: Extreme::Max, axis, .. } => {
            Fault::unless(axis + 1 == x.len() && x[axis] <= MOST_CLASSES, "searches only a last axis of up to 127")
                .or(batch_fault)
        }
        Op::Softmax { .. } => {
            let rows: usize = x.iter().rev().skip(1).product();
            Fault::unless(rows < LONGEST_AXIS, "takes fewer than 65536 rows")
        }
        Op::StridedSlice { .. } => {
            let strides = operand(3).constant.as_ref()?.to_i64s();
            let is_spatial = |from_last: usize| (1..=2).contains(&from_last);
            let is_taken = |(from_last, &stride): (usize, &i64)| stride == 1 || stride > 1 && is_spatial(from_last);
            Fault::unless(strides.iter().rev().enumerate().all(is_taken), "steps only forward, over rows and columns")
        }
        Op::Reshape => Fault::unless(!x.is_empty(), "takes no scalar"),
        Op::Transpose { .. } => transpose_fault(&x),
        _ => None,
    }
}

fn stride_fault(padding: Padding, strides: [usize; 2], dilations: [usize; 2]) -> Option<Fault> {
    let is_short = strides.iter().all(|&stride| stride <= LONGEST_STRIDE);
    let is_plain = padding == Padding::Valid && dilations == [1, 1];
    Fault::unless(is_short || is_plain, "takes a stride over 3 only without padding or dilation")
}

fn pool_fault(Pooling { kind, padding, window: [height, width], strides, .. }: Pooling) -> Option<Fault> {
    let size_fault = if kind == PoolKind::Average && padding == Padding::Same {
        Fault::unless(height.max(width) <= 8, "averages padded windows of up to 8 by 8")
    } else {
        Fault::unless(height <= 256 && height * width <= LONGEST_AXIS, "takes windows of up to 256 rows")
    };
    size_fault.or(stride_fault(padding, strides, [1, 1]))
}

fn transposed_fault(convolution: Convolution<2>, x: &[usize], filter: &[usize], result: &[usize]) -> Option<Fault> {
    let is_flat = |axis: usize| x[axis] == 1 && filter[axis] == 1;
    let takes_strides = match convolution.strides {
        [1, 1] | [2, 2] => true,
        [1, 2] => is_flat(1),
        [2, 1] => is_flat(2),
        _ => false,
    };
    let is_whole = |axis: usize| {
        let stride = convolution.strides[axis - 1];
        let overhang = if convolution.padding == Padding::Valid { filter[axis].saturating_sub(stride) } else { 0 };
        result[axis] == x[axis] * stride + overhang
    };
    Fault::unless(takes_strides, "takes strides of 1 or of 2")
        .or(Fault::unless(is_whole(1) && is_whole(2), "gives only whole multiples of its input"))
}

fn resize_fault(x: &[usize], result: &[usize], align_corners: bool, factors: &[usize]) -> Option<Fault> {
    let corner = usize::from(align_corners);
    let grows_by = |factor: usize, axis: usize| {
        [x[axis], result[axis]] == [1, 1] || result[axis] - corner == factor * (x[axis] - corner)
    };
    let is_scaled = factors.iter().any(|&factor| grows_by(factor, 1) && grows_by(factor, 2));
    Fault::unless(is_scaled || x[1..3] == [1, 1] || x == result, "enlarges both axes alike, by 2, 4 or 8 at most")
}

/// It sees the last three axes as rows, columns and channels.
fn mean_fault(x: &[usize], axes: &[usize]) -> Option<Fault> {
    let (batch, image) = x.split_at(x.len().saturating_sub(3));
    let takes_channels = !axes.contains(&(x.len() - 1)) || image.len() < 3 || image.contains(&1);
    Fault::unless(batch.iter().all(|&size| size == 1), "takes no batch")
        .or(Fault::unless(takes_channels, "averages channels only in a single row or column"))
        .or(Fault::unless(axes.iter().all(|&axis| x[axis] <= LONGEST_MEAN), "averages axes of up to 4096"))
}

fn transpose_fault(x: &[usize]) -> Option<Fault> {
    let mut sizes: Vec<usize> = x.iter().copied().filter(|&size| size > 1).collect();
    sizes.sort_unstable();
    let counted = sizes.len().saturating_sub(2).max(1);
    Fault::unless(sizes.iter().rev().take(counted).product::<usize>() <= LONGEST_AXIS, "takes no tensor this large")
}
