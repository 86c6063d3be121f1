"""Runs a restate of 10 TB on the real coordinator and etcd, with simulated workers, and kills the leader twice."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import data
from cluster import Cluster, cpu_seconds, peak_bytes

WORKERS = 200
SLOTS = 8
# A map task takes 64 MB, and a number of a range counts as four bytes.
NUMBERS_PER_MAP = 16 << 20
STATEMENT = """CREATE TABLE t PARTITIONED BY (p) AS SELECT DISTINCT id, id % 100 AS p FROM range({})
  DISTRIBUTE BY p, cast(round(rand()*10) as INT)"""
POLL_SECONDS = 0.1


def stages_of(cluster: Cluster) -> list[Any]:
    stages: list[Any] = next((job["stages"] for job in cluster.ask("jobs")), [])
    return stages


def wait_for_half(cluster: Cluster, stage: int, client: subprocess.Popen[bytes]) -> None:
    while client.poll() is None:
        stages = stages_of(cluster)
        if stages and stages[stage]["tasks"] and 2 * stages[stage]["done"] >= stages[stage]["tasks"]:
            return
        time.sleep(POLL_SECONDS)
    sys.exit(f"error: the job ended before its fault: {cluster.last_report()['error']}")


def run(redeal: Path, maps: int) -> None:
    build = subprocess.run([redeal, "--version"], check=True, capture_output=True, text=True).stdout
    with (
        tempfile.TemporaryDirectory(dir=data.CACHE) as work,
        Cluster(redeal, Path(work), Path(work), 0, failover=True) as cluster,
    ):
        swarm = str(redeal.with_name("redeal-swarm"))
        cluster.start(swarm, ",".join(cluster.urls), build.removeprefix("redeal").strip(), str(WORKERS), str(SLOTS))
        client = cluster.start_sql(STATEMENT.format(maps * NUMBERS_PER_MAP))
        leader, standby = cluster.leader, cluster.standbys[0]
        peaks: list[int] = []
        takeovers: list[float] = []
        cpu = 0.0
        for turn, stage in enumerate([0, -1]):
            wait_for_half(cluster, stage, client)
            peaks.append(peak_bytes(leader))
            cpu += cpu_seconds(leader)
            leader.kill()
            struck = time.perf_counter()
            while not any(worker["tasks_done"] for worker in cluster.ask("workers")):
                time.sleep(POLL_SECONDS)
            takeovers.append(time.perf_counter() - struck)
            leader, standby = standby, cluster.start_coordinator(cluster.urls[turn])
        status = client.wait()
        report = cluster.last_report()
        if status != 0 or report["leader_changes"] != len(takeovers):
            sys.exit(f"error: the job failed, or a leader lost its lease: {report['error']}")
        tasks = " + ".join(f"{stage['tasks']:,}" for stage in report["stages"])
        peak = max(*peaks, peak_bytes(leader)) / 2**30
        times = " and ".join(f"{seconds:.1f} s" for seconds in takeovers)
        print(f"| {tasks} | {len(report['retries'])} | {cpu + cpu_seconds(leader):.1f} | {peak:.2f} GB | {times} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run control", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--maps", type=int, default=160_000, help="map tasks (default: 160,000)")
    arguments = parser.parse_args()
    data.CACHE.mkdir(parents=True, exist_ok=True)
    print("| Tasks of each stage | Retries | CPU seconds of the leaders | Peak memory | Takeovers |")
    print("|---|---|---|---|---|")
    run(arguments.redeal.resolve(), arguments.maps)


if __name__ == "__main__":
    main()
