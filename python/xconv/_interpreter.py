"""Runs `.tflite` models on xconv's kernels."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xconv import _native
from xconv._arrays import pack, unpack
from xconv._convert import Converted


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    name: str
    dtype: str
    shape: list[int | None]
    """`None` is a size that each run may choose."""
    quantization: tuple[float, int] | None
    """The scale and the zero point: `real = scale * (stored - zero_point)`."""


@dataclass(frozen=True, kw_only=True)
class Signature:
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


class Interpreter:
    """Runs one inference at a time. The model's variables keep their values from one run to the next."""

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | Converted,
        *,
        rounding: Literal["reference", "fast"] = "reference",
        threads: int = 1,
    ) -> None:
        content = Path(model).read_bytes() if isinstance(model, str | os.PathLike) else bytes(model)
        self._session = _native.Session(content, rounding, threads)
        self.signatures: dict[str, Signature] = {
            key: Signature(inputs=[_info(*port) for port in inputs], outputs=[_info(*port) for port in outputs])
            for key, inputs, outputs in self._session.signatures()
        }

    def run(self, inputs: Mapping[str, ArrayLike], signature: str | None = None) -> dict[str, NDArray[Any]]:
        """Runs `signature`, or else `serving_default` or the only one. Floats may be of any width."""
        key = signature or (next(iter(self.signatures)) if len(self.signatures) == 1 else "serving_default")
        types = {port.name: port.dtype for port in self.signatures[key].inputs} if key in self.signatures else {}
        arrays = [pack(name, _as_type(np.asarray(value), types.get(name))) for name, value in inputs.items()]
        return {packed[0]: unpack(packed) for packed in self._session.run(key, arrays)}

    def reset_variables(self) -> None:
        self._session.reset_variables()


def _info(name: str, dtype: str, shape: list[int | None], quantization: tuple[float, int] | None) -> TensorInfo:
    return TensorInfo(name=name, dtype=dtype, shape=shape, quantization=quantization)


def _as_type(array: NDArray[Any], dtype: str | None) -> NDArray[Any]:
    """Any change but rounding a float is left for the runtime to refuse."""
    if dtype is None or array.dtype == dtype or array.dtype.kind not in "fiu":
        return array
    if np.dtype(dtype).kind == "f":
        return array.astype(dtype)
    return array.astype(dtype) if array.dtype.kind != "f" and np.array_equal(array.astype(dtype), array) else array
