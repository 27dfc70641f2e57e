"""A stand-in for `tf.lite.TFLiteConverter`. TensorFlow's own enums and types work in its attributes too."""

import enum
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xconv import _sources
from xconv._convert import Path, convert, split_key
from xconv._native import Error

_LAST_WITHOUT_DENSE_CHANNEL_SCALES = "2.13"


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
    # It permits what xconv never writes.
    experimental_select_user_tf_ops: Iterable[str] = ()


@dataclass(slots=True)
class TFLiteConverter:
    """Make one with a `from_*` method. Setting an attribute that it lacks raises `AttributeError`."""

    _source: Path | _sources.Exporter
    _selection: dict[str, Any] = field(default_factory=dict)
    _keras_inputs: Sequence[str] = ()
    optimizations: Iterable[Any] = field(default_factory=set)
    representative_dataset: Any = None
    target_spec: TargetSpec = field(default_factory=TargetSpec)
    inference_input_type: Any = None
    inference_output_type: Any = None
    inference_type: Any = np.float32
    quantized_input_stats: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For each input, the mean and the std in `real = (stored - mean) / std`."""
    default_ranges_stats: tuple[float, float] | None = None
    post_training_quantize: bool = False
    _experimental_disable_per_channel: bool = False
    _experimental_disable_per_channel_quantization_for_dense_layers: bool = False
    # These permit or choose what xconv has no use for.
    allow_custom_ops: bool = False
    experimental_new_converter: bool = True
    experimental_new_quantizer: bool = True
    experimental_enable_resource_variables: bool = True
    _experimental_lower_tensor_list_ops: bool = True
    _experimental_default_to_single_batch_in_tensor_list_ops: bool = False
    _experimental_allow_all_select_tf_ops: bool = False
    _experimental_disable_fuse_mul_and_fc: bool = False
    _experimental_enable_dynamic_update_slice: bool = False
    _experimental_use_buffer_offset: bool = False
    experimental_new_dynamic_range_quantizer: bool = True
    experimental_lower_to_saved_model: bool = True
    exclude_conversion_metadata: bool = False
    legalize_custom_tensor_list_ops: bool = False
    drop_control_dependency: bool = True
    change_concat_input_ranges: bool = False
    reorder_across_fake_quant: bool = False

    @classmethod
    def from_saved_model(
        cls, saved_model_dir: Path, signature_keys: Sequence[str] | None = None, tags: Iterable[str] | None = None
    ) -> "TFLiteConverter":
        names = [tags] if isinstance(tags, str) else sorted(tags or ())
        return cls(saved_model_dir, {"signatures": signature_keys or "*", "tags": names})

    @classmethod
    def from_keras_model(cls, model: Any) -> "TFLiteConverter":
        return cls(_sources.of_keras(model), _keras_inputs=[own.name for own in getattr(model, "inputs", None) or ()])

    @classmethod
    def from_keras_model_file(
        cls,
        model_file: Path,
        input_arrays: Sequence[str] | None = None,
        input_shapes: Mapping[str, Sequence[int | None]] | None = None,
        output_arrays: Sequence[str] | None = None,
        custom_objects: Mapping[str, Any] | None = None,
    ) -> "TFLiteConverter":
        converter = cls.from_keras_model(_sources.load_keras(model_file, custom_objects))
        converter._selection = {"inputs": input_arrays, "outputs": output_arrays, "input_shapes": input_shapes}
        return converter

    @classmethod
    def from_concrete_functions(cls, funcs: Sequence[Any], trackable_obj: Any = None) -> "TFLiteConverter":
        return cls(_sources.of_functions(funcs, trackable_obj), {"signatures": "*"})

    @classmethod
    def from_session(cls, sess: Any, input_tensors: Sequence[Any], output_tensors: Sequence[Any]) -> "TFLiteConverter":
        inputs, outputs = ([own.name.removesuffix(":0") for own in ports] for ports in (input_tensors, output_tensors))
        return cls(_sources.of_session(sess, output_tensors), {"inputs": inputs, "outputs": outputs})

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
        if not callable(self._source):
            return bytes(convert(self._source, **options))
        with tempfile.TemporaryDirectory() as folder:
            return bytes(convert(self._source(folder), **options))

    def get_input_arrays(self) -> list[str]:
        return list(self._selection.get("inputs") or self._keras_inputs)

    def _io_type(self, own: Any) -> str:
        """TensorFlow 1 gives inputs and outputs the `inference_type`, unless they have their own."""
        return _type_name(self.inference_type if own is None else own)

    def _input_ranges(self) -> dict[str, tuple[float, float]]:
        input_type = self._io_type(self.inference_input_type)
        if input_type == "float32":
            return {}
        levels = np.iinfo(input_type)
        # The mean is the level of zero, and so a whole number.
        return {
            name: ((levels.min - round(mean)) / std, (levels.max - round(mean)) / std)
            for name, (mean, std) in self.quantized_input_stats.items()
        }

    def _quantization(self) -> dict[str, Any]:
        optimizations = _members(Optimize, self.optimizations)
        operators = _members(OpsSet, self.target_spec.supported_ops)
        types = {_type_name(dtype) for dtype in self.target_spec.supported_types}
        if types == {"int8"}:
            operators = {OpsSet.TFLITE_BUILTINS_INT8}
        wants_int16 = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 in operators
        is_strict = not operators & {OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS} and bool(operators)
        options: dict[str, Any] = {
            "input_type": self._io_type(self.inference_input_type),
            "output_type": self._io_type(self.inference_output_type),
            "strict": is_strict,
            "per_tensor": self._experimental_disable_per_channel,
            "input_ranges": self._input_ranges(),
            "default_range": self.default_ranges_stats,
        }
        is_integer = _type_name(self.inference_type) != "float32"
        if unknown := types - {"float32", "float16", "int8"}:
            raise Error(f"target_spec.supported_types cannot hold {', '.join(sorted(unknown))}")
        if not (optimizations or is_strict or is_integer or self.post_training_quantize):
            return options
        # Without samples, the ranges that a model was trained with come before every mode.
        if "float16" in types and "int8" not in types:
            return options | {"quantize": "float16", "_unless_trained": True}
        if self._experimental_disable_per_channel_quantization_for_dense_layers:
            options["target"] = _LAST_WITHOUT_DENSE_CHANNEL_SCALES
        if self.representative_dataset is not None:
            return options | {"quantize": "int16x8" if wants_int16 else "int8", "calibration": self._samples()}
        if wants_int16:
            raise Error("int16 activations need a representative_dataset")
        needs_ranges = is_strict or is_integer or {options["input_type"], options["output_type"]} != {"float32"}
        return options | {"quantize": "int8" if needs_ranges else "dynamic", "_unless_trained": True}

    def _samples(self) -> Iterator[Any]:
        # A Keras model's lists follow its own inputs, which the signature sorts by name.
        names = self._keras_inputs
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
