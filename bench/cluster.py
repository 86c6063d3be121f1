"""A cluster of real processes on loopback: one-slot workers, and one coordinator or two with etcd."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
POLL_SECONDS = 0.05


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """The CPU time of a process that runs, or that has ended and has not been waited for."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_bytes(process: subprocess.Popen[bytes]) -> int:
    """The most memory that a running process has had resident."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


class Cluster:
    """The first coordinator leads. Every process is killed when the `with` block ends."""

    def __init__(self, redeal: Path, folder: Path, data: Path, workers: int, failover: bool) -> None:
        self.redeal = str(redeal)
        self.folder = folder
        self.processes: list[subprocess.Popen[bytes]] = []
        self.etcd = f"http://{free_address()}"
        self.urls = [f"http://{free_address()}" for _ in range(2 if failover else 1)]
        self.failover = failover
        self.flags = ["--coordinator", ",".join(self.urls)]
        self.data = data
        self.size = workers
        # These may be set before the `with` block.
        self.coordinator_flags: list[str] = []
        self.worker_flags: list[str] = []

    def __enter__(self) -> "Cluster":
        try:
            self.start_all()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.send_signal(signal.SIGKILL)
            process.wait()

    def start_etcd(self) -> None:
        etcd = subprocess.run([ROOT / "scripts/server", "etcd"], check=True, stdout=subprocess.PIPE, text=True).stdout
        addresses = ["--listen-client-urls", self.etcd, "--advertise-client-urls", self.etcd]
        self.start(etcd.strip(), "--data-dir", "etcd", *addresses, "--listen-peer-urls", f"http://{free_address()}")

    def start_all(self) -> None:
        if self.failover:
            self.start_etcd()
        self.leader = self.start_coordinator(self.urls[0])
        self.workers = [self.start_worker() for _ in range(self.size)]
        while len(self.ask("workers")) < self.size:
            time.sleep(POLL_SECONDS)
        self.standbys = [self.start_coordinator(url) for url in self.urls[1:]]

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("a") as log:
            self.processes.append(subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log))
        return self.processes[-1]

    def start_coordinator(self, url: str) -> subprocess.Popen[bytes]:
        listen = ["--listen", url.removeprefix("http://")]
        etcd = ["--etcd", self.etcd] if self.failover else []
        return self.start(
            self.redeal, "coordinator", *listen, *etcd, "--allow-path", str(self.data), *self.coordinator_flags
        )

    def start_worker(self) -> subprocess.Popen[bytes]:
        return self.start(
            self.redeal, "worker", *self.flags, "--slots", "1", "--scratch", "scratch", *self.worker_flags
        )

    def start_sql(self, statement: str) -> subprocess.Popen[bytes]:
        return self.start(self.redeal, "sql", *self.flags, "--seed", "7", "--report", "report.jsonl", "-e", statement)

    def run_sql(self, statement: str) -> None:
        if self.start_sql(statement).wait() != 0:
            raise RuntimeError(self.last_report()["error"])

    def ask(self, *question: str) -> Any:
        command = [self.redeal, *question, *self.flags, "--format", "json"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def last_report(self) -> Any:
        return json.loads((self.folder / "report.jsonl").read_text().splitlines()[-1])
