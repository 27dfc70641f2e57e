"""The networks of the speed benchmark. They are untrained, which changes no one's speed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import applications, layers

CALIBRATION_SAMPLES = 32


def keyword_spotter() -> keras.Model:
    features = keras.Input((49, 10, 1))
    x = layers.Conv2D(64, (10, 4), 2, "same", activation="relu")(features)
    for _ in range(4):
        x = layers.Conv2D(64, 1, activation="relu")(layers.DepthwiseConv2D(3, padding="same", activation="relu")(x))
    return keras.Model(features, layers.Dense(12, "softmax")(layers.GlobalAveragePooling2D()(x)))


def encoder() -> keras.Model:
    """Six layers of MiniLM's size, on 64 tokens."""
    x = tokens = keras.Input((64, 384))
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(384)(layers.Dense(1536, "gelu")(x)))
    return keras.Model(tokens, x)


NETWORKS: dict[str, Callable[[], keras.Model]] = {
    name: partial(getattr(applications, name), weights=None, input_shape=(224, 224, 3))
    for name in ("MobileNet", "MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "ResNet50")
} | {"Encoder": encoder, "KeywordSpotter": keyword_spotter}


def save(name: str, folder: Path) -> None:
    keras.utils.set_random_seed(0)
    model = NETWORKS[name]()
    samples = np.random.default_rng(0).uniform(-1, 1, (CALIBRATION_SAMPLES, *model.input_shape[1:])).astype("float32")
    # With its first statistics, a deep untrained network's activations fade to nothing.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(samples[:8], training=True)
    model.export(str(folder / "model"), verbose=False, input_signature=[tf.TensorSpec(samples[:1].shape, name="x")])
    np.save(folder / "samples.npy", samples)
