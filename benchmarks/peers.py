"""TensorFlow's converter and LiteRT with XNNPACK, each in a process of its own. It prints the time that it measured.

python peers.py convert FOLDER float|dynamic|int8
python peers.py run FILE THREADS SECONDS
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np


def convert(folder: str, mode: str) -> float:
    """Seconds, without those that importing TensorFlow takes."""
    import tensorflow as tf

    start = time.perf_counter()
    converter = tf.lite.TFLiteConverter.from_saved_model(f"{folder}/model")
    if mode != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode == "int8":
        converter.representative_dataset = lambda: ([x[None]] for x in np.load(f"{folder}/samples.npy"))
    Path(folder, f"{mode}.tflite").write_bytes(converter.convert())
    return time.perf_counter() - start


def run(file: str, threads: str, seconds: str) -> float:
    """The median milliseconds of one inference."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(file, num_threads=int(threads))
    interpreter.allocate_tensors()
    [port] = interpreter.get_input_details()
    interpreter.set_tensor(port["index"], np.random.default_rng(0).random(port["shape"], "float32"))
    interpreter.invoke()
    marks = [time.perf_counter()]
    while marks[-1] < marks[0] + float(seconds):
        interpreter.invoke()
        marks.append(time.perf_counter())
    return 1000 * statistics.median(np.diff(marks))


if __name__ == "__main__":
    print(convert(*sys.argv[2:]) if sys.argv[1] == "convert" else run(*sys.argv[2:]))
