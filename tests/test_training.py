"""Gradients and the updates of optimizers, against TensorFlow's."""

import numpy as np
import pytest
import tensorflow as tf
from conversions import uniform, weights

nn, raw = tf.nn, tf.raw_ops


def gradients(function, *operands):
    return [tf.convert_to_tensor(own) for own in tf.gradients(tf.sin(function(*operands) + 0.2), operands)]


def test_activations(sources):
    functions = [nn.relu, nn.relu6, nn.leaky_relu, nn.elu, nn.selu, nn.softplus, nn.softsign, tf.sigmoid, tf.tanh]
    functions += [lambda x, own=own: own(x * x + 1) for own in (tf.sqrt, tf.math.rsqrt, tf.math.reciprocal)]
    sources.frozen(lambda x: [gradients(own, x)[0] for own in functions], x=uniform(2, 3, 5) * 8).assert_agrees()


def test_convolutions(sources):
    filter_ = weights(3, 2, 4, 2)
    functions = [
        lambda x, w: nn.conv2d(x, w, 2, "SAME"),
        lambda x, w: nn.conv2d(x, w, [1, 1, 3, 1], [[0, 0], [2, 1], [0, 3], [0, 0]]),
        lambda x, w: nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
        lambda x, w: nn.depthwise_conv2d(x, w[..., :1], [1, 3, 3, 1], "VALID"),
        lambda x, w: nn.conv3d(tf.stack([x, x * x], 1), tf.stack([w, -w]), [1, 1, 2, 1, 1], "SAME"),
    ]

    def model(x):
        return [own for function in functions for own in gradients(function, x, filter_ + tf.reduce_mean(x))]

    sources.frozen(model, open_batch=True, x=uniform(1, 2, 8, 7, 4)).assert_agrees()


@pytest.mark.parametrize("open_batch", [False, True])
def test_pools_and_layouts(sources, open_batch):
    functions = [
        lambda x: nn.max_pool2d(x, 3, 2, "SAME"),
        lambda x: nn.max_pool_with_argmax(x, 2, 2, "VALID")[0],
        lambda x: nn.avg_pool2d(x, 3, 2, "SAME"),
        lambda x: nn.local_response_normalization(x, 1, 1.5, 0.7, 0.6),
        lambda x: x[:, 1:5, ::2, 1],
        lambda x: x[:, 2:, None, -1],
        lambda x: tf.pad(x, [[0, 0], [1, 2], [3, 1], [0, 0]], "REFLECT"),
        lambda x: tf.image.resize(x, [11, 4]),
        lambda x: tf.image.resize(x, [11, 4], "nearest"),
        lambda x: tf.concat([x, x * x[:, :1]], 1),
        lambda x: tf.gather(x, [2, 0, 2], axis=1),
    ]
    # Few distinct values, so that the greatest of a window is often tied.
    x = np.round(uniform(1, 2, 7, 6, 3) * 2)
    sources.frozen(lambda x: [gradients(own, x)[0] for own in functions], open_batch, x=x).assert_agrees()


def test_each_step_starts_from_the_weights_of_the_last(sources):
    trained = [tf.Variable(own) for own in (weights(3, 3, 2, 4), uniform(4) + 2, uniform(4), weights(4, 3))]
    running = [tf.Variable(tf.zeros(4)), tf.Variable(tf.ones(4))]

    def step(images, labels):
        with tf.GradientTape() as tape:
            x = nn.conv2d(images, trained[0], 2, "SAME")
            x, *moved = tf.compat.v1.nn.fused_batch_norm(x, *trained[1:3], *running, exponential_avg_factor=0.3)
            loss = nn.sparse_softmax_cross_entropy_with_logits(labels, tf.reduce_mean(nn.relu(x), [1, 2]) @ trained[3])
        for variable, gradient in zip(trained, tape.gradient(loss, trained), strict=True):
            raw.ResourceApplyGradientDescent(var=variable.handle, alpha=0.2, delta=gradient)
        return [loss, *(variable.assign(own) for variable, own in zip(running, moved, strict=True))]

    labels = np.array([[0, 2], [1, 1], [2, 0]], "int32")
    sources.saved(step, trained + running, images=uniform(3, 2, 5, 5, 2), labels=labels).assert_agrees()


ADAM = {"beta1_power": 0.8, "beta2_power": 0.7, "beta1": 0.9, "beta2": 0.95, "epsilon": 0.01}
RMS = {"rho": 0.9, "momentum": 0.8, "epsilon": 0.1}
UPDATES = [
    (raw.ResourceApplyMomentum, "var accum", {"momentum": 0.9, "use_nesterov": True}),
    (raw.ResourceApplyKerasMomentum, "var accum", {"momentum": 0.9}),
    (raw.ResourceSparseApplyKerasMomentum, "var accum", {"momentum": 0.9, "indices": [2, 0, 1]}),
    (raw.ResourceApplyAdam, "var m v", ADAM),
    (raw.ResourceApplyAdamWithAmsgrad, "var m v vhat", ADAM),
    (raw.ResourceApplyAdaMax, "var m v", {key: own for key, own in ADAM.items() if key != "beta2_power"}),
    (raw.ResourceApplyAdagradV2, "var accum", {"epsilon": 0.1}),
    (raw.ResourceApplyAdadelta, "var accum accum_update", {"rho": 0.9, "epsilon": 0.1}),
    (raw.ResourceApplyRMSProp, "var ms mom", RMS),
    (raw.ResourceApplyCenteredRMSProp, "var mg ms mom", RMS),
]


def test_optimizers(sources):
    states = [{name: tf.Variable(uniform(3, 2) ** 2) for name in names.split()} for _, names, _ in UPDATES]

    def step(gradient):
        for (update, _, settings), state in zip(UPDATES, states, strict=True):
            update(**{name: own.handle for name, own in state.items()}, lr=0.1, grad=gradient, **settings)
        return [state["var"] + 0 for state in states]

    sources.saved(step, states, gradient=uniform(3, 3, 2)).assert_agrees()
