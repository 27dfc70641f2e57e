"""The real LiteRT gives our answers on 4-bit weights, with XNNPACK and without."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from decibels import sqnr


@pytest.mark.parametrize("samples", [[], ["--calibration", "data.npz"]], ids=["plain", "with samples"])
def test_a_table_and_layers_in_blocks(xconv, tmp_path, samples):
    random = np.random.default_rng(0)
    table, first, last = (np.float32(random.normal(size=shape) / 8) for shape in [(500, 64), (64, 96), (96, 20)])
    with tf.Graph().as_default() as graph:
        rows = tf.gather(table, tf.compat.v1.placeholder(tf.int32, [None, 6], "ids"))
        tf.identity(tf.nn.relu(rows @ first + 0.1) @ last, "y")
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    ids = random.integers(500, size=(40, 1, 6), dtype="int32")
    np.savez(tmp_path / "data.npz", ids=ids)

    xconv("convert", "model.pb", "-o", "int4.tflite", "--outputs", "y", "--quantize", "int4", *samples)
    assert xconv("inspect", "int4.tflite", "--graph").count(" int4") == 2
    assert (tmp_path / "int4.tflite").stat().st_size < 0.17 * (table.nbytes + first.nbytes + last.nbytes)
    xconv("run", "int4.tflite", "--input", "data.npz", "-o", "ours.npz")
    ours = np.load(tmp_path / "ours.npz")["y"][:, 0]
    assert sqnr(ours, np.maximum(table[ids[:, 0]] @ first + 0.1, 0) @ last) > 18
    for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        interpreter = Interpreter(str(tmp_path / "int4.tflite"), experimental_op_resolver_type=kernels)
        assert sqnr(interpreter.get_signature_runner()(ids=ids[:, 0])["y"], ours) > 40, kernels
