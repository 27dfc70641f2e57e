"""Tests that hold the installed Python package and its command against real peers."""

import os
import subprocess
from pathlib import Path

import pytest

# On some CPUs TensorFlow takes oneDNN's kernels, which round otherwise and abort on some convolutions.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture
def xconv(tmp_path):
    def run(*arguments):
        done = subprocess.run(["xconv", *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def pytest_addoption(parser):
    parser.addoption("--seeds", default="0:12", metavar="A:B", help="the random graphs from A up to, but without, B")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(*map(int, metafunc.config.getoption("seeds").split(":"))))


@pytest.fixture
def attempt(tmp_path):
    """Runs the command, and gives its exit status and its messages."""

    def run(*arguments):
        done = subprocess.run(["xconv", *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stderr

    return run


@pytest.fixture
def sources(xconv, tmp_path):
    # Importing TensorFlow is slow, and many tests do without it.
    from conversions import Sources

    return Sources(tmp_path, xconv)
