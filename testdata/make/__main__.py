"""Writes the models in testdata/ with their inputs, and records their frameworks' answers.

python testdata/make [NAME...]
"""

import argparse
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

import control  # noqa: F401
import digits  # noqa: F401
import fusions  # noqa: F401
import hlo  # noqa: F401
import networks  # noqa: F401
import onnx_models  # noqa: F401
import ops  # noqa: F401
import trained_ranges  # noqa: F401
from record import MAKERS

ROOT = Path(__file__).parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns such as 'operators/*' (default: all)")
    patterns = parser.parse_args().names
    chosen: dict[str, Callable[[Path], None]] = {
        name: make for name, make in MAKERS.items() if any(fnmatch(name, pattern) for pattern in patterns)
    }
    if not chosen:
        parser.error(f"no model matches; there are: {', '.join(MAKERS)}")
    for name, make in chosen.items():
        print(name)
        (ROOT / name).parent.mkdir(exist_ok=True)
        make(ROOT / name)


if __name__ == "__main__":
    main()
