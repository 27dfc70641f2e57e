"""Operators that TFLite lacks and xconv composes: algebra, transforms, tables, decoders and detectors."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from conversions import uniform, weights

linalg, signal = tf.linalg, tf.signal
INT8 = ["--quantize", "int8", "--calibration", "samples.npz"]


def test_linear_algebra(sources):
    def model(x, y):
        # The diagonal is zero, so elimination must exchange rows.
        hollow = x * (1 - np.eye(4)) + np.roll(np.eye(4), 1, 0) * 5
        positive = tf.matmul(x, x, transpose_b=True) + tf.eye(4)
        return [
            *(linalg.det(x), linalg.det(x * 0), *linalg.slogdet(x), linalg.inv(hollow), linalg.solve(hollow, y, True)),
            *(linalg.cholesky(positive), linalg.triangular_solve(positive, y), *linalg.qr(y)),
            linalg.triangular_solve(positive, y, adjoint=True),
            linalg.lstsq(y, x, fast=False),
            linalg.lstsq(linalg.matrix_transpose(y), x[:, :2], fast=False),
        ]

    sources.frozen(model, open_batch=True, x=uniform(1, 2, 4, 4), y=uniform(1, 2, 4, 2)).assert_agrees()


def test_algebra_on_constants_is_folded(sources):
    matrix = weights(24, 24) + 2 * np.eye(24, dtype="float32")
    source = sources.frozen(lambda x: [x @ linalg.inv(matrix) + linalg.slogdet(matrix)[1]], x=uniform(1, 2, 24))
    source.assert_agrees()
    assert list(dict(source.operators())) == ["FULLY_CONNECTED"]


def test_hlo_s_own_algebra_and_draws(xconv, tmp_path):
    (tmp_path / "model.mlir").write_text("""
    !m = tensor<3x3xf32>
    func.func @main(%a: !m, %b: !m, %low: tensor<f32>, %high: tensor<f32>) -> (!m, tensor<999xf32>) {
      %u = "stablehlo.cholesky"(%a) {lower = false} : (!m) -> !m
      %x = "stablehlo.triangular_solve"(%u, %b) {left_side = false, lower = false, unit_diagonal = false,
        transpose_a = #stablehlo<transpose TRANSPOSE>} : (!m, !m) -> !m
      %shape = stablehlo.constant dense<999> : tensor<1xi64>
      %drawn = stablehlo.rng %low, %high, %shape, distribution = UNIFORM
        : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<999xf32>
      return %x, %drawn : !m, tensor<999xf32>
    }""")
    xconv("convert", "model.mlir", "-o", "model.tflite")
    run = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    b = uniform(3, 3)
    a = b @ b.T + np.eye(3, dtype="float32")
    got = run(arg0=a, arg1=b, arg2=np.array(2, "float32"), arg3=np.array(5, "float32"))
    np.testing.assert_allclose(got["output_0"] @ np.linalg.cholesky(a), b, atol=1e-5)
    assert 2 <= got["output_1"].min() < 2.2 and 4.8 < got["output_1"].max() <= 5


def test_long_transforms_take_no_matrix(sources, tmp_path):
    def model(x):
        z = tf.complex(x[0], x[1])
        spectra = [signal.ifft(z[:512]), signal.fft(z[:515]), signal.rfft(x[0], [600])]
        return [signal.irfft(z), signal.irfft(z[:301], [601]), *map(tf.math.real, spectra), *map(tf.math.imag, spectra)]

    sources.frozen(model, x=uniform(1, 2, 4097)).assert_agrees()
    assert (tmp_path / "model.tflite").stat().st_size < 256 << 10


@pytest.mark.parametrize("flags", [INT8, ["--quantize", "dynamic"]], ids=["int8", "dynamic"])
def test_a_spectrum_keeps_its_faint_bands(sources, flags):
    def model(wave):
        bands = tf.abs(signal.stft(wave, 256, 128)) @ signal.linear_to_mel_weight_matrix(32, 129, 16000, 80, 7600)
        return [tf.math.log(bands + 1e-6) @ weights(32, 40)]

    tones = np.sin(np.arange(640) * (uniform(16, 1, 1) + 2) / 20)
    source = sources.frozen(model, wave=(tones + uniform(16, 1, 640) * 1e-3).astype("float32"))
    assert source.sqnr(*flags) > 30
    last_layer = [dtype for name, dtype in source.operators() if name == "FULLY_CONNECTED"][-1]
    assert last_layer == (np.int8 if flags == INT8 else np.float32)


def test_volumes_get_integer_convolutions(sources):
    def model(x):
        hidden = tf.nn.relu(tf.nn.conv3d(x, weights(3, 3, 2, 2, 4), [1, 2, 1, 2, 1], "SAME") + uniform(4))
        return [hidden, tf.nn.conv3d_transpose(hidden, weights(3, 2, 2, 3, 4), [tf.shape(x)[0], 6, 8, 4, 3], 2)]

    source = sources.frozen(model, open_batch=True, x=uniform(16, 2, 6, 4, 4, 2))
    assert source.sqnr(*INT8, "--strict") > 30
    assert {("CONV_2D", np.int8), ("TRANSPOSE_CONV", np.int8)} <= set(source.operators())


def table(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


IDS = np.array([[-(2**63), -1, 0, 3, 4, 12, 13, 2**50, 2**63 - 1]])


def test_the_tables_of_a_saved_model(sources):
    dense = table(np.array([12, 3, 0]), np.array([5, 6, 7]), -1)
    sparse = table(np.array([4, 2**50, -(2**63), 13, 99]), np.arange(5, dtype="float32"), -2.0)
    mutable = tf.lookup.experimental.MutableHashTable("int64", "int64", 9)
    mutable.insert(np.array([3, 4]), np.array([1, 2]))
    tables = [dense, sparse, mutable]
    sources.saved(lambda ids: [own.lookup(ids) for own in tables], tables, ids=IDS).assert_agrees()


def test_the_table_of_a_frozen_graph(sources):
    def model(ids):
        return [table(tf.range(3, 13, 3, "int64"), np.array([5, 6, 7, 8]), 0).lookup(ids)]

    sources.frozen(model, ids=IDS).assert_agrees()


def test_greedy_decoding(sources):
    def decoded(scores, lengths, *settings):
        (labels,), cost = tf.nn.ctc_greedy_decoder(scores, lengths, *settings)
        return [
            tf.sparse.to_dense(tf.SparseTensor(labels.indices, labels.values, [2, 9]), -1),
            labels.dense_shape,
            cost,
        ]

    def model(scores, lengths):
        return decoded(scores, lengths) + decoded(scores, lengths, False, 0)

    lengths = np.array([[9, 4], [0, 7], [0, 0]], "int32")
    sources.frozen(model, scores=uniform(3, 9, 2, 4), lengths=lengths).assert_agrees()


def test_padded_suppression_is_one_operator(sources):
    def model(corners, scores):
        # Boxes of zeros are padding, whatever their scores.
        boxes = tf.concat([corners, corners + 1.1], -1) * (np.arange(20)[:, None] % 3 > 0)
        return tf.image.non_max_suppression_padded(boxes, scores, 12, 0.3, -0.5, pad_to_max_output_size=True)

    source = sources.frozen(model, corners=uniform(3, 20, 2), scores=uniform(3, 20))
    source.assert_agrees()
    assert len(source.operators()) < 8


def test_combined_suppression_with_an_open_batch(sources):
    def model(corners, scores):
        return tf.image.combined_non_max_suppression(tf.concat([corners, corners + 0.7], -1), scores, 4, 9, 0.2, 0.1)

    sources.frozen(model, open_batch=True, corners=uniform(2, 3, 8, 1, 2), scores=uniform(2, 3, 8, 2)).assert_agrees()


def test_axes_that_a_run_supplies(sources):
    def model(x, axis):
        return [
            *(tf.reduce_mean(x, [axis, (axis + 1) % 3]), tf.argmin(x, axis), tf.cumsum(x, axis, True, True)),
            *(tf.transpose(x, (axis + [0, 1, 2]) % 3), tf.reverse(x, [axis - 3]), tf.math.cumprod(x, axis)),
            *(tf.reshape(own, [-1]) for own in (tf.split(x, 2, axis)[1], tf.concat([x, -x], axis))),
            tf.shape(tf.expand_dims(x, axis)),
            tf.reduce_sum(tf.eye(axis + 1, 2) * [1, 10]),
        ]

    sources.frozen(model, x=uniform(3, 4, 4, 4), axis=np.arange(3, dtype="int32")).assert_agrees()


def test_an_empty_result(sources):
    sources.frozen(lambda x: [tf.reshape(x, [2, 0, -1])], x=np.zeros([2, 1, 4, 0], "float32")).assert_agrees()


@pytest.mark.parametrize("shape, flags", [(None, []), ([1, None], ["--target", "micro"])])
def test_a_missing_shape_hides_no_other_obstacle(attempt, tmp_path, shape, flags):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", shape, "x")
        tf.identity(tf.strings.length(tf.strings.as_string(tf.transpose(x))), "y")
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    status, messages = attempt("convert", "model.pb", "-o", "model.tflite", *flags)
    assert status == 1 and 0 <= messages.find("AsString: it works on strings") < messages.find("--input-shape")
