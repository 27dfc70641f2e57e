from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xconv

DIGITS = Path(__file__).parents[2] / "testdata/digits"
MODEL = DIGITS / "saved_model"
TEST = dict(np.load(DIGITS / "test.npz"))


def test_compare_takes_models_and_data_in_memory():
    half = xconv.convert(MODEL, quantize="float16")
    [output] = xconv.compare(MODEL, half, TEST)["outputs"]
    assert output["accuracy"][0] == np.mean(TEST["digit"].argmax(1) == TEST["label"])
    with pytest.raises(xconv.Error, match="under --min-sqnr"):
        xconv.compare(MODEL, half, TEST, min_sqnr=output["sqnr_db"] + 1)


def test_check_reports_and_inspect_describes():
    assert xconv.check(MODEL, input_shapes={"image": [1, 20, 20, 1]})["converts"]
    assert xconv.check(MODEL, quantize="int8")["kind"] == "options"
    with pytest.raises(xconv.Error, match="--quantise"):
        xconv.check(MODEL, quantise="int8")
    inspected = xconv.inspect(xconv.convert(MODEL, input_mean=-1.5, input_std=[2]), graph=True)
    assert inspected["metadata"]["inputs"] == [{"name": "image", "kind": "grey_image", "mean": [-1.5], "std": [2]}]
    assert inspected["graphs"][0]["nodes"][-1]["operator"] == "SOFTMAX"


def test_threads_share_a_model():
    model = xconv.Model(xconv.convert(MODEL))
    with ThreadPoolExecutor(2) as pool:
        halves = pool.map(lambda x: xconv.Interpreter(model).run({"image": x})["digit"], np.split(TEST["image"], 2))
    np.testing.assert_allclose(np.concatenate(list(halves)), TEST["digit"], atol=1e-5)
