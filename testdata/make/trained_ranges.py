"""Graphs that carry their own quantization."""

import numpy as np
import tensorflow as tf
from record import Input, Outputs, graph, weights

quantization = tf.quantization


def per_channel(values: np.ndarray) -> tf.Tensor:
    reach = np.abs(values).reshape(-1, values.shape[-1]).max(0)
    return quantization.fake_quant_with_min_max_vars_per_channel(values, -reach, reach, narrow_range=True)


@graph("trained_ranges", x=Input([1, 6, 6, 3]))
def fake_quant(x: tf.Tensor) -> Outputs:
    x = quantization.fake_quant_with_min_max_args(x, -2, 2)
    x = tf.nn.relu6(tf.nn.conv2d(x, per_channel(weights(3, 3, 3, 4)), 2, "SAME") + weights(4))
    x = tf.reshape(quantization.fake_quant_with_min_max_vars(x, 0.0, 6.0), [1, -1])
    return {"y": quantization.fake_quant_with_min_max_args(tf.matmul(x, per_channel(weights(36, 5))), -11, 9)}


@graph("trained_ranges", x=Input([None, 8]))
def quantize_and_dequantize(x: tf.Tensor) -> Outputs:
    def rounded(x: tf.Tensor, reach: float) -> tf.Tensor:
        return quantization.quantize_and_dequantize_v2(x, -reach, reach, range_given=True, narrow_range=True)

    return {"y": rounded(tf.nn.relu(tf.matmul(rounded(x, 2), rounded(weights(8, 6), 1.2)) + weights(6)), 5)}


@graph("trained_ranges", x=Input([4, 8]))
def left_in_float(x: tf.Tensor) -> Outputs:
    """Steps that training gave no range, and that a guessed one would ruin."""
    x = quantization.fake_quant_with_min_max_args(x, -2, 2)
    return {
        "masked": tf.nn.softmax(tf.where(x > -1, x, -1e9)),
        "bounded": tf.minimum(x, 1e6),
        "logarithm": tf.math.log(tf.nn.softmax(x * 4) + 1e-9),
        "faint": tf.nn.relu6(tf.matmul(x, weights(8, 3, scale=0.01))),
    }
