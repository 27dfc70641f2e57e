"""Runs the models of the legalizer's sweep in a real TFLite runtime, and compares them with xconv's answers.

    python .ci/kernels.py litert|2.14|micro SWEEP.jsonl

The runtime is ai-edge-litert, tflite-runtime 2.14 or tflite-micro. docs/testing.md says how to write the sweep.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Runner = Callable[[bytes, list[Array], int], list[Array]]
MODULES = {
    "litert": "ai_edge_litert.interpreter",
    "2.14": "tflite_runtime.interpreter",
    "micro": "tflite_micro.python.tflite_micro.runtime",
}
SECONDS_FOR_ONE = 20
QUANTIZED_NOISE = 0.1


def runner(runtime: str) -> Runner:
    module = importlib.import_module(MODULES[runtime])

    def by_signature(file: bytes, inputs: list[Array], _: int) -> list[Array]:
        signature = module.Interpreter(model_content=file).get_signature_runner()
        # The second call meets whatever the first one left behind.
        for _ in range(2):
            outputs = signature(**{f"x{index}": value for index, value in enumerate(inputs)})
        return [outputs[f"y{index}"] for index in range(len(outputs))]

    def by_position(file: bytes, inputs: list[Array], count: int) -> list[Array]:
        interpreter = module.Interpreter.from_bytes(file, arena_size=4 << 20)
        for index, value in enumerate(inputs):
            interpreter.set_input(value, index)
        interpreter.invoke()
        return [interpreter.get_output(index) for index in range(count)]

    return by_position if runtime == "micro" else by_signature


def arrays(listed: list[tuple[str, list[int], str]]) -> list[Array]:
    return [np.frombuffer(bytes.fromhex(data), dtype).reshape(shape) for dtype, shape, data in listed]


def agrees(got: Array, expected: Array, is_quantized: bool) -> bool:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    if is_quantized and expected.dtype.kind == "f" and np.isfinite(expected).all():
        # Optimized kernels round differently from the reference ones, by a level here and there.
        return bool(np.linalg.norm(got - expected) <= QUANTIZED_NOISE * np.linalg.norm(expected))
    if expected.dtype.kind not in "fc":
        return np.array_equal(got, expected)
    tolerance = 1e-2 if expected.dtype == np.float16 else 1e-4
    return np.allclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def fault(run: Runner, case: dict[str, Any]) -> str:
    try:
        outputs = run(bytes.fromhex(case["file"]), arrays(case["inputs"]), len(case["outputs"]))
    except (RuntimeError, ValueError) as error:
        # The Python binding cannot hand out a tensor without elements, though the model has run.
        if "Invalid tensor size" in str(error) and any(0 in shape for _, shape, _ in case["outputs"]):
            return ""
        return "refused: " + " ".join(str(error).split())[:200]
    for got, expected in zip(outputs, arrays(case["outputs"]), strict=True):
        if not agrees(got, expected, case["mode"] is not None):
            shown = [array.ravel()[:4].tolist() for array in (got, expected)]
            return f"wrong: {got.dtype}{got.shape} {shown[0]}, not {expected.shape} {shown[1]}"
    return ""


def work(run: Runner, cases: list[dict[str, Any]], results: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    for case in cases:
        results.send(fault(run, case))


def faults(run: Runner, cases: list[dict[str, Any]]) -> list[str]:
    """Kernels abort on some models, so a child process runs them, and another takes over where it died."""
    found: list[str] = []
    while len(found) < len(cases):
        receiver, sender = Pipe(duplex=False)
        child = get_context("fork").Process(target=work, args=(run, cases[len(found) :], sender))
        child.start()
        sender.close()
        try:
            while len(found) < len(cases) and receiver.poll(SECONDS_FOR_ONE):
                found.append(receiver.recv())
        except EOFError:
            pass
        child.kill()
        child.join()
        if len(found) < len(cases):
            found.append("crashed or hung")
    return found


def main(runtime: str, sweep: str) -> int:
    with open(sweep) as lines:
        cases = [json.loads(line) for line in lines]
    if runtime != "litert":
        # Their Python bindings cannot pass uint16 in or out.
        cases = [case for case in cases if all(dtype != "uint16" for dtype, _, _ in case["inputs"] + case["outputs"])]
    failures = [(case, text) for case, text in zip(cases, faults(runner(runtime), cases), strict=True) if text]
    for case, text in failures:
        print(f"{case['name']} {case['mode'] or ''}: {text}")
    print(f"{runtime}: {len(cases) - len(failures)} of {len(cases)} models agree")
    return 1 if failures or not cases else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
