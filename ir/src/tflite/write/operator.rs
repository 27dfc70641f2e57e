//! One node as an operator: its operands in TFLite's order, and its attributes as options or constant operands.

use flatbuffers::{UnionWIPOffset, WIPOffset};

use super::Builder;
use super::subgraph::SubgraphWriter;
use crate::op::{Binary, Convolution, Extreme, Interpolation, Pooling, Unary};
use crate::tflite::ABSENT;
use crate::tflite::schema::{self, Builtin, Options};
use crate::tflite::versions::version;
use crate::{DType, Graph, Node, Op, Result, Tensor, unsupported};

/// An operator's options table, with its kind.
pub(super) type Attached = Option<(Options, WIPOffset<UnionWIPOffset>)>;

macro_rules! attach {
    ($builder:expr, $kind:expr, $table:ident, $args:ident $fields:tt) => {
        Some(($kind, schema::$table::create($builder, &schema::$args $fields).as_union_value()))
    };
}

impl SubgraphWriter<'_> {
    pub(super) fn node(&mut self, node: &Node) -> Result<()> {
        if let Op::FakeQuant(_) = node.op {
            return Err(unsupported!("FAKE_QUANT must be quantized before the model is written"));
        }
        let inputs = self.operands(node);
        let options = match (&node.op, &node.regions[..]) {
            (Op::If, [then, otherwise]) => self.regions(Options::Branch, [(then, "then"), (otherwise, "else")])?,
            (Op::While, [condition, body]) => self.regions(Options::Repeat, [(condition, "while"), (body, "do")])?,
            _ => options(&mut self.file.builder, self.graph, node),
        };
        let builtin = if node.op == Op::Pad && inputs.len() == 3 { Builtin::PADV2 } else { node.op.builtin() };
        let outputs = self.results(node);
        self.operator(builtin, version(self.graph, node), &inputs, &outputs, options);
        Ok(())
    }

    fn regions(&mut self, kind: Options, regions: [(&Graph, &str); 2]) -> Result<Attached> {
        let [first, second] = regions.map(|(graph, role)| self.file.region(graph, role));
        Ok(ints(&mut self.file.builder, kind, first?, second?))
    }

    fn operands(&mut self, node: &Node) -> Vec<i32> {
        let mut inputs = self.values(&node.inputs, "const");
        let scalar = |value: usize| Tensor::scalar(value as i32);
        let vector = |values: &[usize]| Tensor::vector(values.iter().map(|&value| value as i32).collect());
        match &node.op {
            Op::TransposeConv2D(_) | Op::TransposeConv3D(_) => inputs.swap(0, 2),
            Op::FullyConnected { .. } => inputs.resize(3, ABSENT),
            Op::Reduce { axes: list, .. } | Op::Transpose { permutation: list } => {
                inputs.push(self.constant(&vector(list)));
            }
            Op::ArgReduce { axis, .. } | Op::Cumsum { axis, .. } => inputs.push(self.constant(&scalar(*axis))),
            Op::Reverse { axis } => inputs.push(self.constant(&vector(&[*axis]))),
            Op::Split { axis, .. } => inputs.insert(0, self.constant(&scalar(*axis))),
            Op::SplitSizes { axis, sizes } => {
                inputs.extend([vector(sizes), scalar(*axis)].map(|tensor| self.constant(&tensor)));
            }
            Op::ReadVariable { name, .. } | Op::AssignVariable { name } => inputs.insert(0, self.handle(name)),
            _ => {}
        }
        inputs
    }
}

pub(super) fn ints(builder: &mut Builder, kind: Options, first: i32, second: i32) -> Attached {
    attach!(builder, kind, Ints, IntsArgs { first, second })
}

fn counts(builder: &mut Builder, kind: Options, first: usize, second: usize) -> Attached {
    ints(builder, kind, first as i32, second as i32)
}

fn flags(builder: &mut Builder, kind: Options, values: &[bool]) -> Attached {
    let [first, second, third] = [0, 1, 2].map(|index| values.get(index) == Some(&true));
    attach!(builder, kind, Flags, FlagsArgs { first, second, third })
}

fn result_type(builder: &mut Builder, kind: Options, dtype: DType) -> Attached {
    attach!(builder, kind, ResultType, ResultTypeArgs { element: dtype.into() })
}

fn options(b: &mut Builder, graph: &Graph, node: &Node) -> Attached {
    let input = |index: usize| &graph[node.inputs[index]].ty;
    match node.op {
        Op::Unary(kind @ (Unary::Gelu | Unary::GeluTanh)) => flags(b, Options::Gelu, &[kind == Unary::GeluTanh]),
        Op::LeakyRelu { alpha } => attach!(b, Options::LeakyRelu, Floats, FloatsArgs { first: alpha }),
        Op::Softmax { beta } => attach!(b, Options::Softmax, Floats, FloatsArgs { first: beta }),
        Op::Binary(kind, activation) => {
            let kind = match kind {
                Binary::Add => Options::Add,
                Binary::Sub => Options::Sub,
                Binary::Mul => Options::Mul,
                Binary::Div => Options::Div,
                _ => return None,
            };
            // Only sums and differences have the second field, and only int16 heeds it.
            let power_of_two_scales = input(0).dtype != DType::I16 || !matches!(kind, Options::Add | Options::Sub);
            attach!(b, kind, Arithmetic, ArithmeticArgs { activation: activation.into(), power_of_two_scales })
        }
        Op::Conv2D(conv) | Op::TransposeConv2D(conv) => conv_2d(b, &node.op, conv, 0),
        Op::DepthwiseConv2D(conv) => {
            let channels = input(1).shape[3].fixed().zip(input(0).shape[3].fixed());
            conv_2d(b, &node.op, conv, channels.map_or(0, |(output, input)| (output / input) as i32))
        }
        Op::Conv3D(conv) | Op::TransposeConv3D(conv) => conv_3d(b, conv),
        Op::Pool2D(pooling) => pool(b, pooling),
        Op::FullyConnected { activation, keep_dims, asymmetric_inputs } => {
            let activation = activation.into();
            attach!(b, Options::Dense, Dense, DenseArgs { activation, weights_format: 0, keep_dims, asymmetric_inputs })
        }
        Op::BatchMatMul { transpose_x, transpose_y, asymmetric_inputs } => {
            flags(b, Options::MatMul, &[transpose_x, transpose_y, asymmetric_inputs])
        }
        Op::L2Normalize => attach!(b, Options::L2Norm, Arithmetic, ArithmeticArgs { ..Default::default() }),
        Op::LocalResponseNorm { radius, bias, alpha, beta } => {
            let radius = radius.min(i32::MAX as usize / 2) as i32;
            attach!(b, Options::ResponseNorm, ResponseNorm, ResponseNormArgs { radius, bias, alpha, beta })
        }
        Op::Reduce { keep_dims, .. } => flags(b, Options::Reduce, &[keep_dims]),
        Op::ArgReduce { extreme: Extreme::Max, to, .. } => result_type(b, Options::ArgMax, to),
        Op::ArgReduce { extreme: Extreme::Min, to, .. } => result_type(b, Options::ArgMin, to),
        Op::Shape { to } => result_type(b, Options::Shape, to),
        Op::Unique { index } => attach!(b, Options::Unique, UniqueOptions, UniqueOptionsArgs { element: index.into() }),
        Op::Cumsum { exclusive, reverse, .. } => flags(b, Options::Cumsum, &[exclusive, reverse]),
        Op::Concat { axis } => {
            attach!(b, Options::Concat, Concat, ConcatArgs { axis: axis as i32, ..Default::default() })
        }
        Op::Pack { axis } => counts(b, Options::Pack, node.inputs.len(), axis),
        Op::Unpack { axis, count } => counts(b, Options::Unpack, count, axis),
        Op::Split { count, .. } => counts(b, Options::Split, count, 0),
        Op::SplitSizes { ref sizes, .. } => counts(b, Options::SplitSizes, sizes.len(), 0),
        Op::StridedSlice { begin_mask, end_mask, shrink_mask } => {
            let [begin, end, shrink] = [begin_mask, end_mask, shrink_mask].map(u32::cast_signed);
            attach!(b, Options::SliceMasks, SliceMasks, SliceMasksArgs { begin, end, shrink, ..Default::default() })
        }
        Op::MirrorPad { symmetric } => flags(b, Options::MirrorPad, &[symmetric]),
        Op::ReverseSequence { sequence_axis, batch_axis } => {
            counts(b, Options::ReverseSequence, sequence_axis, batch_axis)
        }
        Op::DepthToSpace { block } => counts(b, Options::DepthToSpace, block, 0),
        Op::SpaceToDepth { block } => counts(b, Options::SpaceToDepth, block, 0),
        Op::Resize { method: Interpolation::Bilinear, align_corners, half_pixel_centers } => {
            attach!(b, Options::Bilinear, Bilinear, BilinearArgs { align_corners, half_pixel_centers })
        }
        Op::Resize { method: Interpolation::Nearest, align_corners, half_pixel_centers } => {
            flags(b, Options::Nearest, &[align_corners, half_pixel_centers])
        }
        Op::Gather { axis, batch_dims } => counts(b, Options::Gather, axis, batch_dims),
        Op::OneHot { axis } => counts(b, Options::OneHot, axis, 0),
        _ => None,
    }
}

fn conv_2d(b: &mut Builder, op: &Op, conv: Convolution<2>, multiplier: i32) -> Attached {
    let (padding, activation) = (conv.padding.into(), conv.activation.into());
    let [[stride_h, stride_w], [dilation_h, dilation_w]] = [conv.strides, conv.dilations].map(narrow);
    match op {
        Op::Conv2D(_) => {
            attach!(
                b,
                Options::Conv2D,
                Conv2D,
                Conv2DArgs { padding, stride_w, stride_h, activation, dilation_w, dilation_h }
            )
        }
        Op::DepthwiseConv2D(_) => attach!(
            b,
            Options::Depthwise,
            Depthwise,
            DepthwiseArgs { padding, stride_w, stride_h, multiplier, activation, dilation_w, dilation_h }
        ),
        _ => attach!(
            b,
            Options::TransposeConv,
            TransposeConv,
            TransposeConvArgs { padding, stride_w, stride_h, activation }
        ),
    }
}

fn conv_3d(b: &mut Builder, conv: Convolution<3>) -> Attached {
    let (padding, activation) = (conv.padding.into(), conv.activation.into());
    let [stride_d, stride_h, stride_w] = narrow(conv.strides);
    let [dilation_d, dilation_h, dilation_w] = narrow(conv.dilations);
    attach!(
        b,
        Options::Conv3D,
        Conv3D,
        Conv3DArgs { padding, stride_d, stride_w, stride_h, activation, dilation_d, dilation_w, dilation_h }
    )
}

fn pool(b: &mut Builder, pooling: Pooling) -> Attached {
    let (padding, activation) = (pooling.padding.into(), pooling.activation.into());
    let [[stride_h, stride_w], [window_h, window_w]] = [pooling.strides, pooling.window].map(narrow);
    attach!(b, Options::Pool, Pool, PoolArgs { padding, stride_w, stride_h, window_w, window_h, activation })
}

/// The shape rules keep strides and windows within 32 bits. Only the dilation of a single tap, which has no effect,
/// can be larger.
fn narrow<const N: usize>(values: [usize; N]) -> [i32; N] {
    values.map(|value| i32::try_from(value).unwrap_or(1))
}
