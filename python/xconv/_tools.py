"""`check`, `inspect` and `compare`, which return what the commands print with `--json`."""

import contextlib
import json
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xconv import _native
from xconv._convert import Converted, Path
from xconv._flags import flags

Source = Path | bytes | Converted


def check(model: Source, **options: Any) -> dict[str, Any]:
    """What would stop a conversion, under `obstacles` and `error`. The keywords are those of `convert`."""
    with _as_file(model) as path:
        result = _run("check", flags(options), [path])
    if "converts" not in result:
        raise _native.Error(result["error"])
    return result


def inspect(model: Source, **options: Any) -> dict[str, Any]:
    """A model's signatures, operators, sizes and metadata. With `graph=True`, every node too."""
    with _as_file(model) as path:
        return _or_raise(_run("inspect", flags(options), [path]))


def compare(reference: Source, model: Source, data: Path | Mapping[str, ArrayLike], **options: Any) -> dict[str, Any]:
    """How far `model` is from `reference`, at each output and layer. `data` is a path, or arrays by name.

    The keywords are the flags of `xconv compare`. A threshold that is missed raises `xconv.Error`.
    """
    with _as_file(reference) as first, _as_file(model) as second, _as_data(data) as samples:
        return _or_raise(_run("compare", flags({**options, "input": samples}), [first, second]))


def _run(command: str, own_flags: list[str], paths: list[str]) -> dict[str, Any]:
    return json.loads(_native.json([command, *own_flags, "--", *paths]))


def _or_raise(result: dict[str, Any]) -> dict[str, Any]:
    if result.get("error"):
        raise _native.Error(result["error"])
    for warning in result["warnings"]:
        warnings.warn(warning, stacklevel=3)
    return result


@contextlib.contextmanager
def _as_file(model: Source) -> Iterator[str]:
    if isinstance(model, str | os.PathLike):
        yield os.fspath(model)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.tflite")
        with open(path, "wb") as file:
            file.write(bytes(model))
        yield path


@contextlib.contextmanager
def _as_data(data: Path | Mapping[str, ArrayLike]) -> Iterator[str]:
    if not isinstance(data, Mapping):
        yield os.fspath(data)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "data.npz")
        arrays: dict[str, Any] = dict(data)
        np.savez(path, **arrays)
        yield path
