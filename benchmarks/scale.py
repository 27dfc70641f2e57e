"""Converts models of one size and of ten times that, and prints the table of docs/performance.md.

It needs about 6 GB of memory and of disk.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from measure import XCONV, median_cost

DIGITS = Path(__file__).parent.parent / "testdata/digits"
WIDTH = 2500


def graph(folder: Path, count: int, branches: int) -> Path:
    """Chains of dense layers, side by side."""
    definition, real = tf.compat.v1.GraphDef(), tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)
    random = np.random.default_rng(0)

    def add(op: str, *inputs: str, **attributes: object) -> str:
        name = f"n{len(definition.node)}"
        return definition.node.add(name=name, op=op, input=inputs, attr=attributes or {"T": real}).name

    def constant(*shape: int) -> str:
        tensor = tf.make_tensor_proto(random.normal(0, 0.4, shape), tf.float32)
        return add("Const", dtype=real, value=tf.compat.v1.AttrValue(tensor=tensor))

    x, ends = add("Placeholder", dtype=real, shape=tf.compat.v1.AttrValue(shape=tf.TensorShape([1, 8]).as_proto())), []
    for _ in range(branches):
        ends.append(x)
        for _ in range(count // branches // 5):
            ends[-1] = add("Relu", add("BiasAdd", add("MatMul", ends[-1], constant(8, 8)), constant(8)))
    add("AddN", *ends)
    (folder / "model.pb").write_bytes(definition.SerializeToString())
    np.save(folder / "samples.npy", random.random((8, 8), "float32"))
    return folder / "model.pb"


def weights(folder: Path, megabytes: int) -> Path:
    module, random = tf.Module(), np.random.default_rng(0)
    count = megabytes * 10**6 // (4 * WIDTH**2)
    module.layers = [tf.Variable((random.random((WIDTH, WIDTH), "float32") - 0.5) / 10) for _ in range(count)]

    def serve(x: tf.Tensor) -> tf.Tensor:
        for layer in module.layers:
            x = tf.nn.relu(x @ layer)
        return x

    signature = tf.function(serve, autograph=False).get_concrete_function(tf.TensorSpec((1, WIDTH), name="x"))
    tf.saved_model.save(module, str(folder / "model"), signatures=signature)
    np.save(folder / "samples.npy", random.random((8, WIDTH), "float32"))
    return folder / "model"


def samples(folder: Path, count: int) -> Path:
    images = np.load(DIGITS / "calibration.npz")["image"]
    np.save(folder / "samples.npy", np.resize(images, (count, *images.shape[1:])))
    return DIGITS / "saved_model"


CASES: list[tuple[str, int, Callable[[Path, int], Path]]] = [
    ("nodes in one chain", 10_000, partial(graph, branches=1)),
    ("nodes in 500 branches", 10_000, partial(graph, branches=500)),
    ("MB of weights", 250, weights),
    ("calibration samples", 500, samples),
]

if __name__ == "__main__":
    print("| Size | To float | To int8 |\n|---|---|---|")
    for unit, least, make in CASES:
        for size in (least, 10 * least):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                command = [XCONV, "convert", make(folder, size), "-o", folder / "out.tflite"]
                int8 = ["--quantize", "int8", "--calibration", folder / "samples.npy"]
                costs = [median_cost(*command), median_cost(*command, *int8)]
            cells = " | ".join(f"{own.seconds:.3g} s, {own.mebibytes:.0f} MiB" for own in costs)
            print(f"| {size:,} {unit} | {cells} |", flush=True)
