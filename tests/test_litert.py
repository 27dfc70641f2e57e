"""The real LiteRT runs the file of every golden model."""

from pathlib import Path

import numpy as np
import pytest
import tomllib
from ai_edge_litert.interpreter import Interpreter, OpResolverType

TESTDATA = Path(__file__).parent.parent / "testdata"
MODELS = [entry for entry in tomllib.loads((TESTDATA / "golden.toml").read_text())["model"] if "input" in entry]


def run_in_litert(path, data, resolver):
    signature = Interpreter(str(path), experimental_op_resolver_type=resolver).get_signature_runner()
    inputs = signature.get_input_details()
    if all(data[name].ndim == len(inputs[name]["shape"]) for name in inputs):
        return signature(**{name: data[name] for name in inputs})
    count = len(data[next(iter(inputs))])
    results = [signature(**{name: np.asarray(data[name][index]) for name in inputs}) for index in range(count)]
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


@pytest.fixture
def converted(xconv, tmp_path, entry):
    arguments = [TESTDATA / word if word.endswith(".npz") else word for word in entry.get("args", [])]
    xconv("convert", TESTDATA / entry["path"], "-o", "model.tflite", *arguments)
    return tmp_path / "model.tflite"


@pytest.mark.parametrize("entry", MODELS, ids=lambda entry: entry["name"])
def test_it_gives_the_sources_answers(converted, entry):
    data = np.load(TESTDATA / entry["input"])
    for name, got in run_in_litert(converted, data, OpResolverType.AUTO).items():
        expected = data[name]
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if "min_sqnr" in entry:
            assert np.linalg.norm(got - expected) <= np.linalg.norm(expected) * 10 ** (-(entry["min_sqnr"] - 1) / 20)
        elif expected.dtype.kind == "f":
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(got, expected, atol=1e-4 * largest, err_msg=name)
        else:
            np.testing.assert_array_equal(got, expected, err_msg=name)


@pytest.mark.parametrize("entry", [own for own in MODELS if "int8" in own["name"]], ids=lambda entry: entry["name"])
def test_its_reference_kernels_equal_ours(xconv, converted, tmp_path, entry):
    xconv("run", converted, "--input", TESTDATA / entry["input"], "-o", "ours.npz")
    ours = np.load(tmp_path / "ours.npz")
    for name, got in run_in_litert(converted, np.load(TESTDATA / entry["input"]), OpResolverType.BUILTIN_REF).items():
        np.testing.assert_allclose(ours[name], got, rtol=1e-6, err_msg=name)
