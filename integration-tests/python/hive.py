"""A real Hive Metastore from pyspark's jars, Spark as its other user, and a proxy that loses calls to it."""

import contextlib
import json
import os
import shutil
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pyspark
from pyspark.sql import SparkSession

ADDRESS = ("127.0.0.1", 9083)
SETTINGS = {
    "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
    "datanucleus.schema.autoCreateAll": "true",
    "hive.metastore.schema.verification": "false",
    "hive.async.log.enabled": "false",
    "hive.metastore.disallow.incompatible.col.type.changes": "false",
    "hive.metastore.server.min.threads": "4",
}
# Iceberg's writers take locks. The first setting creates their tables, and the default pool is not among the jars.
LOCKS = {"hive.in.tez.test": "true", "datanucleus.connectionPoolingType": "HikariCP"}
# There is no S3 client among the jars, so for them the bucket `lake` is a local folder, which MIRROR fills.
BUCKET = {
    "fs.s3a.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
    "fs.viewfs.overload.scheme.target.file.impl": "org.apache.hadoop.fs.LocalFileSystem",
}
VERBS = ["ENTRY", "EXPAND", "MARK", "MULTIPLY", "RETYPE", "STORE", "SYNC"]
FORMATS = {
    "orc": ("orc.OrcInputFormat", "orc.OrcSerde"),
    "parquet": ("parquet.MapredParquetInputFormat", "parquet.serde.ParquetHiveSerDe"),
}
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def start_metastore(folder, bucket):
    log = "rootLogger.level=error\nrootLogger.appenderRef.out.ref=out\nappender.out.type=Console\nappender.out.name=out"
    (folder / "hive-log4j2.properties").write_text(log)
    settings = SETTINGS | LOCKS | bucket | {"hive.metastore.warehouse.dir": f"file:{folder}/warehouse"}
    properties = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
    (folder / "hive-site.xml").write_text(f"<configuration>{properties}</configuration>")
    path = f"{folder}:{Path(pyspark.__file__).parent}/jars/*"
    java = ["java", "-Xmx2g", *QUICK_START.split(), "-cp", path, "org.apache.hadoop.hive.metastore.HiveMetaStore"]
    return subprocess.Popen(java, stdin=subprocess.DEVNULL, stdout=sys.stderr)


def alter_entry(spark, verb, table, *arguments):
    """What Spark's SQL cannot do, through Hive's own client.

    STORE gives a partition a format. RETYPE gives a table columns, and leaves those of its partitions as they are.
    MARK sets a parameter. MULTIPLY adds partitions that are like the first, up to a number.
    SYNC changes nothing, and says what Trino would. ENTRY gives what a table's or a partition's entry says.
    EXPAND makes a view one of Hive's, with this expanded text.
    """
    hive, name = spark._jvm.org.apache.hadoop.hive, [spark.catalog.currentDatabase(), *table.split(".")][-2:]
    settings = hive.conf.HiveConf()
    settings.set("hive.metastore.uris", "thrift://{}:{}".format(*ADDRESS))
    client = hive.metastore.HiveMetaStoreClient(settings)
    rows = []
    if verb == "SYNC":
        rows = changes_of_sync(client.getTable(*name), set(client.listPartitionNames(*name, -1)))
    elif verb == "ENTRY":
        entry = client.getPartition(*name, *arguments) if arguments else client.getTable(*name)
        storage = entry.getSd()
        facts = dict(entry.getParameters()) | dict(storage.getSerdeInfo().getParameters())
        columns = [f"{column.getName()} {column.getType()}" for column in storage.getCols()]
        rows = [[facts | {"location": storage.getLocation(), "columns": columns}]]
    elif verb == "EXPAND":
        entry = client.getTable(*name)
        entry.setViewExpandedText(" ".join(arguments))
        entry.getParameters().clear()
        client.alter_table(*name, entry)
    elif verb == "STORE":
        partition, (reader, serde) = client.getPartition(*name, arguments[0]), FORMATS[arguments[1]]
        partition.getSd().setInputFormat(f"org.apache.hadoop.hive.ql.io.{reader}")
        partition.getSd().getSerdeInfo().setSerializationLib(f"org.apache.hadoop.hive.ql.io.{serde}")
        client.alter_partition(*name, partition)
    elif verb == "MARK":
        entry = client.getTable(*name)
        entry.putToParameters(*arguments)
        client.alter_table(*name, entry)
    elif verb == "RETYPE":
        entry = client.getTable(*name)
        entry.getSd().setCols([hive.metastore.api.FieldSchema(*column.split(":", 1), None) for column in arguments])
        client.alter_table(*name, entry)
    else:
        known = client.listPartitions(*name, -1)
        first, partitions = known[0], spark._jvm.java.util.ArrayList()
        for value in range(len(known), int(arguments[0])):
            first.setValues([str(value)])
            partitions.add(first.deepCopy())
            if value % 100 == 99:
                client.add_partitions(partitions)
                partitions = spark._jvm.java.util.ArrayList()
    client.close()
    return rows


def changes_of_sync(table, names):
    """The partitions that Trino's `sync_partition_metadata(…, 'FULL')` would add and drop.

    Its `SyncPartitionMetadataProcedure` compares their names with the `key=value` folders in the table's folder.
    """
    root = Path(table.getSd().getLocation().removeprefix("file:").removeprefix("s3a://"))
    pattern = "/".join(f"{key.getName()}=*" for key in table.getPartitionKeys())
    folders = {str(path.relative_to(root)) for path in root.glob(pattern) if path.is_dir()}
    return sorted([("add", name) for name in folders - names] + [("drop", name) for name in names - folders])


def imitate(writer, folder):
    """Writes noon in Los Angeles as an INT96, with the marks that `impala` or `hive3` leaves in a footer."""
    hour, created_by, pairs = {
        "impala": (12, "impala version 3.4.0", {}),
        "hive3": (20, "parquet-mr version 1.10.0", {"writer.time.zone": "America/Los_Angeles"}),
    }[writer]
    rows, path = pa.table({"at": [datetime(2024, 1, 15, hour)]}), Path(folder) / f"{writer}.parquet"
    with pq.ParquetWriter(path, rows.schema, use_deprecated_int96_timestamps=True, store_schema=False) as file:
        file.write_table(rows)
        file.add_key_value_metadata(pairs)
    own = pq.read_metadata(path).created_by
    path.write_bytes(path.read_bytes().replace(own.encode(), created_by.ljust(len(own)).encode()))
    return []


def writer_zones(folder):
    """The names of the folders below this one whose files name their writer's zone, each with that zone."""
    footers = [(path.parent.name, pq.read_metadata(path).metadata or {}) for path in Path(folder).rglob("*.parquet")]
    return sorted({(name, pairs[b"writer.time.zone"].decode()) for name, pairs in footers if pairs})


def mirror(address, access_key, secret_key):
    keys = {"access_key": access_key, "secret_key": secret_key}
    store = pyarrow.fs.S3FileSystem(endpoint_override=f"http://{address}", region="us-east-1", **keys)
    shutil.rmtree("lake")
    for file in store.get_file_info(pyarrow.fs.FileSelector("lake", recursive=True)):
        if file.is_file:
            Path(file.path).parent.mkdir(parents=True, exist_ok=True)
            Path(file.path).write_bytes(store.open_input_file(file.path).read())
    return []


def in_zone(spark, zone, query):
    """Runs a query as Spark does on a machine in another zone. ORC goes by that zone, and not by the session's."""
    zones = spark._jvm.java.util.TimeZone
    usual = zones.getDefault()
    zones.setDefault(zones.getTimeZone(zone))
    try:
        return spark.sql(query).collect()
    finally:
        zones.setDefault(usual)


def run(spark, statement):
    words = statement.split()
    if words[0] == "IN_ZONE":
        return in_zone(spark, *statement.split(maxsplit=2)[1:])
    if on_files := {"IMITATE": imitate, "MIRROR": mirror, "ZONES": writer_zones}.get(words[0]):
        return on_files(*words[1:])
    return alter_entry(spark, *words) if words[0] in VERBS else spark.sql(statement).collect()


def serve():
    """Answers each line of stdin, a list of statements, with the rows of the last. It ends when stdin does."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", LC_ALL="C.UTF-8", AWS_EC2_METADATA_DISABLED="true")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.mkdir("lake")
        bucket = BUCKET | {"fs.viewfs.mounttable.lake.linkFallback": f"file:{folder}/lake"}
        metastore = start_metastore(Path(folder), bucket)
        try:
            settings = {
                "spark.hadoop.hive.metastore.uris": "thrift://{}:{}".format(*ADDRESS),
                "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
                "spark.driver.extraJavaOptions": QUICK_START,
                "spark.sql.shuffle.partitions": "1",
                "spark.ui.enabled": "false",
                "spark.ui.showConsoleProgress": "false",
            } | {f"spark.hadoop.{key}": value for key, value in bucket.items()}
            spark = SparkSession.builder.master("local[1]").config(map=settings).enableHiveSupport().getOrCreate()
            while socket.socket().connect_ex(ADDRESS):
                assert metastore.poll() is None, "the metastore has ended"
                time.sleep(0.1)
            for number, line in enumerate(sys.stdin):
                try:
                    # A new session has nothing cached, and the usual settings.
                    session = spark.newSession()
                    session._jsparkSession.sessionState().catalog().invalidateAllCachedTables()
                    rows = [run(session, statement) for statement in json.loads(line)][-1]
                    answer = {"rows": [list(row) for row in rows]}
                except Exception as error:
                    answer = {"error": str(error)[:3000]}
                print(f"\nanswer {number}: {json.dumps(answer, default=str)}", file=sys.stderr, flush=True)
        finally:
            metastore.kill()


def unknown_method(method):
    """A Thrift server's answer to a method that it lacks: an exception with a message, and the kind 1."""

    def text(value):
        return struct.pack(">i", len(value)) + value.encode()

    header = bytes([0x80, 1, 0, 3]) + text(method) + struct.pack(">i", 0)
    message = struct.pack(">bh", 11, 1) + text(f"Invalid method name: '{method}'")
    return header + message + struct.pack(">bhib", 8, 2, 1, 0)


class Call(socketserver.BaseRequestHandler):
    """The file `mishap` may name a method, and what it meets: a lost `request` or `reply`, or a `refusal`.

    The file `unknown` may name methods that the metastore is to lack.
    """

    def handle(self):
        request = self.request.recv(1 << 16)
        method = request[8 : 8 + int.from_bytes(request[4:8])].decode()
        name, lost = Path("mishap").read_text().split() if Path("mishap").exists() else ("", "")
        lost = lost if method.startswith(name) else ""
        print(f"called {method}", file=sys.stderr, flush=True)
        if lost == "refusal":
            return
        if Path("unknown").exists() and method in Path("unknown").read_text().split():
            self.request.sendall(unknown_method(method))
            return
        with socket.create_connection(ADDRESS) as metastore:

            def pass_replies():
                with contextlib.suppress(OSError):
                    while reply := metastore.recv(1 << 16):
                        print(f"replied {method} {len(reply)}", file=sys.stderr, flush=True)
                        self.request.shutdown(socket.SHUT_RDWR) if lost else self.request.sendall(reply)

            threading.Thread(target=pass_replies, daemon=True).start()
            while request:
                metastore.sendall(b"" if lost == "request" else request)
                request = self.request.recv(1 << 16)
            metastore.shutdown(socket.SHUT_RDWR)


def proxy():
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Call)
    print("listening on thrift://{}:{}".format(*server.server_address), file=sys.stderr, flush=True)
    server.serve_forever()
