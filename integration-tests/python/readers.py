"""Writes a table for each feature, reads it with other engines, and prints which of them get redeal's rows.

Usage: readers.py REDEAL TRINO_PREFIX

It runs in a network namespace of its own, since Trino listens on every interface.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import deltalake
import hive
import polars
import pyarrow as pa

ROWS = """SELECT cast(id AS int) AS id, cast(id / 4 AS decimal(9, 2)) AS amount,
  cast(concat('2026-03-0', id + 1, ' 12:00:00') AS timestamp) AS at,
  named_struct('tags', array(concat('t', id)), 'counts', map('k', id)) AS nested,
  CASE id % 3 WHEN 0 THEN 'a' WHEN 1 THEN 'b/c:d' END AS p FROM range(8)"""
MOR = "TBLPROPERTIES ('type'='mor')"
CHANGES = "DELETE FROM t WHERE id = 3; UPDATE t SET amount = 7 WHERE id = 4"
RENAMES = """ALTER TABLE t RENAME COLUMN amount TO old; ALTER TABLE t ADD COLUMNS (amount decimal(9, 2));
  UPDATE t SET amount = old + 1; ALTER TABLE t DROP COLUMN old"""
CASES = {
    "Nested types, decimals, timestamps": ("", ""),
    "NULL and escaped partition values": ("PARTITIONED BY (p)", ""),
    "`cow` after upsert, `DELETE` and `UPDATE`": (
        "PARTITIONED BY (p) TBLPROPERTIES ('primaryKey'='id')",
        f"INSERT INTO t {ROWS} WHERE id < 2; {CHANGES}",
    ),
    "After `OPTIMIZE`, `RESTORE`, a checkpoint and `VACUUM`": (
        "PARTITIONED BY (p) TBLPROPERTIES ('delta.checkpointInterval'='2', 'delta.logRetentionDuration'='0 days')",
        f"INSERT INTO t {ROWS}; OPTIMIZE t; {CHANGES}; RESTORE t TO VERSION AS OF 3; VACUUM t RETAIN 0 HOURS",
    ),
    "An added column and field": ("", "ALTER TABLE t ADD COLUMNS (n int, nested.m int); " + CHANGES),
    "`mor` with deletion vectors": (MOR, CHANGES),
    "The same, partitioned": (f"PARTITIONED BY (p) {MOR}", CHANGES),
    "An added TIMESTAMP_NTZ column": ("", "ALTER TABLE t ADD COLUMNS (local timestamp_ntz)"),
    "A widened type": ("TBLPROPERTIES ('delta.enableTypeWidening'='true')", "ALTER TABLE t CHANGE id id bigint"),
    "A change data feed": ("PARTITIONED BY (p) TBLPROPERTIES ('delta.enableChangeDataFeed'='true')", CHANGES),
    "Column mapping by name": ("TBLPROPERTIES ('delta.columnMapping.mode'='name')", f"{RENAMES}; {CHANGES}"),
    "Column mapping by id": ("TBLPROPERTIES ('delta.columnMapping.mode'='id')", f"{RENAMES}; {CHANGES}"),
    "Column mapping that was turned on later, partitioned": (
        "PARTITIONED BY (p)",
        f"ALTER TABLE t SET TBLPROPERTIES ('delta.columnMapping.mode'='name'); {RENAMES}; {CHANGES}",
    ),
    "Column mapping from the start, partitioned": (
        "PARTITIONED BY (p) TBLPROPERTIES ('delta.columnMapping.mode'='name')",
        f"{RENAMES}; {CHANGES}",
    ),
}
SPARK_SUMMARY = "SELECT id, cast(amount AS string), unix_timestamp(at), nested.tags[0], nested.counts['k'], p FROM t"
TRINO_SUMMARY = "SELECT id, cast(amount AS varchar), to_unixtime(at), nested.tags[1], nested.counts['k'], p FROM t"
TRINO_FILES = {
    "config.properties": "coordinator=true\nhttp-server.http.port=8080\ndiscovery.uri=http://127.0.0.1:8080",
    "node.properties": "node.environment=test\nnode.internal-address=127.0.0.1",
    "jvm.config": "-Xmx2G\n-Djdk.attach.allowAttachSelf=true",
    "catalog/lake.properties": "connector.name=delta_lake\nhive.metastore=file\n"
    "hive.metastore.catalog.dir=file://{work}/metastore\ndelta.register-table-procedure.enabled=true",
    "catalog/ice.properties": "connector.name=iceberg\nhive.metastore.uri=thrift://127.0.0.1:9083",
    # Trino 434 fails to validate the buckets of an ACID table that it has created with rows.
    "catalog/hive.properties": "connector.name=hive\nhive.metastore.uri=thrift://127.0.0.1:9083\nhive.validate-bucketing=false\n"
    "hive.allow-rename-column=true",
}


def summary(rows):
    def one(row):
        tags, counts = row["nested"]["tags"], row["nested"]["counts"]
        count = counts[0]["value"] if isinstance(counts, list) and isinstance(counts[0], dict) else dict(counts)["k"]
        return [row["id"], str(row["amount"]), row["at"].timestamp(), tags[0], count, row["p"]]

    return [one(row) for row in rows]


def by_delta_rs(table):
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(table))
    return summary(pa.table(query.execute("SELECT * FROM t").read_all()).to_pylist())


def by_polars(table):
    return summary(polars.read_delta(table).to_arrow().to_pylist())


def trino(sql):
    request, rows = (
        urllib.request.Request("http://127.0.0.1:8080/v1/statement", sql.encode(), {"X-Trino-User": "u"}),
        [],
    )
    while request:
        page = json.load(urllib.request.urlopen(request))
        if "error" in page:
            raise RuntimeError(page["error"]["message"])
        rows, request = rows + page.get("data", []), page.get("nextUri")
    return rows


def by_trino(table):
    name = f"lake.s.t{table.parent.name}"
    trino(f"CALL lake.system.register_table('s', 't{table.parent.name}', 'file://{table}')")
    return trino(TRINO_SUMMARY.replace("FROM t", f"FROM {name}"))


def by_trino_in_metastore(table):
    return trino(TRINO_SUMMARY.replace("FROM t", "FROM hive.default.t"))


def start_trino(prefix, work):
    for name, text in TRINO_FILES.items():
        (work / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (work / "etc" / name).write_text(text.format(work=work))
    home = prefix / "opt/trino-server"
    (work / "plugin").mkdir()
    for plugin in ["plugin/delta-lake", "plugin/hive", "plugin/iceberg"]:
        (work / plugin).symlink_to(home / plugin)
    java = [prefix / "bin/java", *TRINO_FILES["jvm.config"].split(), "-cp", f"{home}/lib/*"]
    properties = [f"-D{line}" for line in [*TRINO_FILES["node.properties"].split(), "config=etc/config.properties"]]
    with open(work / "trino.log", "w") as log:
        server = subprocess.Popen([*java, *properties, "io.trino.server.TrinoServer"], cwd=work, stdout=log, stderr=log)
    while server.poll() is None:
        try:
            trino("CREATE SCHEMA IF NOT EXISTS lake.s")
            return server
        except (OSError, RuntimeError):
            time.sleep(1)
    sys.exit((work / "trino.log").read_text())


def enter_namespace():
    """Starts the program again in a network namespace of its own, unless it is in one."""
    if "IN_NAMESPACE" not in os.environ:
        inside = ["sh", "-c", 'PATH=$PATH:/usr/sbin; ip link set lo up && exec "$@"', "-", sys.executable, *sys.argv]
        settings = {"IN_NAMESPACE": "", "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC", "no_proxy": "*"}
        settings["REDEAL_METASTORE"] = "thrift://127.0.0.1:9083"
        os.execvpe("unshare", ["unshare", "--user", "--map-root-user", "--net", *inside], os.environ | settings)


def main():
    redeal, prefix = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
    enter_namespace()

    def sql(table, script):
        command = [redeal, "sql", "--warehouse", table.parent, "--format", "jsonl", "-e", script]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return [list(json.loads(line).values()) for line in done.stdout.splitlines()]

    def by_spark(table):
        sql(table, "GENERATE symlink_format_manifest FOR TABLE t")
        listed = spark.read.text([str(path) for path in table.glob("_symlink_format_manifest/**/manifest")])
        reader = spark.read.option("basePath", str(table)).option("mergeSchema", "true")
        reader.parquet(*[row.value for row in listed.collect()]).createOrReplaceTempView("t")
        return [list(row) for row in spark.sql(SPARK_SUMMARY).collect()]

    def verdict(read, table, expected):
        try:
            return "yes" if sorted(read(table)) == expected else "**wrong rows**"
        except Exception as error:
            print(f"{read.__name__}, {table.parent.name}: {str(error)[:200]}", file=sys.stderr)
            return "error"

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        os.chdir(work)
        server, metastore = start_trino(prefix, work), hive.start_metastore(work, {})
        try:
            session = import_module("pyspark.sql").SparkSession.builder.master("local[1]")
            spark = session.config(
                map={"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
            ).getOrCreate()
            readers = {
                f"delta-rs {version('deltalake')}": by_delta_rs,
                f"Polars {version('polars')}": by_polars,
                f"Trino {trino('SELECT version()')[0][0]}": by_trino,
                f"Spark {version('pyspark')}, by manifests": by_spark,
            }
            print(f"| Table | {' | '.join(readers)} |\n|{'---|' * (1 + len(readers))}")
            for number, (name, (clauses, changes)) in enumerate(CASES.items()):
                table = work / str(number) / "t"
                sql(table, f"CREATE TABLE t {clauses} AS {ROWS}; {changes}")
                expected = sorted(sql(table, SPARK_SUMMARY))
                print(f"| {name} | {' | '.join(verdict(read, table, expected) for read in readers.values())} |")

            restate = "INSERT OVERWRITE t SELECT * FROM t WHERE id > 2"
            expected = sql(
                work / "t", f"USE hive.default; CREATE TABLE t PARTITIONED BY (p) AS {ROWS}; {restate}; {SPARK_SUMMARY}"
            )
            print(f"\nTrino, a restated metastore table: {verdict(by_trino_in_metastore, work, sorted(expected))}")
            as_orc = f"CREATE EXTERNAL TABLE t PARTITIONED BY (p) STORED AS ORC LOCATION '{work}/orc' AS {ROWS}"
            expected = sql(work / "t", f"USE hive.default; DROP TABLE t; {as_orc}; {restate}; {SPARK_SUMMARY}")
            print(f"Trino, the same as ORC: {verdict(by_trino_in_metastore, work, sorted(expected))}")
        finally:
            server.kill()
            metastore.kill()


if __name__ == "__main__":
    main()
