"""`convert`, whose keywords are the flags of `xconv convert`."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from xconv import _native
from xconv._arrays import Packed, pack

Path = str | os.PathLike[str]
IoType = Literal["float32", "int8", "uint8", "int16"]


class Converted:
    """A converted model. `bytes(converted)` is the file."""

    def __init__(self, native: _native.Converted) -> None:
        self._native = native
        self.report: dict[str, Any] = json.loads(native.report())
        """What `xconv convert --json` prints."""

    def __bytes__(self) -> bytes:
        return self._native.to_bytes()

    def save(self, path: Path) -> None:
        """Writes the file or folder whole, or leaves `path` as it was."""
        self._native.save(path)

    def to_c_source(self, name: str) -> str:
        """The file as an aligned C array called `name`."""
        return self._native.to_c_source(name)


def split_key(sample: Any) -> tuple[str | None, Any]:
    """A sample may come as a pair of its signature's key and its inputs."""
    is_keyed = isinstance(sample, tuple) and len(sample) == 2 and isinstance(sample[0], str)
    return sample if is_keyed else (None, sample)


def _pack_sample(sample: Any) -> tuple[str | None, list[Packed]]:
    key, inputs = split_key(sample)
    if isinstance(inputs, Mapping):
        return key, [pack(name, value) for name, value in inputs.items()]
    return key, [pack("", value) for value in (inputs if isinstance(inputs, list | tuple) else [inputs])]


def convert(
    model: Path,
    *,
    quantize: Literal["int8", "int16x8", "dynamic", "float16"] | None = None,
    calibration: Path | Iterable[Any] | None = None,
    to: Literal["tflite", "saved-model", "mlir"] = "tflite",
    opset: Literal["tf", "uniform"] = "tf",
    target: str | None = None,
    signatures: Sequence[str] = (),
    tags: Sequence[str] = (),
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    io_type: IoType = "float32",
    input_type: IoType | None = None,
    output_type: IoType | None = None,
    input_ranges: Mapping[str, tuple[float, float]] | None = None,
    default_range: tuple[float, float] | None = None,
    strict: bool = False,
    min_sqnr: float | None = None,
    keep_float: Sequence[str] = (),
    per_tensor: bool = False,
    min_max: bool = False,
    templates: Path | None = None,
    _unless_trained: bool = False,
) -> Converted:
    """Converts a SavedModel, a GraphDef, StableHLO or a float `.tflite` file, or raises `xconv.Error`.

    `calibration` is a path, or gives one sample after another: an array, a list of them in the signature's order, a
    dictionary of them by name, or a pair of a signature's key and one of those.
    """
    if isinstance(calibration, Mapping):
        raise TypeError("calibration takes a path or samples, one after another, not a mapping")
    if not isinstance(target, str | None):
        raise TypeError('target takes a string, such as "2.10"')
    if str(to) == "c":
        raise _native.Error("call to_c_source() on the converted .tflite model")
    path, samples = (calibration, None) if isinstance(calibration, str | os.PathLike) else (None, calibration)
    single = {
        "quantize": quantize,
        "calibration": path and os.fspath(path),
        "to": to,
        "opset": opset,
        "target": target,
        "io-type": io_type,
        "input-type": input_type,
        "output-type": output_type,
        "default-range": None if default_range is None else _listed(default_range),
        "min-sqnr": min_sqnr,
        "templates": templates and os.fspath(templates),
    }
    repeated = {
        "signature": signatures,
        "tags": tags,
        "inputs": inputs,
        "outputs": outputs,
        "keep-float": keep_float,
        "input-shape": [f"{name}={_listed(shape)}" for name, shape in (input_shapes or {}).items()],
        "input-range": [f"{name}={_listed(ends)}" for name, ends in (input_ranges or {}).items()],
    }
    flags = [f"--{flag}={value}" for flag, value in single.items() if value is not None]
    for flag, values in repeated.items():
        flags += [f"--{flag}={value}" for value in ([values] if isinstance(values, str) else values)]
    switches = {"strict": strict, "per-tensor": per_tensor, "min-max": min_max, "unless-trained": _unless_trained}
    flags += [f"--{flag}" for flag, on in switches.items() if on]
    converted = Converted(_native.convert(model, flags, None if samples is None else map(_pack_sample, samples)))
    for warning in converted.report["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return converted


def _listed(values: Iterable[object]) -> str:
    return ",".join(map(str, values))
