"""Models that draw random numbers, and what the tools say of them."""

import numpy as np
import tensorflow as tf
from conversions import uniform, weights


def test_stateless_numbers_are_tensorflows_own(sources):
    def model(seed):
        return [
            tf.random.stateless_uniform([3, 5], seed),
            tf.random.stateless_normal([7], seed),
            tf.random.stateless_uniform([5], seed, 3, 90, "int32"),
            tf.random.stateless_uniform([5], seed, -5, 2**62 + 5, "int64"),
        ]

    sources.frozen(model, seed=np.array([[1, 2], [-7, 900]], "int32")).assert_agrees()


def test_seeded_numbers_are_litert_s_in_every_run(sources):
    def model(x):
        return [tf.random.uniform([6], seed=1), tf.random.normal([6], seed=2), tf.random.categorical(x, 7, seed=3)]

    source = sources.frozen(model, x=uniform(3, 2, 5))
    theirs, ours = source.in_litert(), source.in_xconv()
    for name, expected in source.expected.items():
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)
        np.testing.assert_allclose(theirs[name][0], expected[0], atol=1e-5)
        assert not np.array_equal(theirs[name][0], theirs[name][1])


def test_the_trips_of_an_unrolled_loop_draw_other_numbers(sources):
    def model(x):
        def trip(index, x, _, last):
            return index + 1, x @ weights(4, 4), last, tf.random.uniform([8], seed=1)

        _, x, first, second = tf.while_loop(lambda index, *_: index < 2, trip, [0, x, tf.zeros(8), tf.zeros(8)])
        return [x, first - second]

    source = sources.frozen(model, x=uniform(8, 1, 4))
    differences = source.in_litert("--quantize", "int8", "--calibration", "samples.npz")["y1"]
    assert "WHILE" not in dict(source.operators()) and np.abs(differences).max() > 0.2


def test_composed_distributions(sources):
    def model(x):
        return [tf.random.uniform([20000], 3, 8, "int32"), tf.random.truncated_normal([20000]), tf.random.shuffle(x)]

    source = sources.frozen(model, x=np.arange(64, dtype="float32")[None])
    integers, normal, shuffled = (own[0] for _, own in sorted(source.in_litert().items()))
    np.testing.assert_allclose(np.bincount(integers) / 20000, [0] * 3 + [0.2] * 5, atol=0.03)
    assert np.abs(normal).max() < 2.001 and abs(normal.std() - 0.88) < 0.04
    assert sorted(shuffled) == list(range(64)) != list(shuffled)


def test_the_tools_compare_only_what_is_not_random(sources, attempt, tmp_path):
    def model(x):
        hidden = x @ weights(4, 16)
        return [hidden, tf.nn.dropout(hidden, 0.5)]

    sources.frozen(model, x=uniform(16, 1, 4))
    flags = ["--quantize", "int8", "--calibration", "samples.npz"]
    status, messages = attempt("convert", "model.pb", "-o", "model.tflite", "--outputs", "y0,y1", *flags)
    assert status == 0 and "draws random numbers" in messages and "cannot be compared" in messages
    assert "far from" not in messages

    compare = ["compare", "model.tflite", "model.tflite", "--input", "samples.npz", "--min-sqnr", "100"]
    status, messages = attempt(*compare)
    assert status == 0 and "`y1` is random" in messages and "`y0`" not in messages

    entry = 'name = "a"\npath = "model.pb"\nargs = ["--outputs", "y0,y1"]\ninput = "samples.npz"'
    (tmp_path / "golden.toml").write_text(f"format = 1\n[[model]]\n{entry}\n")
    assert attempt("golden", ".", "--update")[0] == 0
    status, messages = attempt("golden", ".")
    assert status == 0 and "`y1` is random" in messages

    assert attempt("convert", "model.pb", "-o", "model.tflite", "--outputs", "y1")[0] == 0
    status, messages = attempt(*compare)
    assert status == 1 and "every output is random" in messages
