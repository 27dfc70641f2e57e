"""ONNX models: each family of operators with its rarer attributes, old opsets, and whole networks."""

import numpy as np
from onnx import AttributeProto, TensorProto, helper
from onnx_graph import Graph, model
from record import Input, Outputs, random, weights


def several(name: str, values: list[str]) -> Outputs:
    return {f"{name}_{number}": value for number, value in enumerate(values)}


@model(22, x=Input([3, 4]), n=Input([3, 4], "int64", -5, 6), e=Input([4], "int64", 0, 9))
def elementwise(g: Graph, x: str, n: str, e: str) -> Outputs:
    return {
        "celu": g.Celu(x, alpha=2.0),
        "elu": g.Elu(x, alpha=0.3),
        "selu": g.Selu(x, alpha=2.0, gamma=3.0),
        "mish": g.Mish(x),
        "shrink": g.Shrink(x, lambd=1.0, bias=0.5),
        "crossed_clip": g.Clip(x, 1.0, -1.0),
        "upper_clip": g.Clip(n, None, 2),
        "floor_mod": g.Mod(n, [3, -3, 2, -4]),
        "truncated_mod": g.Mod(x, [0.7, -0.7, 1.5, -3.0], fmod=1),
        "quotient": g.Div(n, [3, -3, 2, -4]),
        "whole_power": g.Pow(n, e),
        "mixed_power": g.Pow(x, e),
        "mean": g.Mean(x, g.Abs(x), weights(4)),
        "kept": g.Dropout(x, 0.5),
        "cast": g.CastLike(x, n),
        "smallest": g.TopK(n, [2], largest=0, axis=0, results=2)[1],
        "last_largest": g.ArgMax(n, axis=1, select_last_index=1),
        "log_sum_exp": g.ReduceLogSumExp(g.Mul(x, 100.0), [1], keepdims=0),
        "no_axes": g.ReduceSum(x, noop_with_empty_axes=1),
        "running": g.CumSum(x, -1, exclusive=1, reverse=1),
        "triangle": g.Trilu(x, -1, upper=0),
        "eye": g.EyeLike(x, k=1),
    }


@model(22, 5, x=Input([None, 4, 6]), i=Input([2, 3, 2], "int64", -2, 2))
def shapes(g: Graph, x: str, i: str) -> Outputs:
    batch = g.Shape(x, end=1)
    pieces = g.SplitToSequence(x, 4, axis=2)
    return {
        "copied_size": g.Reshape(x, [0, -1]),
        "computed_size": g.Reshape(x, g.Concat([2], g.Add(batch, batch), [-1], axis=0)),
        "expanded": g.Expand(g.Slice(x, [0], [1], [1]), [2, 1, 3, 1]),
        "tiled": g.Tile(x, [2, 1, 2]),
        "backward": g.Slice(x, [-1, 4], [-(2**63), 0], [0, 2], [-2, -1]),
        "all_but_one": g.Slice(x, [0], g.Sub(batch, [1])),
        "uneven": g.Split(x, num_outputs=2, results=2)[1],
        "counted": g.Range(1, g.Squeeze(batch), 2),
        "filled": g.ConstantOfShape(g.Shape(x)),
        "edge": g.Pad(x, [2, 0, 1, 0, -1, 3], mode="edge"),
        "wrap": g.Pad(x, [2, 1], None, [-1], mode="wrap"),
        "reflect": g.Pad(x, [0, 1, 2, 0, 3, 0], mode="reflect"),
        "cropped": g.Pad(x, [0, 1, -2, 0, -1, 3], 1.5),
        "centred": g.CenterCropPad(x, [7, 3], axes=[1, 2]),
        "gathered": g.Gather(x, i, axis=1),
        "elements": g.GatherElements(x, i, axis=0),
        "points": g.GatherND(x, i),
        "batched_points": g.GatherND(g.Slice(x, [0], [2]), i, batch_dims=1),
        "added": g.ScatterElements(x, i, weights(2, 3, 2), axis=2, reduction="add"),
        "replaced": g.ScatterND(x, [[0, -1], [1, 2]], weights(2, 6)),
        "multiplied": g.ScatterND(x, i, weights(2, 3, 6), reduction="mul"),
        "one_hot": g.OneHot(i, 3, [0.5, 2.0], axis=1),
        "rejoined": g.ConcatFromSequence(g.SequenceInsert(pieces, g.SequenceAt(pieces, -1), 0), axis=2),
    }


@model(22, x=Input([1, 4, 7, 6]), line=Input([2, 2, 9]), volume=Input([1, 2, 4, 5, 3]))
def windows(g: Graph, x: str, line: str, volume: str) -> Outputs:
    square = {"kernel_shape": [3, 3], "strides": [2, 2]}
    return {
        "grouped": g.Conv(x, weights(6, 2, 3, 2), weights(6), group=2, pads=[0, 1, 2, 0], dilations=[2, 1]),
        "lower": g.Conv(x, weights(8, 1, 2, 3), group=4, auto_pad="SAME_LOWER", strides=[2, 2]),
        "conv_1d": g.Conv(line, weights(3, 2, 3), weights(3), pads=[2, 0], strides=[2]),
        "conv_3d": g.Conv(volume, weights(2, 2, 2, 3, 1), pads=[1, 1, 0, 0, 1, 0]),
        "spread": g.ConvTranspose(x, weights(4, 2, 3, 3), weights(2), pads=[1] * 4, output_padding=[1, 1], **square),
        "spread_same": g.ConvTranspose(x, weights(4, 1, 3, 3), auto_pad="SAME_LOWER", group=2, **square),
        "spread_dilated": g.ConvTranspose(line, weights(2, 3, 2), dilations=[3], strides=[2]),
        "spread_to_size": g.ConvTranspose(x, weights(4, 1, 3, 3), output_shape=[14, 12], **square),
        "max_ceil": g.MaxPool(x, ceil_mode=1, pads=[1] * 4, **square),
        **several("max_places", g.MaxPool(x, pads=[1, 0, 1, 1], results=2, **square)),
        "unpooled": g.MaxUnpool(*g.MaxPool(g.Pad(x, [0, 0, 0, 0, 0, 0, 0, 1]), results=2, **square), **square),
        "column_places": g.MaxPool(x, storage_order=1, results=2, **square)[1],
        "max_dilated": g.MaxPool(volume, kernel_shape=[2, 2, 2], dilations=[2, 2, 1], strides=[1, 2, 1], ceil_mode=1),
        "mean_inside": g.AveragePool(x, pads=[1] * 4, ceil_mode=1, **square),
        "mean_padded": g.AveragePool(x, pads=[1] * 4, ceil_mode=1, count_include_pad=1, **square),
        "mean_same": g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        "mean_dilated": g.AveragePool(line, kernel_shape=[3], dilations=[2], pads=[2, 1]),
        "mean_3d": g.AveragePool(volume, kernel_shape=[2, 3, 2], auto_pad="SAME_LOWER"),
        "norm_pool": g.LpPool(x, p=3, pads=[1] * 4, **square),
        "pixel_shuffle": g.DepthToSpace(g.Concat(x, g.Neg(x), axis=1), blocksize=2, mode="CRD"),
        "response": g.LRN(x, size=3, alpha=0.5),
        "instance": g.InstanceNormalization(line, weights(2), weights(2)),
        "group": g.GroupNormalization(x, weights(4), weights(4), num_groups=2),
        "standard": g.MeanVarianceNormalization(x),
        "unit": g.LpNormalization(line, axis=1, p=1),
    }


@model(19, 7, x=Input([1, 2, None, None]))
def any_size(g: Graph, x: str) -> Outputs:
    square = {"kernel_shape": [3, 3], "strides": [2, 2]}
    pooled = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    return {
        "pooled": pooled,
        "mean": g.AveragePool(x, pads=[1] * 4, **square),
        "same": g.Conv(x, weights(2, 2, 3, 3), auto_pad="SAME_UPPER", **square),
        "spread": g.ConvTranspose(x, weights(2, 2, 3, 3), pads=[1] * 4, output_padding=[1, 0], **square),
        "tripled": g.Resize(x, None, [1.0, 1, 3, 3]),
        "repeated": g.Resize(
            x, None, [1.0, 1, 2, 5], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        ),
        "restored": g.Resize(pooled, None, None, g.Shape(x), mode="linear"),
    }


@model(20, x=Input([1, 2, 5, 6]), grid=Input([1, 3, 4, 2], low=-1.6, high=1.6), theta=Input([1, 2, 3]))
def resampling(g: Graph, x: str, grid: str, theta: str) -> Outputs:
    outputs = {}
    for coordinates in ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]:
        placed = {"coordinate_transformation_mode": coordinates}
        for mode in ["nearest", "linear", "cubic"]:
            outputs[f"{coordinates}_{mode}"] = g.Resize(x, None, None, [1, 2, 8, 4], mode=mode, **placed)
        outputs[f"{coordinates}_scaled"] = g.Resize(x, None, [1, 1, 0.7, 1.3], mode="linear", **placed)
    for padding in ["zeros", "border", "reflection"]:
        for mode, corners in [("linear", 0), ("nearest", 1), ("cubic", 0)]:
            outputs[f"{padding}_{mode}"] = g.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=corners)
    cropping = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    regions = [[0.5, 1, 4, 3.5], [-2, 0, 7, 2]]
    return outputs | {
        "antialiased": g.Resize(x, None, None, [2, 4], axes=[2, 3], mode="cubic", antialias=1, exclude_outside=1),
        "fitted": g.Resize(x, None, None, [9, 9], axes=[3, 2], keep_aspect_ratio_policy="not_larger"),
        "cropped": g.Resize(x, [0, 0, 0.2, 0.3, 1, 1, 1.3, 0.9], None, [1, 2, 3, 3], mode="linear", **cropping),
        "affine": g.AffineGrid(theta, [1, 2, 3, 4]),
        "regions": g.RoiAlign(x, regions, [0, 0], output_height=2, output_width=3, sampling_ratio=2),
    }


@model(9, x=Input([2, 3, 4, 4]))
def opset_9(g: Graph, x: str) -> Outputs:
    return {
        "softmax": g.Softmax(x),
        "hardmax": g.Hardmax(x, axis=2),
        "clip": g.Clip(x, min=-0.5),
        "pad": g.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.5),
        "slice": g.Slice(x, starts=[1], ends=[1000], axes=[1]),
        "split": g.Split(x, axis=1, split=[1, 2], results=2)[1],
        "squeeze": g.Squeeze(g.Unsqueeze(x, axes=[0, 3]), axes=[0]),
        "sum": g.ReduceSum(x, axes=[1, -1]),
        "top": g.TopK(x, k=2, results=2)[0],
        "nearest": g.Upsample(x, [1, 1, 2, 1.5]),
        "linear": g.Upsample(x, [1.0, 1, 2, 2], mode="linear"),
        "gemm": g.Gemm(g.Flatten(x), weights(2, 5), weights(48, 1), transA=1, alpha=0.5, beta=2.0),
    }


@model(20, 3, x=Input([None, 2, 3]), lengths=Input([2], "int32", 1, 4))
def recurrent(g: Graph, x: str, lengths: str) -> Outputs:
    def layer(gates: int, directions: int) -> list[np.ndarray]:
        return [weights(directions, *shape) for shape in [(4 * gates, 3), (4 * gates, 4), (8 * gates,)]]

    both = {"direction": "bidirectional", "hidden_size": 4}
    states = [weights(2, 2, 4), weights(2, 2, 4)]
    return {
        **several("lstm", g.LSTM(x, *layer(4, 2), lengths, *states, weights(2, 12), results=3, **both)),
        "clipped": g.LSTM(x, *layer(4, 1), hidden_size=4, clip=0.4, input_forget=1),
        **several("gru", g.GRU(x, *layer(3, 2), lengths, linear_before_reset=1, results=2, **both)),
        "backward": g.GRU(x, *layer(3, 1), direction="reverse", hidden_size=4),
        "plain": g.RNN(x, *layer(1, 2), activations=["Relu", "Tanh"], **both),
    }


@model(18, x=Input([3, 4]), trips=Input([], "int64", 3, 3))
def control(g: Graph, x: str, trips: str) -> Outputs:
    leaky = helper.make_node("LeakyRelu", ["x"], ["y"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", AttributeProto.FLOAT, ref_attr_name="slope"))
    opsets = [helper.make_opsetid("", 18)]
    g.functions.append(helper.make_function("own", "Leaky", ["x"], ["y"], [leaky], opsets, ["slope"]))

    def trip(b: Graph, number: str, holds: str, total: str) -> list[str]:
        total = b.Add(total, b.Gather(x, number))
        return [holds, total, b.Tanh(total)]

    def halve(b: Graph, number: str, holds: str, value: str) -> list[str]:
        return [b.Greater(b.ReduceMax(value, keepdims=0), 0.1), b.Mul(value, 0.5)]

    def step(b: Graph, state: str, column: str) -> list[str]:
        return [b.Add(b.Mul(state, 0.5), column), b.Neg(state)]

    counters = [Input([], "int64"), Input([], "bool")]
    branches = {"then_branch": g.body(lambda b: [b.Exp(x)]), "else_branch": g.body(lambda b: [b.Abs(x)])}
    courses = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [1], "num_scan_inputs": 1}
    return {
        "called": g.Add(g.Leaky(x, slope=0.3, domain="own"), g.Leaky(x, slope=2.0, domain="own")),
        "chosen": g.If(g.Greater(g.ReduceSum(x), 0.0), **branches),
        **several("counted", g.Loop(trips, None, weights(4), body=g.body(trip, *counters, Input([4])), results=2)),
        "halved": g.Loop(None, True, x, body=g.body(halve, *counters, Input([3, 4]))),
        **several("scanned", g.Scan(weights(3), x, body=g.body(step, Input([3]), Input([3])), results=2, **courses)),
    }


@model(20, x=Input([2, 12, 1]), boxes=Input([2, 6, 4], low=0, high=1), scores=Input([2, 2, 6], low=0, high=1))
def algebra(g: Graph, x: str, boxes: str, scores: str) -> Outputs:
    return {
        "chain": g.Einsum(scores, boxes, weights(4, 3), equation="bcn,bnk,kj->jbc"),
        "implicit": g.Einsum(boxes, weights(4, 3), equation="...k,ka"),
        "spectrum": g.DFT(x, 8, onesided=1),
        "inverse": g.DFT(g.DFT(x), inverse=1),
        "frames": g.STFT(x, 3, g.HannWindow(6)),
        "hamming": g.Mul(x, g.HammingWindow(5, periodic=0)),
        "kept": g.NonMaxSuppression(boxes, scores, [2], [0.3], [0.05]),
    }


@model(29, q=Input([2, 3, 8]), k=Input([2, 3, 4]), past=Input([2, 2, 2, 2]), n=Input([2], "int64", 1, 4))
def attention(g: Graph, q: str, k: str, past: str, n: str) -> Outputs:
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    v = g.Tanh(k)
    mask = random.rand(3, 4) > 0.3
    cached = g.Attention(
        q, k, v, mask, past, past, is_causal=1, softcap=2.0, qk_matmul_output_mode=3, results=4, **heads
    )
    rates = g.Sigmoid(g.Slice(k, [0], [2], [2]))
    positions = [[0, 1, 2], [3, 1, 0]]
    return {
        **several("cached", cached),
        "padded": g.Attention(q, k, v, None, None, None, n, is_causal=1, **heads),
        "window": g.Attention(q, k, v, left_window_size=1, right_window_size=0, scale=0.3, **heads),
        **several("linear", g.LinearAttention(q, k, v, past, g.Neg(g.Abs(k)), rates, results=3, **heads)),
        "rotated": g.RotaryEmbedding(q, weights(4, 2), weights(4, 2), positions, num_heads=2, interleaved=1),
        "written": g.TensorScatter(weights(2, 4, 4), k, n, mode="circular"),
        **several("causal", g.CausalConvWithState(q, weights(3, 1, 3), dilation=2, activation="silu", results=2)),
        "experts": g.GroupedMatMul(g.Flatten(past), weights(3, 8, 2), [[0, 2], [1, 1]], weights(3, 2)),
        "gated": g.Add(g.SwiGLU(k, v, alpha=2.0), g.GeGLU(k, v)),
        "normed": g.RMSNormalization(q, weights(8)),
    }


def convolution(g: Graph, x: str, depth: int, filters: int, taps: int = 3, stride: int = 1) -> str:
    window = {"pads": [taps // 2] * 4, "strides": [stride] * 2}
    return g.Conv(x, weights(filters, depth, taps, taps, scale=0.2), weights(filters), **window)


@model(17, x=Input([None, 3, 12, 12]))
def network(g: Graph, x: str) -> Outputs:
    """What channels-first networks put between their convolutions."""
    stem = g.BatchNormalization(convolution(g, x, 3, 8), weights(8), weights(8), weights(8), 1 + weights(8) ** 2)
    stem = g.PRelu(stem, weights(8, 1, 1))
    small = g.MaxPool(g.Relu(stem), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    small = g.Mul(small, g.HardSigmoid(convolution(g, g.GlobalAveragePool(small), 8, 8, 1)))
    left, right = g.Split(small, axis=1, results=2)
    joined = g.Concat(left, convolution(g, right, 4, 4), axis=1)
    swapped = g.Transpose(g.Reshape(joined, [0, 2, 4, 6, 6]), perm=[0, 2, 1, 3, 4])
    shuffled = g.InstanceNormalization(g.Reshape(swapped, [0, 8, 6, 6]), weights(8), weights(8))
    grouped = g.InstanceNormalization(g.Reshape(convolution(g, shuffled, 8, 8), [0, 2, -1]), [1.0, 1], [0.0, 0])
    normed = g.Mul(g.Reshape(grouped, g.Shape(shuffled)), weights(8, 1, 1))
    large = g.Add(g.Resize(convolution(g, normed, 8, 8, 1), None, [1.0, 1, 2, 2]), stem)
    return {
        "mask": g.Softmax(convolution(g, large, 8, 2), axis=1),
        "logits": g.Gemm(g.Flatten(convolution(g, large, 8, 2, stride=2)), weights(5, 72), weights(5), transB=1),
    }


@model(13, 3, x=Input([None, None, 8]))
def transformer(g: Graph, x: str) -> Outputs:
    """Layer norm, attention and GELU, as PyTorch spells them in early opsets."""
    centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-5))
    normed = g.Add(g.Mul(g.Div(centred, deviation), 1 + weights(8, scale=0.1)), weights(8))
    leading = [g.Unsqueeze(g.Gather(g.Shape(normed), axis), [0]) for axis in (0, 1)]

    def heads(order: list[int]) -> str:
        dense = g.Add(weights(8), g.MatMul(normed, weights(8, 8)))
        return g.Transpose(g.Reshape(dense, g.Concat(*leading, [2, 4], axis=0)), perm=order)

    scores = g.Softmax(g.Div(g.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), 2.0))
    mixed = g.Transpose(g.MatMul(scores, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    hidden = g.MatMul(g.Reshape(mixed, g.Concat(*leading, [8], axis=0)), weights(8, 8))
    return {"y": g.Mul(g.Mul(hidden, g.Add(g.Erf(g.Div(hidden, 2**0.5)), 1.0)), 0.5)}


def levels(*shape: int) -> np.ndarray:
    """Of seven bits, since ONNX Runtime's sums of larger ones saturate on AVX2."""
    return random.randint(-63, 64, shape).astype("int8")


@model(13, x=Input([1, 3, 8, 8]))
def quantized_pairs(g: Graph, x: str) -> Outputs:
    def rounded(value: str, scale: float, zero: int) -> str:
        return g.DequantizeLinear(g.QuantizeLinear(value, scale, np.uint8(zero)), scale, np.uint8(zero))

    def stored(*shape: int) -> str:
        scales = random.uniform(0.002, 0.004, shape[0])
        return g.DequantizeLinear(levels(*shape), scales, np.zeros(shape[0], "int8"), axis=0)

    image = rounded(g.Relu(g.Conv(rounded(x, 0.016, 128), stored(4, 3, 3, 3), weights(4), pads=[1] * 4)), 0.02, 0)
    pooled = rounded(g.MaxPool(image, kernel_shape=[2, 2], strides=[2, 2]), 0.02, 0)
    return {"y": rounded(g.Gemm(rounded(g.Flatten(pooled), 0.02, 0), stored(6, 64), transB=1), 0.08, 120)}


@model(13, x=Input([1, 3, 8, 8]))
def quantized_operators(g: Graph, x: str) -> Outputs:
    first, second, last = [0.016, np.uint8(128)], [0.04, np.uint8(120)], [0.1, np.uint8(130)]
    step = [0.003, np.int8(0)]
    bias = random.randint(-5000, 5000, 4).astype("int32")
    image = g.QLinearConv(g.QuantizeLinear(x, *first), *first, levels(4, 3, 3, 3), *step, *second, bias, pads=[1] * 4)
    pooled = g.MaxPool(image, kernel_shape=[2, 2], strides=[2, 2])
    doubled = g.QLinearAdd(pooled, *second, pooled, *second, *last, domain="com.microsoft")
    return {"y": g.DequantizeLinear(g.QLinearMatMul(g.Flatten(doubled), *last, levels(64, 6), *step, *last), *last)}


@model(21, x=Input([2, 300]))
def integers(g: Graph, x: str) -> Outputs:
    stored, _, zero = g.DynamicQuantizeLinear(x, results=3)
    image = g.Reshape(stored, [1, 50, 3, 4])
    g.constants.append(helper.make_tensor("nibbles", TensorProto.INT4, [300, 3], random.randint(-8, 8, 900)))
    return {
        "product": g.MatMulInteger(stored, random.randint(0, 256, (300, 3)).astype("uint8"), zero, np.uint8(3)),
        "sums": g.ConvInteger(image, random.randint(0, 256, (2, 50, 3, 3)).astype("uint8"), zero, pads=[1] * 4),
        "by_row": g.QuantizeLinear(x, [0.01, 0.02], np.array([3, -4], "int8"), axis=0),
        "blocks": g.MatMul(x, g.DequantizeLinear("nibbles", 1 + weights(3, 3) ** 2, axis=0, block_size=128)),
    }
