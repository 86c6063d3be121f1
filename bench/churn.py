"""Runs the restate on four workers, with and without a shuffle store, and replaces one at each tenth of the job."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import data
from bucket import BUCKET, minio
from cluster import Cluster, cpu_seconds
from compare import LOAD, RESTATE

WORKERS = 4
REPLACEMENTS_PER_JOB = 10
POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Case:
    name: str
    store: str | None = None
    stop: signal.Signals | None = None
    notice: str = "25s"


CASES = [
    Case("Quiet"),
    Case("Quiet, with a store in a folder", "store"),
    Case("Quiet, with a store on MinIO", f"s3://{BUCKET}/shuffle"),
    Case("SIGKILL, with a store in a folder", "store", signal.SIGKILL),
    Case("SIGKILL, with a store on MinIO", f"s3://{BUCKET}/shuffle", signal.SIGKILL),
    Case("SIGTERM with a notice of 1 s, and no store", None, signal.SIGTERM, "1s"),
]


@dataclass
class Result:
    seconds: float
    cpu_seconds: float
    replaced: int
    retries: int
    digest: str


def run(redeal: Path, folder: Path, case: Case, quiet_cpu: float) -> Result:
    with tempfile.TemporaryDirectory(dir=folder) as work:
        load = [str(redeal), "sql", "-e", LOAD.format(folder / "target")]
        subprocess.run(load, cwd=work, check=True, capture_output=True)
        os.sync()
        cluster = Cluster(redeal, Path(work), folder, WORKERS, failover=False)
        cluster.coordinator_flags = ["--shuffle-store", case.store] if case.store else []
        cluster.worker_flags = ["--drain-timeout", case.notice]
        with cluster:
            # No process is waited for, so each keeps its CPU time after it has ended.
            def spent() -> float:
                return sum(cpu_seconds(process) for process in [cluster.leader, *cluster.workers])

            before, started, replaced = spent(), time.perf_counter(), 0
            client = cluster.start_sql(RESTATE.format(folder / "source"))
            while client.poll() is None:
                if case.stop and spent() - before >= (replaced + 1) * quiet_cpu / REPLACEMENTS_PER_JOB:
                    os.kill(cluster.workers[replaced].pid, case.stop)
                    cluster.workers.append(cluster.start_worker())
                    replaced += 1
                time.sleep(POLL_SECONDS)
            seconds, cpu, report = time.perf_counter() - started, spent() - before, cluster.last_report()
            if client.returncode != 0:
                sys.exit(f"error: {case.name}: {report['error']}")
            # The store is cleaned in the background, which must not slow the next run.
            time.sleep(2 if case.store else 0)
            return Result(seconds, cpu, replaced, len(report["retries"]), report["output_digest"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run churn", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--scale", type=int, default=2, help="the TPC-H scale factor (default: 2)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each case (default: 3)")
    arguments = parser.parse_args()
    folder = data.folder_of("lineitem", arguments.scale)

    results: dict[Case, list[Result]] = {case: [] for case in CASES}
    quiet = results[CASES[0]]
    with tempfile.TemporaryDirectory(dir=folder) as objects, minio(Path(objects) / "minio"):
        for _ in range(arguments.rounds):
            for case, runs in results.items():
                runs.append(run(arguments.redeal.resolve(), folder, case, quiet[-1].cpu_seconds if quiet else 0))
                print(f"{case.name}: {runs[-1].seconds:.1f} s, {runs[-1].cpu_seconds:.1f} CPU s", file=sys.stderr)
    if len({result.digest for runs in results.values() for result in runs}) != 1:
        sys.exit("error: the runs did not all write the same bytes")

    def median(runs: list[Result], figure: str) -> float:
        return float(statistics.median(getattr(result, figure) for result in runs))

    print("| Run | Workers replaced | Retries | CPU seconds | To the quiet run | Seconds | To the quiet run |")
    print("|---|---|---|---|---|---|---|")
    for case, runs in results.items():
        cells = [case.name, f"{median(runs, 'replaced'):.0f}", f"{median(runs, 'retries'):.0f}"]
        for figure in ["cpu_seconds", "seconds"]:
            cells += [f"{median(runs, figure):.1f}", f"{median(runs, figure) / median(quiet, figure):.2f}"]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
