"""Tensors as `tf.lite.Interpreter` describes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xconv._model import TensorInfo


def zeros(port: TensorInfo) -> NDArray[Any]:
    """As in TensorFlow, an open size starts as 1."""
    return np.zeros([1 if size is None else size for size in port.shape], port.dtype)


def details(port: TensorInfo, index: int, shape: Sequence[int]) -> dict[str, Any]:
    scale, zero_point = port.quantization or (0.0, 0)
    return {
        "name": port.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array([-1 if size is None else size for size in port.shape], np.int32),
        "dtype": np.dtype(port.dtype).type,
        "quantization": (scale, zero_point),
        "quantization_parameters": {
            "scales": np.array([scale] if port.quantization else [], np.float32),
            "zero_points": np.array([zero_point] if port.quantization else [], np.int32),
            "quantized_dimension": 0,
        },
        "sparsity_parameters": {},
    }
