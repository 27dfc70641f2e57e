//! Spells the int8 operators that XNNPACK lacks with ones that it has.
//!
//! LiteRT runs the former on kernels that are several times slower, and cuts the delegate's graph in two around each.

use xconv_ir::op::{Activation, Binary, Convolution, Padding, PoolKind, Pooling, Reduction, Unary};
use xconv_ir::{DType, Dim, Graph, Node, Op, Quantization, Tensor, ValueId};

use crate::format::{Format, Range};

/// If such operators read fewer elements in all, they take some microseconds, and the smaller file is worth more.
const LEAST_ELEMENTS: usize = 1 << 16;
/// What an open size counts as, but for the batch.
const OPEN_SIZE: usize = 64;
/// XNNPACK has no fast depthwise kernel for a larger window.
const MOST_TAPS: usize = 25;
/// The steps of a sum's operand over those of its result, as XNNPACK takes them.
const SUM_RATIOS: std::ops::Range<f32> = 1.0 / 1024.0..256.0;
/// The same for the product of the steps of two factors.
const PRODUCT_RATIOS: std::ops::Range<f32> = 1.0 / 65536.0..256.0;

/// The level that stores a constant. At level 1, the reference kernels would round an average up twice.
const LEVEL: i8 = 64;

/// Another spelling of a node.
#[derive(Clone, Copy)]
enum Spelling {
    /// `x * (relu6(x + 3) / 6)`, for `HARD_SWISH`.
    Gate,
    /// `x + 0` with the clamp fused.
    Sum(Activation),
    /// For an average of the whole picture.
    Mean,
    /// For an average whose windows lie within the picture: a convolution with ones.
    Depthwise { pooling: Pooling, channels: usize },
}

pub(super) fn respell(graph: &mut Graph) {
    let spellings: Vec<Option<Spelling>> = graph.nodes.iter().map(|node| Spelling::of(graph, node)).collect();
    let slow_nodes = graph.nodes.iter().zip(&spellings).filter(|(_, spelling)| spelling.is_some());
    if slow_nodes.map(|(node, _)| elements(graph, node.inputs[0])).fold(0, usize::saturating_add) < LEAST_ELEMENTS {
        return;
    }
    for (node, spelling) in std::mem::take(&mut graph.nodes).into_iter().zip(spellings) {
        let last = match spelling {
            Some(spelling) => spelling.write(graph, node),
            None => node,
        };
        graph.nodes.push(last);
    }
}

fn elements(graph: &Graph, id: ValueId) -> usize {
    let size = |(axis, dim): (usize, &Dim)| dim.fixed().unwrap_or(if axis == 0 { 1 } else { OPEN_SIZE });
    graph[id].ty.shape.iter().enumerate().map(size).fold(1, usize::saturating_mul)
}

fn int8_format(graph: &Graph, id: ValueId) -> Option<Format> {
    Format::of_type(&graph[id].ty).filter(|format| format.dtype == DType::I8)
}

fn from_zero_to(high: f32) -> Format {
    Format::covering(Range::new(0.0, high), DType::I8)
}

impl Spelling {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let x = int8_format(graph, *node.inputs.first()?)?;
        let result = int8_format(graph, *node.outputs.first()?)?;
        match node.op {
            Op::Unary(Unary::HardSwish) => {
                let adds = SUM_RATIOS.contains(&(x.scale / from_zero_to(6.0).scale));
                let multiplies = PRODUCT_RATIOS.contains(&(x.scale * from_zero_to(1.0).scale / result.scale));
                (adds && multiplies).then_some(Self::Gate)
            }
            Op::Pool2D(pooling @ Pooling { kind: PoolKind::Average, .. }) => Self::of_average(graph, node, pooling),
            _ => Activation::of(&node.op).filter(|_| SUM_RATIOS.contains(&(x.scale / result.scale))).map(Self::Sum),
        }
    }

    fn of_average(graph: &Graph, node: &Node, pooling: Pooling) -> Option<Self> {
        let Pooling { padding, window, strides, activation, .. } = pooling;
        let shape = &graph[node.inputs[0]].ty.shape;
        let is_unpadded = |axis: usize| match shape[axis + 1].fixed() {
            Some(size) => padding.amounts(size, window[axis], strides[axis]) == [0, 0],
            None => padding == Padding::Valid,
        };
        if !(0..2).all(is_unpadded) {
            return None;
        }
        if shape[1..3] == window.map(Dim::Fixed) && activation == Activation::None {
            return Some(Self::Mean);
        }
        let channels = shape[3].fixed()?;
        (window[0] * window[1] <= MOST_TAPS).then_some(Self::Depthwise { pooling, channels })
    }

    /// Adds all the steps but the last, which it returns.
    fn write(self, graph: &mut Graph, node: Node) -> Node {
        let x = node.inputs[0];
        let (op, operands) = match self {
            Self::Gate => {
                let shifted = with_number(graph, &node, Op::Binary(Binary::Add, Activation::Relu6), x, 3.0, 6.0);
                let gate = with_number(graph, &node, Binary::Mul.into(), shifted, 1.0 / 6.0, 1.0);
                (Binary::Mul.into(), vec![gate])
            }
            Self::Sum(activation) => {
                let step = graph[node.outputs[0]].ty.quantization.as_ref().map_or(1.0, |own| own.scales[0]);
                (Op::Binary(Binary::Add, activation), vec![constant(graph, Tensor::scalar(0i8), step)])
            }
            Self::Mean => (Op::Reduce { kind: Reduction::Mean, axes: vec![1, 2], keep_dims: true }, Vec::new()),
            Self::Depthwise { pooling: Pooling { padding, window, strides, activation, .. }, channels } => {
                let taps = window[0] * window[1];
                let share = (taps as f32 * f32::from(LEVEL)).recip();
                let step = graph[x].ty.quantization.as_ref().map_or(1.0, |own| own.scales[0]);
                let ones = Tensor::new(&[1, window[0], window[1], channels], vec![LEVEL; taps * channels]);
                let zeros = Tensor::vector(vec![0i32; channels]);
                let layer = Convolution { padding, strides, dilations: [1, 1], activation };
                (Op::DepthwiseConv2D(layer), vec![constant(graph, ones, share), constant(graph, zeros, share * step)])
            }
        };
        Node { op, inputs: [vec![x], operands].concat(), ..node }
    }
}

/// Adds `op(x, number)`, whose results run from zero to `high`.
fn with_number(graph: &mut Graph, source: &Node, op: Op, x: ValueId, number: f32, high: f32) -> ValueId {
    let number = constant(graph, Tensor::scalar(LEVEL), number / f32::from(LEVEL));
    let ty = from_zero_to(high).ty(&graph[x].ty);
    graph.add_node(op, &[x, number], vec![ty], source.location.clone())[0]
}

fn constant(graph: &mut Graph, levels: Tensor, step: f32) -> ValueId {
    let id = graph.add_constant(levels);
    graph[id].ty.quantization = Some(Quantization::per_tensor(step, 0));
    id
}
