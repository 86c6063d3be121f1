"""Times a job that reads 10,000 small files from a bucket, with and without a delay before each request."""

import argparse
import asyncio
import io
import os
import statistics
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import duckdb
from deltalake import DeltaTable

import data
from bucket import BUCKET, KEY, minio
from cluster import free_address
from compare import LOAD, measure

ROWS_PER_FILE = 500
UPLOADS_AT_ONCE = 8


class Proxy:
    """Passes connections on to a server, and holds back the start of each request."""

    def __init__(self, server: str) -> None:
        self.server = server.split(":")
        self.address = free_address()
        self.delay_seconds = 0.0
        listening = threading.Event()
        threading.Thread(target=lambda: asyncio.run(self.serve(listening)), daemon=True).start()
        listening.wait()

    async def serve(self, listening: threading.Event) -> None:
        host, port = self.address.split(":")
        server = await asyncio.start_server(self.pass_on, host, port, backlog=1024)
        listening.set()
        await server.serve_forever()

    async def pass_on(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(*self.server)
        # A client sends its next request on a connection only after the answer to the last.
        is_answered = True

        async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
            nonlocal is_answered
            while piece := await source.read(1 << 20):
                starts_request = is_answered and source is from_client
                is_answered = source is from_server
                if starts_request:
                    await asyncio.sleep(self.delay_seconds)
                target.write(piece)
                await target.drain()
            target.close()

        await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client), return_exceptions=True)


def upload(source: Path, address: str, count: int) -> tuple[int, int]:
    """Stores the first rows of the data as so many files. Returns the fingerprint of those rows."""
    parquet = import_module("pyarrow.parquet")
    options = {"access_key": KEY, "secret_key": KEY, "region": "us-east-1", "scheme": "http"}
    store = import_module("pyarrow.fs").S3FileSystem(endpoint_override=address, allow_delayed_open=True, **options)
    connection = duckdb.connect()
    rows: Any = connection.sql(f"FROM '{source}/*.parquet' LIMIT {count * ROWS_PER_FILE}").to_arrow_table()

    def put(number: int) -> None:
        encoded = io.BytesIO()
        parquet.write_table(rows.slice(number * ROWS_PER_FILE, ROWS_PER_FILE), encoded)
        with store.open_output_stream(f"{BUCKET}/small/{number:05}.parquet") as file:
            file.write(encoded.getvalue())

    with ThreadPoolExecutor(UPLOADS_AT_ONCE) as pool:
        list(pool.map(put, range(count)))
    return data.fingerprint_of(duckdb.from_arrow(rows))


def load(redeal: Path, proxy: Proxy, delay_seconds: float, expected: tuple[int, int]) -> float:
    proxy.delay_seconds = delay_seconds
    with tempfile.TemporaryDirectory(dir=data.CACHE) as work:
        seconds, _, _ = measure([str(redeal), "sql", "--warehouse", work, "-e", LOAD.format(f"s3://{BUCKET}/small")])
        if data.fingerprint([Path(path) for path in DeltaTable(Path(work) / "t").file_uris()]) != expected:
            sys.exit("error: redeal gave the wrong rows")
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run latency", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--files", type=int, default=10_000, help="files of 500 rows each (default: 10,000)")
    parser.add_argument("--delay", type=int, default=20, help="milliseconds before each request (default: 20)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each case (default: 3)")
    arguments = parser.parse_args()
    folder = data.folder_of("lineitem", 2)
    with tempfile.TemporaryDirectory(dir=data.CACHE) as objects, minio(Path(objects) / "minio") as address:
        expected = upload(folder / "whole", address, arguments.files)
        proxy = Proxy(address)
        os.environ["AWS_ENDPOINT_URL"] = f"http://{proxy.address}"
        delays = [0, arguments.delay / 1000]
        rounds = [[load(arguments.redeal, proxy, own, expected) for own in delays] for _ in range(arguments.rounds)]
    direct, delayed = (statistics.median(column) for column in zip(*rounds, strict=True))
    print("| Files | Median seconds with the delay | Without it | Ratio |\n|---|---|---|---|")
    print(f"| {arguments.files:,} | {delayed:.2f} | {direct:.2f} | {delayed / direct:.2f} |")


if __name__ == "__main__":
    main()
