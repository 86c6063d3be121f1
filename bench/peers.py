"""Runs one workload on one other engine, and prints the seconds that the job alone took.

Usage: peers.py ENGINE WORKLOAD DATA OUTPUT

Peers get the easier job: plain files, no DISTRIBUTE BY, no commit and no fsync.
"""

import sys
import time
from collections.abc import Callable

PARTITION_COLUMNS = ["ship_year", "l_returnflag"]


def duckdb_job(workload: str, data: str, output: str) -> Callable[[], object]:
    import duckdb

    query = {
        "restate": f"FROM '{data}/target/*.parquet' UNION FROM '{data}/source/*.parquet'",
        "repartition": f"FROM '{data}/whole/*.parquet'",
    }[workload]
    connection = duckdb.connect(config={"preserve_insertion_order": False})
    connection.execute("SET enable_progress_bar = false")
    options = f"FORMAT parquet, COMPRESSION snappy, PARTITION_BY ({', '.join(PARTITION_COLUMNS)})"
    return lambda: connection.execute(f"COPY ({query}) TO '{output}' ({options})")


def polars_job(workload: str, data: str, output: str) -> Callable[[], object]:
    import polars

    def scan(name: str) -> polars.LazyFrame:
        return polars.scan_parquet(f"{data}/{name}/*.parquet")

    rows = polars.concat([scan("target"), scan("source")]).unique() if workload == "restate" else scan("whole")
    target = polars.PartitionBy(output, key=PARTITION_COLUMNS, include_key=False)
    return lambda: rows.sink_parquet(target, compression="snappy", mkdir=True, maintain_order=False)


def main() -> None:
    engine, workload, data, output = sys.argv[1:]
    job = {"DuckDB": duckdb_job, "Polars": polars_job}[engine](workload, data, output)
    started = time.perf_counter()
    job()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
