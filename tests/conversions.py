"""Converts a TensorFlow function, and holds the file against it in LiteRT and in xconv's runtime."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

Arrays = dict[str, np.ndarray]


def uniform(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype("float32")


def weights(*shape: int) -> np.ndarray:
    return uniform(*shape) * np.float32(np.sqrt(3 / np.prod(shape[:-1])))


def in_turn(run: Callable[..., Any], samples: Arrays) -> Arrays:
    count = len(next(iter(samples.values())))
    results = [run(**{name: np.asarray(values[index]) for name, values in samples.items()}) for index in range(count)]
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


@dataclass
class Source:
    """A model on disk, with samples along the first axis of each array, and TensorFlow's answers to them."""

    folder: Path
    xconv: Callable[..., str]
    arguments: list[str]
    samples: Arrays
    expected: Arrays

    def __post_init__(self) -> None:
        arrays: dict[str, Any] = self.samples
        np.savez(self.folder / "samples.npz", **arrays)

    def in_litert(self, *flags: str) -> Arrays:
        self.xconv("convert", *self.arguments, "-o", "model.tflite", *flags)
        return in_turn(Interpreter(str(self.folder / "model.tflite")).get_signature_runner(), self.samples)

    def in_xconv(self) -> Arrays:
        self.xconv("run", "model.tflite", "--input", "samples.npz", "-o", "ours.npz")
        return dict(np.load(self.folder / "ours.npz"))

    def assert_agrees(self) -> None:
        for got in (self.in_litert(), self.in_xconv()):
            for name, expected in self.expected.items():
                reach = 1e-4 * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
                np.testing.assert_allclose(got[name], expected, 0, reach, err_msg=name, strict=True)

    def sqnr(self, *flags: str) -> float:
        """That of the worst output, in decibels."""
        got = self.in_litert(*flags)
        ratios = [
            np.linalg.norm(own) / (np.linalg.norm(got[name] - own) + 1e-30) for name, own in self.expected.items()
        ]
        return float(20 * np.log10(min(ratios)))

    def operators(self) -> list[tuple[str, Any]]:
        """The name of each operator of the last file, and the type of its first result."""
        interpreter = Interpreter(str(self.folder / "model.tflite"))
        types = {tensor["index"]: tensor["dtype"] for tensor in interpreter.get_tensor_details()}
        return [(own["op_name"], types[own["outputs"][0]]) for own in interpreter._get_ops_details()]


@dataclass
class Sources:
    folder: Path
    xconv: Callable[..., str]

    def frozen(self, function: Callable[..., list[Any]], open_batch: bool = False, **samples: np.ndarray) -> Source:
        with tf.Graph().as_default() as graph:
            shapes = {name: [None, *own.shape[2:]] if open_batch else own.shape[1:] for name, own in samples.items()}
            fed = {name: tf.compat.v1.placeholder(samples[name].dtype, shapes[name], name) for name in samples}
            outputs = {f"y{index}": tf.identity(y, f"y{index}") for index, y in enumerate(function(**fed))}
            filling = tf.compat.v1.tables_initializer()
        (self.folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
        # Optimizing takes longer than these graphs run.
        config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
        with tf.compat.v1.Session(graph=graph, config=config) as session:
            session.run(filling)
            expected = in_turn(lambda **own: session.run(outputs, {fed[name]: own[name] for name in own}), samples)
        return Source(self.folder, self.xconv, ["model.pb", "--outputs", ",".join(outputs)], samples, expected)

    def saved(self, function: Callable[..., list[Any]], state: list[Any], **samples: np.ndarray) -> Source:
        """`state` holds the variables and the tables that the function uses."""
        module = tf.Module()
        module.state = state
        specs = {name: tf.TensorSpec(own.shape[1:], own.dtype, name) for name, own in samples.items()}
        named = tf.function(lambda **fed: {f"y{index}": y for index, y in enumerate(function(**fed))}, autograph=False)
        serve = named.get_concrete_function(**specs)
        tf.saved_model.save(module, str(self.folder / "model"), signatures=serve)
        return Source(self.folder, self.xconv, ["model"], samples, in_turn(serve, samples))
