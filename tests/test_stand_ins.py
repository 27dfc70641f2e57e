"""Functions that carry `_implements`, and above all the last step of an SSD detector."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from google.protobuf import text_format

POSTPROCESS = "TFLite_Detection_PostProcess"
RESULTS = ("boxes", "classes", "scores", "count")
OPTIONS = {
    "max_detections": 6,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.6,
    "nms_iou_threshold": 0.3,
    "num_classes": 3,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}
VARIANTS = {
    "fast": {},
    "fast_with_two_classes": {"max_classes_per_detection": 2},
    "fast_with_few_found": {"nms_score_threshold": 0.97, "max_detections": 20},
    "regular": {"use_regular_nms": True},
    "regular_without_background": {"use_regular_nms": True, "num_classes": 4, "max_detections": 30},
}

random = np.random.default_rng(0)
WEIGHTS = random.normal(0, 0.6, [8, 10]).astype("float32")
ANCHORS = np.concatenate([random.uniform(0, 1, [40, 2]), random.uniform(0.2, 0.5, [40, 2])], 1).astype("float32")
SAMPLES = random.normal(0, 1, [24, 1, 40, 8]).astype("float32")


def attributes(options):
    kinds = {bool: "b", int: "i", float: "f"}
    return {key: tf.compat.v1.AttrValue(**{kinds[type(value)]: value}) for key, value in options.items()}


def marked(function, name, options):
    stated = tf.compat.v1.NameAttrList(name=name, attr=attributes(options))
    return tf.function(function, experimental_implements=text_format.MessageToString(stated), autograph=False)


def head(x):
    """A key point follows each box's four offsets."""
    features = x @ WEIGHTS
    return features[..., :6], tf.sigmoid(features[..., 6:]), tf.constant(ANCHORS)


def save(folder, function):
    serve = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([1, 40, 8], name="x"))
    tf.saved_model.save(tf.Module(), str(folder / "model"), signatures=serve)
    np.savez(folder / "samples.npz", x=SAMPLES)


def save_detector(folder, options):
    stand_in = marked(lambda offsets, scores, anchors: tuple(tf.constant(0.0) for _ in RESULTS), POSTPROCESS, options)
    save(folder, lambda x: dict(zip(RESULTS, stand_in(*head(x)), strict=True)))


def in_litert(path, names=RESULTS):
    runner = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF).get_signature_runner()
    results = [runner(x=x) for x in SAMPLES]
    return {key: np.stack([result[name] for result in results]) for key, name in zip(RESULTS, names, strict=True)}


def assert_same_detections(got, expected, rows_for_each=1, atol=1e-5):
    """LiteRT leaves the rows past the count undefined."""
    np.testing.assert_array_equal(got["count"], expected["count"])
    assert expected["count"].max() > 1
    is_found = np.arange(expected["scores"].shape[-1]) < expected["count"][..., None] * rows_for_each
    for name in RESULTS[:3]:
        np.testing.assert_allclose(got[name][is_found], expected[name][is_found], atol=atol, err_msg=name)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_detector_finds_what_tensorflows_file_finds(xconv, tmp_path, variant):
    options = OPTIONS | {"use_regular_nms": False} | VARIANTS[variant]
    save_detector(tmp_path, options)
    (tmp_path / "theirs.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "model")).convert()
    )
    expected = in_litert(tmp_path / "theirs.tflite")
    xconv("convert", "model", "-o", "ours.tflite")
    xconv("convert", "theirs.tflite", "-o", "again.tflite")
    for name in ("ours.tflite", "again.tflite"):
        assert_same_detections(in_litert(tmp_path / name), expected, options["max_classes_per_detection"])
        xconv("run", name, "--input", "samples.npz", "-o", "out.npz")
        assert_same_detections(np.load(tmp_path / "out.npz"), expected, options["max_classes_per_detection"])


@pytest.mark.parametrize("flags", [["int8"], ["int8", "--strict"], ["int16x8"], ["dynamic"], ["float16"]], ids=str)
def test_a_detector_is_quantized_up_to_its_last_step(xconv, tmp_path, flags):
    save_detector(tmp_path, OPTIONS | {"use_regular_nms": True})
    xconv("convert", "model", "-o", "float.tflite")
    xconv("convert", "float.tflite", "-o", "small.tflite", "--calibration", "samples.npz", "--quantize", *flags)
    got = in_litert(tmp_path / "small.tflite")
    np.testing.assert_allclose(got["scores"][..., 0], in_litert(tmp_path / "float.tflite")["scores"][..., 0], atol=0.02)
    xconv("run", "small.tflite", "--input", "samples.npz", "-o", "out.npz")
    assert_same_detections(np.load(tmp_path / "out.npz"), got, atol=1e-3)


def test_the_limit_for_each_class_is_kept(xconv, tmp_path):
    """TensorFlow's own converter leaves this option out of a SavedModel's file."""
    save_detector(tmp_path, OPTIONS | {"use_regular_nms": True, "detections_per_class": 1})
    xconv("convert", "model", "-o", "model.tflite")
    got = in_litert(tmp_path / "model.tflite")
    assert got["count"].max() == OPTIONS["num_classes"]
    xconv("run", "model.tflite", "--input", "samples.npz", "-o", "out.npz")
    assert_same_detections(np.load(tmp_path / "out.npz"), got)


def test_a_frozen_detector_has_all_four_results(xconv, tmp_path):
    save_detector(tmp_path, OPTIONS)
    with tf.Graph().as_default() as graph:
        operands = [tensor.name for tensor in head(tf.compat.v1.placeholder("float32", [1, 40, 8], "x"))]
    frozen = graph.as_graph_def()
    frozen.node.add(name="found", op=POSTPROCESS, input=operands, attr=attributes(OPTIONS))
    (tmp_path / "frozen.pb").write_bytes(frozen.SerializeToString())
    xconv("convert", "--graph_def_file=frozen.pb", "--output_file=frozen.tflite", "--allow_custom_ops")
    xconv("convert", "model", "-o", "saved.tflite")
    got = in_litert(tmp_path / "frozen.tflite", ["found", "found:1", "found:2", "found:3"])
    assert_same_detections(got, in_litert(tmp_path / "saved.tflite"))


STAND_INS = {
    "constant": (lambda x: tf.constant(0.0), {}),
    "zeros": (lambda x: tf.zeros(tf.shape(x)), {}),
    "identity": (lambda x: x, {}),
    "fusable": (lambda x: x + 1, {"tfl_fusable_op": True}),
}


@pytest.mark.parametrize("kind", STAND_INS)
def test_another_stand_in_is_refused_by_name(attempt, tmp_path, kind):
    body, options = STAND_INS[kind]
    save(tmp_path, marked(body, "my_operator", options))
    status, messages = attempt("convert", "model", "-o", "model.tflite")
    assert status == 1 and "my_operator" in messages


@pytest.mark.parametrize(("name", "warns"), [("my_operator", True), ("embedding_lookup", False)])
def test_a_body_that_computes_is_converted(attempt, xconv, tmp_path, name, warns):
    body = tf.function(lambda x: tf.tanh(x), experimental_implements=name, autograph=False)
    save(tmp_path, lambda x: {"y": body(x)})
    status, messages = attempt("convert", "model", "-o", "model.tflite")
    assert (status, name in messages) == (0, warns)
    xconv("run", "model.tflite", "--input", "samples.npz", "-o", "out.npz")
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], np.tanh(SAMPLES), atol=1e-5)
