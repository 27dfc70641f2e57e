"""`convert`, whose keywords are the flags of `xconv convert`."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from xconv import _native
from xconv._arrays import Packed, pack
from xconv._flags import flags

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

    def to_c_header(self, name: str) -> str:
        """The header that declares that array, and the size of TFLite Micro's arena."""
        return self._native.to_c_header(name)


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
    quantize: Literal["int8", "int16x8", "dynamic", "float16", "int4"] | None = None,
    calibration: Path | Iterable[Any] | None = None,
    to: Literal["tflite", "saved-model", "mlir"] | None = None,
    opset: Literal["tf", "uniform"] | None = None,
    target: str | None = None,
    signatures: Sequence[str] = (),
    tags: Sequence[str] = (),
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    channels_last: Sequence[str] = (),
    io_type: IoType | None = None,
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
    layer_modes: Mapping[str, str] | None = None,
    input_mean: float | Sequence[float] | None = None,
    input_std: float | Sequence[float] | None = None,
    data_keys: Mapping[str, str] | None = None,
    labels: Path | None = None,
    recipe: Path | None = None,
    deny_warnings: bool = False,
    _unless_trained: bool = False,
) -> Converted:
    """Converts a SavedModel, a GraphDef, StableHLO, ONNX or a float `.tflite` file, or raises `xconv.Error`.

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
    options = {
        "quantize": quantize,
        "calibration": path,
        "to": to,
        "opset": opset,
        "target": target,
        "signatures": signatures,
        "tags": tags,
        "inputs": inputs,
        "outputs": outputs,
        "input_shapes": input_shapes,
        "channels_last": channels_last,
        "io_type": io_type,
        "input_type": input_type,
        "output_type": output_type,
        "input_ranges": input_ranges,
        "default_range": default_range,
        "strict": bool(strict),
        "min_sqnr": min_sqnr,
        "keep_float": keep_float,
        "layer_modes": layer_modes,
        "per_tensor": bool(per_tensor),
        "min_max": bool(min_max),
        "templates": templates,
        "input_mean": input_mean,
        "input_std": input_std,
        "data_keys": data_keys,
        "labels": labels,
        "recipe": recipe,
        "deny_warnings": bool(deny_warnings),
        "unless_trained": _unless_trained,
    }
    packed = None if samples is None else map(_pack_sample, samples)
    converted = Converted(_native.convert(model, flags(options), packed))
    for warning in converted.report["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return converted
