"""The real MediaPipe classifies pictures with our files. It needs an old NumPy, and so has its own environment."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

PYTHON = Path(os.environ.get("XCONV_CI_HOME", Path.home() / ".cache/xconv-ci")) / "mediapipe/bin/python"
CLASSIFY = """
import json, sys
import mediapipe
from mediapipe.tasks.python.vision import ImageClassifier

with ImageClassifier.create_from_model_path(sys.argv[1]) as classifier:
    results = [classifier.classify(mediapipe.Image.create_from_file(path)) for path in sys.argv[2:]]
ranked = [result.classifications[0].categories for result in results]
print(json.dumps([[(own.category_name, own.score) for own in categories] for categories in ranked]))
"""
MODEL = """
func.func @main(%arg0: tensor<1x8x8x3xf32>) -> tensor<1x3xf32> {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.reduce(%arg0 init: %low) applies stablehlo.maximum across dimensions = [1, 2]
      : (tensor<1x8x8x3xf32>, tensor<f32>) -> tensor<1x3xf32>
  return %0 : tensor<1x3xf32>
}
"""
LABELS = ['<red> & "co", 100%s', "grün\\n", "青"]
COLOURS = np.array([[250, 120, 40], [190, 220, 60], [120, 100, 190]])


@pytest.mark.parametrize(
    ("flags", "mean", "std"),
    [("", [20], [200]), ("--quantize int8 --calibration photos --input-type uint8", [20, 90, 10], [200, 100, 150])],
)
def test_it_names_the_classes(flags, mean, std, xconv, tmp_path):
    (tmp_path / "model.mlir").write_text(MODEL)
    (tmp_path / "labels.txt").write_text("\r\n".join(LABELS), "utf-8-sig")
    (tmp_path / "photos").mkdir()
    photos = [tmp_path / f"photos/{number}.png" for number in range(3)]
    for path, colour in zip(photos, COLOURS, strict=True):
        Image.new("RGB", (30, 20), tuple(colour)).save(path)
    normalization = [f"--input-{name}={','.join(map(str, own))}" for name, own in [("mean", mean), ("std", std)]]
    xconv("convert", "model.mlir", "-o", "app.tflite", "--labels", "labels.txt", *normalization, *flags.split())

    printed = subprocess.check_output([PYTHON, "-c", CLASSIFY, tmp_path / "app.tflite", *photos])
    for label, colour, categories in zip(LABELS, COLOURS, json.loads(printed), strict=True):
        assert categories[0][0] == label
        np.testing.assert_allclose([dict(categories)[name] for name in LABELS], (colour - mean) / std, atol=0.02)
