"""Chains that should come out as few operators. Each is converted in float and in every quantization mode."""

import numpy as np
import tensorflow as tf
from record import Input, Outputs, graph, weights

IMAGE = Input([1, 6, 6, 4])
TOKENS = Input([1, 5, 8])
SAMPLES = 12


def convolved(x: tf.Tensor, size: int, channels: int) -> tf.Tensor:
    return tf.nn.bias_add(tf.nn.conv2d(x, weights(size, size, x.shape[-1], channels), 1, "SAME"), weights(channels))


def dense(x: tf.Tensor, units: int) -> tf.Tensor:
    return tf.einsum("...d,du->...u", x, weights(x.shape[-1], units)) + weights(units)


def batch_norm(x: tf.Tensor) -> tf.Tensor:
    scale, offset, mean, spread = weights(4, x.shape[-1])
    return tf.compat.v1.nn.fused_batch_norm(x, 1 + scale, offset, mean, 1 + spread**2, is_training=False)[0]


@graph("fusions", SAMPLES, x=IMAGE)
def inverted_residual(x: tf.Tensor) -> Outputs:
    y = tf.nn.relu6(batch_norm(convolved(x, 1, 8)))
    y = tf.pad(y, [[0, 0], [1, 1], [1, 1], [0, 0]])
    y = tf.nn.relu6(batch_norm(tf.nn.depthwise_conv2d(y, weights(3, 3, 8, 1), [1, 1, 1, 1], "VALID")))
    return {"y": tf.nn.relu(x + batch_norm(convolved(y, 1, 4)))}


@graph("fusions", SAMPLES, x=IMAGE)
def squeeze_and_excite(x: tf.Tensor) -> Outputs:
    y = convolved(x, 3, 8)
    y = y * tf.nn.relu6(y + 3) * (1 / 6)
    gate = tf.sigmoid(convolved(tf.reduce_mean(y, [1, 2], keepdims=True), 1, 8))
    return {"y": tf.nn.max_pool2d(y * gate, 2, 2, "VALID")}


@graph("fusions", SAMPLES, x=IMAGE)
def dilated_with_prelu(x: tf.Tensor) -> Outputs:
    y = tf.nn.atrous_conv2d(x, weights(3, 3, 4, 4), 2, "SAME") + weights(4)
    return {"y": tf.nn.relu(y) - np.abs(weights(4)) * tf.nn.relu(-y)}


@graph("fusions", SAMPLES, x=Input([1, 4, 6, 6]))
def channels_first(x: tf.Tensor) -> Outputs:
    for _ in range(2):
        x = tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), weights(3, 3, 4, 4), 1, "SAME")
        x = tf.nn.relu(tf.transpose(x, [0, 3, 1, 2]) + weights(4, 1, 1))
    return {"y": x}


@graph("fusions", SAMPLES, x=IMAGE)
def decoder(x: tf.Tensor) -> Outputs:
    learnt = tf.nn.relu(tf.nn.conv2d_transpose(x, weights(2, 2, 2, 4), [1, 12, 12, 2], 2, "SAME") + weights(2))
    joined = tf.concat([learnt, tf.image.resize(x, [12, 12])], -1)
    return {"y": tf.nn.avg_pool2d(tf.nn.leaky_relu(convolved(joined, 1, 2)), 3, 3, "VALID")}


@graph("fusions", SAMPLES, x=Input([None, 9, 3]))
def one_dimensional(x: tf.Tensor) -> Outputs:
    for channels in (6, 4):
        x = tf.nn.relu(tf.nn.conv1d(x, weights(3, x.shape[-1], channels), 1, "VALID") + weights(channels))
    return {"y": tf.tanh(tf.nn.max_pool1d(x, 2, 2, "VALID") * 0.3)}


@graph("fusions", SAMPLES, x=Input([None, 40]))
def embedding(x: tf.Tensor) -> Outputs:
    hidden = tf.nn.relu(tf.matmul(x, weights(40, 32, scale=0.2)) + weights(32))
    return {"y": tf.math.l2_normalize(dense(hidden, 8), -1)}


@graph("fusions", SAMPLES, x=TOKENS)
def feed_forward(x: tf.Tensor) -> Outputs:
    x = x + dense(tf.nn.gelu(dense(x, 12)), 8)
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return {"y": tf.nn.batch_normalization(x, mean, variance, weights(8), 1 + weights(8), 1e-5)}


@graph("fusions", SAMPLES, words=Input([1, 5], "int32", 0, 40), mask=Input([1, 5], "bool", -1, 5))
def masked_attention(words: tf.Tensor, mask: tf.Tensor) -> Outputs:
    x = tf.gather(weights(40, 32), words)
    query, key, value = (dense(x, 8) for _ in range(3))
    scores = tf.matmul(query, key, transpose_b=True) * 0.125 + (1 - tf.cast(mask[:, None], tf.float32)) * -1e9
    return {"y": tf.matmul(tf.nn.softmax(scores), value)}
