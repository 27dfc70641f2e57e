"""Seeded random TensorFlow graphs, each a list of Python expressions that a failing test can print."""

import re
from contextlib import suppress
from dataclasses import dataclass
from random import Random

import numpy as np
import tensorflow as tf

SAMPLES = 8
TOLERANCE = 2e-4
NUMBERS = [0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 6.0, 0.1, -0.3, 1e-6, 41.0, 255.0]
ACTIVATIONS = "relu relu relu6 leaky_relu elu selu gelu silu softplus softsign sigmoid tanh".split()
# Steps whose last bits depend on the order of a sum, or on a library's approximation.
INEXACT = re.compile(r"conv|avg|@|matmul|bilinear|sum|mean|prod|soft|sigm|tanh|[^r]elu|silu|exp\(|log|sqrt|norm")


@dataclass
class Graph:
    samples: list
    steps: dict
    outputs: list
    has_open_batch: bool

    def __str__(self):
        inputs = {name: f"input{value.shape}" for name, value in self.samples[0].items()}
        return "\n".join(f"{name} = {step}" for name, step in (inputs | self.steps).items())

    def answers(self, sample):
        values = evaluate(self.steps, sample)
        return {name: np.asarray(values[name].numpy()) for name in self.outputs}

    def frozen(self):
        with tf.Graph().as_default() as graph:
            inputs = {}
            for name, value in self.samples[0].items():
                batch = None if self.has_open_batch else len(value)
                inputs[name] = tf.compat.v1.placeholder(tf.float32, [batch, *value.shape[1:]], name)
            values = evaluate(self.steps, inputs)
            for name in self.outputs:
                tf.identity(values[name], name)
        return graph.as_graph_def().SerializeToString()


def weights(seed, *shape):
    """Normal, positive, whole, or with channels of very different sizes."""
    random = np.random.default_rng(seed)
    x = random.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))
    kinds = [x, x, abs(x) + 0.1, np.ceil(3 * x), x * 4 ** random.normal(size=shape[-1:])]
    return tf.constant(np.float32(kinds[seed % len(kinds)]))


def evaluate(steps, tensors, disturb=None):
    tensors = {name: tf.convert_to_tensor(value) for name, value in tensors.items()}
    for name, step in steps.items():
        value = eval(step, {"tf": tf, "weights": weights, **tensors})
        is_inexact = INEXACT.search(step) and value.dtype.is_floating
        tensors[name] = disturb(value) if disturb and is_inexact else value
    return tensors


class Steps:
    """Expressions on `x` and perhaps `y`. They need not be valid: TensorFlow is the judge of that."""

    def __init__(self, random, x, y, shape):
        self.random, self.x, self.y, self.shape = random, x, y, shape
        self.axis = random.randrange(len(shape))
        self.number = random.choice(NUMBERS)

    def one_of(self, *choices):
        return self.random.choice(choices)

    def small(self, count):
        return [self.random.randint(1, 3) for _ in range(count)]

    def weights(self, *shape):
        return f"weights({self.random.randrange(100)}, *{list(shape)})"

    def operand(self):
        return self.one_of(self.number, self.weights(self.shape[-1]), self.y)

    def layers(self):
        x, depth, filters = self.x, self.shape[-1], self.one_of(1, 2, 3, 8, 9, 17, 36)
        window, strides, padding = self.small(2), self.small(1) * 2, self.one_of("'SAME'", "'VALID'")
        grown = [side * strides[0] for side in self.shape[1:3]]
        return [
            f"tf.nn.conv2d({x}, {self.weights(*window, depth, filters)}, {strides}, {padding})",
            f"tf.nn.conv2d({x}, {self.weights(*window, depth, filters)}, 1, {padding}, dilations={self.small(2)})",
            f"tf.nn.conv2d({x}, {self.weights(*window, depth // 2 or 1, 2 * filters)}, {strides}, {padding})",
            f"tf.nn.depthwise_conv2d({x}, {self.weights(*window, depth, *self.small(1))}, [1] * 4, {padding})",
            f"tf.nn.conv2d_transpose({x}, {self.weights(*window, filters, depth)}, "
            f"[tf.shape({x})[0], *{grown}, {filters}], {strides}, {padding})",
            f"tf.nn.{self.one_of('max', 'avg')}_pool2d({x}, {window}, {strides}, {padding})",
            f"{x} @ {self.weights(depth, filters)}",
            f"tf.matmul({x}, {self.y}, transpose_{self.one_of('a', 'b')}=True)",
        ]

    def arithmetic(self):
        x, operand = self.x, self.operand()
        return [
            f"{x} {self.one_of(*'++-**/')} {operand}",
            f"{operand} {self.one_of(*'-/')} {x}",
            f"tf.{self.one_of('maximum', 'minimum', 'math.squared_difference')}({x}, {operand})",
            f"tf.nn.{self.one_of(*ACTIVATIONS)}({x})",
            f"tf.{self.one_of('abs', 'negative', 'square', 'exp')}({x})",
            f"tf.math.{self.one_of('log', 'sqrt', 'rsqrt')}(tf.abs({x}) + {self.number})",
            f"{x} * tf.nn.relu6({x} + 3.0) / 6.0",
            f"tf.{self.one_of('floor', 'round', 'sign')}({x})",
            f"tf.where({x} > {self.number}, {self.y}, {operand})",
        ]

    def reductions(self):
        x, axis = self.x, self.axis
        return [
            f"tf.reduce_{self.one_of('sum', 'mean', 'max', 'min')}({x}, {axis}, {self.one_of(True, False)})",
            f"tf.nn.{self.one_of('softmax', 'log_softmax', 'l2_normalize')}({x}, {axis})",
            f"tf.nn.batch_normalization({x}, *tf.nn.moments({x}, [{axis}], keepdims=True), None, None, 1e-3)",
            f"{x} / (tf.reduce_sum(tf.abs({x}), {axis}, True) + 1e-6)",
        ]

    def moves(self):
        x, axis, rank = self.x, self.axis, len(self.shape)
        cuts = ", ".join(self.one_of(":", ":", "1:", ":-1", "::2", "::-1", "0", "None") for _ in self.shape)
        margins = [[self.one_of(0, 1, 2), self.one_of(0, 1)] if own == axis else [0, 0] for own in range(rank)]
        size = [self.random.randint(1, 14) for _ in range(2)]
        return [
            f"tf.reshape({x}, [-1, {self.shape[-1]}])",
            f"tf.transpose({x}, {self.random.sample(range(rank), rank)})",
            f"{x}[{cuts}]",
            f"tf.pad({x}, {margins}, {self.one_of('CONSTANT', 'REFLECT')!r})",
            f"tf.{self.one_of('concat', 'stack')}([{x}, {self.y}], {axis})",
            f"tf.repeat({x}, 2, {axis})",
            f"tf.nn.{self.one_of('space_to_depth', 'depth_to_space')}({x}, 2)",
            f"tf.image.resize({x}, {size}, {self.one_of('bilinear', 'nearest')!r})",
            f"tf.compat.v1.image.resize_nearest_neighbor({x}, {size})",
        ]

    def any(self):
        family = self.one_of(self.layers, self.arithmetic, self.arithmetic, self.reductions, self.moves)
        return self.random.choice(family())


def is_close(got, expected, tolerance=TOLERANCE):
    slack = tolerance * np.abs(expected).max() + tolerance / 100
    return got.shape == expected.shape and bool((abs(np.float64(got) - expected) <= slack).all())


def is_stable(plain, *disturbed):
    """Whether a result is of a modest size, and does not magnify the last bits of the steps before it."""
    is_modest = 0 < plain.size < 30000 and plain.ndim < 6 and abs(np.float64(plain)).max() < 1e5
    return is_modest and all(is_close(other, plain, TOLERANCE / 2) for other in disturbed)


def generate(seed):
    random, noise = Random(seed), np.random.default_rng(seed)
    sides = [random.randint(1, 12) for _ in range(random.choice([0, 1, 2, 2, 2]))]
    shape = [random.choice([1, 2, 3]), *sides, random.choice([1, 2, 3, 4, 8, 9, 16])]
    draw = random.choice([noise.standard_normal, noise.random, lambda size: noise.integers(-9, 256, size)])
    samples = [{"x": np.float32(draw(shape))} for _ in range(SAMPLES)]

    def by(share):
        return lambda x: x + share * abs(x.numpy()).max() * noise.random(x.shape)

    disturbances = [None, by(2e-6), by(-2e-6)]
    runs = [[sample] * len(disturbances) for sample in samples]
    steps, length = {}, random.randint(3, 10)
    while len(steps) < length:
        names = [name for name, value in runs[0][0].items() if value.ndim]
        x = names[-1] if random.random() < 0.7 else random.choice(names)
        name = f"t{len(steps)}"
        step = {name: Steps(random, x, random.choice(names), list(runs[0][0][x].shape)).any()}
        with suppress(tf.errors.OpError, ValueError, TypeError, IndexError):
            tried = [[evaluate(step, *pair) for pair in zip(run, disturbances, strict=True)] for run in runs]
            if all(is_stable(*(np.asarray(tensors[name].numpy()) for tensors in run)) for run in tried):
                runs, steps = tried, steps | step
    read = set(re.findall(r"\bt\d+", " ".join(steps.values())))
    return Graph(samples, steps, [name for name in steps if name not in read], random.random() < 0.25)
