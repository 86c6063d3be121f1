"""Delta tables, and the buckets around them, as other engines leave them."""

import json
import os

import deltalake
import pyarrow as pa
from pyarrow.fs import S3FileSystem


def with_past_change_feed(table):
    """Version 1 deletes id 1 and records that as change data. Version 2 turns the feed off."""
    path, feed = f"warehouse/{table}", "delta.enableChangeDataFeed"
    deltalake.write_deltalake(path, pa.table({"id": [1, 2]}), configuration={feed: "true"})
    deltalake.DeltaTable(path).delete("id = 1")
    deltalake.DeltaTable(path).alter.set_table_properties({feed: "false"})


def mark_folders(*folders):
    """Puts an empty object whose key ends in a slash for each folder, as Hadoop's S3A does."""
    store = S3FileSystem(
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region=os.environ["AWS_REGION"],
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
    )
    for folder in folders:
        store.create_dir(f"lake/{folder}")


def change_feed(table, first):
    """The changes from a version on, as sorted lines that start with the version and the type."""
    feed = deltalake.DeltaTable(f"warehouse/{table}").load_cdf(starting_version=int(first))
    rows = pa.table(feed.read_all()).to_pylist()
    fields = ["_commit_version", "_change_type", "id", "v", "p"]
    return sorted(" ".join(str(row[field]) for field in fields) for row in rows)


def with_change_feed(table):
    """Four inserts, then an update, a delete, an insert, and a delete of one partition."""
    path, rows = f"warehouse/{table}", pa.table({"id": [1, 2, 3, 4], "v": ["old"] * 4, "p": [1, 0, 1, 0]})
    deltalake.write_deltalake(path, rows, partition_by=["p"], configuration={"delta.enableChangeDataFeed": "true"})
    deltalake.DeltaTable(path).update({"v": "'new'"}, predicate="id = 1")
    deltalake.DeltaTable(path).delete("id = 2")
    deltalake.write_deltalake(path, rows.slice(0, 1), mode="append")
    deltalake.DeltaTable(path).delete("p = 1")


def query(table, sql):
    """Rows as lists. Only this way of reading knows column mapping."""
    tables = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(f"warehouse/{table}"))
    return [list(row.values()) for row in pa.table(tables.execute(sql).read_all()).to_pylist()]


def add_constraint(table, condition):
    deltalake.DeltaTable(f"warehouse/{table}").alter.add_constraint({"rule": condition})


def takes_each(table, rows):
    """For each row, whether delta-rs appends it."""
    path = f"warehouse/{table}"
    schema = pa.schema(deltalake.DeltaTable(path).schema().to_arrow())

    def takes(row):
        try:
            deltalake.write_deltalake(path, pa.Table.from_pylist([row], schema), mode="append")
        except Exception as error:
            assert "Invalid data found" in str(error), error
            return False
        return True

    return [takes(row) for row in json.loads(rows)]


def with_generated_partition(table):
    """An empty table that is partitioned by `twice`, which is generated from `v`."""
    twice = deltalake.Field("twice", "integer", metadata={"delta.generationExpression": "v * 2"})
    schema = deltalake.Schema([deltalake.Field("id", "integer"), deltalake.Field("v", "integer"), twice])
    deltalake.DeltaTable.create(f"warehouse/{table}", schema, partition_by=["twice"])
