"""The measure of a quantized result."""

import numpy as np


def sqnr(got, expected):
    """The ratio of signal to noise, in decibels. Where nothing is expected, it passes no bound."""
    return 20 * np.log10(np.linalg.norm(expected) / max(np.linalg.norm(got - expected), 1e-9))
