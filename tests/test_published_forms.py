"""`xconv run` gives LiteRT's answers on the fused, stateful and sparse forms that published files hold.

Each file runs on three samples in a row, so a state that is not kept shows in the second.
"""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from built_files import ABSENT, File, filled

RELU, TANH = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.TANH
BATCH, STEPS, FEATURES, CELLS = 2, 4, 5, 6
BYTES, HIDDEN, CELL = (0.02, 7), (0.005, -9), (2.0**-11, 0)

PARTS = ["", "coupled", "peepholes clips", "projection clips", "norms", "coupled peepholes projection norms clips"]
KINDS = ["float", "hybrid", "asymmetric", "integer"]


def in_litert(model, samples):
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    inputs = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
    for name, values in samples.items():
        interpreter.resize_tensor_input(inputs[name], values.shape[1:])
    interpreter.allocate_tensors()
    results = {detail["name"]: [] for detail in interpreter.get_output_details()}
    for sample in zip(*samples.values(), strict=True):
        for name, value in zip(samples, sample, strict=True):
            interpreter.set_tensor(inputs[name], value)
        interpreter.invoke()
        for detail in interpreter.get_output_details():
            results[detail["name"]].append(interpreter.get_tensor(detail["index"]))
    return {name: np.stack(values) for name, values in results.items()}


@pytest.fixture
def file():
    return File()


@pytest.fixture
def saved(file, tmp_path):
    def save():
        (tmp_path / "file.tflite").write_bytes(file.to_bytes())
        np.savez(tmp_path / "samples.npz", **file.samples)
        return ["run", "file.tflite", "--input", "samples.npz", "-o", "out.npz"]

    return save


@pytest.fixture
def agrees(file, saved, xconv, tmp_path):
    def check():
        xconv(*saved())
        found = np.load(tmp_path / "out.npz")
        for name, expected in in_litert(file.to_bytes(), file.samples).items():
            assert found[name].shape == expected.shape and expected.max() > expected.min()
            np.testing.assert_allclose(found[name], expected, rtol=0, atol=2e-5 if expected.dtype.kind == "f" else 0)

    return check


def lstm_parameters(file, kind, parts):
    """The operands from the input's weights to the projection's bias, and the number of outputs."""
    matrix, vector = {"float": ["float32"] * 2, "integer": ["int8", "int16"]}.get(kind, ["int8"] * 2)
    # LiteRT's integer peepholes are right only with an output for each cell.
    outputs = 3 if "projection" in parts and not (kind == "integer" and "peepholes" in parts) else CELLS

    def gates(make, count=4):
        return [ABSENT if "coupled" in parts else make(), *(make() for _ in range(count - 1))]

    def bias(size):
        levels = file.random.integers(-5000, 5000, size)
        return file.constant(levels, "int32", (1e-4, 0)) if kind == "integer" else file.weights([size])

    operands = gates(lambda: file.weights([CELLS, FEATURES], matrix))
    operands += gates(lambda: file.weights([CELLS] if "diagonal" in parts else [CELLS, outputs], matrix))
    operands += gates(lambda: file.weights([CELLS], vector), 3) if "peepholes" in parts else [ABSENT] * 3
    operands += gates(lambda: bias(CELLS))
    operands += [file.weights([outputs, CELLS], matrix), bias(outputs)] if "projection" in parts else [ABSENT] * 2
    return operands, outputs


def lstm_options(kind, parts):
    clips = {"cellClip": 0.7, "projClip": 0.5} if "clips" in parts else {}
    activation = RELU if "relu" in parts else TANH
    return {"fusedActivationFunction": activation, "asymmetricQuantizeInputs": kind == "asymmetric", **clips}


def add_lstm(file, name, table, leading, kind, parts, x=None, **options):
    is_integer = kind == "integer"
    output = ("int8", (0.01, 5) if "projection" in parts else HIDDEN) if is_integer else ()
    if x is None:
        x = file.input([*leading, FEATURES], *(("int8", BYTES) if is_integer else ()))
    parameters, outputs = lstm_parameters(file, kind, parts)
    states = [file.state([BATCH, outputs], *output), file.state([BATCH, CELLS], *(("int16", CELL) if output else ()))]
    norms = [file.weights([CELLS], "int16" if is_integer else "float32") for _ in range(4)]
    norms = [ABSENT if "coupled" in parts else norms[0], *norms[1:]] if "norms" in parts else [ABSENT] * 4
    inner = [*(file.tensor([0], "int16", (3e-4, 0)) for _ in range(4)), file.tensor([0], "int8", HIDDEN)]
    result = file.tensor([*leading, outputs], *output)
    options |= lstm_options(kind, parts)
    file.operator(name, [x, *parameters, *states, *norms], [result], table, inner if is_integer else None, **options)


def add_sequence_lstm(file, kind, parts, time_major=False, x=None):
    leading = [STEPS, BATCH] if time_major else [BATCH, STEPS]
    names = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions"
    add_lstm(file, *names, leading, kind, parts, x, timeMajor=time_major)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("parts", PARTS)
def test_a_sequence_lstm(file, agrees, kind, parts):
    add_sequence_lstm(file, kind, parts, time_major="coupled" in parts)
    agrees()


@pytest.mark.parametrize("parts", ["relu", "diagonal"])
def test_a_rare_float_lstm(file, agrees, parts):
    add_sequence_lstm(file, "float", parts)
    agrees()


@pytest.mark.parametrize("kind", ["float", "integer"])
def test_a_sequence_of_open_length(file, agrees, kind):
    levels = ("int8", BYTES) if kind == "integer" else ()
    add_sequence_lstm(file, kind, "", x=file.input([BATCH, 7, FEATURES], *levels, shapeSignature=[BATCH, -1, FEATURES]))
    agrees()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("parts", [PARTS[0], PARTS[-1]])
def test_one_step_of_an_lstm(file, agrees, kind, parts):
    add_lstm(file, "LSTM", "LSTMOptions", [BATCH], kind, parts)
    agrees()


def test_an_integer_lstm_is_written_back_with_its_state(file, saved, xconv, tmp_path):
    add_sequence_lstm(file, "integer", PARTS[-1])
    saved()
    xconv("convert", "file.tflite", "-o", "again.tflite")
    before, after = (
        in_litert(model, file.samples) for model in [file.to_bytes(), (tmp_path / "again.tflite").read_bytes()]
    )
    np.testing.assert_equal(after, before)


def test_a_run_can_reset_the_state_for_each_sample(file, saved, xconv, tmp_path):
    add_sequence_lstm(file, "integer", "")
    xconv(*saved(), "--reset-state")
    last = in_litert(file.to_bytes(), {name: values[-1:] for name, values in file.samples.items()})
    np.testing.assert_equal({name: values[-1:] for name, values in np.load(tmp_path / "out.npz").items()}, last)


@pytest.mark.parametrize("is_integer", [False, True])
def test_the_basic_lstm(file, agrees, is_integer):
    byte, short = (("uint8", (2.0**-7, 128)), ("int16", CELL)) if is_integer else ((), ())
    shape = [4 * CELLS, FEATURES + CELLS]
    if is_integer:
        weights = file.constant(file.drawn(shape, "uint8"), "uint8", (0.01, 120))
        bias = file.constant(file.random.integers(-9000, 9000, 4 * CELLS), "int32", (0.01 / 128, 0))
    else:
        weights, bias = file.weights(shape), file.weights([4 * CELLS])
    states = [file.state([BATCH, CELLS], *byte), file.state([BATCH, CELLS], *short)]
    operands = [file.input([BATCH, FEATURES], *byte), states[0], weights, bias, states[1]]
    results = [file.tensor([BATCH, CELLS], *byte), file.tensor([BATCH, CELLS], *short)]
    scratch = [file.tensor([BATCH, shape[1]], *byte), file.tensor([BATCH, shape[0]], *short)]
    file.operator("LSTM", operands, results + scratch, "LSTMOptions", fusedActivationFunction=TANH, kernelType=1)
    file.graph.outputs = results
    agrees()


def both_ways(file, second, time_major, is_open=False):
    """The two inputs, and the results."""
    shape = [STEPS, BATCH, FEATURES] if time_major else [BATCH, STEPS, FEATURES]
    fields = {"shapeSignature": [-1 if size == STEPS else size for size in shape]} if is_open else {}
    inputs = [file.input(shape, **fields), file.input(shape, **fields) if second else ABSENT]
    return inputs, [file.tensor([*shape[:2], CELLS]) for _ in range(1 if time_major else 2)]


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize(("second", "parts"), [("", "peepholes"), ("weighted", "projection clips"), ("own", "coupled")])
def test_a_bidirectional_lstm(file, agrees, kind, second, parts):
    time_major = second == "weighted"
    (x, other), results = both_ways(file, second, time_major, is_open=kind == "float")
    (forward, outputs), (backward, _) = (lstm_parameters(file, kind, parts) for _ in range(2))
    states = [file.state([BATCH, size]) for size in [outputs, CELLS] * 2]
    dtype = "float32" if kind == "float" else "int8"
    weights = [file.weights([CELLS, FEATURES], dtype) if second == "weighted" else ABSENT for _ in range(8)]
    operands = [x, *forward, *backward, *states, other, *weights]
    options = {"timeMajor": time_major, "mergeOutputs": time_major, **lstm_options(kind, parts)}
    file.operator("BIDIRECTIONAL_SEQUENCE_LSTM", operands, results, "BidirectionalSequenceLSTMOptions", **options)
    agrees()


def rnn_operands(file, dtype):
    weights = [file.weights([CELLS, FEATURES], dtype), file.weights([CELLS, CELLS], dtype), file.weights([CELLS])]
    return [*weights, file.state([BATCH, CELLS])]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("name", ["RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"])
def test_an_rnn(file, agrees, name, dtype):
    leading, table = ([BATCH], "RNNOptions") if name == "RNN" else ([BATCH, STEPS], "SequenceRNNOptions")
    operands = [file.input([*leading, FEATURES]), *rnn_operands(file, dtype)]
    file.operator(name, operands, [file.tensor([*leading, CELLS])], table, fusedActivationFunction=TANH)
    agrees()


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("second", ["", "weighted", "own"])
def test_a_bidirectional_rnn(file, agrees, second, time_major):
    (x, other), results = both_ways(file, second, time_major)
    weights = [file.weights([CELLS, FEATURES]) if second == "weighted" else ABSENT for _ in range(2)]
    operands = [x, *rnn_operands(file, "float32"), *rnn_operands(file, "float32"), other, *weights]
    options = {"timeMajor": time_major, "mergeOutputs": time_major, "fusedActivationFunction": TANH}
    file.operator("BIDIRECTIONAL_SEQUENCE_RNN", operands, results, "BidirectionalSequenceRNNOptions", **options)
    agrees()


@pytest.mark.parametrize("kind", ["float32", "int8", "integer"])
def test_an_svdf(file, agrees, kind):
    filters, memory, units = 8, 3, 4
    if kind == "integer":
        operands = [file.input([BATCH, FEATURES], "int8", BYTES), file.weights([filters, FEATURES], "int8")]
        operands += [file.weights([filters, memory], "int16"), file.constant([10**7, 0, -(10**7), 5], levels=(1e-8, 0))]
        operands += [file.state([BATCH, filters * memory], "int16", (1e-3, 0))]
        result = file.tensor([BATCH, units], "int8", (0.05, -3))
    else:
        operands = [file.input([BATCH, FEATURES]), file.weights([filters, FEATURES], kind)]
        operands += [
            file.weights([filters, memory], kind),
            file.weights([units]),
            file.state([BATCH, filters * memory]),
        ]
        result = file.tensor([BATCH, units])
    file.operator("SVDF", operands, [result], "SVDFOptions", rank=2, fusedActivationFunction=RELU)
    agrees()


def test_any_operator_can_read_a_state(file, agrees):
    x, operands = file.input([BATCH, FEATURES]), rnn_operands(file, "float32")
    before = file.operator("ABS", operands[-1:], [file.tensor([BATCH, CELLS])])
    file.operator("RNN", [x, *operands], [file.tensor([BATCH, CELLS])], "RNNOptions", fusedActivationFunction=TANH)
    file.operator("SUB", [operands[-1], before], [file.tensor([BATCH, CELLS])], "SubOptions")
    agrees()


def sparse_matrix(file, dtype, block, form):
    """An 8 by 16 matrix, with a third of its blocks."""
    is_kept = file.random.uniform(size=[8 // block[0], 16 // block[1]]) < 0.35
    bounds, columns = [0, *is_kept.sum(1).cumsum()], np.nonzero(is_kept)[1]
    vector, code = getattr(schema, f"{form}T"), getattr(schema.SparseIndexVector, form)
    compressed = filled(schema.DimensionMetadataT(), format=1, arraySegmentsType=code, arrayIndicesType=code)
    compressed.arraySegments, compressed.arrayIndices = (filled(vector(), values=list(x)) for x in [bounds, columns])
    blocked = [axis for axis in range(2) if block[axis] > 1]
    rows, *inner = (filled(schema.DimensionMetadataT(), denseSize=n) for n in [len(is_kept), *block] if n > 1)
    sparsity = filled(schema.SparsityParametersT(), traversalOrder=list(range(2 + len(blocked))), blockMap=blocked)
    sparsity.dimMetadata = [rows, compressed, *inner]
    values = file.drawn([len(columns), *block], dtype)
    return file.stored(values, [8, 16], dtype, (0.01, 0) if dtype == "int8" else None, sparsity=sparsity)


@pytest.mark.parametrize(
    ("dtype", "block", "form"),
    [("float32", [1, 1], "Int32Vector"), ("float16", [2, 4], "Uint16Vector"), ("int8", [1, 4], "Uint8Vector")],
)
def test_densified_weights(file, agrees, dtype, block, form):
    dense = file.tensor([8, 16], dtype, (0.01, 0) if dtype == "int8" else None)
    file.operator("DENSIFY", [sparse_matrix(file, dtype, block, form)], [dense])
    if dtype != "float32":
        dense = file.operator("DEQUANTIZE", [dense], [file.tensor([8, 16])])
    file.operator("ADD", [file.input([8, 16]), dense], [file.tensor([8, 16])], "AddOptions")
    agrees()


def sparse_layer(file):
    operands = [file.input([2, 16]), sparse_matrix(file, "float32", [1, 4], "Int32Vector"), file.weights([8])]
    file.operator("FULLY_CONNECTED", operands, [file.tensor([2, 8])], "FullyConnectedOptions")
    return file.graph.tensors[operands[1]].sparsity


def test_a_layer_with_sparse_weights(file, agrees):
    sparse_layer(file)
    agrees()


def test_a_state_out_of_all_proportion_is_refused(file, saved, attempt):
    state = file.state([1 << 14, 1 << 14])
    file.operator("ADD", [file.input([1]), state], [file.tensor([1 << 14, 1 << 14])], "AddOptions")
    status, message = attempt(*saved())
    assert status == 1 and "over the limit of 256 times the file" in message


def test_a_sparse_index_out_of_range_is_refused(file, saved, attempt):
    sparse_layer(file).dimMetadata[1].arrayIndices.values[0] = 4
    status, message = attempt(*saved())
    assert status == 1 and "an index of its sparsity is out of range" in message


@pytest.mark.parametrize(
    ("indices", "shape", "values"), [([1, 4, 1], [7], [3]), ([[0, 2], [1, 0]], [2, 3], []), (3, [5], [])]
)
def test_sparse_to_dense(file, agrees, indices, shape, values):
    given = file.fed(np.array([indices] * 3, "int64"))
    operands = [given, file.constant(shape), file.input(values), file.constant(0.5, "float32")]
    file.operator("SPARSE_TO_DENSE", operands, [file.tensor(shape)], "SparseToDenseOptions")
    agrees()


@pytest.mark.parametrize("is_fed", [False, True])
def test_split_sizes_that_a_run_tells(file, agrees, is_fed):
    sizes = file.fed(np.array([[2, -1, 1]] * 3, "int32")) if is_fed else file.constant([2, -1, 1])
    operands = [file.input([2, 7], shapeSignature=[2, -1]), sizes, file.constant(-1)]
    file.operator("SPLIT_V", operands, [file.tensor([2, 1]) for _ in range(3)], "SplitVOptions", numSplits=3)
    agrees()


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_four_bit_weights_and_activations(file, agrees, dtype):
    levels = (0.1, 6 if dtype == "uint4" else -2)
    packed = file.stored(file.drawn([8], "uint8"), [3, 5], dtype, levels)
    rounded = file.operator("QUANTIZE", [file.input([3, 5])], [file.tensor([3, 5], dtype, levels)])
    terms = [file.operator("DEQUANTIZE", [x], [file.tensor([3, 5])]) for x in [packed, rounded]]
    file.operator("ADD", terms, [file.tensor([3, 5])], "AddOptions")
    agrees()


def test_a_quantized_sum_that_is_declared_float(file, agrees):
    x = file.input([4, 3], "uint8", (0.01, 100))
    doubled = file.operator("ADD", [x, x], [file.tensor([4, 3], "float32", (0.025, 90))], "AddOptions")
    file.operator("ADD", [doubled, x], [file.tensor([4, 3], "uint8", (0.04, 110))], "AddOptions")
    agrees()
