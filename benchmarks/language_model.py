"""Quantizes a language model on samples, and prints the time and the peak memory of each mode."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from accuracy import draw, export, paragraphs
from huggingface_hub import hf_hub_download
from measure import XCONV, cost
from safetensors import deserialize
from tokenizers import Tokenizer
from trained import TOKENS, Sample, Trained, Weights

MODES = ("int4", "dynamic")


def bfloat16_weights(repository: str) -> Weights:
    def widened(stored: dict) -> np.ndarray:
        if stored["dtype"] != "BF16":
            raise SystemExit(f"{repository} has {stored['dtype']} weights, and only BF16 ones are read")
        return (np.frombuffer(stored["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(stored["shape"])

    tensors = deserialize(Path(hf_hub_download(repository, "model.safetensors")).read_bytes())
    return {name: tf.Variable(widened(stored)) for name, stored in tensors}


def passages(repository: str, count: int) -> list[Sample]:
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()
    encoded = [tokenizer.encode(text).ids for text in paragraphs()]
    chosen = draw([ids for ids in encoded if len(ids) >= TOKENS], count, "passages")
    return [{"ids": np.array([ids[:TOKENS]], "int32")} for ids in chosen]


def llama(repository: str, samples: list[Sample]) -> Trained:
    """One with rotary positions, grouped keys, and a table that is the last layer's weights too."""
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())
    w = bfloat16_weights(repository)
    width = config["hidden_size"] // config["num_attention_heads"]
    groups = config["num_key_value_heads"]
    half = width // 2
    angles = np.outer(np.arange(TOKENS), np.tile(config["rope_theta"] ** -(np.arange(half) / half), 2))
    cos, sin = np.cos(angles).astype("float32"), np.sin(angles).astype("float32")
    causal = np.triu(np.full((TOKENS, TOKENS), -1e9, "float32"), 1)

    def dense(x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.einsum("bsi,oi->bso", x, w[f"{name}.weight"])

    def normalize(x: tf.Tensor, name: str) -> tf.Tensor:
        power = tf.reduce_mean(x * x, -1, keepdims=True)
        return x * tf.math.rsqrt(power + config["rms_norm_eps"]) * w[f"{name}.weight"]

    def heads(x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.transpose(tf.reshape(dense(x, name), (1, TOKENS, -1, width)), (0, 2, 1, 3))

    def rotate(x: tf.Tensor) -> tf.Tensor:
        return x * cos + tf.concat([-x[..., half:], x[..., :half]], -1) * sin

    def attend(x: tf.Tensor, name: str) -> tf.Tensor:
        query, key, value = (heads(x, f"{name}.{part}_proj") for part in "qkv")
        grouped = tf.reshape(rotate(query), (1, groups, -1, width))
        scores = tf.matmul(grouped, rotate(key), transpose_b=True) / width**0.5
        shares = tf.nn.softmax(tf.reshape(scores, (1, -1, TOKENS, TOKENS)) + causal)
        mixed = tf.reshape(tf.reshape(shares, scores.shape) @ value, query.shape)
        return dense(tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (1, TOKENS, -1)), f"{name}.o_proj")

    def logits(ids: tf.Tensor) -> tf.Tensor:
        x = tf.gather(w["model.embed_tokens.weight"], ids)
        for name in (f"model.layers.{number}" for number in range(config["num_hidden_layers"])):
            x += attend(normalize(x, f"{name}.input_layernorm"), f"{name}.self_attn")
            y = normalize(x, f"{name}.post_attention_layernorm")
            gated = tf.nn.silu(dense(y, f"{name}.mlp.gate_proj")) * dense(y, f"{name}.mlp.up_proj")
            x += dense(gated, f"{name}.mlp.down_proj")
        return dense(normalize(x, "model.norm"), "model.embed_tokens")

    return Trained(logits, w, samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--xconv", type=Path, default=XCONV)
    args = parser.parse_args()

    model = llama(args.model, passages(args.model, args.samples))
    print("| Mode | Seconds | Peak memory, MiB | Size, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        source, data, output = (Path(folder, name) for name in ("model", "ids.npz", "model.tflite"))
        export(model, source)
        np.savez(data, ids=np.stack([sample["ids"] for sample in model.samples]))
        for mode in args.modes:
            spent = cost(args.xconv, "convert", source, "-o", output, "--quantize", mode, "--calibration", data)
            print(f"| `{mode}` | {spent.seconds:.0f} | {spent.mebibytes:.0f} | {output.stat().st_size / 1e6:.1f} |")


if __name__ == "__main__":
    main()
