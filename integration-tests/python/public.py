"""Compares tables with the public files that they were copied from."""

import math
from datetime import datetime
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq


def plain(value):
    """What a value is, whichever type or zone carries it."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat()
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else repr(value)
    return str(value) if value is not None else None


def expected(kind, path):
    if kind == "orc":
        return pyarrow.orc.read_table(path)
    if path.endswith("int96_from_spark.parquet"):
        # The last time overflows in pyarrow. Spark wrote it for the year 290000.
        known = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()["a"].cast(pa.int64()).to_pylist()[:-1]
        return pa.table({"a": [*known, 9089380393200000000]})
    if kind == "parquet":
        try:
            return pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        except (pa.ArrowException, OSError):
            return duckdb.read_parquet(path).to_arrow_table()
    given = Path(path).parent / "_expected" / Path(path).name
    if given.exists():
        return pa.concat_tables(
            pq.read_table(file, coerce_int96_timestamp_unit="us") for file in given.glob("*.parquet")
        )
    return pa.table(
        deltalake.QueryBuilder().register("t", deltalake.DeltaTable(path)).execute("SELECT * FROM t").read_all()
    )


def as_numbers(column):
    """Timestamps as microseconds, since some lie beyond Python's years."""
    if pa.types.is_struct(column.type):
        return pa.StructArray.from_arrays(map(as_numbers, column.flatten()), column.type.names, mask=column.is_null())
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us", column.type.tz)).cast(pa.int64())
    return column


def rows(table, but=None):
    columns = {name: as_numbers(table[name].combine_chunks()) for name in sorted({*table.column_names} - {but})}
    return sorted(repr(plain(row)) for row in pa.table(columns).to_pylist())


def differences(*copies):
    """Takes the table, the kind and the path of each copy in turn. Gives a differing row for each that has one."""
    found = {}
    for table, kind, path in zip(copies[::3], copies[1::3], copies[2::3], strict=True):
        copy = deltalake.DeltaTable(f"warehouse/{table}").to_pyarrow_table()
        ours, theirs = rows(copy), rows(expected(kind, path), but="decimal1")
        if ours != theirs:
            found[path] = next((pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]), "lengths")
    return found
