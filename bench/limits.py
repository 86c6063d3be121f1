"""Times redeal against itself: under skew, on one row, and on ten times the data in 1 GB."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import data
from compare import LOAD, RESTATE, measure
from results import compare_with_baseline

# Each gives the same rows and work as its even twin, but for where the rows go.
SPREAD = "CASE WHEN l_orderkey % 10 < {hot} THEN 0 ELSE l_suppkey % 12 END"
BY_PARTITION = "CREATE TABLE t PARTITIONED BY (p) AS SELECT *, " + SPREAD + " AS p FROM parquet.`{source}`"
BY_KEY = "CREATE TABLE t AS SELECT * FROM parquet.`{source}` DISTRIBUTE BY " + SPREAD


class Bench:
    def __init__(self, redeal: Path, rounds: int) -> None:
        self.redeal = redeal.resolve()
        self.rounds = rounds
        self.peaks: list[int] = []

    def time(self, statement: str, setup: str = "", *flags: str) -> float:
        with tempfile.TemporaryDirectory(dir=data.CACHE) as folder:
            sql = [str(self.redeal), "sql", "--warehouse", folder, *flags, "-e"]
            measure([*sql, setup])
            seconds, peak, _ = measure([*sql, statement])
            self.peaks.append(peak)
            return seconds

    def restate(self, scale: int, *flags: str) -> float:
        folder = data.folder_of("lineitem", scale)
        return self.time(RESTATE.format(folder / "source"), LOAD.format(folder / "target"), *flags)

    def compare(self, what: str, run: Callable[[], float], baseline: Callable[[], float]) -> None:
        compare_with_baseline(what, run, baseline, self.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run limits", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each (default: 3)")
    arguments = parser.parse_args()
    bench, source = Bench(arguments.redeal, arguments.rounds), data.folder_of("lineitem", 2) / "whole"

    print("| Run, and what it is compared with | Median seconds | Compared with | Ratio |\n|---|---|---|---|")
    for what, statement in [("partition", BY_PARTITION), ("key", BY_KEY)]:
        skewed, even = (statement.format(hot=hot, source=source) for hot in [9, 0])
        bench.compare(f"90% in one {what}; even", partial(bench.time, skewed), partial(bench.time, even))
    bench.compare(
        "a one-row INSERT; `redeal --version`",
        lambda: bench.time("INSERT INTO t VALUES (1)", "CREATE TABLE t (id int)"),
        lambda: measure([str(bench.redeal), "--version"])[0],
    )
    bench.peaks.clear()
    small = ["--memory", "1GB", "--slots", "2"]
    bench.compare(
        "restate at scale 10 in 1 GB; scale 1", lambda: bench.restate(10, *small), lambda: bench.restate(1, *small)
    )
    print(f"\nThe highest peak of memory with `{' '.join(small)}` was {max(bench.peaks) / 2**30:.2f} GB.")


if __name__ == "__main__":
    main()
