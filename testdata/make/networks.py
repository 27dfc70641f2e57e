"""SavedModels: Keras's recurrent layers, and a module with state."""

import keras
import tensorflow as tf
from keras import layers
from record import Input, saved_model, weights


@saved_model("networks", x=Input([None, None, 3]))
def lstm(x: keras.KerasTensor) -> keras.Model:
    return keras.Model(x, {"y": layers.Dense(2)(layers.Dropout(0.5)(layers.LSTM(4)(x)))})


@saved_model("networks", x=Input([None, 2, 3]))
def gru_both_ways(x: keras.KerasTensor) -> keras.Model:
    return keras.Model(x, {"y": layers.Bidirectional(layers.GRU(4, return_sequences=True))(x)})


@saved_model("networks", samples=4, x=Input([3]))
def running_total(x: keras.KerasTensor) -> tf.Module:
    module = tf.Module()
    module.total, module.gain = tf.Variable(weights(3)), tf.Variable(weights(3))
    module.serve = tf.function(
        lambda x: {"total": module.total.assign_add(x * module.gain)}, [tf.TensorSpec(x.shape, name="x")]
    )
    return module
