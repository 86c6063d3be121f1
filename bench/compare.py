"""Times redeal and its peers in turn on the same data, checks every result, and prints a Markdown table."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from deltalake import DeltaTable

import chart
import data

# A copy decodes and encodes the rows with no shuffle, which redeal never does. It is the floor for the others.
WORKLOADS = ["restate", "repartition", "copy"]
PEERS = ["DuckDB", "Polars"]
# These are installed only when they are asked for. Spark needs Java.
FURTHER_PEERS = {"DataFusion": "datafusion", "Spark": "pyspark"}
FILES_PER_RESTATED_PARTITION = 11

LOAD = "CREATE TABLE t PARTITIONED BY (ship_year, l_returnflag) AS SELECT * FROM parquet.`{}`"
RESTATE = """INSERT OVERWRITE TABLE t PARTITION (`ship_year`, `l_returnflag`)
  SELECT * FROM t UNION DISTINCT SELECT * FROM parquet.`{}`
  DISTRIBUTE BY ship_year, l_returnflag, cast(round(rand()*10) as INT)"""

# A child's peak memory starts at its parent's size, so a small process starts the one that is measured.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass
class Result:
    seconds: float
    peak_bytes: int
    output_bytes: int


def measure(command: list[str]) -> tuple[float, int, str]:
    """Runs a process. Returns its seconds, its peak resident bytes and what it printed."""
    # Pages that an earlier run left unwritten would otherwise be paid for by this one.
    os.sync()
    process = subprocess.run([sys.executable, "-S", "-c", LAUNCHER, *command], capture_output=True, text=True)
    if process.returncode != 0:
        sys.exit(f"error: {' '.join(command)} failed:\n{process.stderr}")
    *printed, usage = process.stdout.splitlines()
    seconds, peak = usage.split()
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024), "\n".join(printed)


def time_peer(
    engine: str, workload: str, folder: Path, output: Path, python: str = sys.executable
) -> tuple[float, int]:
    """Returns the seconds of the job alone, without the start of its process, and the peak resident bytes."""
    script = Path(__file__).with_name("peers.py")
    _, peak, printed = measure([python, str(script), engine, workload, str(folder), str(output)])
    return float(printed), peak


class Bench:
    def __init__(self, redeal: Path, folder: Path) -> None:
        self.redeal = redeal
        self.folder = folder
        self.output = folder / "output"
        self.expected = data.fingerprint(sorted((folder / "whole").iterdir()))

    def run(self, engine: str, workload: str) -> Result:
        shutil.rmtree(self.output, ignore_errors=True)
        seconds, peak, files = self.run_redeal(workload) if engine == "redeal" else self.run_peer(engine, workload)
        if data.fingerprint(files) != self.expected:
            sys.exit(f"error: {engine} gave the wrong rows for {workload}")
        result = Result(seconds, peak, sum(file.stat().st_size for file in files))
        shutil.rmtree(self.output)
        return result

    def run_redeal(self, workload: str) -> tuple[float, int, list[Path]]:
        """Times the whole process, with its default settings, commit and fsync."""
        sql = [str(self.redeal), "sql", "--warehouse", str(self.output), "-e"]
        statement = LOAD.format(self.folder / "whole")
        if workload == "restate":
            measure([*sql, LOAD.format(self.folder / "target")])
            statement = RESTATE.format(self.folder / "source")
        seconds, peak, _ = measure([*sql, statement])
        files = [Path(path) for path in DeltaTable(self.output / "t").file_uris()]
        per_partition = set(Counter(file.parent for file in files).values())
        if workload == "restate" and per_partition != {FILES_PER_RESTATED_PARTITION}:
            sys.exit(f"error: redeal wrote {sorted(per_partition)} files a partition")
        return seconds, peak, files

    def run_peer(self, engine: str, workload: str) -> tuple[float, int, list[Path]]:
        seconds, peak = time_peer(engine, workload, self.folder, self.output)
        return seconds, peak, sorted(self.output.rglob("*.parquet"))


def print_rows(workload: str, results: dict[str, list[Result]]) -> dict[str, float]:
    """Returns each row's median by its label."""
    medians = {engine: statistics.median(run.seconds for run in runs) for engine, runs in results.items()}
    fastest_peer = min(medians[peer] for peer in PEERS)
    for engine, runs in results.items():
        name = engine if engine == "redeal" else f"{engine} {version(FURTHER_PEERS.get(engine, engine))}"
        spread = f"{min(run.seconds for run in runs):.2f} to {max(run.seconds for run in runs):.2f}"
        peak = statistics.median(run.peak_bytes for run in runs) / 2**30
        size = statistics.median(run.output_bytes for run in runs) / 2**20
        times = f"{medians[engine]:.2f} ({spread}) | {medians[engine] / fastest_peer:.2f}"
        # Spark's work is done by a Java process that outlives the one which is measured.
        memory = "" if engine == "Spark" else f"{peak:.1f} GB"
        print(f"| {workload} | {name} | {times} | {memory} | {size:.0f} MB |", flush=True)
    return {f"{workload}: {engine}": median for engine, median in medians.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--scale", type=int, default=2, help="TPC-H's scale factor, or its like (default: 2)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each engine (default: 3)")
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: all")
    parser.add_argument("--data", choices=data.SHAPES, default="lineitem", help="default: lineitem")
    parser.add_argument("--peer", choices=FURTHER_PEERS, action="append", default=[], help="besides DuckDB and Polars")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the times in")
    arguments = parser.parse_args()

    if arguments.peer:
        data.install_requirements()
    folder = data.folder_of(arguments.data, arguments.scale)
    bench = Bench(arguments.redeal, folder)
    print(
        f"Scale {arguments.scale}, {bench.expected[0]:,} rows out, {os.cpu_count()} cores, {arguments.rounds} rounds\n"
    )
    print("| Workload | Engine | Median seconds (range) | To the faster peer | Peak memory | Output |")
    print("|---|---|---|---|---|---|")
    medians: dict[str, float] = {}
    for workload in arguments.workload or WORKLOADS:
        engines = PEERS if workload == "copy" else ["redeal", *PEERS, *arguments.peer]
        results: dict[str, list[Result]] = {engine: [] for engine in engines}
        for number in range(arguments.rounds):
            # Spark takes ten times as long as the others, so its noise hardly matters.
            for engine in (engine for engine in engines if engine != "Spark" or number == 0):
                results[engine].append(bench.run(engine, workload))
        medians |= print_rows(workload, results)
    if arguments.chart:
        chart.draw(arguments.chart, f"{bench.expected[0]:,} rows on {os.cpu_count()} cores; shorter is better", medians)


if __name__ == "__main__":
    main()
