"""Spells keywords as the command's flags."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

# Keywords that hold several values, where the flag is repeated.
_SINGULAR = {
    "signatures": "signature",
    "input_shapes": "input-shape",
    "input_ranges": "input-range",
    "data_keys": "data-key",
    "layer_modes": "layer-mode",
}


def flags(options: Mapping[str, Any]) -> list[str]:
    """`True` is a switch, names repeat their flag, numbers are listed in one, and a mapping gives NAME=VALUE."""
    spelled = []
    for keyword, value in options.items():
        flag = "--" + _SINGULAR.get(keyword, keyword.strip("_").replace("_", "-"))
        spelled += [flag] if value is True else [f"{flag}={text}" for text in _texts(value)]
    return spelled


def _texts(value: Any) -> list[str]:
    if value is None or value is False:
        return []
    if isinstance(value, Mapping):
        return [f"{name}={_text(own)}" for name, own in value.items()]
    if _is_single(value):
        return [_text(value)]
    items = list(value)
    return items if all(isinstance(item, str) for item in items) else [_text(items)]


def _is_single(value: Any) -> bool:
    return isinstance(value, str) or not isinstance(value, Iterable) or getattr(value, "ndim", None) == 0


def _text(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return str(value) if _is_single(value) else ",".join(map(str, value))
