"""Runs a sweep's files on LiteRT's GPU accelerator, in TFLite Micro, or through Vela."""

import functools
import importlib
import math
import os
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Case = dict[str, Any]

# A second allocation takes a process of its own, so only one in so many of the larger models gets one.
LEAST_ARENA_TO_SHRINK = 8192
SHRUNK_ONE_IN = 1 if "XCONV_WHOLE" in os.environ else 8


@functools.cache
def gpu_environment() -> Any:
    return importlib.import_module("ai_edge_litert.environment").Environment.create()


def on_gpu(case: Case, inputs: list[Array]) -> list[Array]:
    compiled, gpu, units, options = (
        importlib.import_module(f"ai_edge_litert.{name}")
        for name in ("compiled_model", "gpu_options", "hardware_accelerator", "options")
    )
    settings = options.Options(
        hardware_accelerators=units.HardwareAccelerator.GPU | units.HardwareAccelerator.CPU,
        gpu_options=gpu.GpuOptions(enforce_f32=True),
    )
    file, key = bytes.fromhex(case["file"]), "serving_default"
    model = compiled.CompiledModel.from_buffer(file, options=settings, environment=gpu_environment())
    if not model.is_fully_accelerated():
        raise RuntimeError("some operators fall back to the CPU")
    fed = {f"x{index}": model.create_input_buffer_by_name(key, f"x{index}") for index in range(len(inputs))}
    names = [f"y{index}" for index in range(len(case["outputs"]))]
    results = {name: model.create_output_buffer_by_name(key, name) for name in names}
    for buffer, value in zip(fed.values(), inputs, strict=True):
        buffer.write(value.reshape(-1))
    model.run_by_name(key, fed, results)
    return [
        results[name].read(math.prod(shape), np.dtype(dtype).type).reshape(shape)
        for name, (dtype, shape, _) in zip(names, case["outputs"], strict=True)
    ]


def in_micro(case: Case, inputs: list[Array]) -> list[Array]:
    """Runs in the arena that xconv states, and holds that a quarter and 1 KiB less is too little."""
    runtime = importlib.import_module("tflite_micro.python.tflite_micro.runtime")
    file, arena = bytes.fromhex(case["file"]), case["arena"]
    interpreter = runtime.Interpreter.from_bytes(file, arena_size=arena)
    for index, value in enumerate(inputs):
        interpreter.set_input(value, index)
    interpreter.invoke()
    is_shrunk = arena > LEAST_ARENA_TO_SHRINK and zlib.crc32(file) % SHRUNK_ONE_IN == 0
    if is_shrunk and allocates(runtime, file, int((arena - 1024) / 1.25)):
        raise RuntimeError(f"an arena of {arena} bytes is far more than it needs")
    return [interpreter.get_output(index) for index in range(len(case["outputs"]))]


def allocates(runtime: Any, file: bytes, arena: int) -> bool:
    """In a process of its own, since some kernels crash when memory runs out."""
    child = os.fork()
    if child == 0:
        try:
            runtime.Interpreter.from_bytes(file, arena_size=arena)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def through_vela(case: Case, inputs: list[Array]) -> list[Array]:
    """Holds that Vela leaves operators to the CPU just where xconv warns of it. TFLite Micro gives the answers."""
    vela = importlib.import_module("ethosu.vela.vela")
    schema = importlib.import_module("ethosu.vela.tflite.Model")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.tflite").write_bytes(bytes.fromhex(case["file"]))
        vela.main([f"{folder}/model.tflite", "--accelerator-config=ethos-u55-128", f"--output-dir={folder}"])
        model = schema.Model.GetRootAsModel(Path(folder, "model_vela.tflite").read_bytes(), 0)
    codes = importlib.import_module("ethosu.vela.tflite.BuiltinOperator").BuiltinOperator
    left = {model.OperatorCodes(index).BuiltinCode() for index in range(model.OperatorCodesLength())}
    left -= {codes.CUSTOM, codes.QUANTIZE, codes.DEQUANTIZE}
    if bool(left) != case["falls_back"]:
        raise RuntimeError(f"Vela leaves the builtins {sorted(left)} to the CPU, which xconv did not foresee")
    return in_micro(case, inputs)
