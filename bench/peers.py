"""Runs one workload on one other engine, and prints the seconds that the job alone took.

Usage: peers.py ENGINE WORKLOAD DATA OUTPUT

Peers get the easier job: plain files, no commit and no fsync. Only Spark has to honour DISTRIBUTE BY.
"""

import atexit
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

PARTITION_COLUMNS = ["ship_year", "l_returnflag"]
PARTITION_LIST = ", ".join(PARTITION_COLUMNS)
KEY = ["l_orderkey", "l_linenumber"]
SAME_KEY = " AND ".join(f"old.{name} = new.{name}" for name in KEY)

Job = Callable[[], object]


def duckdb_job(workload: str, data: str, output: str) -> Job:
    import duckdb

    query = f"FROM '{data}/whole/*.parquet'"
    if workload == "restate":
        query = f"FROM '{data}/target/*.parquet' UNION FROM '{data}/source/*.parquet'"
    if workload == "upsert":
        old, new = f"'{data}/target/*.parquet' old", f"'{data}/changes/*.parquet' new"
        query = f"""FROM {old} ANTI JOIN {new} ON {SAME_KEY} AND new.l_receiptdate >= old.l_receiptdate
            UNION ALL FROM {new} ANTI JOIN {old} ON {SAME_KEY} AND new.l_receiptdate < old.l_receiptdate"""
    if workload == "sort":
        return duckdb_sort(data, output)
    connection = duckdb.connect(config={"preserve_insertion_order": False})
    connection.execute("SET enable_progress_bar = false")
    layout = "PER_THREAD_OUTPUT" if workload == "copy" else f"PARTITION_BY ({PARTITION_LIST})"
    return lambda: connection.execute(f"COPY ({query}) TO '{output}' (FORMAT parquet, COMPRESSION snappy, {layout})")


def duckdb_sort(data: str, output: str) -> Job:
    import duckdb

    connection = duckdb.connect(config={"memory_limit": "1GiB", "temp_directory": f"{output}-spill"})
    connection.execute("SET enable_progress_bar = false")
    os.mkdir(output)
    query = f"FROM '{data}/*.parquet' ORDER BY key"
    return lambda: connection.execute(f"COPY ({query}) TO '{output}/all.parquet' (COMPRESSION snappy)")


def polars_job(workload: str, data: str, output: str) -> Job:
    import polars

    def scan(name: str) -> polars.LazyFrame:
        return polars.scan_parquet(f"{data}/{name}/*.parquet")

    rows = polars.concat([scan("target"), scan("source")]).unique() if workload == "restate" else scan("whole")
    if workload == "upsert":
        stored = scan("target").select(*KEY, stored="l_receiptdate")
        is_newer = polars.col("stored").is_null() | (polars.col("l_receiptdate") >= polars.col("stored"))
        winners = scan("changes").join(stored, on=KEY, how="left").filter(is_newer).drop("stored")
        rows = polars.concat([scan("target").join(winners, on=KEY, how="anti"), winners])
    partitioned = polars.PartitionBy(output, key=PARTITION_COLUMNS, include_key=False)
    target = f"{output}/all.parquet" if workload == "copy" else partitioned
    return lambda: rows.sink_parquet(target, compression="snappy", mkdir=True, maintain_order=False)


def delta_rs_job(workload: str, data: str, output: str) -> Job:
    """Compacts or upserts into the table at `output`, which it does commit."""
    from deltalake import DeltaTable, WriterProperties

    if workload == "compact":
        snappy = WriterProperties(compression="SNAPPY")
        return lambda: DeltaTable(output).optimize.compact(target_size=256 << 20, writer_properties=snappy)
    changes = import_module("pyarrow.dataset").dataset(f"{data}/changes").scanner().to_reader()
    merge = DeltaTable(output).merge(changes, SAME_KEY, source_alias="new", target_alias="old")
    merge = merge.when_matched_update_all("new.l_receiptdate >= old.l_receiptdate")
    return merge.when_not_matched_insert_all().execute


def datafusion_job(workload: str, data: str, output: str) -> Job:
    session = import_module("datafusion").SessionContext()
    for name in ["whole", "target", "source"]:
        session.register_parquet(name, f"{data}/{name}/")
    query = "SELECT * FROM target UNION SELECT * FROM source" if workload == "restate" else "SELECT * FROM whole"
    layout = f"STORED AS PARQUET PARTITIONED BY ({PARTITION_LIST}) OPTIONS (compression snappy)"
    return lambda: session.sql(f"COPY ({query}) TO '{output}/' {layout}").collect()


def spark_session() -> Any:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {"spark.driver.memory": "8g", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    return import_module("pyspark.sql").SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def sail_job(_: str, data: str, output: str) -> Job:
    """Restates on two workers. In Sail's local cluster they are threads, which shuffle over Flight."""
    os.environ.update(SAIL_MODE="local-cluster", RUST_LOG="error")
    os.environ.update(SAIL_CLUSTER__WORKER_INITIAL_COUNT="2", SAIL_CLUSTER__WORKER_MAX_COUNT="2")
    server = import_module("pysail.spark").SparkConnectServer(ip="127.0.0.1")
    server.start()
    # The client talks to the server as the process ends, and would wait for one that has gone.
    atexit.register(server.stop)
    port = server.listening_address[1]
    spark = import_module("pyspark.sql").SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
    spark.sql("SELECT count(*) FROM range(10)").collect()
    rows = spark.read.parquet(f"{data}/target").union(spark.read.parquet(f"{data}/source")).distinct()
    return lambda: rows.write.partitionBy(*PARTITION_COLUMNS).parquet(output, compression="snappy")


def spark_job(workload: str, data: str, output: str) -> Job:
    spark = spark_session()
    query = f"SELECT * FROM parquet.`{data}/whole` DISTRIBUTE BY {PARTITION_LIST}"
    if workload == "restate":
        rows = f"SELECT * FROM parquet.`{data}/target` UNION DISTINCT SELECT * FROM parquet.`{data}/source`"
        query = f"{rows} DISTRIBUTE BY {PARTITION_LIST}, cast(round(rand()*10) as INT)"
    return lambda: spark.sql(query).write.partitionBy(*PARTITION_COLUMNS).parquet(output, compression="snappy")


JOBS = {
    "DuckDB": duckdb_job,
    "Polars": polars_job,
    "delta-rs": delta_rs_job,
    "DataFusion": datafusion_job,
    "Sail": sail_job,
    "Spark": spark_job,
}


def main() -> None:
    engine, workload, data, output = sys.argv[1:]
    job = JOBS[engine](workload, data, output)
    started = time.perf_counter()
    job()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
