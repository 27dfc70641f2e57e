"""Published models with their trained weights, which are downloaded by name from huggingface.co."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

Sample = dict[str, np.ndarray]
Weights = dict[str, tf.Variable]

PHOTO_SIZE = 224
IMAGENET_MEAN = np.array([123.675, 116.28, 103.53], "float32")
IMAGENET_STD = np.array([58.395, 57.12, 57.375], "float32")
TOKENS = 64
MINILM_LAYERS = 6
MINILM_HEADS = 12


@dataclass
class Trained:
    function: Callable[..., tf.Tensor]
    weights: Weights
    samples: list[Sample]


def download_weights(repository: str) -> Weights:
    """Filters get TensorFlow's layout."""
    stored = load_file(hf_hub_download(repository, "model.safetensors"))
    return {
        name: tf.Variable(value.transpose(2, 3, 1, 0) if value.ndim == 4 else value)
        for name, value in stored.items()
        if value.dtype == "float32"
    }


def photo(path: Path) -> Sample:
    upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (PHOTO_SIZE, PHOTO_SIZE)), "float32")
    return {"image": (pixels[None] - IMAGENET_MEAN) / IMAGENET_STD}


def resnet(repository: str, photos: list[Path]) -> Trained:
    w = download_weights(repository)

    def pad(x: tf.Tensor, size: int) -> tf.Tensor:
        return tf.pad(x, [(0, 0), (size, size), (size, size), (0, 0)]) if size else x

    def convolve(x: tf.Tensor, layer: str, norm: str, stride: int) -> tf.Tensor:
        kernel = w[f"{layer}.weight"]
        if stride == 1:
            x = tf.nn.conv2d(x, kernel, 1, "SAME")
        else:
            # With a stride, PyTorch's even padding is not TensorFlow's SAME.
            x = tf.nn.conv2d(pad(x, kernel.shape[0] // 2), kernel, stride, "VALID")
        statistics = [w[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
        return tf.compat.v1.nn.fused_batch_norm(x, *statistics, epsilon=1e-5, is_training=False)[0]

    def block(x: tf.Tensor, name: str) -> tf.Tensor:
        stride = 2 if name in ("layer2.0", "layer3.0", "layer4.0") else 1
        strides = [1, stride, 1] if f"{name}.conv3.weight" in w else [stride, 1]
        y = convolve(x, f"{name}.conv1", f"{name}.bn1", strides[0])
        for number, step in enumerate(strides[1:], 2):
            y = convolve(tf.nn.relu(y), f"{name}.conv{number}", f"{name}.bn{number}", step)
        if f"{name}.downsample.0.weight" in w:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return tf.nn.relu(x + y)

    def logits(image: tf.Tensor) -> tf.Tensor:
        x = tf.nn.relu(convolve(image, "conv1", "bn1", 2))
        x = tf.nn.max_pool2d(pad(x, 1), 3, 2, "VALID")
        for name in sorted(key.removesuffix(".conv1.weight") for key in w if key.endswith(".conv1.weight")):
            x = block(x, name)
        return tf.matmul(tf.reduce_mean(x, (1, 2)), w["fc.weight"], transpose_b=True) + w["fc.bias"]

    return Trained(logits, w, [photo(path) for path in photos])


def tokenized(text: str, vocabulary: dict[str, int]) -> Sample:
    """Words that the vocabulary lacks are left out, not split into pieces."""
    words = [word for word in re.findall(r"\w+|[.,]", text.lower()) if word in vocabulary]
    tokens = [vocabulary[word] for word in ("[CLS]", *words[: TOKENS - 2], "[SEP]")]
    padding = [0] * (TOKENS - len(tokens))
    return {"ids": np.array([tokens + padding], "int32"), "mask": np.array([[1] * len(tokens) + padding], "int32")}


def minilm(repository: str, texts: list[str]) -> Trained:
    w = download_weights(repository)

    def dense(x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.einsum("bsi,oi->bso", x, w[f"{name}.weight"]) + w[f"{name}.bias"]

    def normalize(x: tf.Tensor, name: str) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        offset = w[f"{name}.LayerNorm.bias"]
        return tf.nn.batch_normalization(x, mean, variance, offset, w[f"{name}.LayerNorm.weight"], 1e-12)

    def heads(x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.transpose(tf.reshape(dense(x, name), (1, TOKENS, MINILM_HEADS, -1)), (0, 2, 1, 3))

    def attend(x: tf.Tensor, kept: tf.Tensor, name: str) -> tf.Tensor:
        query, key, value = (heads(x, f"{name}.self.{part}") for part in ("query", "key", "value"))
        scores = tf.matmul(query, key, transpose_b=True) / query.shape[-1] ** 0.5
        mixed = tf.nn.softmax(scores + (1 - kept[:, None, None]) * -10000.0) @ value
        return dense(tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (1, TOKENS, -1)), f"{name}.output.dense")

    def embedding(ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        kept = tf.cast(mask, "float32")
        x = tf.gather(w["embeddings.word_embeddings.weight"], ids) + w["embeddings.token_type_embeddings.weight"][0]
        x = normalize(x + w["embeddings.position_embeddings.weight"][:TOKENS], "embeddings")
        for name in (f"encoder.layer.{number}" for number in range(MINILM_LAYERS)):
            x = normalize(x + attend(x, kept, f"{name}.attention"), f"{name}.attention.output")
            hidden = tf.nn.gelu(dense(x, f"{name}.intermediate.dense"))
            x = normalize(x + dense(hidden, f"{name}.output.dense"), f"{name}.output")
        return tf.reduce_sum(x * kept[..., None], 1) / tf.reduce_sum(kept, 1, keepdims=True)

    vocabulary = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())["model"]["vocab"]
    return Trained(embedding, w, [tokenized(text, vocabulary) for text in texts])
