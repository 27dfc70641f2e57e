"""Builds an ONNX model node by node, and records ONNX Runtime's answers."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from record import Arrays, Input, Outputs, record, register

NEWEST_RUNTIME_OPSET = 23
"""A model of a later one gets the answers of the `onnx` package's reference kernels."""


class Graph:
    """`g.Conv(x, weights, pads=…)` adds a node and names its result. An operand that is no name is a constant."""

    def __init__(self, outer: "Graph | None" = None) -> None:
        self.numbers: count[int] = outer.numbers if outer else count()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.functions: list[onnx.FunctionProto] = []

    def name(self, operand: Any) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand)
        array = array.astype("float32") if array.dtype == "float64" else array
        self.constants.append(numpy_helper.from_array(array, f"c{next(self.numbers)}"))
        return self.constants[-1].name

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add(*operands: Any, results: int = 1, **attributes: Any) -> Any:
            names = [f"v{next(self.numbers)}" for _ in range(results)]
            self.nodes.append(helper.make_node(operator, list(map(self.name, operands)), names, **attributes))
            return names if results > 1 else names[0]

        return add

    def finish(self, inputs: dict[str, Input], outputs: Outputs) -> onnx.GraphProto:
        self.nodes += [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        declared = []
        for name, spec in inputs.items():
            sizes = [f"{name}_{axis}" if size is None else size for axis, size in enumerate(spec.shape)]
            element = helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
            declared.append(helper.make_tensor_value_info(name, element, sizes))
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        return helper.make_graph(self.nodes, "graph", declared, results, self.constants)

    def body(self, build: Callable[..., list[str]], *inputs: Input) -> onnx.GraphProto:
        """The graph of a branch or a loop."""
        inner = Graph(self)
        arguments = {f"a{next(self.numbers)}": spec for spec in inputs}
        return inner.finish(arguments, {f"r{next(self.numbers)}": value for value in build(inner, *arguments)})


def runner(model: onnx.ModelProto, opset: int) -> Any:
    if opset > NEWEST_RUNTIME_OPSET:
        return ReferenceEvaluator(model)
    options = onnxruntime.SessionOptions()
    # Its fused integer kernels vary with the CPU.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def model(opset: int, open_size: int = 2, **inputs: Input) -> Callable[[Callable[..., Outputs]], None]:
    """Makes a model of a function from a graph and its inputs to named outputs."""

    def make(build: Callable[..., Outputs], path: Path) -> None:
        graph = Graph()
        outputs = build(graph, *inputs)
        domains = sorted({node.domain for node in graph.nodes} - {""})
        opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        body = graph.finish(inputs, outputs)
        built = helper.make_model(body, ir_version=10, opset_imports=opsets, functions=graph.functions)
        session = runner(built, opset)
        onnx.save(built, path.with_suffix(".onnx"))

        def run(sample: Arrays) -> Outputs:
            fed = {name: np.asarray(value) for name, value in sample.items()}
            return dict(zip(outputs, session.run(None, fed), strict=True))

        def closed(spec: Input) -> Input:
            return Input([open_size if size is None else size for size in spec.shape], spec.dtype, spec.low, spec.high)

        record(path, {name: closed(spec) for name, spec in inputs.items()}, 2, run)

    return lambda build: register(f"onnx/{build.__name__}", lambda path: make(build, path))
