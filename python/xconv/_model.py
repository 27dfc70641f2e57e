"""A `.tflite` model that interpreters share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from xconv import _native
from xconv._convert import Converted

Rounding = Literal["reference", "fast"]
Content = str | os.PathLike[str] | bytes | Converted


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


class Model:
    """Its interpreters, on any threads, share one copy of the weights. `threads` share each of their inferences."""

    def __init__(self, model: Content, *, rounding: Rounding = "reference", threads: int = 1) -> None:
        content = Path(model).read_bytes() if isinstance(model, str | os.PathLike) else bytes(model)
        self._native = _native.Model(content, rounding, threads)
        self.signatures: dict[str, Signature] = {
            key: Signature(inputs=[_info(*port) for port in inputs], outputs=[_info(*port) for port in outputs])
            for key, inputs, outputs in self._native.signatures()
        }


def _info(name: str, dtype: str, shape: list[int | None], quantization: tuple[float, int] | None) -> TensorInfo:
    return TensorInfo(name=name, dtype=dtype, shape=shape, quantization=quantization)
