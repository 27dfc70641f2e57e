"""Times whole processes."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

XCONV = Path(__file__).parent.parent / "target/release/xconv"

# A child's peak memory starts from its parent's, so the parent is this small one.
STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    mebibytes: float
    printed: str


def cost(*command: object) -> Cost:
    done = subprocess.run([sys.executable, "-S", "-c", STOPWATCH, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    printed, _, figures = done.stdout.strip().rpartition("\n")
    seconds, mebibytes = map(float, figures.split())
    return Cost(seconds, mebibytes, printed)


def median_cost(*command: object) -> Cost:
    return sorted(cost(*command) for _ in range(3))[1]
