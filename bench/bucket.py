"""A bucket on a MinIO server on loopback."""

import os
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster import POLL_SECONDS, ROOT, free_address

BUCKET = "lake"
KEY = "bench-key"


@contextmanager
def minio(folder: Path) -> Iterator[str]:
    """Runs MinIO on loopback, and points every process that is started meanwhile at it. Gives its address."""
    address = free_address()
    (folder / BUCKET).mkdir(parents=True)
    program = subprocess.run([ROOT / "scripts/server", "minio"], check=True, stdout=subprocess.PIPE, text=True).stdout
    os.environ.update(MINIO_ROOT_USER=KEY, MINIO_ROOT_PASSWORD=KEY, AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=KEY)
    os.environ.update(MINIO_UPDATE="off", MINIO_BROWSER="off", MINIO_CALLHOME_ENABLE="off")
    os.environ.update(AWS_ENDPOINT_URL=f"http://{address}", AWS_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
    command = [
        program.strip(),
        "server",
        str(folder),
        "--quiet",
        "--certs-dir",
        f"{folder}-certs",
        "--address",
        address,
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_ready(address):
                time.sleep(POLL_SECONDS)
            yield address
        finally:
            server.kill()


def is_ready(address: str) -> bool:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{address}/minio/health/cluster"):
            return True
    except OSError:
        return False
