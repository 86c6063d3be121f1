"""Has redeal write random rows under every transform, and checks each file and manifest entry with pyiceberg."""

import math
import random
import subprocess
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
from iceberg_peer import load
from pyiceberg.avro import file as avro_file
from pyiceberg.avro.decoder import StreamingBinaryDecoder
from pyiceberg.conversions import from_bytes
from pyiceberg.utils.datetime import date_to_days, datetime_to_micros

# The compiled decoder of pyiceberg rounds a double to a float.
avro_file.new_decoder = StreamingBinaryDecoder

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TEXTS = ["", '"', "a", "a/b c", "k=v%20", "é😀é", "z" * 70, "\U0010ffff" * 17, "__HIVE_DEFAULT_PARTITION__"]
TIMES = [EPOCH + timedelta(hours=hours, microseconds=micros) for hours in [-9000, 0, 1, 490_000] for micros in [-1, 0]]
COLUMNS = {
    "n": (pa.int32(), [-2147483640, -11, -10, -1, 0, 9, 10, 2147483647]),
    "l": (pa.int64(), [-(2**62), -1, 0, 34, 2**62]),
    "s": (pa.string(), TEXTS[:-2] + TEXTS[-1:]),
    "long text": (pa.string(), TEXTS),
    "b": (pa.binary(), [b"", b"\x00", b"\xff\xfe\x01"]),
    "f": (pa.bool_(), [True, False]),
    "x": (pa.float32(), [-0.0, 0.0, 0.1, -math.inf]),
    "y": (pa.float64(), [-0.0, 1e300, 0.1 + 0.2, math.nan]),
    "small": (pa.decimal128(9, 2), [Decimal(text) for text in ["-1.29", "-0.01", "0.00", "1.28", "14.20"]]),
    "wide": (pa.decimal128(38, 10), [Decimal(text) for text in ["-9" + "0" * 26 + ".0000000001", "1.5"]]),
    "d": (pa.date32(), [date(1582, 10, 10), date(1969, 12, 31), date(1970, 1, 1), date(2026, 3, 1)]),
    "ts": (pa.timestamp("us", "UTC"), TIMES),
    "ntz": (pa.timestamp("us"), [time.replace(tzinfo=None) for time in TIMES]),
    "r": (
        pa.struct({"a": pa.int64(), "l": pa.list_(pa.string())}),
        [{"a": 1, "l": ["k", None]}, {"a": None, "l": None}],
    ),
    "m": (pa.map_("string", pa.struct({"v": pa.int32()})), [[], [("k", {"v": 1}), ("e", None)]]),
}
TERMS = [
    *["n", "l", "s", "b", "f", "x", "y", "small", "wide", "d", "ts", "ntz", "r.a"],
    *[f"bucket(3, {name})" for name in ["n", "l", "s", "`long text`", "b", "small", "wide", "d", "ts", "ntz", "r.a"]],
    *["truncate(10, n)", "truncate(7, l)", "truncate(2, s)", "truncate(2, b)", "truncate(50, small)"],
    *[f"{unit}({name})" for unit in ["years", "months", "days"] for name in ["d", "ts", "ntz"]],
    *["hours(ts)", "hours(ntz)"],
]
# Each keeps the ids that are no multiple of 5, and each takes another way to the writers.
STATEMENTS = [
    "DELETE FROM {t} WHERE id % 5 = 0",
    "INSERT OVERWRITE {t} SELECT * FROM {t}",
    "INSERT INTO {t} SELECT * FROM parquet.`rows.parquet` WHERE id % 5 = 0;"
    "OPTIMIZE {t}; DELETE FROM {t} WHERE id % 5 = 0",
]


def write_rows(seed):
    rng = random.Random(seed)
    columns = {
        name: pa.array([rng.choice([*values, None]) for _ in range(60)], kind)
        for name, (kind, values) in COLUMNS.items()
    }
    rows = pa.table({"id": pa.array(range(60), pa.int64())} | columns)
    pq.write_table(rows, "rows.parquet")
    return rows.to_pylist()


def internal(value):
    """A value as manifests hold it."""
    if isinstance(value, datetime):
        return datetime_to_micros(value)
    return date_to_days(value) if isinstance(value, date) else value


def spelled(rows):
    """Rows as text, in which NaN equals itself and the two zeros differ."""
    return sorted(repr([internal(value) for value in row.values()]) for row in rows)


def values_of(rows, schema, id):
    values = rows
    for name in schema.find_column_name(id).split("."):
        values = [None if value is None else value[name] for value in values]
    return [internal(value) for value in values]


def check_file(table, file):
    """Checks that the file's rows are in its partition and within its bounds, and returns them."""
    schema, rows = table.schema(), pq.ParquetFile(file.file_path.removeprefix("file://")).read().to_pylist()
    assert len(rows) == file.record_count
    for at, field in enumerate(table.spec().fields):
        transform = field.transform.transform(schema.find_type(field.source_id))
        found = {repr(transform(value)) for value in values_of(rows, schema, field.source_id)}
        assert found == {repr(file.partition[at])}, (field, found, file.partition)
    for id, nulls in file.null_value_counts.items():
        assert values_of(rows, schema, id).count(None) == nulls, id
    assert {1} <= set(file.lower_bounds) == set(file.upper_bounds)
    for id in file.lower_bounds:
        least, greatest = (from_bytes(schema.find_type(id), own[id]) for own in [file.lower_bounds, file.upper_bounds])
        assert all(least <= value <= greatest for value in values_of(rows, schema, id) if value is not None), id
    return rows


def check_transforms(binary, part, parts):
    """Takes one of some parts of the terms. Returns the number of files that it has checked."""
    rows, checked = write_rows(int(part)), 0
    expected = spelled(row for row in rows if row["id"] % 5)
    for number in range(int(part), len(TERMS), int(parts)):
        name = f"db.t{number}"
        script = f"""SET redeal.timezone = Asia/Kathmandu; CREATE TABLE {{t}} PARTITIONED BY ({TERMS[number]})
            AS SELECT * FROM parquet.`rows.parquet`; {STATEMENTS[0]}; {STATEMENTS[1 + number % 2]};
            VERIFY FILES {{t}}; COPY (SELECT * FROM {{t}} ORDER BY id) TO 'copy{number}'"""
        done = subprocess.run([binary, "sql", "-e", script.format(t=f"lake.{name}")], capture_output=True, text=True)
        assert done.returncode == 0 and "| ok " in done.stdout, (TERMS[number], done.stdout, done.stderr)
        table = load(name)
        files = [task.file for task in table.scan().plan_files()]
        assert len({repr(file.partition) for file in files}) == len(files), TERMS[number]
        in_files = [row for file in files for row in check_file(table, file)]
        by_redeal = pq.read_table(f"copy{number}").to_pylist()
        # pyiceberg takes a map that is NULL for an empty one, whoever has written it.
        by_pyiceberg = table.scan().to_arrow().to_pylist()
        for row in by_pyiceberg:
            if row["m"] == [] and rows[row["id"]]["m"] is None:
                row["m"] = None
        readings = {"pyarrow": in_files, "pyiceberg": by_pyiceberg, "redeal": by_redeal}
        for reader, found in readings.items():
            assert spelled(found) == expected, (TERMS[number], reader, sorted({*spelled(found)} ^ {*expected})[:2])
        checked += len(files)
    return checked
