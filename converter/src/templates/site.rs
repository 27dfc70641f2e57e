//! The call sites at which a function is tried: small quantized operators on seeded constants.

use fastrand::Rng;
use xconv_ir::op::{Activation, Convolution, Padding};
use xconv_ir::shape::infer;
use xconv_ir::{DType, Graph, Location, Node, Op, Quantization, Result, Tensor, Type, ValueId};
use xconv_templates::{Function, Operand, Operator, Pattern};

/// The standard deviation of a level that is drawn evenly from int8.
const LEVEL_DEVIATION: f32 = 74.0;
const INPUT_SCALE: f32 = 0.037;
/// A range of results so wide that it shows a clamp where the chain has none.
const WIDE_REACH: f32 = 1e5;
/// In levels. TFLite rescales in fixed point and a body may do so in float, so the two can round apart.
const ROUNDING: f64 = 1.001;
/// In levels, for operators that round nothing.
const EXACT: f64 = 0.001;

/// One operator, whose operands are all constants.
pub(super) struct Site {
    pub graph: Graph,
    /// The operator's name in TFLite.
    pub operator: String,
    /// The scale of the quantized result, or of the operand if the result is float32.
    pub scale: f64,
    /// By how many levels a right body may differ.
    pub tolerance: f64,
    /// What sets this site apart from the others.
    pub description: String,
}

impl Site {
    pub fn node(&self) -> &Node {
        &self.graph.nodes[0]
    }
}

/// The sites of a function. A helper that only other functions call has none.
pub(super) fn sites(function: &Function) -> Result<Vec<Site>> {
    let random = &mut Rng::with_seed(1);
    let Some(pattern) = function.pattern() else {
        return Ok(match function.name() {
            "quantize_i8" => vec![quantize(random)],
            "dequantize_i8" => vec![dequantize(random)],
            _ => Vec::new(),
        });
    };
    // The results reach past the activation's bounds, on levels fine enough to tell the values between them apart.
    let reach = if pattern.activation() == Activation::ReluN1To1 { 2.0 } else { 9.0 };
    let layouts = layouts(pattern);
    let trials = layouts.iter().map(|layout| (layout, reach)).chain([(&layouts[0], WIDE_REACH)]);
    trials.map(|(layout, reach)| layout.site(pattern, reach, random)).collect()
}

/// An operator with its attributes, and the shapes of its first two operands.
struct Layout {
    op: Op,
    input: &'static [usize],
    second: &'static [usize],
    /// The axis of the weights that runs over the output channels.
    channel_axis: usize,
    /// The operand that a transposed convolution takes.
    output_shape: &'static [i32],
}

/// Between them, the layouts vary every `${call.*}` key, and give the spatial axes different sizes and steps.
fn layouts(pattern: &Pattern) -> Vec<Layout> {
    use Padding::{Same, Valid};
    fn window<const N: usize>(
        pattern: &Pattern,
        padding: Padding,
        strides: [usize; N],
        dilations: [usize; N],
    ) -> Convolution<N> {
        Convolution { padding, strides, dilations, activation: pattern.activation() }
    }
    let layout = |op, input, second, channel_axis| Layout { op, input, second, channel_axis, output_shape: &[] };
    let dense =
        |keep_dims| Op::FullyConnected { activation: pattern.activation(), keep_dims, asymmetric_inputs: false };
    let batched = |transpose_x, transpose_y| Op::BatchMatMul { transpose_x, transpose_y, asymmetric_inputs: false };
    let transposed = |padding, strides, output_shape| {
        let op = Op::TransposeConv2D(window(pattern, padding, strides, [1, 1]));
        Layout { output_shape, ..layout(op, &[2, 3, 4, 4], &[3, 3, 2, 4], 0) }
    };
    match pattern.becomes {
        Operator::Conv2D => vec![
            layout(Op::Conv2D(window(pattern, Same, [2, 1], [1, 1])), &[2, 6, 5, 3], &[4, 3, 2, 3], 0),
            layout(Op::Conv2D(window(pattern, Valid, [1, 2], [1, 1])), &[1, 6, 9, 4], &[6, 3, 3, 2], 0),
            layout(Op::Conv2D(window(pattern, Same, [1, 1], [2, 3])), &[1, 6, 7, 3], &[3, 3, 3, 3], 0),
        ],
        Operator::DepthwiseConv2D => vec![
            layout(Op::DepthwiseConv2D(window(pattern, Same, [2, 1], [1, 1])), &[2, 6, 5, 4], &[1, 3, 2, 4], 3),
            layout(Op::DepthwiseConv2D(window(pattern, Valid, [1, 2], [1, 1])), &[1, 6, 9, 3], &[1, 3, 3, 6], 3),
            layout(Op::DepthwiseConv2D(window(pattern, Same, [1, 1], [2, 3])), &[1, 6, 7, 3], &[1, 3, 3, 3], 3),
        ],
        Operator::Conv3D => vec![
            layout(Op::Conv3D(window(pattern, Same, [2, 1, 3], [1; 3])), &[2, 4, 3, 5, 2], &[3, 2, 2, 2, 4], 4),
            layout(Op::Conv3D(window(pattern, Valid, [1, 2, 1], [2, 1, 1])), &[1, 6, 7, 4, 3], &[2, 3, 2, 3, 3], 4),
        ],
        Operator::TransposeConv => {
            vec![transposed(Same, [2, 1], &[2, 6, 4, 3]), transposed(Valid, [1, 2], &[2, 5, 8, 3])]
        }
        Operator::FullyConnected => {
            vec![layout(dense(false), &[20, 8], &[6, 8], 0), layout(dense(false), &[12, 2, 5], &[10, 10], 0)]
        }
        Operator::FullyConnectedKeepDims => {
            vec![layout(dense(true), &[4, 5, 8], &[6, 8], 0), layout(dense(true), &[2, 3, 4, 5], &[5, 5], 0)]
        }
        Operator::BatchMatMul => vec![
            layout(batched(false, false), &[2, 7, 5], &[2, 5, 8], 0),
            layout(batched(true, false), &[2, 6, 6], &[2, 6, 6], 0),
            layout(batched(false, true), &[2, 2, 4, 5], &[1, 2, 7, 5], 0),
        ],
        Operator::Gather => vec![
            layout(Op::Gather { axis: 0, batch_dims: 0 }, &[9, 8], &[2, 6], 0),
            layout(Op::Gather { axis: 1, batch_dims: 0 }, &[4, 7, 3], &[6], 0),
            layout(Op::Gather { axis: 2, batch_dims: 1 }, &[3, 4, 8], &[3, 5], 0),
        ],
    }
}

impl Layout {
    /// The result's range ends near `reach`, and some results lie beyond it on either side.
    fn site(&self, pattern: &Pattern, reach: f32, random: &mut Rng) -> Result<Site> {
        let mut graph = Graph::default();
        let output = Quantization::per_tensor(reach / 140.0, random.i64(-20..-10));
        let operands = match self.op {
            Op::Gather { axis, .. } => {
                let indices = seeded(self.second, || random.i32(0..self.input[axis] as i32));
                vec![add_quantized(&mut graph, levels(self.input, random), output.clone()), graph.add_constant(indices)]
            }
            _ => self.product_operands(&mut graph, pattern, reach, random),
        };
        let scale = f64::from(output.scales[0]);
        let mut types = infer(&self.op, &graph.operands(&operands), &[])?;
        types[0].quantization = Some(output);
        graph.outputs = graph.add_node(self.op.clone(), &operands, types, Location::default());
        let tolerance = if pattern.becomes == Operator::Gather { EXACT } else { ROUNDING };
        Ok(Site { graph, operator: pattern.becomes.to_string(), scale, tolerance, description: self.description() })
    }

    /// The operands of a convolution or a matrix product, scaled so that a typical result is over half of `reach`.
    fn product_operands(&self, graph: &mut Graph, pattern: &Pattern, reach: f32, random: &mut Rng) -> Vec<ValueId> {
        let channels = self.second[self.channel_axis];
        let terms = self.second.iter().product::<usize>() / channels;
        let typical_sum = LEVEL_DEVIATION * LEVEL_DEVIATION * (terms as f32).sqrt();
        let typical_scale = 0.7 * reach / (typical_sum * INPUT_SCALE);
        let second = match pattern.operands[1] {
            Operand::PerChannel => Quantization {
                scales: (0..channels).map(|_| typical_scale * (0.5 + random.f32())).collect(),
                zero_points: vec![0; channels],
                axis: self.channel_axis,
            },
            Operand::PerTensor => Quantization::per_tensor(typical_scale, 0),
            // A batched product sums over one of the two axes that `terms` counts.
            _ => Quantization::per_tensor(typical_scale * 2.0, random.i64(-40..-20)),
        };
        let bias_scales = Quantization {
            scales: second.scales.iter().map(|scale| scale * INPUT_SCALE).collect(),
            zero_points: vec![0; second.scales.len()],
            axis: 0,
        };
        let input = Quantization::per_tensor(INPUT_SCALE, random.i64(20..40));
        let mut operands = vec![
            add_quantized(graph, levels(self.input, random), input),
            add_quantized(graph, levels(self.second, random), second),
        ];
        if !self.output_shape.is_empty() {
            operands.push(graph.add_constant(Tensor::vector(self.output_shape.to_vec())));
        }
        if pattern.becomes != Operator::BatchMatMul {
            // TFLite's convolutions insist on a bias, so a chain without one gets zeros.
            let greatest = if pattern.has_bias() { typical_sum as i32 / 2 } else { 0 };
            let bias = seeded(&[channels], || random.i32(-greatest..=greatest));
            operands.push(add_quantized(graph, bias, bias_scales));
        }
        operands
    }

    fn description(&self) -> String {
        fn window<const N: usize>(Convolution { padding, strides, dilations, .. }: &Convolution<N>) -> String {
            format!(", strides {strides:?}, dilations {dilations:?} and {padding:?} padding")
        }
        let attributes = match &self.op {
            Op::Conv2D(conv) | Op::DepthwiseConv2D(conv) | Op::TransposeConv2D(conv) => window(conv),
            Op::Conv3D(conv) => window(conv),
            Op::BatchMatMul { transpose_x, transpose_y, .. } => {
                format!(", transpose_x {transpose_x} and transpose_y {transpose_y}")
            }
            Op::Gather { axis, batch_dims } => format!(", axis {axis} and batch_dims {batch_dims}"),
            _ => String::new(),
        };
        format!("operands {:?} and {:?}{attributes}", self.input, self.second)
    }
}

fn quantize(random: &mut Rng) -> Site {
    let mut graph = Graph::default();
    // Some values lie beyond int8 on either side.
    let real = graph.add_constant(seeded(&[8, 32], || (random.f32() - 0.5) * 400.0 * INPUT_SCALE));
    let quantization = Some(Quantization::per_tensor(INPUT_SCALE, -23));
    let ty = Type { dtype: DType::I8, quantization, ..graph[real].ty.clone() };
    graph.outputs = graph.add_node(Op::Quantize { to: DType::I8 }, &[real], vec![ty], Location::default());
    conversion(graph, "QUANTIZE", ROUNDING)
}

fn dequantize(random: &mut Rng) -> Site {
    let mut graph = Graph::default();
    let stored = add_quantized(&mut graph, levels(&[8, 32], random), Quantization::per_tensor(INPUT_SCALE, -23));
    let ty = Type::new(DType::F32, graph[stored].ty.shape.clone());
    graph.outputs = graph.add_node(Op::Dequantize, &[stored], vec![ty], Location::default());
    conversion(graph, "DEQUANTIZE", EXACT)
}

fn conversion(graph: Graph, operator: &str, tolerance: f64) -> Site {
    let description = format!("a scale of {INPUT_SCALE}");
    Site { graph, operator: operator.to_owned(), scale: INPUT_SCALE.into(), tolerance, description }
}

fn seeded<T: xconv_ir::Element>(shape: &[usize], draw: impl FnMut() -> T) -> Tensor {
    Tensor::new(shape, std::iter::repeat_with(draw).take(shape.iter().product()).collect())
}

/// Symmetric weights never hold -128.
fn levels(shape: &[usize], random: &mut Rng) -> Tensor {
    seeded(shape, || random.i8(-127..=127))
}

fn add_quantized(graph: &mut Graph, tensor: Tensor, quantization: Quantization) -> ValueId {
    let id = graph.add_constant(tensor);
    graph[id].ty.quantization = Some(quantization);
    id
}
