"""Quantizes trained models with xconv and with TensorFlow, and prints the accuracy table of docs/performance.md."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import TypeVar

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from measure import XCONV, cost
from trained import Sample, Trained, minilm, resnet

IMAGE_MODELS = {"ResNet-18": "timm/resnet18.a1_in1k", "ResNet-50": "timm/resnet50.a1_in1k"}
TEXT_MODELS = {"MiniLM": "sentence-transformers/all-MiniLM-L6-v2"}
MODELS = IMAGE_MODELS | TEXT_MODELS

T = TypeVar("T")


def find_photos(folder: Path | None) -> list[Path]:
    if folder is None:
        raise SystemExit("the image models need --photos FOLDER")
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))


def paragraphs() -> list[str]:
    """Those of the language reference that comes with Python."""
    parts = (part for text in topics.values() for part in text.split("\n\n"))
    return sorted({" ".join(part.split()) for part in parts if len(part) > 80})


def draw(items: list[T], count: int, what: str) -> list[T]:
    """The same random choice in every run, so that no class or topic falls to one half."""
    if len(items) < count:
        raise SystemExit(f"{count} {what} are needed, and there are {len(items)}; lower --samples")
    return [items[index] for index in np.random.default_rng(0).permutation(len(items))[:count]]


def load(name: str, photos: Path | None, count: int) -> Trained:
    if name in TEXT_MODELS:
        return minilm(MODELS[name], draw(paragraphs(), count, "paragraphs"))
    return resnet(MODELS[name], draw(find_photos(photos), count, "photos"))


def export(model: Trained, folder: Path) -> None:
    specs = [tf.TensorSpec(value.shape, value.dtype, name) for name, value in model.samples[0].items()]
    module = tf.Module()
    module.weights = list(model.weights.values())
    module.serve = tf.function(model.function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder), signatures=module.serve)


def tensorflow_file(source: Path, calibration: list[Sample]) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(source))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: iter(calibration)
    return converter.convert()


def xconv_file(xconv: Path, source: Path, calibration: list[Sample]) -> bytes:
    data = source.with_name("calibration.npz")
    output = source.with_name("xconv.tflite")
    arrays: dict = {name: np.stack([sample[name] for sample in calibration]) for name in calibration[0]}
    np.savez(data, **arrays)
    cost(xconv, "convert", source, "-o", output, "--quantize", "int8", "--calibration", data)
    return output.read_bytes()


def sqnr(file: bytes, samples: list[Sample], expected: np.ndarray) -> float:
    """In decibels, over all the samples, as LiteRT runs the file."""
    run = Interpreter(model_content=file).get_signature_runner()
    got = np.stack([output for sample in samples for output in run(**sample).values()])
    return float(10 * np.log10(np.square(expected).sum() / np.square(got - expected).sum()))


def measure(model: Trained, xconv: Path) -> tuple[float, float]:
    """The SQNR of xconv's file, and of TensorFlow's."""
    calibration = model.samples[::2]
    unseen = model.samples[1::2]
    expected = np.stack([model.function(**sample) for sample in unseen]).astype("float64")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model")
        export(model, source)
        ours = sqnr(xconv_file(xconv, source, calibration), unseen, expected)
        theirs = sqnr(tensorflow_file(source, calibration), unseen, expected)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--photos", type=Path, help="a folder of JPEG or PNG files, for the image models")
    parser.add_argument("--samples", type=int, default=100, help="how many calibrate; as many others are measured")
    parser.add_argument("--xconv", type=Path, default=XCONV)
    args = parser.parse_args()
    if args.samples < 1:
        parser.error("--samples must be at least 1")

    rows = {}
    for name in args.models:
        print(name, file=sys.stderr)
        rows[name] = measure(load(name, args.photos, 2 * args.samples), args.xconv)
    print("| Model | From | SQNR, dB | Over TensorFlow's, dB |\n|---|---|---|---|")
    for name, (ours, theirs) in rows.items():
        print(f"| {name} | {MODELS[name]} | {ours:.1f} | {ours - theirs:+.1f} |")
    print(f"| **Mean** | | | **{statistics.mean(ours - theirs for ours, theirs in rows.values()):+.1f}** |")


if __name__ == "__main__":
    main()
