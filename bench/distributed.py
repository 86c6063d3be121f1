"""Times the restate on two worker processes with etcd, beside the restate in one process and Sail's local cluster."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import data
from cluster import Cluster
from compare import LOAD, RESTATE, time_peer
from limits import Bench

SCALE = 2


def sail_python() -> str:
    """Sail's client cannot share an environment with Spark."""
    venv = data.CACHE / "sail-venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    requirements = Path(__file__).with_name("sail-requirements.txt")
    subprocess.run([venv / "bin/pip", "install", "--quiet", "--requirement", requirements], check=True)
    return str(venv / "bin/python")


def restate_on_sail(python: str, folder: Path, expected: tuple[int, int]) -> float:
    with tempfile.TemporaryDirectory(dir=data.CACHE) as work:
        output = Path(work) / "t"
        seconds, _ = time_peer("Sail", "restate", folder, output, python)
        if data.fingerprint(sorted(output.rglob("*.parquet"))) != expected:
            sys.exit("error: Sail gave the wrong rows")
        return seconds


def restate_on_cluster(redeal: Path, folder: Path) -> float:
    with (
        tempfile.TemporaryDirectory(dir=folder) as work,
        Cluster(redeal, Path(work), folder, workers=2, failover=True) as cluster,
    ):
        cluster.run_sql(LOAD.format(folder / "target"))
        os.sync()
        started = time.perf_counter()
        cluster.run_sql(RESTATE.format(folder / "source"))
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run distributed", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each (default: 3)")
    arguments = parser.parse_args()
    folder = data.folder_of("lineitem", SCALE)
    expected = data.fingerprint(sorted((folder / "whole").iterdir()))
    python = sail_python()
    bench = Bench(arguments.redeal, arguments.rounds)
    runs: dict[str, Callable[[], float]] = {
        "redeal on two workers, with etcd": lambda: restate_on_cluster(bench.redeal, folder),
        "redeal in one process": lambda: bench.restate(SCALE),
        "Sail's local cluster": lambda: restate_on_sail(python, folder, expected),
    }
    rounds = [[run() for run in runs.values()] for _ in range(arguments.rounds)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("| Run | Median seconds | Ratio of the first row to this one |\n|---|---|---|")
    for name, median in zip(runs, medians, strict=True):
        print(f"| {name} | {median:.2f} | {medians[0] / median:.2f} |")


if __name__ == "__main__":
    main()
