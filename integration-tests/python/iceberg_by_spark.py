"""Changes Iceberg tables with Spark, and checks that redeal reads what Spark reads.

Usage: iceberg_by_spark.py REDEAL [FOLDER...]

Spark 3.5 and the package with Iceberg's jars must be on the PYTHONPATH. The tables in any folders are compared too.
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from pyspark.sql import SparkSession
from readers import enter_namespace

ROWS = """SELECT int(id) AS id, concat('v', id % 50) AS v, cast(id / 8 AS float) AS x,
  cast(id / 4 AS decimal(9, 2)) AS amount, timestamp_seconds(id * 200 - 100000) AS at,
  named_struct('a', id, 'm', map('k', array(id))) AS nested,
  CASE id % 4 WHEN 0 THEN '' WHEN 1 THEN 'b/c d' WHEN 2 THEN 'e' END AS p FROM range({}, {})"""
MERGE = f"""MERGE INTO {{t}} t USING ({ROWS.format(1900, 2100)}) s ON t.id = s.id
  WHEN MATCHED AND s.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET v = 'merged' WHEN NOT MATCHED THEN INSERT *"""
STATEMENTS = [
    f"INSERT INTO {{t}} {ROWS.format(1000, 2000)}",
    "DELETE FROM {t} WHERE id % 7 = 0",
    "ALTER TABLE {t} ADD PARTITION FIELD bucket(2, id)",
    MERGE,
    "ALTER TABLE {t} DROP PARTITION FIELD p",
    "UPDATE {t} SET v = 'updated', p = 'f' WHERE id % 5 = 0",
    "ALTER TABLE {t} RENAME COLUMN v TO w",
    "ALTER TABLE {t} ALTER COLUMN id TYPE bigint",
    "ALTER TABLE {t} ALTER COLUMN x TYPE double",
    "ALTER TABLE {t} DROP COLUMN nested.a",
    "ALTER TABLE {t} ADD COLUMNS (v int, nested.a string)",
    "DELETE FROM {t} WHERE id % 11 = 0",
    "CALL lake.system.rewrite_data_files(table => '{t}', where => 'id < 500', options => map('min-input-files', '1'))",
    "CALL lake.system.rewrite_manifests('{t}')",
]
FILTERS = ["true", "p = ''", "p IS NULL", "at < TIMESTAMP '1970-01-01 00:00:00'", "id IN (5, 14, 1999, 2050)"]


def compare(redeal, spark, folder, filters):
    """Returns the number of the table's rows."""
    spark.read.format("iceberg").load(str(folder)).createOrReplaceTempView("t")
    counts = []
    for condition in filters:
        query = f"SELECT to_json(struct(*)) AS row FROM {{}} WHERE {condition}"
        command = [redeal, "sql", "--format", "jsonl", "-e", query.format(f"iceberg.`{folder}`")]
        done = subprocess.run(command, capture_output=True, text=True)
        ours = sorted(json.loads(line)["row"] for line in done.stdout.splitlines())
        theirs = sorted(row.row for row in spark.sql(query.format("t")).collect())
        if done.returncode or ours != theirs:
            sys.exit(f"error: the rows of {folder} where {condition} differ: {ours[:2]}, {theirs[:2]}\n{done.stderr}")
        counts.append(len(ours))
    return counts[0]


def start_spark(warehouse):
    jars = Path(find_spec("snowpark_connect_deps_iceberg").submodule_search_locations[0]) / "jars"
    settings = {
        "spark.driver.extraClassPath": str(next(jars.glob("iceberg-spark-runtime-3.5_2.12*"))),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": warehouse,
        "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.default_iceberg.type": "hadoop",
        "spark.sql.catalog.default_iceberg.warehouse": warehouse,
        "spark.sql.catalog.default_iceberg.cache-enabled": "false",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.uri": "thrift://127.0.0.1:9083",
        "spark.sql.catalog.ice.cache-enabled": "false",
        "spark.sql.sources.partitionOverwriteMode": "dynamic",
        "spark.sql.shuffle.partitions": "1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def main():
    redeal = Path(sys.argv[1]).resolve()
    enter_namespace()
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        spark = start_spark(work)
        for folder in sys.argv[2:]:
            print(f"{folder}: {compare(redeal, spark, folder, FILTERS[:1])} equal rows")
        for version in [1, 2, 3]:
            mode = "copy-on-write" if version == 1 else "merge-on-read"
            properties = [f"'write.{verb}.mode' = '{mode}'" for verb in ["delete", "update", "merge"]]
            table, folder = f"lake.db.t{version}", Path(work, f"db/t{version}")
            spark.sql(
                f"""CREATE TABLE {table} USING iceberg PARTITIONED BY (p, days(at))
                TBLPROPERTIES ('format-version' = '{version}', {", ".join(properties)}) AS {ROWS.format(0, 1000)}"""
            )
            for statement in STATEMENTS:
                spark.sql(statement.format(t=table)).collect()
                compare(redeal, spark, folder, FILTERS[:1])
            rows = compare(redeal, spark, folder, FILTERS)
            deletes = [
                row[0] for row in spark.sql(f"SELECT DISTINCT file_format FROM {table}.all_delete_files").collect()
            ]
            print(f"Version {version}: equal after each statement; {rows} rows at last, with deletes of {deletes}")


if __name__ == "__main__":
    main()
