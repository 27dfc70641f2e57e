"""Runs `.tflite` models on xconv's kernels."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xconv import _native
from xconv._arrays import pack, unpack
from xconv._details import details, zeros
from xconv._model import Content, Model, Rounding, Signature


class Interpreter:
    """Runs one inference at a time. The model's variables keep their values from one run to the next.

    It also has the arguments and methods of `tf.lite.Interpreter`. Their tensors are the first signature's inputs and
    outputs, numbered in that order.
    """

    def __init__(
        self,
        model: Content | Model | None = None,
        *,
        rounding: Rounding | None = None,
        threads: int | None = None,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        num_threads: int | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        experimental_op_resolver_type: Any = None,
    ) -> None:
        sources = [source for source in (model, model_path, model_content) if source is not None]
        if len(sources) != 1:
            raise ValueError("give one of model, model_path and model_content")
        if experimental_delegates:
            raise _native.Error("xconv runs on its own CPU kernels, and takes no delegates")
        if threads is None and num_threads is not None:
            threads = max(num_threads, 1)
        if not isinstance(sources[0], Model):
            self._model = Model(sources[0], rounding=rounding or "reference", threads=1 if threads is None else threads)
        elif rounding is None and threads is None:
            self._model = sources[0]
        else:
            raise ValueError("a shared Model has its own rounding and threads")
        self._session = self._model._native.session()
        self.signatures: dict[str, Signature] = self._model.signatures
        self._key, self._first = next(iter(self.signatures.items()))
        self._ports = self._first.inputs + self._first.outputs
        self._tensors: dict[int, NDArray[Any]] = {}

    def run(self, inputs: Mapping[str, ArrayLike], signature: str | None = None) -> dict[str, NDArray[Any]]:
        """Runs `signature`, or else `serving_default` or the only one. Floats may be of any width."""
        key = signature or (next(iter(self.signatures)) if len(self.signatures) == 1 else "serving_default")
        types = {port.name: port.dtype for port in self.signatures[key].inputs} if key in self.signatures else {}
        arrays = [pack(name, _as_type(np.asarray(value), types.get(name))) for name, value in inputs.items()]
        return {packed[0]: unpack(packed) for packed in self._session.run(key, arrays)}

    def reset_variables(self) -> None:
        self._session.reset_variables()

    reset_all_variables = reset_variables

    def allocate_tensors(self) -> None:
        """Finds the sizes that the outputs have for the inputs' own. `invoke` does not need it."""
        if any(None in port.shape for port in self._first.outputs):
            # A trial of its own leaves the variables alone. It may fail on zeros, and then only a run can tell.
            with contextlib.suppress(_native.Error):
                self._keep(Interpreter(self._model).run(self._inputs(), self._key))

    def get_input_details(self) -> list[dict[str, Any]]:
        return self.get_tensor_details()[: len(self._first.inputs)]

    def get_output_details(self) -> list[dict[str, Any]]:
        return self.get_tensor_details()[len(self._first.inputs) :]

    def get_tensor_details(self) -> list[dict[str, Any]]:
        return [details(port, index, self._tensor(index).shape) for index, port in enumerate(self._ports)]

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        """Only open sizes can change, as if `strict` were always true."""
        self._require_input(input_index)
        port = self._ports[input_index]
        sizes = [int(size) for size in tensor_size]
        is_kept = (own in (None, size) for own, size in zip(port.shape, sizes, strict=True))
        if len(sizes) != len(port.shape) or not all(is_kept):
            raise ValueError(
                f"input `{port.name}` is {port.shape}, and only its open sizes can become those of {sizes}"
            )
        self._tensors[input_index] = np.zeros(sizes, port.dtype)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._require_input(tensor_index)
        own = self._tensor(tensor_index)
        array = np.asarray(value)
        if (array.dtype, array.shape) != (own.dtype, own.shape):
            name = self._ports[tensor_index].name
            raise ValueError(f"input `{name}` is {own.dtype}{list(own.shape)}, not {array.dtype}{list(array.shape)}")
        own[...] = array

    def get_tensor(self, tensor_index: int) -> NDArray[Any]:
        return self._tensor(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives the tensor itself, to read or to write."""
        return lambda: self._tensor(tensor_index)

    def invoke(self) -> None:
        self._keep(self.run(self._inputs(), self._key))

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": [port.name for port in own.inputs], "outputs": [port.name for port in own.outputs]}
            for key, own in self.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        key = self._key if signature_key is None and len(self.signatures) == 1 else signature_key
        if key is None or key not in self.signatures:
            raise ValueError(f"choose a signature among {', '.join(self.signatures)}")
        return SignatureRunner(self, key)

    def _tensor(self, index: int) -> NDArray[Any]:
        if not 0 <= index < len(self._ports):
            raise ValueError(f"there is no tensor {index}: take an index from get_input_details or get_output_details")
        if index not in self._tensors:
            self._tensors[index] = zeros(self._ports[index])
        return self._tensors[index]

    def _require_input(self, index: int) -> None:
        if not 0 <= index < len(self._first.inputs):
            raise ValueError(f"tensor {index} is no input: take an index from get_input_details")

    def _inputs(self) -> dict[str, NDArray[Any]]:
        return {port.name: self._tensor(index) for index, port in enumerate(self._first.inputs)}

    def _keep(self, outputs: Mapping[str, NDArray[Any]]) -> None:
        for index, port in enumerate(self._first.outputs, len(self._first.inputs)):
            self._tensors[index] = outputs[port.name]


class SignatureRunner:
    """Runs one signature on keyword arguments."""

    def __init__(self, interpreter: Interpreter, key: str) -> None:
        self._interpreter = interpreter
        self._key = key
        self._signature = interpreter.signatures[key]

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        return self._interpreter.run(inputs, self._key)

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        ports = enumerate(self._signature.inputs)
        return {port.name: details(port, index, zeros(port).shape) for index, port in ports}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        ports = enumerate(self._signature.outputs, len(self._signature.inputs))
        return {port.name: details(port, index, zeros(port).shape) for index, port in ports}


def _as_type(array: NDArray[Any], dtype: str | None) -> NDArray[Any]:
    """Any change but rounding a float is left for the runtime to refuse."""
    if dtype is None or array.dtype == dtype or array.dtype.kind not in "fiu":
        return array
    if np.dtype(dtype).kind == "f":
        return array.astype(dtype)
    return array.astype(dtype) if array.dtype.kind != "f" and np.array_equal(array.astype(dtype), array) else array
