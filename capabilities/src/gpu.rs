//! LiteRT's GPU accelerator.
//!
//! It keeps every tensor as batch, height, width and channels, and pads the channels to a multiple of four. The first
//! axis is the batch whatever the rank. It accepts many nodes that it then gets wrong, mostly for those two reasons, so
//! a form is allowed here only if it was seen to give the right answers.

use xconv_ir::op::{Activation, Binary, Comparison, Convolution, Padding};
use xconv_ir::tflite::Builtin;
use xconv_ir::{DType, Graph, Node, Op, Tensor, ValueId};

use crate::device::{BOOL, Device, F32, I32, Q8, data_type, has_constant_indices, shape_fault, sizes};
use crate::litert::LiteRt;
use crate::{Fault, Feature, Storage};

const U8: Storage = Storage::Plain(DType::U8);
/// The GPU holds every tensor as an image: batch, height, width and channels.
pub const IMAGE_AXES: usize = 4;

pub(crate) struct Gpu;

impl Device for Gpu {
    fn name(&self) -> &'static str {
        "gpu"
    }

    fn has(&self, feature: Feature) -> bool {
        use Feature::*;
        let is_lacking =
            matches!(feature, OpenSizes | Int64Indices | ControlFlow | Composites | Xnnpack | AnyHalfOperand);
        let is_wrong = matches!(feature, RowScaledLookup | SegmentsSkipNan | ClampedUpdateStart | SoundFusion);
        !is_lacking && !is_wrong && LiteRt.has(feature)
    }

    fn storages(&self, op: &Op) -> Option<&'static [Storage]> {
        use Builtin as B;
        Some(match op.builtin() {
            B::ATAN2 | B::CEIL | B::COS | B::CUMSUM | B::DYNAMIC_UPDATE_SLICE | B::FLOOR | B::ROUND => &[F32],
            B::POW | B::SIN | B::SQRT | B::SQUARE => &[F32],
            B::ELU | B::EXP | B::GELU | B::HARD_SWISH | B::LEAKY_RELU | B::LOG | B::LOGISTIC | B::PRELU => &[F32, Q8],
            B::RELU | B::RELU6 | B::RELU_N1_TO_1 | B::RSQRT | B::SOFTMAX | B::SQUARED_DIFFERENCE | B::TANH => {
                &[F32, Q8]
            }
            B::AVERAGE_POOL_2D | B::BATCH_MATMUL | B::CONV_2D | B::DEPTHWISE_CONV_2D | B::FULLY_CONNECTED => &[F32, Q8],
            B::MAX_POOL_2D | B::MEAN | B::RESIZE_BILINEAR | B::RESIZE_NEAREST_NEIGHBOR | B::TRANSPOSE_CONV => {
                &[F32, Q8]
            }
            B::DEPTH_TO_SPACE | B::MIRROR_PAD | B::PAD | B::SPACE_TO_DEPTH | B::SPLIT | B::SPLIT_V | B::UNPACK => {
                &[F32, Q8]
            }
            B::DIV | B::FLOOR_DIV | B::FLOOR_MOD | B::NEG | B::REDUCE_PROD | B::SIGN => &[F32, I32],
            B::GREATER | B::GREATER_EQUAL | B::LESS | B::LESS_EQUAL => &[F32, I32],
            B::ABS | B::ADD | B::ARG_MAX | B::MAXIMUM | B::MINIMUM | B::MUL | B::SUB => &[F32, I32, Q8],
            B::REDUCE_MAX | B::REDUCE_MIN | B::SUM | B::TILE => &[F32, I32, Q8],
            B::EQUAL | B::NOT_EQUAL => &[F32, I32, BOOL],
            B::CONCATENATION | B::GATHER | B::PACK | B::REVERSE_V2 | B::SELECT_V2 => &[F32, I32, BOOL, Q8],
            B::RESHAPE | B::SLICE | B::TRANSPOSE => &[F32, I32, BOOL, U8, Q8],
            B::LOGICAL_AND | B::LOGICAL_NOT | B::LOGICAL_OR | B::REDUCE_ALL | B::REDUCE_ANY => &[BOOL],
            B::STRIDED_SLICE => &[F32, Q8],
            // Conversions are judged by both of their types, in `fault`. The quantizer replaces a `FakeQuant`.
            B::CAST | B::QUANTIZE | B::DEQUANTIZE | B::FAKE_QUANT => return None,
            _ => &[],
        })
    }

    /// One tensor of five axes makes it read the whole graph by other rules, with other faults.
    fn most_axes(&self, _: &Op) -> Option<usize> {
        Some(IMAGE_AXES)
    }

    fn takes_levels(&self, graph: &Graph, node: &Node) -> bool {
        let batch = |position: usize| graph[node.inputs[position]].ty.shape.iter().rev().skip(2);
        !matches!(node.op, Op::BatchMatMul { .. }) || batch(0).eq(batch(1))
    }

    fn fault(&self, graph: &Graph, node: &Node) -> Option<Fault> {
        let is_computed = node.inputs.iter().any(|&id| graph[id].constant.is_none());
        let type_fault = data_type(graph, node)
            .filter(|data| {
                let lacks_storage = self.storages(&node.op).is_some_and(|own| !own.contains(&Storage::of(data)));
                lacks_storage || data.quantization.is_some() && !self.takes_levels(graph, node)
            })
            .map(|data| Fault::Type(data.dtype));
        Fault::unless(is_computed || node.op == Op::Dequantize, "takes no operands that are all constant")
            .or_else(|| shape_fault(graph, node, self.most_axes(&node.op)))
            .or(type_fault)
            .or(has_twins(graph, node).then_some(Fault::Twins))
            .or_else(|| Operands { graph, node }.fault())
    }
}

/// Most kernels crash if two operands are one tensor.
fn has_twins(graph: &Graph, node: &Node) -> bool {
    let is_repeated =
        |(position, id): (usize, &ValueId)| graph[*id].constant.is_none() && node.inputs[..position].contains(id);
    let takes_twins = matches!(node.op, Op::Binary(Binary::Add | Binary::Mul, _) | Op::Concat { .. });
    !takes_twins && node.inputs.iter().enumerate().any(is_repeated)
}

struct Operands<'a> {
    graph: &'a Graph,
    node: &'a Node,
}

impl Operands<'_> {
    fn shape(&self, position: usize) -> Vec<usize> {
        sizes(&self.graph[self.node.inputs[position]].ty)
    }

    fn result(&self) -> Vec<usize> {
        sizes(&self.graph[self.node.outputs[0]].ty)
    }

    fn dtype(&self, position: usize) -> DType {
        self.graph[self.node.inputs[position]].ty.dtype
    }

    fn is_constant(&self, position: usize) -> bool {
        self.graph[self.node.inputs[position]].constant.is_some()
    }

    /// The accelerator reads float16 constants itself, and drops their `DEQUANTIZE`.
    fn is_parameter(&self, id: ValueId) -> bool {
        let is_half =
            |source: ValueId| self.graph[source].constant.as_ref().is_some_and(|own| own.dtype() == DType::F16);
        let widens = |node: &Node| node.op == Op::Dequantize && node.outputs == [id] && is_half(node.inputs[0]);
        self.graph[id].constant.is_some() || self.graph.nodes.iter().any(widens)
    }

    fn fault(&self) -> Option<Fault> {
        let rank = self.shape(0).len();
        let on_four_axes = (rank < IMAGE_AXES).then_some(Fault::FewAxes);
        let on_two_axes = (rank < 2).then_some(Fault::FewAxes);
        let with_constant_indices =
            Fault::unless(has_constant_indices(self.graph, self.node), "takes no bounds that a run supplies");
        let off_channels = |axis: usize| Fault::unless(rank == 1 || axis + 1 < rank, "is wrong along the last axis");
        match self.node.op {
            Op::Binary(_, activation) if activation != Activation::None && self.dtype(0) == DType::I32 => {
                Some(Fault::FusedActivation)
            }
            Op::Binary(Binary::Prelu, _) => self.prelu_fault(),
            Op::Binary(Binary::Pow, _) => self.power_fault().or_else(|| self.pair_fault()),
            Op::Binary(..) | Op::Compare(_) => self.pair_fault(),
            Op::FedAxes(_) => Some(Fault::Form("takes no axes that a run supplies")),
            Op::Select => self.select_fault(),
            Op::Cast { .. } | Op::Quantize { .. } | Op::Dequantize => self.conversion_fault(),
            Op::Softmax { beta } => Fault::unless(beta == 1.0, "takes no beta but 1").or(on_two_axes),
            Op::Cumsum { exclusive, reverse, .. } => {
                Fault::unless(!exclusive && !reverse, "sums only inclusively and forward").or(on_four_axes)
            }
            Op::ArgReduce { to: DType::I64, .. } => Some(Fault::Type(DType::I64)),
            Op::ArgReduce { axis, .. } | Op::Reverse { axis } => off_channels(axis),
            Op::MirrorPad { symmetric: true } => Some(Fault::Form("does not repeat the edge")),
            Op::Pad | Op::MirrorPad { .. } => {
                let has_constant_value = self.node.inputs.len() < 3 || self.is_constant(2);
                Fault::unless(has_constant_value, "takes no value that a run supplies")
                    .or(with_constant_indices)
                    .or(on_four_axes)
            }
            Op::Slice | Op::Reshape | Op::Tile | Op::Resize { .. } => with_constant_indices,
            Op::StridedSlice { shrink_mask, .. } => with_constant_indices.or_else(|| self.slice_fault(shrink_mask)),
            Op::DynamicUpdateSlice => Fault::unless(!self.is_constant(2), "takes no constant start").or(on_four_axes),
            Op::Gather { batch_dims, .. } => {
                Fault::unless(batch_dims == 0 && self.shape(1).len() == 1, "takes only a vector of indices")
            }
            // With int8 weights it becomes a dense layer, which has no strides.
            Op::Conv2D(Convolution { strides, .. }) if strides != [1, 1] && self.shape(1)[1..3] == [1, 1] => {
                Some(Fault::Form("takes no stride with a filter of one pixel"))
            }
            Op::Conv2D(_) | Op::DepthwiseConv2D(_) => self.bias_fault(),
            Op::TransposeConv2D(convolution) => self.transposed_fault(convolution).or_else(|| self.bias_fault()),
            Op::FullyConnected { .. } => self.dense_fault(),
            _ => None,
        }
    }

    fn conversion_fault(&self) -> Option<Fault> {
        use DType::*;
        let (from, to) = (self.dtype(0), self.graph[self.node.outputs[0]].ty.dtype);
        let is_taken = |dtype| match self.node.op {
            Op::Cast { .. } => matches!(dtype, F32 | I32 | Bool | I8 | U8),
            _ => matches!(dtype, F32 | I8 | U8) || dtype == F16 && self.is_constant(0),
        };
        // It saturates where a cast between integers wraps.
        let wraps = matches!(self.node.op, Op::Cast { .. }) && from.is_integer() && matches!(to, I8 | U8);
        (!is_taken(from) || !is_taken(to) || wraps).then_some(Fault::Conversion { from, to })
    }

    /// A constant is laid out by rules of its own.
    fn pair_fault(&self) -> Option<Fault> {
        let Some(constant) = (0..2).find(|&position| self.is_constant(position)) else {
            return Fault::unless(self.shape(0).len() == self.shape(1).len(), "takes operands of one rank");
        };
        let (shape, result) = (self.shape(constant), self.result());
        let is_scalar = shape.iter().all(|&size| size == 1);
        if is_scalar && self.dtype(constant) == DType::Bool {
            return Some(Fault::Form("takes no single constant truth value"));
        }
        if self.shape(1 - constant) != result {
            return Some(Fault::Form("broadcasts nothing to the shape of a constant"));
        }
        let is_real = self.dtype(constant) == DType::F32 || self.graph[self.node.inputs[0]].ty.quantization.is_some();
        let spans_batch = shape.len() == result.len() && shape.first().is_some_and(|&batch| batch > 1);
        match (is_scalar, is_real) {
            (true, _) => None,
            (_, true) => (spans_batch && result.len() < IMAGE_AXES).then_some(Fault::FewAxes),
            _ if shape.len() < result.len() => Some(Fault::FewAxes),
            _ => Fault::unless(constant == 1 || commutes(&self.node.op), "takes constant integers only second"),
        }
    }

    fn slice_fault(&self, shrink_mask: u32) -> Option<Fault> {
        let numbers =
            |position: usize| self.graph[self.node.inputs[position]].constant.iter().flat_map(Tensor::to_i64s);
        let is_within =
            |position| numbers(position).zip(self.shape(0)).all(|(bound, size)| bound.unsigned_abs() <= size as u64);
        Fault::unless(shrink_mask == 0, "drops no axis")
            .or(Fault::unless(numbers(3).all(|stride| stride > 0), "does not step backward"))
            .or(Fault::unless(is_within(1) && is_within(2), "takes no bound past an edge"))
    }

    /// It works through a logarithm.
    fn power_fault(&self) -> Option<Fault> {
        let exponent = self.graph[self.node.inputs[1]].constant.as_ref().and_then(|exponent| exponent.splat());
        let is_safe = exponent.is_some_and(|exponent| exponent > 0.0 && exponent.fract() != 0.0);
        Fault::unless(is_safe, "takes only a constant, positive fraction as its exponent")
    }

    fn prelu_fault(&self) -> Option<Fault> {
        let (x, slopes) = (self.shape(0), self.shape(1));
        let is_by_channel = x.len() > 1 && slopes.last() == x.last() && slopes.iter().rev().skip(1).all(|&n| n == 1);
        Fault::unless(
            is_by_channel && self.is_parameter(self.node.inputs[1]),
            "takes one constant slope for each channel",
        )
    }

    fn select_fault(&self) -> Option<Fault> {
        let fits = |position: usize| self.shape(position).is_empty() || self.shape(position) == self.result();
        let has_full_operand = (0..3).any(|position| self.shape(position) == self.result());
        Fault::unless(fits(1) && fits(2) && has_full_operand, "broadcasts only its condition and scalars")
    }

    fn bias_fault(&self) -> Option<Fault> {
        Fault::unless(self.node.bias().is_none_or(|bias| self.is_parameter(bias)), "takes no bias that a run supplies")
    }

    fn dense_fault(&self) -> Option<Fault> {
        let x = self.shape(0);
        let keeps_rows = x.len() > 1 && x.len() == self.result().len() && x.last() == self.shape(1).last();
        Fault::unless(self.is_parameter(self.node.inputs[1]), "takes no weights that a run supplies")
            .or_else(|| self.bias_fault())
            .or(Fault::unless(keeps_rows, "does not reshape its input"))
    }

    /// With `SAME` padding, it crops an odd margin on the wrong side.
    fn transposed_fault(&self, convolution: Convolution<2>) -> Option<Fault> {
        let (x, filter, result) = (self.shape(0), self.shape(1), self.result());
        let is_even = |axis: usize| {
            let stride = convolution.strides[axis - 1];
            result[axis] == x[axis] * stride && filter[axis].saturating_sub(stride) % 2 == 0
        };
        (convolution.activation != Activation::None).then_some(Fault::FusedActivation).or(Fault::unless(
            convolution.padding == Padding::Valid || is_even(1) && is_even(2),
            "crops uneven margins wrongly",
        ))
    }
}

fn commutes(op: &Op) -> bool {
    use Binary::*;
    matches!(op, Op::Binary(Add | Mul | Maximum | Minimum | LogicalAnd | LogicalOr, _))
        || matches!(op, Op::Compare(Comparison::Equal | Comparison::NotEqual))
}
