"""Times the restate job on three workers: undisturbed, and with a fault when half of its writers have finished."""

import argparse
import os
import signal
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import data
from cluster import POLL_SECONDS, Cluster
from compare import LOAD, RESTATE

# The signal for the leader, and whether a worker is killed.
FAULTS: dict[str, tuple[signal.Signals | None, bool]] = {
    "none": (None, False),
    "SIGKILL of a worker": (None, True),
    "SIGKILL of the leader": (signal.SIGKILL, False),
    "SIGSTOP of the leader": (signal.SIGSTOP, False),
    "SIGKILL of both": (signal.SIGKILL, True),
}


@dataclass
class Result:
    seconds: float
    # From the leader's end until a task has finished under the next one.
    standstill: float
    digest: str


def wait_for_half_of_the_writers(cluster: Cluster) -> None:
    while True:
        stages = [job["stages"][-1] for job in cluster.ask("jobs") if job["stages"]]
        if any(stage["tasks"] and 2 * stage["done"] >= stage["tasks"] for stage in stages):
            return
        if cluster.processes[-1].poll() is not None:
            sys.exit("error: the job ended before its fault")
        time.sleep(POLL_SECONDS)


def run(redeal: Path, folder: Path, fault: str) -> Result:
    leader_signal, kills_worker = FAULTS[fault]
    with (
        tempfile.TemporaryDirectory(dir=folder) as work,
        Cluster(redeal, Path(work), folder, 3, failover=True) as cluster,
    ):
        cluster.run_sql(LOAD.format(folder / "target"))
        os.sync()
        started = time.perf_counter()
        client = cluster.start_sql(RESTATE.format(folder / "source"))
        wait_for_half_of_the_writers(cluster)
        struck = time.perf_counter()
        if kills_worker:
            cluster.workers[0].kill()
        if leader_signal:
            cluster.leader.send_signal(leader_signal)
            while not any(worker["tasks_done"] for worker in cluster.ask("workers")):
                time.sleep(POLL_SECONDS)
        standstill = time.perf_counter() - struck
        status = client.wait()
        seconds, report = time.perf_counter() - started, cluster.last_report()
        if status != 0 or bool(report["retries"]) < kills_worker or report["leader_changes"] != bool(leader_signal):
            sys.exit(f"error: the job failed, or its fault missed it: {report}")
        return Result(seconds, standstill, report["output_digest"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run recovery", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--scale", type=int, default=2, help="the TPC-H scale factor (default: 2)")
    parser.add_argument("--rounds", type=int, default=3, help="runs with each fault (default: 3)")
    arguments = parser.parse_args()
    folder = data.folder_of("lineitem", arguments.scale)

    results: dict[str, list[Result]] = {fault: [] for fault in FAULTS}
    for _ in range(arguments.rounds):
        for fault, runs in results.items():
            runs.append(run(arguments.redeal.resolve(), folder, fault))
    if len({result.digest for runs in results.values() for result in runs}) != 1:
        sys.exit("error: the runs did not all write the same bytes")

    quiet = statistics.median(result.seconds for result in results["none"])
    print("| Fault | Median seconds (range) | To the quiet run | Longest standstill |\n|---|---|---|---|")
    for fault, runs in results.items():
        times = [result.seconds for result in runs]
        median, spread = statistics.median(times), f"{min(times):.2f} to {max(times):.2f}"
        standstill = f"{max(result.standstill for result in runs):.1f} s" if FAULTS[fault][0] else ""
        print(f"| {fault} | {median:.2f} ({spread}) | {median / quiet:.2f} | {standstill} |")


if __name__ == "__main__":
    main()
