"""TensorFlow's operators, one graph for each family."""

import numpy as np
import tensorflow as tf
from record import Input, Outputs, graph, weights

IMAGE = Input([1, 7, 6, 4])
BLOCK = Input([2, 3, 4])


def each(names: str, *operands: tf.Tensor) -> Outputs:
    """The named operators on the same operands, with default attributes."""
    functions = {name: getattr(tf.raw_ops, name).__wrapped__ for name in names.split()}
    return {name.lower(): function(*operands) for name, function in functions.items()}


@graph("operators", x=Input([3, 5]))
def unary(x: tf.Tensor) -> Outputs:
    return each("Abs Neg Square Sign Floor Ceil Round Rint Exp Expm1 Sin Cos Tanh Sinh Cosh Atan Asinh Erf Erfc", x)


@graph("operators", x=Input([3, 5], low=0.05, high=0.95))
def unary_on_fractions(x: tf.Tensor) -> Outputs:
    return each("Log Log1p Sqrt Rsqrt Reciprocal Tan Asin Acos Atanh", x)


@graph("operators", x=Input([3, 8], low=-100, high=100))
def activations(x: tf.Tensor) -> Outputs:
    small = each("Relu Relu6 Elu Selu LeakyRelu Sigmoid Softsign Softmax", x * 0.08)
    return small | each("Softplus LogSoftmax", x)


@graph("operators", x=BLOCK, y=Input([3, 1], low=0.3))
def binary(x: tf.Tensor, y: tf.Tensor) -> Outputs:
    names = "AddV2 Sub Mul RealDiv FloorDiv FloorMod Maximum Minimum SquaredDifference Atan2 DivNoNan"
    return each(names, x, y) | {"pow": tf.pow(y, x), "add_n": tf.add_n([x, x * x, -x]), "xlogy": tf.math.xlogy(x, y)}


@graph("operators", x=Input([3, 4], "int32", -20, 20), y=Input([4], "int32", 1, 6))
def integers(x: tf.Tensor, y: tf.Tensor) -> Outputs:
    return each("AddV2 Mul FloorDiv FloorMod TruncateDiv TruncateMod Maximum BitwiseXor RightShift", x, y) | {
        "to_float": tf.cast(x, tf.float32),
        "to_bool": tf.cast(x, tf.bool),
        "wide_sum": tf.reduce_sum(tf.cast(x, tf.int64), 0),
    }


@graph("operators", x=Input([3, 4], "int32"), y=Input([4], "int32"), flag=Input([3, 1], "bool"))
def logic(x: tf.Tensor, y: tf.Tensor, flag: tf.Tensor) -> Outputs:
    return each("Equal NotEqual Less LessEqual Greater GreaterEqual", x, y) | {
        "both": flag & (x > 0),
        "either": ~flag | (x > 0),
        "choice": tf.where(flag, x, y),
        "any": tf.reduce_any(x > y, 1),
        "all": tf.reduce_all(x >= y, 0),
    }


@graph("operators", x=BLOCK)
def reductions(x: tf.Tensor) -> Outputs:
    values, indices = tf.math.top_k(x, 2)
    return each("Sum Mean Max Min Prod", x, [0, -1]) | {
        "kept": tf.reduce_sum(x, 1, keepdims=True),
        "arg_max": tf.argmax(x, 1),
        "arg_min": tf.argmin(x, -1, tf.int32),
        "running": tf.cumsum(x, 1, exclusive=True, reverse=True),
        "log_sum_exp": tf.reduce_logsumexp(x, 2),
        "top_values": values,
        "top_indices": indices,
    }


@graph("operators", x=BLOCK)
def layout(x: tf.Tensor) -> Outputs:
    return {
        "transposed": tf.transpose(x, [2, 0, 1]),
        "squeezed": tf.squeeze(tf.expand_dims(x, 1)[:1], 0),
        "joined": tf.concat(tf.split(x, [1, -1], 2)[::-1], -1),
        "restacked": tf.stack(tf.unstack(x, axis=1), -1),
        "tiled": tf.tile(x, [1, 2, 1]),
        "spread": tf.broadcast_to(x[:, :1], [2, 5, 4]),
        "reversed": tf.reverse(x, [0, 2]),
        "sliced": tf.slice(x, [0, 1, 1], [-1, 2, 2]),
        "strided": x[1, ..., None, ::-2],
        "padded": tf.pad(x, [[0, 0], [1, 2], [0, 1]], constant_values=0.5),
        "reflected": tf.pad(x, [[0, 0], [2, 1], [1, 1]], "REFLECT"),
        "mirrored": tf.pad(x, [[1, 0], [0, 3], [0, 0]], "SYMMETRIC"),
    }


@graph("operators", x=Input([4, 3, 2]), places=Input([4, 2], "int32", 0, 3))
def indexing(x: tf.Tensor, places: tf.Tensor) -> Outputs:
    return {
        "gathered": tf.gather(x, places, axis=1),
        "batched": tf.gather(x, places, axis=1, batch_dims=1),
        "gathered_nd": tf.gather_nd(x, places),
        "scattered": tf.scatter_nd(places, x[:, 0], [3, 3, 2]),
        "added": tf.tensor_scatter_nd_add(x, places, x[:, 1]),
        "one_hot": tf.one_hot(places, 3, 2.0, -1.0, axis=1),
        "segments": tf.math.unsorted_segment_sum(x, places[:, 0], 3),
        "sequences": tf.reverse_sequence(x, places[:, 1], 1, 0),
    }


@graph("operators", samples=1, x=Input([9], "int32", -3, 3))
def sizes_from_data(x: tf.Tensor) -> Outputs:
    values, places = tf.unique(x)
    return {"found": tf.where(x > 0), "masked": tf.boolean_mask(x, x < 1), "values": values, "places": places}


@graph("operators", x=Input([None, None, 4]))
def open_sizes(x: tf.Tensor) -> Outputs:
    batch, length = tf.shape(x)[0], tf.shape(x)[1]
    return {
        "heads": tf.reshape(x, [batch, length, 2, 2]),
        "positions": x + tf.cast(tf.range(length), tf.float32)[:, None],
        "filled": tf.fill([batch, 3], 1.5),
        "last": x[:, -1],
    }


@graph("operators", x=IMAGE)
def convolutions(x: tf.Tensor) -> Outputs:
    return {
        "strided": tf.nn.conv2d(x, weights(3, 2, 4, 3), [1, 2, 3, 1], "SAME"),
        "dilated": tf.nn.conv2d(x, weights(2, 2, 4, 3), 1, "VALID", dilations=2),
        "explicit": tf.nn.conv2d(x, weights(3, 3, 4, 2), 1, [[0, 0], [2, 0], [1, 1], [0, 0]]),
        "grouped": tf.nn.conv2d(x, weights(1, 3, 2, 4), 1, "SAME"),
        "depthwise": tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
        "transposed": tf.nn.conv2d_transpose(x, weights(3, 3, 2, 4), [1, 14, 11, 2], 2, "SAME"),
        "volume": tf.nn.conv3d(x[..., None], weights(2, 3, 2, 1, 2), [1, 2, 1, 1, 1], "SAME"),
    }


@graph("operators", x=BLOCK, y=Input([4, 3]))
def products(x: tf.Tensor, y: tf.Tensor) -> Outputs:
    return {
        "dense": tf.matmul(y, weights(5, 3), transpose_b=True),
        "gram": tf.matmul(y, y, transpose_a=True),
        "batched": tf.matmul(x, x, adjoint_b=True),
        "broadcast": tf.matmul(x, y),
        "contracted": tf.tensordot(x, weights(4, 3, 2), [[1, 2], [1, 0]]),
        "heads": tf.einsum("btd,dhk->bhtk", x, weights(4, 2, 3)),
    }


@graph("operators", x=IMAGE)
def images(x: tf.Tensor) -> Outputs:
    return {
        "max_pool": tf.nn.max_pool2d(x, 3, 2, "SAME"),
        "average_pool": tf.nn.avg_pool2d(x, [3, 2], 2, "SAME"),
        "bilinear": tf.image.resize(x, [9, 4]),
        "corners": tf.compat.v1.image.resize_bilinear(x, [4, 8], align_corners=True),
        "nearest": tf.image.resize(x, [5, 9], "nearest"),
        "to_space": tf.nn.depth_to_space(x, 2),
        "to_depth": tf.nn.space_to_depth(x[:, 1:], 3),
        "local_norm": tf.nn.local_response_normalization(x, 1, 1.5, 0.3, 0.75),
        "patches": tf.image.extract_patches(x, [1, 2, 3, 1], [1, 3, 2, 1], [1, 1, 1, 1], "SAME"),
        "crops": tf.image.crop_and_resize(x, [[0.1, 0.2, 0.9, 0.7], [0.5, 0.0, 1.2, 1.0]], [0, 0], [3, 3]),
    }


@graph("operators", x=Input([2, 32]))
def signals(x: tf.Tensor) -> Outputs:
    return {"spectrogram": tf.abs(tf.signal.stft(x, 16, 8)), "filtered": tf.signal.irfft(tf.signal.rfft(x)[:, :9])}


@graph("operators", x=Input([3, 8], low=-3.4, high=9), n=Input([6], "int32", 0, 6))
def special_functions(x: tf.Tensor, n: tf.Tensor) -> Outputs:
    wide = tf.cast(n, "int64") * 123456789012
    return {
        "gamma": tf.math.lgamma(x + 0.001),
        "digamma": tf.math.digamma(x + 0.001),
        "inverse_erf": tf.math.erfinv(x / 9.001),
        "running": tf.math.cumulative_logsumexp(x, 1, reverse=True),
        "cosines": tf.signal.dct(x),
        "middle": tf.raw_ops.NthElement(input=x, n=3),
        "histogram": tf.histogram_fixed_width(x, [-1.0, 7.0], 5),
        "coordinates": tf.unravel_index(n, [2, 3]),
        "shifted": tf.bitwise.left_shift(wide, tf.cast(n * 11, "int64")),
    }


@graph("operators", x=Input([1, 4, 6, 3], low=0, high=1))
def colours_and_upsampling(x: tf.Tensor) -> Outputs:
    pooled, places = tf.nn.max_pool_with_argmax(x, 3, 2, "SAME")
    stored = tf.constant(np.arange(0, 240, 80), tf.quint8)
    return {
        "hsv": tf.image.rgb_to_hsv(x),
        "turned": tf.image.adjust_saturation(tf.image.adjust_hue(x, -0.3), 1.4),
        "pooled": pooled,
        "places": places,
        "larger": tf.repeat(tf.repeat(x, 3, 1), 2, 2),
        "weighted": x * tf.quantization.dequantize(stored, -0.7, 1.3, "MIN_FIRST"),
    }


@graph("operators", x=Input([400, 1], low=-1, high=1))
def speech_features(x: tf.Tensor) -> Outputs:
    energies = tf.raw_ops.AudioSpectrogram(input=x, window_size=200, stride=100, magnitude_squared=True)
    settings = {"filterbank_channel_count": 12, "dct_coefficient_count": 6}
    return {"energies": energies, "cepstrum": tf.raw_ops.Mfcc(spectrogram=energies, sample_rate=16000, **settings)}


@graph("operators", x=Input([None, 3]), y=Input([None, 3]), n=Input([], "int64", 0, 3))
def run_time_arguments(x: tf.Tensor, y: tf.Tensor, n: tf.Tensor) -> Outputs:
    left, right = tf.split(x, [n, -1], 1)
    return {
        "swapped": tf.concat([right, left], 1),
        "rolled": tf.roll(x, [n, 1], [1, 0]),
        "band": tf.linalg.band_part(x, n - 1, tf.constant(0, "int64")),
        "to_the_end": tf.reduce_sum(x[: n + 1, 1 : tf.constant(2**63 - 1)], 0),
        "spread": tf.zeros_like(y) - tf.boolean_mask(x, [True, False]),
    }


@graph("operators", x=Input([4, 3], "int32", 0, 6))
def edge_values(x: tf.Tensor) -> Outputs:
    real = tf.cast(x, "float32")
    # Overlaps of 0, 1/2 and 3/4.
    boxes = tf.constant([[0, 0, 1, 4], [0, 0, 1, 2], [0, 0, 1, 3], [5, 5, 6, 6]], "float32")
    scores = real[:, 0] + [9, 8.1, 7.2, 6.3]
    soft = tf.image.non_max_suppression_with_scores(boxes, scores, 4, soft_nms_sigma=0.5)
    return {
        "tenths": real // 0.1,
        "epsilon": tf.math.log((tf.cast(x % 2 - 1, "float32") + 1) / 2 + 1e-8),
        "apart": tf.reduce_sum(tf.image.non_max_suppression(boxes, scores, 4, 0.0) + 1),
        "half_apart": tf.reduce_sum(tf.image.non_max_suppression(boxes, scores, 4, 0.5) + 1),
        "softened": tf.reduce_sum(soft[1]),
        "dark": tf.image.adjust_hue(-real[None] / 6, 0.2),
    }
