"""How results and errors reach Flight SQL clients, also those that stop reading or lose their coordinator."""

import re
import subprocess
import time
from pathlib import Path

import pyarrow as pa
from flight_client import Client
from flight_sql import ask, connect, refusal

MEGABYTE = 2**20
# gRPC clients take messages up to this size by default.
MAX_MESSAGE_BYTES = 4 * MEGABYTE


def sizes(url):
    """A result takes about its own size on the wire, in messages that any client takes."""
    client = Client(url)
    wide = ", ".join(f"concat('x', id % 10) AS c{at}" for at in range(120))
    long = "IF(id < 100, repeat('x', 100000), 'x')"
    # A string takes its bytes and an offset of 4 more, and a list takes another offset.
    for columns, rows, size in [
        ("md5(CAST(id AS string)), upper(concat('a row of text ', 10000 + id))", 20000, 20000 * (36 + 23)),
        (wide, 2000, 2000 * 120 * 6),
        (long, 8000, 100 * 99999 + 8000 * 5),
        (f"array({long})", 8000, 100 * 99999 + 8000 * 9),
    ]:
        batches = client.get("StatementQuery", f"SELECT {columns} FROM range({rows})").to_batches()
        sent = [pa.ipc.get_record_batch_size(batch) for batch in batches]
        assert sum(batch.num_rows for batch in batches) == rows
        assert size <= sum(sent) < 1.1 * size and max(sent) < MAX_MESSAGE_BYTES, (columns[:40], size, sum(sent))


def peak_memory(pid):
    [line] = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM")]
    return int(line.split()[1]) * 1024


def stalled(url, redeal, coordinator):
    """17 Flight SQL clients and a `redeal sql` stop reading, which fills the queue of 19 jobs but for one place."""
    query = "SELECT id, repeat('x', 100000) AS filler FROM range(400)"
    other = Client(url)
    assert other.query("SELECT 1 AS n") == [{"n": 1}]
    idle = peak_memory(coordinator)

    def stall():
        client = Client(url)
        reader = client.open(client.info("StatementQuery", query))
        return reader, reader.read_chunk().data

    readers = [stall() for _ in range(17)]
    command = [redeal, "sql", "--coordinator", url, "--format", "csv", "-e", query]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as native:
        assert native.stdout.readline() == b"id,filler\n"
        assert other.get("StatementQuery", query)["id"].to_pylist() == list(range(400))
        assert other.update("CREATE TABLE t AS SELECT * FROM range(5)") == 5
        assert (taken := peak_memory(coordinator) - idle) < 18 * 16 * MEGABYTE, taken

        # With the last place taken too, a new job gets that of the client that stopped first.
        readers.append(stall())
        while True:
            try:
                assert other.query("SELECT count(*) AS n FROM t") == [{"n": 5}]
                break
            except pa.ArrowException as error:
                assert "the queue is full" in str(error)
                time.sleep(0.2)
        assert "its client had stopped reading" in refusal(readers[0][0].read_all)

        # The others go on where they stopped.
        reader, first = readers[1]
        assert first["id"].to_pylist() + reader.read_all()["id"].to_pylist() == list(range(400))
        assert [int(line.partition(b",")[0]) for line in native.stdout] == list(range(400))
    assert native.returncode == 0


def outcome(url, sql):
    """The gRPC code that ADBC gives for a call that is refused, and the outcome that its message states."""
    try:
        ask(connect(url).cursor(), sql)
    except Exception as error:
        stated = [word for word in ("failed", "partial", "unknown") if f"\noutcome: {word}" in str(error)]
        # ADBC merges some codes into its own UNKNOWN, and names the true one at the end of its message.
        code = re.findall(r"\((\w+); ExecuteQuery", str(error))[-1]
        return {"code": code, "outcome": stated[0] if stated else None, "message": str(error)}
    raise AssertionError(f"{sql} was not refused")
