"""TensorFlow runs the SavedModels that xconv writes, and so every expanded template body."""

import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

random = np.random.default_rng(0)


def weights(*shape):
    return random.normal(0, 0.7, shape).astype("float32")


# Each gives four channels.
LAYERS = {
    "conv": ([1, 5, 5, 3], lambda x: tf.nn.conv2d(x, weights(3, 3, 3, 4), 2, "SAME")),
    "depthwise": ([1, 5, 5, 2], lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 2, 2), [1] * 4, "VALID")),
    "volume": ([1, 3, 3, 3, 2], lambda x: tf.nn.conv3d(x, weights(2, 2, 2, 2, 4), [1] * 5, "SAME")),
    "transposed": ([1, 3, 3, 3], lambda x: tf.nn.conv2d_transpose(x, weights(3, 3, 4, 3), [1, 6, 6, 4], 2)),
    "dense": ([3, 6], lambda x: x @ weights(6, 4)),
    "rows": ([2, 3, 6], lambda x: tf.einsum("abc,cd->abd", x, weights(6, 4))),
}
ACTIVATIONS = [tf.identity, tf.nn.relu, tf.nn.relu6, lambda x: tf.clip_by_value(x, -1.0, 1.0)]


def every_chain(at, **inputs):
    """Each chain ends twice: as an output, which dequantizes, and before a dense layer, which requantizes."""
    rows = inputs["rows"]
    results = [tf.gather(weights(400, 4), at), tf.gather(weights(400, 4), at) @ weights(4, 2)]
    results += [tf.matmul(rows, rows, transpose_a=True), tf.matmul(rows, rows, transpose_b=True) @ weights(3, 2)]
    for name, (_, layer) in LAYERS.items():
        for activation in ACTIVATIONS:
            for has_bias in (False, True):
                last, inner = (layer(inputs[name]) for _ in range(2))
                last, inner = (activation(y + weights(4) if has_bias else y) for y in (last, inner))
                results += [last, inner @ weights(4, 2)]
    return {f"y{index}": value for index, value in enumerate(results)}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")
    samples = {name: random.uniform(-2, 2, [8, *shape]).astype("float32") for name, (shape, _) in LAYERS.items()}
    samples["at"] = random.integers(0, 400, [8, 5], "int32")
    np.savez(folder / "samples.npz", **samples)
    specs = {name: tf.TensorSpec(values.shape[1:], values.dtype, name) for name, values in samples.items()}
    serve = tf.function(every_chain, autograph=False).get_concrete_function(**specs)
    tf.saved_model.save(tf.Module(), str(folder / "model"), signatures=serve)
    return folder


def run_in_tensorflow(path, data):
    loaded = tf.saved_model.load(str(path))
    serve = loaded.signatures["serving_default"]
    return serve(**{name: tf.constant(data[name][0]) for name in serve.structured_input_signature[1]})


@pytest.mark.parametrize("opset", ["tf", "uniform"])
def test_every_body_agrees_with_the_fused_kernel(xconv, source, tmp_path, opset):
    quantize = ["convert", source / "model", "--quantize", "int8", "--calibration", source / "samples.npz", "--min-max"]
    xconv(*quantize, "-o", "fused.tflite")
    xconv("run", "fused.tflite", "--input", source / "samples.npz", "-o", "fused.npz")
    fused, called = np.load(tmp_path / "fused.npz"), b""
    # With its rival's file emptied, the Einsum family gets the dense layers that have a bias.
    (tmp_path / "fewer").mkdir()
    (tmp_path / "fewer/matmul_reshape.mlir").write_text("")
    for templates in ([], ["--templates", "fewer"]):
        xconv(*quantize, "-o", "bodies", "--to", "saved-model", "--opset", opset, *templates)
        called += (tmp_path / "bodies/saved_model.pb").read_bytes()
        for name, got in run_in_tensorflow(tmp_path / "bodies", np.load(source / "samples.npz")).items():
            level = np.ptp(fused[name]) / 255
            np.testing.assert_allclose(got, fused[name][0], atol=6 * level, err_msg=name)
    functions = re.findall(r"^quantized_\w+", xconv("templates", "--opset", opset), re.MULTILINE)
    assert functions and [name for name in functions if name.encode() not in called] == []


@pytest.mark.parametrize(
    "model",
    ["reductions.mlir", "indices_of_extremes.mlir", "channels_first_network.mlir", "attention.mlir", "indexing.mlir"]
    + ["control.mlir", "open_batch.pb", "xla_operators.pb"],
)
def test_a_raised_model_gives_the_sources_answers(xconv, root, tmp_path, model):
    path = root / "testdata/hlo" / model
    xconv("convert", path, "-o", "raised", "--to", "saved-model")
    graph = SavedModel.FromString((tmp_path / "raised/saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert [node.op for node in nodes if "Xla" in node.op] == []
    data = np.load(path.with_suffix(".npz"))
    for name, got in run_in_tensorflow(tmp_path / "raised", data).items():
        np.testing.assert_allclose(got, data[name][0], atol=1e-5, rtol=1e-5, err_msg=name)
