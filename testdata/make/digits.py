"""A small network, trained to read digits that this file draws."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from record import random, register, save

SIZE = 20
# Each digit is one stroke through the keys of a telephone, with the row 'abc' below them.
KEYS = {key: (index % 3 - 1.0, index // 3 - 1.5) for index, key in enumerate("123456789abc")}
STROKES = ("269b742", "42b", "426ac", "1359ba", "b279", "31469ba", "247b957", "13b", "2459b7562", "654269b")


def draw(digit: int) -> np.ndarray:
    """Gray levels from 0 to 255 of a shaky, slanted stroke on a noisy ground."""
    points = np.array([KEYS[key] for key in STROKES[digit]])
    warp = np.diag(random.uniform(3.2, 4.6, 2)) + random.normal(0, 0.5, (2, 2))
    points = (points + random.normal(0, 0.18, points.shape)) @ warp + random.normal(SIZE / 2 - 0.5, 1, 2)
    path = np.linspace(points[:-1], points[1:], 16).reshape(-1, 2)
    pixels = np.stack(np.meshgrid(range(SIZE), range(SIZE)), -1)
    distance = np.linalg.norm(pixels[:, :, None] - path, axis=-1).min(-1)
    ink = np.clip(random.uniform(1, 1.8) - distance, 0, 1) * random.uniform(0.5, 1)
    return np.round(np.clip(ink + random.normal(0, 0.12, ink.shape), 0, 1) * 15)[..., None].astype("float32") * 17


def data_set(count: int) -> tuple[np.ndarray, np.ndarray]:
    labels = np.arange(count) % 10
    return np.stack([draw(int(label)) for label in labels]), labels


def network() -> keras.Model:
    def normalized(x: keras.KerasTensor, layer: keras.Layer) -> keras.KerasTensor:
        return layers.BatchNormalization(momentum=0.9)(layer(x))

    image = keras.Input((SIZE, SIZE, 1), name="image")
    x = layers.Rescaling(1 / 255)(image)
    x = layers.ReLU(6)(normalized(x, layers.Conv2D(16, 3, 2, "same", use_bias=False)))
    y = layers.ReLU(6)(normalized(x, layers.DepthwiseConv2D(3, 1, "same", use_bias=False)))
    x = layers.Add()([x, normalized(y, layers.Conv2D(16, 1, use_bias=False))])
    x = layers.MaxPooling2D()(layers.Conv2D(32, 3, activation="relu")(x))
    x = layers.Dense(48, "relu")(layers.Flatten()(x))
    return keras.Model(image, {"digit": layers.Dense(10, "softmax")(x)})


def make(folder: Path) -> None:
    trained = network()
    trained.compile("adam", {"digit": "sparse_categorical_crossentropy"})
    images, labels = data_set(8000)
    trained.fit(images, {"digit": labels}, batch_size=64, epochs=6, verbose=0)
    # A copy leaves the optimizer's variables out of the checkpoint.
    model = keras.models.clone_model(trained)
    model.set_weights(trained.get_weights())
    serve = save(model, folder / "saved_model")

    np.savez_compressed(folder / "calibration.npz", image=data_set(100)[0])
    images, labels = data_set(200)
    answers = serve(image=tf.constant(images))["digit"].numpy()
    np.savez_compressed(folder / "test.npz", image=images, digit=answers, label=labels.astype("uint8"))
    print(f"  reads {np.mean(answers.argmax(1) == labels):.1%} of the test digits")


register("digits", make)
