"""Runs the restate job with 1, 2 and 4 workers, each on a network host of its own, also over slow links.

The hosts are network namespaces that share this machine's cores, so the figures are costs and not a speed-up.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import data
from compare import LOAD, RESTATE

COORDINATOR = "10.77.0.1:7450"
INSIDE = "REDEAL_BENCH_NAMESPACE"


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {script}"], check=True)


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def bytes_sent(process: subprocess.Popen[bytes]) -> int:
    lines = Path(f"/proc/{process.pid}/net/dev").read_text().splitlines()
    return sum(int(line.split(":")[1].split()[8]) for line in lines if "eth0:" in line)


def start_worker(redeal: str, number: int, rate: str | None, work: str) -> subprocess.Popen[bytes]:
    """It waits in its namespace until it has been given its link."""
    address, limit = f"10.77.0.{number + 2}", f"tc qdisc add dev eth0 root tbf rate {rate} burst 256k latency 50ms"
    steps = ["echo", "read go", f"ip addr add {address}/24 dev eth0", "ip link set eth0 up", limit if rate else "true"]
    flags = ["--coordinator", f"http://{COORDINATOR}", "--listen", f"{address}:7451", "--slots", "1", "--memory", "2GB"]
    script = f'PATH=$PATH:/usr/sbin:/sbin; {"; ".join(steps)}; exec "$@"'
    command = ["unshare", "--net", "sh", "-ec", script, "sh", redeal, "worker", *flags, "--scratch", work]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert worker.stdin and worker.stdout
    worker.stdout.readline()
    shell(f"ip link add port{worker.pid} up master switch type veth peer name eth0 netns {worker.pid}")
    worker.stdin.write(b"\n")
    worker.stdin.close()
    return worker


def run(redeal: str, folder: Path, count: int, rate: str | None) -> str:
    """Prints a row, and returns the output's digest."""
    with tempfile.TemporaryDirectory(dir=folder) as work:

        def call(*arguments: str) -> bytes:
            return subprocess.run([redeal, *arguments], cwd=work, check=True, capture_output=True).stdout

        call("sql", "--seed", "7", "-e", LOAD.format(folder / "target"))
        serve = [redeal, "coordinator", "--listen", COORDINATOR, "--allow-path", str(folder)]
        processes, remote = [subprocess.Popen(serve, cwd=work)], ["--coordinator", f"http://{COORDINATOR}"]
        try:
            processes += [start_worker(redeal, number, rate, work) for number in range(count)]
            while len(json.loads(call("workers", *remote, "--format", "json"))) < count:
                time.sleep(0.05)
            os.sync()
            call("sql", *remote, "--seed", "7", "--report", "report", "-e", RESTATE.format(folder / "source"))
            cpu, sent = sum(map(cpu_seconds, processes)), sum(map(bytes_sent, processes))
        finally:
            for process in processes:
                process.kill()
                process.wait()
        report = json.loads(Path(work, "report").read_text())
    read = sum(file.stat().st_size for name in ["target", "source"] for file in (folder / name).iterdir()) / 2**30
    shuffled, seconds = report["stages"][0]["shuffle_bytes"], report["wall_ms"] / 1000
    sizes = f"{shuffled / 2**20:.0f} MB | {sent / 2**20:.0f} MB"
    print(f"| {count} | {rate or 'unlimited'} | {seconds:.1f} | {sizes} | {cpu / read:.1f} |", flush=True)
    return str(report["output_digest"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run hosts", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--scale", type=int, default=2, help="the TPC-H scale factor (default: 2)")
    parser.add_argument("--rate", default="200mbit", help="what a slow link sends, as tc takes it (default: 200mbit)")
    arguments = parser.parse_args()
    folder = data.folder_of("lineitem", arguments.scale)
    if INSIDE not in os.environ:
        variables = os.environ | {INSIDE: "1", "REDEAL_INSECURE": "1", "REDEAL_LOG": "error"}
        os.execvpe("unshare", ["unshare", "--user", "--map-root-user", "--net", sys.executable, *sys.argv], variables)

    shell("ip link set lo up; ip link add switch up type bridge; ip addr add 10.77.0.1/24 dev switch")
    print(
        "| Workers | Link | Seconds | Shuffled | Sent over links | CPU seconds per GB read |\n|---|---|---|---|---|---|"
    )
    runs = [(1, None), (2, None), (4, None), (2, arguments.rate), (4, arguments.rate)]
    if len({run(str(arguments.redeal.resolve()), folder, count, rate) for count, rate in runs}) != 1:
        sys.exit("error: the runs did not all write the same bytes")


if __name__ == "__main__":
    main()
