"""Times the 22 TPC-H queries, each overwriting a table, beside DataFusion and Spark writing them as Parquet."""

import argparse
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import duckdb
from deltalake import DeltaTable

import data

TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]
QUERIES = Path(__file__).with_name("tpch.sql").read_text().split("\n\n", 1)[1].strip().removesuffix(";").split(";\n\n")

Engine = Callable[[int], object]


def generate(folder: Path, scale: float) -> None:
    subprocess.run(["tpchgen-cli", "parquet", f"--scale-factor={scale}", f"--output-dir={folder}"], check=True)


def definitions(folder: Path) -> str:
    """Names the inputs, and makes an empty table `q<number>` for each query."""
    inputs = [f"CREATE EXTERNAL TABLE {table} LOCATION '{folder}/{table}.parquet'" for table in TABLES]
    outputs = [f"CREATE TABLE q{at} AS SELECT * FROM ({query}) q LIMIT 0" for at, query in enumerate(QUERIES, 1)]
    return ";\n".join(inputs + outputs)


def wrong_results(folder: Path, warehouse: Path) -> list[int]:
    """The queries whose tables differ from DuckDB's answers. Its quotients are doubles, and Spark's have six places."""

    def is_same(ours: object, theirs: object) -> bool:
        if isinstance(ours, Decimal) and isinstance(theirs, float):
            return math.isclose(ours, theirs, rel_tol=1e-12, abs_tol=5e-7)
        return ours == theirs

    for table in TABLES:
        duckdb.read_parquet(f"{folder}/{table}.parquet").create_view(table)
    wrong = []
    for number, query in enumerate(QUERIES, 1):
        ours = sorted(duckdb.from_arrow(DeltaTable(warehouse / f"q{number}").to_pyarrow_table()).fetchall())
        theirs = sorted(duckdb.execute(query).fetchall())
        if len(ours) != len(theirs) or not all(all(map(is_same, a, b)) for a, b in zip(ours, theirs, strict=True)):
            wrong.append(number)
    return wrong


def redeal_engine(binary: Path, folder: Path, output: Path) -> Engine:
    """Each query is a whole process, with its commit."""
    sql = [str(binary), "sql", "--warehouse", str(output), "-e"]
    subprocess.run([*sql, definitions(folder)], check=True, capture_output=True)
    statement = "INSERT OVERWRITE TABLE q{} {}".format
    return lambda at: subprocess.run([*sql, statement(at, QUERIES[at - 1])], check=True, capture_output=True)


def datafusion_engine(folder: Path, output: Path) -> Engine:
    session = import_module("datafusion").SessionContext()
    for table in TABLES:
        session.register_parquet(table, f"{folder}/{table}.parquet")
    return lambda at: session.sql(f"COPY ({QUERIES[at - 1]}) TO '{output}/{at}.parquet'").collect()


def spark_engine(folder: Path, output: Path) -> Engine:
    spark = import_module("peers").spark_session()
    for table in TABLES:
        spark.read.parquet(f"{folder}/{table}.parquet").createTempView(table)
    return lambda at: spark.sql(QUERIES[at - 1]).write.parquet(f"{output}/{at}", mode="overwrite")


def seconds(engine: Engine, number: int) -> float:
    started = time.perf_counter()
    engine(number)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run tpch", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--scale", type=int, default=1, help="TPC-H's scale factor (default: 1)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each query (default: 3)")
    parser.add_argument("--spark", action="store_true", help="also run each query once on Spark, which needs Java")
    arguments = parser.parse_args()

    data.install_requirements()
    folder = data.CACHE / f"tpch-{arguments.scale}"
    generate(folder, arguments.scale)
    output, numbers = Path(tempfile.mkdtemp(dir=data.CACHE)), range(1, len(QUERIES) + 1)
    engines = {
        "redeal": redeal_engine(arguments.redeal, folder, output / "redeal"),
        "DataFusion": datafusion_engine(folder, output / "datafusion"),
    }
    times: dict[str, list[float]] = {name: [] for name in engines}
    for number in numbers:
        rounds = [{name: seconds(run, number) for name, run in engines.items()} for _ in range(arguments.rounds)]
        for name in engines:
            times[name].append(statistics.median(taken[name] for taken in rounds))
    if wrong := wrong_results(folder, output / "redeal"):
        sys.exit(f"error: redeal differs from DuckDB in the queries {wrong}")
    if arguments.spark:
        spark = spark_engine(folder, output / "spark")
        times["Spark"] = [seconds(spark, number) for number in numbers]
    shutil.rmtree(output)

    print(f"Scale {arguments.scale}, {os.cpu_count()} cores, median seconds of {arguments.rounds} rounds\n")
    print(f"| Query | {' | '.join(times)} |\n|---|{'---|' * len(times)}")
    for number in numbers:
        print(f"| {number} | {' | '.join(f'{taken[number - 1]:.2f}' for taken in times.values())} |")
    print(f"| All | {' | '.join(f'{sum(taken):.2f}' for taken in times.values())} |")
    print(f"\nredeal takes {sum(times['redeal']) / sum(times['DataFusion']):.2f} times as long as DataFusion.")


if __name__ == "__main__":
    main()
