"""Scripts that were written for TensorFlow's converter and interpreter, with only their import changed."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import xconv as package
from ai_edge_litert.interpreter import Interpreter

X = np.random.default_rng(0).uniform(-1, 1, [5, 8]).astype("float32")
WEIGHTS = np.random.default_rng(1).normal(size=[8, 4]).astype("float32")


def answer(content):
    runner = package.Interpreter(model_content=content).get_signature_runner()
    [result] = runner(**dict.fromkeys(runner.get_input_details(), X)).values()
    return result


def test_the_interpreter_behaves_as_litert_does(root):
    def script(kind):
        interpreter = kind(model_path=str(root / "testdata/converted/convolutions.int8.tflite"), num_threads=1)
        interpreter.allocate_tensors()
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        for port in inputs:
            interpreter.set_tensor(port["index"], np.ones(port["shape"], port["dtype"]))
        interpreter.invoke()
        facts = [(own["dtype"], own["shape"].tolist(), own["quantization"], sorted(own)) for own in inputs + outputs]
        return facts, [interpreter.get_tensor(port["index"]) for port in outputs]

    (facts, results), (expected_facts, expected) = script(package.Interpreter), script(Interpreter)
    assert facts == expected_facts
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=0.05 * np.abs(wanted.astype(float)).max())


def test_concrete_functions_keep_their_variables_and_resize():
    weights = tf.Variable(WEIGHTS)
    function = tf.function(lambda x: x @ weights, autograph=False).get_concrete_function(tf.TensorSpec([None, 8]))
    interpreter = package.Interpreter(package.TFLiteConverter.from_concrete_functions([function]).convert())
    with pytest.raises(ValueError, match=r"float32\[1, 8\]"):
        interpreter.set_tensor(0, X)
    interpreter.resize_tensor_input(0, X.shape)
    interpreter.allocate_tensors()
    [output] = interpreter.get_output_details()
    assert output["shape"].tolist() == [5, 4]
    interpreter.tensor(0)()[:] = X
    interpreter.invoke()
    np.testing.assert_allclose(interpreter.get_tensor(output["index"]), X @ WEIGHTS, atol=1e-5)


def test_a_session_converts_with_input_statistics():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder("float32", [None, 8], "x")
        y = x @ tf.Variable(WEIGHTS)
        session.run(tf.compat.v1.global_variables_initializer())
        converter = package.TFLiteConverter.from_session(session, [x], [y])
    np.testing.assert_allclose(answer(converter.convert()), X @ WEIGHTS, atol=1e-5)
    converter.inference_type = tf.uint8
    converter.quantized_input_stats = {converter.get_input_arrays()[0]: (128, 64)}
    converter.default_ranges_stats = (-6, 6)
    with pytest.warns():
        content = converter.convert()
    assert package.Interpreter(content).get_input_details()[0]["quantization"] == (1 / 64, 128)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_keras_files_convert(name, xconv, attempt, tmp_path):
    model = keras.Sequential([keras.Input([8]), keras.layers.Dense(4, "tanh")])
    model.save(tmp_path / name)
    converter = package.TFLiteConverter.from_keras_model_file(tmp_path / name)
    converter.exclude_conversion_metadata = True
    np.testing.assert_allclose(answer(converter.convert()), model(X), atol=1e-5)
    if name.endswith(".keras"):
        assert json.loads(xconv("convert", name, "-o", "model.tflite", "--json"))["operators"] == 2
        np.testing.assert_allclose(answer((tmp_path / "model.tflite").read_bytes()), model(X), atol=1e-5)
    assert "would replace" in attempt("convert", name, "-o", name)[1]


def test_dense_layers_alone_can_have_one_scale(root):
    converter = package.TFLiteConverter.from_saved_model(root / "testdata/digits/saved_model", ["serving_default"])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: np.load(root / "testdata/digits/calibration.npz")["image"]
    converter._experimental_disable_per_channel_quantization_for_dense_layers = True
    [graph] = package.inspect(converter.convert(), graph=True)["graphs"]

    def scales(operator):
        return {
            len(graph["values"][own["inputs"][1]]["scales"]) for own in graph["nodes"] if own["operator"] == operator
        }

    assert scales("FULLY_CONNECTED") == {1}
    assert scales("CONV_2D") == {16, 32}
