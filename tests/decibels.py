"""The measure of a quantized result."""

import numpy as np


def sqnr(got, expected):
    """The ratio of signal to noise, in decibels. It is finite even where either is zero."""
    signal = np.sum(np.float64(expected) ** 2)
    noise = np.sum((np.float64(got) - expected) ** 2)
    return 10 * np.log10((signal + 1e-30) / (noise + 1e-50))
