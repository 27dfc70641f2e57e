"""TensorFlow 1's eight-bit graphs, whose tensors travel with their ranges."""

import numpy as np
import tensorflow as tf
from conversions import uniform, weights

raw, quantization = tf.raw_ops, tf.quantization
IMAGES = uniform(16, 1, 6, 6, 3)


def stored(values):
    """The integers and the range of a constant."""
    low, high = min(0.0, float(values.min())), max(0.0, float(values.max()))
    levels = np.round(values * 255 / (high - low)) - np.round(low * 255 / (high - low))
    return tf.constant(levels.clip(0, 255).astype("uint8"), tf.quint8), low, high


def call(operator, x, y, **attributes):
    return operator.__wrapped__(x[0], y[0], *x[1:], *y[1:], **attributes)


def network(image, narrowed):
    x = quantization.quantize(image, -1.0, 1.0, tf.quint8, "MIN_FIRST")
    x = narrowed(call(raw.QuantizedConv2D, x, stored(weights(3, 3, 3, 4)), strides=[1] * 4, padding="SAME"), -2.0, 2.2)
    x = narrowed(call(raw.QuantizedBiasAdd, x, stored(uniform(4)), out_type=tf.qint32), -3.0, 3.0)
    x = raw.QuantizedMaxPool.__wrapped__(*raw.QuantizedRelu6.__wrapped__(*x), [1, 2, 2, 1], [1, 2, 2, 1], "VALID")
    y = narrowed(call(raw.QuantizedAdd, x, narrowed(call(raw.QuantizedMul, x, x), 0.0, 8.0)), 0.0, 11.0)
    x = raw.QuantizedConcat.__wrapped__(3, *zip(x, y, strict=True))
    x = raw.QuantizedReshape.__wrapped__(x[0], [1, 72], *x[1:])
    x = narrowed(call(raw.QuantizedMatMul, x, stored(weights(72, 8))), -9.0, 10.0)
    return [quantization.dequantize(*x, mode="MIN_FIRST")]


def requantized(sums, low, high):
    return raw.Requantize.__wrapped__(*sums, low, high, tf.quint8)


def as_used(sums, *_):
    return requantized(sums, *raw.RequantizationRange.__wrapped__(*sums))


def in_float(source):
    return [name for name, dtype in source.operators() if dtype == np.float32]


def test_stated_ranges_give_an_integer_file(sources):
    source = sources.frozen(lambda image: network(image, requantized), image=IMAGES)
    assert source.sqnr() > 30 and in_float(source) == ["DEQUANTIZE"]


def test_ranges_that_each_run_finds_need_samples_for_that(sources, attempt):
    source = sources.frozen(lambda image: network(image, as_used), image=IMAGES)
    assert source.sqnr() > 35
    assert "anew in each run" in attempt("check", "model.pb", "--outputs", "y0")[1]
    assert source.sqnr("--quantize", "int8", "--calibration", "samples.npz") > 28 and in_float(source) == ["DEQUANTIZE"]


def test_every_mode_rounds_as_tensorflow_does(sources):
    def there_and_back(x, dtype, mode, low, high, **settings):
        return quantization.dequantize(*quantization.quantize(x, low, high, dtype, mode, **settings), mode, **settings)

    def model(x):
        modes = [(dtype, mode) for dtype in (tf.quint8, tf.qint8) for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")]
        return [
            *(there_and_back(x, *own, *ends) for own in modes for ends in ((-1.0, 1.0), (-0.6, 0.83))),
            there_and_back(x, tf.qint8, "SCALED", -0.7, 0.5, narrow_range=True),
            there_and_back(x, tf.qint8, "SCALED", [-1.0, -0.5], [1.0, 0.7], axis=0),
        ]

    sources.frozen(model, x=uniform(2, 2, 9)).assert_agrees()
