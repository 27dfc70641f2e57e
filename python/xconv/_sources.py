"""Writes models that live in Python as files. TensorFlow and Keras are imported only here, and only when needed."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xconv._native import Error

Exporter = Callable[[str], str]
"""Writes a model into an empty folder, and returns its path."""


def load_keras(path: str | os.PathLike[str], custom_objects: Mapping[str, Any] | None = None) -> Any:
    try:
        import keras
    except ImportError as cause:
        raise Error(f"{path}: reading a Keras file needs Keras and TensorFlow ({cause})") from cause
    try:
        return keras.models.load_model(path, custom_objects=custom_objects, compile=False)
    except (OSError, KeyError, TypeError, ValueError) as cause:
        raise Error(f"{path}: Keras cannot load it: {cause}") from cause


def of_keras(model: Any) -> Exporter:
    def export(folder: str) -> str:
        # Keras describes what it exported, which must not get into a command's JSON.
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
            model.export(folder)
        return folder

    return export


def of_functions(functions: Sequence[Any], owner: Any) -> Exporter:
    import tensorflow as tf

    if not functions or not all(isinstance(own, tf.types.experimental.ConcreteFunction) for own in functions):
        raise Error("give a list of concrete functions: call get_concrete_function() on each tf.function")
    # A SavedModel must reach every variable. The owner itself may hold functions that cannot be saved.
    module = tf.Module()
    module.captured = [variable for function in functions for variable in function.variables]
    signatures = {function.graph.name: function for function in functions}
    if len(signatures) < len(functions):
        raise Error("two of the functions have one name, which is their signature's key")

    def export(folder: str, _keeps_variables_alive: Any = owner) -> str:
        tf.saved_model.save(module, folder, signatures=signatures if len(functions) > 1 else functions[0])
        return folder

    return export


def of_session(session: Any, outputs: Sequence[Any]) -> Exporter:
    """Freezes the variables at once, since the session may be closed before the conversion."""
    import tensorflow as tf

    nodes = [tensor.op.name for tensor in outputs]
    frozen = tf.compat.v1.graph_util.convert_variables_to_constants(session, session.graph_def, nodes)

    def export(folder: str) -> str:
        return tf.io.write_graph(frozen, folder, "frozen.pb", as_text=False)

    return export


def with_keras_files_exported(arguments: list[str], cleanup: contextlib.ExitStack) -> list[str]:
    """A command line in which each `.keras` or `.h5` file to read has become a SavedModel."""
    words = [part for word in arguments for part in (word.split("=", 1) if _is_file_flag(word) else [word])]
    words = [word for word in words if word != "--keras_model_file"]
    written = {index + 1 for index, word in enumerate(words) if word in _OUTPUT_FLAGS}
    outputs = {os.path.realpath(word) for index, word in enumerate(words) if index in written}
    for index, word in enumerate(words):
        if index not in written and word.lower().endswith((".keras", ".h5", ".hdf5")) and os.path.isfile(word):
            if os.path.realpath(word) in outputs:
                raise Error(f"{word}: the output would replace a file that it is made from")
            with contextlib.redirect_stdout(sys.stderr):
                model = load_keras(word)
            words[index] = of_keras(model)(cleanup.enter_context(tempfile.TemporaryDirectory()))
    return words


_OUTPUT_FLAGS = ("-o", "--output", "--output_file", "--report", "--write-recipe")


def _is_file_flag(word: str) -> bool:
    return word.partition("=")[0] in (*_OUTPUT_FLAGS, "--keras_model_file")
