"""delta-rs as a reader of any version, deletion vectors included, and as another writer."""

import json

import deltalake
import pyarrow as pa


def rows_of(table, *versions):
    """Each version's rows, as sorted lists of values."""

    def rows(version):
        query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(f"warehouse/{table}", version=int(version)))
        return sorted(
            (list(row.values()) for row in pa.table(query.execute("SELECT * FROM t").read_all()).to_pylist()), key=repr
        )

    return [rows(version) for version in versions]


def append(table, rows):
    schema = pa.schema(deltalake.DeltaTable(f"warehouse/{table}").schema().to_arrow())
    data = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in json.loads(rows)], schema)
    deltalake.write_deltalake(f"warehouse/{table}", data, mode="append")


def delete(table, condition):
    deltalake.DeltaTable(f"warehouse/{table}").delete(condition)
