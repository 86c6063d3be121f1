"""Iceberg tables that pyiceberg writes and reads. It writes no deletes, so those follow the specification."""

import json
import random
import struct
import subprocess
import uuid
import zlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import transforms, types
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.table import StaticTable
from pyroaring import BitMap64

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
COLUMNS = {
    "id": (pa.int64(), None),
    "n": (pa.int32(), lambda rng: rng.randint(-30, 30)),
    "s": (pa.string(), lambda rng: rng.choice(["", "a", "ab", "abc", "b/c d", "é", "z" * 30])),
    "day": (pa.date32(), lambda rng: date(1970, 1, 1) + timedelta(rng.choice([-400, -1, 0, 31, 365]))),
    "at": (
        pa.timestamp("us", "UTC"),
        lambda rng: EPOCH + timedelta(hours=rng.choice([-25, 0, 1, 800]), seconds=rng.randint(-1, 0)),
    ),
    "amount": (pa.decimal128(9, 2), lambda rng: Decimal(rng.randint(-300, 300)).scaleb(-2)),
    "x": (pa.float32(), lambda rng: rng.randint(-9, 9) / 4),
    "r": (pa.struct({"a": pa.int32(), "l": pa.list_(pa.string())}), lambda rng: {"a": rng.randint(0, 9), "l": ["k"]}),
}
TRANSFORMS = [
    ("s", transforms.IdentityTransform()),
    ("day", transforms.IdentityTransform()),
    ("n", transforms.TruncateTransform(10)),
    ("s", transforms.TruncateTransform(2)),
    ("amount", transforms.TruncateTransform(150)),
    ("n", transforms.BucketTransform(3)),
    *[("day", unit()) for unit in [transforms.YearTransform, transforms.MonthTransform]],
    *[("at", unit()) for unit in [transforms.MonthTransform, transforms.DayTransform, transforms.HourTransform]],
]
# Each filter is given in SQL and in Python.
FILTERS = {
    "n < -10": lambda row: row["n"] < -10,
    "n IN (-1, 9, 10)": lambda row: row["n"] in (-1, 9, 10),
    "s = ''": lambda row: row["s"] == "",
    "s >= 'abc'": lambda row: row["s"] >= "abc",
    "s IS NULL": lambda row: row["s"] is None,
    "day = DATE '1969-12-31'": lambda row: row["day"] == date(1969, 12, 31),
    "day > DATE '1970-01-31'": lambda row: row["day"] > date(1970, 1, 31),
    "at < TIMESTAMP '1970-01-01 00:00:00Z'": lambda row: row["at"] < EPOCH,
    "at = TIMESTAMP '1970-01-01 00:59:59Z'": lambda row: row["at"] == EPOCH + timedelta(seconds=3599),
    "amount > 1.49": lambda row: row["amount"] > Decimal("1.49"),
    "x >= 2": lambda row: row["x"] >= 2,
    "r.a = 9": lambda row: row["r"]["a"] == 9,
}


def create(name, schema, **properties):
    catalog = InMemoryCatalog("lake", warehouse=f"file://{Path('lake').resolve()}")
    catalog.create_namespace("db")
    return catalog.create_table(f"db.{name}", schema, properties=properties)


def path_of(table):
    return table.metadata_location.removeprefix("file://")


def passes(test, row):
    try:
        return test(row)
    except TypeError:
        return False


def check_random(binary, seed):
    """Writes under five specs, changes the columns, and compares what both read. Returns the number of rows."""
    rng, next_id = random.Random(seed), 0
    table = create(
        f"t{seed}",
        pa.schema({name: kind for name, (kind, _) in COLUMNS.items()}),
        **{"format-version": 1 + int(seed) % 2},
    )
    for step, (column, transform) in enumerate(dict(rng.sample(TRANSFORMS, len(TRANSFORMS))).items()):
        with table.update_spec() as spec:
            for field in table.spec().fields:
                if not isinstance(field.transform, transforms.VoidTransform):
                    spec.remove_field(field.name)
        table.update_spec().add_field(column, transform, f"part{step}").commit()
        ids = range(next_id, next_id := next_id + 40)
        rows = [
            {name: make(rng) if make and rng.random() < 0.9 else None for name, (_, make) in COLUMNS.items()}
            | {"id": id}
            for id in ids
        ]
        table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))
    table.delete("id < 5")
    with table.update_schema() as schema:
        schema.update_column("n", types.LongType()).update_column("x", types.DoubleType())
        schema.rename_column("id", "key").delete_column(("r", "l"))
    table.update_schema().add_column("id", types.StringType()).add_column(("r", "l"), types.LongType()).commit()

    expected = table.scan().to_arrow().sort_by("key")
    source = f"iceberg.`{path_of(table)}`"
    queries = [f"SELECT sort_array(collect_list(key)) AS keys FROM {source} WHERE {test}" for test in FILTERS]
    script = f"SET redeal.timezone = Asia/Tokyo; COPY (SELECT * FROM {source}) TO 'copy{seed}'; {';'.join(queries)}"
    done = subprocess.run([binary, "sql", "--format", "jsonl", "-e", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert pq.read_table(f"copy{seed}").sort_by("key").to_pylist() == expected.to_pylist(), seed
    for (sql, test), line in zip(FILTERS.items(), done.stdout.splitlines(), strict=True):
        assert json.loads(line)["keys"] == [row["key"] for row in expected.to_pylist() if passes(test, row)], (
            seed,
            sql,
        )
    return len(expected)


def write_days():
    """Three snapshots each add a day with one row. The first has the tag `first`, and a column is renamed after it."""
    table = create("days", pa.schema({"id": pa.int64(), "at": pa.timestamp("us", "UTC")}))
    table.update_spec().add_field("at", transforms.DayTransform()).commit()
    for id in range(3):
        table.append(pa.table([[id], [EPOCH + timedelta(days=10 + id)]], table.schema().as_arrow()))
        if id == 0:
            first = table.current_snapshot().snapshot_id
            table.manage_snapshots().create_tag(first, "first").create_branch(first, "side").commit()
            table.update_schema().rename_column("id", "key").commit()
    manifests = [
        manifest.manifest_path.removeprefix("file://") for manifest in table.current_snapshot().manifests(table.io)
    ]
    return {
        "path": path_of(table),
        "first": first,
        "time": table.history()[0].timestamp_ms,
        "newest_manifest": manifests[0],
    }


def write_imported():
    """A file without ids joins a partition of `p`, and its column `v` is renamed. Another column gets a default."""
    table = create("imported", pa.schema({"v": pa.int64(), "p": pa.string()}))
    table.update_spec().add_identity("p").commit()
    file = Path("imported.parquet").resolve()
    pq.write_table(pa.table({"v": [1], "p": ["a"]}), file)
    table.add_files([str(file)])
    table.update_schema().rename_column("v", "w").add_column("d", types.DateType()).add_column(
        "u", types.UUIDType()
    ).commit()
    row = {"w": 2, "p": "b", "d": None, "u": uuid.UUID(int=255).bytes}
    table.append(pa.Table.from_pylist([row], table.schema().as_arrow()))
    # A Hive table's files lack its partition columns. The manifest states a size, which must stay.
    size = file.stat().st_size
    pq.write_table(pa.table({"v": [1], "q": ["a"]}), file)
    assert file.stat().st_size == size
    editor = Editor(path_of(table))
    editor.metadata["schemas"][-1]["fields"][2]["initial-default"] = "2024-02-29"
    return editor.save(version=3)


def read_avro(path):
    with open(path.removeprefix("file://"), "rb") as file:
        reader = fastavro.reader(file)
        return json.loads(reader.metadata["avro.schema"]), list(reader), reader.metadata


def write_avro(path, schema, records, metadata):
    with open(path.removeprefix("file://"), "wb") as file:
        fastavro.writer(
            file, schema, records, metadata={key: text for key, text in metadata.items() if "avro" not in key}
        )
        return file.tell()


class Editor:
    """Changes a table's current snapshot in place."""

    def __init__(self, path):
        self.path, self.metadata = Path(path), json.loads(Path(path).read_text())

    def add_deletes(self, beside, sequence, path, **facts):
        """Adds a manifest with one delete file, in the partition of a data file."""
        manifest_list = self.metadata["snapshots"][-1]["manifest-list"]
        list_schema, manifests, list_metadata = read_avro(manifest_list)
        for manifest in manifests:
            schema, entries, metadata = read_avro(manifest["manifest_path"])
            if entry := next((own for own in entries if own["data_file"]["file_path"] == beside), None):
                break
        file_schema = next(field["type"] for field in schema["fields"] if field["name"] == "data_file")
        for id, name, kind in [
            (143, "referenced_data_file", "string"),
            (144, "content_offset", "long"),
            (145, "content_size_in_bytes", "long"),
        ]:
            file_schema["fields"].append({"name": name, "type": ["null", kind], "default": None, "field-id": id})
        no_metrics = dict.fromkeys(
            ["column_sizes", "value_counts", "null_value_counts", "lower_bounds", "upper_bounds"]
        )
        own = {"file_path": str(path), "file_size_in_bytes": path.stat().st_size}
        entry |= {"status": 1, "sequence_number": sequence, "data_file": entry["data_file"] | no_metrics | own | facts}
        name = f"{path}.avro"
        size = write_avro(name, schema, [entry], metadata | {"content": "deletes"})
        listed = {"manifest_path": name, "manifest_length": size, "content": 1, "added_files_count": 1}
        listed |= {"sequence_number": sequence, "min_sequence_number": sequence}
        write_avro(manifest_list, list_schema, [*manifests, manifest | listed], list_metadata)

    def delete_positions(self, data_file, sequence, positions):
        path = self.path.with_name(f"{uuid.uuid4()}.parquet")
        rows = pa.table({"file_path": [data_file] * len(positions) + ["other"], "pos": [*positions, 9]})
        pq.write_table(rows, path, row_group_size=2)
        self.add_deletes(data_file, sequence, path, content=1, record_count=len(rows))

    def delete_by_vector(self, data_file, sequence, positions):
        path, vector = self.path.with_name("vector.puffin"), bytes.fromhex("d1d33964") + BitMap64(positions).serialize()
        blob = struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
        path.write_bytes(b"PFA1" + blob)
        place = {"referenced_data_file": data_file, "content_offset": 4, "content_size_in_bytes": len(blob)}
        self.add_deletes(
            data_file, sequence, path, content=1, file_format="PUFFIN", record_count=len(positions), **place
        )

    def delete_keys(self, data_file, sequence, keys):
        """Takes the values of each key column by its id."""
        path = self.path.with_name(f"{uuid.uuid4()}.parquet")
        columns = {id: pa.array(values) for id, values in keys.items()}
        fields = [pa.field(f"c{id}", own.type, metadata={"PARQUET:field_id": str(id)}) for id, own in columns.items()]
        rows = pa.table(list(columns.values()), pa.schema(fields))
        pq.write_table(rows, path)
        self.add_deletes(data_file, sequence, path, content=2, record_count=len(rows), equality_ids=list(keys))

    def save(self, version=2):
        self.path.write_text(json.dumps(self.metadata | {"format-version": version}))
        return str(self.path)


def write_with_deletes(kind):
    """Two commits each add the ids 0 to 4 of their ten to the partitions `a` and `b`. Odd ids have no `v`.

    Returns the table's path, and for position deletes the rows that pyiceberg reads.
    """
    schema = pa.schema({"id": pa.int64(), "v": pa.string(), "p": pa.string()})
    table = create(kind, schema)
    table.update_spec().add_identity("p").commit()
    for first in [0, 10]:
        rows = [{"id": id, "v": None if id % 2 else "x", "p": p} for p in "ab" for id in range(first, first + 5)]
        table.append(pa.Table.from_pylist(rows, schema))
    if kind == "keys":
        table.update_schema().delete_column("v").commit()
    files = {
        (task.file.partition[0], task.file.lower_bounds[1][0]): task.file.file_path
        for task in table.scan().plan_files()
    }
    editor = Editor(path_of(table))
    if kind == "keys":
        editor.delete_keys(files["a", 0], 2, {1: [0, 10, *range(100, 100_000)]})
        editor.delete_keys(files["b", 0], 3, {1: [1, 2, 13, 14], 2: [None, None, None, "x"]})
        return [editor.save(), None]
    editor.delete_positions(files["a", 0], 1, [0, 2, 4])
    editor.delete_positions(files["b", 10], 3, [1])
    if kind == "vector":
        editor.delete_by_vector(files["b", 10], 4, [1, 3])
        return [editor.save(version=3), None]
    rows = StaticTable.from_metadata(editor.save()).scan().to_arrow().to_pylist()
    return [str(editor.path), sorted(f"{row['p']}{row['id']}" for row in rows)]
