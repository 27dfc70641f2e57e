"""NumPy arrays as the native module takes and gives them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Packed = tuple[str, str, list[int], bytes]


def pack(name: str, value: ArrayLike) -> Packed:
    array = np.asarray(value)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return name, array.dtype.name, list(array.shape), array.tobytes()


def unpack(packed: Packed) -> NDArray[Any]:
    _, dtype, shape, elements = packed
    return np.frombuffer(elements, dtype).reshape(shape).copy()
