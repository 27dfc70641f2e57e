"""The page of `xconv compare --report`, in a real browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

MARKUP = b"<img src>&lt;"


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in "headless disable-gpu disable-background-networking disable-component-update no-first-run".split():
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_it_charts_and_sorts_the_layers_and_shows_names_as_text(xconv, root, tmp_path, browser):
    digits = root / "testdata/digits"
    xconv("convert", digits / "saved_model", "-o", "float.tflite")
    plain = (tmp_path / "float.tflite").read_bytes()
    (tmp_path / "float.tflite").write_bytes(plain.replace(b"depthwise_conv"[: len(MARKUP)], MARKUP))
    xconv("convert", "float.tflite", "-o", "<b>.tflite", "--quantize", "int8", "--calibration", digits / "test.npz")
    xconv("compare", "float.tflite", "<b>.tflite", "--input", digits / "test.npz", "--report", "page.html")
    browser.get((tmp_path / "page.html").as_uri())

    def column(number):
        return [cell.text for cell in browser.find_elements(By.CSS_SELECTOR, f"#layers td:nth-child({number})")]

    assert browser.find_element(By.TAG_NAME, "h1").text == "<b>.tflite"
    assert any(MARKUP.decode() in name for name in column(2))
    assert not browser.find_elements(By.CSS_SELECTOR, "img, [src], [href]")
    assert len(browser.find_elements(By.CSS_SELECTOR, "svg circle")) >= 8
    heading, figures = browser.find_element(By.CSS_SELECTOR, "#layers th:nth-child(5)"), list(map(float, column(5)))
    for reverse in (False, True):
        heading.click()
        assert list(map(float, column(5))) == sorted(figures, reverse=reverse) != figures
    browser.set_window_size(1200, 800)
    assert browser.execute_script(
        "return [...document.querySelectorAll('html, div')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    accuracies = [
        float(cell.text[:-1]) for cell in browser.find_elements(By.CSS_SELECTOR, "#outputs td:nth-child(n+6)")
    ]
    assert len(accuracies) == 2 and min(accuracies) > 90
    assert browser.get_log("browser") == []
