"""Times xconv beside TensorFlow's converter and beside XNNPACK, and prints the tables of docs/performance.md.

python benchmarks/speed.py [NETWORK...]
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from measure import XCONV, cost, median_cost
from networks import NETWORKS, save

PEERS = [sys.executable, Path(__file__).with_name("peers.py")]
ROUNDS, SECONDS = 5, 0.4
RUNS = {
    "int8, fast": ("int8", "fast", 1),
    "int8, fast, 2 threads": ("int8", "fast", 2),
    "int8, bit-exact": ("int8", "reference", 1),
    "dynamic range, fast": ("dynamic", "fast", 1),
    "float": ("float", "reference", 1),
}

Cell = tuple[float, str]
"""The peer's cost over xconv's, and xconv's own."""


def conversions(folder: Path) -> dict[str, Cell]:
    cells = {}
    for mode, flags in {"float": [], "int8": ["--quantize", "int8", "--calibration", folder / "samples.npy"]}.items():
        theirs = cost(*PEERS, "convert", folder, mode)
        ours = median_cost(XCONV, "convert", folder / "model", "-o", folder / "ours.tflite", *flags)
        cells[f"{mode}, time"] = float(theirs.printed.split()[-1]) / ours.seconds, f"{ours.seconds * 1000:.0f} ms"
        cells[f"{mode}, memory"] = theirs.mebibytes / ours.mebibytes, f"{ours.mebibytes:.0f} MiB"
    return cells


def inference(folder: Path, mode: str, rounding: str, threads: int) -> Cell:
    """Both sides run TensorFlow's file, in turns."""
    file, ratios, times = folder / f"{mode}.tflite", [], []
    flags = ["--rounding", rounding, "--threads", threads, "--seconds", SECONDS, "--json"]
    for _ in range(ROUNDS):
        times.append(json.loads(cost(XCONV, "bench", file, *flags).printed)["median_ms"])
        ratios.append(float(cost(*PEERS, "run", file, threads, SECONDS).printed) / times[-1])
    return statistics.median(ratios), f"{statistics.median(times):.3g} ms"


def print_table(title: str, rows: dict[str, dict[str, Cell]]) -> None:
    columns = list(next(iter(rows.values())))
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(f'{ratio:.3g}x ({own})' for ratio, own in cells.values())} |")
    means = [statistics.geometric_mean(cells[column][0] for cells in rows.values()) for column in columns]
    print(f"| **Geometric mean** | {' | '.join(f'**{mean:.3g}x**' for mean in means)} |")


def main(names: list[str]) -> None:
    converting, running = {}, {}
    for name in names:
        print(name, file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            save(name, Path(folder))
            converting[name] = conversions(Path(folder))
            cost(*PEERS, "convert", folder, "dynamic")
            running[name] = {title: inference(Path(folder), *settings) for title, settings in RUNS.items()}
    print_table("Against TensorFlow's converter", converting)
    print_table("Against XNNPACK", running)


if __name__ == "__main__":
    main(sys.argv[1:] or list(NETWORKS))
