"""Runs the models of the legalizer's sweep in a real TFLite runtime, and compares them with xconv's answers.

    python .ci/kernels.py litert|2.14|micro|gpu|ethos-u SWEEP.jsonl

The runtime is ai-edge-litert, tflite-runtime 2.14, tflite-micro, LiteRT's GPU accelerator, or Vela and tflite-micro.
docs/testing.md says how to write the sweep.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection
from typing import Any

import devices
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Runner = Callable[[dict[str, Any], list[Array]], list[Array]]
Agrees = Callable[[Array, Array, dict[str, Any], int], bool]
MODULES = {
    "litert": "ai_edge_litert.interpreter",
    "2.14": "tflite_runtime.interpreter",
}
DEVICES = {"gpu": devices.on_gpu, "micro": devices.in_micro, "ethos-u": devices.through_vela}
SECONDS_FOR_ONE = 20


def runner(runtime: str, kernels: str = "AUTO") -> Runner:
    if runtime in DEVICES:
        return DEVICES[runtime]
    module = importlib.import_module(MODULES[runtime])

    def by_signature(case: dict[str, Any], inputs: list[Array]) -> list[Array]:
        resolver = module.OpResolverType[kernels]
        signature = module.Interpreter(
            model_content=bytes.fromhex(case["file"]), experimental_op_resolver_type=resolver
        ).get_signature_runner()
        # The second call meets whatever the first one left behind.
        for _ in range(2):
            outputs = signature(**{f"x{index}": value for index, value in enumerate(inputs)})
        return [outputs[f"y{index}"] for index in range(len(outputs))]

    return by_signature


def arrays(listed: list[tuple[str, list[int], str]]) -> list[Array]:
    return [np.frombuffer(bytes.fromhex(data), dtype).reshape(shape) for dtype, shape, data in listed]


def is_near(got: Array, ours: Array, case: dict[str, Any], position: int) -> bool:
    """Optimized kernels round in their own ways, but no further from our result than that is from the float model's."""
    if ours.dtype.kind not in "fc":
        return np.array_equal(got, ours)
    tolerance = 1e-2 if ours.dtype == np.float16 else 1e-4
    if np.allclose(got, ours, rtol=tolerance, atol=tolerance, equal_nan=True):
        return True
    if case["mode"] is None:
        return False
    noise = np.linalg.norm(ours - arrays(case["in_float"])[position])
    one_level = case["steps"][position] * np.sqrt(ours.size)
    return bool(np.linalg.norm(got - ours) <= 2 * noise + 1.01 * one_level)


def is_identical(got: Array, ours: Array, case: dict[str, Any], position: int) -> bool:
    """The same levels. Only the last bit of their real values may differ."""
    return np.allclose(got, ours, rtol=1e-6, atol=0, equal_nan=True)


def fault(run: Runner, agrees: Agrees, case: dict[str, Any]) -> str:
    try:
        outputs = run(case, arrays(case["inputs"]))
    except (RuntimeError, ValueError) as error:
        # The Python binding cannot hand out a tensor without elements, though the model has run.
        if "Invalid tensor size" in str(error) and any(0 in shape for _, shape, _ in case["outputs"]):
            return ""
        return "refused: " + " ".join(str(error).split())[:200]
    for position, (got, expected) in enumerate(zip(outputs, arrays(case["outputs"]), strict=True)):
        if (got.dtype, got.shape) != (expected.dtype, expected.shape) or not agrees(got, expected, case, position):
            shown = [array.ravel()[:4].tolist() for array in (got, expected)]
            return f"wrong: {got.dtype}{got.shape} {shown[0]}, not {expected.shape} {shown[1]}"
    return ""


def work(run: Runner, agrees: Agrees, cases: list[dict[str, Any]], results: Connection) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    for case in cases:
        results.send(fault(run, agrees, case))


def faults(run: Runner, agrees: Agrees, cases: list[dict[str, Any]]) -> list[str]:
    """Kernels abort on some models, so a child process runs them, and another takes over where it died."""
    found: list[str] = []
    while len(found) < len(cases):
        receiver, sender = Pipe(duplex=False)
        child = get_context("fork").Process(target=work, args=(run, agrees, cases[len(found) :], sender))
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


def all_agree(title: str, run: Runner, agrees: Agrees, cases: list[dict[str, Any]]) -> bool:
    failures = [(case, text) for case, text in zip(cases, faults(run, agrees, cases), strict=True) if text]
    for case, text in failures:
        print(f"{case['name']} {case['mode'] or ''}: {text}")
    print(f"{title}: {len(cases) - len(failures)} of {len(cases)} models agree")
    return bool(cases) and not failures


def main(runtime: str, sweep: str) -> int:
    with open(sweep) as lines:
        cases = [json.loads(line) for line in lines]
    if runtime != "litert":
        # Their Python bindings cannot pass uint16 in or out.
        cases = [case for case in cases if all(dtype != "uint16" for dtype, _, _ in case["inputs"] + case["outputs"])]
    passed = all_agree(runtime, runner(runtime), is_near, cases)
    if runtime == "litert":
        integer = [case for case in cases if case["is_all_integer"]]
        passed &= all_agree("its reference kernels, bit for bit", runner(runtime, "BUILTIN_REF"), is_identical, integer)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
