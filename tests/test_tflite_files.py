"""A `.tflite` file that is converted again loses nothing."""

import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

Builtin = schema.BuiltinOperator
Type = schema.TensorType

random = np.random.default_rng(0)
ROWS = random.uniform(-1, 1, [16, 1, 64]).astype("float32")
WEIGHTS = random.normal(0, 1, [32, 64]).astype("float32")
LEVELS = random.integers(-8, 8, [32, 64], "int8")
SCALES = random.uniform(0.1, 0.2, 32).astype("float32")


def filled(table, **fields):
    vars(table).update(fields)
    return table


class File:
    def __init__(self):
        self.graph = filled(schema.SubGraphT(), tensors=[], operators=[])
        self.model = filled(
            schema.ModelT(),
            version=3,
            subgraphs=[self.graph],
            buffers=[schema.BufferT()],
            operatorCodes=[],
            metadata=[],
        )

    def buffer(self, data):
        self.model.buffers.append(filled(schema.BufferT(), data=np.frombuffer(data, "uint8")))
        return len(self.model.buffers) - 1

    def tensor(self, name, shape, element=Type.FLOAT32, data=None, scales=None):
        tensor = filled(schema.TensorT(), name=name, shape=shape, type=element, buffer=self.buffer(data) if data else 0)
        if scales is not None:
            tensor.quantization = filled(schema.QuantizationParametersT(), scale=scales, zeroPoint=[0] * len(scales))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def table(self, element):
        nibbles = LEVELS.view("uint8").reshape(-1, 2) & 15
        stored = {Type.INT4: nibbles[:, 0] | nibbles[:, 1] << 4, Type.INT8: LEVELS, Type.FLOAT32: WEIGHTS}[element]
        return self.tensor("table", [32, 64], element, stored.tobytes(), None if element == Type.FLOAT32 else SCALES)

    def operator(self, builtin, inputs, output, version=1, name=None, **fields):
        code = filled(schema.OperatorCodeT(), builtinCode=builtin, deprecatedBuiltinCode=min(builtin, 127))
        self.model.operatorCodes.append(filled(code, version=version, customCode=name))
        operator = filled(schema.OperatorT(), opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs)
        self.graph.operators.append(filled(operator, outputs=[output], **fields))
        self.graph.outputs = [output]
        return output

    def dense(self, weights, version=1):
        self.graph.inputs = [self.tensor("x", [1, 64])]
        operands = [*self.graph.inputs, weights, -1]
        options = {"builtinOptionsType": 8, "builtinOptions": schema.FullyConnectedOptionsT()}
        return self.operator(Builtin.FULLY_CONNECTED, operands, self.tensor("y", [1, 32]), version, **options)

    def attach(self, name, data):
        self.model.metadata.append(filled(schema.MetadataT(), name=name, buffer=self.buffer(data)))

    def save(self, folder):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (folder / "source.tflite").write_bytes(builder.Output())
        np.savez(folder / "samples.npz", x=ROWS)


def parsed(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes())


def in_litert(path, x):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def constant_types(model):
    return [tensor.type for tensor in model.subgraphs[0].tensors if tensor.buffer]


INT8 = ["--quantize", "int8", "--calibration", "samples.npz"]


@pytest.mark.parametrize(("flags", "is_stale"), [([], False), (INT8, False), ([*INT8, "--input-type", "uint8"], True)])
def test_metadata_and_labels_are_kept(attempt, tmp_path, flags, is_stale):
    file = File()
    file.dense(file.table(Type.FLOAT32))
    file.attach("TFLITE_METADATA", b"described")
    file.attach("OfflineMemoryAllocation", bytes(12))
    file.save(tmp_path)
    with zipfile.ZipFile(tmp_path / "source.tflite", "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
        archive.writestr("words.txt", "a\n" * 100, zipfile.ZIP_DEFLATED)
    status, messages = attempt("convert", "source.tflite", "-o", "out.tflite", *flags)
    assert status == 0 and "OfflineMemoryAllocation" in messages
    assert ("`x` as float32" in messages) == is_stale

    model = parsed(tmp_path / "out.tflite")
    kept = {entry.name: model.buffers[entry.buffer].data.tobytes() for entry in model.metadata}
    assert kept.keys() == {b"min_runtime_version", b"TFLITE_METADATA"} and kept[b"TFLITE_METADATA"] == b"described"
    with zipfile.ZipFile(tmp_path / "out.tflite") as archive:
        assert (archive.read("labels.txt"), archive.read("words.txt")) == (b"cat\ndog\n", b"a\n" * 100)
        # Stricter readers than Python's need the stated offset of the directory to be its real one.
        assert int.from_bytes((tmp_path / "out.tflite").read_bytes()[-6:-2], "little") == archive.start_dir
    Interpreter(str(tmp_path / "out.tflite")).allocate_tensors()


def test_int4_weights_stay_int4(xconv, tmp_path):
    file = File()
    file.dense(file.table(Type.INT4), version=12)
    file.save(tmp_path)
    xconv("convert", "source.tflite", "-o", "out.tflite")
    assert constant_types(parsed(tmp_path / "out.tflite")) == [Type.INT4]
    before, after = (in_litert(tmp_path / name, ROWS[0]) for name in ("source.tflite", "out.tflite"))
    np.testing.assert_array_equal(after, before)


def test_float16_weights_stay_float16(xconv, tmp_path):
    file = File()
    halves = file.tensor("halves", [32, 64], Type.FLOAT16, WEIGHTS.astype("float16").tobytes())
    file.dense(file.operator(Builtin.DEQUANTIZE, [halves], file.tensor("weights", [32, 64]), version=3))
    file.save(tmp_path)
    xconv("convert", "source.tflite", "-o", "out.tflite")
    assert constant_types(parsed(tmp_path / "out.tflite")) == [Type.FLOAT16]


@pytest.mark.parametrize("element", [Type.INT4, Type.INT8, Type.FLOAT32])
def test_an_embedding_lookup_keeps_its_table(xconv, tmp_path, element):
    file = File()
    file.graph.inputs = [file.tensor("x", [3], Type.INT32)]
    file.operator(Builtin.EMBEDDING_LOOKUP, [*file.graph.inputs, file.table(element)], file.tensor("y", [3, 64]))
    file.save(tmp_path)
    xconv("convert", "source.tflite", "-o", "out.tflite")
    model = parsed(tmp_path / "out.tflite")
    assert [code.builtinCode for code in model.operatorCodes] == [Builtin.EMBEDDING_LOOKUP]
    assert constant_types(model) == [element]

    rows = np.array([31, 0, 7], "int32")
    expected = in_litert(tmp_path / "source.tflite", rows)
    np.testing.assert_array_equal(in_litert(tmp_path / "out.tflite", rows), expected)
    np.savez(tmp_path / "rows.npz", x=rows)
    xconv("run", "out.tflite", "--input", "rows.npz", "-o", "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], expected)


@pytest.mark.parametrize(("flags", "weights"), [([], Type.FLOAT32), (["--quantize", "dynamic"], Type.INT8)])
def test_an_unknown_custom_operator_is_carried_along(attempt, xconv, tmp_path, flags, weights):
    file = File()
    sums = file.dense(file.table(Type.FLOAT32))
    file.operator(Builtin.CUSTOM, [sums], file.tensor("z", [1, 5]), 2, "Mine", customOptions=[1, 0, 255])
    file.save(tmp_path)
    xconv("convert", "source.tflite", "-o", "out.tflite", *flags)
    model = parsed(tmp_path / "out.tflite")
    operator = model.subgraphs[0].operators[-1]
    code = model.operatorCodes[operator.opcodeIndex]
    assert (code.customCode, code.version, list(operator.customOptions)) == (b"Mine", 2, [1, 0, 255])
    assert constant_types(model)[0] == weights

    running = ["run", "out.tflite", "--input", "samples.npz", "-o", "out.npz"]
    for command in (running, ["convert", "source.tflite", "-o", "small.tflite", *INT8]):
        status, messages = attempt(*command)
        assert status == 1 and "Mine" in messages


def test_an_unknown_version_draws_a_warning(attempt, tmp_path):
    file = File()
    file.dense(file.table(Type.FLOAT32), version=99)
    file.save(tmp_path)
    for command in (["convert", "-o", "out.tflite"], ["run", "--input", "samples.npz", "-o", "out.npz"]):
        status, messages = attempt(*command, "source.tflite")
        assert status == 0 and "version 99 of FULLY_CONNECTED" in messages
