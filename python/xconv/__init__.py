"""Converts TensorFlow and StableHLO models to TFLite, quantizes them, and runs them."""

from xconv._convert import Converted, convert
from xconv._interpreter import Interpreter
from xconv._model import Model, Signature, TensorInfo
from xconv._native import VERSION as __version__
from xconv._native import Error
from xconv._tflite_converter import OpsSet, Optimize, RepresentativeDataset, TargetSpec, TFLiteConverter
from xconv._tools import check, compare, inspect

__all__ = [
    "Converted",
    "Error",
    "Interpreter",
    "Model",
    "OpsSet",
    "Optimize",
    "RepresentativeDataset",
    "Signature",
    "TFLiteConverter",
    "TargetSpec",
    "TensorInfo",
    "__version__",
    "check",
    "compare",
    "convert",
    "inspect",
]
