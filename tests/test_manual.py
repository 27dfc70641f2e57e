"""Runs the examples of the README and the manual: each page's `sh` and `python` blocks, in order, in one folder.

A block marked `console` is not run. Rust examples are doctests.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    for name in ("testdata", "templates"):
        (tmp_path / name).symlink_to(ROOT / name)
    for language, code in blocks(page):
        # The installed command is the one that cargo would build.
        command = ["sh", "-ec", code.replace("cargo run --release --", "xconv")]
        subprocess.run(command if language == "sh" else [sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
