"""TensorFlow graphs from which a converter could write a wrong file without a word."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

v1 = tf.compat.v1
MATRIX = np.arange(6, dtype="float32").reshape(2, 3) - 2


@pytest.fixture
def convert(attempt, tmp_path):
    """Gives whether a frozen graph converts, and the messages. A file must agree with the graph."""

    def run(function, x, is_ranked=True, rtol=1e-5, atol=0.0):
        with tf.Graph().as_default() as graph:
            tf.identity(function(v1.placeholder(x.dtype, x.shape if is_ranked else None, "x")), "y")
        (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
        status, messages = attempt("convert", "model.pb", "-o", "model.tflite", "--inputs", "x", "--outputs", "y")
        assert status in (0, 1), messages
        if status == 0:
            with v1.Session(graph=graph) as session:
                expected = session.run("y:0", {"x:0": x})
            got = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()(x=x)["y"]
            np.testing.assert_allclose(got, expected, rtol=rtol, atol=atol, strict=True)
        return status == 0, messages

    return run


@pytest.fixture
def dataflow():
    """Loops, branches and arrays as TensorFlow 1 builds them."""
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


NEEDS_RANK = {
    "rank": tf.rank,
    "scaled_by_rank": lambda x: x * tf.cast(tf.rank(x), "float32"),
    "flatten": lambda x: tf.reshape(x, [-1]) * 2,
    "transpose": tf.transpose,
    "squeeze_again": lambda x: tf.squeeze(tf.expand_dims(x, 1), 1),
    "broadcast_zeros": lambda x: tf.zeros_like(x + [1.0, 2.0, 3.0]),
    "in_a_function": lambda x: tf.function(tf.transpose)(x),
}
ELEMENTWISE = {
    "identity": tf.identity,
    "times_one": lambda x: x * 1,
    "softplus": tf.nn.softplus,
    "select": lambda x: tf.where(x > 0, x, tf.zeros_like(x)),
    "folded_constant": lambda x: x + tf.reshape(tf.range(3.0), [-1]),
}


@pytest.mark.parametrize("name", NEEDS_RANK)
def test_an_unknown_rank_is_refused(convert, name):
    converts, messages = convert(NEEDS_RANK[name], MATRIX, is_ranked=False)
    assert not converts and "--input-shape" in messages


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_graph_takes_any_rank(convert, name):
    assert convert(ELEMENTWISE[name], MATRIX, is_ranked=False)[0]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_an_output_keeps_its_float_type(convert, dtype):
    assert convert(lambda x: tf.cast(x, dtype), MATRIX)[0]
    assert convert(tf.sign, MATRIX.astype(dtype))[0]


def test_a_wide_index_of_one_hot_does_not_wrap(convert):
    assert convert(lambda x: tf.one_hot(x, 3), np.array([1, 2**32 + 1, -(2**32) + 2, -1, 2**31]))[0]


def test_softplus_keeps_its_tail(convert):
    x = np.linspace(-80, 100, 721, dtype="float32")
    assert convert(tf.nn.softplus, x, rtol=3e-4)[0]
    assert convert(lambda x: tf.math.log1p(tf.exp(-tf.abs(x))), x[x <= 80], rtol=3e-4)[0]


def test_a_hue_outside_the_circle(convert):
    colours = np.array([[hue, 0.7, 0.9] for hue in np.linspace(-1.5, 2.5, 41)], "float32")
    assert convert(tf.image.hsv_to_rgb, colours, atol=1e-6)[0]


def checked(x, condition):
    with tf.control_dependencies([tf.Assert(condition, [x])]):
        return x + 1


def suppressed(x, **options):
    boxes = tf.concat([x[:, :2], x[:, :2] + 1], 1)
    return tf.image.non_max_suppression_with_scores(boxes, x[:, 2], 2, **options)[1]


CAVEATS = {
    "assertion": lambda x: checked(x, tf.reduce_max(x) < 100),
    "CheckNumerics": lambda x: tf.debugging.check_numerics(x, "x"),
    "identical boxes": lambda x: suppressed(x, soft_nms_sigma=0.5),
    "no area": suppressed,
    "largest float": lambda x: tf.nn.max_pool1d(tf.where(x > -1, x, -np.inf)[..., None], 3, 1, "VALID"),
}


@pytest.mark.parametrize("words", CAVEATS)
def test_a_difference_that_remains_draws_a_warning(convert, words):
    converts, messages = convert(CAVEATS[words], MATRIX)
    assert converts and "warning" in messages and words in messages


def test_a_check_of_shapes_draws_none(convert):
    converts, messages = convert(lambda x: checked(x, tf.size(x, out_type="int64") > 0), MATRIX)
    assert converts and "warning" not in messages


def test_combined_suppression_takes_boxes_without_area_once_each(convert):
    boxes = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1], [0, 0.5, 1, 0.5], [0, 0, 1, 0.9]], "float32")
    scores = [[[0.9], [0.8], [0.7], [0.6], [0.5]]]
    assert convert(lambda x: tf.image.combined_non_max_suppression(x, scores, 5, 5)[1], boxes[None, :, None])[0]


def new_array():
    return tf.TensorArray("float32", 2, element_shape=[3], clear_after_read=False)


def read_after_a_write(x):
    array = new_array()
    with tf.control_dependencies([array.write(0, x[1]).flow]):
        return array.read(0)


def stack_after_two_writes(x):
    array = new_array()
    with tf.control_dependencies([array.write(index, x[index]).flow for index in range(2)]):
        return array.stack()


def stack_after_a_loop(x):
    array = new_array()
    _, filled = tf.while_loop(lambda i, _: i < 2, lambda i, own: (i + 1, own.write(i, x[i])), [0, array])
    with tf.control_dependencies([filled.flow]):
        return array.stack()


def write_inside_a_loop(x):
    array = new_array()

    def step(i):
        with tf.control_dependencies([array.write(i, x[i]).flow]):
            return i + 1

    with tf.control_dependencies(tf.nest.flatten(tf.while_loop(lambda i: i < 2, step, [0]))):
        return array.stack()


def write_inside_a_branch(x):
    array = new_array()
    flow = tf.cond(x[0, 0] < 0, lambda: array.write(0, x[0]).flow, lambda: array.write(0, x[1]).flow)
    with tf.control_dependencies([flow]):
        return array.read(0)


@pytest.mark.usefixtures("dataflow")
@pytest.mark.parametrize("function", [read_after_a_write, stack_after_two_writes, stack_after_a_loop])
def test_a_control_edge_orders_a_write(convert, function):
    assert convert(function, MATRIX)[0]


@pytest.mark.usefixtures("dataflow")
@pytest.mark.parametrize("function", [write_inside_a_loop, write_inside_a_branch])
def test_a_write_that_cannot_be_followed_is_refused(convert, function):
    converts, messages = convert(function, MATRIX)
    assert not converts and "TensorArray" in messages


def test_combined_suppression_keeps_its_scores_in_int8(xconv, tmp_path):
    """Unused places are ranked last by a number that must not take up the whole range."""
    boxes = np.array([[0, 0, 1, 1], [0, 0, 1, 0.9], [0, 2, 1, 3]], "float32")[None, :, None]
    with tf.Graph().as_default() as graph:
        tf.identity(
            tf.image.combined_non_max_suppression(boxes, v1.placeholder("float32", [1, 3, 2], "x"), 3, 4)[1], "y"
        )
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    samples = np.random.default_rng(0).uniform(0, 1, [64, 1, 3, 2]).astype("float32")
    np.savez(tmp_path / "samples.npz", x=samples)
    xconv("convert", "model.pb", "-o", "model.tflite", "--outputs=y", "--quantize=int8", "--calibration=samples.npz")
    got = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()(x=samples[0])["y"]
    with v1.Session(graph=graph) as session:
        np.testing.assert_allclose(got, session.run("y:0", {"x:0": samples[0]}), atol=0.02)
