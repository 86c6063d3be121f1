"""pyiceberg as the other user of the catalog that redeal is given. Each function takes a table as `db.t`."""

import json
import os
import sys
import time
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from hive_metastore.ttypes import DataOperationType, UnlockRequest
from pyiceberg import transforms, types
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.hive import HiveCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.statistics import StatisticsFile
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate


class TestedMetastore(HiveCatalog):
    def _create_lock_request(self, *name):
        """A metastore that has made its own tables for locks is in test mode, where a lock must give a purpose."""
        request = super()._create_lock_request(*name)
        request.component[0].operationType = DataOperationType.NO_TXN
        return request


def catalog():
    url = os.environ.get("REDEAL_CATALOG", "").partition("=")[2] or os.environ["REDEAL_METASTORE"]
    keys = {"access-key-id": "test-access-key", "secret-access-key": "test-secret-key", "region": "us-east-1"}
    settings = {f"client.{key}": value for key, value in keys.items()}
    if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
        settings |= {"s3.endpoint": endpoint, "glue.endpoint": os.environ.get("AWS_ENDPOINT_URL_GLUE", endpoint)}
    if url.startswith("glue:"):
        return load_catalog("lake", type="glue", **settings)
    if url.startswith("thrift:"):
        return TestedMetastore("lake", uri=url, **{"hive.hive2-compatible": "true"}, **settings)
    return load_catalog("lake", uri=url.partition("?")[0], **dict(parse_qsl(urlsplit(url).query)), **settings)


def load(name):
    return catalog().load_table(name)


def sorted_rows(scan):
    return sorted((list(row.values()) for row in scan.to_arrow().to_pylist()), key=repr)


def rows(name, condition="true"):
    return sorted_rows(load(name).scan(condition))


def rows_of(name, *versions):
    """The rows of each version, which is a sequence number."""
    table = load(name)
    ids = {snapshot.sequence_number: snapshot.snapshot_id for snapshot in table.snapshots()}
    return [sorted_rows(table.scan(snapshot_id=ids[int(version)])) for version in versions]


def append(name, rows):
    table = load(name)
    schema = table.schema().as_arrow()
    table.append(pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in json.loads(rows)], schema))


def import_row(name, row):
    """Adds a file that has no field ids."""
    file = os.path.abspath(f"{uuid.uuid4()}.parquet")
    pq.write_table(pa.Table.from_pylist([json.loads(row)]), file)
    load(name).add_files([file])


def add_statistics(name):
    """Gives the current snapshot a file of statistics, and returns its path."""
    table = load(name)
    path = f"{table.location().removeprefix('file://')}/metadata/empty.stats"
    Path(path).touch()
    sizes = {"file_size_in_bytes": 0, "file_footer_size_in_bytes": 0, "blob_metadata": []}
    file = StatisticsFile(snapshot_id=table.current_snapshot().snapshot_id, statistics_path=path, **sizes)
    table.update_statistics().set_statistics(file).commit()
    return path


def delete(name, condition):
    load(name).delete(condition)


def create(name, location):
    schema = pa.schema({"id": pa.int64(), "p": pa.int64()})
    catalog().create_table(name, schema, location).update_spec().add_identity("p").commit()


def add_column(name, column):
    load(name).update_schema().add_column(column, types.StringType()).commit()


def add_bucket(name, column):
    load(name).update_spec().add_field(column, transforms.BucketTransform(2)).commit()


def tag(name, label):
    table = load(name)
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, label).commit()


def describe(name):
    """The operation of each snapshot, and the names of the current files in the order of their partitions."""
    table = load(name)
    files = sorted((repr(task.file.partition), task.file.file_path) for task in table.scan().plan_files())
    return {
        "operations": [snapshot.summary.operation.value for snapshot in table.snapshots()],
        "files": [path for _, path in files],
        "manifests": len(table.current_snapshot().manifests(table.io)),
    }


def ids_of(file):
    return pq.ParquetFile(file.file_path.removeprefix("file://")).read()["id"].to_pylist()


def delete_by_file(name, kind, id):
    """Commits a file that deletes the row of an id by `positions` or by `keys`. pyiceberg itself writes none."""
    table, id = load(name), int(id)
    files = [task.file for task in table.scan().plan_files()]
    data = next(file for file in files if id in ids_of(file))
    position = ids_of(data).index(id)
    if kind == "keys":
        content, facts, columns = DataFileContent.EQUALITY_DELETES, {"equality_ids": [1]}, [(1, "id", id)]
    else:
        content, facts = DataFileContent.POSITION_DELETES, {}
        columns = [(2147483546, "file_path", data.file_path), (2147483545, "pos", position)]
    fields = [pa.field(own, pa.scalar(value).type, False, {"PARQUET:field_id": str(n)}) for n, own, value in columns]
    stem = f"{table.location()}/metadata/{uuid.uuid4()}"
    pq.write_table(pa.table([[value] for *_, value in columns], pa.schema(fields)), f"{stem}.parquet")
    facts |= {"file_path": f"{stem}.parquet", "file_format": FileFormat.PARQUET, "partition": data.partition}
    deletes = DataFile.from_args(content=content, record_count=1, file_size_in_bytes=1, **facts)
    commit_deletes(table, deletes, stem)


class DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES


def commit_deletes(table, deletes, stem):
    parent, own_id = table.current_snapshot(), table.metadata.new_snapshot_id()
    sequence, output = table.metadata.next_sequence_number(), table.io.new_output
    with DeleteManifestWriter(table.spec(), table.schema(), output(f"{stem}.avro"), own_id, "null") as manifest:
        manifest.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, snapshot_id=own_id, data_file=deletes))
    with write_manifest_list(2, output(f"{stem}-list.avro"), own_id, parent.snapshot_id, sequence, "null") as listing:
        listing.add_manifests([manifest.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=own_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=f"{stem}-list.avro",
        summary=Summary(Operation.DELETE),
        schema_id=table.schema().schema_id,
    )
    point = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=own_id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), point))


def hold_lock(name):
    """Holds a table's lock in the metastore, as a writer does, until there is a file `unlock`."""
    hive = catalog()
    with hive._client as client:
        lock = client.lock(hive._create_lock_request(*name.split(".")))
        print("locked", file=sys.stderr, flush=True)
        while not os.path.exists("unlock"):
            time.sleep(0.05)
        client.unlock(UnlockRequest(lockid=lock.lockid))
