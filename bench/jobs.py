"""Runs 10,000 jobs through one coordinator, and prints its resident memory along the way."""

import argparse
import tempfile
from pathlib import Path

from cluster import Cluster

JOB = "SELECT id % 3 AS k, count(*) AS n FROM range(100) GROUP BY id % 3;"


def resident_megabytes(pid: int) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run jobs", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to measure")
    redeal = parser.parse_args().redeal.resolve()
    with tempfile.TemporaryDirectory() as work, Cluster(redeal, Path(work), Path(work), 1, False) as cluster:
        for jobs in range(1000, 10_001, 1000):
            cluster.run_sql(JOB * 1000)
            print(f"{jobs:,} jobs: {resident_megabytes(cluster.leader.pid):.0f} MB", flush=True)


if __name__ == "__main__":
    main()
