"""Branches and loops, as functions and as TensorFlow 1's dataflow."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf
from record import Input, Outputs, graph, weights

VECTOR = Input([4])
COUNT = Input([], "int32", 0, 6)
SAMPLES = 6


@contextmanager
def as_dataflow() -> Iterator[None]:
    tf.compat.v1.disable_control_flow_v2()
    yield
    tf.compat.v1.enable_control_flow_v2()


def branching(x: tf.Tensor) -> Outputs:
    return {"y": tf.cond(x[0] > 0, lambda: x * weights(4), lambda: tf.cond(x[1] > 0, lambda: -x, lambda: tf.exp(x)))}


def looping(x: tf.Tensor, count: tf.Tensor) -> Outputs:
    return {"y": tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, tf.tanh(y) + x), (0, x))[1]}


def scanning(x: tf.Tensor) -> Outputs:
    recurrent = weights(3, 3)
    return {"y": tf.scan(lambda state, row: tf.tanh(tf.linalg.matvec(recurrent, state) + row), x, tf.zeros(3))}


@graph("control", SAMPLES, x=VECTOR)
def branch(x: tf.Tensor) -> Outputs:
    return branching(x)


@graph("control", SAMPLES, x=VECTOR)
def branch_dataflow(x: tf.Tensor) -> Outputs:
    with as_dataflow():
        return branching(x)


@graph("control", SAMPLES, x=VECTOR, index=Input([], "int32", -1, 4))
def case(x: tf.Tensor, index: tf.Tensor) -> Outputs:
    return {"y": tf.switch_case(index, [lambda: x + 1, lambda: x * x, lambda: tf.nn.relu(x)])}


@graph("control", SAMPLES, x=VECTOR, count=COUNT)
def loop(x: tf.Tensor, count: tf.Tensor) -> Outputs:
    return looping(x, count)


@graph("control", SAMPLES, x=VECTOR, count=COUNT)
def loop_dataflow(x: tf.Tensor, count: tf.Tensor) -> Outputs:
    with as_dataflow():
        return looping(x, count)


@graph("control", x=Input([None, 3]))
def scan(x: tf.Tensor) -> Outputs:
    return scanning(x)


@graph("control", x=Input([3, 3]))
def scan_dataflow(x: tf.Tensor) -> Outputs:
    with as_dataflow():
        return scanning(x)


@graph("control", SAMPLES, x=VECTOR, count=COUNT)
def twins_that_part(x: tf.Tensor, count: tf.Tensor) -> Outputs:
    def step(i: tf.Tensor, a: tf.Tensor, b: tf.Tensor, total: tf.Tensor) -> object:
        longer = tf.concat([a, x], 0)
        return i + 1, longer, tf.cond(i < 1, lambda: longer, lambda: b), total + 100 * tf.shape(b)[0] + tf.shape(a)[0]

    shapes = [tf.TensorShape(shape) for shape in ([], [None], [None], [])]
    return {"y": tf.while_loop(lambda i, *_: i < count, step, [0, x, x, 0], shapes)[3]}
