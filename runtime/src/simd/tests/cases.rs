//! A random call for each kernel.

use xconv_ir::op::{Activation, Binary, Blockwise, Convolution, Padding, PoolKind, Pooling, Reduction, Unary};
use xconv_ir::{DType, Op, Quantization, Tensor, ValueId};

use super::{Case, Mode};

impl Case {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn activation(&mut self) -> Activation {
        self.pick(&[Activation::None, Activation::None, Activation::Relu, Activation::Relu6])
    }

    fn scaled(&mut self, op: impl Into<Op>, inputs: &[ValueId], scale: f32) -> ValueId {
        let quantization = self.quantization(scale);
        self.node(op, inputs, quantization)
    }

    fn sharing(&mut self, op: Op, inputs: &[ValueId]) -> ValueId {
        self.node(op, inputs, self.graph[inputs[0]].ty.quantization.clone())
    }

    /// An image under a window, and how that moves.
    fn window(&mut self, channels: usize) -> (ValueId, [usize; 2], Convolution<2>) {
        let side = self.pick(&[1, 3, 3, 5]);
        let taps = if self.random.u8(..4) > 0 { [side; 2] } else { [self.size(4), self.size(7)] };
        let [strides, dilations] = [(); 2].map(|()| [(); 2].map(|()| self.pick(&[1, 1, 1, 1, 2, 2, 3])));
        let dilations = if self.random.u8(..4) > 0 { [1, 1] } else { dilations };
        let padding = self.pick(&[Padding::Same, Padding::Valid]);
        let [height, width] = [0, 1]
            .map(|axis| self.size(17) + if padding == Padding::Valid { (taps[axis] - 1) * dilations[axis] } else { 0 });
        let images = self.pick(&[1, 1, 2]);
        (
            self.input(&[images, height, width, channels]),
            taps,
            Convolution { padding, strides, dilations, activation: self.activation() },
        )
    }

    /// With a scale for each index of `axis` or one for all, unless they are floats.
    fn weights(&mut self, shape: &[usize], axis: usize) -> ValueId {
        let is_float = self.mode == Mode::Float;
        let weights = self.tensor(if is_float { DType::F32 } else { DType::I8 }, shape);
        let count = if self.random.bool() { shape[axis] } else { 1 };
        let scales = (0..count).map(|_| 0.002 + 0.01 * self.random.f32()).collect();
        self.constant(weights, (!is_float).then(|| Quantization { zero_points: vec![0; count], scales, axis }))
    }

    fn layer(&mut self, op: Op, x: ValueId, filter: &[usize], axis: usize) -> ValueId {
        let outputs = filter[axis];
        let weights = self.weights(filter, axis);
        let steps = self.graph[x].ty.quantization.clone().zip(self.graph[weights].ty.quantization.clone());
        let quantization = steps.map(|(x, weights)| Quantization {
            scales: weights.scales.iter().map(|scale| scale * x.scales[0]).collect(),
            axis: 0,
            ..weights
        });
        let bias = match self.is_float {
            true => self.tensor(DType::F32, &[outputs]),
            false => Tensor::vector((0..outputs).map(|_| self.random.i32(-9000..9000)).collect()),
        };
        let is_wide = self.mode == Mode::Int16 && self.random.u8(..4) > 0;
        let bias = self.constant(if is_wide { bias.cast(DType::I64) } else { bias }, quantization);
        let scale = 0.03 * ((self.values[weights.0].len() / outputs) as f32).sqrt();
        let is_biased = self.random.u8(..8) > 0 || op.name() != "FULLY_CONNECTED";
        self.scaled(op, &[x, weights, bias][..2 + usize::from(is_biased)], scale)
    }
}

pub(super) fn convolution(case: &mut Case) -> ValueId {
    let groups = case.pick(&[1, 1, 1, 2, 3]);
    let depth = case.size(20);
    let (x, [height, width], layer) = case.window(groups * depth);
    let outputs = groups * case.size(70);
    case.layer(Op::Conv2D(layer), x, &[outputs, height, width, depth], 0)
}

/// Wide enough for Winograd's method, in float and in integers.
pub(super) fn wide_convolution(case: &mut Case) -> ValueId {
    let [height, width, depth, outputs] =
        [(6, 22), (6, 22), (30, 8), (30, 20)].map(|(least, more)| least + case.size(more));
    let depth = case.pick(&[depth, 32, 48]);
    let x = case.input(&[1, height, width, depth]);
    let padding = case.pick(&[Padding::Same, Padding::Valid]);
    let layer = Convolution { padding, strides: [1, 1], dilations: [1, 1], activation: case.activation() };
    case.layer(Op::Conv2D(layer), x, &[outputs, 3, 3, depth], 0)
}

pub(super) fn depthwise(case: &mut Case) -> ValueId {
    let channels = case.size(150);
    let multiplier = case.pick(&[1, 1, 1, 1, 3]);
    let (x, [height, width], layer) = case.window(channels);
    case.layer(Op::DepthwiseConv2D(layer), x, &[1, height, width, channels * multiplier], 3)
}

pub(super) fn dense(case: &mut Case) -> ValueId {
    let [rows, depth, outputs] = [70, 300, 200].map(|most| case.size(most));
    let x = case.input(&[rows, depth]);
    let activation = case.activation();
    let asymmetric_inputs = case.mode == Mode::Dynamic && case.random.bool();
    case.layer(Op::FullyConnected { activation, keep_dims: false, asymmetric_inputs }, x, &[outputs, depth], 0)
}

pub(super) fn pointwise(case: &mut Case) -> ValueId {
    let [images, height, width, depth, outputs] = [2, 12, 12, 300, 70].map(|most| case.size(most));
    let x = case.input(&[images, height, width, depth]);
    let layer =
        Convolution { padding: Padding::Same, strides: [1, 1], dilations: [1, 1], activation: Activation::None };
    case.layer(Op::Conv2D(layer), x, &[outputs, 1, 1, depth], 0)
}

/// The windows and the widths of mobile networks, which have paths of their own: some fill half of a vector.
pub(super) fn mobile_layer(case: &mut Case) -> ValueId {
    let channels = case.pick(&[8, 16, 24, 32, 40, 72, 96]);
    let [height, width] = [(); 2].map(|()| case.random.usize(1..10));
    let x = case.input(&[1, height, width, channels]);
    let strides = [case.pick(&[1, 2]); 2];
    let layer = Convolution { padding: Padding::Same, strides, dilations: [1, 1], activation: case.activation() };
    match case.pick(&[1, 1, 3, 5]) {
        1 => {
            let outputs = case.pick(&[16, 24, 40, 88]);
            case.layer(Op::Conv2D(layer), x, &[outputs, 1, 1, channels], 0)
        }
        side => case.layer(Op::DepthwiseConv2D(layer), x, &[1, side, side, channels], 3),
    }
}

/// A layer whose weights are float16, and at times too many to be widened once.
pub(super) fn half_weights(case: &mut Case) -> ValueId {
    let is_large = case.random.u8(..16) == 0;
    let [depth, outputs] = [(); 2].map(|()| case.size(40) + if is_large { 320 } else { 0 });
    let side = if is_large { 1 } else { 3 };
    let width = case.size(if is_large { 3 } else { 14 });
    let x = case.input(&[1, width, width, depth]);
    let halves = case.tensor(DType::F32, &[outputs, side, side, depth]).cast(DType::F16);
    let halves = case.constant(halves, None);
    let weights = case.node(Op::Dequantize, &[halves], None);
    let bias = case.tensor(DType::F32, &[outputs]);
    let bias = case.constant(bias, None);
    let layer =
        Convolution { padding: Padding::Same, strides: [1, 1], dilations: [1, 1], activation: case.activation() };
    case.node(Op::Conv2D(layer), &[x, weights, bias], None)
}

/// 4-bit weights with a scale for each column.
pub(super) fn int4(case: &mut Case) -> ValueId {
    let [rows, chunks, outputs] = [70, 6, 70].map(|most| case.size(most));
    let shape = [outputs, 32 * chunks];
    let x = case.input(&[rows, shape[1]]);
    let weights = case.weights(&shape, 0);
    let levels = case.values[weights.0].values::<i8>().unwrap().iter().map(|weight| weight >> 4).collect();
    let weights = case.constant(Tensor::int4(&shape, levels).unwrap(), case.graph[weights].ty.quantization.clone());
    let activation = case.activation();
    let op = Op::FullyConnected { activation, keep_dims: false, asymmetric_inputs: case.random.bool() };
    case.node(op, &[x, weights], None)
}

/// 4-bit weights with a scale for each block, and at times a residual sum.
pub(super) fn blockwise(case: &mut Case) -> ValueId {
    let [rows, blocks, outputs] = [70, 6, 70].map(|most| case.size(most));
    let depth = blocks * case.pick(&[32, 32, 64, 96]);
    let x = case.input(&[rows, depth]);
    let levels = case.tensor(DType::I8, &[outputs, depth]);
    let pairs = levels.values::<i8>().unwrap().as_chunks::<2>().0.iter();
    let levels =
        Tensor::new(&[outputs, depth / 2], pairs.map(|pair| Blockwise::pack(pair.map(|level| level >> 4))).collect());
    let scales = case.tensor(DType::F32, &[outputs, blocks]).cast(DType::F16);
    let bias = case.tensor(DType::F32, &[outputs]);
    let [levels, scales, bias] = [levels, scales, bias].map(|tensor| case.constant(tensor, None));
    // A bound would hide the size of the sums, which the allowed error follows.
    let op = Op::Blockwise(Blockwise::Dense {
        activation: case.pick(&[Activation::None, Activation::Relu]),
        keep_dims: false,
    });
    let count = case.pick(&[3, 4]);
    let result = case.node(op, &[x, levels, scales, bias][..count], None);
    if case.random.bool() {
        return result;
    }
    let other = case.input(&[rows, outputs]);
    case.node(Binary::Add, &[result, other], None)
}

/// Rows that are all zero or of one sign, or hold a NaN, or whose range has no inverse.
pub(super) fn unusual_values(case: &mut Case) -> ValueId {
    let depth = case.size(70);
    let rows: [fn(usize) -> f32; 5] = [
        |_| 0.0,
        |index| index as f32,
        |index| -1.0 - index as f32,
        |index| [f32::NAN, 1.0, -0.3, -f32::NAN][index % 4],
        |index| index as f32 * 1e-41,
    ];
    let x = case.input(&[rows.len(), depth]);
    case.values[x.0] = Tensor::new(&[rows.len(), depth], rows.iter().flat_map(|row| (0..depth).map(row)).collect());
    let op =
        Op::FullyConnected { activation: Activation::None, keep_dims: false, asymmetric_inputs: case.random.bool() };
    case.layer(op, x, &[9, depth], 0)
}

/// Padding, a layer, `x * logistic(x)` and a residual sum.
pub(super) fn fused_layer(case: &mut Case) -> ValueId {
    let channels = case.size(70);
    let is_depthwise = case.random.bool();
    let (mut x, [height, width], layer) = case.window(channels);
    if layer.padding == Padding::Valid {
        let amounts = (0..8).map(|side| if (2..6).contains(&side) { case.random.i32(0..4) } else { 0 }).collect();
        let amounts = case.constant(Tensor::new(&[4, 2], amounts), None);
        x = case.sharing(Op::Pad, &[x, amounts]);
    }
    let sums = match (is_depthwise, case.size(70)) {
        (true, _) => case.layer(Op::DepthwiseConv2D(layer), x, &[1, height, width, channels], 3),
        (false, outputs) => case.layer(Op::Conv2D(layer), x, &[outputs, height, width, channels], 0),
    };
    let scale = case.graph[sums].ty.quantization.as_ref().map_or(1.0, |own| own.scales[0]);
    // A function of int16 has no kernel to be fused into.
    let gated = if case.mode == Mode::Int16 {
        sums
    } else {
        let steps = (!case.is_float).then(|| Quantization::per_tensor(1.0 / 256.0, -128));
        let gate = case.node(Unary::Logistic, &[sums], steps);
        case.scaled(Binary::Mul, &[sums, gate], scale)
    };
    let scale = if case.mode == Mode::Int16 { 256.0 * scale } else { scale };
    let other = case.input(&case.shape(sums));
    let operands = case.pick(&[[gated, other], [other, gated]]);
    let activation = case.activation();
    case.scaled(Op::Binary(Binary::Add, activation), &operands, scale)
}

/// Hard swish as a clamped sum and two products, after a layer.
pub(super) fn spelt_activation(case: &mut Case) -> ValueId {
    let x = dense(case);
    let mut scalar = |level: i8| {
        let quantization = case.quantization(0.02);
        case.constant(Tensor::new(&[], vec![level]), quantization)
    };
    let [three, sixth] = [scalar(127), scalar(9)];
    let scale = case.graph[x].ty.quantization.as_ref().unwrap().scales[0];
    let raised = case.scaled(Op::Binary(Binary::Add, Activation::Relu6), &[x, three], 0.024);
    let gate = case.scaled(Binary::Mul, &[sixth, raised], 0.02);
    case.scaled(Binary::Mul, &[x, gate], 4.0 * scale)
}

/// Layers that expand, filter and project an image which outgrows the cache, at times with padding and a residual sum.
pub(super) fn bottleneck(case: &mut Case) -> ValueId {
    let layer = |case: &mut Case, padding, stride, dilation| Convolution {
        padding,
        strides: [stride; 2],
        dilations: [dilation; 2],
        activation: case.activation(),
    };
    let [height, width] = [case.random.usize(100..110), if case.is_float { 30 } else { 120 }];
    let [side, stride, dilation] = case.pick(&[[3, 1, 1], [3, 2, 1], [5, 1, 1], [2, 1, 2], [1, 2, 1]]);
    let padding = case.pick(&[Padding::Same, Padding::Valid]);
    let x = case.input(&[1, height, width, 2]);
    let first = layer(case, Padding::Same, 1, 1);
    let taps = case.pick(&[1, 2]);
    let mut wide = case.layer(Op::Conv2D(first), x, &[40, taps, taps, 2], 0);
    if padding == Padding::Valid {
        let amounts = case.constant(Tensor::new(&[4, 2], vec![0, 0, 2, 1, 1, 0, 0, 0]), None);
        wide = case.sharing(Op::Pad, &[wide, amounts]);
    }
    let second = layer(case, padding, stride, dilation);
    let filtered = case.layer(Op::DepthwiseConv2D(second), wide, &[1, side, side, 40], 3);
    // After a stride, the image is small enough for the next layer to be left alone.
    let third = layer(case, Padding::Same, 1, 1);
    let result = if stride == 1 { case.layer(Op::Conv2D(third), filtered, &[3, 1, 1, 40], 0) } else { filtered };
    let scale = case.graph[result].ty.quantization.as_ref().map_or(1.0, |own| own.scales[0]);
    let other = case.input(&case.shape(result));
    case.scaled(Binary::Add, &[result, other], scale)
}

/// A layer norm, an RMS norm, a gate or a masked softmax.
pub(super) fn rows(case: &mut Case) -> ValueId {
    let [heads, rows, width] = [case.size(4), case.size(30), 31 + case.size(300)];
    let x = case.input(&[heads, rows, width]);
    let mean = Op::Reduce { kind: Reduction::Mean, axes: vec![2], keep_dims: true };
    let shapes = [&[width][..], &[1, rows, width], &[rows, 1], &[]];
    let shape = case.pick(&shapes);
    let other = case.input(shape);
    let epsilon = case.constant(Tensor::scalar(0.01f32), None);
    let normalized = |case: &mut Case, x, squares| {
        let variance = case.node(mean.clone(), &[squares], None);
        let variance = case.node(Binary::Add, &[epsilon, variance], None);
        let factor = case.node(Unary::Rsqrt, &[variance], None);
        let scaled = case.node(Binary::Mul, &[factor, x], None);
        case.node(Binary::Sub, &[other, scaled], None)
    };
    match case.random.u8(..4) {
        0 => {
            let centre = case.node(mean.clone(), &[x], None);
            let squares = case.node(Binary::SquaredDifference, &[x, centre], None);
            let centred = case.node(Binary::Sub, &[x, centre], None);
            normalized(case, centred, squares)
        }
        1 => {
            let squares = case.node(Unary::Square, &[x], None);
            normalized(case, x, squares)
        }
        2 => {
            let gate = case.node(Unary::Gelu, &[x], None);
            let gated = case.node(Binary::Mul, &[gate, other], None);
            case.node(Op::Reduce { kind: Reduction::Max, axes: vec![2], keep_dims: true }, &[gated], None)
        }
        _ => {
            let divisor = case.constant(Tensor::scalar(1.7f32), None);
            let scores = case.node(Binary::Div, &[x, divisor], None);
            let masked = case.node(Binary::Add, &[scores, other], None);
            case.node(Op::Softmax { beta: 1.0 }, &[masked], None)
        }
    }
}

pub(super) fn batch_product(case: &mut Case) -> ValueId {
    let [rows, depth, columns, batch] = [40, 70, 90, 3].map(|most| case.size(most));
    let transposed = [(); 2].map(|()| case.random.bool());
    let operands = [(0, rows, depth), (1, depth, columns)].map(|(side, first, second)| {
        let batch = case.pick(&[batch, batch, 1]);
        let shape = if transposed[side] { [batch, second, first] } else { [batch, first, second] };
        match (case.mode, side) {
            (Mode::Dynamic, 1) => case.weights(&shape, if transposed[1] { 1 } else { 2 }),
            _ => case.input(&shape),
        }
    });
    let asymmetric_inputs = case.mode == Mode::Dynamic && case.random.bool();
    let op = Op::BatchMatMul { transpose_x: transposed[0], transpose_y: transposed[1], asymmetric_inputs };
    case.scaled(op, &operands, 0.1 * (depth as f32).sqrt())
}

pub(super) fn arithmetic(case: &mut Case) -> ValueId {
    let shape = [3, 9, 40, 150].map(|most| case.size(most));
    let operands = [(); 2].map(|()| {
        let skipped = case.pick(&[0, 0, 0, 2, 4]);
        let own = shape.map(|size| case.pick(&[size, size, 1]));
        case.input(&own[skipped..])
    });
    let kind = case.pick(&[Binary::Add, Binary::Sub, Binary::Mul, Binary::SquaredDifference]);
    let activation = if kind == Binary::SquaredDifference { Activation::None } else { case.activation() };
    case.scaled(Op::Binary(kind, activation), &operands, 0.05)
}

pub(super) fn pool(case: &mut Case) -> ValueId {
    let channels = case.size(140);
    let kind = case.pick(&[PoolKind::Max, PoolKind::Average]);
    let (mut x, window, Convolution { padding, strides, activation, .. }) = case.window(channels);
    if padding == Padding::Valid && case.random.bool() {
        let amounts = case.constant(Tensor::new(&[4, 2], vec![0, 0, 1, 2, 1, 0, 0, 0]), None);
        x = case.sharing(Op::Pad, &[x, amounts]);
    }
    case.sharing(Op::Pool2D(Pooling { kind, padding, window, strides, activation }), &[x])
}

pub(super) fn reduction(case: &mut Case) -> ValueId {
    let shape = [3, 12, 12, 150].map(|most| case.size(most));
    let first = case.random.usize(..4);
    let x = case.input(&shape);
    let axes = (first..=case.random.usize(first..4)).collect();
    let (kind, scale) = case.pick(&[(Reduction::Mean, 0.02), (Reduction::Sum, 0.5)]);
    let keep_dims = case.random.bool();
    case.scaled(Op::Reduce { kind, axes, keep_dims }, &[x], scale)
}

pub(super) fn softmax(case: &mut Case) -> ValueId {
    let shape = [20, 1200].map(|most| case.size(most));
    let beta = case.pick(&[1.0, 0.3, 9.0]);
    let x = case.input(&shape);
    case.node(Op::Softmax { beta }, &[x], (!case.is_float).then(|| Quantization::per_tensor(1.0 / 256.0, -128)))
}

pub(super) fn map(case: &mut Case) -> ValueId {
    let length = case.size(9000);
    let kind = case.pick(&[Unary::HardSwish, Unary::Gelu, Unary::GeluTanh, Unary::Relu6, Unary::Exp, Unary::Elu]);
    let x = case.input(&[length]);
    case.scaled(kind, &[x], 0.02)
}

pub(super) fn conversion(case: &mut Case) -> ValueId {
    let length = case.size(700);
    let x = case.input(&[length]);
    // A step of 2/61 puts every other value on a half.
    let halves = Quantization::per_tensor(2.0 / 61.0, case.random.i64(-128..128));
    if case.is_float {
        case.node(Op::Quantize { to: DType::I8 }, &[x], Some(halves))
    } else {
        case.node(Op::Dequantize, &[x], None)
    }
}

/// The int16 steps of a layer norm.
pub(super) fn int16(case: &mut Case) -> ValueId {
    let shape = [4, 9, 600].map(|most| case.size(most));
    let scale = |case: &mut Case| Some(Quantization::per_tensor(2f32.powf(-15.0 + 9.0 * case.random.f32()), 0));
    let input = |case: &mut Case, shape: &[usize]| {
        let is_extreme = case.random.u8(..4) == 0;
        let level = |_| if is_extreme { case.pick(&[i16::MIN, i16::MAX]) } else { case.random.i16(..) };
        let tensor = Tensor::new(shape, (0..shape.iter().product()).map(level).collect());
        let ty = xconv_ir::Type { quantization: scale(case), ..tensor.ty() };
        case.values.push(tensor);
        case.graph.add_input(ty)
    };
    case.is_float = false;
    let (op, operands) = match case.random.u8(..9) {
        8 => {
            case.is_float = true;
            (Op::Quantize { to: DType::I16 }, vec![case.input(&shape)])
        }
        0 => (Op::Quantize { to: DType::I16 }, vec![case.input(&shape)]),
        1 => (Op::Quantize { to: DType::I16 }, vec![input(case, &shape)]),
        2 => {
            let x = input(case, &shape);
            return case.scaled(Op::Quantize { to: DType::I8 }, &[x], 0.5);
        }
        3 => {
            let kind = case.pick(&[Reduction::Mean, Reduction::Sum]);
            (Op::Reduce { kind, axes: vec![case.random.usize(1..3)], keep_dims: true }, vec![input(case, &shape)])
        }
        _ => {
            let other = shape.map(|size| case.pick(&[size, size, 1]));
            let op = Op::Binary(case.pick(&[Binary::Add, Binary::Sub, Binary::Mul]), case.activation());
            (op, vec![input(case, &shape), input(case, &other)])
        }
    };
    let is_product = matches!(op, Op::Binary(Binary::Mul, _));
    let quantization = if is_product { Some(Quantization::per_tensor(0.01, 0)) } else { scale(case) };
    case.node(op, &operands, quantization)
}
