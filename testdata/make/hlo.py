"""JAX programs, as StableHLO text and inside XlaCallModule, and TensorFlow's own Xla operators."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax
from jax.experimental import jax2tf
from jax.extend.mlir.dialects import stablehlo
from record import Input, Outputs, graph, record, register, weights
from tensorflow.compiler.tf2xla.python import xla

# Locations would name the files of whoever runs this.
jax.config.update("jax_traceback_in_locations_limit", 0)
Program = Callable[..., tuple[Any, ...]]


def module(*inputs: Input) -> Callable[[Program], None]:
    def make(program: Program, path: Path) -> None:
        specs = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in inputs]
        lowered = jax.jit(program).lower(*specs)
        path.with_suffix(".mlir").write_text(lowered.as_text())
        if not any(dialect in lowered.as_text() for dialect in ("chlo.", "sdy.")):
            portable = stablehlo.serialize_portable_artifact_str(lowered.as_text(), "1.8.0")
            path.with_suffix(".mlirbc").write_bytes(portable)
        run, named = lowered.compile(), {f"arg{index}": spec for index, spec in enumerate(inputs)}
        record(path, named, 2, lambda given: {f"output_{i}": y for i, y in enumerate(run(*given.values()))})

    return lambda program: register(f"hlo/{program.__name__}", lambda path: make(program, path))


@module(Input([3, 3]))
def algebra(x: jax.Array) -> tuple[Any, ...]:
    """The calls that JAX makes to LAPACK."""
    factor = lax.linalg.cholesky(x @ x.T + jnp.eye(3), symmetrize_input=False)
    return *lax.linalg.lu(x[:, :2])[:2], lax.linalg.triangular_solve(factor, x, lower=True, transpose_a=True)


@module(Input([3, 4, 5]))
def reductions(x: jax.Array) -> tuple[Any, ...]:
    return x.sum(1), x.prod(0), x.max((0, 2)), x.min(), x.mean(-1), (x > 1).any(1), (x > -1).all(0)


@module(Input([4, 6]), Input([4, 6], "int32"))
def indices_of_extremes(x: jax.Array, ties: jax.Array) -> tuple[Any, ...]:
    return x.argmax(1), jnp.where(x > 1, jnp.nan, x).argmin(0), ties.argmax(1), (ties > 0).argmax(0)


@module(Input([1, 2, 8, 8]))
def channels_first_network(x: jax.Array) -> tuple[Any, ...]:
    x = jax.nn.relu6(lax.conv(x, jnp.array(weights(4, 2, 3, 3)), (1, 1), "SAME") + weights(4, 1, 1))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    x = lax.conv_general_dilated(x, jnp.array(weights(4, 1, 3, 3)), (1, 1), "SAME", feature_group_count=4)
    x = lax.reduce_window(jax.nn.relu(x), 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID") / 4
    return (jax.nn.softmax(x.mean((2, 3)) @ weights(4, 3) + weights(3)),)


@module(Input([2, 3, 4]))
def attention(x: jax.Array) -> tuple[Any, ...]:
    scores = jnp.einsum("bqd,bkd->bqk", x @ weights(4, 4), x) / 2
    return (jax.nn.gelu(jax.nn.standardize(jax.nn.softmax(scores) @ x)), jax.nn.sigmoid(x))


@module(Input([5, 4]), Input([3], "int32", 0, 5))
def indexing(x: jax.Array, at: jax.Array) -> tuple[Any, ...]:
    window = lax.dynamic_slice(x, (at[0], 1), (2, 2))
    padded = lax.pad(x, 0.5, ((1, -1, 1), (0, 2, 0)))
    return x[at], x.at[at].add(1.0), window, padded, x.argsort(0), *lax.top_k(x, 2), x.cumsum(1)


@module(Input([4]), Input([], "int32", 0, 3))
def control(x: jax.Array, choice: jax.Array) -> tuple[Any, ...]:
    doubled = lax.while_loop(lambda y: jnp.abs(y).sum() < 50, lambda y: 2 * y + 1, x)
    return doubled, lax.switch(choice, [jnp.sin, jnp.exp, jnp.negative], x)


@module(Input([1, 9, 9, 2]), Input([6], "int32", 0, 3))
def edge_values(x: jax.Array, ids: jax.Array) -> tuple[Any, ...]:
    mask, zeros = (x > 0).astype("float32"), jnp.maximum(x[0, 0] - 9, 0)
    counts = [lax.reduce_window(mask, 0.0, lax.add, (1, 5, 5, 1), (1, 1, 1, 1), way) for way in ("VALID", "SAME")]
    masked = jnp.where(ids == 1, jnp.finfo("float32").min, x[0, 0, :6, 0])
    return (
        *(count.astype("int32") for count in counts),
        jnp.minimum(3.0, 2 / jnp.sqrt(zeros)),
        jnp.isinf(jax.ops.segment_max(masked, ids, 4)),
    )


@graph("hlo", x=Input([1, None, None, 2]))
def open_windows(x: tf.Tensor) -> Outputs:
    def program(x: jax.Array) -> tuple[Any, ...]:
        return x.cumsum(2), lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    running, pooled = jax2tf.convert(program, polymorphic_shapes=["(1, h, w, 2)"], with_gradient=False)(x)
    return {"running": running, "pooled": pooled}


@graph("hlo", x=Input([None, 6]))
def open_batch(x: tf.Tensor) -> Outputs:
    kernel, bias = weights(6, 4), weights(4)

    def program(x: jax.Array) -> tuple[Any, ...]:
        y = jax.nn.relu(x @ kernel + bias)
        return y, y.argmax(1)

    y, best = jax2tf.convert(program, polymorphic_shapes=["(b, 6)"], with_gradient=False)(x)
    return {"y": y, "best": best}


@graph("hlo", x=Input([3, 4]))
def xla_operators(x: tf.Tensor) -> Outputs:
    def compiled(x: tf.Tensor) -> Outputs:
        scalar = tf.TensorSpec((), "float32")
        add = tf.function(lambda a, b: a + b, autograph=False).get_concrete_function(scalar, scalar)
        numbers = xla.DotDimensionNumbers(lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[0])
        return {
            "total": xla.reduce(x, np.float32(0), [1], add),
            "pairs": xla.reduce_window(x, np.float32(0), add, [1, 2], [1, 2]),
            "product": xla.dot_general(x, tf.constant(weights(4, 2)), numbers, use_v2=True),
            "padded": xla.pad(x, np.float32(1), [1, 0], [0, 1], [0, 1]),
        }

    return tf.function(compiled, jit_compile=True, autograph=False)(x)
