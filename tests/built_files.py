"""Builds `.tflite` files operator by operator, in forms that no converter of today writes."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

ABSENT = -1


def filled(table: Any, **fields: Any) -> Any:
    assert fields.keys() <= vars(table).keys()
    vars(table).update(fields)
    return table


class File:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.graph = filled(schema.SubGraphT(), tensors=[], operators=[], inputs=[], outputs=[])
        buffers = [schema.BufferT()]
        self.model = filled(schema.ModelT(), version=3, subgraphs=[self.graph], buffers=buffers, operatorCodes=[])
        self.samples: dict[str, np.ndarray] = {}

    def tensor(self, shape: Any, dtype: str = "float32", levels: Any = None, **fields: Any) -> int:
        """`levels` is a scale and a zero point."""
        element = getattr(schema.TensorType, dtype.upper())
        tensor = filled(schema.TensorT(), name=f"t{len(self.graph.tensors)}", shape=list(shape), type=element, **fields)
        if levels:
            tensor.quantization = filled(schema.QuantizationParametersT(), scale=[levels[0]], zeroPoint=[levels[1]])
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def stored(self, data: np.ndarray, shape: Any, dtype: str, levels: Any = None, **fields: Any) -> int:
        self.model.buffers.append(filled(schema.BufferT(), data=np.frombuffer(data.tobytes(), "uint8")))
        return self.tensor(shape, dtype, levels, buffer=len(self.model.buffers) - 1, **fields)

    def constant(self, values: Any, dtype: str = "int32", levels: Any = None) -> int:
        return self.stored(np.array(values, dtype), np.shape(values), dtype, levels)

    def drawn(self, shape: Any, dtype: str) -> np.ndarray:
        if dtype.startswith("float"):
            return self.random.uniform(-1, 1, shape).astype(dtype)
        return self.random.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def weights(self, shape: Any, dtype: str = "float32") -> int:
        """Real values from about -1 to 1."""
        levels = None if dtype == "float32" else (self.random.uniform(0.5, 1) / np.iinfo(dtype).max, 0)
        return self.constant(self.drawn(shape, dtype), dtype, levels)

    def input(self, shape: Any, dtype: str = "float32", levels: Any = None, **fields: Any) -> int:
        return self.fed(self.drawn([3, *shape], dtype), levels, **fields)

    def fed(self, samples: np.ndarray, levels: Any = None, **fields: Any) -> int:
        self.graph.inputs.append(self.tensor(samples.shape[1:], samples.dtype.name, levels, **fields))
        self.samples[self.graph.tensors[-1].name] = samples
        return int(self.graph.inputs[-1])

    def state(self, shape: Any, dtype: str = "float32", levels: Any = None) -> int:
        return self.tensor(shape, dtype, levels, isVariable=True)

    def operator(
        self, name: str, inputs: list[int], outputs: list[int], table: str = "", inner: Any = None, **options: Any
    ) -> int:
        """The last operator's results are the file's. `inner` are its intermediates."""
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(
            filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )
        index = len(self.model.operatorCodes) - 1
        operator = filled(schema.OperatorT(), opcodeIndex=index, inputs=inputs, outputs=outputs, intermediates=inner)
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = filled(getattr(schema, f"{table}T")(), **options)
        self.graph.operators.append(operator)
        self.graph.outputs = outputs
        return outputs[0]

    def to_bytes(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
