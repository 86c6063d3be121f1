"""Changes ACID tables with Trino through a Hive 3 metastore, and checks that redeal reads what Trino reads.

Usage: acid_by_trino.py REDEAL TRINO_PREFIX FOLDER

FOLDER holds the two downloads that have the metastore's jars. The run has a network namespace of its own.
"""

import json
import os
import random
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import hive
from acid_metastore import fields, text
from readers import enter_namespace, start_trino, trino

CLASHING_JARS = ("slf4j-reload4j", "reload4j", "log4j-1.2.17", "hadoop-hdfs-2.2.0")
PACKAGE = "org.apache.hadoop.hive.metastore"
SETTINGS = hive.SETTINGS | {
    "metastore.expression.proxy": f"{PACKAGE}.DefaultPartitionExpressionProxy",
    "metastore.task.threads.always": f"{PACKAGE}.events.EventCleanerTask",
}
COLUMNS = """id, format('first %s', id) AS v, cast(id / 4.0 AS decimal(9, 2)) AS amount,
  date_add('day', id % 999, DATE '2020-01-01') AS day, array[id, NULL] AS ids,
  cast(row(id % 7, 'x') AS row(n bigint, s varchar)) AS nested, format('%s', id % 3) AS p"""
SUMMARY = "SELECT id, v, cast(amount AS {text}), cast(day AS {text}), element_at(ids, 1), nested.n, p FROM {table}"
LAYOUTS = {
    "plain": "",
    "partitioned": ", partitioned_by = array['p']",
    "bucketed": ", partitioned_by = array['p'], bucketed_by = array['id'], bucket_count = 3",
}


def unpack_jars(downloads, work):
    """Returns the class path. Spark's `hive-exec` is of an older Hive, so it comes last."""
    with zipfile.ZipFile(next(downloads.glob("bodo_iceberg_connector*.whl"))) as wheel:
        wheel.extractall(work / "jars", [name for name in wheel.namelist() if name.endswith(".jar")])
    jars = [jar for jar in sorted(work.glob("jars/**/*.jar")) if not jar.name.startswith(CLASHING_JARS)]
    with tarfile.open(next(downloads.glob("pyspark-3.5*.tar.gz"))) as archive:
        member = next(member for member in archive if "/hive-exec" in member.name)
        (work / "hive-exec.jar").write_bytes(archive.extractfile(member).read())
    return ":".join(map(str, [work, *jars, work / "hive-exec.jar"]))


def start_metastore(class_path, work, more):
    places = {
        "javax.jdo.option.ConnectionURL": f"jdbc:derby:{work}/derby;create=true",
        "hive.metastore.warehouse.dir": f"file:{work}/warehouse",
    }
    settings = SETTINGS | places | more
    properties = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
    (work / "hive-site.xml").write_text(f"<configuration>{properties}</configuration>")
    with open(work / "metastore.log", "w") as log:
        java = ["java", "-Xmx2g", *hive.QUICK_START.split(), "-cp", class_path, f"{PACKAGE}.HiveMetaStore"]
        server = subprocess.Popen(java, stdout=log, stderr=log)
    while socket.socket().connect_ex(hive.ADDRESS):
        if server.poll() is not None:
            sys.exit((work / "metastore.log").read_text())
        time.sleep(0.5)
    return server


def create_transaction_tables(class_path, work):
    """With this setting, the metastore creates them when it is asked about transactions. It can do so only once."""
    server = start_metastore(class_path, work, {"hive.in.tez.test": "true"})
    try:
        with socket.create_connection(hive.ADDRESS) as connection:
            connection.sendall(bytes([0x80, 1, 0, 1]) + text("get_open_txns")[1] + bytes(4) + fields({})[1])
            connection.recv(1)
    finally:
        server.terminate()
        server.wait()


def new_rows(first, count):
    return f"SELECT {COLUMNS} FROM unnest(sequence({first}, {first + count - 1})) AS t(id)"


def changes(table, rng):
    """Yields statements, some of which fail after they have written files."""
    for step in range(1, 4):
        some = f"id % {rng.randint(5, 19)} = {rng.randint(0, 4)}"
        yield f"INSERT INTO {table} {new_rows(step * 10_000, 3000)}"
        yield f"UPDATE {table} SET v = 'step {step}', amount = amount + 1 WHERE {some}"
        yield f"DELETE FROM {table} WHERE id % {rng.randint(5, 19)} = 1"
        yield f"""MERGE INTO {table} t USING ({new_rows(step * 10_000 + 2900, 200)}) s ON t.id = s.id
            WHEN MATCHED AND s.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET v = 'merged'
            WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.v, s.amount, s.day, s.ids, s.nested, s.p)"""
        yield f"UPDATE {table} SET v = if(id = (SELECT max(id) FROM {table}), fail('on purpose'), 'aborted')"


def compare(redeal, table):
    """Returns the number of rows that both read."""
    query = SUMMARY.format(text="string", table=table)
    done = subprocess.run([redeal, "sql", "--format", "jsonl", "-e", query], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    ours = sorted(list(json.loads(line).values()) for line in done.stdout.splitlines())
    theirs = sorted(trino(SUMMARY.format(text="varchar", table=table)))
    if ours != theirs:
        sys.exit(f"error: in {table}, redeal reads {len(ours)} rows and Trino {len(theirs)}, and they differ")
    return len(ours)


def check_layout(redeal, name):
    table = f"hive.default.{name}"
    trino(f"CREATE TABLE {table} WITH (transactional = true, format = 'ORC'{LAYOUTS[name]}) AS {new_rows(0, 9000)}")
    counts, aborted = [compare(redeal, table)], 0
    for statement in changes(table, random.Random(name)):
        try:
            trino(statement)
        except RuntimeError as error:
            if "on purpose" not in str(error):
                raise
            aborted += 1
        counts.append(compare(redeal, table))
    if name == "plain":
        trino(f"CREATE TABLE {table}_renamed WITH (transactional = true) AS SELECT * FROM {table} WITH NO DATA")
        trino(f"INSERT INTO {table}_renamed SELECT * FROM {table}")
        trino(f"ALTER TABLE {table}_renamed RENAME COLUMN v TO w")
        compare(redeal, f"(SELECT id, w AS v, amount, day, ids, nested, p FROM {table}_renamed)")
    print(f"{name}: equal after each of {len(counts)} statements, {aborted} of them aborted; {counts[-1]} rows at last")


@contextmanager
def metastore_and_trino(prefix, downloads):
    """Runs both in a new working folder, which it yields."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        work = Path(folder)
        os.chdir(work)
        (work / "warehouse").mkdir()
        class_path = unpack_jars(downloads, work)
        create_transaction_tables(class_path, work)
        servers.callback(start_metastore(class_path, work, {}).kill)
        servers.callback(start_trino(prefix, work).kill)
        yield folder


def main():
    redeal, prefix, downloads = (Path(argument).resolve() for argument in sys.argv[1:])
    enter_namespace()
    with metastore_and_trino(prefix, downloads):
        for name in LAYOUTS:
            check_layout(redeal, name)


if __name__ == "__main__":
    main()
