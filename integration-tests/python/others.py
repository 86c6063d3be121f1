"""The other engines that the tests use: to make inputs, to read redeal's tables, and as an oracle.

Usage: others.py FUNCTION ARGUMENT...    It runs in the test's folder, and prints the function's result as JSON.
"""

import json
import os
import pty
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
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


def read_by_each(table):
    path = f"warehouse/{table}"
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
    by_polars = polars.read_delta(f"warehouse/{table}").sort("id")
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
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:]), default=str))
