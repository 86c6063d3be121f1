"""Writes Hudi tables as the format's description lays them out, and reads tables with the `hudi` package."""

import io
import json
import random
import struct
import zipfile
from pathlib import Path

import deltalake
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from hudi import HudiTableBuilder
from public import rows as comparable_rows

META = ["commit_time", "commit_seqno", "record_key", "partition_path", "file_name"]
META = [f"_hoodie_{name}" for name in META]
OWN = {"id": "long", "ts": "long", "v": "string", "p": "string"}
ARROW = pa.schema(
    [(name, pa.string()) for name in META]
    + [(name, pa.int64() if kind == "long" else pa.string()) for name, kind in OWN.items()]
)
COMMAND, DELETES, AVRO, PARQUET = 0, 1, 3, 5
INSTANT, TARGET_INSTANT, SCHEMA, COMMAND_TYPE = 0, 1, 2, 3


def record(name, fields):
    optional = [{"name": key, "type": ["null", kind], "default": None} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": optional}


def lists_of(item):
    return {"type": "map", "values": {"type": "array", "items": item}}


ROW = record("row", dict.fromkeys(META, "string") | OWN)
WRITTEN = dict.fromkeys(["fileId", "path", "partitionPath", "prevCommit", "baseFile"], "string")
WRITTEN |= {"fileSizeInBytes": "long", "logFiles": {"type": "array", "items": "string"}}
COMMIT = record(
    "HoodieCommitMetadata",
    {
        "partitionToWriteStats": lists_of(record("HoodieWriteStat", WRITTEN)),
        "partitionToReplaceFileIds": lists_of("string"),
        "extraMetadata": {"type": "map", "values": "string"},
        "operationType": "string",
    },
)
WRAPPERS = [
    {"type": "record", "name": kind.title(), "fields": [{"name": "value", "type": kind}]}
    for kind in ["boolean", "int", "long"]
]
DELETE = record("delete", {"recordKey": "string", "partitionPath": "string"})
DELETE["fields"].append({"name": "orderingVal", "type": ["null", *WRAPPERS]})


def as_avro(schema, value):
    encoded = io.BytesIO()
    fastavro.schemaless_writer(encoded, schema, value)
    return encoded.getvalue()


def block(kind, header, content):
    entries = b"".join(struct.pack(">ii", key, len(text)) + text.encode() for key, text in header.items())
    body = struct.pack(">iii", 1, kind, len(header)) + entries + struct.pack(">q", len(content)) + content + bytes(4)
    return b"#HUDI#" + struct.pack(">q", len(body) + 8) + body + struct.pack(">q", len(body) + 14)


def block_of_records(instant, rows, kind=AVRO, schema=ROW):
    if kind == PARQUET:
        file = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(rows, ARROW), file)
        content = file.getvalue()
    else:
        parsed = fastavro.parse_schema(schema)
        encoded = (as_avro(parsed, row) for row in rows)
        content = struct.pack(">ii", 3, len(rows)) + b"".join(struct.pack(">i", len(own)) + own for own in encoded)
    return block(kind, {INSTANT: instant, SCHEMA: json.dumps(schema)}, content)


def block_of_deletes(instant, partition, ids):
    """The INT 0 as an ordering value deletes a record whatever its own is."""
    deletes = [{"recordKey": str(id), "partitionPath": partition, "orderingVal": ("Int", {"value": 0})} for id in ids]
    encoded = as_avro({"type": "array", "items": DELETE}, deletes)
    return block(DELETES, {INSTANT: instant}, struct.pack(">ii", 3, len(encoded)) + encoded)


class Table:
    """A merge-on-read table that is partitioned by `p`, with the key `id` and the ordering field `ts`."""

    def __init__(self, path, version, properties=None):
        self.root, self.version, self.clock = Path(path), int(version), 0
        self.timeline = self.root / (".hoodie" if self.version == 6 else ".hoodie/timeline")
        self.timeline.mkdir(parents=True)
        self.bases, self.written = {}, {}
        own = {
            "table.name": "t",
            "table.type": "MERGE_ON_READ",
            "table.version": version,
            "timeline.layout.version": 1 if self.version == 6 else 2,
            "table.recordkey.fields": "id",
            "table.partition.fields": "p",
            "table.ordering.fields" if self.version == 9 else "table.precombine.field": "ts",
            "table.keygenerator.class": "org.apache.hudi.keygen.SimpleKeyGenerator",
            "table.base.file.format": "PARQUET",
            "datasource.write.hive_style_partitioning": "true",
            "compaction.payload.class": "org.apache.hudi.common.model.DefaultHoodieRecordPayload",
        } | ({} if self.version == 6 else {"record.merge.mode": "EVENT_TIME_ORDERING"})
        lines = [f"hoodie.{key}={value}\n" for key, value in (own | (properties or {})).items()]
        (self.root / ".hoodie/hoodie.properties").write_text("".join(lines))

    def tick(self):
        self.clock += 1
        return f"20240101{self.clock // 60:04}{self.clock % 60:02}000"

    def begin(self, action="deltacommit"):
        self.instant, self.action, self.written = self.tick(), action, {}
        pending = "compaction" if action == "commit" else action
        for state in ["requested", "inflight"]:
            (self.timeline / f"{self.instant}.{pending}.{state}").touch()

    def complete(self, operation="UPSERT", replaced=None, columns=OWN):
        metadata = {
            "partitionToWriteStats": self.written,
            "partitionToReplaceFileIds": replaced or {},
            "extraMetadata": {"schema": json.dumps(record("row", columns))},
            "operationType": operation,
        }
        if self.version == 6:
            (self.timeline / f"{self.instant}.{self.action}").write_text(json.dumps(metadata))
        else:
            with open(self.timeline / f"{self.instant}_{self.tick()}.{self.action}", "wb") as file:
                fastavro.writer(file, COMMIT, [metadata])

    def with_meta(self, rows):
        def meta(row):
            return dict(zip(META, [self.instant, "0", str(row["id"]), f"p={row['p']}", "file"], strict=True))

        return [meta(row) | row for row in rows]

    def folder(self, p):
        folder = self.root / f"p={p}"
        folder.mkdir(exist_ok=True)
        (folder / ".hoodie_partition_metadata").write_text("partitionDepth=1\n")
        return folder

    def note(self, group, file, **more):
        facts = {"fileId": group, "path": f"{file.parent.name}/{file.name}", "partitionPath": file.parent.name}
        self.written.setdefault(file.parent.name, []).append(facts | {"fileSizeInBytes": file.stat().st_size} | more)

    def write_base(self, p, group, rows, counts=True):
        file = self.folder(p) / f"{group}_0-1-0_{self.instant}.parquet"
        pq.write_table(pa.Table.from_pylist(self.with_meta(rows), ARROW), file, row_group_size=500)
        self.note(group, file)
        if counts:
            self.bases[group] = (self.instant, file.name)

    def write_log(self, p, group, blocks):
        """Before version 8, a log is named after its base file, and a writer may append to it."""
        base_instant, base = self.bases[group]
        file = self.folder(p) / f".{group}_{base_instant if self.version == 6 else self.instant}.log.1_0-1-0"
        with open(file, "ab") as log:
            log.write(blocks)
        self.note(group, file, baseFile=base, logFiles=[file.name], prevCommit=base_instant)


class History:
    """Changes a table at random, and keeps the rows that each file group should have."""

    def __init__(self, path, version, seed):
        self.table, self.rng, self.groups, self.next_id = Table(path, version), random.Random(seed), {}, 0

    def new_rows(self, p, count):
        ids = range(self.next_id, self.next_id + count)
        self.next_id += count
        return {id: {"id": id, "ts": 50, "v": "first", "p": p} for id in ids}

    def add_group(self, p):
        group, rows = f"group{self.next_id}-0", self.new_rows(p, 600)
        self.table.write_base(p, group, rows.values())
        self.groups[p, group] = rows

    def changes_to(self, rows):
        chosen = self.rng.sample(sorted(rows), 100)
        return [rows[id] | {"ts": self.rng.randint(45, 55), "v": self.table.instant} for id in chosen]

    def upsert(self, p, group):
        table, rows = self.table, self.groups[p, group]
        table.begin()
        changes = self.changes_to(rows) + list(self.new_rows(p, 20).values())
        kind = self.rng.choice([AVRO, PARQUET])
        table.write_log(p, group, block_of_records(table.instant, table.with_meta(changes), kind))
        table.complete()
        rows.update({row["id"]: row for row in changes if row["ts"] >= rows.get(row["id"], row)["ts"]})

    def delete(self, p, group):
        table, rows = self.table, self.groups[p, group]
        table.begin()
        ids = self.rng.sample(sorted(rows), 30)
        table.write_log(p, group, block_of_deletes(table.instant, f"p={p}", ids))
        table.complete("DELETE")
        for id in ids:
            del rows[id]

    def fail(self, p, group):
        """A write leaves a block and a base file, and never completes."""
        table = self.table
        table.begin()
        changes = [row | {"ts": 99, "v": "failed"} for row in self.changes_to(self.groups[p, group])]
        table.write_log(p, group, block_of_records(table.instant, table.with_meta(changes)))
        table.write_base(p, f"failed{table.clock}-0", self.new_rows(p, 5).values(), counts=False)

    def roll_back(self, p, group):
        table = self.table
        self.fail(p, group)
        if table.version == 6:
            header = {INSTANT: table.tick(), TARGET_INSTANT: table.instant, COMMAND_TYPE: "0"}
            table.write_log(p, group, block(COMMAND, header, b""))
        for file in [*table.timeline.glob(f"{table.instant}.*"), *table.root.glob(f"*/*_{table.instant}.*")]:
            file.unlink()

    def compact(self, p, group):
        self.table.begin("commit")
        self.table.write_base(p, group, self.groups[p, group].values())
        self.table.complete("COMPACT")

    def overwrite(self, p, _):
        replaced = [group for own, group in self.groups if own == p]
        self.groups = {key: rows for key, rows in self.groups.items() if key[0] != p}
        self.table.begin("replacecommit")
        self.add_group(p)
        self.table.complete("INSERT_OVERWRITE", {f"p={p}": replaced})

    def run(self):
        self.table.begin()
        for p in "aab":
            self.add_group(p)
        self.table.complete("INSERT")
        steps = [self.upsert] * 6 + [self.delete] * 3 + [self.fail, self.roll_back, self.compact, self.overwrite]
        for step in self.rng.sample(steps, len(steps)):
            step(*self.rng.choice(sorted(self.groups)))
        return sorted((row for rows in self.groups.values() for row in rows.values()), key=lambda row: row["id"])


def by_hudi(path):
    table = HudiTableBuilder.from_base_uri(str(Path(path).resolve())).build()
    batches = table.read()
    return pa.Table.from_batches(batches) if batches else None


def write_random(path, version, seed):
    """Returns the table's rows by `id`. The `hudi` package must read the same."""
    expected = History(path, version, seed).run()
    assert by_hudi(path).select(list(OWN)).sort_by("id").to_pylist() == expected, "the hudi package reads other rows"
    return expected


def write_with_log(path, log, properties="{}"):
    """The ids 1 and 2 are in a base file, and a complete write adds a log of one of a few kinds."""
    table = Table(path, 9, json.loads(properties))
    table.begin()
    table.write_base("a", "g-0", [{"id": id, "ts": 5, "v": "old", "p": "a"} for id in [1, 2]])
    table.complete("INSERT")
    table.begin()
    late = block_of_records(table.instant, table.with_meta([{"id": 1, "ts": 4, "v": "late", "p": "a"}]))
    logs = {"late": late, "unknown": block(9, {INSTANT: table.instant}, b""), "damaged": late[:-8] + bytes(8)}
    table.write_log("a", "g-0", logs[log])
    table.complete()


def write_many_keys(path, count):
    """A log updates every second one of many records."""
    table, ids = Table(path, 9), range(int(count))
    table.begin()
    table.write_base("a", "g-0", [{"id": id, "ts": 1, "v": "old", "p": "a"} for id in ids])
    table.complete("INSERT")
    table.begin()
    changes = table.with_meta({"id": id, "ts": 2, "v": "new", "p": "a"} for id in ids[::2])
    table.write_log("a", "g-0", block_of_records(table.instant, changes, PARQUET))
    table.complete()


def write_promoted(path):
    """A base file and a log hold whole numbers in `id` and `ts`, which then become text and floats."""
    table = Table(path, 9)
    table.begin()
    table.write_base("a", "g-0", [{"id": id, "ts": 5, "v": "old", "p": "a"} for id in [2, 9, 10]])
    table.complete("INSERT")
    table.begin()
    changes = table.with_meta([{"id": 2, "ts": 6, "v": "new", "p": "a"}])
    table.write_log("a", "g-0", block_of_records(table.instant, changes))
    table.complete(columns=OWN | {"id": "string", "ts": "double"})


def unpack_samples(folder):
    """Returns the folder of each table in the archives below a folder."""
    for number, archive in enumerate(sorted(Path(folder).rglob("*.zip"))):
        zipfile.ZipFile(archive).extractall(f"samples/{number}")
    return sorted(str(file.parent.parent) for file in Path("samples").glob("*/*/.hoodie/hoodie.properties"))


def differences(*folders):
    """Gives each folder that the `hudi` package reads otherwise than the table `t0`, `t1` and so on holds it."""
    found = []
    for number, folder in enumerate(folders):
        copy, theirs = deltalake.DeltaTable(f"warehouse/t{number}").to_pyarrow_table(), by_hudi(folder)
        if comparable_rows(copy) != (comparable_rows(theirs) if theirs else []):
            found.append(folder)
    return found
