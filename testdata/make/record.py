"""Saves a model beside an .npz of its inputs and TensorFlow's answers, each with samples along a first axis."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

Arrays = dict[str, np.ndarray]
Outputs = dict[str, Any]

MAKERS: dict[str, Callable[[Path], None]] = {}
"""By path under testdata/, without an extension."""

random = np.random.RandomState()


@dataclass
class Input:
    """Values are drawn evenly from `low` to `high`. An open size, None, is 2 in the samples."""

    shape: Sequence[int | None]
    dtype: str = "float32"
    low: float = -2
    high: float = 2

    def draw(self, count: int) -> np.ndarray:
        values = random.uniform(self.low, self.high, [count, *(2 if size is None else size for size in self.shape)])
        if self.dtype == "bool":
            return values > 0
        # Sixteen bits of each value compress well.
        return (values.astype("float16") if self.dtype == "float32" else np.floor(values)).astype(self.dtype)


def weights(*shape: int, scale: float = 0.4) -> np.ndarray:
    return random.normal(0, scale, shape).astype("float32")


def register(name: str, make: Callable[[Path], None]) -> None:
    def seeded(path: Path) -> None:
        random.seed(0)
        keras.utils.clear_session()
        keras.utils.set_random_seed(0)
        make(path)

    MAKERS[name] = seeded


def record(path: Path, inputs: dict[str, Input], count: int, run: Callable[[Arrays], Outputs]) -> None:
    samples = {name: spec.draw(count) for name, spec in inputs.items()}
    results = [run({name: values[index] for name, values in samples.items()}) for index in range(count)]
    answers = {name: np.stack([result[name] for result in results]) for name in results[0]}
    assert not samples.keys() & answers.keys(), "an output has the name of an input"
    arrays: dict[str, Any] = samples | answers
    np.savez_compressed(path.with_suffix(".npz"), **arrays)


def graph(folder: str, samples: int = 2, **inputs: Input) -> Callable[[Callable[..., Outputs]], None]:
    """Makes a GraphDef of a function from placeholders to named outputs."""

    def make(build: Callable[..., Outputs], path: Path) -> None:
        with tf.Graph().as_default() as built:
            fed = {name: tf.compat.v1.placeholder(spec.dtype, spec.shape, name) for name, spec in inputs.items()}
            with tf.name_scope("model"):
                results = build(**fed)
            outputs = {name: tf.identity(value, name) for name, value in results.items()}
        definition = tf.compat.v1.graph_util.extract_sub_graph(built.as_graph_def(), list(outputs))
        path.with_suffix(".pb").write_bytes(definition.SerializeToString(deterministic=True))
        with tf.compat.v1.Session(graph=built) as session:
            record(path, inputs, samples, lambda sample: session.run(outputs, {fed[k]: sample[k] for k in fed}))

    return lambda build: register(f"{folder}/{build.__name__}", lambda path: make(build, path))


def save(model: Any, path: Path) -> Any:
    """Saves a Keras model, or a module with a `serve` function, and returns the signature as it loads."""
    shutil.rmtree(path, ignore_errors=True)
    if isinstance(model, keras.Model):
        model.export(str(path), verbose=False)
    else:
        tf.saved_model.save(model, str(path), signatures=model.serve)
    (path / "fingerprint.pb").unlink()
    return tf.saved_model.load(str(path)).signatures["serving_default"]


def saved_model(folder: str, samples: int = 2, **inputs: Input) -> Callable[[Callable[..., Any]], None]:
    """Makes a SavedModel of a function from Keras inputs to a Keras model or a module."""

    def make(build: Callable[..., Any], path: Path) -> None:
        fed = {name: keras.Input(batch_shape=spec.shape, dtype=spec.dtype, name=name) for name, spec in inputs.items()}
        serve = save(build(**fed), path.with_suffix(".model"))
        record(path, inputs, samples, lambda sample: serve(**{k: tf.constant(v) for k, v in sample.items()}))

    return lambda build: register(f"{folder}/{build.__name__}", lambda path: make(build, path))
