"""Runs the week on Spark with a Hive metastore, and records the results in `expected.json.xz`.

Usage: scripts/python integration-tests/pipeline/on_spark.py

The statements that need Delta Lake go to `delta_model.py`, and Spark runs all others as they are written. The week
goes on after a failed statement, so that one run shows every mistake, but then nothing is recorded.
"""

import logging
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import contents
import landing
import schedule
import statements
from delta_model import DeltaModel
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession


def start(root: Path) -> SparkSession:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    java_options = [
        "-Duser.timezone=UTC",
        "-Dfile.encoding=UTF-8",
        f"-Dderby.stream.error.file={root}/derby.log",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:ReservedCodeCacheSize=256m",
    ]
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "3g",
        "spark.driver.extraJavaOptions": " ".join(java_options),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": f"{root}/warehouse",
        "spark.hadoop.javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        "spark.hadoop.hive.exec.scratchdir": f"{root}/scratch",
        # The rest make a query on a few rows cheap.
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.artifact.isolation.enabled": "false",
        "spark.buffer.pageSize": "1m",
    }
    builder = SparkSession.builder.master("local[1]").enableHiveSupport()
    for name, value in settings.items():
        builder = builder.config(name, value)
    spark = builder.getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    # This logger would repeat each error with its whole Java stack.
    PySparkLogger.getLogger("SQLQueryContextLogger").setLevel(logging.CRITICAL)
    return spark


def run_week(spark: SparkSession, root: Path) -> int:
    """Returns the number of statements that failed."""
    versions: Counter[str] = Counter()
    failures = 0
    modelled: dict[tuple[Path, int], bool] = {}
    for run in schedule.runs(root):
        print(run.name, file=sys.stderr, flush=True)
        session = spark.newSession()
        # This is how spark-sql passes on a --hivevar. Spark's parser then substitutes it.
        for name, value in run.variables.items():
            session.conf.set(name, value)
        model = DeltaModel(session, run.script, versions)
        for number, statement in enumerate(statements.split(run.script.read_text("utf-8"))):
            try:
                modelled[run.script, number] = model.run(statement)
                if not modelled[run.script, number]:
                    session.sql(statement).collect()
            except Exception as error:
                print(f"error: {statement[:100]}\n{str(error)[:700]}\n", file=sys.stderr, flush=True)
                failures += 1
        # The sessions of one JVM share their cache, which separate calls of spark-sql would not.
        session.catalog.clearCache()
    print(f"The scripts have {len(modelled)} statements, and {sum(modelled.values())} are modelled.", file=sys.stderr)
    return failures


def read_table(spark: SparkSession, name: str) -> contents.Table:
    types = contents.described_types((row.col_name, row.data_type) for row in spark.sql(f"DESCRIBE {name}").collect())
    rows = spark.sql(contents.select_as_text(name, types)).collect()
    return {"columns": list(types), "types": list(types.values()), "rows": contents.sorted_rows(map(list, rows))}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        landing.generate(root)
        spark = start(root)
        try:
            if failures := run_week(spark, root):
                raise SystemExit(f"error: {failures} statements failed, so nothing is recorded.")
            reader = spark.newSession()
            reader.sql(f"SET TIME ZONE '{schedule.ZONE}'")
            tables = {name: read_table(reader, name) for name in schedule.TABLES + schedule.VIEWS}
            exports = {export.folder: contents.read_export(root, export) for export in schedule.EXPORTS}
            contents.save({"tables": tables, "exports": exports})
        finally:
            spark.stop()


if __name__ == "__main__":
    main()
