import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xconv

TESTDATA = Path(__file__).parents[2] / "testdata"
MODEL, CALIBRATION = TESTDATA / "digits/saved_model", TESTDATA / "digits/calibration.npz"
TEST = np.load(TESTDATA / "digits/test.npz")


def images():
    for image in np.load(CALIBRATION)["image"]:
        yield [image[None]]


def test_float_model_gives_tensorflows_answers():
    outputs = xconv.Interpreter(xconv.convert(MODEL)).run({"image": np.asfortranarray(TEST["image"], ">f8")})
    np.testing.assert_allclose(outputs["digit"], TEST["digit"], atol=1e-5)


def test_samples_calibrate_as_a_file_does():
    from_file = xconv.convert(MODEL, quantize="int8", calibration=CALIBRATION)
    assert from_file.report["quantization"]["calibration_samples"] == 100
    for shaped in (
        lambda x: x,
        lambda x: x[0],
        lambda x: x[0][0],
        lambda x: {"image": x[0]},
        lambda x: ("serving_default", x),
    ):
        assert bytes(xconv.convert(MODEL, quantize="int8", calibration=map(shaped, images()))) == bytes(from_file)


def test_a_generators_exception_reaches_the_caller():
    def failing():
        yield next(images())
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        xconv.convert(MODEL, quantize="int8", calibration=failing())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quantize": "int8", "calibration": []}, "empty"),
        ({"quantize": "int8", "calibration": [{"picture": np.zeros((1, 20, 20, 1))}]}, "`image`"),
        ({"quantize": "int8", "calibration": [np.full((1, 20, 20, 1), np.nan)]}, "NaN"),
        ({"quantize": "int3"}, "int3"),
        ({"signatures": "nothing"}, "serving_default"),
    ],
)
def test_refusals_name_their_cause(options, cause):
    with pytest.raises(xconv.Error, match=cause):
        xconv.convert(MODEL, **options)


def test_a_tensorflow_script_makes_an_integer_model():
    converter = xconv.TFLiteConverter.from_saved_model(MODEL)
    converter.optimizations = [SimpleNamespace(name="DEFAULT")]
    converter.representative_dataset = images
    converter.target_spec.supported_ops = [xconv.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = SimpleNamespace(as_numpy_dtype=np.uint8)
    converter.inference_output_type = np.int8
    interpreter = xconv.Interpreter(converter.convert(), rounding="fast", threads=2)
    assert interpreter.signatures["serving_default"].inputs[0].quantization == (1.0, 0)
    digits = interpreter.run({"image": TEST["image"].astype("uint8")})["digit"]
    assert digits.dtype == np.int8
    assert np.mean(digits.argmax(1) == TEST["digit"].argmax(1)) > 0.98
    with pytest.raises(xconv.Error, match="uint8"):
        interpreter.run({"image": TEST["image"]})


def test_optimizations_shrink_a_keras_model():
    model = SimpleNamespace(export=lambda folder: shutil.copytree(MODEL, folder, dirs_exist_ok=True))
    converter = xconv.TFLiteConverter.from_keras_model(model)
    whole = len(converter.convert())
    converter.optimizations = [xconv.Optimize.DEFAULT]
    dynamic = len(converter.convert())
    converter.target_spec.supported_types = [np.float16]
    assert dynamic < len(converter.convert()) < 0.6 * whole


def test_a_frozen_graph_keeps_its_names():
    graph = TESTDATA / "trained_ranges/quantize_and_dequantize.pb"
    content = xconv.TFLiteConverter.from_frozen_graph(graph, ["x"], ["y"], {"x": [3, 8]}).convert()
    assert xconv.Interpreter(content).signatures["serving_default"].outputs[0].shape == [3, 6]


def test_trained_ranges_come_before_optimizations():
    graph = TESTDATA / "trained_ranges/fake_quant.pb"
    converter = xconv.TFLiteConverter(graph)
    converter.optimizations = [xconv.Optimize.DEFAULT]
    assert converter.convert() == bytes(xconv.convert(graph))


def test_int8_as_the_only_type_is_strict():
    converter = xconv.TFLiteConverter.from_saved_model(MODEL)
    converter.optimizations = [xconv.Optimize.DEFAULT]
    converter.target_spec.supported_types = [np.int8]
    with pytest.raises(xconv.Error, match="needs samples"):
        converter.convert()
    converter = xconv.TFLiteConverter(TESTDATA / "trained_ranges/left_in_float.pb")
    converter.optimizations = [xconv.Optimize.DEFAULT]
    converter.convert()
    converter.target_spec.supported_types = [np.int8]
    with pytest.raises(xconv.Error, match="float"):
        converter.convert()


def test_a_misspelt_attribute_raises():
    converter = xconv.TFLiteConverter.from_saved_model(MODEL)
    with pytest.raises(AttributeError):
        converter.optimisations = []
    with pytest.raises(AttributeError):
        converter.target_spec.supported_op = []


def test_the_command_is_included(tmp_path):
    command = [Path(sys.executable).parent / "xconv", "convert", MODEL, "-o", tmp_path / "model.tflite"]
    subprocess.run(command, check=True)
    assert (tmp_path / "model.tflite").read_bytes() == bytes(xconv.convert(MODEL))


def test_a_saved_model_keeps_every_signature():
    content = xconv.TFLiteConverter.from_saved_model(MODEL, tags="serve").convert()
    assert list(xconv.Interpreter(content).signatures) == ["serving_default", "serve"]
