"""Makes the files in `fixtures/files/made/`, and records in `answers.json` what Spark reads from them.

Run it with `scripts/python integration-tests/python/marked_files.py FOLDER`. The tests do not run it.
"""

import base64
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe
from pyspark.sql import SparkSession

LOS_ANGELES = "America/Los_Angeles"
TIMES = [
    "0001-01-01 00:00:00",
    "1000-03-01 23:59:59.999",
    "1500-06-15 12:00:00",
    "1582-10-04 23:59:59",
    "1582-10-15 00:00:00",
    "1883-11-18 11:00:00",
    "1899-12-31 23:00:00",
    "1900-01-01 00:00:00",
    "1969-12-31 20:00:00.5",
    "1970-01-01 03:00:00.5",
    "2024-11-03 01:30:00-07:00",
    "2024-11-03 01:30:00-08:00",
    "9999-07-01 12:00:00",
]
OLD_TIMES = f"""
    SELECT id, d, ts, named_struct('d', d, 'list', array(ts, NULL)) AS s, map(coalesce(d, DATE '2000-01-01'), ts) AS m
    FROM (SELECT id, CAST(left(text, 10) AS DATE) AS d, CAST(text AS TIMESTAMP) AS ts
          FROM (SELECT posexplode(array({", ".join(map(repr, TIMES))}, NULL)) AS (id, text)))"""
# tests/it/footers.rs has the same select list.
AS_TEXT = "CAST(d AS STRING) d, unix_micros(ts) micros, CAST(s AS STRING) s, CAST(m AS STRING) m"
SPARK_TYPES = """
    SELECT INTERVAL '1-2' YEAR TO MONTH AS months, INTERVAL '1 02:03:04.5' DAY TO SECOND AS span,
           named_struct('at', array(TIMESTAMP_NTZ '1500-06-15 12:00:00')) AS s, 'a' COLLATE UTF8_LCASE AS folded"""
REBASE_MODES = ["spark.sql.parquet.datetimeRebaseModeInWrite", "spark.sql.parquet.int96RebaseModeInWrite"]


class Maker:
    def __init__(self, spark, folder, scratch):
        self.spark = spark
        self.java = spark.sparkContext._jvm
        self.folder = folder
        self.scratch = scratch
        self.answers = {}

    def move_to(self, zone):
        self.java.java.util.TimeZone.setDefault(self.java.java.util.TimeZone.getTimeZone(zone))
        self.spark.conf.set("spark.sql.session.timeZone", zone)

    def write(self, name, query, **options):
        rows = self.spark.sql(query).coalesce(1)
        rows.write.options(**options).format(name.split(".")[1]).save(str(self.scratch / name))
        shutil.copy(next((self.scratch / name).glob("part-*")), self.folder / name)

    def record(self, name, zones):
        for zone in zones:
            self.move_to(zone)
            query = f"SELECT {AS_TEXT} FROM {name.split('.')[1]}.`{self.folder / name}` ORDER BY id"
            rows = [row.asDict() for row in self.spark.sql(query).collect()]
            self.answers.setdefault(name, {})[zone] = rows

    def old_times(self):
        for name, zone in [("los_angeles.orc", LOS_ANGELES), ("kolkata.orc", "Asia/Kolkata")]:
            self.move_to(zone)
            self.write(name, OLD_TIMES)
            self.record(name, [zone, "UTC"])
        for mode, stored_as in [
            ("CORRECTED", "INT96"),
            ("LEGACY", "INT96"),
            ("LEGACY", "TIMESTAMP_MICROS"),
            ("LEGACY", "TIMESTAMP_MILLIS"),
        ]:
            self.move_to(LOS_ANGELES)
            for setting in REBASE_MODES:
                self.spark.conf.set(setting, mode)
            self.spark.conf.set("spark.sql.parquet.outputTimestampType", stored_as)
            name = f"{mode}_{stored_as.removeprefix('TIMESTAMP_')}.parquet".lower()
            self.write(name, OLD_TIMES)
            self.record(name, [LOS_ANGELES, "Asia/Tokyo"])
        self.move_to(LOS_ANGELES)
        self.spark.conf.set("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
        for name in ["year_1500.orc", "year_1500.parquet"]:
            self.write(name, "SELECT DATE '1500-06-15' AS d, TIMESTAMP '1500-06-15 12:00:00' AS ts")
        # The older releases are not at hand, so their marks are put on the same values.
        for name, version in [("spark_2_4.parquet", "2.4.8"), ("spark_3_0.parquet", "3.0.3")]:
            table = pq.read_table(self.folder / "legacy_int96.parquet", coerce_int96_timestamp_unit="us")
            with pq.ParquetWriter(
                self.folder / name, table.schema, use_deprecated_int96_timestamps=True, store_schema=False
            ) as writer:
                writer.write_table(table)
                writer.add_key_value_metadata({"org.apache.spark.version": version})
            self.record(name, [LOS_ANGELES, "Asia/Tokyo"])

    def types(self):
        self.write("types.orc", SPARK_TYPES)
        self.write("types.parquet", f"{SPARK_TYPES}, parse_json('[1]') AS anything")

    def codecs(self):
        rows = "SELECT id, IF(id % 7 = 0, NULL, concat(repeat('x', 1000), id)) AS text FROM range(400)"
        self.write("lz4_v2.parquet", rows, compression="lz4", **{"parquet.writer.version": "v2"})

    def encrypted_orc(self):
        orc = self.java.org.apache.orc
        hadoop = self.java.org.apache.hadoop
        keys = orc.InMemoryKeystore().addKey("k", orc.EncryptionAlgorithm.AES_CTR_128, b"0123456789abcdef")
        schema = orc.TypeDescription.fromString("struct<id:int,secret:int>")
        options = orc.OrcFile.writerOptions(hadoop.conf.Configuration()).setSchema(schema)
        path = self.scratch / "encrypted.orc"
        writer = orc.OrcFile.createWriter(hadoop.fs.Path(str(path)), options.setKeyProvider(keys).encrypt("k:secret"))
        batch = schema.createRowBatch()
        for column in batch.getClass().getField("cols").get(batch):
            column.fill(7)
        batch.getClass().getField("size").setInt(batch, 1)
        writer.addRowBatch(batch)
        writer.close()
        shutil.copy(path, self.folder)

    def stream(self):
        """Four batches of one row each, of which the first three are compacted."""
        self.spark.conf.set("spark.sql.streaming.fileSink.log.compactInterval", "3")
        source = self.scratch / "source"
        source.mkdir()
        for number in range(4):
            path = source / f"{number}.json"
            path.write_text(json.dumps({"id": number, "p": ["a b", "c:d"][number % 2]}))
            # Spark takes the files in the order of their times.
            os.utime(path, (number, number))
        rows = self.spark.readStream.schema("id int, p string").option("maxFilesPerTrigger", 1).json(str(source))
        sink = rows.writeStream.partitionBy("p").option("checkpointLocation", str(self.scratch / "checkpoint"))
        sink.trigger(availableNow=True).start(str(self.scratch / "stream"), "json").awaitTermination()
        shutil.copytree(self.scratch / "stream", self.folder / "stream", ignore=shutil.ignore_patterns("*.crc"))


class ToyKeys(pe.KmsClient):
    def wrap_key(self, key, master):
        return base64.b64encode(key)


def with_pyarrow(folder):
    table = pa.table({"id": [7], "secret": [7]})
    for name, is_plain in [("encrypted_footer.parquet", False), ("encrypted_column.parquet", True)]:
        wanted = pe.EncryptionConfiguration(footer_key="f", column_keys={"k": ["secret"]}, plaintext_footer=is_plain)
        properties = pe.CryptoFactory(lambda _: ToyKeys()).file_encryption_properties(pe.KmsConnectionConfig(), wanted)
        pq.write_table(table, folder / name, encryption_properties=properties)

    # Three times a nanosecond apart, just before 1970-01-01 00:00:00 less a day.
    times = pa.array([-86_400 * 10**9 - 1000 + step for step in range(3)], pa.timestamp("ns"))
    table = pa.table({"t": times, "list": [[time] for time in times]})
    pq.write_table(table, folder / "nanos_int96.parquet", use_deprecated_int96_timestamps=True)
    pq.write_table(table, folder / "nanos_int64.parquet")
    pyarrow.orc.write_table(table, folder / "nanos.orc")

    # Hive 3 is not at hand either. Day -171,489 is 1500-06-15 in the Julian calendar.
    day = -171_489
    table = pa.table({"d": pa.array([day], pa.date32()), "ts": pa.array([day * 86_400], pa.timestamp("s"))})
    pyarrow.orc.write_table(table, folder / "unmarked.orc")
    for name, marks in [("unmarked", {}), ("hive_julian", {"writer.date.proleptic": "false"})]:
        marked = table.replace_schema_metadata(marks)
        pq.write_table(marked, folder / f"{name}.parquet", use_deprecated_int96_timestamps=True)

    footer = pq.read_metadata(folder / "unmarked.parquet")
    footer.set_file_path("unmarked.parquet")
    footer.write_metadata_file(folder / "summary.parquet")
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]
    pyarrow.orc.write_table(pa.table({name: [0] for name in names}), folder / "acid.orc")


def main():
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir()
    with_pyarrow(folder)
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false", "spark.sql.warehouse.dir": scratch}
        spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        maker = Maker(spark, folder, Path(scratch))
        maker.old_times()
        maker.types()
        maker.codecs()
        maker.encrypted_orc()
        maker.stream()
    lines = [
        json.dumps({"file": name, "zone": zone, "rows": rows})
        for name, by_zone in maker.answers.items()
        for zone, rows in by_zone.items()
    ]
    (folder / "answers.json").write_text("[" + ",\n".join(lines) + "]\n")


if __name__ == "__main__":
    main()
