"""Random graphs in every mode: TensorFlow says what is right, and the real LiteRT runs the files.

CI tries a few seeds. `pytest tests/test_random_graphs.py --seeds 0:3000` is the long mode.
"""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from random_graphs import evaluate, generate, is_close

# A figure over this says little: one level more or less in one element moves it by many decibels.
ENOUGH_SQNR = 35
SQNR_SLACK = 6


def run_here(file, samples, kernels):
    interpreter = Interpreter(str(file), experimental_op_resolver_type=OpResolverType[kernels])
    signature = interpreter.get_signature_runner()
    return [signature(**sample) for sample in samples]


def run_in_litert(file, samples, kernels):
    """In a child, since a kernel may abort."""
    with ProcessPoolExecutor(1, get_context("fork")) as child:
        return child.submit(run_here, file, samples, kernels).result()


def stacked(results, name):
    return np.stack([result[name] for result in results])


def sqnr(got, expected):
    return 10 * np.log10(
        (np.sum(np.float64(expected) ** 2) + 1e-30) / (np.sum((np.float64(got) - expected) ** 2) + 1e-50)
    )


@pytest.fixture
def graph(seed, tmp_path):
    graph = generate(seed)
    print(graph)
    (tmp_path / "model.pb").write_bytes(graph.frozen())
    np.savez(tmp_path / "data.npz", x=stacked(graph.samples, "x"))
    return graph


def test_a_random_graph(graph, xconv, tmp_path):
    file = tmp_path / "model.tflite"
    convert = ["convert", "model.pb", "-o", file, "--inputs", "x", "--outputs", ",".join(graph.outputs), "--json"]
    expected = [graph.answers(sample) for sample in graph.samples]
    xconv(*convert)
    for kernels in ("AUTO", "BUILTIN_REF"):
        for got, answers in zip(run_in_litert(file, graph.samples, kernels), expected, strict=True):
            assert all(is_close(got[name], answers[name]) for name in graph.outputs), kernels

    for mode in ("int8", "int16x8", "dynamic"):
        report = json.loads(xconv(*convert, "--quantize", mode, "--calibration", "data.npz"))["quantization"]
        assert_claims_hold(file, graph, expected, report)
        assert_quiet_inputs_run(file, graph, mode)
        if mode != "dynamic" and not report["operators"]["float"]:
            xconv("run", file, "--input", "data.npz", "-o", "ours.npz")
            reference = run_in_litert(file, graph.samples, "BUILTIN_REF")
            for name, ours in np.load(tmp_path / "ours.npz").items():
                np.testing.assert_allclose(ours, stacked(reference, name), rtol=1e-6, err_msg=f"{mode} {name}")


def assert_claims_hold(file, graph, expected, report):
    """Each output is about as good in LiteRT as the report says, or the report warns of it."""
    for kernels in ("AUTO", "BUILTIN_REF"):
        got = run_in_litert(file, graph.samples, kernels)
        for output in report["outputs"]:
            name = output["name"]
            is_warned_of = any(f"`{name}`" in warning for warning in report["warnings"])
            found = sqnr(stacked(got, name), stacked(expected, name))
            assert is_warned_of or found > min(output["sqnr_db"], ENOUGH_SQNR) - SQNR_SLACK, (
                report["mode"],
                kernels,
                name,
            )


def assert_quiet_inputs_run(file, graph, mode):
    """Calibration saw nothing like these, and they round to zero in most tensors."""
    for factor in (0, 1e-4):
        sample = {"x": graph.samples[0]["x"] * np.float32(factor)}
        if all(np.isfinite(value).all() for value in evaluate(graph.steps, sample).values()):
            [got] = run_in_litert(file, [sample], "AUTO")
            assert not any(np.isnan(value).any() for value in got.values()), (mode, factor)
