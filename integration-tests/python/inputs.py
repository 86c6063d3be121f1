"""Makes files as other writers do."""

import gzip
import json
import math
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq


def compress(path):
    """Writes the file with each codec, in two members or frames."""
    data = Path(path).read_bytes()
    halves = [data[: len(data) // 2], data[len(data) // 2 :]]
    Path(f"{path}.gz").write_bytes(b"".join(map(gzip.compress, halves)))
    Path(f"{path}.zst").write_bytes(b"".join(pa.compress(half, "zstd", asbytes=True) for half in halves))


def orc():
    Path("orc").mkdir()
    ids = range(200_000)
    many = pa.table({"id": ids, "text": [f"row {id * 7919 % 100_003}" for id in ids]})
    pyarrow.orc.write_table(many, "many.orc", stripe_size=100_000)
    maps = pa.array([[("k", {"b": 1, "A": 2})]], pa.map_(pa.string(), pa.struct({"b": pa.int8(), "A": pa.int32()})))
    times = pa.array([datetime(9999, 12, 31, 1, 2, 3, 4)], pa.timestamp("us"))
    pyarrow.orc.write_table(pa.table({"ID": [1], "m": maps, "at": times}), "orc/000000_0")
    pyarrow.orc.write_table(pa.table({"_col0": [2], "_col1": pa.nulls(1, maps.type)}), "orc/000001_0")
    pyarrow.orc.write_table(pa.table({"at": pa.array([1001], pa.timestamp("ns"))}), "nanos.orc")


def with_column_mapping(mode):
    """Column `a` was dropped and added again, `b` was renamed, and so was a field of `s` and the partition column."""
    folder = Path(f"warehouse/{mode}")
    (folder / "_delta_log").mkdir(parents=True)

    def stored(name, number, kind):
        return pa.field(name if mode == "name" else f"x{number}", kind, metadata={"PARQUET:field_id": str(number)})

    def logged(name, number, physical, kind):
        metadata = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": physical}
        return {"name": name, "type": kind, "nullable": True, "metadata": metadata}

    inner = pa.list_(pa.struct([stored("old", 4, pa.int64())]))
    schema = pa.schema([stored("a", 1, pa.int64()), stored("b", 2, pa.int64()), stored("s", 3, inner)])
    pq.write_table(pa.table([[1], [2], [[(3,)]]], schema=schema), folder / "0.parquet")
    item = {"type": "struct", "fields": [logged("new", 4, "old", "long")]}
    fields = [
        logged("a", 6, "col-6", "long"),
        logged("c", 2, "b", "long"),
        logged("s", 3, "s", {"type": "array", "elementType": item, "containsNull": True}),
        logged("p", 5, "col-5", "string"),
    ]
    metadata = {
        "id": "0",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": ["p"],
        "configuration": {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "6"},
    }
    stats = json.dumps({"numRecords": 1, "minValues": {"a": 1, "b": 2}, "maxValues": {"a": 1, "b": 2}})
    add = {"path": "0.parquet", "partitionValues": {"col-5": "x"}, "size": (folder / "0.parquet").stat().st_size}
    actions = [
        {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}},
        {"metaData": metadata},
        {"add": add | {"modificationTime": 0, "dataChange": True, "stats": stats}},
    ]
    (folder / f"_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))


def awkward_values():
    """Writes values at the edges of their types, two to a file or row group, and gives each column's as SQL."""
    long = "z" * 70
    micros = [datetime(1970, 1, 1, 0, 0, 4, micros, tzinfo=UTC) for micros in (0, 400, 500, 999_999)]
    columns = {
        "i": (pa.int64(), [-(2**63), -1, 0, 2**53 + 1, 2**63 - 2, 2**63 - 1]),
        "f": (pa.float32(), [-math.inf, -0.0, 0.0, 1.1, 2.0, math.nan]),
        "d": (pa.float64(), [-1e-320, -0.0, 0.1, -math.nan, 1e300, math.inf]),
        "n": (pa.decimal128(38, 2), [Decimal(n) for n in ["-1.01", "0", "0.07", 10**20 + 1, 10**20 + 2, 10**35]]),
        "s": (pa.string(), ["", "a", f"{long}a", f"{long}b", f"{long}\U0010ffff", "é"]),
        "day": (pa.date32(), [date(1, 1, 1), date(1582, 10, 10), date(1970, 1, 1), None, None, date(9999, 12, 31)]),
        "at": (pa.timestamp("us", "UTC"), [datetime(1969, 12, 31, 23, 59, 59, 999_500, tzinfo=UTC), *micros, None]),
        "b": (pa.bool_(), [False, False, True, None, True, True]),
    }
    table = pa.table({name: pa.array([*values, None, None], kind) for name, (kind, values) in columns.items()})
    table = table.append_column("r", pa.array([None, {"v": None}, *({"v": v} for v in range(6))]))
    pq.write_table(table, "groups.parquet", row_group_size=2)
    Path("orc").mkdir()
    for start in range(0, len(table), 2):
        deltalake.write_deltalake("warehouse/theirs", table.slice(start, 2), mode="append")
        pyarrow.orc.write_table(table.drop_columns("at").slice(start, 2), f"orc/{start}")
    types = {"i": "BIGINT", "f": "FLOAT", "d": "DOUBLE", "n": "DECIMAL(38,2)", "s": "STRING", "day": "DATE"}
    types |= {"at": "TIMESTAMP", "b": "BOOLEAN"}
    literals = {
        name: [f"CAST('{value}' AS {types[name]})" for value in values if value is not None]
        for name, (_, values) in columns.items()
    }
    return literals | {"r.v": ["0", "3"]}


def bench():
    sys.path.append(str(Path(__file__).parents[2] / "bench"))
    return import_module("tpch")


def tpch(scale):
    """Generates the data, and gives the statements that define the tables, and then each query."""
    bench().generate(Path("tpch"), scale)
    return [bench().definitions(Path("tpch").resolve()), *bench().QUERIES]


def wrong_tpch_results():
    return bench().wrong_results(Path("tpch"), Path("warehouse"))
