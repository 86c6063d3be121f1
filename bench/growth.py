"""Measures how redeal's cost grows: with map tasks, with data, and with the skew of a join."""

import argparse
import json
import os
import resource
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

import data
from cluster import Cluster, cpu_seconds, peak_bytes
from compare import measure

SMALL = ["--memory", "1GB", "--slots", "2"]

# A number of a range counts as four bytes of input.
MANY_TASKS = """SET redeal.task.inputSize = {input_size};
  CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES ('delta.targetFileSize' = '192KB') AS
  SELECT DISTINCT id, xxhash64(id) AS a, xxhash64(id, 1) AS b, id % 20 AS p FROM range({rows})
  DISTRIBUTE BY p, cast(round(rand()*10) as INT)"""

# Each copy of the data at scale 2 gets order keys of its own.
COPY = """SELECT l_orderkey + {offset} AS l_orderkey, * EXCEPT (l_orderkey) FROM parquet.`{folder}`"""
ONE_PARTITION = "CREATE TABLE t AS SELECT DISTINCT * FROM ({}) DISTRIBUTE BY cast(round(rand()*10) as INT)"
KEYS_PER_COPY = 1 << 24

JOINED_ROWS = 5_000_000
SIDE = """CREATE TABLE {name} AS
  SELECT id, {key} AS k, md5(string(id)) || left(sha1(string(id)), 12) AS text FROM range({rows})"""
KEYS = {"even": "id", "hot": "if(id % 10 = 0, id, 7)", "nulls": "if(id % 10 = 0, id, NULL)"}
JOIN = "SELECT count(*) AS n, count(b.id) AS matched, max(a.text), max(b.text) FROM {} a LEFT JOIN {} b ON a.k = b.k"


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    printed: str
    report: Any


def run(redeal: Path, warehouse: str, statement: str) -> Run:
    def children_cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    report = Path(warehouse) / "report.jsonl"
    flags = ["--warehouse", warehouse, "--scratch", warehouse, "--report", str(report), "--format", "jsonl", *SMALL]
    before = children_cpu()
    seconds, peak, printed = measure([str(redeal), "sql", *flags, "-e", statement])
    return Run(seconds, children_cpu() - before, peak, printed, json.loads(report.read_text().splitlines()[-1]))


def tasks_of(report: Any) -> str:
    return " + ".join(f"{stage['tasks']:,}" for stage in report["stages"])


def many_tasks(redeal: Path) -> None:
    print("| Rows | Tasks of each stage | Blocks | Maps times writers, for each block | CPU seconds | Peaks, MB |")
    print("|---|---|---|---|---|---|")
    for rows, maps in [(2_048_000, 2000), (20_480_000, 2000), (20_480_000, 20_000)]:
        with tempfile.TemporaryDirectory(dir=data.CACHE) as work:
            cluster = Cluster(redeal, Path(work), Path(work), 2, failover=False)
            cluster.worker_flags = ["--memory", "512MB"]
            with cluster:
                os.sync()
                cluster.run_sql(MANY_TASKS.format(rows=rows, input_size=4 * rows // maps))
                processes = [cluster.leader, *cluster.workers]
                cpu = sum(cpu_seconds(process) for process in processes)
                peaks = ", ".join(str(peak_bytes(process) >> 20) for process in processes)
                report = cluster.last_report()
            found = duckdb.execute(f"SELECT count(*), sum(id) FROM '{work}/warehouse/t/*/*.parquet'").fetchone()
            if found != (rows, rows * (rows - 1) // 2):
                sys.exit(f"error: the table has other rows than the range: {found}")
        blocks = sum(stage["shuffle_blocks"] for stage in report["stages"])
        pairs = report["stages"][0]["tasks"] * report["stages"][-1]["tasks"]
        print(
            f"| {rows:,} | {tasks_of(report)} | {blocks:,} | {pairs / blocks:.1f} | {cpu:.1f} | {peaks} |", flush=True
        )


def one_partition(redeal: Path, scales: list[int]) -> None:
    folder = data.folder_of("lineitem", 2)
    input_bytes = sum(file.stat().st_size for name in ["target", "source"] for file in (folder / name).iterdir())
    # The rows are compared by their keys within each copy, and a column from either end.
    summary = f"SELECT count(*), sum(hash(l_orderkey % {KEYS_PER_COPY}, l_linenumber, l_comment)) FROM '{{}}/*.parquet'"
    rows, total = duckdb.execute(summary.format(folder / "whole")).fetchall()[0]
    print("| Scale | Tasks of each stage | Files | Seconds | CPU seconds for each GB read | Peak memory |")
    print("|---|---|---|---|---|---|")
    for scale in scales:
        copies = scale // 2
        arms = [
            COPY.format(offset=copy * KEYS_PER_COPY, folder=folder / name)
            for name in ["target", "source"]
            for copy in range(copies)
        ]
        with tempfile.TemporaryDirectory(dir=data.CACHE) as work:
            result = run(redeal, work, ONE_PARTITION.format(" UNION ALL ".join(arms)))
            if duckdb.execute(summary.format(f"{work}/t")).fetchone() != (rows * copies, total * copies):
                sys.exit(f"error: the table at scale {scale} has other rows than its input")
        cost = result.cpu_seconds / (copies * input_bytes / 2**30)
        figures = f"{result.report['files_written']} | {result.seconds:.1f} | {cost:.1f}"
        print(f"| {scale} | {tasks_of(result.report)} | {figures} | {result.peak_bytes / 2**30:.2f} GB |", flush=True)


def skewed_joins(redeal: Path, rounds: int) -> None:
    cases = [
        ("Even keys", "even", "even", JOINED_ROWS),
        ("90% of the left rows have one key", "hot", "even", JOINED_ROWS),
        ("90% of the left keys are NULL", "nulls", "even", JOINED_ROWS // 10),
        ("90% of the keys of both sides are NULL", "nulls", "nulls", JOINED_ROWS // 10),
    ]
    times: dict[str, list[float]] = {name: [] for name, *_ in cases}
    with tempfile.TemporaryDirectory(dir=data.CACHE) as work:
        run(redeal, work, ";".join(SIDE.format(name=name, key=key, rows=JOINED_ROWS) for name, key in KEYS.items()))
        for _ in range(rounds):
            for name, left, right, matched in cases:
                result = run(redeal, work, JOIN.format(left, right))
                found = json.loads(result.printed)
                if (found["n"], found["matched"]) != (JOINED_ROWS, matched):
                    sys.exit(f"error: {name}: {found}")
                times[name].append(result.seconds)
    even = statistics.median(times[cases[0][0]])
    print("| Left join | Median seconds | To the even join |\n|---|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {statistics.median(seconds):.2f} | {statistics.median(seconds) / even:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run growth", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--only", choices=["tasks", "data", "joins"], help="one part alone")
    parser.add_argument("--scale", type=int, default=30, help="the largest scale, an even number (default: 30)")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each join (default: 5)")
    arguments = parser.parse_args()
    redeal = arguments.redeal.resolve()
    data.CACHE.mkdir(parents=True, exist_ok=True)
    if arguments.only in (None, "tasks"):
        many_tasks(redeal)
    if arguments.only in (None, "data"):
        one_partition(redeal, [2, arguments.scale, 2])
    if arguments.only in (None, "joins"):
        skewed_joins(redeal, arguments.rounds)


if __name__ == "__main__":
    main()
