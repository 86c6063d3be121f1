"""delta-rs on Azure's emulator."""

import os

import deltalake
import pyarrow as pa


def append_and_read_on_azure(url):
    """Appends the id 100 to a table, and returns all of its ids."""
    assert os.environ["AZURITE_BLOB_STORAGE_URL"].startswith("http://127.0.0.1:")
    options = {
        "azure_storage_use_emulator": "true",
        "azure_storage_account_name": os.environ["AZURE_STORAGE_ACCOUNT_NAME"],
        "azure_storage_account_key": os.environ["AZURE_STORAGE_ACCOUNT_KEY"],
    }
    row = pa.table({"id": pa.array([100], pa.int32()), "p": ["other"]})
    deltalake.write_deltalake(url, row, mode="append", storage_options=options)
    table = deltalake.DeltaTable(url, storage_options=options)
    # to_pyarrow_table() leaves threads that call into Python, and they can abort the process as it exits.
    ids = deltalake.QueryBuilder().register("t", table).execute("SELECT id FROM t").read_all()
    return sorted(pa.table(ids)["id"].to_pylist())
