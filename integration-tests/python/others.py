"""The other engines that the tests use: to make inputs, to read redeal's tables, and as an oracle.

Usage: others.py [MODULE.]FUNCTION ARGUMENT...    It runs in the test's folder, and prints the result as JSON.
"""

import json
import os
import pty
import struct
import subprocess
import sys
import zlib
from collections import Counter
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import deltalake
import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq


def lineitem():
    """TPC-H lineitem in small row groups, as `whole`, `target` (80%) and `arrivals` (40%)."""
    subprocess.run(["tpchgen-cli", "parquet", "--scale-factor=0.01", "--tables=lineitem"], check=True)
    rows = duckdb.sql(
        "SELECT * EXCLUDE (l_returnflag), year(l_shipdate)::INT AS ship_year, l_returnflag FROM 'lineitem.parquet'"
    )
    for name, condition in [("whole", "true"), ("target", "l_orderkey % 10 < 8"), ("arrivals", "l_orderkey % 10 >= 6")]:
        Path(name).mkdir()
        pq.write_table(rows.filter(condition).to_arrow_table(), f"{name}/0.parquet", row_group_size=4000)
    return len(rows)


def location(table):
    """In a bucket, the readers take the test's key and endpoint from the environment."""
    return f"{os.environ.get('REDEAL_WAREHOUSE', 'warehouse')}/{table}"


def read_by_each(table):
    path = location(table)
    return {"deltalake": deltalake.DeltaTable(path).to_pyarrow_table(), "polars": polars.read_delta(path).to_arrow()}


def compare_with_whole(table):
    """For each reader, the rows of `whole` that the table lacks, and the rows that it has beyond those."""
    whole = duckdb.read_parquet("whole/*.parquet")
    result = {}
    for reader, rows in read_by_each(table).items():
        found = duckdb.from_arrow(rows).select(*whole.columns)
        expected, found = Counter(whole.fetchall()), Counter(found.fetchall())
        result[reader] = {"lost": (expected - found).total(), "extra": (found - expected).total()}
    return result


def read(table):
    """The table's rows by `id`, on which both readers must agree. Maps are lists of pairs."""
    by_deltalake = read_by_each(table)["deltalake"].sort_by("id")
    by_polars = polars.read_delta(location(table)).sort("id")
    assert polars.from_arrow(by_deltalake).equals(by_polars), (by_deltalake, by_polars)
    return by_deltalake.to_pylist()


def count_where(table, condition):
    """Counts with a filter, so that each reader skips files by the statistics in the log."""
    path = f"warehouse/{table}"
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(path))
    by_deltalake = query.execute(f"SELECT id FROM t WHERE {condition}").read_all().num_rows
    return [by_deltalake, polars.scan_delta(path).filter(polars.sql_expr(condition)).collect().height]


def file_columns(table, *columns):
    """The values of some columns in each live file, in the file's order."""
    files = deltalake.DeltaTable(f"warehouse/{table}").file_uris()
    return [pq.ParquetFile(file).read(list(columns)).to_pydict() for file in files]


def oracle(*queries):
    """DuckDB's rows for each query, over the folders that `lineitem` made."""
    for name in ["whole", "target", "arrivals"]:
        duckdb.read_parquet(f"{name}/*.parquet").create_view(name)
    duckdb.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
    return [duckdb.sql(query).to_arrow_table().to_pylist() for query in queries]


def write_files(files):
    """Takes JSON: each path with its rows."""
    for path, rows in json.loads(files).items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), path)


def write_with_duckdb():
    duckdb.sql("COPY (SELECT INTERVAL 3 YEAR AS i) TO 'interval.parquet'")
    duckdb.sql("COPY (SELECT unnest([-2000000000, 2000000000])::int AS v) TO 'v2.parquet' (PARQUET_VERSION v2)")
    duckdb.sql("COPY (SELECT 'infinity'::date AS d, 'infinity'::timestamp AS t) TO 'infinite.parquet'")


def write_long_texts():
    """Writes two small files whose many rows share three long texts."""
    keys = pa.array([row % 3 for row in range(20_000)], pa.int32())
    texts = pa.DictionaryArray.from_arrays(keys, [letter * 300_000 for letter in "xyz"])
    pq.write_table(pa.table({"s": texts}), "pyarrow.parquet", store_schema=False)
    rows = "SELECT repeat(['x', 'y', 'z'][1 + i % 3], 100000) AS s FROM range(10000) t(i)"
    duckdb.sql(f"COPY ({rows}) TO 'duckdb.parquet' (STRING_DICTIONARY_PAGE_SIZE_LIMIT 10000000)")


def write_odd_types():
    times = pa.array([datetime(9999, 12, 31, tzinfo=UTC), None], pa.timestamp("us", "UTC"))
    pq.write_table(pa.table({"id": [1, 2], "t": times}), "int96.parquet", use_deprecated_int96_timestamps=True)
    pq.write_table(pa.table({"id": [1], "t": pa.array([1001], pa.timestamp("ns"))}), "nanos.parquet")
    columns = {
        "id": pa.array([255], pa.uint8()),
        "big": pa.array([2**64 - 1], pa.uint64()),
        "text": pa.array(["a"], pa.large_string()).dictionary_encode(),
        "whole_micros": pa.array([2000], pa.timestamp("ns", "UTC")),
    }
    pq.write_table(pa.table(columns), "wide.parquet")


def write_delta(table, rows, configuration="{}"):
    """Appends with delta-rs, partitioned by `p`, and writes a checkpoint."""
    path, data = f"warehouse/{table}", pa.Table.from_pylist(json.loads(rows))
    deltalake.write_deltalake(path, data, partition_by=["p"], mode="append", configuration=json.loads(configuration))
    deltalake.DeltaTable(path).create_checkpoint()


def checkpoint(table):
    deltalake.DeltaTable(location(table)).create_checkpoint()


def write_with_vectors(table):
    """Ids 1 to 10 in one file, in a table that allows deletion vectors from version 1 on."""
    deltalake.write_deltalake(location(table), pa.table({"id": range(1, 11)}))
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    put_entry(table, 1, [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}])


def put_entry(table, version, actions):
    with open(f"{location(table)}/_delta_log/{version:020}.json", "x") as entry:
        entry.writelines(json.dumps(action) + "\n" for action in actions)


def delete_by_vector(table):
    """Deletes the third row. The file keeps its path, so only its vector tells the two versions apart."""
    lines = Path(f"{location(table)}/_delta_log/{0:020}.json").read_text().splitlines()
    add = next(action["add"] for action in map(json.loads, lines) if "add" in action)
    # Delta's magic number, one 32-bit Roaring bitmap with key 0, and in it one container that holds the value 2.
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIH", 12346, 1, 0, 0, 16, 2)
    path = Path(location(table), "vector.bin").resolve()
    path.write_bytes(b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1, "sizeInBytes": len(bitmap)}
    remove = {"path": add["path"], "partitionValues": {}, "dataChange": True}
    put_entry(table, 2, [{"remove": remove}, {"add": add | {"deletionVector": vector | {"cardinality": 1}}}])


def vacuum_now(table):
    """Deletes every file that the log does not name, and so those of a job that has yet to commit."""
    options = {"retention_hours": 0, "enforce_retention_duration": False, "dry_run": False, "full": True}
    assert deltalake.DeltaTable(location(table)).vacuum(**options)


def read_whole_versions(table, rows):
    """Reads the table over and over until it is killed, and fails on rows that are not one writer's full set."""
    print("reading", file=sys.stderr)
    while True:
        snapshot = deltalake.DeltaTable(location(table))
        marks = Counter(mark for mark in snapshot.to_pyarrow_table()["mark"].to_pylist() if mark >= 0)
        assert list(marks.values()) == [int(rows)], marks
        print(f"version {snapshot.version()} is whole", file=sys.stderr)


def on_terminal(*command):
    """What a command writes when its output is a terminal."""
    screen = []
    master, slave = pty.openpty()
    process = subprocess.Popen(command, stdout=slave, stderr=slave, env=os.environ | {"TERM": "xterm"})
    os.close(slave)
    try:
        while chunk := os.read(master, 4096):
            screen.append(chunk)
            if b" tasks" in b"".join(screen):
                Path("gates/Write").unlink(missing_ok=True)
    except OSError:
        pass
    assert process.wait() == 0
    return b"".join(screen).decode()


if __name__ == "__main__":
    os.environ["AWS_ALLOW_HTTP"] = "true"
    module, _, function = sys.argv[1].rpartition(".")
    print(json.dumps(getattr(import_module(module or __name__), function)(*sys.argv[2:]), default=str))
