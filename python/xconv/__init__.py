"""Converts TensorFlow and StableHLO models to TFLite, quantizes them, and runs them."""

from xconv._convert import Converted, convert
from xconv._interpreter import Interpreter, Signature, TensorInfo
from xconv._native import VERSION as __version__
from xconv._native import Error
from xconv._tflite_converter import OpsSet, Optimize, RepresentativeDataset, TargetSpec, TFLiteConverter

__all__ = [
    "Converted",
    "Error",
    "Interpreter",
    "OpsSet",
    "Optimize",
    "RepresentativeDataset",
    "Signature",
    "TFLiteConverter",
    "TargetSpec",
    "TensorInfo",
    "__version__",
    "convert",
]
