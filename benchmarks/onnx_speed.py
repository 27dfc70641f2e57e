"""Times the conversion of MiniLM from ONNX, beside ONNX Runtime's loading of the same file."""

import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from measure import XCONV, median_cost

LOAD = """
import sys, time, onnxruntime
start = time.perf_counter()
onnxruntime.InferenceSession(sys.argv[1])
print(time.perf_counter() - start)
"""

if __name__ == "__main__":
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    loading = float(median_cost(sys.executable, "-c", LOAD, model).printed)
    print(f"ONNX Runtime loads it in {loading:.2f} s.\n\n| Mode | Whole process | Of that load |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for mode, flags in [("float", []), ("dynamic", ["--quantize", "dynamic"])]:
            cost = median_cost(XCONV, "convert", model, "-o", Path(folder) / "out.tflite", *flags)
            print(f"| {mode} | {cost.seconds:.2f} s, {cost.mebibytes:.0f} MiB | {cost.seconds / loading:.1f}x |")
