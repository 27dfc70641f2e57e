"""What LiteRT's delegates need of a file: its composites kept, and int8 forms that XNNPACK takes."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from decibels import sqnr
from test_tflite_files import INT8, ROWS, WEIGHTS, Builtin, File, Type, filled, in_litert, parsed

ATTRIBUTES = [7, 0, 1, 2]


def add_composite(file, name, x, fill):
    """`fill` adds the decomposition's operators after its input."""
    outer = file.graph
    file.graph = filled(schema.SubGraphT(), tensors=[], operators=[])
    index = len(file.model.subgraphs)
    file.model.subgraphs.append(file.graph)
    file.graph.inputs = [file.tensor("operand", [1, 64])]
    shape = file.graph.tensors[fill(file, *file.graph.inputs)].shape
    file.graph = outer
    options = filled(schema.StableHLOCompositeOptionsT(), name=name, compositeAttributes=ATTRIBUTES, version=2)
    options.decompositionSubgraphIndex = index
    fields = {"builtinOptions2Type": schema.BuiltinOptions2.StableHLOCompositeOptions, "builtinOptions2": options}
    return file.operator(Builtin.STABLEHLO_COMPOSITE, [x], file.tensor(name, shape), **fields)


def squashing(file, x):
    return file.operator(Builtin.TANH, [x], file.tensor("squashed", [1, 64]))


def projection(file, x):
    inner = add_composite(file, "test.squash", x, squashing)
    options = {"builtinOptionsType": 8, "builtinOptions": schema.FullyConnectedOptionsT()}
    operands = [inner, file.table(Type.FLOAT32), -1]
    return file.operator(Builtin.FULLY_CONNECTED, operands, file.tensor("y", [1, 32]), **options)


@pytest.mark.parametrize(
    ("flags", "kept", "least_sqnr"),
    [
        ([], ["test.project", "test.squash", "test.squash"], 100),
        (["--quantize", "dynamic"], ["test.squash", "test.squash"], 35),
        (INT8, ["test.squash", "test.squash"], 30),
        ([*INT8, "--strict"], [], 28),
        (["--target", "2.14"], [], 100),
    ],
)
def test_a_composite_is_kept_unless_it_is_in_the_way(xconv, tmp_path, flags, kept, least_sqnr):
    file = File()
    file.graph.inputs = [file.tensor("x", [1, 64])]
    squashed = add_composite(file, "test.squash", *file.graph.inputs, squashing)
    add_composite(file, "test.project", squashed, projection)
    file.save(tmp_path)
    xconv("convert", "source.tflite", "-o", "out.tflite", *flags)

    graphs = parsed(tmp_path / "out.tflite").subgraphs
    composites = [node.builtinOptions2 for graph in graphs for node in graph.operators if node.builtinOptions2]
    assert sorted(own.name.decode() for own in composites) == kept
    assert all((list(own.compositeAttributes), own.version) == (ATTRIBUTES, 2) for own in composites)
    expected = np.tanh(np.tanh(ROWS)) @ WEIGHTS.T
    assert sqnr(in_litert(tmp_path / "out.tflite", ROWS[0]), expected[0]) > least_sqnr
    xconv("run", "out.tflite", "-i", "samples.npz", "-o", "answers.npz")
    assert sqnr(*np.load(tmp_path / "answers.npz").values(), expected) > least_sqnr


def test_xnnpack_takes_all_of_an_int8_network(xconv, tmp_path):
    def average(x, window, size):
        options = filled(schema.Pool2DOptionsT(), padding=schema.Padding.VALID)
        filled(options, strideH=window, strideW=window, filterHeight=window, filterWidth=window)
        result = file.tensor(f"pooled{size}", [1, size, size, 16])
        return file.operator(Builtin.AVERAGE_POOL_2D, [x], result, builtinOptionsType=5, builtinOptions=options)

    pictures = np.random.default_rng(0).uniform(-5, 7, [9, 1, 64, 64, 16]).astype("float32")
    file = File()
    file.graph.inputs = [file.tensor("x", [1, 64, 64, 16])]
    gated = file.operator(Builtin.HARD_SWISH, file.graph.inputs, file.tensor("gated", [1, 64, 64, 16]))
    clamped = file.operator(Builtin.RELU6, [gated], file.tensor("clamped", [1, 64, 64, 16]))
    pooled = average(clamped, 2, 32)
    file.graph.outputs = [pooled, average(pooled, 32, 1)]
    file.save(tmp_path)
    np.savez(tmp_path / "samples.npz", x=pictures[:8])
    xconv("convert", "source.tflite", "-o", "out.tflite", *INT8)

    interpreter = Interpreter(str(tmp_path / "out.tflite"))
    interpreter.allocate_tensors()
    (delegate,) = [node for node in interpreter._get_ops_details() if node["op_name"] == "DELEGATE"]
    assert {port["index"] for port in interpreter.get_output_details()} <= set(delegate["outputs"])
    assert interpreter.get_input_details()[0]["index"] in delegate["inputs"]
    assert sqnr(*[in_litert(tmp_path / name, pictures[8]) for name in ("out.tflite", "source.tflite")]) > 40
