"""Has redeal, Spark and Trino take turns at changing Iceberg tables, through a Hive 3 metastore.

Usage: iceberg_in_turns.py REDEAL TRINO_PREFIX FOLDER

Spark alone runs the same statements on a twin of each table. After each, all three engines must read the twin's rows.
FOLDER is that of `acid_by_trino.py`, and the PYTHONPATH that of `iceberg_by_spark.py`.
"""

import json
import subprocess
import sys
from pathlib import Path

from acid_by_trino import metastore_and_trino
from iceberg_by_spark import start_spark
from readers import enter_namespace, trino

ROWS = """SELECT id, concat('é', id % 7, '/v') AS v, cast((id - 300) / 4 AS decimal(9, 2)) AS amount,
  timestamp_seconds(id * 20 - 5000) AS at, date_add(DATE '1969-11-01', int(id % 90)) AS day,
  named_struct('n', id % 5, 'tags', array('t', NULL)) AS nested,
  CASE id % 4 WHEN 0 THEN '' WHEN 1 THEN 'b/c d' WHEN 2 THEN 'e' END AS p FROM range({}, {})"""
LAYOUTS = {
    "plain": "",
    "by_day": "PARTITIONED BY (p, days(at))",
    "by_bucket": "PARTITIONED BY (bucket(3, id), truncate(2, v))",
    "by_hour": "PARTITIONED BY (hours(at), truncate(10000, amount), years(day))",
    "by_month": "PARTITIONED BY (months(day), bucket(2, amount), bucket(2, v))",
}
MERGE = """MERGE INTO {t} t USING (SELECT * FROM {catalog}.default.source WHERE id % 3 = {part}) s ON t.id = s.id
  WHEN MATCHED AND s.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET v = 'merged', p = s.p
  WHEN NOT MATCHED THEN INSERT (id, v, amount, at, day, nested, p)
    VALUES (s.id, s.v, s.amount, s.at, s.day, s.nested, s.p)"""
MERGE_ON_READ = "TBLPROPERTIES ('write.merge.mode' = 'merge-on-read')"
TURNS = [
    ("redeal", f"CREATE TABLE {{t}} USING iceberg {{layout}} {MERGE_ON_READ} AS {ROWS.format(0, 400)}"),
    ("redeal", f"INSERT INTO {{t}} {ROWS.format(400, 600)}"),
    ("Spark", MERGE.replace("{part}", "0")),
    ("redeal", "UPDATE {t} SET amount = amount + 1, p = 'f' WHERE id % 5 = 0 AND p = 'e'"),
    ("Trino", MERGE.replace("{part}", "1")),
    ("redeal", "DELETE FROM {t} WHERE id % 11 = 0 AND p IS NULL"),
    ("redeal", MERGE.replace("{part}", "2")),
    ("Trino", "DELETE FROM {t} WHERE id % 13 = 0"),
    ("redeal", "INSERT OVERWRITE {t} SELECT * FROM {t} WHERE id % 50 < 40 AND id < 550"),
    ("redeal", "ALTER TABLE {t} ADD COLUMNS (note string)"),
    ("Spark", "DELETE FROM {t} WHERE id % 17 = 0"),
    ("redeal alone", "OPTIMIZE {t}"),
    ("redeal alone", "DELETE FROM {t} WHERE id > 100; RESTORE {t} TO VERSION AS OF {version}"),
    ("redeal alone", "VACUUM {t} RETAIN 0 HOURS"),
]
FILTERS = [
    "true",
    "p = '' OR p IS NULL",
    "id IN (5, 14, 599, 650) OR v = 'é3/v'",
    "at < TIMESTAMP '1970-01-01 00:00:00 UTC' AND amount > -20.25",
    "day = DATE '1969-12-31' OR amount = 1.25",
]
COLUMNS = "id, v, cast(amount AS string), unix_timestamp(at), cast(day AS string), nested.n, p"
TRINO_COLUMNS = COLUMNS.replace("string", "varchar").replace("unix_timestamp", "to_unixtime")


class Engines:
    def __init__(self, binary, spark):
        self.binary, self.spark_session = binary, spark

    def redeal(self, script):
        """redeal's session is not in UTC, which must not move a row to another day."""
        zone = "redeal.timezone=America/Los_Angeles"
        command = [self.binary, "sql", "--set", zone, "--format", "jsonl", "-e", script]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return [list(json.loads(line).values()) for line in done.stdout.splitlines()]

    def spark(self, statement):
        return [list(row) for row in self.spark_session.sql(statement).collect()]

    def take_turn(self, engine, statement, name):
        def spelled(catalog, table, **more):
            return statement.format(t=f"{catalog}.default.{table}", catalog=catalog, layout=LAYOUTS[name], **more)

        if engine == "redeal alone":
            version = self.redeal(f"SELECT max(version) FROM (DESCRIBE HISTORY hive.default.{name})")[0][0]
            self.redeal(spelled("hive", name, version=version))
            return
        self.spark(spelled("ice", f"{name}_twin"))
        if engine == "redeal":
            self.redeal(spelled("hive", name))
        else:
            {"Spark": self.spark, "Trino": trino}[engine](spelled("ice", name))

    def compare(self, name, condition):
        """Returns the number of rows that meet the condition."""

        def query(columns, table):
            return f"SELECT {columns} FROM {table} WHERE {condition} ORDER BY id"

        expected = self.spark(query(COLUMNS, f"ice.default.{name}_twin"))
        readings = {
            "redeal": self.redeal(query(COLUMNS, f"hive.default.{name}")),
            "Spark": self.spark(query(COLUMNS, f"ice.default.{name}")),
            "Trino": trino(query(TRINO_COLUMNS, f"ice.default.{name}")),
        }
        for engine, rows in readings.items():
            if rows != expected:
                sys.exit(f"error: {engine} reads other rows of {name} where {condition}: {rows[:2]}, {expected[:2]}")
        return len(expected)

    def compare_partitions(self, name):
        """Returns the number of partitions, which must have the names, values and rows that Spark gives them."""
        query = "SELECT to_json(_partition), count(*) FROM ice.default.{} GROUP BY 1 ORDER BY 1"
        ours, theirs = (self.spark(query.format(table)) for table in [name, f"{name}_twin"])
        if ours != theirs:
            sys.exit(f"error: the partitions of {name} differ: {ours}, {theirs}")
        return len(ours)


def check_layouts(engines):
    engines.redeal(f"CREATE TABLE hive.default.source USING iceberg AS {ROWS.format(450, 700)}")
    for name, layout in LAYOUTS.items():
        for engine, statement in TURNS:
            engines.take_turn(engine, statement, name)
            counts = [engines.compare(name, condition) for condition in FILTERS]
        partitions = engines.compare_partitions(name) if layout else 0
        engines.redeal(f"VERIFY FILES hive.default.{name}")
        print(f"{name}: equal after each of {len(TURNS)} turns; {counts[0]} rows in {partitions} partitions at last")


def main():
    redeal, prefix, downloads = (Path(argument).resolve() for argument in sys.argv[1:])
    enter_namespace()
    with metastore_and_trino(prefix, downloads) as folder:
        check_layouts(Engines(redeal, start_spark(folder)))


if __name__ == "__main__":
    main()
