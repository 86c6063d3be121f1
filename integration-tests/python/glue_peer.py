"""boto3 as the other user of the emulated Glue."""

import os
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq

PARQUET = "org.apache.hadoop.hive.ql.io.parquet"


def client(service="glue"):
    keys = {"aws_access_key_id": "test-access-key", "aws_secret_access_key": "test-secret-key"}
    return boto3.client(service, "us-east-1", endpoint_url=os.environ["AWS_ENDPOINT_URL"], **keys)


def storage(folder):
    return {
        "Columns": [{"Name": "id", "Type": "bigint", "Parameters": {"owner": "sales"}}],
        "Location": f"file:{Path(folder).resolve()}",
        "InputFormat": f"{PARQUET}.MapredParquetInputFormat",
        "OutputFormat": f"{PARQUET}.MapredParquetOutputFormat",
        "SerdeInfo": {"Name": "parquet", "SerializationLibrary": f"{PARQUET}.serde.ParquetHiveSerDe"},
        "Compressed": True,
    }


def create_hive_table():
    """Makes `db.plain`, with the id 1 in the partition `a/b`."""
    glue, keys = client(), [{"Name": "p", "Type": "string"}]
    glue.create_database(DatabaseInput={"Name": "db", "LocationUri": f"file:{Path('db').resolve()}"})
    table = {"Name": "plain", "Description": "Orders", "TableType": "EXTERNAL_TABLE", "PartitionKeys": keys}
    glue.create_table(DatabaseName="db", TableInput=table | {"StorageDescriptor": storage("db/plain")})
    Path("elsewhere").mkdir()
    pq.write_table(pa.table({"id": [1]}), "elsewhere/rows.parquet")
    partition = {"Values": ["a/b"], "StorageDescriptor": storage("elsewhere")}
    glue.create_partition(DatabaseName="db", TableName="plain", PartitionInput=partition)


def entry(name):
    return client().get_table(DatabaseName="db", Name=name)["Table"]


def ids_by_partition(name):
    """Reads each partition where Glue says that it is."""
    partitions = client().get_partitions(DatabaseName="db", TableName=name)["Partitions"]
    folders = {own["Values"][0]: own["StorageDescriptor"]["Location"].removeprefix("file:") for own in partitions}
    return {value: sorted(pq.read_table(path, partitioning=None)["id"].to_pylist()) for value, path in folders.items()}
