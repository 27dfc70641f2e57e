"""A stand-in for `tf.lite.TFLiteConverter`. TensorFlow's own enums and types work in its attributes too."""

import enum
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xconv._convert import Path, convert, split_key
from xconv._native import Error


class Optimize(enum.Enum):
    DEFAULT = "DEFAULT"
    OPTIMIZE_FOR_SIZE = "OPTIMIZE_FOR_SIZE"
    OPTIMIZE_FOR_LATENCY = "OPTIMIZE_FOR_LATENCY"


class OpsSet(enum.Enum):
    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = "ACTIVATIONS_INT16_WEIGHTS_INT8"
    SELECT_TF_OPS = "SELECT_TF_OPS"
    """Allowed, and never used: xconv writes no Flex operators."""


@dataclass(slots=True)
class RepresentativeDataset:
    input_gen: Callable[[], Iterable[Any]]


@dataclass(slots=True)
class TargetSpec:
    supported_ops: Iterable[Any] = field(default_factory=lambda: {OpsSet.TFLITE_BUILTINS})
    supported_types: Iterable[Any] = field(default_factory=set)


@dataclass(slots=True)
class TFLiteConverter:
    """Make one with a `from_*` method. Setting an attribute that it lacks raises `AttributeError`."""

    _source: Any
    _selection: dict[str, Any] = field(default_factory=dict)
    _is_keras: bool = False
    optimizations: Iterable[Any] = field(default_factory=set)
    representative_dataset: Any = None
    target_spec: TargetSpec = field(default_factory=TargetSpec)
    inference_input_type: Any = np.float32
    inference_output_type: Any = np.float32
    # These permit or choose what xconv has no use for.
    allow_custom_ops: bool = False
    experimental_new_converter: bool = True
    experimental_new_quantizer: bool = True
    experimental_enable_resource_variables: bool = True
    _experimental_lower_tensor_list_ops: bool = True
    _experimental_disable_per_channel: bool = False

    @classmethod
    def from_saved_model(
        cls, saved_model_dir: Path, signature_keys: Sequence[str] | None = None, tags: Iterable[str] | None = None
    ) -> "TFLiteConverter":
        names = [tags] if isinstance(tags, str) else sorted(tags or ())
        return cls(saved_model_dir, {"signatures": signature_keys or "*", "tags": names})

    @classmethod
    def from_keras_model(cls, model: Any) -> "TFLiteConverter":
        return cls(model, _is_keras=True)

    @classmethod
    def from_frozen_graph(
        cls,
        graph_def_file: Path,
        input_arrays: Sequence[str],
        output_arrays: Sequence[str],
        input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    ) -> "TFLiteConverter":
        return cls(graph_def_file, {"inputs": input_arrays, "outputs": output_arrays, "input_shapes": input_shapes})

    def convert(self) -> bytes:
        options = self._selection | self._quantization()
        if not self._is_keras:
            return bytes(convert(self._source, **options))
        with tempfile.TemporaryDirectory() as folder:
            self._source.export(folder)
            return bytes(convert(folder, **options))

    def _quantization(self) -> dict[str, Any]:
        optimizations = _members(Optimize, self.optimizations)
        operators = _members(OpsSet, self.target_spec.supported_ops)
        types = {_type_name(dtype) for dtype in self.target_spec.supported_types}
        if types == {"int8"}:
            operators = {OpsSet.TFLITE_BUILTINS_INT8}
        wants_int16 = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 in operators
        is_strict = not operators & {OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS} and bool(operators)
        options: dict[str, Any] = {
            "input_type": _type_name(self.inference_input_type),
            "output_type": _type_name(self.inference_output_type),
            "strict": is_strict,
            "per_tensor": self._experimental_disable_per_channel,
        }
        if unknown := types - {"float32", "float16", "int8"}:
            raise Error(f"target_spec.supported_types cannot hold {', '.join(sorted(unknown))}")
        if not optimizations and not is_strict:
            return options
        # Without samples, the ranges that a model was trained with come before every mode.
        if "float16" in types and "int8" not in types:
            return options | {"quantize": "float16", "_unless_trained": True}
        if self.representative_dataset is not None:
            return options | {"quantize": "int16x8" if wants_int16 else "int8", "calibration": self._samples()}
        if wants_int16:
            raise Error("int16 activations need a representative_dataset")
        needs_ranges = is_strict or {options["input_type"], options["output_type"]} != {"float32"}
        return options | {"quantize": "int8" if needs_ranges else "dynamic", "_unless_trained": True}

    def _samples(self) -> Iterator[Any]:
        # A Keras model's lists follow its own inputs, which the signature sorts by name.
        names = [tensor.name for tensor in getattr(self._source, "inputs", None) or ()] if self._is_keras else []
        for sample in getattr(self.representative_dataset, "input_gen", self.representative_dataset)():
            key, inputs = split_key(sample)
            if len(names) > 1 and isinstance(inputs, list | tuple):
                inputs = dict(zip(names, inputs, strict=True))
            yield inputs if key is None else (key, inputs)


def _members(kind: type[enum.Enum], values: Iterable[Any]) -> set[enum.Enum]:
    names = {getattr(value, "name", value) for value in values}
    if unknown := names - kind.__members__.keys():
        raise Error(f"xconv has no {kind.__name__}.{min(map(str, unknown))}")
    return {kind[name] for name in names}


def _type_name(dtype: Any) -> str:
    return np.dtype(getattr(dtype, "as_numpy_dtype", dtype)).name
