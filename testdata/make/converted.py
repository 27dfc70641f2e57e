"""Has TensorFlow's converter write testdata/converted/, and records the answers of LiteRT's reference kernels.

python testdata/make/converted.py    (with requirements.txt and ai-edge-litert installed)

Beside each NAME.MODE.tflite lies NAME.MODE.bin. For one sample after another, it holds the raw little-endian bytes of
the input, and then those of each output in the order of their names.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from record import Input, Outputs, random, weights

FOLDER = Path(__file__).parent.parent / "converted"
MODES = ["float", "dynamic", "int8", "int16x8"]
SAMPLES = 2
CALIBRATION_SAMPLES = 8

Build = Callable[[tf.Tensor], Outputs]

# Dynamic range leaves weights of under 1024 elements in float, so each quantized model has a larger layer.


def convolutions(x: tf.Tensor) -> Outputs:
    stem = tf.nn.relu6(tf.nn.conv2d(x, weights(3, 3, 3, 11), 2, "SAME") + weights(11))
    depthwise = tf.nn.depthwise_conv2d(stem, weights(3, 3, 11, 1), [1, 1, 1, 1], "SAME") + weights(11)
    swish = depthwise * tf.sigmoid(depthwise)
    padded = tf.pad(swish, [[0, 0], [1, 1], [1, 1], [0, 0]])
    residual = stem + (tf.nn.conv2d(padded, weights(3, 3, 11, 11, scale=0.1), 1, "VALID") + weights(11))
    return {"features": residual, "means": tf.reduce_mean(residual, [1, 2])}


def resampling(x: tf.Tensor) -> Outputs:
    pooled = tf.concat([tf.nn.max_pool2d(x, 2, 2, "SAME"), tf.nn.avg_pool2d(x, 3, 2, "SAME")], 3)
    grown = tf.nn.conv2d_transpose(pooled, weights(3, 3, 2, 6), [1, 6, 6, 2], 2) + weights(2)
    resized = tf.image.resize(tf.nn.leaky_relu(grown), [5, 7])
    scores = tf.reshape(pooled, [1, 54]) @ weights(54, 19) + weights(19)
    return {"resized": resized, "scores": scores}


def attention(x: tf.Tensor) -> Outputs:
    queries = tf.reshape(tf.tanh(x @ weights(32, 32, scale=0.1) + weights(32)), [2, 5, 16])
    values = tf.reshape(x, [2, 5, 16])
    shares = tf.nn.softmax(tf.matmul(queries, values, transpose_b=True))
    mixed = shares @ values
    centred = mixed - tf.reduce_mean(mixed, -1, keepdims=True)
    variance = tf.reduce_mean(centred * centred, -1, keepdims=True)
    return {"normalized": centred * tf.math.rsqrt(variance + 0.1), "shares": shares}


def recurrence(x: tf.Tensor) -> Outputs:
    matrix = weights(4, 4)

    def step(index: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return index + 1, tf.tanh(state @ matrix + tf.gather(x, index))

    _, state = tf.while_loop(lambda index, _: index < 3, step, (0, tf.zeros([1, 4])))
    return {"state": state}


MODELS: list[tuple[Build, Input, list[str]]] = [
    (convolutions, Input([1, 7, 7, 3]), MODES),
    (resampling, Input([1, 6, 6, 3]), MODES),
    (attention, Input([5, 32]), MODES),
    (recurrence, Input([3, 4]), ["float"]),
]


def convert(build: Build, spec: Input, mode: str) -> bytes:
    random.seed(0)
    module = tf.Module()
    module.serve = tf.function(build, [tf.TensorSpec(spec.shape, name="x")], autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([module.serve.get_concrete_function()], module)
    if mode != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    integers = {
        "int8": (tf.lite.OpsSet.TFLITE_BUILTINS_INT8, tf.int8),
        "int16x8": (tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8, tf.int16),
    }
    if mode in integers:
        operators, dtype = integers[mode]
        calibration = spec.draw(CALIBRATION_SAMPLES)
        converter.representative_dataset = lambda: ([sample] for sample in calibration)
        converter.target_spec.supported_ops = [operators]
        converter.inference_input_type = dtype
        converter.inference_output_type = dtype
    return bytes(converter.convert())


def recording(model: bytes, spec: Input) -> bytes:
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    run = interpreter.get_signature_runner()
    dtype = run.get_input_details()["x"]["dtype"]
    if np.issubdtype(dtype, np.integer):
        spec = Input(spec.shape, np.dtype(dtype).name, np.iinfo(dtype).min, np.iinfo(dtype).max)
    arrays = []
    for sample in spec.draw(SAMPLES):
        outputs = run(x=sample)
        arrays += [sample, *(outputs[name] for name in sorted(outputs))]
    return b"".join(array.tobytes() for array in arrays)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for build, spec, modes in MODELS:
        for mode in modes:
            model = convert(build, spec, mode)
            (FOLDER / f"{build.__name__}.{mode}.tflite").write_bytes(model)
            (FOLDER / f"{build.__name__}.{mode}.bin").write_bytes(recording(model, spec))


if __name__ == "__main__":
    main()
